"""Convex functions of all the weights, held as arrays."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.means import power_of_log
from upcvx.canonical.hessian import Hessian, Matrix
from upcvx.penalties.base import Penalty
from upcvx.penalties.power import Power

if TYPE_CHECKING:
    import cvxpy as cp

Numbers = Array | float  # one for each entry, or one for all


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
        return np.ones_like(levels)

    def least_curvature(self, low: Array, high: Array) -> Array:
        return np.ones_like(low)


@dataclass(frozen=True)
class Centred(Power):
    """A power plus ``tilt * x``, so that its slope is 0 at 1 and loses no digits as q nears 1."""

    @property
    def tilt(self) -> float:
        return -1 / (self.q - 1) if self.q != 1 else -1.0

    def value(self, levels: Array) -> Array:
        return levels * (self.slope(np.maximum(levels, np.finfo(float).tiny)) - 1) / self.q

    def slope(self, levels: Array) -> Array:
        return power_of_log(np.log(levels), self.q - 1)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        return super().expression(levels) + self.tilt * levels


def tilt_of(penalty: Penalty) -> float:
    """The multiple of x that ``penalty`` adds to its plain power."""
    return penalty.tilt if isinstance(penalty, Centred) else 0.0


@dataclass(frozen=True, eq=False)
class Expansion:
    """A term's derivatives at some weights."""

    gradient: Array
    size: Array  # of the numbers that were summed for each entry, which sets its rounding error
    hessian: Hessian


@dataclass(frozen=True, eq=False)
class Itemwise:
    """``scales @ penalty(gains * a + offsets)``."""

    penalty: Penalty
    scales: Numbers
    gains: Numbers = 1.0
    offsets: Numbers = 0.0

    def levels(self, weights: Array) -> Array:
        return self.gains * weights + self.offsets

    def value(self, weights: Array) -> float:
        return float(np.sum(self.scales * self.penalty.value(self.levels(weights))))

    def gradient(self, weights: Array) -> Array:
        return self.scales * self.gains * self.penalty.slope(self.levels(weights))

    def diagonal(self, weights: Array) -> Array:
        return self.scales * self.gains**2 * self.penalty.curvature(self.levels(weights))

    def expand(self, weights: Array) -> Expansion:
        gradient = self.gradient(weights)
        diagonal = self.diagonal(weights)
        return Expansion(gradient, abs(gradient) + diagonal * weights, Hessian(diagonal))

    def least_hessian(self, low: Array, high: Array) -> Hessian:
        ends = self.levels(low), self.levels(high)
        least = self.penalty.least_curvature(np.minimum(*ends), np.maximum(*ends))
        return Hessian(self.scales * self.gains**2 * least)

    def scaled(self, factor: float) -> Self:
        return replace(self, scales=self.scales * factor)


@dataclass(frozen=True, eq=False)
class Mixed:
    """``scales @ penalty(matrix @ a + offsets)``."""

    penalty: Penalty
    scales: Numbers
    matrix: Matrix
    offsets: Numbers = 0.0

    def levels(self, weights: Array) -> Array:
        return self.matrix @ weights + self.offsets

    def value(self, weights: Array) -> float:
        return float(np.sum(self.scales * self.penalty.value(self.levels(weights))))

    def expand(self, weights: Array) -> Expansion:
        levels = self.levels(weights)
        slopes = self.scales * self.penalty.slope(levels)
        curvatures = self.scales * self.penalty.curvature(levels)
        magnitudes = abs(self.matrix)
        size = (abs(slopes) + curvatures * (magnitudes @ weights)) @ magnitudes
        if levels.min(initial=math.inf) < self.penalty.interval[0]:
            slopes = slopes * math.nan
        return Expansion(slopes @ self.matrix, size, Hessian(factors=((self.matrix, curvatures),)))

    def least_hessian(self, low: Array, high: Array) -> Hessian:
        middle = self.levels((low + high) / 2)
        reach = abs(self.matrix) @ (high - low) / 2
        least = self.penalty.least_curvature(
            np.maximum(middle - reach, self.penalty.interval[0]), middle + reach
        )
        return Hessian(factors=((self.matrix, self.scales * least),))

    def scaled(self, factor: float) -> Self:
        return replace(self, scales=self.scales * factor)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``scale * a @ matrix @ a``, for a symmetric positive semidefinite matrix."""

    matrix: Matrix
    scale: float = 1.0

    def value(self, weights: Array) -> float:
        return self.scale * float(weights @ (self.matrix @ weights))

    def expand(self, weights: Array) -> Expansion:
        roots = np.sqrt(abs(self.matrix.diagonal()))  # no entry exceeds the product of two of these
        return Expansion(
            gradient=2 * self.scale * (self.matrix @ weights),
            size=2 * self.scale * (roots @ abs(weights)) * roots,
            hessian=self.least_hessian(weights, weights),
        )

    def least_hessian(self, low: Array, high: Array) -> Hessian:
        return Hessian(blocks=((self.matrix, 2 * self.scale),))

    def scaled(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)


@dataclass(frozen=True, eq=False)
class Kink:
    """``scales @ abs(a - centre)``."""

    centre: Array
    scales: Numbers

    def value(self, weights: Array) -> float:
        return float(np.sum(self.scales * abs(weights - self.centre)))

    def scaled(self, factor: float) -> Self:
        return replace(self, scales=self.scales * factor)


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

    def curved_value(self, weights: Array) -> float:
        """The value without the affine part."""
        return sum(term.value(weights) for term in self.terms + self.kinks)

    def value(self, weights: Array) -> float:
        return self.curved_value(weights) + float(np.sum(self.linear * weights)) + self.constant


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
    base = np.where(base > 0, base, 1.0)
    return Function((Itemwise(Power(1.0), scales=base, gains=1 / base),))


def chi_square(base: Array) -> Function:
    """``sum((a - base)**2 / base)``. An item whose base is 0 must be held at 0 by its bounds."""
    scales = 2 / np.where(base > 0, base, 1.0)
    return Function((Itemwise(Square(), scales=scales, offsets=-base),))
