"""Convex parts that tie weights together: named ones as arrays, typed ones as CVXPY expressions."""

from dataclasses import dataclass
from typing import Any

from upcvx.canonical.functions import Function


@dataclass(frozen=True, eq=False)
class Limit:
    """``function(a) <= at_most``."""

    function: Function
    at_most: float


@dataclass(frozen=True, eq=False)
class Typed:
    """Convex parts that the user typed in CVXPY, on a variable of their own."""

    variable: Any = None
    constraints: tuple[Any, ...] = ()
    penalties: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Coupled:
    """The coupled parts of a single problem, in the user's units."""

    penalties: tuple[Function, ...] = ()
    limits: tuple[Limit, ...] = ()
    typed: Typed = Typed()
