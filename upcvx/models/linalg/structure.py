"""What the pattern of a symmetric sparse matrix says: its components, and the cost of factoring it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from upcvx.base.inputs import Array

DENSE_FILL = 0.05  # the factors of a fuller matrix fill in anyway, and LAPACK makes them quicker
MAX_FACTOR_ENTRIES = 2e8  # about 2.4 GB


def components(matrix: sp.csr_array) -> list[Array]:
    """The nodes of each connected component, largest first."""
    # The graph is symmetric, and the search for strong components needs no transposed copy.
    _, labels = csgraph.connected_components(matrix, connection="strong")
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return sorted(groups, key=lambda nodes: (-len(nodes), nodes[0]))


def bandwidth(matrix: sp.csr_array) -> int:
    """How far edges reach in a good ordering, which bounds the fill of each row of a factor."""
    rank = np.argsort(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))
    edges = matrix.tocoo()
    return int(abs(rank[edges.row] - rank[edges.col]).max(initial=0))


def factor_fits(matrix: sp.csr_array) -> bool:
    return matrix.shape[0] * bandwidth(matrix) <= MAX_FACTOR_ENTRIES


def factored(matrix: sp.csr_array) -> Callable[[Array], Array]:
    """The function that applies the inverse of a positive definite matrix."""
    if matrix.nnz >= DENSE_FILL * matrix.shape[0] ** 2:
        factors = scipy.linalg.lu_factor(matrix.toarray(), overwrite_a=True, check_finite=False)
        return partial(scipy.linalg.lu_solve, factors, check_finite=False)
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve
