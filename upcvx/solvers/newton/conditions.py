"""The optimality conditions of a program at a point: each variable's slope, and each row's residual."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Numbers, added, combined, over_sides, summed, times
from upcvx.solvers.newton.jacobian import pattern_of
from upcvx.solvers.program.program import OBJECTIVE, Curve, Point, Program, QuadraticForm


@dataclass(eq=False, slots=True)
class CurveAt:
    """A curve's derivatives, before they are multiplied by its ``price``: the multiplier of its owner."""

    curve: Curve
    levels: Array
    price: Numbers
    slopes: Array
    bends: Array
    values: Array | None  # if it has an owner or divisors


@dataclass(eq=False, slots=True)
class FormAt:
    """Likewise for a quadratic form."""

    form: QuadraticForm
    distances: Array
    price: Numbers
    slopes: Array


class Conditions:
    """The slopes are those of the Lagrangian, without the bounds. A perspective's side has its over t."""

    def __init__(self, program: Program, point: Point) -> None:
        self.program = program
        self.point = point
        values, multipliers = point.values, point.multipliers
        table, width = program.rows, program.width
        x = values[..., :width]
        self.term_slopes = program.costs.copy()  # all but what comes through the rows' Jacobian
        self.bends = np.zeros(values.shape)
        self.levels = table.levels(x)
        self.divisors = table.divisor_values(x)
        self.prices = _prices(multipliers) if program.has_owners else None
        self.tangents = None  # how fast each side adds to the level of its owner
        sides = program.sides(values)
        if table.rates is not None:
            self.tangents = table.rates + np.zeros(sides.shape)
            program.sides(self.term_slopes)[...] += table.rates * self.price_of(table.owners)[..., None, :]
            self._add_to_owners(table.owners, over_sides(table.rates * sides))
        self.amounts = over_sides(table.signs * sides)
        varying = [-self.amounts[..., table.divided]]
        self.curves = [self._add_curve(curve, varying) for curve in program.curves]
        self.forms = [self._add_form(form, varying) for form in program.forms]

        self.pattern = pattern_of(program)
        self.data = self.pattern.filled(varying)
        self.jacobian = table.matrix if self.data is self.pattern.data else self.pattern.matrix(self.data)
        self.residuals = self.levels - self.divisors * self.amounts
        self.slopes = self.term_slopes.copy()
        self.slopes[..., :width] += combined(multipliers[..., : table.mixed], self.jacobian)
        if len(table.picks):
            self.slopes[..., :width] += table.of_picks(multipliers)
        program.sides(self.slopes)[...] -= table.signs * multipliers[..., None, :]

    def price_of(self, owners: Array) -> Array:
        assert self.prices is not None
        return self.prices.take(owners, axis=-1)

    def _add_to_owners(self, owners: Array, values: Array) -> None:
        count = self.levels.shape[-1]
        self.levels += summed(owners % (count + 1), values, count + 1)[..., :count]

    def _add_curve(self, curve: Curve, varying: list[Array]) -> CurveAt:
        levels = curve.levels(self.point.values)
        slopes = curve.slope_scales * curve.penalty.slope(levels)
        bends = curve.bend_scales * curve.penalty.curvature(levels)
        if curve.owners is None and curve.divisors is None:
            self.term_slopes[..., curve.at] += slopes
            self.bends[..., curve.at] += bends
            return CurveAt(curve, levels, 1.0, slopes, bends, None)
        price = 1.0 if curve.owners is None else self.price_of(curve.owners)
        values = curve.scales * curve.penalty.value(levels)
        self.bends[..., curve.at] += price * bends
        if curve.is_on_sides:
            self.term_slopes[..., curve.at] += price * slopes
        if curve.owners is None:
            assert curve.divisors is not None
            self.term_slopes[..., : self.program.width] += summed(curve.divisors, values, self.program.width)
        elif curve.divisors is None:
            self._add_to_owners(curve.owners, values)
        else:
            self._add_to_owners(curve.owners, self.point.values[..., curve.divisors] * values)
            varying.append(values)
        if not curve.is_on_sides:
            varying.append(slopes)
        elif curve.owners is not None and self.tangents is not None:
            self.tangents[(..., *self.program.slot_of(curve))] += slopes
        return CurveAt(curve, levels, price, slopes, bends, values)

    def _add_form(self, form: QuadraticForm, varying: list[Array]) -> FormAt:
        distances = self.point.values[..., form.at] - form.centre
        slopes = times(form.matrix, distances) * (2 * form.scale)
        if form.owner == OBJECTIVE:
            self.term_slopes[..., form.at] += slopes
            return FormAt(form, distances, 1.0, slopes)
        self.levels[..., form.owner] += np.vecdot(distances, slopes) / 2
        varying.append(slopes)
        return FormAt(form, distances, self.price_of(np.full(1, form.owner)), slopes)

    def all_bends(self) -> Array:
        """Each variable's own curvature, with that of the quadratic forms."""
        if not self.forms:
            return self.bends
        bends = self.bends.copy()
        for at in self.forms:
            bends[..., at.form.at] += 2 * at.form.scale * at.price * at.form.matrix.diagonal()
        return bends

    def worth(self, extents: Array) -> Array:
        """About how much the priced terms change as each variable moves by its extent."""
        return added(self.weighted(extents) * (abs(self.term_slopes) + self.all_bends() * extents))

    def weighted(self, by_variable: Array) -> Array:
        """With each side's entry times its t, which its slope lacks."""
        if isinstance(self.divisors, float):
            return by_variable
        weighted = by_variable + np.zeros(self.slopes.shape)
        self.program.sides(weighted)[...] *= self.divisors[..., None, :]
        return weighted


def _prices(multipliers: Array) -> Array:
    """What each owner pays for its terms. Below 0 that would make them concave."""
    prices = np.ones((*multipliers.shape[:-1], multipliers.shape[-1] + 1))
    np.maximum(multipliers, 0.0, out=prices[..., :-1])
    return prices
