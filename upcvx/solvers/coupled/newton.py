"""Newton's method on what is active. It polishes a solver's point, and re-solves from a nearby one.

The point itself says what is active: a variable exactly at a bound or kink is held, and a row with a
positive multiplier is an equation. A step that meets a breakpoint, or a multiplier's zero, stops there.
Only after a step that met none is anything let go, since until then the multipliers mean little.
"""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.solvers.coupled.conditions import ActiveSet, Conditions
from upcvx.solvers.coupled.program import TINY, Point, Program
from upcvx.solvers.coupled.system import System

STALLED = 1e3  # times its noise: a residual this small that no longer halves has met its real noise
STRAIGHT = 1e-3  # a step below this share of the way to a steep end is as good straight as curved
PROBE = 1e-2  # the share of that way over which the curvature's growth is measured
WILD = (
    10.0  # times the weights' size: so long a step has met no curvature, and goes only to its first obstacle
)
OVERSHOOT = 1e-9  # carries a step past that obstacle despite rounding
MAX_HALVINGS = 30


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point with its conditions, and the Newton step from it."""

    conditions: Conditions
    chosen: ActiveSet
    system: System
    step: Array
    multiplier_step: Array

    @classmethod
    def of(cls, conditions: Conditions, chosen: ActiveSet, *, exact: bool = False) -> "Iterate":
        """Unless the step is to be ``exact``, it ignores noise, which dependent rows would amplify."""
        system = conditions.system(chosen)
        excess = conditions.excess
        if not exact:
            excess = np.where(abs(excess) > conditions.excess_noise / 4, excess, 0.0)
        step, multiplier_step = np.zeros(len(chosen.free)), np.zeros(len(chosen.active))
        step[chosen.free], multiplier_step[chosen.active] = system.solve(
            -conditions.slopes[chosen.free], -excess[chosen.active]
        )
        return cls(conditions, chosen, system, step, multiplier_step)

    @property
    def point(self) -> Point:
        return self.conditions.point


def polish(program: Program, point: Point, max_steps: int, watch: Watch) -> Iterate | None:
    """The point at which the conditions hold to rounding, if ``max_steps`` reach one."""
    conditions = Conditions.at(program, point)
    active = program.all_equal | (point.multipliers > 0)
    # A start that is optimal already needs no step. Any other has stale multipliers, and is not settled.
    settled = _residual(conditions, ActiveSet(~conditions.one_sided_slopes(active)[2], active)) <= 1
    last_residual = np.inf
    for count in range(max_steps + 1):
        if not conditions.is_defined:
            return None
        unchanged = settled
        if settled:
            violated = ~active & (conditions.excess > conditions.excess_noise)
            active = active | violated
            unchanged = not violated.any()
        upwards, downwards, held = conditions.one_sided_slopes(active)
        wrongly_held = held & (np.minimum(upwards, downwards) < -conditions.slope_noise)
        if settled and wrongly_held.any():
            conditions = _released(conditions, wrongly_held, np.sign(downwards - upwards))
            held = held & ~wrongly_held
            unchanged = False
        chosen = ActiveSet(free=~held, active=active)
        residual = _residual(conditions, chosen)
        watch.step("Newton", count, residual * conditions.roundoff)
        if unchanged and (residual <= 1 or last_residual / 2 < residual < STALLED):
            surfaces = program.priced_surfaces(conditions.point.multipliers)
            is_optimal = all(surface.holds(conditions.point.x, prices) for surface, prices in surfaces)
            return Iterate.of(conditions, chosen, exact=True) if is_optimal else None
        last_residual = residual if unchanged else np.inf
        conditions, active, settled = _advance(Iterate.of(conditions, chosen))
    return None


def _residual(conditions: Conditions, chosen: ActiveSet) -> float:
    """The largest residual of an equation, in multiples of its noise."""
    slopes = abs(conditions.slopes) / conditions.slope_noise
    excess = abs(conditions.excess) / conditions.excess_noise
    return float(np.fmax.reduce(np.append(slopes[chosen.free], excess[chosen.active]), initial=0.0))


def _released(conditions: Conditions, chosen: Array, directions: Array) -> Conditions:
    """Move the ``chosen`` variables just off their breakpoints, so that they get that side's slope."""
    x = conditions.point.x
    nudged = np.where(chosen, x + directions * (2 * EPS * abs(x) + TINY), x)
    return Conditions.at(conditions.program, Point(nudged, conditions.point.multipliers))


def _advance(iterate: Iterate) -> tuple[Conditions, Array, bool]:
    """The conditions after the step, the rows then active, and whether the step met nothing."""
    program, point = iterate.conditions.program, iterate.point
    low, high = _piece(iterate)
    share, met = 1.0, np.zeros_like(iterate.chosen.active)
    if abs(iterate.step).max() > WILD * iterate.conditions.size:
        share, met = _first_obstacle(iterate, low, high)
    for _ in range(MAX_HALVINGS):
        x = _curved(iterate, share * iterate.step)
        multipliers = point.multipliers + share * iterate.multiplier_step
        stopped = iterate.chosen.free & ((x <= low) | (x >= high))
        dropped = ~program.all_equal & (multipliers < 0)
        multipliers[dropped] = 0.0
        conditions = Conditions.at(program, Point(np.minimum(np.maximum(x, low), high), multipliers))
        if conditions.is_defined:
            break
        share /= 2
    settled = share == 1 and not stopped.any() and not dropped.any()
    return conditions, (iterate.chosen.active | met) & ~dropped, settled


def _first_obstacle(iterate: Iterate, low: Array, high: Array) -> tuple[float, Array]:
    """The share of the step at which it meets a breakpoint or an idle row, and the rows that it meets."""
    conditions, step = iterate.conditions, iterate.step
    to_breakpoints = (np.where(step < 0, low, high) - iterate.point.x) / step
    rises = conditions.jacobian @ step
    to_rows = np.where(
        ~iterate.chosen.active & (rises > 0), np.maximum(-conditions.excess, 0.0) / rises, np.inf
    )
    share = min(to_breakpoints.min(where=step != 0, initial=1.0), to_rows.min(initial=1.0))
    share = min(share * (1 + OVERSHOOT), 1.0)
    return share, to_rows <= share


def _piece(iterate: Iterate) -> tuple[Array, Array]:
    """The nearest breakpoints below and above each variable."""
    program = iterate.conditions.program
    low, high = program.lower, program.upper
    weights = iterate.point.x[: program.items]
    for centre, _ in iterate.conditions.kink_prices(iterate.chosen.active):
        low, high = low.copy(), high.copy()
        np.maximum(low[: program.items], centre, out=low[: program.items], where=centre <= weights)
        np.minimum(high[: program.items], centre, out=high[: program.items], where=centre >= weights)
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
    coupled = np.zeros(len(x))
    coupled[iterate.chosen.free] = iterate.system.coupled_diagonal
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
    """The weights' change at an optimum, for each column of changes in their costs."""
    program = conditions.program
    active = program.all_equal | (conditions.point.multipliers > 0)
    chosen = ActiveSet(free=~conditions.one_sided_slopes(active)[2], active=active)
    pushes = np.zeros((program.width, cost_change.shape[1]))
    pushes[: program.items] = -cost_change
    system = conditions.system(chosen)
    moves = np.zeros_like(pushes)
    moves[chosen.free] = system.solve_exactly(pushes[chosen.free])
    return moves[: program.items]
