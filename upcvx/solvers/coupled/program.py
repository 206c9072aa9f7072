"""One problem as a convex program in natural units, whatever its parts were written as.

    minimise    costs @ x + objective(a) + x @ curvature @ x
    subject to  lower <= x <= upper,  rows @ x + curves(a) <= limits,  cones(x)

x holds the weights a, and after them any auxiliary variables. The objective and every row are scaled so
that their slopes are near 1. docs/numerics.md, "Coupled parts", describes the methods.

A stack is many programs that differ only in their costs. Its arrays have a last axis of problems, of
length 1 where they share the array, and each number that the methods compute becomes one per problem.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.functions import Function, Kink, Quadratic, Term
from upcvx.canonical.hessian import Matrix, Numbers, stacked

if TYPE_CHECKING:
    from upcvx.solvers.coupled.cones import Boundary, Cones

TINY = 1e-100  # stands in for a weight of 0 where a slope is infinite; its powers are still normal numbers


@dataclass(frozen=True, eq=False)
class Point:
    """Variables, with a multiplier for each row and then for each of the surfaces' constraints."""

    x: Array
    multipliers: Array

    def take(self, problems: Array) -> "Point":
        return Point(self.x[:, problems], self.multipliers[:, problems])


@dataclass(frozen=True, eq=False)
class Raw:
    """A conic solver's answer as it came. Its point has multipliers for the rows only."""

    status: str
    exponent: float | None = None  # of the paradigm's penalty, if the solver got a power
    point: Point | None = None
    duals: Array = field(default_factory=lambda: np.zeros(0))  # one for each row of the cones


@dataclass(frozen=True, eq=False)
class SteepEnds:
    """For each weight, where a term's curvature is infinite below it and above it."""

    floor: Array
    ceiling: Array


class Surface(Protocol):
    """Smooth constraints that describe some cones near a point."""

    equal: ClassVar[bool]

    def __len__(self) -> int: ...

    def boundary(self, x: Array, multipliers: Array) -> "Boundary": ...

    def holds(self, x: Array, multipliers: Array) -> bool:
        """Whether a solution of these constraints solves those of the cones."""


@dataclass(frozen=True, eq=False)
class Program:
    items: int
    costs: Array
    objective: Function
    lower: Array
    upper: Array
    rows: Matrix
    equal: Array
    limits: Array
    typical: float  # the size of a weight
    total: float | None  # of the weights; it is the first row
    is_strictly_convex: bool  # in the weights, by the paradigm alone
    curves: tuple[tuple[int, Function], ...] = ()  # the rows that are not linear, each with its curved part
    curvature: Quadratic | None = None  # on all of x
    cones: "Cones | None" = None
    surfaces: tuple[Surface, ...] = ()  # what takes the cones' place in Newton's method
    steep: SteepEnds | None = None

    @property
    def width(self) -> int:
        return len(self.costs)

    def size(self, x: Array) -> Numbers:
        """How large the weights are: the total, or else the largest weight that is or was expected."""
        return self.total or x[: self.items].max(axis=0, initial=self.typical)

    def clipped(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def plain_bounds(self) -> tuple[Array, Array]:
        """The weights' bounds, with 0 in place of its stand-in."""
        lower, upper = self.lower[: self.items], self.upper[: self.items]
        return np.where(lower == TINY, 0.0, lower), np.where(upper == TINY, 0.0, upper)

    @cached_property
    def all_equal(self) -> Array:
        """For each multiplier, whether it belongs to an equation."""
        return np.concatenate([self.equal, *(np.full(len(s), s.equal) for s in self.surfaces)])

    @cached_property
    def row_magnitudes(self) -> Matrix:
        return abs(self.rows)

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the matrix of a Newton step depends on nothing but what is active."""
        return not self.curves and not self.surfaces and all(t.is_quadratic for t in self.objective.terms)

    @property
    def terms(self) -> list[Term]:
        """Those of the objective and of all curves."""
        return [*self.objective.terms, *(term for _, curve in self.curves for term in curve.terms)]

    def priced_surfaces(self, multipliers: Array) -> Iterator[tuple[Surface, Array]]:
        """Each surface with its own multipliers."""
        start = len(self.limits)
        for surface in self.surfaces:
            yield surface, multipliers[start : start + len(surface)]
            start += len(surface)

    @cached_property
    def kinks(self) -> tuple[tuple[int | None, Kink], ...]:
        """Each kink with its row, or with None if it is in the objective."""
        functions = ((None, self.objective), *self.curves)
        return tuple((row, kink) for row, function in functions for kink in function.kinks)

    def stacked(self, further_costs: Array) -> "Program":
        """A stack, with one program for each column of ``further_costs``."""
        steep = self.steep
        if steep is not None:
            steep = SteepEnds(np.reshape(steep.floor, (-1, 1)), np.reshape(steep.ceiling, (-1, 1)))
        return replace(
            self,
            costs=self.costs[:, None] + further_costs,
            objective=self.objective.stacked(),
            lower=self.lower[:, None],
            upper=self.upper[:, None],
            rows=dense(self.rows)[..., None],
            equal=self.equal[:, None],
            limits=self.limits[:, None],
            curves=tuple((row, curve.stacked()) for row, curve in self.curves),
            steep=steep,
        )

    def take(self, problems: Array) -> "Program":
        """Some programs of a stack."""
        return replace(self, costs=self.costs[:, problems])

    def with_rows(self, rows: Matrix, limits: Array) -> "Program":
        """With the further inequalities ``rows @ x <= limits``."""
        return replace(
            self,
            rows=stacked([self.rows, rows], self.width),
            equal=np.append(self.equal, np.zeros(len(limits), dtype=bool)),
            limits=np.append(self.limits, limits),
        )

    def without_kinks(self) -> "Program":
        """The same program with a variable above each ``abs``. The old variables and rows come first."""
        if not self.kinks:
            return self
        import scipy.sparse as sp

        n = self.items
        added = n * len(self.kinks)
        height, width = self.rows.shape
        costs = np.concatenate([self.costs, np.zeros(added)])
        old = sp.coo_array(self.rows)
        entries = [(old.data, *old.coords)]
        limits = [self.limits]
        for count, (row, kink) in enumerate(self.kinks):
            above = width + count * n + np.arange(n)
            if row is None:
                costs[above] = kink.scales
            else:
                entries.append((np.broadcast_to(kink.scales, n), np.full(n, row), above))
            for sign in (1.0, -1.0):
                new_rows = height + np.arange(n)
                entries += [(np.full(n, sign), new_rows, np.arange(n)), (np.full(n, -1.0), new_rows, above)]
                limits.append(sign * kink.centre)
                height += n
        values, row_of, column_of = map(np.concatenate, zip(*entries, strict=True))
        return replace(
            self,
            costs=costs,
            objective=replace(self.objective, kinks=()),
            lower=np.append(self.lower, np.full(added, -np.inf)),
            upper=np.concatenate([self.upper, np.full(added, np.inf)]),
            rows=sp.csr_array((values, (row_of, column_of)), shape=(height, width + added)),
            equal=np.append(self.equal, np.zeros(2 * added, dtype=bool)),
            limits=np.concatenate(limits),
            curves=tuple((row, replace(curve, kinks=())) for row, curve in self.curves),
        )
