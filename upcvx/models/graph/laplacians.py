"""Laplacians, their weighted sums, and the loss that they put on an embedding."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array

LAPLACIANS = ("unnormalized", "normalized")
TRACE_ROUNDING = 1e-14  # of the diagonal's part of a trace, from which the links' part is subtracted


def laplacian(affinity: sp.csr_array, kind: str = "unnormalized") -> sp.csr_array:
    """Of a symmetric affinity without loops. A node with no links gets a zero row under either ``kind``."""
    degrees = affinity.sum(axis=1)
    matrix = sp.diags_array(degrees, format="csr") - affinity
    if kind == "normalized":
        scale = sp.diags_array(np.where(degrees > 0, degrees, 1.0) ** -0.5)
        matrix = scale @ matrix @ scale
    return sp.csr_array(matrix)


def combined(matrices: Sequence[sp.csr_array], coefficients: Array) -> sp.csr_array:
    """``sum(coefficients * matrices)``, without the links of those whose coefficient is 0."""
    parts = [c * matrix for c, matrix in zip(coefficients, matrices, strict=True) if c > 0]
    return sum(parts[1:], parts[0]) if parts else sp.csr_array(matrices[0].shape)


def roughness(matrix: sp.csr_array, F: Array) -> float:
    """``tr(F' L F)``, and exactly 0 where it is no more than the rounding of its own terms."""
    trace = float(np.einsum("ij,ij->", F, matrix @ F))
    diagonal_part = matrix.diagonal() @ np.einsum("ij,ij->i", F, F)
    return trace if trace > TRACE_ROUNDING * diagonal_part else 0.0
