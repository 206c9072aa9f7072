"""A program in units that suit a conic solver, and the way back. The units decide nothing."""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import power_of_two
from upcvx.solvers.conic.entries import Entries, joined
from upcvx.solvers.newton.conditions import Conditions
from upcvx.solvers.newton.points import completed, snapped
from upcvx.solvers.program.program import OBJECTIVE, Curve, Point, Program, QuadraticForm

COST_SHARE = 0.1  # solvers cope with a faint penalty better than with costs above ten units
SNAP_RADIUS = 1e-2  # of its unit; further from a bound, a slope is the solver's inaccuracy


@dataclass(frozen=True, eq=False)
class Raw:
    """A conic solver's answer as it came, in the program's units."""

    status: str
    exponent: float | None = None  # of the paradigm's penalty, if the solver got a power
    x: Array | None = None
    multipliers: Array | None = None


class Scaled:
    """Minimise ``costs @ y`` and the objective's curves and forms, under the bounds and the rows.

    A row's level ``entries @ y + offsets``, with what it owns, is 0, at most 0, or part of a semidefinite
    matrix, so slacks need no variable. A side of a perspective stands for its product with t.
    """

    def __init__(self, program: Program, near: Point | None = None) -> None:
        """In the units of a point ``near`` the optimum, if there is one."""
        self.program = program
        table, width = program.rows, program.width
        count = len(table.offsets)
        units = program.spans if near is None else program.spans_at(near.values)
        self.units = units = units.copy()
        self.unit = _objective_unit(program, units, near)
        if near is None:  # the side on which a far kink lies is as large as the way to it
            sides = program.sides(units)
            sides[...] = np.maximum(sides, table.signs * table.levels(program.start))
        program.sides(units)[:, table.divided] *= units[table.divisors]
        self.is_limit = table.is_limit
        self.is_equation = ~table.is_limit
        for cone in program.cones:
            self.is_equation[cone.rows] = False
        is_kept = np.concatenate(
            [np.ones(width, dtype=bool), (program.sides(program.movable) & self.is_equation).ravel()]
        )
        self.kept = np.flatnonzero(is_kept)
        self.columns = np.cumsum(is_kept) - 1
        sides = self.kept[width:] - width
        pieces = [
            Entries.of(table.matrix),
            Entries(table.mixed + np.arange(len(table.picks)), table.picks, np.ones(len(table.picks))),
            Entries(sides % max(count, 1), width + sides, -table.signs.ravel()[sides]),
        ]
        if table.rates is not None:
            owned = sides[table.rates.ravel()[sides] != 0]
            pieces.append(Entries(table.owners[owned % count], width + owned, table.rates.ravel()[owned]))
        entries = joined(pieces)
        values = entries.values * units[entries.columns]
        self.factors = self._row_factors(entries.rows, abs(values))
        self.entries = Entries(
            entries.rows, self.columns[entries.columns], values * self.factors[entries.rows]
        )
        self.offsets = table.offsets * self.factors
        self.costs = (program.costs * units)[self.kept] / self.unit
        lower, upper = program.lower, program.upper
        if program.floor is not None and program.ceiling is not None:  # a cone needs no stand-in for its end
            lower = np.where(lower - program.floor < 1e-6 * units, program.floor, lower)
            upper = np.where(program.ceiling - upper < 1e-6 * units, program.ceiling, upper)
        self.lower, self.upper = (lower / units)[self.kept], (upper / units)[self.kept]
        self.curves = [self._curve(curve) for curve in program.curves]
        self.forms = [self._form(form) for form in program.forms]

    def _row_factors(self, rows: Array, magnitudes: Array) -> Array:
        """They bring each row's largest entry near 1, and turn each inequality into ``level <= 0``."""
        program, table = self.program, self.program.rows
        sizes = np.zeros(len(table.offsets))
        np.maximum.at(sizes, rows, magnitudes)
        sizes = np.maximum(sizes, abs(table.offsets) / np.where(program.is_owner, 1, program.items))
        for cone in program.cones:  # only a congruence keeps a matrix semidefinite
            row, column = np.tril_indices(cone.order)
            roots = np.sqrt(power_of_two(sizes[cone.rows][row == column]))
            sizes[cone.rows] = roots[row] * roots[column]
        sizes = np.where(self.is_equation | self.is_limit, power_of_two(sizes), sizes)
        return np.where(self.is_limit, -table.signs[0], 1.0) / sizes

    def _price(self, owners: Array | None) -> Array | float:
        return 1 / self.unit if owners is None else self.factors[owners]

    def _curve(self, curve: Curve) -> Curve:
        positions = np.arange(len(self.units))[curve.at]
        t_units = 1.0 if curve.divisors is None else self.units[curve.divisors]
        return replace(
            curve,
            at=self.columns[positions],
            scales=curve.scales * t_units * self._price(curve.owners),
            gains=curve.gains * self.units[positions] / t_units,
            offsets=np.zeros(len(positions)) + curve.offsets,
            owners=None if curve.owners is None else np.broadcast_to(curve.owners, positions.shape),
        )

    def _form(self, form: QuadraticForm) -> QuadraticForm:
        units = self.units[form.at]
        price = self._price(None if form.owner == OBJECTIVE else np.array(form.owner))
        matrix = form.matrix * units[:, None] * (units * form.scale * price)
        return QuadraticForm(matrix, form.at, form.centre / units, 1.0, form.owner)

    def raw(self, status: str, y: Array, duals: Array, exponent: float | None = None) -> Raw:
        """``duals`` are the multipliers of the levels."""
        width = self.program.width
        return Raw(status, exponent, y[:width] * self.units[:width], duals * self.factors * self.unit)

    def guess(self, raw: Raw) -> Point:
        """A solver's point, with whatever has a slope above its gap put exactly on its bound."""
        assert raw.x is not None
        program = self.program
        point = completed(program, raw.x, raw.multipliers)
        slopes = Conditions(program, point).slopes
        reach = np.minimum(abs(slopes) * self.units / self.unit, SNAP_RADIUS) * self.units
        at_lower = (slopes > 0) & (point.values - program.lower < reach)
        at_upper = (slopes < 0) & (program.upper - point.values < reach)
        return snapped(program, point, at_lower, at_upper)


def _objective_unit(program: Program, units: Array, near: Point | None) -> float:
    """About how much the objective changes as one weight moves by its unit. A median keeps outliers out."""
    items = program.items
    costs = abs(program.own_costs * units[:items])
    costs = costs[costs != 0]
    middle = (len(costs) - 1) // 2
    unit = float(np.partition(costs, middle)[middle]) if len(costs) else 0.0
    if (curve := program.own_curve) is not None:
        bends = curve.bend_scales * curve.penalty.curvature(curve.levels(program.clipped(units)))
        unit = max(float(np.mean(bends * units[curve.at] ** 2)), COST_SHARE * unit)
    if program.part_curves or program.forms or program.part_costs.any():
        parts = replace(program, own_costs=0.0, own_curve=None)
        values = program.clipped(units) if near is None else near.values
        conditions = Conditions(parts, Point(values, np.zeros(len(program.rows.offsets))))
        extents = np.minimum(units, np.minimum(values - program.lower, program.upper - values))
        unit += conditions.worth(extents).item() / items
    return float(power_of_two(unit)) if 0 < unit < np.inf else 1.0
