"""Linear systems whose matrix is part of a Laplacian: positive definite, and at most 0 off the diagonal."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from upcvx.base.errors import SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.models.linalg.structure import Factoring

TOLERANCE = 1e-12  # of the residual against the right side
FEWEST_STEPS = 10  # that conjugate gradients need, even on a full graph
LEAK = 4 * EPS  # of the diagonal, whose rounding may have swallowed a group's only links to the rest
SETTLED_BY_STEPS = 1e-5  # of the largest entry; conjugate gradients leave smaller ones too few digits
SETTLED_BY_FACTOR = 1e-250  # elimination only adds terms of one sign, so it is accurate until it underflows


def solve_definite(matrix: sp.csr_array, right: Array, start: Array | None = None) -> Array:
    """The solution, in which rows of small size or small degree may have few digits."""
    return _solve(matrix, right, start)[0] if len(right) else right


def solve_each_row(matrix: sp.csr_array, right: Array, start: Array) -> tuple[Array, Array]:
    """The solution for ``right >= 0``, as rows that sum to 1 and the logarithms of their true sums.

    Entries fall geometrically with the distance from where ``right`` is positive, soon below any
    tolerance. So the rows that are large enough are settled, and the others are solved again in a
    smaller unit, with the settled ones on the right. A row that nothing reaches stays 0.
    """
    shares = np.zeros(right.shape)
    log_sums = np.full(len(right), -np.inf)
    pending = np.arange(len(right))
    log_unit = 0.0
    guess: Array | None = start
    while right.any():
        solution, settled = _solve(matrix, right, guess)
        # A nearly singular group can come out with the wrong size or sign, but its shares are right.
        solution = abs(solution)
        sums = solution.sum(axis=1)
        shares[pending[settled]] = solution[settled] / sums[settled, None]
        log_sums[pending[settled]] = np.log(sums[settled]) + log_unit

        pending = pending[~settled]
        rows = matrix[~settled]
        matrix = rows[:, ~settled]
        right = right[~settled] - rows[:, settled] @ solution[settled]
        unit = right.max(initial=0.0) or 1.0
        right /= unit
        log_unit += np.log(unit)
        guess = None
    return shares, log_sums


def _solve(matrix: sp.csr_array, right: Array, start: Array | None) -> tuple[Array, Array]:
    """The solution, and which of its rows are large enough to be accurate."""
    leaks = np.maximum(LEAK * matrix.diagonal() - abs(matrix.sum(axis=1)), 0.0)
    matrix = sp.csr_array(matrix + sp.diags_array(leaks))
    factoring = Factoring(matrix)
    max_steps = factoring.worth(right.shape[1]) if factoring.fits else len(right)
    if max_steps >= FEWEST_STEPS:
        # With a unit diagonal and a right side of size 1. A row then counts by the root of its degree.
        scale = matrix.diagonal()[:, None] ** -0.5
        unit = (scale * right).max() or 1.0
        scaled = LinearOperator(
            (right.size,) * 2,
            lambda flat: scale * (matrix @ (scale * flat.reshape(right.shape))),
            dtype=float,
        )
        guess = None if start is None else (start / scale / unit).ravel()
        flat, has_failed = cg(
            scaled, (scale * right / unit).ravel(), guess, rtol=TOLERANCE, maxiter=max_steps
        )
        if not has_failed:
            found = flat.reshape(right.shape)
            return unit * scale * found, _large_rows(found, SETTLED_BY_STEPS)
    if not factoring.fits:
        raise SolveError("Label propagation did not converge. Raise n_neighbors, or set label_weight.")
    solution = factoring.inverse()(right)
    return solution, _large_rows(solution, SETTLED_BY_FACTOR)


def _large_rows(matrix: Array, share: float) -> Array:
    sizes = abs(matrix).sum(axis=1)
    return sizes >= share * sizes.max()
