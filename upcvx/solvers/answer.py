"""What goes into a solve, and what comes out, in the units of the canonical form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.base.results import Result
from upcvx.solvers.certificate import Certificates

if TYPE_CHECKING:
    import cvxpy as cp

    from upcvx.solvers.program.program import Point, Program


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a program was solved, for its derivative and for the next solve."""

    program: "Program"
    point: "Point"
    unit: Array | float  # of the form's objective, per unit of the program's
    is_determined: bool  # whether the optimality conditions fix the weights


@dataclass(frozen=True, eq=False)
class Answer:
    """Weights with their evidence."""

    weights: Array  # (items, problems)
    multipliers: Array  # of the rows
    certificate: Certificates
    penalty: Array | float = 0.0  # the sum of the coupled penalties, in the user's units
    prices: Any = 0.0  # the costs that stand in for the coupled parts at these weights
    limit_prices: tuple[float, ...] = ()  # the objective's change per unit rise of each coupled limit
    typed_prices: tuple[Any, ...] = ()  # and per unit fall of each typed constraint's ``expr``
    typed_sides: tuple[tuple[Array, ...], ...] = ()  # the values of each typed constraint's arguments
    own_variables: "tuple[tuple[cp.Variable, Array], ...]" = ()  # the user's, with their values
    optimum: Optimum | None = None  # only with coupled parts


class Evaluated(NamedTuple):
    """The coupled parts at some weights."""

    penalty: float = 0.0
    breach: float = 0.0  # the largest of a limit, in units of weight
    size: float = 0.0  # of the terms behind ``penalty``


@dataclass(frozen=True, eq=False)
class Request:
    """How a single problem is to be solved."""

    solver: str | None = None
    fallback: bool = True
    tol: float = 1e-8
    options: Mapping[str, Any] = field(default_factory=dict)  # for the first route only
    watch: Watch = field(default_factory=Watch)
    start: Answer | Array | None = None  # the answer, or just the weights, of a nearby problem


@dataclass(frozen=True)
class Attempt(Result):
    """What one solver did.

    Attributes:
        solver: Its name in CVXPY, or "analytic".
        status: What the solver itself reported.
        accepted: Whether its answer, polished or not, was certified and used.
        raw_error: The largest error of its weights before any polish; NaN if that is unknown.
        polished: Whether its answer was refined before it was judged.
        exponent: The q that it was given. Without power cones (ECOS) that is a nearby fraction.
    """

    solver: str
    status: str
    accepted: bool = False
    raw_error: float = float("nan")
    polished: bool = False
    exponent: float | None = None

    def __str__(self) -> str:
        error = "" if np.isnan(self.raw_error) else f", raw error {self.raw_error:.1e}"
        exponent = f", exponent {self.exponent!r}" if self.solver.startswith("ECOS") and self.exponent else ""
        outcome = ("polished and " if self.polished else "") + ("accepted" if self.accepted else "rejected")
        return f"{self.solver}: {self.status}{exponent}{error}, {outcome}"
