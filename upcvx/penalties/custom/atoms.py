"""CVXPY's elementwise atoms, as formulas."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.custom.formula import Formula, Level, Maximum, Range, Sum, widened, written

if TYPE_CHECKING:
    import cvxpy as cp

# NumPy's exp, log and power are within 4 units in the last place; an atom adds at most three operations.
ATOM_ROUNDING = 6 * EPS
LARGEST_LOG = 745.0  # of the size of any float


@dataclass(frozen=True)
class Atom(Formula):
    """A function of ``argument`` that is monotone on each side of its ``turning_point``."""

    argument: Formula

    name: ClassVar[str]  # in CVXPY
    turning_point: ClassVar[float] = 0.0

    @property
    def needs_nonnegative(self) -> bool:
        """Whether `function` has no value below 0."""
        return False

    @abstractmethod
    def function(self, x: Array) -> Array: ...

    @abstractmethod
    def outer_derivative(self) -> Formula:
        """The derivative of `function`, at the argument."""

    def rounding(self, x: Array) -> float | Array:
        """The relative rounding error of `function`."""
        return ATOM_ROUNDING

    @property
    def nonnegative_parts(self) -> tuple[Formula, ...]:
        return (self.argument,) if self.needs_nonnegative else ()

    def at(self, levels: Array) -> Array:
        return self.function(self._defined(self.argument.at(levels)))

    def enclose(self, low: Array, high: Array) -> Range:
        first, last = map(self._defined, self.argument.enclose(low, high))
        points = np.array([first, last, np.clip(self.turning_point, first, last)])
        values = self.function(points)
        least, most = widened(values, values, self.rounding(points))
        return least.min(axis=0), most.max(axis=0)

    def derivative(self) -> Formula:
        return self.outer_derivative() * self.argument.derivative()

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return getattr(cp, self.name)(self.argument.expression(levels))

    def __str__(self) -> str:
        return f"{self.name}({self.argument})"

    def _defined(self, x: Array) -> Array:
        """Rounding can leave an argument just below 0 at an end of the interval."""
        if self.needs_nonnegative and np.min(x, initial=0.0) < 0:
            return np.maximum(x, 0.0)
        return x


@dataclass(frozen=True)
class Raised(Atom):
    """A power. Whole positive exponents take a base of either sign."""

    exponent: Fraction

    @property
    def needs_nonnegative(self) -> bool:
        return self.exponent < 0 or self.exponent.denominator > 1

    @property
    def is_odd(self) -> bool:
        return self.exponent > 0 and self.exponent % 2 == 1

    @property
    def nonnegative_parts(self) -> tuple[Formula, ...]:
        """An odd power is convex only where its base is not negative."""
        return (self.argument,) if self.needs_nonnegative or self.is_odd else ()

    def function(self, x: Array) -> Array:
        return 1 / x if self.exponent == -1 else x ** float(self.exponent)

    def rounding(self, x: Array) -> float | Array:
        # The exponent of a derivative may not be a float.
        exponent_error = float(abs(Fraction(float(self.exponent)) - self.exponent))
        return ATOM_ROUNDING + 2 * exponent_error * np.minimum(abs(np.log(abs(x))), LARGEST_LOG)

    def outer_derivative(self) -> Formula:
        return raised(self.argument, self.exponent - 1) * self.exponent

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        base = self.argument.expression(levels)
        if self.exponent == 2:
            return cp.square(base)
        if self.exponent > 0 and self.exponent % 2 == 0:
            base = cp.abs(base)
        return cp.power(base, float(self.exponent), approx=False)

    def __str__(self) -> str:
        base = "a" if self.argument == Level() else f"({self.argument})"
        return f"{base}**{written(self.exponent)}"


def raised(base: Formula, exponent: Fraction) -> Formula:
    if exponent == 0:
        return Sum.of(1)
    return base if exponent == 1 else Raised(base, exponent)


class Exp(Atom):
    name = "exp"

    def function(self, x: Array) -> Array:
        return np.exp(x)

    def outer_derivative(self) -> Formula:
        return self


class Log(Atom):
    name = "log"
    needs_nonnegative = True

    def function(self, x: Array) -> Array:
        return np.log(x)

    def outer_derivative(self) -> Formula:
        return Raised(self.argument, Fraction(-1))


class Entr(Atom):
    """``-x * log(x)``."""

    name = "entr"
    needs_nonnegative = True
    turning_point = 1 / math.e

    def function(self, x: Array) -> Array:
        return np.where(x == 0, 0.0, -x * np.log(x))

    def outer_derivative(self) -> Formula:
        return -Log(self.argument) - 1


class XExp(Atom):
    """``x * exp(x)``, which CVXPY defines for x >= 0."""

    name = "xexp"
    needs_nonnegative = True

    def function(self, x: Array) -> Array:
        return x * np.exp(x)

    def outer_derivative(self) -> Formula:
        return self + Exp(self.argument)


class Logistic(Atom):
    """``log(1 + exp(x))``."""

    name = "logistic"

    def function(self, x: Array) -> Array:
        return np.logaddexp(0.0, x)

    def outer_derivative(self) -> Formula:
        return Sigmoid(self.argument)


class Sigmoid(Atom):
    """``1 / (1 + exp(-x))``, which occurs only in derivatives."""

    name = "sigmoid"

    def function(self, x: Array) -> Array:
        return np.exp(np.minimum(x, 0.0)) / (1 + np.exp(-abs(x)))

    def outer_derivative(self) -> Formula:
        return self * Sigmoid(-self.argument)


@dataclass(frozen=True)
class Huber(Atom):
    """``x**2`` up to ``threshold`` in size, and linear beyond it."""

    threshold: float

    def function(self, x: Array) -> Array:
        inner = np.minimum(abs(x), self.threshold)
        return inner * (2 * abs(x) - inner)

    def outer_derivative(self) -> Formula:
        limit = Sum.of(-self.threshold)
        return Maximum(-Maximum(self.argument, limit), limit) * -2

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.huber(self.argument.expression(levels), self.threshold)

    def __str__(self) -> str:
        return f"huber({self.argument}, {written(self.threshold)})"


@dataclass(frozen=True)
class RelativeEntropy(Formula):
    """``x * log(x / y)``, where both vary with the level."""

    x: Formula
    y: Formula

    @property
    def nonnegative_parts(self) -> tuple[Formula, ...]:
        return self.x, self.y

    def at(self, levels: Array) -> Array:
        x = np.maximum(self.x.at(levels), 0.0)
        return np.where(x == 0, 0.0, x * np.log(x / np.maximum(self.y.at(levels), 0.0)))

    def enclose(self, low: Array, high: Array) -> Range:
        return (self.x * self._log_ratio()).enclose(low, high)

    def derivative(self) -> Formula:
        ratio = self.x * Raised(self.y, Fraction(-1))
        return (self._log_ratio() + 1) * self.x.derivative() - ratio * self.y.derivative()

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.rel_entr(self.x.expression(levels), self.y.expression(levels))

    def __str__(self) -> str:
        return f"rel_entr({self.x}, {self.y})"

    def _log_ratio(self) -> Formula:
        return Log(self.x) - Log(self.y)
