"""Why a form has no answer: its rows conflict, or its objective falls for ever."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.power import Power
from upcvx.penalties.separable import pairwise_sum
from upcvx.solvers.rows import curved, highs
from upcvx.solvers.rows.ascent import STALLED
from upcvx.solvers.rows.farkas import ROUNDING, Conflict, refutes, shortfall
from upcvx.solvers.rows.redundancy import without_implied
from upcvx.solvers.rows.residuals import row_error
from upcvx.solvers.rows.samples import is_large

BOUNDS_ROUNDING = 1e-13  # of the total: bounds that miss it by less were meant to meet it
SMALL_PROGRAM = 20_000  # entries of the rows, up to which HiGHS is as quick as the dual ascent


def bounds_conflict(form: Form) -> Array:
    """For each problem, whether its bounds alone leave no weights."""
    return _bounds_shortfall(form.domain) > 0


def conflict(form: Form, watch: Watch) -> Conflict | None:
    """A proof that a single problem has no weights, from few rows; None if it has some."""
    if (missed := _bounds_shortfall(form.domain).item()) > 0:
        return Conflict(multipliers=np.zeros(len(form.rows)), shortfall=missed)
    if not len(form.rows):
        return None
    essential, kept = without_implied(form)
    mix = np.zeros_like(form.rows.limits)
    mix[kept] = _farkas_mix(essential, watch)
    if not refutes(form, mix).all():
        return None
    mix = _pruned(form, mix / abs(mix).max())
    return Conflict(multipliers=mix[:, 0], shortfall=shortfall(form, mix).item())


def escaping_items(form: Form, watch: Watch) -> Array:
    """The items of a single orthant problem that can grow for ever and so lower the objective; often none.

    Far out, a term has the slope ``c + m * phi'(inf)``. A strictly convex term is still falling where
    that is 0, and a linear one is not.
    """
    objective = form.objective
    slopes = objective.costs
    if not form.is_linear:
        slopes = slopes + objective.strength * objective.penalty.slope(
            np.array([objective.penalty.interval[1]])
        )
    open_ended = (form.domain.upper == np.inf) & (slopes < np.inf)
    falling = open_ended & (slopes < 0 if form.is_linear else slopes <= 0)
    if not falling.any() or not len(form.rows):
        return np.flatnonzero(falling)
    slopes = np.where(open_ended, slopes, 0.0)[:, 0]
    directions = Domain(lower=np.zeros(open_ended.shape), upper=open_ended.astype(float), total=1.0)
    cone = replace(form.rows, limits=np.zeros_like(form.rows.limits))
    slopes /= abs(slopes).max() or 1.0
    ray = highs.minimise(slopes, cone, directions, watch)[0]
    if not row_error(replace(form, domain=directions, rows=cone), ray).item() <= highs.TOLERANCE:
        return np.zeros(0, dtype=int)
    fall = -slopes @ ray[:, 0]
    escapes = fall > ROUNDING * abs(slopes) @ ray[:, 0] if form.is_linear else fall >= 0
    return np.flatnonzero(ray if escapes else [])


def _bounds_shortfall(domain: Domain) -> Array:
    crossed = (domain.lower - domain.upper).max(axis=0)
    if domain.total is None:
        return crossed
    missed = np.maximum(pairwise_sum(domain.lower) - domain.total, domain.total - pairwise_sum(domain.upper))
    return np.maximum(crossed, np.where(missed > BOUNDS_ROUNDING * domain.total, missed, 0.0))


def _farkas_mix(form: Form, watch: Watch) -> Array:
    """A mix of the rows that no weights meet, if there is one."""
    if form.rows.matrix.size > SMALL_PROGRAM:
        # Any objective tells, and the weights nearest to 0 have the simplest dual.
        costs = np.where(form.domain.upper > 0, 0.0, np.inf)
        nearest = replace(form, objective=Objective(costs=costs, strength=1.0, penalty=Power(2.0)))
        ascent = curved.ascend_from_a_sample(nearest, watch) if is_large(form) else None
        ascent = ascent or curved.solve(nearest, np.zeros_like(form.rows.limits), watch)
        if ascent.refuted.all() or ascent.point.residual.item() <= STALLED:
            return ascent.farkas
    return highs.minimise(np.zeros(len(form.domain.lower)), form.rows, form.domain, watch)[1]


def _pruned(form: Form, mix: Array) -> Array:
    """The proof from the fewest of the largest multipliers that a bisection finds."""
    order = np.argsort(-abs(mix[:, 0]))
    too_few = 0
    enough = int(np.count_nonzero(mix))
    while enough - too_few > 1:
        count = min(2 * too_few + 1, (too_few + enough) // 2)
        trial = mix.copy()
        trial[order[count:]] = 0.0
        if refutes(form, trial).all():
            mix = trial
            enough = count
        else:
            too_few = count
    return mix
