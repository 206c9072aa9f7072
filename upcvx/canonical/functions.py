"""Convex functions of all the weights, held as arrays.

A function's `stacked` copy takes weights with a last axis of problems, and gives a result for each.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import EPS, SMALLEST_NORMAL, Array
from upcvx.base.means import power_of_log
from upcvx.canonical.hessian import Hessian, Matrix, Numbers, dot, gram
from upcvx.penalties.base import Penalty
from upcvx.penalties.power import Power

if TYPE_CHECKING:
    import cvxpy as cp

ALWAYS_GRAM = 64  # items, up to which a Newton step takes the whole Hessian in any case
MAX_GRAM = 300  # items; beyond, the Gram matrix of a tall matrix costs more than those of the free columns


@dataclass(frozen=True)
class Square(Power):
    """``x**2 / 2`` on the whole line."""

    q: float = 2.0

    @property
    def interval(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def value(self, levels: Array) -> Array:
        return levels * levels / 2

    def slope(self, levels: Array) -> Array:
        return levels

    def curvature(self, levels: Array) -> Array:
        return np.ones(levels.shape)

    def least_curvature(self, low: Array, high: Array) -> Array:
        return np.ones(low.shape)


@dataclass(frozen=True)
class Centred(Power):
    """A power plus ``tilt * x``, so that its slope is 0 at 1 and loses no digits as q nears 1."""

    @property
    def tilt(self) -> float:
        return -1 / (self.q - 1) if self.q != 1 else -1.0

    def value(self, levels: Array) -> Array:
        return levels * (self.slope(np.maximum(levels, SMALLEST_NORMAL)) - 1) / self.q

    def slope(self, levels: Array) -> Array:
        return power_of_log(np.log(levels), self.q - 1)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        return super().expression(levels) + self.tilt * levels


def tilt_of(penalty: Penalty) -> float:
    """The multiple of x that ``penalty`` adds to its plain power."""
    return penalty.tilt if isinstance(penalty, Centred) else 0.0


def _is(numbers: Numbers, number: float) -> bool:
    return isinstance(numbers, float) and numbers == number


def _shared(numbers: Array) -> Numbers:
    """One number if they are all the same, which spares each use of them a pass over the items."""
    return float(numbers[0]) if (numbers == numbers[0]).all() else numbers


def _column(numbers: Numbers) -> Array:
    return np.reshape(numbers, (-1, 1))


@dataclass(eq=False, slots=True)
class Expansion:
    """A term's derivatives at some weights."""

    gradient: Array
    size: Array  # of the numbers that were summed for each entry, which sets its rounding error
    hessian: Hessian


@dataclass(frozen=True, eq=False)
class SumOfPenalties(ABC):
    """``scales @ penalty(levels)``, where the levels are affine in the weights."""

    penalty: Penalty
    scales: Numbers

    @abstractmethod
    def levels(self, weights: Array) -> Array: ...

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.penalty, Square)

    def value(self, weights: Array) -> Any:
        return (self.scales * self.penalty.value(self.levels(weights))).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Itemwise(SumOfPenalties):
    """``scales @ penalty(gains * a + offsets)``."""

    gains: Numbers = 1.0
    offsets: Numbers = 0.0

    def levels(self, weights: Array) -> Array:
        levels = weights if _is(self.gains, 1.0) else self.gains * weights
        return levels if _is(self.offsets, 0.0) else levels + self.offsets

    @cached_property
    def _slope_scales(self) -> Numbers:
        return self.scales * self.gains

    @cached_property
    def _curvature_scales(self) -> Numbers:
        return self.scales * self.gains**2

    def gradient(self, weights: Array) -> Array:
        return self._slope_scales * self.penalty.slope(self.levels(weights))

    def diagonal(self, weights: Array) -> Array:
        return self._curvature_scales * self.penalty.curvature(self.levels(weights))

    def expand(self, weights: Array) -> Expansion:
        levels = self.levels(weights)
        gradient = self._slope_scales * self.penalty.slope(levels)
        diagonal = self._curvature_scales * self.penalty.curvature(levels)
        return Expansion(gradient, abs(gradient) + diagonal * weights, Hessian(diagonal))

    def least_hessian(self, low: Array, high: Array) -> Hessian:
        ends = self.levels(low), self.levels(high)
        least = self.penalty.least_curvature(np.minimum(*ends), np.maximum(*ends))
        return Hessian(self._curvature_scales * least)

    def scaled(self, factor: float) -> "Itemwise":
        return Itemwise(self.penalty, self.scales * factor, self.gains, self.offsets)

    def stacked(self) -> Self:
        return replace(
            self, scales=_column(self.scales), gains=_column(self.gains), offsets=_column(self.offsets)
        )


@dataclass(frozen=True, eq=False)
class Mixed(SumOfPenalties):
    """``scales @ penalty(matrix @ a + offsets)``."""

    matrix: Matrix
    offsets: Numbers = 0.0

    def levels(self, weights: Array) -> Array:
        return self.matrix @ weights + self.offsets

    @cached_property
    def _magnitudes(self) -> Matrix:
        return abs(self.matrix)

    @cached_property
    def fixed_hessian(self) -> Hessian | None:
        """Multiplied out once, where it is small and the same at all weights."""
        height, items = self.matrix.shape
        is_tall = isinstance(self.matrix, np.ndarray) and height >= items
        if not self.is_quadratic or items > (MAX_GRAM if is_tall else ALWAYS_GRAM):
            return None
        if isinstance(self.scales, float):
            return Hessian(blocks=((dense(self.matrix.T @ self.matrix), self.scales),))
        return Hessian(blocks=((gram(self.matrix, np.ones(height) * self.scales), 1.0),))

    def expand(self, weights: Array) -> Expansion:
        levels = self.levels(weights)
        slopes = self.scales * self.penalty.slope(levels)
        curvatures = self.scales * self.penalty.curvature(levels)
        size = self._magnitudes.T @ (abs(slopes) + curvatures * (self._magnitudes @ weights))
        if (least := self.penalty.interval[0]) > -math.inf:
            slopes = np.where((levels < least).any(axis=0), math.nan, slopes)
        hessian = self.fixed_hessian or Hessian(factors=((self.matrix, curvatures),))
        return Expansion(self.matrix.T @ slopes, size, hessian)

    def least_hessian(self, low: Array, high: Array) -> Hessian:
        if self.fixed_hessian is not None:
            return self.fixed_hessian
        middle = self.levels((low + high) / 2)
        reach = self._magnitudes @ (high - low) / 2
        least = self.penalty.least_curvature(
            np.maximum(middle - reach, self.penalty.interval[0]), middle + reach
        )
        return Hessian(factors=((self.matrix, self.scales * least),))

    def scaled(self, factor: float) -> "Mixed":
        return self._like(self.scales * factor, self.offsets, factor)

    def stacked(self) -> "Mixed":
        return self._like(_column(self.scales), _column(self.offsets), 1.0)

    def _like(self, scales: Numbers, offsets: Numbers, factor: float) -> "Mixed":
        """This term times ``factor``, which shares the work on the matrix."""
        term = Mixed(self.penalty, scales, self.matrix, offsets)
        vars(term)["_magnitudes"] = self._magnitudes
        vars(term)["fixed_hessian"] = self.fixed_hessian and Hessian(
            blocks=tuple((block, factor * scale) for block, scale in self.fixed_hessian.blocks)
        )
        return term

    def at_vertices(self, total: float) -> Array:
        """A quadratic term's value where each item in turn holds the ``total``, or its rounding if larger."""
        height, items = self.matrix.shape
        zeros = np.zeros(items)
        squares = Hessian.sum([(self.least_hessian(zeros, zeros), total**2 / 2)], (items,)).coupled_diagonal()
        offsets = np.zeros(height) + self.offsets
        priced = self.scales * offsets
        sizes = squares + priced @ offsets / 2
        return np.maximum(sizes + total * (priced @ self.matrix), height**0.5 * EPS * sizes)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``scale * a @ matrix @ a``, for a symmetric positive semidefinite matrix."""

    matrix: Matrix
    scale: float = 1.0

    @property
    def is_quadratic(self) -> bool:
        return True

    @cached_property
    def _roots(self) -> Array:
        """No entry exceeds the product of two of these."""
        return np.sqrt(abs(self.matrix.diagonal()))

    def value(self, weights: Array) -> Any:
        return self.scale * dot(weights, self.matrix @ weights)

    def expand(self, weights: Array) -> Expansion:
        return Expansion(
            gradient=2 * self.scale * (self.matrix @ weights),
            size=np.multiply.outer(self._roots, 2 * self.scale * (self._roots @ abs(weights))),
            hessian=self.least_hessian(weights, weights),
        )

    def least_hessian(self, low: Array, high: Array) -> Hessian:
        return Hessian(blocks=((self.matrix, 2 * self.scale),))

    def scaled(self, factor: float) -> "Quadratic":
        return Quadratic(self.matrix, self.scale * factor)

    def stacked(self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Kink:
    """``scales @ abs(a - centre)``."""

    centre: Array
    scales: Numbers

    def value(self, weights: Array) -> Any:
        return (self.scales * abs(weights - self.centre)).sum(axis=0)

    def scaled(self, factor: float) -> "Kink":
        return Kink(self.centre, self.scales * factor)

    def stacked(self) -> "Kink":
        return Kink(_column(self.centre), _column(self.scales))


Term = Itemwise | Mixed | Quadratic


@dataclass(frozen=True, eq=False)
class Function:
    """The sum of smooth ``terms``, of ``kinks``, and of ``linear @ a + constant``."""

    terms: tuple[Term, ...] = ()
    kinks: tuple[Kink, ...] = ()
    linear: Numbers = 0.0
    constant: float = 0.0

    def __add__(self, other: "Function") -> "Function":
        return Function(
            terms=self.terms + other.terms,
            kinks=self.kinks + other.kinks,
            linear=self.linear + other.linear,
            constant=self.constant + other.constant,
        )

    def scaled(self, factor: float) -> "Function":
        return Function(
            terms=tuple(term.scaled(factor) for term in self.terms),
            kinks=tuple(kink.scaled(factor) for kink in self.kinks),
            linear=self.linear * factor,
            constant=self.constant * factor,
        )

    def stacked(self) -> "Function":
        return Function(
            terms=tuple(term.stacked() for term in self.terms),
            kinks=tuple(kink.stacked() for kink in self.kinks),
            linear=_column(self.linear),
            constant=self.constant,
        )

    def curved_value(self, weights: Array) -> Any:
        """The value without the affine part."""
        return sum(term.value(weights) for term in self.terms + self.kinks)

    def value(self, weights: Array) -> Any:
        """A number for each problem."""
        return self.curved_value(weights) + (self.linear * weights).sum(axis=0) + self.constant


def smooth(penalty: Penalty, scales: Numbers, matrix: Matrix | None, offsets: Numbers) -> Function:
    """``scales @ penalty(matrix @ a + offsets)``, where a matrix of None is the identity."""
    if matrix is None:
        return Function((Itemwise(penalty, scales, offsets=offsets),))
    return Function((Mixed(penalty, scales, matrix, offsets),))


def least_squares(matrix: Matrix | None, target: Numbers, strength: float = 1.0) -> Function:
    """``strength * |matrix @ a - target|^2``, where a matrix of None is the identity."""
    return smooth(Square(), 2 * strength, matrix, -target)


def quadratic(matrix: Matrix, strength: float = 1.0) -> Function:
    """``strength * a @ matrix @ a``."""
    return Function((Quadratic(matrix, strength),))


def distance(centre: Array, cost: Numbers = 1.0) -> Function:
    """``sum(cost * abs(a - centre))``."""
    return Function(kinks=(Kink(centre, cost),))


def relative_entropy(base: Array) -> Function:
    """``sum(a * log(a / base))``. An item whose base is 0 must be held at 0 by its bounds."""
    scales = _shared(np.where(base > 0, base, 1.0))
    return Function((Itemwise(Power(1.0), scales=scales, gains=1 / scales),))


def chi_square(base: Array) -> Function:
    """``sum((a - base)**2 / base)``. An item whose base is 0 must be held at 0 by its bounds."""
    scales = 2 / _shared(np.where(base > 0, base, 1.0))
    return Function((Itemwise(Square(), scales=scales, offsets=-_shared(base)),))
