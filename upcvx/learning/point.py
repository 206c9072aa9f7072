"""The state of an alternation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import SMALLEST_NORMAL, Array, Names, check_shape, floats, item_names
from upcvx.base.labels import Axis, labels_of

NAME = "losses(x)"
VANISHED = 1e-6  # of the largest loss; the jitter of a loss below it does not count as a change
SAME_MODEL = 1e-14  # a relative change of x that only rounding explains


@dataclass(frozen=True, eq=False)
class Layout:
    """The items, and the rows of a matrix of losses. They stay the same from round to round."""

    items: Axis
    rows: Axis | None = None

    @classmethod
    def of(cls, losses: object, names: Names | None = None) -> Self:
        """The layout of the first ``losses`` of a run, with the items in the order of ``names``."""
        shape = floats(losses, NAME).shape
        check_shape(shape, -1, NAME)
        if len(shape) > 2 or 0 in shape:
            raise InputError(f"{NAME} must be a vector, or a matrix with a problem in each row; got {shape}.")
        names = names or item_names(losses)
        items = Axis("item", len(names) if names else shape[-1], names)
        if len(shape) == 1:
            return cls(items)
        return cls(items, rows=Axis("row", shape[0], labels_of(losses, 0)))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.items.count,) if self.rows is None else (self.rows.count, self.items.count)

    def aligned(self, losses: object) -> Array:
        """``losses`` as a new array in this layout's order."""
        array = self.items.align(losses, NAME)
        shape = floats(losses, NAME).shape
        if array.shape != self.shape or not shape:  # a number would have been spread over the items
            raise InputError(f"{NAME} had shape {self.shape}, and then {shape}.")
        order = None if self.rows is None else self.rows.order(labels_of(losses, 0), NAME)
        return array if order is None else array[order]


@dataclass(frozen=True, eq=False)
class Point:
    """A model ``x`` with all that follows from it."""

    x: Any
    layout: Layout
    losses: Array
    weights: Array
    coefficients: Array  # as the next fit gets them
    penalty: float
    value: float

    @property
    def gap(self) -> float:
        """The value less a lower bound on it."""
        return np.inf

    @property
    def is_final(self) -> bool:
        """Whether no fit can gain: a zero loss under `LogLoss`, or nothing left to fit."""
        return self.value == -np.inf or not self.coefficients.any()

    def change_from(self, previous: Self) -> tuple[float, float]:
        """The rise of what the fit minimised, and the movement of losses and weights; without units."""
        if previous.is_final or is_same_array(self.x, previous.x):
            return 0.0, 0.0
        present = np.isfinite(self.losses) & np.isfinite(previous.losses)
        coefficients = previous.coefficients[present]
        sizes = abs(previous.losses[present])
        changes = self.losses[present] - previous.losses[present]
        penalty_change = self.penalty - previous.penalty

        unit = coefficients @ (sizes + VANISHED * sizes.max(initial=0.0)) + abs(previous.penalty)
        unit = max(float(unit), SMALLEST_NORMAL)
        rise = float(coefficients @ changes + penalty_change) / unit
        of_losses = float(coefficients @ abs(changes) + abs(penalty_change)) / unit
        of_weights = abs(self.weights - previous.weights).max() / previous.weights.sum(axis=-1).max()
        return rise, max(of_losses, float(of_weights))


def is_same_array(new: object, old: object) -> bool:
    if not isinstance(new, np.ndarray) or not isinstance(old, np.ndarray):
        return False
    if new.shape != old.shape or new.dtype.kind not in "fc" or not new.size:
        return False
    return bool(abs(new - old).max() <= SAME_MODEL * abs(old).max())
