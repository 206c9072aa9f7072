"""Where the weights may lie before any row or limit: their bounds, and their total."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from upcvx.base.arrays import PerProblem
from upcvx.base.inputs import Array
from upcvx.penalties.separable import ROUNDOFF, pairwise_error, pairwise_sum

VANISHING = 1e-6  # of a cap: the rounding of a penalty's slope is then still below the default tolerance


def some_of(values: Array, problems: Array | slice) -> Array:
    """Some problems of a batch. Indexing by an array would leave the items contiguous, which is slow."""
    return values[..., problems] if isinstance(problems, slice) else values.take(problems, axis=-1)


@dataclass(frozen=True, eq=False)
class Domain:
    """``lower <= a <= upper`` and ``sum(a) = total``. An absent item has both bounds at 0."""

    lower: Array  # (items, problems); either bound may be a broadcast view
    upper: Array
    total: float | None = 1.0  # None on the orthant

    @property
    def has_total(self) -> bool:
        return self.total is not None

    def is_free(self, weights: Array) -> Array:
        return (weights > self.lower) & (weights < self.upper)

    def within_bounds(self, weights: Array) -> Array:
        return np.logical_and.reduce((weights >= self.lower) & (weights <= self.upper))

    def clip(self, weights: Array) -> Array:
        return np.minimum(np.maximum(weights, self.lower), self.upper)

    def size(self, weights: Array) -> PerProblem:
        """What an error is measured against: the total, or else the largest weight."""
        return self._or_more(abs(weights).max(axis=0), 1) if self.total is None else self.total

    def mass(self, weights: Array) -> PerProblem:
        """What a row's value is measured against: the total, or else the sum of the weights."""
        return self._or_more(weights.sum(axis=0), len(weights)) if self.total is None else self.total

    def surplus(self, weights: Array) -> Array:
        """How far the sum of the weights lies above the total; 0 on the orthant."""
        if self.total is None:
            return np.zeros(weights.shape[1:])
        is_short = pairwise_error(len(weights)) >= len(weights) * ROUNDOFF  # then any order rounds as little
        return (weights.sum(axis=0) if is_short else pairwise_sum(weights)) - self.total

    def violation(self, weights: Array) -> Array:
        """The largest breach of a bound or of the total."""
        breach = abs(self.surplus(weights))
        if self.within_bounds(weights).all():
            return breach
        return np.maximum(breach, np.maximum(self.lower - weights, weights - self.upper).max(axis=0))

    def _or_more(self, amount: Array, items: int) -> Array:
        """Weights that all but vanish are no measure: a box has its own, and the orthant then takes 1."""
        largest_cap = self.upper.max(axis=0)
        least = np.where(largest_cap < np.inf, items * VANISHING * np.minimum(largest_cap, 1.0), 0.0)
        amount = np.maximum(amount, least)
        return np.where(amount == 0, 1.0, amount)

    def take(self, problems: Array | slice) -> Self:
        return replace(self, lower=some_of(self.lower, problems), upper=some_of(self.upper, problems))

    def take_items(self, items: Array | slice, total: float | None) -> Self:
        return replace(self, lower=self.lower[items], upper=self.upper[items], total=total)
