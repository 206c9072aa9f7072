"""What the pattern of a symmetric sparse matrix says: its components, and the cost of factoring it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from upcvx.base.inputs import Array

DENSE_FILL = 0.25  # a fuller matrix has a wide band in any ordering
DENSE_BAND = 0.25  # of the rows; the factors of a wider band fill in anyway, and LAPACK makes them quicker
MAX_FACTOR_ENTRIES = 1e8  # 3.2 GB where they are stored densely
FACTOR_SPEED = 20  # a factorisation does this many of its n * bandwidth**2 steps per nonzero of a product
PATIENT_STEPS = 1000  # a graph that needs more is long and thin, and factors cheaply
NARROW = 3000  # the band of 100,000 points in a plane


def components(matrix: sp.csr_array) -> list[Array]:
    """The nodes of each connected component, largest first."""
    # The graph is symmetric, and the search for strong components needs no transposed copy.
    _, labels = csgraph.connected_components(matrix, connection="strong")
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return sorted(groups, key=lambda nodes: (-len(nodes), nodes[0]))


class Factoring:
    """The factorisation of a positive definite matrix, and what it would cost."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix = matrix
        self.n = matrix.shape[0]
        self.bandwidth = self.n if matrix.nnz >= DENSE_FILL * self.n**2 else _bandwidth(matrix)

    def worth(self, columns: int = 1) -> int:
        """How many products with the matrix cost as much. To try those first at worst doubles the time."""
        return min(
            PATIENT_STEPS, int(self.n * self.bandwidth**2 / FACTOR_SPEED / (self.matrix.nnz * columns))
        )

    @property
    def fits(self) -> bool:
        """A narrow band is cut by small sets of nodes, and its factor fills in only a little of it."""
        return self.n * self.bandwidth <= MAX_FACTOR_ENTRIES or self.bandwidth <= NARROW

    def inverse(self, shift: float = 0.0) -> Callable[[Array], Array]:
        """The function that solves for the columns of a matrix, with ``shift`` added to the diagonal."""
        matrix = self.matrix + shift * sp.eye_array(self.n)
        # With a unit diagonal, no row is lost in the rounding of a row of far larger degree.
        scale = sp.diags_array(matrix.diagonal() ** -0.5)
        matrix = scale @ matrix @ scale
        if self.bandwidth >= DENSE_BAND * self.n:
            factors = scipy.linalg.lu_factor(matrix.toarray(order="F"), overwrite_a=True, check_finite=False)
            solve = partial(scipy.linalg.lu_solve, factors, check_finite=False)
        else:
            options = {"SymmetricMode": True}
            solve = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve
        return lambda right: scale @ solve(scale @ right)


def _bandwidth(matrix: sp.csr_array) -> int:
    """How far edges reach in a good ordering, which bounds the fill of each row of a factor."""
    rank = np.argsort(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))
    farthest = np.maximum.reduceat(rank[matrix.indices], matrix.indptr[:-1])  # every row has its diagonal
    return int((farthest - rank).max())
