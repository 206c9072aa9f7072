"""Tell a covariance with rounding errors from an indefinite matrix."""

import numpy as np

from upcvx.base.containers import SHOWN_LABELS
from upcvx.base.errors import NonConvexError
from upcvx.base.inputs import EPS, Array
from upcvx.base.labels import Axis
from upcvx.problem import matrices
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import FLOAT32_ROUNDING, Quadratic

SMALLEST_VARIANCE = 1e-6  # beside the largest entry; a smaller one may be the rounding error of a 0
FLOAT64_ROUNDING = 1e-10  # of a correlation; E[xy] - E[x]E[y] loses the digits that the means take up
COARSEST_ROUNDING = 1e-4  # a matrix with fewer digits than this was typed in, and is taken as exact
DECIMALS_TRIED = 7  # from there on, `FLOAT64_ROUNDING` is the larger
ERROR_NORM = 3.0  # n by n independent errors of size 1 have a norm of about 2 * sqrt(n)


def is_plainly_semidefinite(matrix: Matrix) -> bool:
    """Whether it is real, dense, symmetric and positive semidefinite as it stands."""
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2 or matrix.dtype.kind != "f":
        return False
    return np.array_equal(matrix, matrix.T) and _has_cholesky(matrix, _slack(matrix.diagonal()))


def convex_form(matrix: Matrix, items: Axis, *, has_total: bool) -> Quadratic:
    """``a @ matrix @ a``, without the negative eigenvalues that rounding gave it.

    It is judged as a matrix of correlations, so that a large variance hides nothing among small ones.
    """
    symmetric = (matrix + matrix.T) * 0.5
    least = SMALLEST_VARIANCE * abs(matrices.stored(symmetric)).max(initial=0.0)
    if least == 0:
        return Quadratic(symmetric)
    variances = np.maximum(symmetric.diagonal(), least)
    if not isinstance(matrix, np.ndarray):
        return Quadratic(_shifted(symmetric, _slack(variances), _errors(matrix.data, variances), items))
    if (repaired := _repaired(symmetric, variances, matrix)) is not None:
        return Quadratic(repaired)
    if not has_total:
        raise _indefinite(symmetric, _steepest(symmetric, variances), items)

    # a @ (Q - u 1' - 1 u') @ a + 2 sum(a) (u @ a) is a @ Q @ a for any u. This u zeroes the row of one
    # item, which leaves the form on the moves that keep the sum. The least row disturbs the others least.
    anchor = abs(symmetric).sum(axis=1).argmin()
    shift = symmetric[anchor] - symmetric[anchor, anchor] / 2
    anchored = symmetric - (shift + shift[:, None])
    variances = np.maximum(abs(symmetric.diagonal()) + 2 * abs(shift), least)
    if (repaired := _repaired(anchored, variances, matrix, anchor)) is not None:
        return Quadratic(repaired, 2 * shift)
    direction = _steepest(anchored, variances)
    direction[anchor] -= direction.sum()
    raise _indefinite(symmetric, direction, items)


def _repaired(matrix: Array, variances: Array, given: Array, anchor: np.intp | None = None) -> Array | None:
    """Without its negative eigenvalues, if the rounding of the ``given`` entries explains them."""
    if _has_cholesky(matrix, _slack(variances)):
        return matrix
    errors = ERROR_NORM * np.sqrt(len(matrix)) * _errors(given, variances)
    shared = 0.0 if anchor is None else errors[anchor]  # the anchor's errors are in every entry
    if not _has_cholesky(matrix + shared, errors):
        return None
    units = np.sqrt(errors)
    values, vectors = np.linalg.eigh(matrix / np.outer(units, units))
    factor = units[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
    return factor @ factor.T


def _steepest(matrix: Array, variances: Array) -> Array:
    """The direction in which the form falls fastest, beside its variances."""
    units = np.sqrt(variances)
    return np.linalg.eigh(matrix / np.outer(units, units)).eigenvectors[:, 0] / units


def _slack(variances: Array) -> Array:
    """What a factorisation itself may lose of each diagonal entry."""
    return 4 * len(variances) * EPS * variances


def _has_cholesky(matrix: Array, added: Array) -> bool:
    """Whether ``matrix`` is positive definite once its diagonal is raised by ``added``."""
    raised = matrix.copy()
    np.fill_diagonal(raised, matrix.diagonal() + added)
    try:
        np.linalg.cholesky(raised)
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
