"""CVXPY's smooth reductions over a stack of formulas, such as ``norm(vstack([a, ones]), axis=0)``."""

from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from typing import TYPE_CHECKING, ClassVar

from upcvx.base.inputs import Array
from upcvx.penalties.custom.atoms import Logistic, Raised
from upcvx.penalties.custom.formula import Branch, Formula, Range, Sum

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class Stack(Formula):
    """It computes with a formula that DCP could not prove convex, and gives CVXPY the reduction itself."""

    rows: tuple[Formula, ...]

    name: ClassVar[str]  # in CVXPY

    @property
    @abstractmethod
    def spelt_out(self) -> Formula: ...

    @property
    def parts(self) -> tuple[Formula, ...]:
        return self.rows

    def at(self, levels: Array) -> Array:
        return self.spelt_out.at(levels)

    def enclose(self, low: Array, high: Array) -> Range:
        return self.spelt_out.enclose(low, high)

    def derivative(self) -> Formula:
        return self.spelt_out.derivative()

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        stack = cp.vstack([cp.vec(row.expression(levels), order="F") for row in self.rows])
        return cp.reshape(getattr(cp, self.name)(stack, axis=0), levels.shape, order="F")

    def __str__(self) -> str:
        return f"{self.name}(vstack([{', '.join(map(str, self.rows))}]), axis=0)"


class Norm(Stack):
    """The root of the sum of the squares."""

    name = "norm2"

    @property
    def may_vanish(self) -> bool:
        """Whether no constant row keeps it from 0, where it would have a kink."""
        return not any(row.constant and not row.terms for row in map(Sum.of, self.rows))

    @cached_property
    def spelt_out(self) -> Formula:
        return Raised(self._squares, Fraction(1, 2))

    def derivative(self) -> Formula:
        slope = super().derivative()
        return Branch(-self._squares, Sum.of(0), slope) if self.may_vanish else slope

    @property
    def _squares(self) -> Formula:
        squares = (Raised(row, Fraction(2)) if Sum.of(row).terms else row * row for row in self.rows)
        return reduce(Formula.__add__, squares)


class LogSumExp(Stack):
    name = "log_sum_exp"

    @cached_property
    def spelt_out(self) -> Formula:
        return reduce(lambda total, row: total + Logistic(row - total), self.rows)
