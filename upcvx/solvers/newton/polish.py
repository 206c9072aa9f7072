"""Newton's method on what is active. It polishes a solver's point, and re-solves from a nearby one.

A step that meets a bound stops there for that variable. Only after a step that met none is anything let go,
since until then the multipliers mean little.
"""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.arrays import anywhere, largest
from upcvx.solvers.newton.active import Active
from upcvx.solvers.newton.points import on_their_pins
from upcvx.solvers.newton.step import Linearised
from upcvx.solvers.newton.system import RIDGE_SHARE
from upcvx.solvers.program.program import Point, Program

CLEAR = 1e-9  # of a slope's own terms: a margin further below 0 is no rounding
CLOSE = 1e-6  # of the weights' size: after a shorter step, Newton's method may be at the noise
STALLED = 1e3  # times its noise: a residual this small that no longer halves has met its real noise
SETTLED = 16 * EPS  # of the weights' size: a step that is rounding alone
NEGLIGIBLE = 1e-14  # likewise, where the steps come from rounding noise itself
NEAR = 8 * EPS  # of its size: a variable this close to a bound may be off it by rounding alone
FAINT = 16 * EPS  # of what the dearest row is worth: a multiplier worth less may be rounding alone
STRAIGHT = 1e-3  # a step below this share of the way to a steep end is as good straight as curved
PROBE = 1e-2  # the share of that way over which the curvature's growth is measured
LEAP = 1e-2  # of its span: as far as a variable may rise on the strength of its own curve alone
WILD = 10.0  # times a variable's size: so long a step has met no curvature, and stops at the first bound
WILD_POLISH = 1e-3  # the same from a solver's point, which is near the optimum unless a direction is flat
OVERSHOOT = 1e-9  # carries a step past that bound despite rounding


@dataclass(eq=False, slots=True)
class Polished:
    """Where the method stopped, with the step that it would take from there."""

    conditions: Active
    linearised: Linearised
    step: Point
    has_ended: Array  # for each problem, whether its conditions hold to rounding


def polish(
    program: Program,
    point: Point,
    max_steps: int,
    watch: Watch,
    eager_steps: int = 0,
    *,
    is_close: bool = False,
) -> Polished:
    """For the first ``eager_steps`` it trusts the multipliers. A point that ``is_close`` may need no step."""
    linearised = reference = None
    ending = _Ending(program)
    is_settled = np.full(ending.has_ended.shape, is_close)
    move = np.full(is_settled.shape, CLOSE / 2 if is_close else np.inf)
    for count in range(max_steps + 1):
        conditions = Active(program, point)
        # Measuring the noise is a third of a step's work, and matters only where the method may end.
        is_wrong = conditions.margins < -CLEAR * abs(conditions.term_slopes)
        is_near = is_settled & ((move < CLOSE) | program.is_quadratic) & ~anywhere(is_wrong)
        is_measured = count == max_steps or (is_near | (move <= NEGLIGIBLE) | ending.has_ended).all()
        if is_measured:
            is_wrong = conditions.margins < -conditions.slope_noise
        if is_measured or reference is None:
            reference = conditions.reference()
        is_trusted = is_settled | (count < eager_steps) | (move <= NEGLIGIBLE)
        free = conditions.released(is_wrong & is_trusted) if np.count_nonzero(is_wrong) else conditions.free
        if not (
            linearised and program.is_quadratic and ending.count < 2 and np.array_equal(free, linearised.free)
        ):
            linearised = Linearised(conditions, free, reference, last=linearised)
        slopes = conditions.slopes
        if is_measured:  # noise would push along any flat direction, and so keep a curved row from settling
            slopes = np.where((conditions.noise_level > STALLED) & (conditions.slope_level <= 1), 0.0, slopes)
        step = linearised.step(slopes, conditions.residuals)
        last_move, move = move, _move(conditions, step)
        watch.step("Newton", count, move.max())
        if is_measured:
            is_steady = ~anywhere(is_wrong)
            ending.review(conditions, linearised, step, last_move, is_steady, is_steady | is_trusted)
        goes_on = ~ending.has_ended & (move < np.inf)
        if count == max_steps or not np.count_nonzero(goes_on):
            break
        point, is_settled = _advanced(conditions, free, step, goes_on, WILD if eager_steps else WILD_POLISH)
    assert linearised is not None
    has_ended = ending.has_ended
    exact = _without_faint_prices(_on_near_bounds(conditions, has_ended) or conditions)
    if exact is not conditions:
        conditions = exact
        linearised = Linearised(conditions, conditions.free, conditions.reference(), last=linearised)
        step = linearised.step(conditions.slopes, conditions.residuals)
    return Polished(conditions, linearised, step, has_ended[..., 0])


def _move(conditions: Active, step: Point) -> Array:
    """The largest change of a weight, over the weights' size."""
    program = conditions.program
    return largest(abs(step.values[..., : program.items])) / program.size(conditions.point.values)


class _Ending:
    """Whether each problem's conditions hold to rounding, and further steps would gain nothing."""

    def __init__(self, program: Program) -> None:
        self.has_ended = np.zeros(program.costs[..., :1].shape, dtype=bool)
        self.level = np.full(self.has_ended.shape, np.inf)
        self.count = 0

    def review(
        self,
        conditions: Active,
        linearised: Linearised,
        step: Point,
        last_move: Array,
        is_steady: Array,
        is_loose: Array,
    ) -> None:
        """A problem ``is_steady`` if nothing is wrongly held, and ``is_loose`` if its step frees all that."""
        level, move = conditions.noise_level, _move(conditions, step)
        is_exact = is_steady & ((level <= 1) | ((level < STALLED) & (level >= self.level / 2)))
        self.has_ended |= is_exact & ((move <= SETTLED) | ((self.level < STALLED) & (move >= last_move / 2)))
        self.level = np.where(is_steady, level, np.inf)
        self.count += 1
        if self.has_ended.all():
            return
        if np.count_nonzero(
            is_exact & ~self.has_ended
        ):  # a step that only the ridge resists is noise along the optima
            rough = linearised.with_ridge().step(conditions.slopes, conditions.residuals)
            added = _move(conditions, Point(step.values - rough.values, step.multipliers))
            self.has_ended |= is_exact & (level <= 1) & (added > RIDGE_SHARE * move)
        # At a perfect fit the multipliers are rounding noise, and so are the signs of the margins.
        is_still = is_loose & (np.maximum(move, last_move) <= NEGLIGIBLE)
        if np.count_nonzero(is_still & ~self.has_ended):
            self.has_ended |= is_still & (conditions.backward_error() == 0)


def _on_near_bounds(conditions: Active, has_ended: Array) -> Active | None:
    """With each variable that rounding alone keeps off a bound put on it, if the conditions allow."""
    program, point = conditions.program, conditions.point
    ends = np.where(point.values - program.lower < program.upper - point.values, program.lower, program.upper)
    is_near = has_ended & conditions.free & (abs(point.values - ends) <= NEAR * program.items * program.spans)
    for _ in range(2):  # the second time without those whose own slope objects
        if not is_near.any():
            return None
        there = Active(
            program, Point(on_their_pins(program, np.where(is_near, ends, point.values)), point.multipliers)
        )
        objects = there.misses > 2 * conditions.slope_noise
        if not (is_near & objects).any():
            return there if (there.noise_level <= 2 * np.maximum(conditions.noise_level, 1.0)).all() else None
        is_near &= ~objects
    return None


def _without_faint_prices(conditions: Active) -> Active:
    """With 0 for each multiplier that is rounding beside the others, if the conditions then hold better.

    Among tied optima a multiplier can be the only term of a slope, which then vanishes only at exactly 0.
    """
    point = conditions.point
    worth = abs(point.multipliers) * conditions.residual_sizes
    is_faint = (worth > 0) & (worth <= FAINT * largest(worth))
    if not is_faint.any():
        return conditions
    there = Active(conditions.program, Point(point.values, np.where(is_faint, 0.0, point.multipliers)))
    return there if (there.backward_error() < conditions.backward_error()).all() else conditions


def _advanced(
    conditions: Active, free: Array, step: Point, goes_on: Array, wild: float
) -> tuple[Point, Array]:
    """The next point, and whether the step got there without meeting a bound."""
    program, point = conditions.program, conditions.point
    values, moves, changes = point.values, step.values, step.multipliers
    is_whole = goes_on
    is_wild = (abs(moves) > wild * (abs(values) + program.items * program.spans)).any(axis=-1, keepdims=True)
    if is_wild.any() or not goes_on.all():
        room = (np.where(moves < 0, program.lower, program.upper) - values) / moves
        share = room.min(axis=-1, keepdims=True, where=room > 0, initial=1.0) * (1 + OVERSHOOT)
        share = np.where(is_wild, np.minimum(share, 1.0), 1.0)
        is_whole = goes_on & (share == 1)
        moves, changes = (np.where(goes_on, share * part, 0.0) for part in (moves, changes))
    moved = _curved(conditions, moves)
    is_stopped = free & ((moved <= program.lower) | (moved >= program.upper))
    point = Point(
        on_their_pins(program, program.clipped(moved), conditions.idle), point.multipliers + changes
    )
    return point, is_whole & ~anywhere(is_stopped)


def _curved(conditions: Active, moves: Array) -> Array:
    """The values after ``moves``, bent where a curvature grows towards an end of its domain.

    There the curvature goes as some power ``gap**(r - 1)`` of the distance to that end, and the slope is
    linear in ``gap**r``. Stepping in that quantity is exact for an entropy or a power, so a weight can fall
    or rise through hundreds of decades at once.
    """
    program, values = conditions.program, conditions.point.values
    moved = values + moves
    if program.floor is None or program.ceiling is None:
        return moved
    ends = np.where(values - program.floor <= program.ceiling - values, program.floor, program.ceiling)
    gaps = values - ends
    shares = moves / gaps
    is_far = abs(shares) > STRAIGHT
    if not is_far.any():
        return moved
    probed = values + PROBE * np.where(is_far, gaps, 0.0)
    here = conditions.all_bends()
    further = here.copy()
    for at in conditions.curves:
        curve = at.curve
        bends = curve.bend_scales * curve.penalty.curvature(curve.levels(probed))
        further[..., curve.at] += at.price * (bends - at.bends)
    r = 1 + np.log(further / here) / np.log1p(PROBE)
    r = np.where(abs(r) < EPS, EPS, r)
    growth = np.exp(np.log1p(np.maximum(r * shares, -1.0)) / r)
    growth = np.minimum(growth, np.maximum(1 + shares, np.maximum(LEAP * program.spans / abs(gaps), 1.0)))
    return np.where(is_far & (r < 1), ends + gaps * growth, moved)
