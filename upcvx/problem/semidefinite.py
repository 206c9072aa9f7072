"""Tell a covariance with rounding errors from an indefinite matrix."""

import numpy as np

from upcvx.base.containers import SHOWN_LABELS
from upcvx.base.errors import InputError, NonConvexError
from upcvx.base.inputs import EPS, Array
from upcvx.base.labels import Axis
from upcvx.problem import matrices
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import FLOAT32_ROUNDING

MAX_DENSE_ITEMS = 5_000  # the eigenvectors of a larger matrix take minutes
SMALLEST_VARIANCE = 1e-6  # beside the largest entry; a smaller one may be the rounding error of a 0
FLOAT64_ROUNDING = 1e-10  # of a correlation; E[xy] - E[x]E[y] loses the digits that the means take up
COARSEST_ROUNDING = 1e-4  # a matrix with fewer digits than this was typed in, and is taken as exact
DECIMALS_TRIED = 7  # from there on, `FLOAT64_ROUNDING` is the larger
ERROR_NORM = 3.0  # n by n independent errors of size 1 have a norm of about 2 * sqrt(n)


def semidefinite(matrix: Matrix, items: Axis) -> Matrix:
    """The symmetric part of ``matrix``, without the negative eigenvalues that rounding gave it.

    It is judged as a matrix of correlations, so that a large variance hides nothing among small ones.
    """
    if isinstance(matrix, np.ndarray) and len(matrix) > MAX_DENSE_ITEMS:
        raise InputError(
            f"A dense Q has {len(matrix):,} items; the limit is {MAX_DENSE_ITEMS:,}. "
            "Pass a sparse Q, or pass its factor X, where Q = X.T @ X, to least_squares."
        )
    symmetric = (matrix + matrix.T) * 0.5
    largest = abs(matrices.stored(symmetric)).max(initial=0.0)
    if largest == 0:
        return symmetric
    variances = np.maximum(symmetric.diagonal(), SMALLEST_VARIANCE * largest)
    slack = 4 * items.count * EPS * variances  # what the factorisation itself may lose
    if isinstance(matrix, np.ndarray):
        if _has_cholesky(symmetric + np.diag(slack)):
            return symmetric
        return _clipped(symmetric, _errors(matrix, variances), items)
    return _shifted(symmetric, slack, _errors(matrix.data, variances), items)


def _has_cholesky(matrix: Array) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _errors(entries: Array, variances: Array) -> Array:
    """The rounding error of an entry in each row, by the precision that the entries show."""
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(entries, entries.astype(np.float32))
    errors = variances * (FLOAT32_ROUNDING if is_float32 else FLOAT64_ROUNDING)
    fewest = int(np.ceil(-np.log10(COARSEST_ROUNDING * np.median(variances))))
    for decimals in range(fewest - 1, fewest + DECIMALS_TRIED):
        if np.allclose(entries, entries.round(decimals), rtol=4 * EPS, atol=0):  # whole numbers are exact
            return errors if decimals < max(fewest, 1) else errors + 10.0**-decimals / 2
    return errors


def _clipped(matrix: Array, errors: Array, items: Axis) -> Array:
    units = np.sqrt(errors)
    values, vectors = np.linalg.eigh(matrix / np.outer(units, units))
    if values[0] < -ERROR_NORM * np.sqrt(len(values)):
        raise _indefinite(matrix, vectors[:, 0] / units, items)
    factor = units[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
    return factor @ factor.T


def _shifted(matrix: Matrix, slack: Array, errors: Array, items: Axis) -> Matrix:
    """Clipping would fill a sparse matrix, so its diagonal is raised by its rounding errors."""
    import scipy.sparse as sp

    if _falling_direction(matrix + sp.diags_array(slack)) is None:
        return matrix.tocsr()
    raised = matrix + sp.diags_array(slack + ERROR_NORM * errors * np.sqrt(np.diff(matrix.indptr).max()))
    direction = _falling_direction(raised)
    if direction is not None:
        raise _indefinite(matrix, direction, items)
    return raised.tocsr()


def _falling_direction(matrix: Matrix) -> Array | None:
    """An x with ``x @ matrix @ x < 0``, if there is one."""
    from scipy.sparse.linalg import splu, spsolve_triangular

    if (2 * matrix.diagonal() >= abs(matrix).sum(axis=1)).all():  # the diagonal dominates
        return None
    # With pivots on the diagonal, U is D @ L.T, and x = inv(U) @ e_j has x @ matrix @ x = 1 / D_j.
    factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    is_negative = factors.U.diagonal() < 0
    if not is_negative.any():
        return None
    unit = np.zeros(len(is_negative))
    unit[is_negative.argmax()] = 1.0
    return spsolve_triangular(factors.U.tocsr(), unit, lower=False)[factors.perm_c]


def _indefinite(matrix: Matrix, direction: Array, items: Axis) -> NonConvexError:
    direction = direction / direction[abs(direction).argmax()]
    largest = np.sort(np.argsort(-abs(direction))[:SHOWN_LABELS])
    entries = [f"{items.key(item)!r}: {direction[item]:.6g}" for item in largest if direction[item]]
    more = ", ..." if np.count_nonzero(direction) > SHOWN_LABELS else ""
    return NonConvexError(
        f"Q is not positive semidefinite, so a @ Q @ a is not convex: the direction "
        f"d = {{{', '.join(entries)}{more}}} has d @ Q @ d = {direction @ (matrix @ direction):.3g}. "
        "A covariance from pairwise complete data can be indefinite; shrink it, or clip its eigenvalues.",
        direction,
    )
