"""Where nothing is proved: an estimate of the weights' error, or a second optimum. For a single problem."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.solvers.newton.active import Active
from upcvx.solvers.newton.points import on_their_pins
from upcvx.solvers.newton.polish import polish
from upcvx.solvers.newton.step import Linearised
from upcvx.solvers.newton.system import RIDGE_SHARE
from upcvx.solvers.program.program import Point

PATTERNS = 2  # of rounding noise; one alone may miss the softest direction
WEAK = 30.0  # a margin that this many times the step or the noise could undo holds nothing
TRUSTED = 1e4  # times the noise: as far as the linear model must hold
STILL = 1e-9  # of a flat direction's largest entry: what rounding leaves in the others
FURTHEST = 0.1  # of the weights' size: how far away a second optimum is looked for
NEAREST = 1e-6  # and how far it must be, to count as another
NEARER = 30.0  # a curved limit may end the optima sooner than the bounds do, so the search then shortens
WITNESS_STEPS = 5


@dataclass(frozen=True, eq=False)
class Estimate:
    errors: Array  # of the weights; inf if the conditions do not determine them
    unique: bool | None


def estimated(conditions: Active, watch: Watch) -> Estimate:
    """Newton's step, plus the step that rounding noise would cause, with what is weakly held let go."""
    held = _Response(conditions, conditions.free)
    unknown = np.full(len(held.errors), np.inf)
    if not held.is_linear() and held.flat_direction() is None:
        return Estimate(unknown, unique=None)
    loosened = conditions.released(held.weak())
    loose = held if np.array_equal(loosened, conditions.free) else _Response(conditions, loosened)
    direction = loose.flat_direction()
    if direction is None:
        return Estimate(loose.errors, unique=True)
    if conditions.program.own_curve is not None:  # it is strictly convex, however faintly
        return Estimate(unknown, unique=True)
    of_held = direction if loose is held else held.flat_direction()
    for candidate in (of_held, -direction, direction):
        if candidate is not None and _leads_to_an_optimum(conditions, candidate, watch):
            return Estimate(unknown, unique=False)
    # Only bounds that hold at no price stop the direction, as around a perfect fit by a few of many series.
    return Estimate(held.errors if of_held is None else unknown, unique=None)


class _Response:
    """How the point would move with these variables ``free``."""

    def __init__(self, conditions: Active, free: Array) -> None:
        self.conditions = conditions
        self.linearised = Linearised(conditions, free, conditions.reference())
        self.random = np.random.default_rng(0)
        # The roundings of a sum's terms mostly cancel, and leave about one of the whole.
        noise = [
            bound * (EPS / conditions.roundoff)
            for bound in (conditions.slope_noise, conditions.residual_noise)
        ]
        self.to_noise = [self._pushed(*noise) for _ in range(PATTERNS)]
        self.step = self.linearised.step(conditions.slopes, conditions.residuals)
        errors = abs(self.step.values) + np.max([abs(move.values) for move in self.to_noise], axis=0)
        self.errors = errors[: conditions.program.items]

    def _pushed(self, slopes: Array, residuals: Array) -> Point:
        return self.linearised.step(
            *(sizes * self.random.uniform(-1, 1, len(sizes)) for sizes in (slopes, residuals))
        )

    def is_linear(self) -> bool:
        """Whether the linear model holds well beyond the noise.

        It does not where a curved limit leaves a single point. No multiplier exists there, and the error goes
        as the root of the noise. Nor does it where rows are so nearly dependent that the ridge hides a move.
        """
        conditions, items = self.conditions, self.conditions.program.items
        move = self.to_noise[0]
        moved = self._moved(move, TRUSTED)
        back = self.linearised.step(moved.slopes - conditions.slopes, moved.residuals - conditions.residuals)
        departure = abs(back.values / TRUSTED + move.values)[:items].max()
        return bool(
            departure
            <= RIDGE_SHARE * abs(move.values[:items]).max()
            + EPS * conditions.program.size(moved.point.values)
        )

    def _moved(self, move: Point, times: float) -> Active:
        program, point = self.conditions.program, self.conditions.point
        values = program.clipped(point.values + times * move.values)
        return Active(program, Point(values, point.multipliers + times * move.multipliers))

    def weak(self) -> Array:
        conditions = self.conditions
        doubt = WEAK * conditions.slope_noise
        for move in (self.step, *self.to_noise):
            doubt = np.fmax(doubt, abs(self._moved(move, WEAK).slopes - conditions.slopes))
        return conditions.margins <= doubt

    def flat_direction(self) -> Array | None:
        """A move of the weights that nothing but the ridge resists, if there is one."""
        conditions, program = self.conditions, self.conditions.program
        pushes = np.zeros(len(program.lower))
        pushes[: program.items] = (conditions.reference() * program.spans[: program.width])[: program.items]
        pushes *= self.random.uniform(-1, 1, len(pushes))
        no_residuals = np.zeros(len(conditions.residuals))
        rough = self.linearised.with_ridge().step(pushes, no_residuals).values
        direction = self.linearised.step(pushes, no_residuals).values - rough
        length = abs(direction[: program.items]).max()
        if not length > RIDGE_SHARE * abs(rough[: program.items]).max() or length < program.spans[0]:
            return None
        shares = abs(direction) / program.spans
        return np.where(shares > STILL * shares.max(), direction / length, 0.0)


def _leads_to_an_optimum(conditions: Active, direction: Array, watch: Watch) -> bool:
    """Whether Newton's method, started some way along ``direction``, finds the conditions met there too."""
    program, point = conditions.program, conditions.point
    size = np.asarray(program.size(point.values)).item()
    room = (np.where(direction < 0, program.lower, program.upper) - point.values) / direction
    length = min(room.min(where=direction != 0, initial=np.inf) / 2, FURTHEST * size)
    while length > NEAREST * min(size, program.spans[: program.items].mean()):
        values = on_their_pins(program, point.values + length * direction, conditions.idle)
        there = polish(program, Point(values, point.multipliers), WITNESS_STEPS, watch).conditions
        distance = abs(there.point.values - point.values)[: program.items].max()
        if there.backward_error() == 0:
            return bool(distance > length / 2)
        if np.array_equal(there.free, conditions.free):  # no limit was in the way
            return False
        length /= NEARER
    return False
