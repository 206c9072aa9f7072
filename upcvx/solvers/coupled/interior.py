"""A primal-dual interior-point method on the exact derivatives, for programs with no cones.

It finds the optimum from far away, where Newton's method on a guessed active set may wander. Its system
is Newton's, with each inequality soft in proportion to its slack over its multiplier.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.hessian import Hessian
from upcvx.solvers.coupled import farkas
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.program import Point, Program
from upcvx.solvers.coupled.system import ActiveSet, System

MAX_STEPS = 150
TO_BOUNDARY = 0.99  # the share of the way to a boundary that a step may go
FIRST_TRY = 1e-7  # the error from which the active set usually shows
FINAL = 1e-14
MAX_HALVINGS = 20
GROWTH = 10.0  # a step may multiply the error by this much; beyond it the linear model has failed
DIVERGING = 1.0  # a priced excess above the objective's own variation suggests that nothing meets the limits
MET = 1e-9  # of a limit's terms: what the ridge leaves of its excess after a full step
LAG = 1e-2  # the barrier stays above this share of the other residuals, or the iterates jam at a boundary


@dataclass(frozen=True, eq=False)
class Inequalities:
    """Finite bounds and inequality rows, as one list of slacks."""

    floored: Array
    capped: Array
    rows: Array

    def split(self, values: Array) -> list[Array]:
        return np.split(values, [len(self.floored), len(self.floored) + len(self.capped)])

    def on_variables(self, values: Array, width: int, sign: float) -> Array:
        """The floors' ``values`` times ``sign``, plus the caps', by variable."""
        floors, caps, _ = self.split(values)
        total = np.zeros(width)
        total[self.floored] = sign * floors
        total[self.capped] += caps
        return total


@dataclass(frozen=True, eq=False)
class State:
    conditions: Conditions
    slacks: Array
    duals: Array


def points(program: Program, watch: Watch) -> Iterator[Point]:
    """Ever better points, for as long as the caller finds the last one too rough to polish."""
    target = FIRST_TRY
    for count, (point, conditions, error) in enumerate(_path(program, watch), start=1):
        if _is_refuted(program, point, conditions):
            return
        if error < target or count == MAX_STEPS:
            yield point
            target = error / 100
            if error < FINAL:
                return


def is_feasible(program: Program, watch: Watch) -> bool | None:
    """Whether any point meets the limits; None if the method finds neither such a point nor a proof."""
    program = farkas.without_objective(program)
    for point, conditions, _ in _path(program, watch):
        if _is_refuted(program, point, conditions):
            return False
        if (conditions.breaches() <= MET * conditions.excess_sizes).all():
            return True
    return None


def _path(program: Program, watch: Watch) -> Iterator[tuple[Point, Conditions, float]]:
    """Each iterate's point, its conditions with a variable above each kink, and its error."""
    method = _Method(program.without_kinks())
    state = method.start()
    for count in range(MAX_STEPS):
        if not state.conditions.is_defined:
            return
        error = method.error(state)
        watch.step("interior point", count, error)
        whole = state.conditions.point
        point = Point(whole.x[: program.width], whole.multipliers[: len(program.limits)])
        yield point, state.conditions, error
        state = method.advance(state, error)


def _is_refuted(program: Program, point: Point, conditions: Conditions) -> bool:
    priced_excess = conditions.point.multipliers @ conditions.excess
    if not priced_excess > DIVERGING * conditions.size:
        return False
    signed = np.where(program.equal, point.multipliers, np.maximum(point.multipliers, 0.0))
    return farkas.refutes(program, Point(point.x, signed))


class _Method:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.movable = program.lower < program.upper
        self.inequalities = Inequalities(
            floored=np.flatnonzero(self.movable & (program.lower > -np.inf)),
            capped=np.flatnonzero(self.movable & (program.upper < np.inf)),
            rows=np.flatnonzero(~program.equal),
        )

    def start(self) -> State:
        program, rows = self.program, self.inequalities.rows
        margin = np.minimum(program.typical, (program.upper - program.lower) / 2) / 2
        x = np.clip(program.typical, program.lower + margin, program.upper - margin)
        multipliers = np.where(program.equal, 0.0, 1.0)
        conditions = Conditions.at(program, Point(x, multipliers))
        slacks = self._slacks(x, np.maximum(abs(conditions.excess[rows]), program.typical))
        duals = np.ones(len(slacks))
        floors, caps, _ = self.inequalities.split(duals)
        # The bounds take up what the slopes push against them, so a huge cost is no residual.
        floors += np.maximum(conditions.slopes[self.inequalities.floored], 0.0)
        caps += np.maximum(-conditions.slopes[self.inequalities.capped], 0.0)
        return State(conditions, slacks, duals)

    def _slacks(self, x: Array, of_rows: Array) -> Array:
        floors = (x - self.program.lower)[self.inequalities.floored]
        caps = (self.program.upper - x)[self.inequalities.capped]
        return np.concatenate([floors, caps, of_rows])

    def _residuals(self, state: State) -> tuple[float, float]:
        """The larger of the stationarity and feasibility residuals, and the mean complementarity."""
        conditions, program = state.conditions, self.program
        slopes = conditions.slopes + self.inequalities.on_variables(state.duals, program.width, -1.0)
        excess = conditions.excess.copy()
        excess[self.inequalities.rows] += self.inequalities.split(state.slacks)[2]
        unit = conditions.slope_unit(self.movable)
        x = conditions.point.x
        # A variable close to its bound cannot gain much, and a steep penalty keeps its slope unsettled.
        room = np.minimum(np.minimum(x - program.lower, program.upper - x) / program.typical, 1.0)
        stationarity = (room * abs(slopes) / (conditions.slope_sizes + unit)).max(initial=0.0)
        feasibility = (abs(excess) / (conditions.excess_sizes + program.typical)).max(initial=0.0)
        complementarity = (state.slacks @ state.duals) / max(len(state.duals), 1)
        return max(stationarity, feasibility), complementarity / (program.typical * min(unit, 1.0))

    def error(self, state: State) -> float:
        return max(self._residuals(state))

    def advance(self, state: State, error: float) -> State:
        conditions, inequalities, width = state.conditions, self.inequalities, self.program.width
        slacks, duals = state.slacks, state.duals
        barrier = Hessian(inequalities.on_variables(duals / slacks, width, 1.0))
        softness = np.zeros(len(conditions.excess))
        softness[inequalities.rows] = inequalities.split(slacks / duals)[2]
        system = System(
            hessian=Hessian.sum([(conditions.hessian, 1.0), (barrier, 1.0)], (width,)),
            jacobian=conditions.jacobian,
            chosen=ActiveSet(free=self.movable, active=np.ones(len(softness), dtype=bool)),
            softness=softness,
            reference=min(conditions.slope_unit(self.movable), 1.0) / conditions.size,
        )

        def direction(products: Array) -> tuple[Array, Array, Array, Array]:
            """The step towards ``slacks * duals = products``."""
            top = -conditions.slopes - inequalities.on_variables(products / slacks, width, -1.0)
            bottom = -conditions.excess
            bottom[inequalities.rows] -= inequalities.split(products / duals)[2]
            step, multiplier_step = system.solve(top, bottom)
            row_slacks = inequalities.split(products / duals - slacks)[2]
            row_slacks -= (softness * multiplier_step)[inequalities.rows]
            slack_step = np.concatenate([step[inequalities.floored], -step[inequalities.capped], row_slacks])
            return step, multiplier_step, slack_step, (products - duals * slack_step) / slacks - duals

        # Mehrotra's rule: aim at zero, see how far that gets, and correct for its second-order term.
        *_, slack_step, dual_step = direction(np.zeros(len(slacks)))
        length = min(_room(slacks, slack_step), _room(duals, dual_step))
        now = slacks @ duals
        then = (slacks + length * slack_step) @ (duals + length * dual_step)
        residual, complementarity = self._residuals(state)
        shrink = min(max((then / now) ** 3, LAG * residual / complementarity), 1.0)
        centre = shrink * now / max(len(slacks), 1)
        step, multiplier_step, slack_step, dual_step = direction(centre - length**2 * slack_step * dual_step)

        length = min(1.0, TO_BOUNDARY * min(_room(slacks, slack_step, 2.0), _room(duals, dual_step, 2.0)))
        for _ in range(MAX_HALVINGS):
            point = Point(
                x=conditions.point.x + length * step,
                multipliers=conditions.point.multipliers + length * multiplier_step,
            )
            new = State(
                conditions=Conditions.at(self.program, point),
                slacks=slacks + length * slack_step,
                duals=duals + length * dual_step,
            )
            if new.conditions.is_defined and self.error(new) <= GROWTH * error:
                break
            length /= 2
        return new


def _room(values: Array, steps: Array, most: float = 1.0) -> float:
    """The largest multiple of ``steps``, up to ``most``, that leaves ``values`` positive."""
    return 1 / max(float((-steps / values).max(initial=0.0)), 1 / most)
