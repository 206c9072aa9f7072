"""Convex functions of all the weights, held as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.base import Penalty
from upcvx.penalties.power import Power


@dataclass(frozen=True, eq=False)
class Smooth:
    """``scales @ penalty(gains * (matrix @ a) + offsets)``; a matrix of None stands for the identity."""

    penalty: Penalty
    scales: Any
    matrix: Any = None
    gains: Any = 1.0
    offsets: Any = 0.0

    def value(self, weights: Array) -> float:
        mapped = weights if self.matrix is None else self.matrix @ weights
        return float(np.sum(self.scales * self.penalty.value(self.gains * mapped + self.offsets)))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``a @ matrix @ a``, for a symmetric positive semidefinite matrix."""

    matrix: Any

    def value(self, weights: Array) -> float:
        return float(weights @ (self.matrix @ weights))


@dataclass(frozen=True, eq=False)
class Kink:
    """``scales @ abs(a - centre)``."""

    centre: Array
    scales: Any

    def value(self, weights: Array) -> float:
        return float(np.sum(self.scales * abs(weights - self.centre)))


@dataclass(frozen=True, eq=False)
class Function:
    """A sum of terms."""

    terms: tuple[Smooth | Quadratic | Kink, ...]

    def value(self, weights: Array) -> float:
        return sum(term.value(weights) for term in self.terms)


def least_squares(matrix: Any, target: Any, strength: float = 1.0) -> Function:
    """``strength * |matrix @ a - target|^2``. The matrix is dense, CSR, or None for the identity."""
    return Function((Smooth(Power(2), scales=2 * strength, matrix=matrix, offsets=-target),))


def quadratic(matrix: Any, strength: float = 1.0) -> Function:
    """``strength * a @ matrix @ a``. The matrix is dense or CSR."""
    return Function((Quadratic(strength * matrix),))


def distance(centre: Array, cost: Any = 1.0) -> Function:
    """``sum(cost * abs(a - centre))``."""
    return Function((Kink(centre, cost),))


def relative_entropy(base: Array) -> Function:
    """``sum(a * log(a / base))``. An item whose base is 0 must be held at 0 by its bounds."""
    base = np.where(base > 0, base, 1.0)
    return Function((Smooth(Power(1), scales=base, gains=1 / base),))


def chi_square(base: Array) -> Function:
    """``sum((a - base)**2 / base)``. An item whose base is 0 must be held at 0 by its bounds."""
    scales = 2 / np.where(base > 0, base, 1.0)
    return Function((Smooth(Power(2), scales=scales, offsets=-base),))
