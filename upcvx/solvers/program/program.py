"""One problem as a convex program, whatever its parts were written as.

    minimise    the objective's terms
    subject to  lower <= z <= upper,   and for each row:   level = t * sum(sign * side)

z holds the shared variables x, which begin with the weights, and then the **sides**. A side belongs to
one row. A row's level is affine in x, plus the terms that the row owns. t is 1, or for a perspective one
of the shared variables. Each term is a cost, a curve of one variable, or a quadratic form. So

    an equation   has no side,
    a limit       has one side with no cost: its slack,
    a kink        has two sides, each at least 0, with a cost for the level's part on that side of 0,
    a smooth term has one side, which is its level.

A stack is many programs that differ only in the paradigm's own costs and scales, which then have a leading
axis of problems. docs/numerics.md describes the methods.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix, Numbers, Positions, summed, times
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.power import Power

OBJECTIVE = -1  # the owner of a term that no row owns; a vector of prices ends with its 1
LEAST_SHARE = 1e-3  # of its old size: the new span of a variable that is about 0 at a point
FAR = 1e100  # stands in for an infinite limit; its square is still a float


@dataclass(frozen=True, eq=False)
class Point:
    """A value for each variable, and a multiplier for each row."""

    values: Array
    multipliers: Array

    def take(self, problems: Array) -> "Point":
        return Point(self.values[problems], self.multipliers[problems])


@dataclass(frozen=True, eq=False)
class Curve:
    """``t * scales * penalty(gains * z[at] + offsets)``, with each entry added to its owner."""

    penalty: Elementwise
    at: Positions  # all different, and all shared variables or all sides
    scales: Array
    gains: Numbers = 1.0
    offsets: Numbers = 0.0
    owners: Array | None = None  # a row for each entry or one for all; None for the objective
    divisors: Array | None = None  # the position of each entry's t
    is_on_sides: bool = False

    def levels(self, values: Array) -> Array:
        levels = values[..., self.at]
        return levels if self._is_plain else self.gains * levels + self.offsets

    @cached_property
    def _is_plain(self) -> bool:
        return not np.count_nonzero(self.gains != 1) and not np.count_nonzero(self.offsets)

    @cached_property
    def slope_scales(self) -> Array:
        return self.scales * self.gains

    @cached_property
    def bend_scales(self) -> Array:
        return self.slope_scales * self.gains

    @cached_property
    def is_quadratic(self) -> bool:
        is_square = isinstance(self.penalty, Power) and self.penalty.q == 2
        return is_square and self.owners is None and self.divisors is None


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """``scale * d @ matrix @ d`` at ``d = x[at] - centre``."""

    matrix: Matrix
    at: slice
    centre: Numbers
    scale: float
    owner: int
    common: Array | None = (
        None  # ``2 * scale * common @ d`` was taken from each slope, since the total is fixed
    )

    @cached_property
    def magnitudes(self) -> Matrix:
        return abs(self.matrix)


@dataclass(frozen=True, eq=False)
class Semidefinite:
    """The sides of these rows are the scaled triangle of a positive semidefinite matrix."""

    rows: slice

    @property
    def order(self) -> int:
        return int((2 * (self.rows.stop - self.rows.start)) ** 0.5)

    @cached_property
    def unpacking(self) -> sp.csr_array:
        """From the triangle to all entries. Its transpose goes back."""
        row, column = np.tril_indices(self.order)
        shares = np.tile(np.where(row == column, 0.5, 0.5**0.5), 2)
        places = np.append(row * self.order + column, column * self.order + row)
        return sp.csr_array((shares, (places, np.tile(np.arange(len(row)), 2))))


@dataclass(frozen=True, eq=False)
class RowTable:
    """The rows: first those of ``matrix``, then the **picks**, whose level is one variable and an offset."""

    matrix: Matrix
    picks: Array
    offsets: Array
    signs: Array  # (sides of a row, rows); a side that a row lacks is fixed at 0
    rates: Array | None  # likewise: the cost of a side to the row that owns it, if any rows own sides
    owners: Array  # of each row's sides
    is_limit: Array  # whether a row's only side is a slack
    divided: Array  # the rows with a t
    divisors: Array  # the position of that t
    common: Array  # the level that was taken from every weight's entry, since the total is fixed

    @cached_property
    def mixed(self) -> int:
        """The number of rows in ``matrix``."""
        return self.matrix.shape[0]

    @cached_property
    def magnitudes(self) -> Matrix:
        return abs(self.matrix)

    def levels(self, x: Array) -> Array:
        """Their affine parts."""
        levels = times(self.matrix, x)
        if len(self.picks):
            levels = np.concatenate([levels, x[..., self.picks]], axis=-1)
        return levels + self.offsets

    def of_picks(self, by_row: Array) -> Array:
        """The picks' entries of ``by_row``, summed for each shared variable."""
        return summed(self.picks, by_row[..., self.mixed :], self.matrix.shape[1])

    def divisor_values(self, x: Array) -> Numbers:
        """Each row's t."""
        if not len(self.divided):
            return 1.0
        values = np.ones((*x.shape[:-1], len(self.offsets)))
        values[..., self.divided] = x[..., self.divisors]
        return values


@dataclass(frozen=True, eq=False)
class Program:
    items: int
    total: float | None  # of the weights; it is the first row
    lower: Array
    upper: Array
    floor: Array | None  # where a curvature is infinite below each variable, if one is anywhere
    ceiling: Array | None
    rows: RowTable
    part_costs: Array  # of the coupled penalties, which also have a constant and the following terms
    constant: float
    part_curves: tuple[Curve, ...]
    forms: tuple[QuadraticForm, ...]
    cones: tuple[Semidefinite, ...]
    start: Array  # a guess at x
    spans: Array  # a guess at the size of each variable; it may help a solver, and decides nothing
    own_costs: Numbers = 0.0  # the paradigm's
    own_curve: Curve | None = None

    @cached_property
    def width(self) -> int:
        """The number of shared variables."""
        return len(self.start)

    @cached_property
    def costs(self) -> Array:
        costs = np.zeros((*np.shape(self.own_costs)[:-1], len(self.lower))) + self.part_costs
        costs[..., : self.items] += self.own_costs
        return costs

    @cached_property
    def curves(self) -> tuple[Curve, ...]:
        return self.part_curves if self.own_curve is None else (self.own_curve, *self.part_curves)

    @cached_property
    def movable(self) -> Array:
        return self.lower < self.upper

    @cached_property
    def has_owners(self) -> bool:
        return bool(self.is_owner.any())

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the optimality conditions are linear, once it is known what is held."""
        return not self.has_owners and all(curve.is_quadratic for curve in self.curves)

    @cached_property
    def is_owner(self) -> Array:
        """For each row, whether it owns a term."""
        is_owner = np.zeros(len(self.rows.offsets) + 1, dtype=bool)
        is_owner[self.rows.owners] = True
        is_owner[[form.owner for form in self.forms]] = True
        for curve in self.part_curves:
            is_owner[OBJECTIVE if curve.owners is None else curve.owners] = True
        return is_owner[:-1]

    def sides(self, values: Array) -> Array:
        """A view of the sides' entries, as (sides of a row, rows)."""
        return values[..., self.width :].reshape(*values.shape[:-1], *self.rows.signs.shape)

    def slot_of(self, curve: Curve) -> tuple[int, slice]:
        """Where a curve on sides lies in `sides`."""
        assert isinstance(curve.at, slice)
        slot, first = divmod(curve.at.start - self.width, len(self.rows.offsets))
        return slot, slice(first, first + curve.at.stop - curve.at.start)

    def spans_at(self, values: Array) -> Array:
        """The sizes of the variables at a point, for a second try in its units."""
        return np.maximum(abs(values), LEAST_SHARE * self.spans)

    def clipped(self, values: Array) -> Array:
        return np.minimum(np.maximum(values, self.lower), self.upper)

    def size(self, values: Array) -> Numbers:
        """What an error of the weights is measured against: the total, or else the largest weight."""
        if self.total is not None:
            return self.total
        most = values[..., : self.items].max(axis=-1, keepdims=True)
        return np.where(most > 0, most, self.spans[0])

    def take(self, problems: Array) -> "Program":
        """Some programs of a stack; or one, for a single index."""
        curve = self.own_curve
        if curve is not None:
            curve = replace(curve, scales=curve.scales[problems])
        return replace(self, own_costs=np.asarray(self.own_costs)[problems], own_curve=curve)
