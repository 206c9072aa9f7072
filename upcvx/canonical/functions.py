"""The named convex functions of all the weights, held as arrays."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix, Numbers, times
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.power import Power
from upcvx.penalties.terms import SQUARE


@dataclass(frozen=True, eq=False)
class Term:
    """``scales @ penalty(gains * (matrix @ a) + offsets) + constant``.

    A matrix of None is the identity, and a penalty of None the absolute value.
    """

    penalty: Elementwise | None
    scales: Numbers
    matrix: Matrix | None = None
    gains: Numbers = 1.0
    offsets: Numbers = 0.0
    constant: float = 0.0

    def value(self, weights: Array) -> Array:
        """For a vector of weights, or for each row of a matrix."""
        levels = self._levels(weights)
        values = abs(levels) if self.penalty is None else self.penalty.value(levels)
        return (self.scales * values).sum(axis=-1) + self.constant

    def size(self, weights: Array) -> Array:
        """How far the value would move if each number in it changed by all of itself, to first order."""
        levels = self._levels(weights)
        slopes = 1.0 if self.penalty is None else np.nan_to_num(abs(self.penalty.slope(levels)), posinf=0.0)
        mixed = weights if self.matrix is None else times(abs(self.matrix), weights)
        return (self.scales * slopes * (abs(self.gains * mixed) + np.abs(self.offsets))).sum(axis=-1)

    def _levels(self, weights: Array) -> Array:
        return self.gains * (weights if self.matrix is None else times(self.matrix, weights)) + self.offsets


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``scale * a @ matrix @ a + linear @ a``, for a symmetric positive semidefinite matrix."""

    matrix: Matrix
    scale: float = 1.0
    linear: Array | None = None

    def value(self, weights: Array) -> Array:
        slopes = self.scale * times(self.matrix, weights)
        return np.vecdot(weights, slopes if self.linear is None else slopes + self.linear)

    def size(self, weights: Array) -> Array:
        return 2 * self.scale * np.vecdot(weights, times(abs(self.matrix), weights))


Function = Term | Quadratic


def least_squares(matrix: Matrix | None, target: Numbers, strength: float = 1.0) -> Function:
    """``strength * |matrix @ a - target|^2``, where a matrix of None is the identity."""
    return Term(SQUARE, 2 * strength, matrix, offsets=-target)


def quadratic(matrix: Matrix, strength: float = 1.0) -> Quadratic:
    """``strength * a @ matrix @ a``."""
    return Quadratic(matrix, strength)


def distance(centre: Array, cost: Numbers = 1.0) -> Term:
    """``sum(cost * abs(a - centre))``."""
    return Term(None, cost, offsets=-centre)


def relative_entropy(base: Array) -> Function:
    """``sum(a * log(a / base))``. An item whose base is 0 must be held at 0 by its bounds."""
    scales = np.where(base > 0, base, 1.0)
    return Term(Power(1.0), scales, gains=1 / scales)


def chi_square(base: Array) -> Function:
    """``sum((a - base)**2 / base)``. An item whose base is 0 must be held at 0 by its bounds."""
    return Term(SQUARE, 2 / np.where(base > 0, base, 1.0), offsets=-base)
