"""What learning a model with its weights returns."""

from dataclasses import dataclass
from typing import Any

from upcvx.base.inputs import Array, Names
from upcvx.base.results import Result, Table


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
