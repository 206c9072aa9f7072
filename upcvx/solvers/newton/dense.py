"""A system with a dense Jacobian. Its longer side is eliminated, which leaves a small dense **core**."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from upcvx.base.containers import dense
from upcvx.base.inputs import EPS, Array
from upcvx.canonical.arrays import combined, largest, times
from upcvx.solvers.newton.system import Equations, Response, System, enclosed

WHOLE_UP_TO = 48  # unknowns of one problem, for which eliminating some costs more than it saves
FIRM = 1e-3  # of the reference: a variable with less curvature would lose digits as a pivot
LOOSE_UP_TO = (200, 24)  # such variables, in one problem and in a stack; more would make the core too large
SUM_ROUNDING = 8 * EPS  # of a diagonal entry that was summed; the ridge must survive that
SINGULAR_FROM = 0.1  # the error of the computed inverse, from which some directions may have no stiffness
NULL = 8 * EPS  # times the core's order and its largest eigenvalue: a smaller one is rounding
STILL = 1e-7  # an entry of a unit null vector that rounding accounts for


class DenseSystem(System):
    """Unknowns are numbered as the variables and then the rows."""

    def __init__(self, equations: Equations) -> None:
        self.width = width = equations.free.shape[-1]
        # An infinite diagonal entry masks its unknown.
        bends = np.where(equations.free, equations.bends, np.inf)
        diagonal = np.concatenate([bends, -equations.softness], axis=-1)
        self.core, self.pivots = _partition(equations, _anywhere(abs(diagonal) < np.inf))
        variables = self.core[: self.core.searchsorted(width)]
        count = len(variables)
        rows = self.core[count:] - width
        jacobian = np.asarray(equations.jacobian)

        matrix = np.zeros((*diagonal.shape[:-1], len(self.core), len(self.core)))
        matrix[..., count:, :count] = _cut(jacobian, rows, variables)
        matrix[..., :count, count:] = matrix[..., count:, :count].mT
        for form, at, factor in equations.forms:
            first, last = variables.searchsorted([at.start, at.stop])
            chosen = variables[first:last] - at.start
            block = _cut(dense(form), chosen, chosen)
            matrix[..., first:last, first:last] += block * (np.asarray(factor)[..., None])
        ridges = np.zeros(diagonal.shape)
        if len(self.pivots):
            if self.pivots[0] >= width:
                self.span, self.coupling = slice(count), _cut(jacobian, self.pivots - width, variables)
                pivots = diagonal[..., self.pivots]
            else:
                self.span, self.coupling = slice(count, None), _cut(jacobian, rows, self.pivots).mT
                pivots = np.maximum(
                    diagonal[..., self.pivots], equations.ridge * equations.reference[..., self.pivots]
                )
                ridges[..., self.pivots] = np.fmax(pivots - diagonal[..., self.pivots], 0.0)
            self.compliance = 1 / pivots
            matrix[..., self.span, self.span] -= _gram(self.coupling, self.compliance)
        entries = np.einsum("...ii->...i", matrix)
        self.summed = abs(entries)
        entries += diagonal[..., self.core]
        self.matrix, self.scales, self.ridge = _balanced(matrix, equations, variables, rows, self.summed)
        ridges[..., self.core] = np.where(self.scales > 0, self.ridge / self.scales**2, 0.0)
        self.ridges = ridges[..., :width], ridges[..., width:]
        self._solve = _factorised(self._ridged())

    def _ridged(self) -> Array:
        matrix = self.matrix.copy()
        np.einsum("...ii->...i", matrix)[...] += self.ridge
        return matrix

    def respond(self, pushes: Array, levels: Array) -> tuple[Array, Array]:
        right = -np.concatenate([pushes, levels], axis=-1)
        if not len(self.pivots):
            return self._substituted(right, self._solve)
        return self._substituted(right, self._solve, self.coupling, self.compliance, -self.compliance)

    def _substituted(
        self, right: Array, solve: Callable[[Array], Array], *elimination: Array
    ) -> tuple[Array, Array]:
        """Block elimination. It only adds and multiplies, so with magnitudes it gives a bound."""
        of_core = right[..., self.core]
        solution = np.zeros(right.shape)
        if elimination:
            coupling, compliance, minus_compliance = elimination
            of_pivots = right[..., self.pivots]
            of_core[..., self.span] += combined(minus_compliance * of_pivots, coupling)
        solution[..., self.core] = of_core = self.scales * solve(self.scales * of_core)
        if elimination:
            resisted = times(coupling, of_core[..., self.span])
            solution[..., self.pivots] = compliance * of_pivots + minus_compliance * resisted
        return solution[..., : self.width], solution[..., self.width :]

    def bounding(self, items: int) -> Response:
        order = len(self.core)
        inverse = _inverse(self._ridged())
        defect = abs(np.eye(order) - inverse @ self.matrix)
        is_singular = ~(largest(defect.sum(axis=-1))[..., 0] < SINGULAR_FROM)
        if is_singular.any():
            inverse[is_singular], defect[is_singular] = self._off_the_null_space(is_singular, items)
        inverse = abs(inverse)
        # No term of a summed entry exceeds the root of the product of its two diagonal entries.
        roots = self.scales * np.sqrt(self.summed)
        rounding = (len(self.pivots) + order + 8) * EPS * times(inverse, roots)
        defect += rounding[..., :, None] * roots[..., None, :]
        defect[self.ridges[0][..., self.pivots[self.pivots < self.width]].any(axis=-1)] = np.inf

        def solve(right: Array) -> Array:
            return enclosed(times(inverse, right), lambda bound: times(defect, bound))

        elimination = (abs(self.coupling), *[abs(self.compliance)] * 2) if len(self.pivots) else ()
        return lambda *right: self._substituted(np.concatenate(right, axis=-1), solve, *elimination)

    def _off_the_null_space(self, problems: Array, items: int) -> tuple[Array, Array]:
        """The inverse and its defect, with dependent rows and undetermined auxiliary variables set aside."""
        matrix = np.nan_to_num(self.matrix[problems])
        values, vectors = np.linalg.eigh(matrix)
        is_null = abs(values) <= NULL * len(self.core) * largest(abs(values))
        inverse = (vectors * np.where(is_null, 0.0, 1 / values)[:, None]) @ vectors.mT
        null = vectors * is_null[:, None]
        defect = abs(np.eye(len(self.core)) - null @ null.mT - inverse @ matrix)
        defect[(abs(null[:, self.core < items]) > STILL).any(axis=(1, 2))] = np.inf
        return inverse, defect


def _anywhere(mask: Array) -> Array:
    return mask if mask.ndim == 1 else np.logical_or.reduce(mask)


def _partition(equations: Equations, is_used: Array) -> tuple[Array, Array]:
    """The unknowns of the core, and those that are eliminated: soft rows, or variables with a curvature."""
    width = equations.free.shape[-1]
    variables = np.count_nonzero(is_used[:width])
    rows = int(np.count_nonzero(is_used[width:]))
    if variables + rows <= WHOLE_UP_TO and equations.free.ndim == 1:
        return is_used.nonzero()[0], np.zeros(0, dtype=int)
    is_pivot = np.zeros(len(is_used), dtype=bool)
    is_pivot[:width] = is_used[:width]
    for _, at, _ in equations.forms:
        is_pivot[at] = False
    if np.count_nonzero(is_pivot) > rows:
        is_loose = is_pivot[:width] & _anywhere(
            equations.free & (equations.bends < FIRM * equations.reference)
        )
        if np.count_nonzero(is_loose) <= max(LOOSE_UP_TO[equations.free.ndim - 1], 2 * rows):
            is_pivot[:width] &= ~is_loose
    else:
        is_pivot[:width] = False
        is_pivot[width:] = is_used[width:] & ~_anywhere(equations.softness == 0)
    return (is_used & ~is_pivot).nonzero()[0], is_pivot.nonzero()[0]


def _cut(matrix: Array, rows: Array, columns: Array) -> Array:
    """The entries at these ascending positions."""
    if len(rows) < matrix.shape[-2]:
        matrix = matrix[..., _run_or_all(rows), :]
    return matrix if len(columns) == matrix.shape[-1] else matrix[..., _run_or_all(columns)]


def _run_or_all(positions: Array) -> Array | slice:
    is_run = len(positions) and positions[-1] - positions[0] == len(positions) - 1
    return slice(positions[0], positions[-1] + 1) if is_run else positions


def _gram(matrix: Array, weights: Array) -> Array:
    """``matrix' @ diag(weights) @ matrix``, for weights of one sign."""
    if weights.ndim > matrix.ndim - 1 and (weights == weights[0]).all():
        weights = weights[0]
    rooted = matrix * np.sqrt(abs(weights))[..., None]
    square = rooted.mT @ rooted  # BLAS halves the work for a matrix times its own transpose
    return square if weights.max() > 0 else -square


def _balanced(
    matrix: Array, equations: Equations, variables: Array, rows: Array, summed: Array
) -> tuple[Array, Array, Array]:
    """The core scaled so that pivoting compares like with like; the scales, and its ridge."""
    count = len(variables)
    entries = np.einsum("...ii->...i", matrix)
    sizes = abs(entries)
    reference = equations.reference[..., variables]
    sizes[..., :count] += reference
    reached = (matrix[..., count:, :count] ** 2 / sizes[..., None, :count]).max(axis=-1, initial=0.0)
    np.maximum(sizes[..., count:], reached, out=sizes[..., count:])
    ridge = np.full(sizes.shape, -equations.ridge)
    ridge[..., :count] = (equations.ridge * reference + SUM_ROUNDING * summed[..., :count]) / sizes[
        ..., :count
    ]
    if not sizes.all():
        # No free variable can move an empty row. It gets a softness, so that its multiplier shifts gently.
        gentle = times(np.asarray(equations.jacobian)[..., rows, :] ** 2, 1 / equations.reference)
        ridge[sizes == 0] = -1.0
        sizes[..., count:] = np.where(
            sizes[..., count:] > 0, sizes[..., count:], np.where(gentle, gentle, 1.0)
        )
    scales = sizes**-0.5
    is_masked = scales == 0
    entries[is_masked] = 0.0
    matrix *= scales[..., :, None]
    matrix *= scales[..., None, :]
    entries[is_masked] = 1.0
    return matrix, scales, ridge


def _factorised(matrix: Array) -> Callable[[Array], Array]:
    if matrix.ndim > 2:
        return lambda right: _solved(matrix, right[..., None])[..., 0]
    if not len(matrix):
        return lambda right: right
    factors, order, _ = dgetrf(matrix.T, overwrite_a=True)
    return lambda right: dgetrs(factors, order, right)[0]


def _inverse(matrix: Array) -> Array:
    return _solved(matrix, np.eye(matrix.shape[-1]))


def _solved(matrix: Array, right: Array) -> Array:
    try:
        return np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        return np.full((*matrix.shape[:-1], right.shape[-1]), np.nan)
