"""The conditions made linear. Sides and picks are eliminated by hand, and a `System` solves for the rest.

A free side with curvature h gives way by 1/h, its **compliance**, per unit rise of its row's multiplier, and
a row's softness is the sum of those. A **flat** side, with no curvature, takes up any change of the level
and fixes the multiplier. A row that owns sides follows them, so it gains a share of their rows' entries.
"""

import copy
from itertools import combinations
from typing import Self

import numpy as np

from upcvx.base.inputs import SMALLEST_NORMAL, Array
from upcvx.canonical.arrays import combined, over_sides, summed, times
from upcvx.solvers.newton.conditions import Conditions
from upcvx.solvers.newton.dense import DenseSystem
from upcvx.solvers.newton.system import BARRIER_RIDGE, RIDGE, Equations, Response, System
from upcvx.solvers.program.program import Point

FLAT = SMALLEST_NORMAL**0.8  # a smaller curvature is none: its inverse could overflow when it is scaled


class Linearised:
    system: System
    _respond: Response

    def __init__(
        self,
        conditions: Conditions,
        free: Array,
        reference: Array,
        *,
        barrier: Array | None = None,
        last: "Linearised | None" = None,
    ) -> None:
        """Only what is ``free`` moves. A ``barrier`` adds to each variable's curvature."""
        self.program = program = conditions.program
        self.free = free
        table, width = program.rows, program.width
        bends = conditions.bends if barrier is None else conditions.bends + barrier
        self.signs = table.signs
        self._share_out(program.sides(bends), program.sides(free), conditions.divisors)
        softness = self.softness
        self.jacobian = conditions.jacobian
        self.follows = None
        if (tangents := conditions.tangents) is not None:
            tangents = table.signs * tangents
            self.follows = over_sides(self.shares * tangents)
            self.jacobian = conditions.pattern.matrix(
                conditions.pattern.with_owned_rows(conditions.data, self.follows)
            )
            if self.exchange is not None:
                self.tilts = self._exchanged(tangents)
                self.lags = self._of_owned(self.divisors * over_sides(self.tilts * tangents))
                softness = softness - self.lags
        bends = bends[..., :width]
        if len(table.picks):
            self.stiffness = np.where(softness > 0, 1 / softness, 0.0)  # a pinned variable is not free
            bends = bends + table.of_picks(self.stiffness)
        equations = Equations(
            bends=bends,
            forms=[(at.form.matrix, at.form.at, 2 * at.form.scale * at.price) for at in conditions.forms],
            jacobian=self.jacobian,
            softness=softness[..., : table.mixed],
            free=free[..., :width],
            reference=reference,
            ridge=RIDGE if barrier is None else BARRIER_RIDGE,
        )
        self.system = _system(equations, None if last is None else last.system)
        self._respond = self.system.respond_closely if barrier is None else self.system.respond

    def _share_out(self, bends: Array, free: Array, divisors: Array | float) -> None:
        """How each row's sides share a change of its level."""
        self.divisors = divisors
        is_flat = free & (bends < FLAT)
        compliances = np.where(free ^ is_flat, 1 / bends, 0.0)
        self.compliance = over_sides(compliances)
        self.softness = divisors * self.compliance
        self.shares = compliances / np.maximum(self.compliance, SMALLEST_NORMAL)[..., None, :]
        self.is_flat = None
        if np.count_nonzero(is_flat):
            flats = over_sides(is_flat.astype(float))
            self.is_flat = flats > 0
            self.shares = np.where(self.is_flat[..., None, :], is_flat / flats[..., None, :], self.shares)
            self.softness[self.is_flat] = np.inf
        # How far each side moves, at a fixed level, for a difference between its slope and another's.
        self.exchange = None
        slots = range(len(self.signs))
        if len(slots) > 1 and np.count_nonzero(free) > np.count_nonzero(over_sides(free)):
            self.exchange = np.zeros((*free.shape[:-1], *self.signs.shape))
            for j, k in combinations(slots, 2):
                pair = np.maximum(
                    compliances[..., j, :] * self.shares[..., k, :],
                    compliances[..., k, :] * self.shares[..., j, :],
                )
                self.exchange[..., j, k, :] = self.exchange[..., k, j, :] = pair
                self.exchange[..., j, j, :] -= pair
                self.exchange[..., k, k, :] -= pair

    def _exchanged(self, by_side: Array) -> Array:
        return over_sides(self.exchange * by_side[..., None, :, :])

    def _of_owned(self, by_row: Array) -> Array:
        count = by_row.shape[-1]
        return summed(self.program.rows.owners % (count + 1), by_row, count + 1)[..., :count]

    def step(self, slopes: Array, residuals: Array) -> Point:
        """The change that takes these ``slopes`` and ``residuals`` to 0.

        All its signs lie in the coefficients, so that `bounding` can put magnitudes in their place.
        """
        program, table = self.program, self.program.rows
        mixed, has_picks = table.mixed, len(table.picks) > 0
        wanted = self.signs * program.sides(slopes)  # the multiplier's change that would suit each side
        prices = over_sides(self.shares * wanted)
        levels = residuals
        if self.follows is not None:
            owned = self.follows * residuals
            if self.exchange is not None:
                owned += self.divisors * over_sides(self.tilts * wanted)
                levels = levels + self.lags * prices
            levels = levels + self._of_owned(owned)
        pushes = slopes[..., : program.width] + combined(prices[..., :mixed], self.jacobian)
        if has_picks:
            pushes += table.of_picks(prices + self.stiffness * levels)
        moves, further = self._respond(pushes, levels[..., :mixed])

        if has_picks:
            of_picks = moves[..., table.picks] + levels[..., mixed:]
            further = np.concatenate([further, self.stiffness[..., mixed:] * of_picks], axis=-1)
        amounts = self.compliance * further
        if self.is_flat is not None:
            rises = times(self.jacobian, moves) + levels[..., :mixed]
            rises = np.concatenate([rises, of_picks], axis=-1) if has_picks else rises
            amounts = np.where(self.is_flat, rises / self.divisors, amounts)
        prices += further
        sides = self.shares * amounts[..., None, :]
        if self.exchange is not None:
            sides += self._exchanged(wanted)
        if self.follows is not None:
            of_owners = prices[..., table.owners]  # that of the objective meets a coefficient of 0
            prices += self.follows * of_owners
            if self.exchange is not None:
                sides += self.tilts * of_owners[..., None, :]
        sides *= self.signs
        return Point(np.concatenate([moves, sides.reshape(*moves.shape[:-1], -1)], axis=-1), prices)

    def bounding(self) -> Self:
        """A copy whose `step` bounds the exact step, given bounds on the slopes and the residuals."""
        bounds = copy.copy(self)
        for name in ("signs", "jacobian", "exchange", "follows", "tilts", "lags"):
            if getattr(self, name, None) is not None:
                setattr(bounds, name, abs(getattr(self, name)))
        bounds._respond = self.system.bounding(self.program.items)
        return bounds

    def with_ridge(self) -> Self:
        """A copy whose `step` leaves the ridge in."""
        rough = copy.copy(self)
        rough._respond = self.system.respond
        return rough


def _system(equations: Equations, last: System | None) -> System:
    if isinstance(equations.jacobian, np.ndarray):
        return DenseSystem(equations)
    from upcvx.solvers.newton.sparse import SparseSystem

    return SparseSystem(equations, last)
