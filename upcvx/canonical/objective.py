"""The separable part of the objective: ``sum(c * a) + m * sum(w * phi(a / w))``."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from upcvx.base.arrays import PerProblem
from upcvx.base.inputs import Array
from upcvx.canonical.domain import Domain, some_of
from upcvx.penalties.base import Penalty
from upcvx.penalties.separable import Separable

OUTLYING = 1e3  # times the size of the largest cost; subtracting more would cost the others three digits


@dataclass(frozen=True, eq=False)
class Objective:
    """The separable part of the objective, as a paradigm lowers it."""

    costs: Array  # c; +inf marks an absent item
    strength: PerProblem  # m, which is 0 for a linear problem
    penalty: Penalty
    log_prior: Array | None = None  # log(w); None stands for w = 1
    gain: PerProblem = 1.0  # the user's value is gain * objective + offset
    offset: PerProblem = 0.0
    penalty_scale: PerProblem = 1.0  # what multiplies a penalty of the user's
    has_ties: bool | Array = False  # whether it picks one of several weights that the user's objective ties

    @property
    def log_w(self) -> Array:
        return np.zeros_like(self.costs) if self.log_prior is None else self.log_prior

    @property
    def gaps(self) -> Array:
        """The costs above the smallest one."""
        return self.costs - self.costs.min(axis=0)

    @cached_property
    def origin(self) -> Array:
        """What costs are measured from under a total: the smallest, unless that would round the rest away."""
        smallest = self.costs.min(axis=0)
        if smallest.min() >= 0:
            return smallest
        largest = self.costs.max(axis=0)
        if largest.max() == np.inf:
            largest = self.costs.max(axis=0, where=self.costs < np.inf, initial=-np.inf)
        return np.where(-smallest > OUTLYING * abs(largest), largest, smallest)

    @property
    def centred_costs(self) -> Array:
        return self.costs - self.origin

    def over(self, domain: Domain) -> Separable:
        """This objective on ``domain``, as the penalty's hooks take it."""
        return Separable(
            costs=self.costs,
            strength=self.strength,
            log_prior=self.log_prior,
            lower=domain.lower,
            upper=domain.upper,
            total=domain.total,
        )

    def terms(self, weights: Array, *, centred: bool = False) -> Array:
        """Each item's share of the objective.

        ``centred`` drops what is constant at a fixed total, which would drown a difference in
        rounding when the losses have a large offset.
        """
        terms = (self.centred_costs if centred else self.costs) * weights
        if np.any(self.strength):
            curved = self.strength * self.penalty.terms(weights, self.log_prior, centred=centred)
            terms += curved if np.all(self.strength) else np.where(self.strength > 0, curved, 0.0)
        np.copyto(terms, 0.0, where=self.costs == np.inf)
        return terms

    def value(self, weights: Array, penalties: PerProblem = 0.0) -> Array:
        """The objective in the user's units."""
        return self.gain * (self.terms(weights).sum(axis=0) + penalties * self.penalty_scale) + self.offset

    def sensitivities(self, weights: Array) -> Array:
        """``d = w / (m * phi''(a / w))``: how far a free weight falls when its own cost rises by 1."""
        return self.penalty.sensitivities(weights, self.strength, self.log_prior)

    def take(self, problems: Array | slice) -> Self:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {
            name: some_of(value, problems) for name, value in arrays.items() if getattr(value, "ndim", 0)
        }
        return replace(self, **taken)

    def take_items(self, items: Array | slice) -> Self:
        log_prior = None if self.log_prior is None else self.log_prior[items]
        return replace(self, costs=self.costs[items], log_prior=log_prior)
