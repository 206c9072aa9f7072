"""The canonical form, its two routes (analytic and conic), and the certificates."""
