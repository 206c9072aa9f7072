"""A weight problem with no rows, as the plain arrays that a penalty's hooks take."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.arrays import PerProblem as PerProblem
from upcvx.base.arrays import pick as pick
from upcvx.base.inputs import EPS, Array

FLOOR = 1e-300  # stands in for a weight that underflowed, so that its logarithm exists
ROUNDOFF = EPS / 2  # the largest relative error of one rounded operation


@dataclass(frozen=True, eq=False)
class Separable:
    """Minimise ``sum(costs * a + strength * w * phi(a / w))`` within bounds, and at a total if any.

    Arrays are (items, problems). A cost of +inf marks an absent item, whose bounds are both 0.
    """

    costs: Array
    strength: PerProblem
    log_prior: Array | None  # log(w); None stands for w = 1
    lower: Array
    upper: Array
    total: float | None

    def clip(self, weights: Array) -> Array:
        return np.minimum(np.maximum(weights, self.lower), self.upper)


@dataclass(frozen=True, eq=False)
class Levels:
    """Weights beside their prior. They are kept apart, since their ratio may be out of range or rounded."""

    weights: Array
    log_prior: Array | None

    @property
    def values(self) -> Array:
        return self.weights if self.log_prior is None else self.weights / np.exp(self.log_prior)

    @property
    def logs(self) -> Array:
        logs = np.log(np.maximum(self.weights, FLOOR))
        return logs if self.log_prior is None else logs - self.log_prior

    def at(self, item: Array) -> "Levels":
        """One item's level from each problem."""
        log_prior = None if self.log_prior is None else pick(self.log_prior, item)
        return Levels(weights=pick(self.weights, item), log_prior=log_prior)

    def take(self, items: slice) -> "Levels":
        return Levels(
            weights=self.weights[items], log_prior=None if self.log_prior is None else self.log_prior[items]
        )


def only(values: Array, kept: Array) -> Array:
    """``np.where(kept, values, 0.0)``, several times quicker: clearing the bits takes no branch."""
    return (values.view(np.int64) * kept).view(np.float64)


def pairwise_sum(values: Array) -> Array:
    """The sum over the items. NumPy adds pairwise only along a contiguous axis."""
    return np.ascontiguousarray(values.T).sum(axis=-1)


def pairwise_error(items: int) -> float:
    """A bound on the rounding error of `pairwise_sum`, relative to the sum of its terms' sizes."""
    leaf_depth = 26  # NumPy ends with at most 128 terms: 16 in each of 8 lanes, 3 merges and 7 left over
    return ROUNDOFF * min(items, leaf_depth + (items // 128).bit_length())
