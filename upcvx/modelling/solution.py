"""What solving a weight problem, or learning a model with it, returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.inputs import Array, Names
from upcvx.base.results import Result, Table
from upcvx.modelling.items import Items
from upcvx.solvers.certificate import Certificate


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


@dataclass(frozen=True, eq=False)
class Solution(Result):
    """Certified weights. ``solution[name]`` gives one of them.

    Attributes:
        weights: One per item.
        value: The objective, penalties included, in the user's units.
        solver: The route whose answer was accepted.
        certificate: The evidence for it.
        attempts: Every route tried, in order.
        shadow_prices: For each named part, and for the "sum" of the weights, the change in
            ``value`` per unit rise of its limit.
        names: The items' names, if they have any.
    """

    weights: Array
    value: float
    solver: str
    certificate: Certificate
    attempts: tuple[Attempt, ...]
    shadow_prices: dict[str, Any]
    names: Names | None

    def __getitem__(self, item: Hashable) -> float:
        return float(self.weights[Items(len(self.weights), self.names).position(item)])

    def __iter__(self) -> Any:
        return iter(self.weights)

    def table(self) -> Table:
        rows = [
            (name, f"{weight:.6f}")
            for name, weight in zip(self.names or range(len(self.weights)), self.weights, strict=True)
        ]
        notes = [f"value {self.value:.10g}; solver {self.solver}; certified: {self.certificate.summary()}"]
        notes += [
            str(attempt) for attempt in self.attempts if self.solver != "analytic" or len(self.attempts) > 1
        ]
        for name, price in self.shadow_prices.items():
            if name != "sum" and np.any(price):
                notes.append(
                    f"shadow price of {name}: "
                    f"{np.array2string(np.asarray(price), precision=6, threshold=12, max_line_width=999)}"
                )
        return Table("Weights", ("item", "weight"), rows, notes)


@dataclass(frozen=True, eq=False)
class Solutions(Result):
    """Certified weights for many rows of losses. ``solutions[name]`` gives one column.

    Each field has one entry per row. ``errors`` maps each row that failed to its message; such a
    row holds NaN, and its certificate is not ok.
    """

    weights: Array
    value: Array
    solver: tuple[str, ...]
    certificate: Certificate
    errors: dict[int, str]
    names: Names | None

    def __getitem__(self, item: Hashable) -> Array:
        return self.weights[:, Items(self.weights.shape[1], self.names).position(item)]

    def __iter__(self) -> Any:
        return iter(self.weights)

    def table(self) -> Table:
        header = ["row", *(self.names or range(self.weights.shape[1])), "value", "solver", "certified error"]
        fields = zip(self.weights.tolist(), self.value, self.solver, self.certificate.error, strict=True)
        rows = [
            [row, *(f"{weight:.6f}" for weight in weights), value, solver, f"{error:.1e}"]
            for row, (weights, value, solver, error) in enumerate(fields)
        ]
        notes = [
            f"worst {self.certificate.summary()}",
            *(f"row {row}: {text}" for row, text in self.errors.items()),
        ]
        return Table("Weights", header, rows, notes)


@dataclass(frozen=True, eq=False)
class JointResult(Result):
    """A model and its weights.

    Attributes:
        x: The model.
        weights: The weights at ``x``.
        coefficients: What multiplies each loss at ``x``, scaled to sum to 1.
        losses: The losses at ``x``.
        value: The objective, with the regularizer.
        history: The objective at the start and after each round.
        converged: Whether the run stopped because nothing moved any more.
        is_global: Whether the problem was recognised as convex. Otherwise the answer is local.
        stationarity: How far the last round moved the weights and the losses, without units.
        n_iter: The number of fits.
        names: The names of the losses, if they have any.
    """

    x: Any
    weights: Array
    coefficients: Array
    losses: Array
    value: float
    history: Array
    converged: bool
    is_global: bool
    stationarity: float
    n_iter: int
    names: Names | None

    def __post_init__(self) -> None:
        """``x`` is the user's to change, so it is not made read-only."""

    def table(self) -> Table:
        kind = (
            "Global optimum"
            if self.is_global
            else "Local solution"
            if self.converged
            else "Not converged (local search)"
        )
        rows = list(
            zip(
                self.names or range(len(self.losses)),
                self.losses,
                self.weights,
                self.coefficients,
                strict=True,
            )
        )
        note = f"value {self.value:.10g}; {self.n_iter} fits; stationarity {self.stationarity:.1e}"
        return Table(kind, ("item", "loss", "weight", "coefficient"), rows, [note])
