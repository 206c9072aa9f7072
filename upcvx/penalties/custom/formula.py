"""Formulas in one variable: plain data that can be evaluated, enclosed and differentiated.

Coefficients and exponents are fractions, so collecting terms and differentiating round nothing.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, LARGEST, Array

if TYPE_CHECKING:
    import cvxpy as cp

Number: TypeAlias = Fraction | float
Range: TypeAlias = tuple[Array, Array]

SMALLEST = math.ulp(0.0)  # what an underflow can lose


class Formula(ABC):
    """A function of one level, applied entry by entry."""

    @abstractmethod
    def at(self, levels: Array) -> Array:
        """Its values. The result may be ``levels`` itself, so it must not be written to."""

    @abstractmethod
    def enclose(self, low: Array, high: Array) -> Range:
        """Bounds on its exact values between two levels, allowing for every rounding error."""

    @abstractmethod
    def derivative(self) -> "Formula":
        """Its derivative; at a kink, that of one side."""

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        """The same function in CVXPY, with exact exponents."""
        raise NotImplementedError(f"{type(self).__name__} occurs only in derivatives.")

    @property
    def parts(self) -> tuple["Formula", ...]:
        return tuple(value for value in vars(self).values() if isinstance(value, Formula))

    @property
    def nonnegative_parts(self) -> tuple["Formula", ...]:
        """The parts that must not be negative for it to be defined."""
        return ()

    def walk(self) -> Iterator["Formula"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __add__(self, other: "Formula | Number") -> "Formula":
        left = Sum.of(self)
        right = Sum.of(other)
        factors = dict(left.terms)
        for term, factor in right.terms:
            factors[term] = factors.get(term, Fraction(0)) + factor
        return _collected(left.constant + right.constant, factors)

    def __mul__(self, other: "Formula | Number") -> "Formula":
        left = Sum.of(self)
        right = Sum.of(other)
        if not isinstance(other, Formula) or not right.terms:
            factors = {term: factor * right.constant for term, factor in left.terms}
            return _collected(left.constant * right.constant, factors)
        if not left.terms:
            return right * left.constant
        return Product(self, other)

    def __neg__(self) -> "Formula":
        return self * -1

    def __sub__(self, other: "Formula | Number") -> "Formula":
        return self + -other


@dataclass(frozen=True)
class Level(Formula):
    """The variable itself."""

    def at(self, levels: Array) -> Array:
        return levels

    def enclose(self, low: Array, high: Array) -> Range:
        return low, high

    def derivative(self) -> Formula:
        return Sum.of(1)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        return levels

    def __str__(self) -> str:
        return "a"


@dataclass(frozen=True)
class Sum(Formula):
    """A constant plus multiples of distinct terms, none of which is a sum."""

    constant: Fraction
    terms: tuple[tuple[Formula, Fraction], ...] = ()

    @staticmethod
    def of(value: Formula | Number) -> "Sum":
        if isinstance(value, Sum):
            return value
        if isinstance(value, Formula):
            return Sum(Fraction(0), ((value, Fraction(1)),))
        return Sum(Fraction(value))

    @property
    def parts(self) -> tuple[Formula, ...]:
        return tuple(term for term, _ in self.terms)

    def __post_init__(self) -> None:
        if any(abs(number) > LARGEST for number in (self.constant, *dict(self.terms).values())):
            raise InputError("The penalty or a derivative of it holds a number beyond the range of floats.")

    @cached_property
    def _rounded_terms(self) -> list[tuple[Formula, float]]:
        return [(term, float(factor)) for term, factor in self.terms]

    def at(self, levels: Array) -> Array:
        total = np.full(np.shape(levels), float(self.constant))
        for term, factor in self._rounded_terms:
            if factor == 1:
                total += term.at(levels)
            elif factor == -1:
                total -= term.at(levels)
            else:
                total += factor * term.at(levels)
        return total

    def enclose(self, low: Array, high: Array) -> Range:
        # A term is rounded twice (its factor, the product), and at most once in each addition.
        rounding = (len(self.terms) + 2) * EPS / 2
        constant = np.full(np.shape(low), float(self.constant))
        least, most = widened(constant, constant, rounding)
        for term, factor in self._rounded_terms:
            ends = term.enclose(low, high)
            first, last = ends if factor > 0 else ends[::-1]
            first, last = widened(factor * first, factor * last, rounding)
            least = least + first
            most = most + last
        return least, most

    def derivative(self) -> Formula:
        total: Formula = Sum.of(0)
        for term, factor in self.terms:
            total += term.derivative() * factor
        return total

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        multiples = [
            term.expression(levels) if factor == 1 else factor * term.expression(levels)
            for term, factor in self._rounded_terms
        ]
        total = sum(multiples[1:], multiples[0]) if multiples else 0 * levels
        return total + float(self.constant) if self.constant else total

    def __str__(self) -> str:
        pieces = [_multiple(factor, term) for term, factor in self.terms]
        if self.constant or not pieces:
            leads = self.constant > 0 and all(factor < 0 for _, factor in self.terms)
            pieces.insert(0 if leads else len(pieces), written(self.constant))
        return " + ".join(pieces).replace(" + -", " - ")


@dataclass(frozen=True)
class Product(Formula):
    left: Formula
    right: Formula

    def at(self, levels: Array) -> Array:
        return self.left.at(levels) * self.right.at(levels)

    def enclose(self, low: Array, high: Array) -> Range:
        lefts = self.left.enclose(low, high)
        rights = self.right.enclose(low, high)
        # An infinite end stands for large finite values, whose product with 0 is 0.
        corners = [np.where((x == 0) | (y == 0), 0.0, x * y) for x in lefts for y in rights]
        return widened(np.min(corners, axis=0), np.max(corners, axis=0), EPS)

    def derivative(self) -> Formula:
        return self.left.derivative() * self.right + self.left * self.right.derivative()

    def __str__(self) -> str:
        return f"({self.left}) * ({self.right})"


@dataclass(frozen=True)
class Maximum(Formula):
    left: Formula
    right: Formula

    @property
    def is_absolute_value(self) -> bool:
        return self.left == -self.right

    def at(self, levels: Array) -> Array:
        return np.maximum(self.left.at(levels), self.right.at(levels))

    def enclose(self, low: Array, high: Array) -> Range:
        least, most = np.maximum(self.left.enclose(low, high), self.right.enclose(low, high))
        return least, most

    def derivative(self) -> Formula:
        return Branch(self.left - self.right, self.left.derivative(), self.right.derivative())

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        if self.is_absolute_value:
            return cp.abs(self.left.expression(levels))
        return cp.maximum(self.left.expression(levels), self.right.expression(levels))

    def __str__(self) -> str:
        return f"abs({self.left})" if self.is_absolute_value else f"maximum({self.left}, {self.right})"


@dataclass(frozen=True)
class Branch(Formula):
    """``above`` where ``test`` is at least 0, and ``below`` elsewhere."""

    test: Formula
    above: Formula
    below: Formula

    def at(self, levels: Array) -> Array:
        return np.where(self.test.at(levels) >= 0, self.above.at(levels), self.below.at(levels))

    def enclose(self, low: Array, high: Array) -> Range:
        test_least, test_most = self.test.enclose(low, high)
        above = self.above.enclose(low, high)
        below = self.below.enclose(low, high)
        either = (np.minimum(above[0], below[0]), np.maximum(above[1], below[1]))
        least, most = np.where(test_least > 0, above, np.where(test_most < 0, below, either))
        return least, most

    def derivative(self) -> Formula:
        return Branch(self.test, self.above.derivative(), self.below.derivative())


def widened(least: Array, most: Array, rounding: float | Array) -> Range:
    """Move each end outwards by a relative ``rounding``. An end that overflowed is at least very large."""
    least = np.minimum(least, LARGEST)
    most = np.maximum(most, -LARGEST)
    return least - (rounding * abs(least) + SMALLEST), most + (rounding * abs(most) + SMALLEST)


def written(number: Number) -> str:
    return repr(float(number)).removesuffix(".0")


def _multiple(factor: Fraction, term: Formula) -> str:
    if abs(factor) == 1:
        return str(term) if factor > 0 else f"-{term}"
    return f"{written(factor)} * {term}"


def _collected(constant: Fraction, factors: dict[Formula, Fraction]) -> Formula:
    """The sum in its one standard form, so that equal sums compare equal."""
    kept = [(term, factor) for term, factor in factors.items() if factor]
    if not constant and len(kept) == 1 and kept[0][1] == 1:
        return kept[0][0]
    return Sum(constant, tuple(sorted(kept, key=lambda pair: (len(repr(pair[0])), repr(pair[0])))))
