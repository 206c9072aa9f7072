"""Maximise the dual of a batch by projected Newton steps in a trust region."""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.solvers.rows import batched
from upcvx.solvers.rows.active import FEW_ROWS
from upcvx.solvers.rows.dual import Dual, DualPoint
from upcvx.solvers.rows.model import newton_multipliers

MAX_STEPS = 300
CONVERGED = 2e-14  # a residual of a hundred roundings
STALLED = 1e-11  # a failed step at this residual has met the rounding noise of the weights
GROWTH = 4.0  # of the trust region, over the length of a good step that follows another
WIDEST = 1e3  # times that length; in a wider region, noise drives the multipliers of dependent rows apart
SHRINKAGE = (0.1, 0.5)  # the range of the share of a failed step that is tried next
PROGRESS = 0.9  # a step past the top must cut the residual to this share
SLOW = 0.5  # a step that leaves more of the residual hints that the rows contradict each other
PATIENCE = 20  # steps in which the residual must halve, or the ascent is lost among the dual's kinks
LOST = 1e-6  # a residual that is worth a more careful ascent
MAX_DECADES = 18  # of strength: beyond these the penalty is below the rounding of the costs
FARKAS_EVERY = 3  # steps; a test costs about half of a step
# While steps leave less of the residual, an updated Hessian saves more time than a new one would.
QUICK = 0.05
QUICK_WITH_MANY_ROWS = 0.5  # a new Hessian then costs as much as several steps


@dataclass(frozen=True, eq=False)
class Ascent:
    """Where the steps ended. ``farkas`` is a mix of the rows that no weights meet, or else 0."""

    point: DualPoint
    farkas: Array
    gave_up: Array  # for each problem, whether its patience ran out

    @property
    def refuted(self) -> Array:
        return np.logical_or.reduce(self.farkas != 0)

    @property
    def lost(self) -> Array:
        return (self.gave_up | ~(self.point.residual <= LOST)) & ~self.refuted


@dataclass(frozen=True, eq=False)
class Guide:
    """What a sample has shown of a large problem, which spares passes over all of its items."""

    hessian: Array
    radius: Array


def maximise(
    dual: Dual,
    start: Array,
    watch: Watch,
    guide: Guide | None = None,
    converged: float = CONVERGED,
    patience: int = PATIENCE,
) -> Ascent:
    """Degenerate rows can stall the steps, so the answer needs a certificate."""
    point = dual.at(start.copy())
    problems: Array = np.arange(start.shape[1])
    ascent = Ascent(point=point, farkas=np.zeros_like(start), gave_up=np.zeros(len(problems), dtype=bool))
    radius = first_radius(dual, point.weights) if guide is None else guide.radius
    hessian = None if guide is None else guide.hessian
    going = point.residual > converged
    accepted = going
    halved = point.residual
    deadline: Array = np.full(len(problems), patience)
    for count in range(1, MAX_STEPS + 1):
        if not going.any():
            break
        if not going.all():
            kept = np.flatnonzero(going)
            ascent.point.put(problems[~going], point.take(np.flatnonzero(~going)))
            dual = dual.take(kept)
            point = point.take(kept)
            states = (problems, radius, accepted, halved, deadline)
            problems, radius, accepted, halved, deadline = (state[kept] for state in states)
        watch.step("dual ascent", count, point.residual.max())
        if guide is not None and hessian is None:
            hessian = dual.hessian(point)
        trial = dual.at(newton_multipliers(dual, point, radius, hessian))
        step = trial.multipliers - point.multipliers
        accepted, radius = _judge_step(point, trial, step, radius, may_grow=accepted)
        if hessian is not None:
            hessian = _updated(hessian, point, trial)

        slow = trial.residual > SLOW * point.residual
        point = point.unless(accepted, trial)
        going = (point.residual > converged) & ~_has_met_the_noise(point, step, accepted, slow)
        has_halved = point.residual < SLOW * halved
        halved = np.where(has_halved, point.residual, halved)
        deadline[has_halved] = count + patience
        ascent.gave_up[problems] = going & (count >= deadline)
        going &= count < deadline
        if count % FARKAS_EVERY == 0 and len(suspects := np.flatnonzero(going & accepted & slow)):
            mixes = dual.refutations(point, step, suspects)
            ascent.farkas[:, problems[suspects]] = mixes
            going[suspects] = ~mixes.any(axis=0)
    if len(problems) == start.shape[1]:
        return replace(ascent, point=point)
    ascent.point.put(problems, point)
    return ascent


def maximise_with_care(dual: Dual, start: Array, watch: Watch) -> Ascent:
    """`maximise`, and `maximise_by_stages` for the problems in which that gets lost."""
    ascent = maximise(dual, start, watch)
    lost = np.flatnonzero(ascent.lost)
    if len(lost) == start.shape[1]:
        return maximise_by_stages(dual, np.zeros_like(start), watch)
    if len(lost):
        second = maximise_by_stages(dual.take(lost), np.zeros_like(start[:, lost]), watch)
        ascent.point.put(lost, second.point)
        ascent.farkas[:, lost] = second.farkas
    return ascent


def maximise_by_stages(dual: Dual, start: Array, watch: Watch) -> Ascent:
    """A nearly linear problem has a dual full of kinks, so approach it from well-curved ones."""
    form = dual.form
    even = np.where(form.domain.upper > 0, (form.domain.total or 1.0) / len(form.domain.upper), 0.0)
    spread, stiffness = dual.cost_scales(even)
    decades = int(np.clip(np.nan_to_num(np.log10(spread / stiffness)).max(), 0, MAX_DECADES))
    for boost in 10.0 ** np.arange(decades + 1, -1, -1):
        objective = replace(form.objective, strength=form.objective.strength * boost)
        stage = replace(dual, form=replace(form, objective=objective))
        converged = CONVERGED if boost == 1 else STALLED
        ascent = maximise(stage, start, watch, converged=converged, patience=MAX_STEPS)
        start = ascent.point.multipliers
        if (ascent.refuted | ascent.lost).all():
            break
    return ascent


def first_radius(dual: Dual, weights: Array) -> Array:
    spread, stiffness = dual.cost_scales(weights)
    radius = (spread + stiffness) / 2
    return np.where(radius > 0, radius, np.max(dual.form.objective.strength))


def _judge_step(
    point: DualPoint, trial: DualPoint, step: Array, radius: Array, may_grow: Array
) -> tuple[Array, Array]:
    """Whether to take the step, and the next radius.

    The dual's values cancel to noise near the top, so a step is judged by the slopes at its ends.
    """
    before = (point.excess * step).sum(axis=0)
    after = (trial.excess * step).sum(axis=0)
    just_past_the_top = (after > -before) & (trial.residual < PROGRESS * point.residual)
    accepted = (before > 0) & ((after >= 0) | just_past_the_top) & (trial.residual < np.inf)
    accepted |= trial.residual < np.minimum(SLOW * point.residual, STALLED)  # here the slopes are noise too
    length = abs(step).max(axis=0)
    to_the_top = np.fmin(np.fmax(before / (before - after), SHRINKAGE[0]), SHRINKAGE[1])
    grown = np.minimum(np.maximum(radius, GROWTH * length * may_grow), WIDEST * length)
    return accepted, np.where(accepted, grown, to_the_top * np.fmin(radius, length))


def _has_met_the_noise(point: DualPoint, step: Array, accepted: Array, slow: Array) -> Array:
    is_lost_in_rounding = ~(abs(step).max(axis=0) > 2 * EPS * abs(point.multipliers).max(axis=0))
    has_stalled = (~accepted & (point.residual <= STALLED)) | (slow & (point.residual <= CONVERGED))
    return is_lost_in_rounding | has_stalled


def _updated(hessian: Array, point: DualPoint, trial: DualPoint) -> Array | None:
    """The BFGS update for a single problem, or None if it is time for a new Hessian."""
    step = trial.multipliers - point.multipliers
    change = point.excess - trial.excess
    expected = batched.times(hessian, step)
    curvature = (change * step).sum()
    quick = QUICK if len(step) <= FEW_ROWS else QUICK_WITH_MANY_ROWS
    if not (trial.residual < quick * point.residual and curvature > 0):
        return None
    gained = change[:, None] * (change / curvature)
    lost = expected[:, None] * (expected / np.vdot(expected, step))
    return hessian + gained - lost
