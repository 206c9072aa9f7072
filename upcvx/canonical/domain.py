"""Where the weights may lie before any row or limit: their bounds, and their total."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from upcvx.base.inputs import Array


@dataclass(frozen=True, eq=False)
class Domain:
    """``lower <= a <= upper`` and ``sum(a) = total``. An absent item has both bounds at 0."""

    lower: Array  # (items, problems)
    upper: Array
    total: float | None = 1.0  # None on the orthant

    @property
    def has_total(self) -> bool:
        return self.total is not None

    def is_free(self, weights: Array) -> Array:
        return (weights > self.lower) & (weights < self.upper)

    def size(self, weights: Array) -> Any:
        """What an error is measured against: the total, or else the largest weight."""
        return abs(weights).max(axis=0) if self.total is None else self.total

    def violation(self, weights: Array) -> Array:
        """The largest breach of a bound or of the total."""
        breach = np.maximum(self.lower - weights, weights - self.upper).max(axis=0, initial=0.0)
        return breach if self.total is None else np.maximum(breach, abs(weights.sum(axis=0) - self.total))

    def take(self, problems: Array) -> Self:
        return replace(
            self, lower=self.lower.take(problems, axis=-1), upper=self.upper.take(problems, axis=-1)
        )
