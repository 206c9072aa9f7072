"""The penalty that a convex formula describes."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, Array
from upcvx.penalties.base import Penalty
from upcvx.penalties.custom.atoms import Atom, Entr, Huber, Log, Raised
from upcvx.penalties.custom.formula import Formula, Level, Maximum, Range, Sum
from upcvx.penalties.custom.stacks import Norm
from upcvx.penalties.power import Power
from upcvx.penalties.roots.floats import last_where

if TYPE_CHECKING:
    import cvxpy as cp

END_SLACK = 4 * EPS  # a level a / w at an end of the interval may be rounded this far past it
FAR = 1e60  # a level that stands for infinity, as its inverse does for 0; a fifth power of it is finite


@dataclass(frozen=True)
class FormulaPenalty(Penalty):
    """phi is ``formula``, which must be convex where it is defined."""

    formula: Formula

    @cached_property
    def _slope(self) -> Formula:
        return self.formula.derivative()

    @cached_property
    def _curvature(self) -> Formula:
        return self._slope.derivative()

    @cached_property
    def interval(self) -> tuple[float, float]:
        parts = [part for node in self.formula.walk() for part in node.nonnegative_parts]
        with np.errstate(all="ignore"):
            ranges = [_where_nonnegative(part) for part in parts]
        low = max((first for first, _ in ranges), default=0.0)
        high = min((last for _, last in ranges), default=math.inf)
        return low, high

    @cached_property
    def is_regular(self) -> bool:
        terms = [term * factor for term, factor in Sum.of(self.formula).terms]
        return not _has_kink(self.formula) and any(map(self._is_strictly_convex, terms))

    def value(self, levels: Array) -> Array:
        low, high = self.interval
        outside = (levels < low * (1 - END_SLACK)) | (levels > high * (1 + END_SLACK))
        return np.where(outside, np.inf, self._evaluate(self.formula, levels))

    def slope(self, levels: Array) -> Array:
        return self._evaluate(self._slope, levels)

    def curvature(self, levels: Array) -> Array:
        return self._evaluate(self._curvature, levels)

    def slope_error(self, levels: Array) -> Array:
        slopes = self.slope(levels)
        with np.errstate(all="ignore"):
            least, most = self._slope.enclose(levels, levels)
            error = np.maximum(most - slopes, slopes - least)
        return np.where(np.isnan(error), np.inf, error)

    def least_curvature(self, low: Array, high: Array) -> Array:
        return np.fmax(self._curvature_range(low, high)[0], 0.0)

    def greatest_curvature(self, low: Array, high: Array) -> Array:
        return np.fmin(self._curvature_range(low, high)[1], np.inf)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        from upcvx.penalties.custom.reading import proved_expression

        return proved_expression(self.formula, levels)

    def _curvature_range(self, low: Array, high: Array) -> Range:
        low, high = np.broadcast_arrays(np.clip(low, *self.interval), np.clip(high, *self.interval))
        with np.errstate(all="ignore"):
            return self._curvature.enclose(low, high)

    def _evaluate(self, formula: Formula, levels: Array) -> Array:
        with np.errstate(all="ignore"):
            values = formula.at(np.asarray(levels, dtype=float))
            undefined = np.isnan(values)
            if undefined.any():  # 0 * inf or inf - inf, which has a limit from inside
                low, high = self.interval
                inside = np.clip(levels, low * (1 + EPS) + 1 / FAR, min(high * (1 - EPS), FAR))
                return np.where(undefined, formula.at(inside), values)
        return values

    def _is_strictly_convex(self, term: Formula) -> bool:
        """A convex analytic function is either affine or strictly convex, so one point tells which."""
        (atom,) = Sum.of(term).parts
        base = atom.argument if isinstance(atom, Raised) else None
        inner = base.left if isinstance(base, Maximum) and base.is_absolute_value else term
        if any(isinstance(node, Maximum | Huber) for node in inner.walk()):
            return False
        low, high = self.interval
        levels = np.linspace(low, min(high, low + 1), 9)[1:-1]
        with np.errstate(all="ignore"):
            least, _ = term.derivative().derivative().enclose(levels, levels)
        return bool((least > 0).any())


def curved_part(formula: Formula) -> Formula:
    """``formula`` without its constant and its multiple of the level."""
    whole = Sum.of(formula)
    return formula - whole.constant - Level() * dict(whole.terms).get(Level(), 0)


def scaled_penalty(formula: Formula) -> tuple[float, Penalty]:
    """A strength m and a penalty phi of moderate size, whose product is ``formula``.

    A lone power, entropy or logarithm becomes a `Power`. An affine formula has strength 0.
    """
    terms = Sum.of(curved_part(formula)).terms
    if not terms:
        return 0.0, Power(2.0)
    term, factor = max(terms, key=lambda pair: abs(pair[1]))
    if formula == term * factor and isinstance(term, Atom) and term.argument == Level():
        if isinstance(term, Raised):
            return float(factor * term.exponent * (term.exponent - 1)), Power(float(term.exponent))
        if isinstance(term, Entr | Log):
            return float(-factor), Power(1.0 if isinstance(term, Entr) else 0.0)
    strength = float(abs(factor))
    return strength, FormulaPenalty(formula * (1 / Fraction(strength)))


def _has_kink(formula: Formula) -> bool:
    """A power above 1 smooths the kink of ``abs`` or ``pos``, which lies at 0. Any other may remain."""
    if isinstance(formula, Raised) and formula.exponent > 1 and isinstance(formula.argument, Maximum):
        base = formula.argument
        if base.is_absolute_value or Sum.of(0) in base.parts:
            return any(map(_has_kink, base.parts))
    if isinstance(formula, Norm) and formula.may_vanish:
        return True
    return isinstance(formula, Maximum) or any(map(_has_kink, formula.parts))


def _where_nonnegative(part: Formula) -> tuple[float, float]:
    """The range of levels at which ``part`` is at least 0, with its ends to the last bit."""
    grid = np.union1d(np.linspace(0, 2, 2049), np.geomspace(1 / FAR, FAR, 2049))
    allowed = np.flatnonzero(part.at(grid) >= 0)
    if not len(allowed):
        return math.inf, 0.0
    first = allowed[0]
    last = allowed[-1]
    if last - first >= len(allowed):
        raise InputError(f"The penalty needs {part} >= 0, which holds on no single range. Use pos({part}).")
    low = 0.0
    high = math.inf
    if first > 0:
        low = float(last_where(lambda x: part.at(x) <= 0, grid[first - 1], grid[first]))
    if last < len(grid) - 1:
        high = float(last_where(lambda x: part.at(x) >= 0, grid[last], grid[last + 1]))
    return low, high
