"""What learning a model with its weights returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from upcvx.base.frames import pandas_of, stacked
from upcvx.base.inputs import Array, Names
from upcvx.base.results import LazyRows, Result, Table
from upcvx.learning.point import Point
from upcvx.learning.rounds import Rounds

if TYPE_CHECKING:
    import pandas as pd

X = TypeVar("X")


@dataclass(frozen=True, eq=False)
class JointResult(Result, Generic[X]):
    """A model and its weights.

    Attributes:
        x: The model.
        weights: The weights at ``x``, in the shape of the losses. For the worst case they are those that
            balance there: ``x`` is also the best fit to them.
        coefficients: What multiplies each loss at ``x``, scaled to sum to 1. For a matrix of
            losses they are as ``fit`` gets them.
        losses: The losses at ``x``.
        value: The objective, with the regularizer.
        history: The objective at the start and after each round.
        converged: Whether the run stopped because nothing moved any more.
        is_global: Whether the problem was recognised as convex, or a worst case's ``gap`` has closed.
            Otherwise the answer is local.
        stationarity: How far the last round moved the weights and the losses, without units. For the
            worst case it is the ``gap`` relative to the weighted losses.
        n_iter: The number of fits.
        names: The names of the losses, if they have any.
        row_names: The labels of the rows of a matrix of losses, if they have any.
        gap: For the worst case, ``value`` less the lower bound that a fit to ``weights`` gives; else inf.
    """

    x: X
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
    row_names: Names | None = None
    gap: float = np.inf

    def __post_init__(self) -> None:
        """``x`` is the user's to change, so it is not made read-only."""

    @staticmethod
    def of(rounds: Rounds[Point]) -> "JointResult[Any]":
        """The result of a run."""
        point = rounds.state
        rows = point.layout.rows
        coefficients = point.coefficients
        if rows is None and coefficients.any():
            coefficients = coefficients / coefficients.sum()
        return JointResult(
            x=point.x,
            weights=point.weights,
            coefficients=coefficients,
            losses=point.losses,
            value=rounds.history[-1],
            history=np.array(rounds.history),
            converged=rounds.converged,
            is_global=rounds.converged and point.gap < np.inf,
            stationarity=rounds.movement,
            n_iter=rounds.n_iter,
            names=point.layout.items.names,
            row_names=None if rows is None else rows.names,
            gap=point.gap,
        )

    def to_series(self) -> "pd.Series":
        """The weights, labelled by item; for a matrix of losses, by row and item."""
        if self.weights.ndim == 2:
            return stacked(self.weights, self.row_names, self.names, "weight")
        return pandas_of(self.weights, self.names, name="weight")

    def to_frame(self) -> "pd.DataFrame":
        """The weights, with a row for each weight problem and a column for each item."""
        return pandas_of(np.atleast_2d(self.weights), self.row_names, self.names)

    def table(self) -> Table:
        items = self.names or range(self.losses.shape[-1])
        rows = self.row_names or range(len(self.losses))

        def of_item(index: int) -> tuple[object, ...]:
            return items[index], self.losses[index], self.weights[index], self.coefficients[index]

        def of_row(index: int) -> tuple[object, ...]:
            return rows[index], *self.weights[index]

        evidence = f"gap {self.gap:.1e}" if self.gap < np.inf else f"stationarity {self.stationarity:.1e}"
        notes = [f"value {self.value:.10g}; {self.n_iter} fits; {evidence}"]
        if self.losses.ndim == 1:
            header = ("item", "loss", "weight", "coefficient")
            return Table(self._title(), header, LazyRows(len(items), of_item), notes)
        return Table(self._title(), ("row", *items), LazyRows(len(rows), of_row), notes)

    def _title(self) -> str:
        if self.is_global:
            return "Global optimum"
        return "Local solution" if self.converged else "Not converged"
