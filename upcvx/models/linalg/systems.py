"""Linear systems whose matrix is part of a Laplacian: positive definite, and at most 0 off the diagonal."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from upcvx.base.errors import SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.models.linalg.structure import Factoring

TOLERANCE = 1e-12  # of the residual against the right side
FEWEST_STEPS = 10  # that conjugate gradients need, even on a full graph
PATIENT_STEPS = 1000  # a graph that needs more is long and thin, and factors cheaply
FACTOR_SPEED = 20  # a factorisation does this many of its n * bandwidth**2 steps per nonzero of a product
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
    n, columns = right.shape
    leaks = np.maximum(LEAK * matrix.diagonal() - abs(matrix.sum(axis=1)), 0.0)
    matrix = sp.csr_array(matrix + sp.diags_array(leaks))
    factoring = Factoring(matrix)
    # Steps are taken until they have cost what a factorisation would, which at worst doubles the time.
    affordable = int(factoring.steps / FACTOR_SPEED / (matrix.nnz * columns))
    if affordable >= FEWEST_STEPS or not factoring.fits:
        # The steps stop on the norm of the residual, in which a row counts by the root of its degree.
        roots = np.sqrt(matrix.diagonal())[:, None]
        unit = (right / roots).max() or 1.0
        inward = 1 / roots
        scaled = LinearOperator(
            (right.size, right.size),
            lambda z: inward * (matrix @ (inward * z.reshape(n, columns))),
            dtype=float,
        )
        first = None if start is None else (roots * start / unit).ravel()
        max_steps = min(affordable, PATIENT_STEPS) if factoring.fits else max(n, PATIENT_STEPS)
        found, has_failed = cg(
            scaled, (right / roots / unit).ravel(), first, rtol=TOLERANCE, maxiter=max_steps
        )
        if not has_failed:
            found = found.reshape(n, columns)
            return unit * found / roots, _large_rows(found, SETTLED_BY_STEPS)
        if not factoring.fits:
            raise SolveError("Label propagation did not converge. Raise n_neighbors, or set label_weight.")
    solution = factoring.inverse()(right)
    return solution, _large_rows(solution, SETTLED_BY_FACTOR)


def _large_rows(matrix: Array, share: float) -> Array:
    sizes = abs(matrix).sum(axis=1)
    return sizes >= share * sizes.max()
