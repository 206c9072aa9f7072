"""The conditions at a point that may lie on bounds: what is held, and how large each equation's terms are.

The point itself says what is active. A variable exactly at a bound is held, and a row whose sides are all
held is an equation. If that row is a pick, it **pins** its variable, which is then held as well.
"""

from functools import cached_property

import numpy as np

from upcvx.base.inputs import EPS, SMALLEST_NORMAL, Array
from upcvx.canonical.arrays import Matrix, added, combined, largest, over_sides, summed, times
from upcvx.solvers.newton.conditions import Conditions, CurveAt
from upcvx.solvers.program.program import FAR, OBJECTIVE, Point, Program

# A sum whose terms all vanish still has a size: this share of the size that they have at their spans.
LEAST_SIZE = 1e-6
LINEAR_REACH = (
    0.1  # of the way to an infinite curvature; only that far does a curvature tell a slope's change
)


class Active(Conditions):
    def __init__(self, program: Program, point: Point) -> None:
        super().__init__(program, point)
        self.at_lower = point.values <= program.lower
        self.at_upper = point.values >= program.upper
        self.free = ~(self.at_lower | self.at_upper)
        self.idle = self._idle_kinks()
        self.pinned = np.zeros(0, dtype=bool)
        if len(program.rows.picks):
            self._pin()
        # How fast the Lagrangian rises as a held variable leaves its bound.
        self.margins = np.where(self.at_upper, -self.slopes, self.slopes)
        self.margins[self.free | ~program.movable] = np.inf

    def _idle_kinks(self) -> Array | None:
        """The kinks of limits that are slack. They hold nothing, so each gets a free side."""
        program, table = self.program, self.program.rows
        if self.tangents is None or len(table.signs) < 2:
            return None
        free = program.sides(self.free)
        idle = free[..., 0, table.owners] & (table.owners != OBJECTIVE) & program.sides(program.movable)[1]
        idle &= program.sides(program.lower)[0] >= 0  # Huber's function has a side that is always free
        idle[..., table.divided] = False
        free[..., 0, :] |= idle & ~free.any(axis=-2)
        return idle

    def _pin(self) -> None:
        """A pinning row's multiplier takes up all of its variable's slope that no bound does."""
        program, table = self.program, self.program.rows
        pins = self.pinning(self.free)
        counts = table.of_picks(pins)
        self.pinned = counts > 0
        if not self.pinned.any():
            return
        shared = (..., slice(program.width))
        slopes = self.slopes[shared]
        is_blocked = np.where(slopes > 0, self.at_lower[shared], self.at_upper[shared])
        taken = np.where(self.pinned & ~is_blocked, slopes, 0.0)
        changes = np.zeros(pins.shape)
        changes[..., table.mixed :] = (taken / np.maximum(counts, 1))[..., table.picks]
        changes *= pins
        slopes -= taken
        program.sides(self.slopes)[...] += table.signs * changes[..., None, :]
        self.point = Point(self.point.values, self.point.multipliers - changes)
        self.free[shared] &= ~self.pinned

    def pinning(self, free: Array) -> Array:
        """The picks that have no ``free`` side."""
        pins = ~np.logical_or.reduce(self.program.sides(free), axis=-2)
        pins[..., : self.program.rows.mixed] = False
        return pins

    def released(self, chosen: Array) -> Array:
        """What is free once the ``chosen`` variables are let go. A pinned one goes with its row's sides."""
        program = self.program
        free = self.free | chosen
        if len(program.rows.signs) > 1:  # a kink's two sides together would change nothing
            is_bounded = program.sides(program.lower >= 0)
            is_taken = (program.sides(self.free) & is_bounded).any(axis=-2, keepdims=True)
            program.sides(free)[...] &= program.sides(self.free) | ~is_taken
        if self.pinned.any():
            shared = free[..., : program.width]
            shared |= self.pinned & program.movable[: program.width]
            shared &= program.rows.of_picks(self.pinning(free)) == 0
        return free

    @cached_property
    def magnitudes(self) -> Matrix:
        table = self.program.rows
        return table.magnitudes if self.jacobian is table.matrix else abs(self.jacobian)

    def through_rows(self, by_row: Array) -> Array:
        """For each variable, the sum over its rows of ``by_row`` times the size of its entry."""
        table = self.program.rows
        shared = combined(by_row[..., : table.mixed], self.magnitudes)
        if len(table.picks):
            shared = shared + table.of_picks(by_row)
        return np.concatenate([shared, *[by_row] * len(table.signs)], axis=-1)

    def through_variables(self, extents: Array) -> Array:
        """For each row, the sum over its variables of their ``extents`` times the size of its entry."""
        program, table = self.program, self.program.rows
        sizes = times(self.magnitudes, extents[..., : program.width])
        if len(table.picks):
            sizes = np.concatenate([sizes, extents[..., table.picks]], axis=-1)
        sides = program.sides(extents)
        sizes += self.divisors * over_sides(sides)
        if self.tangents is not None:
            sizes += self.of_owned(table.owners, self.divisors * over_sides(abs(self.tangents) * sides))
        return sizes

    def of_owned(self, owners: Array, values: Array) -> Array:
        """For each row, the sum of the ``values`` that it owns."""
        count = self.levels.shape[-1]
        return summed(owners % (count + 1), values, count + 1)[..., :count]

    @cached_property
    def slope_sizes(self) -> Array:
        """Of the terms that are summed in each slope."""
        program = self.program
        sizes = abs(program.costs) + self.through_rows(abs(self.point.multipliers))
        if program.rows.rates is not None:
            program.sides(sizes)[...] += program.rows.rates * self.price_of(program.rows.owners)[..., None, :]
        for at in self.curves:
            sizes[..., at.curve.at] += at.price * abs(at.slopes)
            if at.curve.divisors is not None and at.values is not None:
                sizes[..., : program.width] += summed(
                    at.curve.divisors, at.price * abs(at.values), program.width
                )
        for form_at in self.forms:
            sizes[..., form_at.form.at] += form_at.price * abs(form_at.slopes)
        return sizes

    @cached_property
    def inner_sizes(self) -> Array:
        """Of the terms that cancel within those: a curve's level, and a quadratic form's products."""
        values = self.point.values
        sizes = np.zeros(values.shape)
        for at in self.curves:
            curve = at.curve
            extents = abs(values[..., curve.at]) + np.abs(curve.offsets / curve.gains)
            sizes[..., curve.at] += at.price * at.bends * self._within_reach(at, extents)
        for form_at in self.forms:
            form = form_at.form
            extents = abs(values[..., form.at]) + np.abs(form.centre)
            sizes[..., form.at] += 2 * form.scale * form_at.price * times(form.magnitudes, extents)
        return sizes

    def _within_reach(self, at: CurveAt, extents: Array) -> Array:
        """``extents``, cut so that their rounding stays well short of the end of the curve's domain."""
        low, high = at.curve.penalty.interval
        if self.program.floor is None or low == -np.inf:
            return extents
        gaps = np.minimum(at.levels - low, high - at.levels) / abs(at.curve.gains)
        return np.minimum(extents, gaps * (LINEAR_REACH / self.roundoff))

    @cached_property
    def residual_sizes(self) -> Array:
        """Of the terms that are summed in each residual."""
        sizes = self.through_variables(abs(self.point.values)) + abs(self.program.rows.offsets)
        for at in self.curves:
            if at.curve.owners is not None and at.values is not None:
                t = 1.0 if at.curve.divisors is None else self.point.values[..., at.curve.divisors]
                sizes += self.of_owned(at.curve.owners, t * abs(at.values))
        for form_at in self.forms:
            if (form := form_at.form).owner != OBJECTIVE:
                extents = abs(form_at.distances)
                sizes[..., form.owner] += form.scale * np.vecdot(extents, times(form.magnitudes, extents))
        return sizes

    @cached_property
    def roundoff(self) -> float:
        """The relative error that a long sum has at worst in practice."""
        return (4 + max(self.program.width, self.levels.shape[-1]) ** 0.5) * EPS

    @cached_property
    def residual_noise(self) -> Array:
        program = self.program
        floor = LEAST_SIZE * program.rows.divisor_values(program.spans) * program.sides(program.spans)[0]
        if program.width > program.items:  # these are known no better than the weights behind them
            auxiliary = slice(program.items, program.width)
            floor[: program.rows.mixed] += program.rows.magnitudes[:, auxiliary] @ program.spans[auxiliary]
        return self.roundoff * (self.residual_sizes + floor)

    @cached_property
    def least_slopes(self) -> Array:
        """The size that a slope has if all its terms vanish."""
        program = self.program
        extents = np.minimum(abs(self.point.values), program.items * program.spans)  # a runaway has no say
        worth = added(
            self.weighted(self.slope_sizes) * extents + LEAST_SIZE * abs(program.costs) * program.spans
        )
        return LEAST_SIZE**2 * worth / (program.items * np.maximum(abs(self.point.values), program.spans))

    @cached_property
    def slope_noise(self) -> Array:
        """A side's slope is known no better than its row's multiplier, nor that than the slopes it enters."""
        program, table = self.program, self.program.rows
        sizes = self.slope_sizes + self.inner_sizes + self.least_slopes
        inverses = np.minimum(1 / sizes[..., : program.width], FAR**2)
        reactions = times(self.magnitudes, inverses)
        if len(table.picks):
            reactions = np.concatenate([reactions, inverses[..., table.picks]], axis=-1)
        sides = program.sides(sizes)
        if self.tangents is not None:
            of_sides = abs(self.tangents) / (sides + 1 / reactions[..., None, :])
            reactions = reactions + self.of_owned(table.owners, over_sides(np.fmax(of_sides, 0.0)))
        sides += np.where(reactions > 0, 1 / reactions, 0.0)[..., None, :]
        return self.roundoff * sizes

    @cached_property
    def misses(self) -> Array:
        """How far each variable is from stationary, where no bound excuses it."""
        return np.where(self.free, abs(self.slopes), np.maximum(-self.margins, 0.0))

    @cached_property
    def slope_level(self) -> Array:
        """The largest miss, in multiples of its rounding noise."""
        return largest(self.misses / (self.slope_noise + SMALLEST_NORMAL))

    @cached_property
    def noise_level(self) -> Array:
        """Likewise the largest miss or residual. It is NaN outside the domain."""
        return np.maximum(self.slope_level, largest(abs(self.residuals) / self.residual_noise))

    def backward_error(self) -> Array:
        """The largest miss or residual beyond its rounding, as a share of the terms of its own equation.

        The point is the exact optimum of a problem whose data differ by about that share. It is inf outside
        the domain. A curved side passes the rounding of its row's level on to that row's multiplier.
        """
        program = self.program
        passed = np.zeros(self.slopes.shape)
        for at in self.curves:
            if at.curve.is_on_sides and at.curve.divisors is None:
                levels = self.residual_sizes[..., program.slot_of(at.curve)[1]]
                passed[..., at.curve.at] += at.price * at.bends * self._within_reach(at, levels)
        blur = self.through_rows(over_sides(program.sides(np.where(self.free, passed, 0.0))))
        misses = self.misses - self.slope_noise - self.roundoff * blur
        residuals = abs(self.residuals) - self.residual_noise
        sizes = np.concatenate([self.slope_sizes, self.residual_sizes], axis=-1) + SMALLEST_NORMAL
        return np.fmin(largest(np.concatenate([misses, residuals], axis=-1) / sizes), np.inf)

    def reference(self) -> Array:
        """For each shared variable, a curvature of the size that matters."""
        program = self.program
        shared = (..., slice(program.width))
        extents = np.maximum(abs(self.point.values[shared]), program.spans[shared])
        worth = self.worth(abs(self.point.values) * self.free)
        least = LEAST_SIZE * np.where(worth > 0, worth, 1.0) / (program.items * extents)
        return (self.slope_sizes[shared] + least) / extents
