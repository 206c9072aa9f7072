"""A batch of separable problems, in the arrays that the root finders read."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.separable import Separable


@dataclass(frozen=True, eq=False)
class Prepared:
    """``costs`` has the shape (items, problems), and the other arrays broadcast against it.

    ``lower`` and ``upper`` lie within the penalty's interval. An absent item has both at 0.
    """

    penalty: Elementwise
    costs: Array  # finite: an absent item has its problem's smallest cost
    strength: Array
    prior: Array | None
    lower: Array
    upper: Array
    total: float | None

    @classmethod
    def of(cls, penalty: Elementwise, given: Separable) -> Self:
        def columns(values: ArrayLike) -> Array:
            array = np.asarray(values, dtype=float)
            return array.reshape(-1, 1) if given.costs.ndim == 1 else np.atleast_2d(array)

        prior = None if given.log_prior is None else np.exp(columns(given.log_prior))
        low, high = penalty.interval
        lower = np.maximum(columns(given.lower), low if prior is None else low * prior)
        upper = np.fmin(columns(given.upper), high if prior is None else high * prior)
        costs = columns(given.costs)
        absent = costs == np.inf
        if absent.any():
            costs = np.where(absent, costs.min(axis=0), costs)
            lower = np.where(absent, 0.0, lower)
            upper = np.where(absent, 0.0, upper)
        return cls(
            penalty=penalty,
            costs=costs,
            strength=np.asarray(given.strength, dtype=float).reshape(-1),
            prior=prior,
            lower=lower,
            upper=upper,
            total=given.total,
        )

    @property
    def sum_rounding(self) -> float:
        """How far rounding alone takes a sum of the weights from the total."""
        return (4 + math.sqrt(len(self.costs))) * EPS * (self.total or 0.0)

    def levels(self, weights: Array) -> Array:
        return weights if self.prior is None else weights / self.prior

    def weights(self, levels: Array) -> Array:
        return levels if self.prior is None else levels * self.prior

    def slopes(self, weights: Array) -> Array:
        return self.penalty.slope(self.levels(weights))

    def responses(self, weights: Array) -> Array:
        """How fast each weight would rise with the multiplier if it had no bounds."""
        return self.weights(1 / self.penalty.curvature(self.levels(weights)))

    def targets(self, multipliers: Array | float) -> Array:
        """The slope at which each item's marginal cost equals its problem's multiplier."""
        targets = multipliers - self.costs
        targets /= self.strength
        return targets

    def keeps_falling(self) -> Array:
        """Without a total: the items whose term has no minimiser."""
        limit = self.penalty.slope(np.array(self.penalty.interval[1]))
        targets = self.targets(0.0)
        # A strictly rising slope never reaches its limit.
        return (self.upper == np.inf) & (targets >= limit if self.penalty.is_regular else targets > limit)

    def clip(self, weights: Array) -> Array:
        return weights.clip(self.lower, self.upper)

    def take(self, problems: Array | slice) -> Self:
        """Some of the problems, in their order."""
        if isinstance(problems, slice):
            problems = np.arange(*problems.indices(self.costs.shape[1]))
        if len(problems) == self.costs.shape[1]:
            return self
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        varying: dict[str, Any] = {
            name: value.take(problems, axis=-1) for name, value in arrays.items() if value.shape[-1] > 1
        }
        return replace(self, **varying)
