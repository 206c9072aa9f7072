"""The weights and multipliers of a strictly convex form under rows, or of a large one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.solvers.rows.ascent import (
    CONVERGED,
    LOST,
    STALLED,
    Ascent,
    Guide,
    first_radius,
    maximise,
    maximise_with_care,
)
from upcvx.solvers.rows.dual import Dual
from upcvx.solvers.rows.farkas import refutes, shortfall
from upcvx.solvers.rows.residuals import Marginals, Residuals, free_sensitivities, priced, row_error
from upcvx.solvers.rows.samples import miniature

Climb = Callable[[Dual, Array, Watch], Ascent]

HOPELESS = 1e-3  # a residual from which a polish only goes astray
ROUGH = 1e-13  # a residual that a polish can still improve
POLISH_STEPS = 6
LEAST_SAMPLE = 4096  # items, which put a multiplier within a few per cent
SAMPLE_PER_ROW = 100  # items, which put the Hessian within a fifth
SAMPLE_CONVERGED = 1e-5  # a residual far below the sample's own error
LARGE_CONVERGED = 1e-15  # tighter than usual, since a row may hold a small share of the mass
BOLDNESS = 100  # times the usual trust radius: a sample's multipliers are near enough for plain Newton steps
CEILING_GROWTH = 1e4
MAX_CEILINGS = 8


def solve(form: Form, start: Array, watch: Watch, climb: Climb = maximise_with_care) -> Ascent:
    """The top of the dual from the multipliers ``start``, polished where it is rough."""
    ascent = _ascend(form, start, watch, climb)
    point = ascent.point
    misses = Dual(form).misses(point.multipliers, point.excess)
    is_rough = (point.residual > ROUGH) | (row_error(form, point.weights, misses) > STALLED)
    rough = np.flatnonzero(is_rough & (point.residual < HOPELESS) & ~ascent.refuted)
    if len(rough):
        polished = _polished(form.take(rough), point.weights[:, rough], point.multipliers[:, rough])
        point.weights[:, rough], point.multipliers[:, rough] = polished
    return ascent


def _ascend(form: Form, start: Array, watch: Watch, climb: Climb) -> Ascent:
    # On the orthant a weight may be infinite until the rows are priced, so hold it under a ceiling.
    if form.domain.has_total or np.isfinite(form.objective.penalty.minimise(priced(form, start))).all():
        return climb(Dual(form), start, watch)
    ceiling = np.maximum(form.domain.lower.max(axis=0), 1.0)
    for _ in range(MAX_CEILINGS):
        ceiling = ceiling * CEILING_GROWTH
        covered = replace(form, domain=replace(form.domain, upper=np.minimum(form.domain.upper, ceiling)))
        ascent = climb(Dual(covered), start, watch)
        if not ((ascent.point.weights >= ceiling).any() or ascent.refuted.any()):
            break
    return replace(ascent, farkas=np.where(refutes(form, ascent.farkas), ascent.farkas, 0.0))


def _polished(form: Form, weights: Array, multipliers: Array) -> tuple[Array, Array]:
    """Newton steps on the weights themselves, which the multipliers may fix too coarsely."""
    for _ in range(POLISH_STEPS):
        step, multipliers = Residuals.at(form, weights, multipliers).newton_step()
        weights = form.domain.clip(weights + step)
        if not (abs(step) > CONVERGED * form.domain.size(weights)).any():
            break
    return weights, multipliers


def ascend_from_a_sample(form: Form, watch: Watch) -> Ascent | None:
    """The top of a large problem's dual, or a proof that it has none; None if a sample misleads."""
    items = len(form.objective.costs)
    size = min(max(LEAST_SAMPLE, SAMPLE_PER_ROW * len(form.rows)), items // 4)
    sample = miniature(form, size)
    multipliers = np.zeros_like(form.rows.limits)
    if len(form.rows):
        first = maximise(Dual(sample), multipliers, Watch(watch.remaining), converged=SAMPLE_CONVERGED)
        mass = form.domain.total or abs(form.rows.limits).max()
        if first.refuted.all() and shortfall(form, first.farkas) > LOST * mass * abs(first.farkas).sum():
            return replace(first, point=Dual(form).at(multipliers))
        if first.point.residual.item() <= SAMPLE_CONVERGED:
            multipliers = first.point.multipliers
    problem = priced(sample, multipliers)
    weights = sample.objective.penalty.minimise(problem)
    has_total = form.domain.has_total
    if has_total:
        price = Marginals.at(sample, problem, weights, free_sensitivities(sample, weights)).total_price
        multipliers = np.vstack([form.objective.origin - price, multipliers])
    small = Dual(sample, prices_total=has_total)
    guide = Guide(
        hessian=small.hessian(small.at(multipliers)) * (items / size),
        radius=BOLDNESS * first_radius(small, weights),
    )
    ascent = maximise(
        Dual(form, prices_total=has_total), multipliers, watch, guide, converged=LARGE_CONVERGED
    )
    if not (ascent.refuted.all() or ascent.point.residual.item() <= STALLED):
        return None
    rows = slice(1 if has_total else 0, None)
    point = replace(
        ascent.point, multipliers=ascent.point.multipliers[rows], excess=ascent.point.excess[rows]
    )
    return replace(ascent, point=point, farkas=ascent.farkas[rows])
