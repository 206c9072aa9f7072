"""The state of an alternation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from upcvx.base.inputs import SMALLEST_NORMAL, Array
from upcvx.learning.layout import Layout

VANISHED = 1e-6  # of the largest loss; the jitter of a loss below it does not count as a change
SAME_MODEL = 1e-14  # a relative change of x that only rounding explains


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
    def is_final(self) -> bool:
        """Whether no fit can gain: a zero loss under `LogLoss`, or nothing left to fit."""
        return self.value == -np.inf or not self.coefficients.any()

    def change_from(self, previous: Self) -> tuple[float, float]:
        """The rise of what the fit minimised, and the movement of losses and weights; without units."""
        if previous.is_final or _is_same_array(self.x, previous.x):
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


def _is_same_array(new: object, old: object) -> bool:
    if not isinstance(new, np.ndarray) or not isinstance(old, np.ndarray):
        return False
    if new.shape != old.shape or new.dtype.kind not in "fc" or not new.size:
        return False
    return bool(abs(new - old).max() <= SAME_MODEL * abs(old).max())
