"""Convex parts that tie weights together: named ones as arrays, typed ones as CVXPY expressions."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.functions import Function
from upcvx.canonical.hessian import Matrix


@dataclass(frozen=True, eq=False)
class Limit:
    """``function(a) <= at_most``."""

    function: Function
    at_most: float


@dataclass(frozen=True, eq=False)
class Block:
    """``matrix @ a + curve(a) <= limits``, or ``==``. A block with a curve has one row."""

    matrix: Matrix
    limits: Array
    equal: bool = False
    curve: Function | None = None
    rate: float = 1.0  # the rise of ``limits`` per unit rise of the limit that the user wrote

    @classmethod
    def of(cls, function: Function, at_most: float, items: int, rate: float = 1.0) -> "Block":
        linear = np.zeros((1, items)) + function.linear
        curve = Function(function.terms, function.kinks)
        return cls(linear, np.array([at_most - function.constant]), curve=curve, rate=rate)

    def with_curve(self, function: Function) -> "Block":
        """This row with ``function`` in place of its curve."""
        if function is self.curve:
            return self
        whole = replace(function, linear=function.linear + self.matrix[0])
        return Block.of(whole, self.limits[0], self.matrix.shape[1], self.rate)

    def excess(self, weights: Array) -> Array:
        curved = 0.0 if self.curve is None else self.curve.value(weights)
        return self.matrix @ weights + curved - self.limits


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a block went: its rows in the program, each of which is one of its own times a factor."""

    rows: Array
    factors: Array
    rate: float = 1.0  # as in `Block`

    @property
    def rates(self) -> Array:
        """The rise of each row's limit per unit rise of the limit that the user wrote."""
        return self.rate * self.factors


@dataclass(frozen=True, eq=False)
class Typed:
    """Convex parts that the user typed in CVXPY, on a variable of their own."""

    variable: Any = None
    constraints: tuple[Any, ...] = ()
    penalties: tuple[Any, ...] = ()
    # What one solve leaves for the next: the parts as arrays, and the last answer.
    memory: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memory": {}}


@dataclass(frozen=True, eq=False)
class Coupled:
    """The coupled parts of a single problem, in the user's units."""

    penalties: tuple[Function, ...] = ()
    limits: tuple[Limit, ...] = ()
    typed: Typed = Typed()
