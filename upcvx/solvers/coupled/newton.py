"""Newton's method on what is active. It polishes a solver's point, and re-solves from a nearby one.

The point itself says what is active: a variable exactly at a bound or kink is held, and a row with a
positive multiplier is an equation. A step that meets a breakpoint, or a multiplier's zero, stops there.
Only after a step that met none is anything let go, since until then the multipliers mean little.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.hessian import Numbers, times
from upcvx.solvers.coupled.conditions import Conditions, Sides
from upcvx.solvers.coupled.program import TINY, Point, Program
from upcvx.solvers.coupled.system import ActiveSet, System

STALLED = 1e3  # times its noise: a residual this small that no longer halves has met its real noise
STRAIGHT = 1e-3  # a step below this share of the way to a steep end is as good straight as curved
PROBE = 1e-2  # the share of that way over which the curvature's growth is measured
WILD = 10.0  # times the weights' size: so long a step has met no curvature, and stops at an obstacle
OVERSHOOT = 1e-9  # carries a step past that obstacle despite rounding
MAX_HALVINGS = 30
CIRCLING = 4  # corrections that lead to one active set; fewer happen while the curvatures still change
NEAR = 8 * EPS  # of the weights' size: a weight this close to a breakpoint may be off it by rounding alone


@dataclass(eq=False, slots=True)
class Iterate:
    """A point with its conditions, and the Newton step from it."""

    conditions: Conditions
    chosen: ActiveSet
    system: System
    step: Array
    multiplier_step: Array

    @classmethod
    def of(
        cls, conditions: Conditions, chosen: ActiveSet, last: "Iterate | None" = None, *, exact: bool = False
    ) -> "Iterate":
        """Unless the step is to be ``exact``, it ignores noise, which dependent rows would amplify."""
        system = (
            last.system if last is not None and last.serves(conditions, chosen) else conditions.system(chosen)
        )
        excess = conditions.excess
        if not exact:
            excess = np.where(abs(excess) > conditions.excess_noise / 4, excess, 0.0)
        # Nothing but the ridge keeps a quadratic program from ending in one step.
        steps = system.solve(
            -conditions.slopes, -excess, unridged=conditions.program.is_quadratic and not exact
        )
        return cls(conditions, chosen, system, *steps)

    def serves(self, conditions: Conditions, chosen: ActiveSet) -> bool:
        """Whether this system is also the one at ``conditions``, with no ridge so large as to hide noise."""
        if not conditions.program.is_quadratic or chosen.key != self.chosen.key:
            return False
        return not np.count_nonzero(self.system.reference > 2 * conditions.reference(chosen.free))

    @property
    def point(self) -> Point:
        return self.conditions.point


class Newton:
    """The method's state, for one program or for a stack. `review` and `advance` take turns."""

    def __init__(self, program: Program, point: Point, eager_steps: int = 0) -> None:
        """For the first ``eager_steps`` it trusts the multipliers, settled or not."""
        self.conditions = Conditions.at(program, point)
        self.chosen = self.conditions.active_set()
        self.is_defined = self.conditions.is_defined
        self.residual = np.full(self.is_defined.shape, np.inf)[()]
        # A start that is optimal already needs no step. Any other has stale multipliers.
        self.is_settled: Array | np.bool = (
            self.is_defined if eager_steps else _residual(self.conditions, self.chosen) <= 1
        )
        self.eager_steps = eager_steps
        self.count = 0
        self.last: Iterate | None = None

    def review(self, watch: Watch) -> Array:
        """Correct the active set where the last step met nothing, and say where the method has ended."""
        conditions, active = self.conditions, self.chosen.active
        is_trusted = self.is_settled | (self.count < self.eager_steps)
        is_steady = self.is_settled & self.is_defined
        violated = is_trusted & ~active & (conditions.excess > conditions.excess_noise)
        if np.count_nonzero(violated):
            active = active | violated
            is_steady = is_steady & ~violated.any(axis=0)
        sides = conditions.sides(active)
        held = sides.held
        wrongly_held = is_trusted & held & (sides.least < -conditions.slope_noise)
        if np.count_nonzero(wrongly_held):
            self.conditions = _released(conditions, sides, wrongly_held)
            held = held & ~wrongly_held
            is_steady = is_steady & ~wrongly_held.any(axis=0)
        self.chosen = ActiveSet(free=~held, active=active)
        residual = _residual(self.conditions, self.chosen)
        watch.step("Newton", self.count, max(residual.flat) * conditions.roundoff)
        has_stalled = (self.residual / 2 < residual) & (residual < STALLED)
        self.residual = np.where(is_steady, residual, np.inf)[()]
        return is_steady & ((residual <= 1) | has_stalled)

    def advance(self) -> None:
        """Take a step, as far as the breakpoints, the multipliers' signs and the terms' domains allow."""
        iterate = self.last = Iterate.of(self.conditions, self.chosen, self.last)
        program, point = self.conditions.program, iterate.point
        low, high = _piece(self.conditions, self.chosen.active)
        share, active = _first_obstacle(iterate, low, high)
        for _ in range(MAX_HALVINGS):
            x = _curved(iterate, share * iterate.step)
            multipliers = point.multipliers + share * iterate.multiplier_step
            dropped = ~program.all_equal & (multipliers < 0)
            multipliers[dropped] = 0.0
            self.conditions = Conditions.at(program, Point(np.minimum(np.maximum(x, low), high), multipliers))
            is_defined = self.conditions.is_defined
            has_left = self.is_defined & ~is_defined
            if not np.count_nonzero(has_left):
                break
            share = np.where(has_left, share / 2, share)
        stopped = iterate.chosen.free & ((x <= low) | (x >= high))
        self.is_defined = is_defined
        self.is_settled = (share == 1) & ~np.concatenate([stopped, dropped]).any(axis=0)
        self.chosen = ActiveSet(free=iterate.chosen.free, active=active & ~dropped)
        self.count += 1

    def keep(self, problems: Array) -> None:
        """Go on with only these problems of a stack."""
        program, point = self.conditions.program, self.conditions.point
        self.conditions = Conditions.at(program.take(problems), point.take(problems))
        self.chosen = ActiveSet(free=self.chosen.free[:, problems], active=self.chosen.active[:, problems])
        self.is_defined = self.is_defined[problems]
        self.residual = self.residual[problems]
        self.last = None


def polish(
    program: Program, point: Point, max_steps: int, watch: Watch, eager_steps: int = 0
) -> Iterate | None:
    """The point at which the conditions hold to rounding, if ``max_steps`` reach one."""
    method = Newton(program, point, eager_steps)
    corrections: Counter[bytes] = Counter()
    while method.is_defined and method.count <= max_steps:
        if method.review(watch):
            point = method.conditions.point
            surfaces = program.priced_surfaces(point.multipliers)
            is_optimal = all(surface.holds(point.x, prices) for surface, prices in surfaces)
            return _final(method.conditions, method.chosen, method.last) if is_optimal else None
        if method.is_settled and method.residual == np.inf:
            key = method.chosen.key
            corrections[key] += 1
            if corrections[key] == CIRCLING:
                return None
        method.advance()
    return None


def polish_stack(
    program: Program, point: Point, max_steps: int, watch: Watch, eager_steps: int = 0
) -> tuple[Array, Iterate | None]:
    """Which problems of a stack reach such a point, and the stack of those, if there are any."""
    method = Newton(program, point, eager_steps)
    found = Point(point.x.copy(), point.multipliers.copy())
    is_found = np.zeros(point.x.shape[1], dtype=bool)
    problems = np.arange(len(is_found))
    while method.count <= max_steps:
        has_ended = method.review(watch)
        ended = problems[has_ended]
        is_found[ended] = True
        found.x[:, ended] = method.conditions.point.x[:, has_ended]
        found.multipliers[:, ended] = method.conditions.point.multipliers[:, has_ended]
        goes_on = method.is_defined & ~has_ended
        if not goes_on.any():
            break
        if not goes_on.all():
            problems = problems[goes_on]
            method.keep(goes_on)
        method.advance()
    if not is_found.any():
        return is_found, None
    conditions = Conditions.at(program.take(is_found), found.take(is_found))
    return is_found, _final(conditions, conditions.active_set(), None)


def _final(conditions: Conditions, chosen: ActiveSet, last: Iterate | None) -> Iterate:
    """An optimum, with each weight on its breakpoint if its own condition holds there as well."""
    program, point = conditions.program, conditions.point
    low, high = _piece(conditions, chosen.active)
    below = point.x - low
    above = high - point.x
    is_near = chosen.free & (np.minimum(below, above) <= NEAR * conditions.size)

    def snapped(variables: Array) -> Conditions:
        x = np.where(variables, np.where(below <= above, low, high), point.x)
        return Conditions.at(program, Point(x, point.multipliers))

    if np.count_nonzero(is_near):
        there = snapped(is_near)
        is_near &= abs(there.sides(chosen.active).least) <= 2 * conditions.slope_noise
    if np.count_nonzero(is_near):
        conditions = snapped(is_near)
        chosen = ActiveSet(free=chosen.free & ~is_near, active=chosen.active)
    return Iterate.of(conditions, chosen, last, exact=True)


def _residual(conditions: Conditions, chosen: ActiveSet) -> Array:
    """The largest residual of an equation, in multiples of its noise."""
    slopes = chosen.free * conditions.slopes / conditions.slope_sizes
    excess = chosen.active * conditions.excess / conditions.excess_sizes
    return np.fmax.reduce(abs(np.concatenate([slopes, excess])), axis=0) / conditions.roundoff


def _released(conditions: Conditions, sides: Sides, chosen: Array) -> Conditions:
    """Move the ``chosen`` variables just off their breakpoints, so that they get that side's slope."""
    program, x = conditions.program, conditions.point.x
    directions = chosen * np.sign(sides.downwards - sides.upwards)
    nudged = np.where(chosen, x + directions * (2 * EPS * abs(x) + TINY), x)
    point = Point(nudged, conditions.point.multipliers)
    if program.steep is not None or program.curves:  # then so small a move changes more than that slope
        return Conditions.at(program, point)
    return replace(
        conditions, point=point, slopes=np.where(chosen, directions * sides.least, conditions.slopes)
    )


def _first_obstacle(iterate: Iterate, low: Array, high: Array) -> tuple[Numbers, Array]:
    """The share of a wild step at which it meets a breakpoint or an idle row, and the rows then active."""
    conditions, step, active = iterate.conditions, iterate.step, iterate.chosen.active
    is_long = abs(step) > WILD * conditions.size
    if not np.count_nonzero(is_long):
        return 1.0, active
    is_wild = is_long.any(axis=0)
    to_breakpoints = (np.where(step < 0, low, high) - iterate.point.x) / step
    rises = times(conditions.jacobian, step)
    to_rows = np.where(~active & (rises > 0), np.maximum(-conditions.excess, 0.0) / rises, np.inf)
    share = np.minimum(
        to_breakpoints.min(axis=0, where=step != 0, initial=1.0), to_rows.min(axis=0, initial=1.0)
    )
    share = np.minimum(share * (1 + OVERSHOOT), 1.0)
    return np.where(is_wild, share, 1.0), active | (is_wild & (to_rows <= share))


def _piece(conditions: Conditions, active: Array) -> tuple[Array, Array]:
    """The nearest breakpoints below and above each variable."""
    program, x = conditions.program, conditions.point.x
    kinks = conditions.kink_prices(active)
    if not kinks:
        return program.lower, program.upper
    n = program.items
    low, high = np.empty((2, *x.shape))
    low[:] = program.lower
    high[:] = program.upper
    for centre, _ in kinks:
        np.maximum(low[:n], centre, out=low[:n], where=centre <= x[:n])
        np.minimum(high[:n], centre, out=high[:n], where=centre >= x[:n])
    return low, high


def _curved(iterate: Iterate, step: Array) -> Array:
    """``x + step``, bent where a weight's curvature grows towards an end of its domain.

    There the curvature goes as some power ``gap**(r - 1)`` of the distance to that end, and the slope
    is linear in ``gap**r``. Stepping in that quantity is exact for an entropy or a power, so a weight can
    fall or rise through hundreds of decades at once.
    """
    program, x = iterate.conditions.program, iterate.point.x
    moved = x + step
    if (steep := program.steep) is None:
        return moved
    n = program.items
    weights = x[:n]
    from_floor = weights - steep.floor <= steep.ceiling - weights
    ends = np.where(from_floor, steep.floor, steep.ceiling)
    gaps = weights - ends
    shares = step[:n] / gaps
    far = abs(shares) > STRAIGHT
    if not far.any():
        return moved
    assert iterate.conditions.hessian.diagonal is not None
    coupled = iterate.conditions.hessian.coupled_diagonal()
    probed = weights + PROBE * np.where(far, gaps, 0.0)
    further = sum(price * term.diagonal(probed) for term, price in iterate.conditions.itemwise_terms())
    here = iterate.conditions.hessian.diagonal[:n]
    r = 1 + np.log((further + coupled[:n]) / (here + coupled[:n])) / np.log1p(PROBE)
    r = np.where(abs(r) < EPS, EPS, r)
    growth = np.exp(np.log1p(np.maximum(r * shares, -1.0)) / r)
    # Far from the end the power no longer describes the curvature, so a rise stops at a typical weight.
    growth = np.minimum(growth, np.maximum(1 + shares, 2 * np.maximum(program.typical / abs(gaps), 1.0)))
    moved[:n] = np.where(far & (r < 1), ends + gaps * growth, moved[:n])
    return moved


def response(conditions: Conditions, cost_change: Array) -> Array:
    """The weights' change at an optimum for a change in their costs, with a column for each problem."""
    n, point = conditions.program.items, conditions.point
    pushes = np.zeros(point.x.shape)
    pushes[:n] = -cost_change.reshape(pushes[:n].shape)
    system = conditions.system(conditions.active_set())
    moves, _ = system.solve(pushes, np.zeros(point.multipliers.shape), unridged=True)
    return moves[:n].reshape(cost_change.shape)
