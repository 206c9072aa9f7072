"""A primal-dual interior-point method on the same conditions, for programs with no semidefinite cone.

It finds the optimum from far away, where Newton's method on a guessed active set may wander. Each bound keeps
the product of its gap and its dual near a common multiple of what that was at the start, so the method needs
no units.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import SMALLEST_NORMAL, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.arrays import added, dot, largest, times
from upcvx.solvers.newton.conditions import Conditions
from upcvx.solvers.newton.points import completed, snapped
from upcvx.solvers.newton.step import Linearised
from upcvx.solvers.program.program import FAR, Point, Program

MAX_STEPS = 250  # a limit on the tail of 50,000 scenarios takes over a hundred
TO_BOUNDARY = 0.99  # the share of the way to a bound that a step may go
# Errors, relative to the objective's terms, at which to see whether the active set shows.
TARGETS = 10.0 ** np.array([-7, -9, -11, -14, -18, -24])
LEAST_WORTH = 1e-6  # of the objective's terms at the start, which stands in once they have all but vanished
MAX_HALVINGS = 12
GROWTH = 5.0  # a step may multiply the error by this much; beyond it the linear model has failed
LAG = 1e-2  # the products stay above this share of the other residuals, or the iterates jam at a bound
PATIENCE = 15  # steps in which the error must halve, or the point get twice as far from where it began
PATIENT_FROM = 100  # bounds; among more the early steps are shorter, so patience grows as the fourth root
RUNAWAY = 1e14  # times its span: a variable that gets this far will not come back
T_FALL = 0.7  # the share by which a perspective's t may fall in a step, since its sides rise as it does
T_START = 2.0  # times its best value, so that a norm's multipliers start well inside their ball
LEAST_SLACK = 0.2  # of how far a curved row's level moves as the variables move by half their spans


@dataclass(eq=False, slots=True)
class State:
    conditions: Conditions
    gaps: Array  # to each finite bound
    duals: Array
    products: Array  # their sum, for each problem
    residual: Array  # the other conditions, as what they could cost


class InteriorPoint:
    def __init__(self, program: Program, watch: Watch) -> None:
        self.program = program
        self.watch = watch
        self.capped = np.flatnonzero(program.movable & (program.upper < np.inf))
        # Each variable has a lower bound here, so that none need be picked out. A missing one has no dual.
        self.exists = np.append(
            program.movable & (program.lower > -np.inf), np.ones(len(self.capped), dtype=bool)
        )
        self.free = program.movable | np.zeros(program.costs.shape, dtype=bool)
        self.linearised: Linearised | None = None
        self._start()

    def guesses(self) -> Iterator[Point]:
        """Ever better points, with whatever seems active put exactly on its bound."""
        targets = iter(TARGETS)
        target = next(targets)
        best = since = np.full(self.first_worth.shape, np.inf)
        furthest = np.ones(best.shape)
        is_open = np.ones(best.shape, dtype=bool)
        has_moved = False
        patience = PATIENCE * max(len(self.exists) / PATIENT_FROM, 1.0) ** 0.25
        for count in range(MAX_STEPS + 1):
            state = self.state
            values = state.conditions.point.values
            worth = np.maximum(state.conditions.worth(abs(values)), LEAST_WORTH * self.first_worth)
            error = state.products + state.residual
            self.watch.step("interior point", count, (error / worth).max())
            reach = largest(abs(values) / self.spans)
            has_gained = (error < best / 2) | (reach > 2 * furthest)
            best, furthest = np.where(has_gained, [error, np.maximum(reach, furthest)], [best, furthest])
            since = np.where(has_gained, 0, since + 1)
            is_open &= (since < patience) & (reach < RUNAWAY) & (count < MAX_STEPS)
            while not (is_open & ((error > target * worth) | (count == 0))).any():
                if has_moved:
                    yield self._guess()
                has_moved = False
                target = next(targets, None)
                if target is None or not is_open.any():
                    return
            self._advance(worth, is_open & ((error > target * worth) | (count == 0)))
            has_moved = True

    @property
    def has_run_off(self) -> Array:
        return ~(largest(abs(self.state.conditions.point.values) / self.spans) < RUNAWAY)

    def _guess(self) -> Point:
        """A bound seems active if its gap shrank faster than its dual in the last step."""
        program, point = self.program, self.state.conditions.point
        last, now = self.last, self.state
        is_active = self.exists & (now.gaps * last.duals < last.gaps * now.duals)
        at_lower, at_upper = is_active[..., : len(program.lower)], np.zeros(point.values.shape, dtype=bool)
        at_upper[..., self.capped] = is_active[..., len(program.lower) :]
        return snapped(program, point, at_lower, at_upper)

    def _by_bound(self, by_variable: Array, cap_sign: float = -1.0) -> Array:
        if not len(self.capped):
            return by_variable
        return np.concatenate([by_variable, cap_sign * by_variable.take(self.capped, axis=-1)], axis=-1)

    def _by_variable(self, by_bound: Array, cap_sign: float = -1.0) -> Array:
        if not len(self.capped):
            return by_bound
        count = len(self.program.lower)
        total = by_bound[..., :count].copy()
        total[..., self.capped] += cap_sign * by_bound[..., count:]
        return total

    def _start(self) -> None:
        """Each variable lies about its span inside its bounds, and each dual is about its slope."""
        program, table = self.program, self.program.rows
        values = _inside(program)
        conditions = Conditions(program, Point(values, np.zeros((*values.shape[:-1], len(table.offsets)))))
        worth = conditions.worth(program.spans * program.movable)
        self.first_worth = worth = np.where(worth > 0, worth, 1.0)
        conditions = _priced(conditions, worth)

        gaps = self._by_bound(values) - np.append(program.lower, -program.upper[self.capped])
        gaps = np.where(self.exists, gaps, FAR**2)
        self.weights = self._by_bound(conditions.weighted(np.ones(values.shape)), 1.0)
        count = max(int(np.count_nonzero(self.exists)), 1)
        pushed = np.maximum(self._by_bound(conditions.slopes), 0.0)
        products = np.where(self.exists, gaps * self.weights * pushed + worth / count, 0.0)
        duals = self.exists * np.maximum(products, added(products) / count) / (gaps * self.weights)
        self.spans = np.maximum(program.spans, abs(values))
        self.state = self.last = self._state(conditions, gaps, duals)
        self.shares = gaps * duals / np.maximum(self.state.products, SMALLEST_NORMAL)

    def _state(self, conditions: Conditions, gaps: Array, duals: Array) -> State:
        program, point = self.program, conditions.point
        slopes = conditions.slopes - self._by_variable(duals)
        # A variable close to its bound cannot gain much, and a steep penalty keeps its slope unsettled.
        room = np.minimum(point.values - program.lower, program.upper - point.values)
        extents = conditions.weighted(np.minimum(room, abs(point.values) + program.spans))
        residual = dot(abs(slopes), extents) + dot(abs(point.multipliers), abs(conditions.residuals))
        return State(conditions, gaps, duals, dot(self.weights * gaps, duals), residual)

    def _advance(self, worth: Array, goes_on: Array) -> None:
        program, state = self.program, self.state
        conditions, gaps, duals = state.conditions, state.gaps, state.duals
        extents = np.maximum(abs(conditions.point.values), self.spans)[..., : program.width]
        reference = worth / (program.width * extents**2)
        stiffness = duals / gaps
        barrier = self._by_variable(stiffness, 1.0)
        self.linearised = linearised = Linearised(
            conditions, self.free, reference, barrier=barrier, last=self.linearised
        )

        def direction(slopes: Array, aimed_duals: Array | float) -> tuple[Point, Array, Array, Array]:
            """The step, those of the gaps and the duals, and the largest share by which one falls."""
            step = linearised.step(slopes, conditions.residuals)
            gap_step = self._by_bound(step.values)
            dual_step = aimed_duals - duals - stiffness * gap_step
            return (
                step,
                gap_step,
                dual_step,
                largest(-np.fmin(gap_step / gaps, dual_step / duals)),
            )

        # Mehrotra's rule: aim at zero, see how far that gets, and correct for its second-order term.
        _, gap_step, dual_step, fall = direction(conditions.slopes, 0.0)
        length = 1 / np.maximum(fall, 1.0)
        reached = dot(self.weights * (gaps + length * gap_step), duals + length * dual_step)
        aim = np.minimum(
            np.fmax(state.products * (reached / state.products) ** 3, LAG * state.residual), state.products
        )
        aimed_duals = (aim * self.shares - gap_step * dual_step) / gaps
        step, gap_step, dual_step, fall = direction(
            conditions.slopes - self._by_variable(aimed_duals), aimed_duals
        )

        point = conditions.point
        fall = np.maximum(fall / TO_BOUNDARY, 1.0)
        if len(divisors := program.rows.divisors):
            fall = np.maximum(
                fall, largest(-step.values[..., divisors] / point.values[..., divisors]) / T_FALL
            )
        length = 1 / fall
        changes = [step.values, step.multipliers, gap_step, dual_step]
        if not goes_on.all():
            changes = [np.where(goes_on, change, 0.0) for change in changes]
            length = np.where(goes_on, length, 0.0)
            self.last = replace(
                state,
                gaps=np.where(goes_on, gaps, self.last.gaps),
                duals=np.where(goes_on, duals, self.last.duals),
            )
        else:
            self.last = state
        for _ in range(MAX_HALVINGS):
            values, multipliers, new_gaps, new_duals = (
                now + length * change
                for now, change in zip((point.values, point.multipliers, gaps, duals), changes, strict=True)
            )
            self.state = self._state(
                Conditions(program, Point(program.clipped(values), multipliers)), new_gaps, new_duals
            )
            is_fine = self.state.products + self.state.residual <= GROWTH * (state.products + state.residual)
            if (is_fine | ~goes_on).all():
                break
            length = np.where(is_fine, length, length / 2)


def _inside(program: Program) -> Array:
    """The program's start, at least half its span from any bound."""
    width = program.width
    margins = np.minimum(program.spans, (program.upper - program.lower) / 2) / 2
    lower, upper = program.lower + margins, program.upper - margins
    x = program.start.copy()
    x[program.rows.divisors] *= T_START
    return np.clip(completed(program, np.clip(x, lower[:width], upper[:width])).values, lower, upper)


def _priced(unpriced: Conditions, worth: Array) -> Conditions:
    """With multipliers at which the curved limits, and the others, are each worth the objective."""
    program, values = unpriced.program, unpriced.point.values
    table = program.rows
    sides = program.sides(values)
    slacks, levels = sides[..., 0, :], -table.signs[0] * unpriced.levels
    slacks[...] = np.where(table.is_limit, np.maximum(slacks, levels), slacks)
    if program.has_owners:
        reach = times(abs(unpriced.jacobian), program.spans[: program.width]) / 2
        of_owners = np.maximum(abs(levels[..., : table.mixed]), LEAST_SLACK * reach)
        is_set = program.is_owner[: table.mixed] & (
            of_owners > LEAST_SLACK * (reach == 0) * slacks[..., : table.mixed]
        )
        slacks[..., : table.mixed] = np.where(is_set, of_owners, slacks[..., : table.mixed])
    owners = np.count_nonzero(program.is_owner)
    counts = np.where(program.is_owner, owners, np.count_nonzero(table.is_limit) - owners)
    multipliers = np.where(table.is_limit, -table.signs[0] * worth / (counts * slacks), 0.0)
    conditions = Conditions(program, Point(values, multipliers)) if program.has_owners else unpriced
    # A term's multiplier suits its sides in proportion to their sizes, which evens out their products.
    sizes = (abs(sides) + LEAST_WORTH * program.sides(program.spans)) * program.sides(program.movable)
    wanted = (table.signs * program.sides(conditions.term_slopes) * sizes).sum(axis=-2)
    return Conditions(program, Point(values, multipliers + np.nan_to_num(wanted / sizes.sum(axis=-2))))
