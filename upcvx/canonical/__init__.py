"""The canonical form, which is all that the solvers and the certificates read."""
