"""The weights and multipliers of a strictly convex form under rows, or of a large one."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.solvers.rows import interior
from upcvx.solvers.rows.ascent import (
    CONVERGED,
    STALLED,
    Ascent,
    Guide,
    first_radius,
    maximise,
    maximise_along_lines,
)
from upcvx.solvers.rows.conditions import Conditions, Marginals, free_sensitivities, priced
from upcvx.solvers.rows.dual import Dual
from upcvx.solvers.rows.farkas import refutes
from upcvx.solvers.rows.samples import miniature
from upcvx.solvers.rows.system import FEW_ROWS

HOPELESS = 1e-3  # a residual from which a polish only goes astray
LOST = 1e-6  # a residual that is worth a more careful ascent
ROUGH = 1e-13  # a residual that a polish can still improve
POLISH_STEPS = 6
MAX_DECADES = 18  # of strength: beyond these the penalty is below the rounding of the costs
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
    return items <= interior.MAX_ITEMS and int(np.count_nonzero(~form.rows.equal)) > max(items, beyond)


def polish(form: Form, weights: Array, multipliers: Array) -> tuple[Array, Array]:
    """Newton steps on the weights themselves, which the multipliers may fix too coarsely."""
    for _ in range(POLISH_STEPS):
        step, multipliers = Conditions.at(form, weights, multipliers).newton_step()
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
            return Ascent(point=Dual(form).at(multipliers), farkas=first.farkas)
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
        hessian=small.hessian(weights) * (items / size), radius=BOLDNESS * first_radius(small, weights)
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
    return Ascent(point=point, farkas=ascent.farkas[rows])


def _ascend_with_care(form: Form, start: Array, watch: Watch) -> Ascent:
    if start.shape[1] == 1 and is_tall(form, FEW_ROWS) and not start.any():
        start = interior.interior_multipliers(form, watch)
    ascent = _maximise_with_patience(form, start, watch)
    lost = np.flatnonzero(~(ascent.point.residual <= LOST) & ~ascent.refuted)
    if len(lost):
        second = _follow_the_curvature(form.take(lost), watch)
        ascent.point.put(lost, second.point)
        ascent.farkas[:, lost] = second.farkas
    return ascent


def _maximise_with_patience(form: Form, start: Array, watch: Watch) -> Ascent:
    ascent = maximise(Dual(form), start, watch)
    if start.shape[1] > 1 or ascent.point.residual.item() <= STALLED or ascent.refuted.item():
        return ascent
    second = maximise_along_lines(Dual(form), ascent.point.multipliers, watch)
    is_worse = not second.refuted.item() and ascent.point.residual.item() < second.point.residual.item()
    return ascent if is_worse else second


def _follow_the_curvature(form: Form, watch: Watch) -> Ascent:
    """A nearly linear problem has a dual full of kinks, so approach it from well-curved ones."""
    objective = form.objective
    even = np.where(form.domain.upper > 0, (form.domain.total or 1.0) / len(objective.costs), 0.0)
    spread, stiffness = Dual(form).cost_scales(even)
    decades = int(np.clip(np.nan_to_num(np.log10(spread / stiffness)).max(), 0, MAX_DECADES))
    multipliers = np.zeros_like(form.rows.limits)
    for boost in 10.0 ** np.arange(decades + 1, -1, -1):
        boosted = replace(form, objective=replace(objective, strength=objective.strength * boost))
        ascent = _maximise_with_patience(boosted, multipliers, watch)
        multipliers = ascent.point.multipliers
        if (ascent.refuted | ~(ascent.point.residual <= LOST)).all():
            break
    return ascent
