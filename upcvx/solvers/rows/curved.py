"""The weights and multipliers of a strictly convex form under rows, or of a large one."""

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
    maximise_by_stages,
)
from upcvx.solvers.rows.dual import Dual
from upcvx.solvers.rows.farkas import refutes
from upcvx.solvers.rows.residuals import Marginals, Residuals, free_sensitivities, priced
from upcvx.solvers.rows.samples import miniature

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


def ascend(form: Form, start: Array, watch: Watch) -> Ascent:
    """The top of the dual, from the multipliers ``start``."""
    if form.domain.has_total:
        return _ascend_with_care(form, start, watch)
    # On the orthant a weight may be infinite until the rows are priced, so hold it under a ceiling.
    weights = form.objective.penalty.minimise(priced(form, start))
    if np.isfinite(weights).all():
        return _ascend_with_care(form, start, watch)
    ceiling = np.maximum(form.domain.lower.max(axis=0), 1.0)
    for _ in range(MAX_CEILINGS):
        ceiling = ceiling * CEILING_GROWTH
        covered = replace(form, domain=replace(form.domain, upper=np.minimum(form.domain.upper, ceiling)))
        ascent = _ascend_with_care(covered, start, watch)
        if not ((ascent.point.weights >= ceiling).any() or ascent.refuted.any()):
            break
    return replace(ascent, farkas=np.where(refutes(form, ascent.farkas), ascent.farkas, 0.0))


def solve(form: Form, start: Array, watch: Watch) -> Ascent:
    """`ascend`, with the weights and the multipliers polished where they are rough."""
    ascent = ascend(form, start, watch)
    weights = ascent.point.weights
    multipliers = ascent.point.multipliers
    residual = ascent.point.residual
    rough = np.flatnonzero((residual > ROUGH) & (residual < HOPELESS) & ~ascent.refuted)
    if len(rough):
        polished = polish(form.take(rough), weights[:, rough], multipliers[:, rough])
        weights[:, rough], multipliers[:, rough] = polished
    return ascent


def is_tall(form: Form, beyond: int) -> bool:
    """Whether the inequalities outnumber both ``beyond`` and the items, which are few."""
    items = len(form.objective.costs)
    return int(np.count_nonzero(~form.rows.equal)) > max(items, beyond)


def polish(form: Form, weights: Array, multipliers: Array) -> tuple[Array, Array]:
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
        if first.refuted.all() and refutes(form, first.farkas, by=LOST).all():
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


def _ascend_with_care(form: Form, start: Array, watch: Watch) -> Ascent:
    ascent = maximise(Dual(form), start, watch)
    lost = np.flatnonzero(ascent.lost)
    if len(lost):
        second = maximise_by_stages(Dual(form.take(lost)), watch)
        ascent.point.put(lost, second.point)
        ascent.farkas[:, lost] = second.farkas
    return ascent
