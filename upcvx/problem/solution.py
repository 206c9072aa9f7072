"""What solving a weight problem returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.inputs import Array, Names
from upcvx.base.labels import Axis
from upcvx.base.results import Result, Table
from upcvx.solvers.answer import Attempt
from upcvx.solvers.certificates.certificate import Certificate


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
        return float(self.weights[Axis("item", len(self.weights), self.names).position(item)])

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
        return self.weights[:, Axis("item", self.weights.shape[1], self.names).position(item)]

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
