"""Linear algebra on stacks of matrices, with the problems along the last axis.

LAPACK takes a call for each matrix. For many tiny ones, arithmetic across the stack is ten times quicker.
"""

import contextlib

import numpy as np

from upcvx.base.inputs import Array

LOOPED_UP_TO = 12  # rows of a matrix, up to which a loop over them in Python can pay
ITERATIVE_FROM = 800  # rows; Gram matrices this large come from dummies, and are close to their diagonal
ITERATIVE_ACCURACY = 1e-6  # Newton's method corrects the rest in its next step
ROWS_PER_ITERATION = 20  # a factorisation takes about as long as one product for each this many rows
DEPENDENT = 1e-11  # a row that keeps less of its squared length than this is a mix of the earlier ones
RIDGE = 1e-13  # lets Cholesky's method pass such rows, whose pivots are rounding noise of either sign
DEPENDENT_WITH_RIDGE = 1e-9  # the ridge of each row in the mix adds to the pivot


def diagonal(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.einsum("kkb->kb", matrices)


def times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("jkb,kb->jb", matrices, vectors)


def restricted(matrices: Array, kept: Array) -> Array:
    """``matrices`` on the ``kept`` rows and columns, and the identity elsewhere."""
    if kept.all():
        return matrices
    result = np.where(kept[:, None] & kept, matrices, 0.0)
    diagonal(result)[~kept] = 1.0
    return result


def solve(matrices: Array, right: Array) -> Array:
    """For positive definite ``matrices``, which need no pivoting. A singular one gives NaN or inf."""
    size = len(matrices)
    if size >= ITERATIVE_FROM and right.shape[1] == 1:
        solution = _by_conjugate_gradients(matrices[..., 0], right[:, 0])
        if solution is not None:
            return solution[:, None]
    if size > LOOPED_UP_TO or matrices.shape[2] < 8 * size**2:
        with contextlib.suppress(np.linalg.LinAlgError):  # one singular matrix must not stop the others
            return np.linalg.solve(matrices.transpose(2, 0, 1), right.T[..., None])[..., 0].T
    system = np.concatenate([matrices, right[:, None]], axis=1)
    for j in range(size):
        row = system[j, j + 1 :] / system[j, j]
        system[:, j + 1 :] -= system[:, j, None] * row
        system[j, j + 1 :] = row
    return system[:, size]


def invert_independent(grams: Array, wanted: Array) -> tuple[Array, Array]:
    """Choose among the ``wanted`` rows a set that spans them all, earlier ones first.

    Returns the inverse of each Gram matrix on those rows, with 0 elsewhere, and their mask.
    """
    squares = diagonal(grams)
    wanted = wanted & (squares > 0)
    lengths = np.sqrt(np.where(wanted, squares, 1.0))
    units = lengths[:, None] * lengths
    cosines = restricted(grams / units, wanted)
    inverse, independent = _by_sweeps(cosines) if len(grams) <= LOOPED_UP_TO else _by_cholesky(cosines)
    independent &= wanted
    return np.where(independent[:, None] & independent, inverse / units, 0.0), independent


def _by_conjugate_gradients(matrix: Array, right: Array) -> Array | None:
    """None if it has not converged in about the time of a factorisation."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import cg

    scaling = diags_array(1 / matrix.diagonal())
    steps = len(matrix) // ROWS_PER_ITERATION
    solution, failure = cg(
        np.ascontiguousarray(matrix), right, rtol=ITERATIVE_ACCURACY, maxiter=steps, M=scaling
    )
    return None if failure else solution


def _by_sweeps(cosines: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination in place, which passes over a row whose pivot has vanished."""
    independent = np.empty(cosines.shape[1:], dtype=bool)
    for j in range(len(cosines)):
        independent[j] = cosines[j, j] > DEPENDENT
        reciprocal = np.where(independent[j], 1 / cosines[j, j], 0.0)
        row = cosines[j] * reciprocal
        cosines -= cosines[j][:, None] * row
        cosines[j] = row
        cosines[:, j] = row
        cosines[j, j] = -reciprocal
    return -cosines, independent


def _by_cholesky(cosines: Array) -> tuple[Array, Array]:
    try:
        factors = np.linalg.cholesky(cosines.transpose(2, 0, 1) + RIDGE * np.eye(len(cosines)))
        independent = np.einsum("bkk->kb", factors) ** 2 > DEPENDENT_WITH_RIDGE
        inverse = np.linalg.inv(restricted(cosines, independent).transpose(2, 0, 1))
    except np.linalg.LinAlgError:
        return _by_sweeps(cosines)
    return inverse.transpose(1, 2, 0), independent
