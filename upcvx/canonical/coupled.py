"""Convex parts that tie weights together: named ones as arrays, typed ones as CVXPY expressions."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from upcvx.canonical.functions import Function

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False)
class Limit:
    """``function(a) <= at_most``."""

    function: Function
    at_most: float


@dataclass(frozen=True, eq=False)
class Typed:
    """Convex parts that the user typed in CVXPY, on a variable of their own."""

    variable: "cp.Variable | None" = None
    constraints: "tuple[cp.Constraint, ...]" = ()
    penalties: "tuple[cp.Expression, ...]" = ()


@dataclass(frozen=True, eq=False)
class Coupled:
    """The coupled parts of a single problem, in the user's units."""

    penalties: tuple[Function, ...] = ()
    limits: tuple[Limit, ...] = ()
    typed: Typed = Typed()
    # What one solve leaves for the next. It may save time, and never decides an answer.
    memory: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memory": {}}
