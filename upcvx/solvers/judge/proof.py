"""A bound of first order on the distance to the optimum, by Krawczyk's test.

Let d bound Newton's step from anywhere in the box of radius d around the point. Then that step maps the box
into itself, so the active conditions have a zero in it. If nothing reaches a bound within the box, and no
held variable's margin changes sign, that zero meets every optimality condition. Convexity makes it the
optimum.
"""

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.arrays import added, summed, times
from upcvx.penalties.separable import ROUNDOFF, pairwise_error
from upcvx.solvers.newton.active import Active
from upcvx.solvers.newton.step import Linearised
from upcvx.solvers.program.program import OBJECTIVE, Point, Program

TERM_ROUNDINGS = 16  # in one term of a sum: a level, a power or a logarithm within 4 units, and two scales
ALLOWANCE = 1.01  # for the rounding of the bound's own arithmetic, which only adds and multiplies sizes
PAIRWISE_FROM = 500  # variables; the bound on a shorter sum is small enough in any order
WIDENINGS = 3  # a box that is too small in some direction usually fits once it is doubled around its image


class Rounding:
    """Bounds on the rounding errors of the slopes and the residuals. Terms that are 0 add none."""

    def __init__(self, conditions: Active) -> None:
        program, point = conditions.program, conditions.point
        width, mixed = program.width, program.rows.mixed
        variables = added(point.values[..., :width] != 0)
        rows = added(point.multipliers[..., :mixed] != 0)
        inner = TERM_ROUNDINGS + (variables if program.forms else 0)
        self.slopes = (
            TERM_ROUNDINGS + len(program.curves)
        ) * conditions.slope_sizes + inner * conditions.inner_sizes
        self.slopes[..., :width] += rows * conditions.slope_sizes[..., :width]
        self.slopes *= ROUNDOFF
        for at in conditions.curves:
            if not at.curve.is_quadratic:
                error = at.curve.penalty.slope_error(at.levels)
                self.slopes[..., at.curve.at] += at.price * abs(at.curve.slope_scales) * error
        terms = np.zeros(point.multipliers.shape) + TERM_ROUNDINGS + _owned_terms(program)
        self.residuals = np.zeros(terms.shape)
        matrix = program.rows.matrix
        if width > PAIRWISE_FROM and isinstance(
            matrix, np.ndarray
        ):  # BLAS does not say in what order it adds
            x = point.values[..., :width]
            self.residuals[..., :mixed] = abs((matrix * x[..., None, :]).sum(axis=-1) - times(matrix, x))
            terms[..., :mixed] += pairwise_error(width) / ROUNDOFF
        else:
            terms[..., :mixed] += variables
        self.residuals += terms * conditions.residual_sizes * ROUNDOFF
        # A side that is held just inside its domain stands for one on the edge.
        self.residuals += program.sides(np.where(conditions.at_lower, program.lower, 0.0))[..., 0, :]


def _owned_terms(program: Program) -> Array | float:
    """For each row, the most additions that one of its own terms passes through."""
    if not program.has_owners:
        return 0.0
    count = len(program.rows.offsets)
    additions = np.bincount(program.rows.owners % (count + 1), minlength=count + 1).astype(float)
    for curve in program.part_curves:
        if curve.owners is not None:
            is_pairwise = len(curve.owners) == 1
            np.add.at(
                additions, curve.owners, pairwise_error(len(curve.scales)) / ROUNDOFF if is_pairwise else 1
            )
    for form in program.forms:
        additions[form.owner] += 2 * form.matrix.shape[0]
    return additions[:count]


def proved_distances(conditions: Active, linearised: Linearised, rounding: Rounding) -> Array:
    """For each variable, how far it can be from its optimal value; inf throughout where the test fails."""
    program, free = conditions.program, conditions.free
    bounding = linearised.bounding()
    # A pinned variable lies exactly on its pin, so the residual of that row is 0.
    slope_errors = abs(conditions.slopes) + rounding.slopes
    residual_errors = abs(conditions.residuals) + rounding.residuals

    def image(slopes: Array, residuals: Array) -> Point:
        step = bounding.step(np.where(free, slopes, 0.0), residuals)
        return Point(ALLOWANCE * step.values, ALLOWANCE * step.multipliers)

    reach = image(slope_errors, residual_errors)
    fits = np.ones(1, dtype=bool)
    of_slopes: Array | float = 0.0
    if not np.isfinite(reach.values).any():
        return np.full(free.shape, np.inf)
    for _ in range(0 if program.is_quadratic else WIDENINGS):
        box = Point(2 * reach.values, 2 * reach.multipliers)
        of_slopes, of_residuals = _remainders(conditions, box)
        reach = image(slope_errors + of_slopes, residual_errors + of_residuals)
        fits = _all(reach.values <= box.values) & _all(reach.multipliers <= box.multipliers)
        if fits.all():
            break
    values = conditions.point.values
    stays_inside = ~free | ((values - reach.values > program.lower) & (values + reach.values < program.upper))
    if conditions.idle is not None:  # such a kink's other side can take over
        program.sides(stays_inside)[...] |= conditions.idle[..., None, :]
    keeps_its_margin = _margins_hold(conditions, reach, rounding.slopes + of_slopes)
    return np.where(
        fits & _all(stays_inside & keeps_its_margin & (reach.values < np.inf)), reach.values, np.inf
    )


def _all(holds: Array) -> Array:
    return np.asarray(holds.all(axis=-1, keepdims=True))


def _margins_hold(conditions: Active, reach: Point, errors: Array) -> Array:
    """Whether each held variable's margin exceeds what its slope can change by."""
    program, table = conditions.program, conditions.program.rows
    changes = errors + conditions.through_rows(reach.multipliers)
    for at in conditions.forms:
        form = at.form
        changes[..., form.at] += (
            2 * form.scale * at.price * times(form.magnitudes, reach.values[..., form.at])
        )
    sides = program.sides(changes)
    if conditions.tangents is not None:
        sides += abs(conditions.tangents) * reach.multipliers[..., None, table.owners]
    if conditions.pinned.any():  # a pin's multiplier follows its variable's slope
        pins = conditions.pinning(conditions.free)[..., table.mixed :]
        sides[..., table.mixed :] += (pins * changes[..., table.picks])[..., None, :]
    holds = conditions.margins > ALLOWANCE * changes
    # Where a row has a free side, another of its sides may have a margin that is exactly 0 throughout.
    is_idle = (sides == 0) & (program.sides(conditions.margins) == 0)
    program.sides(holds)[...] |= is_idle & program.sides(conditions.free).any(axis=-2, keepdims=True)
    holds[..., : program.width] |= conditions.pinned if conditions.pinned.any() else False
    return holds


def _remainders(conditions: Active, box: Point) -> tuple[Array, Array]:
    """How far the slopes and the residuals can depart from their linear model within ``box``."""
    program, table = conditions.program, conditions.program.rows
    width, radii = program.width, box.values
    slopes, residuals = np.zeros(radii.shape), np.zeros(box.multipliers.shape)
    for at in conditions.curves:
        curve = at.curve
        if curve.is_quadratic:
            continue
        radius = radii[..., curve.at]
        spread = abs(curve.gains) * radius
        low, high = np.clip([at.levels - spread, at.levels + spread], *curve.penalty.interval)
        most = curve.bend_scales * curve.penalty.greatest_curvature(low, high)
        least = curve.bend_scales * curve.penalty.least_curvature(low, high)
        turn = np.where(radius > 0, most * radius, 0.0)  # of the slope, before its price
        # The matrix was formed from a curvature that may itself be off by its rounding.
        unsteady = np.where(radius > 0, (most - least + TERM_ROUNDINGS * EPS * most) * radius, 0.0)
        price_radius = 0.0 if curve.owners is None else box.multipliers[..., curve.owners]
        slopes[..., curve.at] += at.price * unsteady + price_radius * turn
        departure = turn * radius
        if curve.divisors is not None:
            t, t_radius = conditions.point.values[..., curve.divisors], radii[..., curve.divisors]
            rise = (abs(at.slopes) + turn) * radius
            slopes[..., :width] += summed(curve.divisors, at.price * departure + price_radius * rise, width)
            departure = t * departure + t_radius * rise
        if curve.owners is not None:
            residuals += conditions.of_owned(curve.owners, departure)
    for form_at in conditions.forms:
        if (form := form_at.form).owner != OBJECTIVE:
            turn = 2 * form.scale * times(form.magnitudes, radii[..., form.at])
            slopes[..., form.at] += box.multipliers[..., form.owner, None] * turn
            residuals[..., form.owner] += np.vecdot(turn, radii[..., form.at])
    if len(table.divided):  # the products of t, and of a multiplier, with a side
        sides = program.sides(radii)[..., table.divided]
        misses = abs(program.sides(conditions.slopes)[..., table.divided])
        residuals[..., table.divided] += radii[..., table.divisors] * sides.sum(axis=-2)
        products = ((misses + box.multipliers[..., None, table.divided]) * sides).sum(axis=-2)
        slopes[..., :width] += summed(table.divisors, products, width)
    return slopes, residuals
