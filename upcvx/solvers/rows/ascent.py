"""Maximise the dual of a batch by projected Newton steps in a trust region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.solvers.rows import stacks
from upcvx.solvers.rows.dual import Dual, Point
from upcvx.solvers.rows.farkas import refutes
from upcvx.solvers.rows.model import newton_multipliers

MAX_STEPS = 100
CONVERGED = 2e-14  # a residual of a hundred roundings
STALLED = 1e-11  # a failed step at this residual has met the rounding noise of the weights
GROWTH = 4.0  # of the trust region, over the length of a good step
WIDEST = 1e3  # times that length; in a wider region, noise drives the multipliers of dependent rows apart
SHRINKAGE = (0.1, 0.5)  # the range of the share of a failed step that is tried next
PROGRESS = 0.9  # a step past the top must cut the residual to this share
SLOW = 0.5  # a step that leaves more of the residual hints that the rows contradict each other
PATIENCE = 20  # steps in which the residual must halve, or a single problem is left to the line search
NEAR_THE_TOP = 0.25  # of the slope at the start of a line
MAX_BISECTIONS = 55  # of a line, after which its points are the same floats
MAX_EVALUATIONS = 400  # in all lines together; a search that needs more is creeping along a kink
FARKAS_EVERY = 3  # steps; a test costs about half of a step
QUICK = 0.05  # while steps leave less of the residual, an updated Hessian serves as well as a new one


@dataclass(frozen=True, eq=False)
class Ascent:
    """Where the steps ended. ``farkas`` is a mix of the rows that no weights meet, or else 0."""

    point: Point
    farkas: Array

    @property
    def refuted(self) -> Array:
        return np.logical_or.reduce(self.farkas != 0)


@dataclass(frozen=True, eq=False)
class Guide:
    """What a sample has shown of a large problem, which spares passes over all of its items."""

    hessian: Array
    radius: Array


def maximise(
    dual: Dual, start: Array, watch: Watch, guide: Guide | None = None, converged: float = CONVERGED
) -> Ascent:
    """Degenerate rows can stall the steps, so the answer needs a certificate."""
    point = dual.at(start.copy())
    ascent = Ascent(point=point, farkas=np.zeros_like(start))
    problems = np.arange(start.shape[1])
    radius = first_radius(dual, point.weights) if guide is None else guide.radius
    hessian = None if guide is None else guide.hessian
    going = point.residual > converged
    halved = point.residual.max()
    deadline = PATIENCE
    for count in range(1, MAX_STEPS + 1):
        if not going.any():
            break
        if not going.all():
            kept = np.flatnonzero(going)
            ascent.point.put(problems[~going], point.take(np.flatnonzero(~going)))
            dual = dual.take(kept)
            point = point.take(kept)
            radius = radius[kept]
            problems = problems[kept]
        watch.step("dual ascent", count, point.residual.max())
        if guide is not None and hessian is None:
            hessian = dual.hessian(point.weights)
        trial = dual.at(newton_multipliers(dual, point, radius, hessian))
        step = trial.multipliers - point.multipliers
        accepted, radius = _judge_step(point, trial, step, radius)
        if hessian is not None:
            hessian = _updated(hessian, point, trial)

        slow = trial.residual > SLOW * point.residual
        point = point.unless(accepted, trial)
        going = (point.residual > converged) & ~_has_met_the_noise(point, step, accepted, slow)
        if point.residual.max() < SLOW * halved:
            halved = point.residual.max()
            deadline = count + PATIENCE
        if count == deadline and start.shape[1] == 1:
            break
        suspects = np.flatnonzero(going & accepted & slow)
        if len(suspects) and count % FARKAS_EVERY == 0:
            mixes = _farkas_mixes(dual, step, suspects)
            ascent.farkas[:, problems[suspects]] = mixes
            going[suspects] = ~mixes.any(axis=0)
    if len(problems) == start.shape[1]:
        return replace(ascent, point=point)
    ascent.point.put(problems, point)
    return ascent


def maximise_along_lines(dual: Dual, start: Array, watch: Watch) -> Ascent:
    """For a single problem: search each Newton step for its top, and never shrink the trust region.

    That takes more evaluations, but a row whose dual is sharply curved no longer holds back the others.
    """
    point = dual.at(start)
    radius = first_radius(dual, point.weights)
    evaluations = iter(range(MAX_EVALUATIONS))
    for count in range(1, MAX_STEPS + 1):
        if not point.residual.item() > CONVERGED:
            break
        watch.step("line search", count, point.residual.item())
        step = newton_multipliers(dual, point, radius) - point.multipliers
        trial = _top_of_line(dual, point, step, islice(evaluations, MAX_BISECTIONS))
        if trial is None:
            break
        if trial.residual.item() > SLOW * point.residual.item():
            if point.residual.item() <= STALLED:
                break
            if (mix := _farkas_mixes(dual, step, np.array([0]))).any():
                return Ascent(point=trial, farkas=mix)
        radius = np.maximum(radius, GROWTH * abs(trial.multipliers - point.multipliers).max())
        point = trial
    return Ascent(point=point, farkas=np.zeros_like(start))


def _top_of_line(dual: Dual, point: Point, step: Array, tries: Iterator[int]) -> Point | None:
    """The end of ``step`` if the dual rises all the way, or else a point near its top; None if neither."""
    before = np.vdot(point.excess, step)
    if not before > 0:
        return None
    rising = 0.0
    falling = share = 1.0
    for _ in tries:
        trial = dual.at(point.multipliers + share * step)
        after = np.vdot(trial.excess, step)
        if abs(after) <= NEAR_THE_TOP * before or (after > 0 and share == 1):
            return trial
        if after > 0:
            rising = share
        else:
            falling = share
        share = (rising + falling) / 2
    return None


def first_radius(dual: Dual, weights: Array) -> Array:
    spread, stiffness = dual.cost_scales(weights)
    radius = (spread + stiffness) / 2
    return np.where(radius > 0, radius, dual.form.objective.strength)


def _judge_step(point: Point, trial: Point, step: Array, radius: Array) -> tuple[Array, Array]:
    """Whether to take the step, and the next radius.

    The dual's values cancel to noise near the top, so a step is judged by the slopes at its ends.
    """
    before = (point.excess * step).sum(axis=0)
    after = (trial.excess * step).sum(axis=0)
    just_past_the_top = (after > -before) & (trial.residual < PROGRESS * point.residual)
    accepted = (before > 0) & ((after >= 0) | just_past_the_top) & (trial.residual < np.inf)
    length = abs(step).max(axis=0)
    to_the_top = np.fmin(np.fmax(before / (before - after), SHRINKAGE[0]), SHRINKAGE[1])
    grown = np.minimum(np.maximum(radius, GROWTH * length), WIDEST * length)
    return accepted, np.where(accepted, grown, to_the_top * np.fmin(radius, length))


def _has_met_the_noise(point: Point, step: Array, accepted: Array, slow: Array) -> Array:
    is_lost_in_rounding = ~(abs(step).max(axis=0) > 2 * EPS * abs(point.multipliers).max(axis=0))
    has_stalled = (~accepted & (point.residual <= STALLED)) | (slow & (point.residual <= CONVERGED))
    return is_lost_in_rounding | has_stalled


def _updated(hessian: Array, point: Point, trial: Point) -> Array | None:
    """The BFGS update for a single problem, or None if it is time for a new Hessian."""
    step = trial.multipliers - point.multipliers
    change = point.excess - trial.excess
    expected = stacks.times(hessian, step)
    curvature = (change * step).sum()
    if not (trial.residual < QUICK * point.residual and curvature > 0):
        return None
    gained = change[:, None] * (change / curvature)
    lost = expected[:, None] * (expected / np.vdot(expected, step))
    return hessian + gained - lost


def _farkas_mixes(dual: Dual, step: Array, problems: Array) -> Array:
    """Where there are no weights, the dual rises for ever, and the steps turn towards such a mix."""
    form = dual.form if len(problems) == step.shape[1] else dual.form.take(problems)
    mixes = np.where(dual.signed, np.maximum(step[:, problems], 0.0), step[:, problems])
    of_rows = mixes[1:] if dual.prices_total else mixes
    return np.where(refutes(form, of_rows), mixes, 0.0)
