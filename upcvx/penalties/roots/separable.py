"""A batch of separable problems, in the arrays that the root finders read."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.inputs import Array
from upcvx.penalties.elementwise import Elementwise


@dataclass(frozen=True, eq=False)
class Separable:
    """Every array has two axes, (items, problems), either of which may have length 1 but for ``costs``.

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
    def of(
        cls,
        penalty: Elementwise,
        costs: Array,
        strength: ArrayLike,
        log_prior: Array | None,
        lower: ArrayLike,
        upper: ArrayLike,
        total: float | None,
    ) -> Self:
        def columns(values: ArrayLike) -> Array:
            array = np.asarray(values, dtype=float)
            return array.reshape(-1, 1) if costs.ndim == 1 else np.atleast_2d(array)

        prior = None if log_prior is None else np.exp(columns(log_prior))
        low, high = penalty.interval
        lower = np.maximum(columns(lower), low if prior is None else low * prior)
        upper = np.fmin(columns(upper), high if prior is None else high * prior)
        finite_costs = columns(costs)
        absent = finite_costs == np.inf
        if absent.any():
            finite_costs = np.where(absent, finite_costs.min(axis=0), finite_costs)
            lower = np.where(absent, 0.0, lower)
            upper = np.where(absent, 0.0, upper)
        return cls(
            penalty=penalty,
            costs=finite_costs,
            strength=columns(strength),
            prior=prior,
            lower=lower,
            upper=upper,
            total=total,
        )

    def levels(self, weights: Array) -> Array:
        return weights if self.prior is None else weights / self.prior

    def weights(self, levels: Array) -> Array:
        return levels if self.prior is None else levels * self.prior

    def slopes(self, weights: Array) -> Array:
        return self.penalty.slope(self.levels(weights))

    def responses(self, weights: Array) -> Array:
        """How fast each weight would rise with the multiplier if it had no bounds."""
        return self.weights(1 / self.penalty.curvature(self.levels(weights)))

    def gaps(self, origin: Array | float) -> Array:
        """The costs above ``origin``, in units of the strength."""
        return (self.costs - origin) / self.strength

    def keeps_falling(self) -> Array:
        """Without a total: the items whose term has no minimiser."""
        limit = self.penalty.slope(np.array(self.penalty.interval[1]))
        targets = -self.gaps(0.0)
        # A strictly rising slope never reaches its limit.
        return (self.upper == np.inf) & (targets >= limit if self.penalty.is_regular else targets > limit)

    def clip(self, weights: Array) -> Array:
        return np.minimum(np.maximum(weights, self.lower), self.upper)

    def take(self, problems: Array) -> Self:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        varying = {name: value.take(problems, axis=1) for name, value in arrays.items() if value.shape[1] > 1}
        return replace(self, **varying)


def of_item(values: Array, items: Array) -> Array:
    """One item's entry from each problem."""
    return values[items, np.arange(len(items))]
