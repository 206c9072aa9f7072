"""Eigenvectors and linear systems of graph Laplacians."""

from upcvx.models.linalg.eigen import lowest_eigenpairs
from upcvx.models.linalg.structure import components
from upcvx.models.linalg.systems import solve_definite, solve_each_row

__all__ = ["components", "lowest_eigenpairs", "solve_definite", "solve_each_row"]
