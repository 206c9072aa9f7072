"""The penalty whose curvature is ``x**(q - 2)``."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.base import Penalty

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class Power(Penalty):
    """``x**q / (q * (q - 1))``; ``x * log(x)`` at q = 1, and ``-log(x)`` at q = 0."""

    q: float

    @property
    def interval(self) -> tuple[float, float]:
        return 0.0, math.inf

    @property
    def is_regular(self) -> bool:
        return True

    def value(self, levels: Array) -> Array:
        if self.q == 0:
            return -np.log(levels)
        if self.q == 1:
            return np.where(levels > 0, levels * np.log(levels), 0.0)
        return levels**self.q / (self.q * (self.q - 1))

    def slope(self, levels: Array) -> Array:
        if self.q == 1:
            return np.log(levels) + 1
        return levels ** (self.q - 1) / (self.q - 1)

    def curvature(self, levels: Array) -> Array:
        return levels ** (self.q - 2)

    def slope_error(self, levels: Array) -> Array:
        return 4 * EPS * (abs(self.slope(levels)) + levels ** (self.q - 1))

    def least_curvature(self, low: Array, high: Array) -> Array:
        return self.curvature(low if self.q > 2 else high)

    def greatest_curvature(self, low: Array, high: Array) -> Array:
        return self.curvature(high if self.q > 2 else low)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        if self.q == 0:
            return -cp.log(levels)
        if self.q == 1:
            return -cp.entr(levels)
        # CVXPY's default rounds q to a fraction; 2 stays exact, and keeps the problem quadratic.
        return cp.power(levels, self.q, approx=self.q == 2) / (self.q * (self.q - 1))
