"""A penalty as a function of one level: all that the general root finder asks of it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from upcvx.base.inputs import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Elementwise(ABC):
    """A convex function phi of one level ``x = a / w``. Each method acts entry by entry.

    At an end of `interval`, a method gives its limit from inside, which may be infinite.
    """

    @property
    @abstractmethod
    def interval(self) -> tuple[float, float]:
        """The ends of the range of levels on which phi is defined."""

    @property
    @abstractmethod
    def is_regular(self) -> bool:
        """Whether phi is differentiable and strictly convex, as the analytic route needs."""

    @abstractmethod
    def value(self, levels: Array) -> Array: ...

    @abstractmethod
    def slope(self, levels: Array) -> Array: ...

    @abstractmethod
    def curvature(self, levels: Array) -> Array: ...

    @abstractmethod
    def slope_error(self, levels: Array) -> Array:
        """A bound on the rounding error of `slope`."""

    @abstractmethod
    def least_curvature(self, low: Array, high: Array) -> Array:
        """A proved lower bound on `curvature` between two levels."""

    @abstractmethod
    def greatest_curvature(self, low: Array, high: Array) -> Array:
        """A proved upper bound on `curvature` between two levels; inf if none is known."""

    @abstractmethod
    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        """phi as a DCP expression, with exact exponents."""
