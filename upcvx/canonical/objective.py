"""The separable part of the objective: ``sum(c * a) + m * sum(w * phi(a / w))``."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.means import log_ratio, power_of_log
from upcvx.penalties.base import Penalty
from upcvx.penalties.power.simplex import pick

FLOOR = 1e-300  # stands in for a weight that underflowed, so that its logarithm exists


@dataclass(frozen=True, eq=False)
class Objective:
    """The separable part of the objective, as a paradigm lowers it."""

    costs: Array  # c; +inf marks an absent item
    strength: Any  # m, which is 0 for a linear problem
    penalty: Penalty
    log_prior: Array | None = None  # log(w); None stands for w = 1
    gain: Any = 1.0  # the user's value is gain * objective + offset
    offset: Any = 0.0
    penalty_scale: Any = 1.0  # what multiplies a penalty of the user's

    @property
    def q(self) -> float:
        return self.penalty.q  # type: ignore[attr-defined]

    @property
    def log_w(self) -> Array:
        return np.zeros_like(self.costs) if self.log_prior is None else self.log_prior

    @property
    def gaps(self) -> Array:
        """The costs above the smallest one."""
        return self.costs - self.costs.min(axis=0)

    def terms(self, weights: Array, *, centred: bool = False) -> Array:
        """Each item's share of the objective.

        ``centred`` drops what is constant on the simplex, which would drown a difference in
        rounding when the losses have a large offset or q is near 0 or 1.
        """
        q, log_w = self.q, self.log_w
        log_x = np.log(weights) - log_w
        if q == 0 or (centred and abs(q) <= 0.5):
            curved = np.exp(log_w) * power_of_log(log_x, q) / (q - 1)
        elif q == 1 or (centred and abs(q - 1) < 0.5):
            curved = np.where(weights > 0, weights * power_of_log(log_x, q - 1) / q, 0.0)
        else:
            curved = np.exp(log_w + q * log_x) / (q * (q - 1))
        linear = (self.gaps if centred else self.costs) * weights
        terms = linear + np.where(self.strength > 0, self.strength * curved, 0.0)
        return np.where(self.costs < np.inf, terms, 0.0)

    def value(self, weights: Array, penalties: Any = 0.0) -> Array:
        """The objective in the user's units."""
        return self.gain * (self.terms(weights).sum(axis=0) + penalties * self.penalty_scale) + self.offset

    def log_slopes(self, weights: Array, free: Any) -> Array:
        """``log(m * d)``, where d = -da/dc is how readily a free weight follows its cost."""
        r = self.q - 1
        logs = (1 - r) * np.log(np.maximum(weights, FLOOR)) if r != 1 else 0.0
        return np.where(free, logs if self.log_prior is None else logs + r * self.log_prior, -np.inf)

    def response(self, pivot: Any, weight: Array, *, widen: Any = 0.0) -> Array:
        """The weights, without bounds, at the multiplier that gives item ``pivot`` this ``weight``.

        ``widen`` = -1 or +1 gives a lower or upper bound that allows for all rounding errors.
        """
        r, log_w, log_m = self.q - 1, self.log_w, np.log(self.strength)
        own_log_w, above = pick(log_w, pivot), self.costs - pick(self.costs, pivot)
        log_level, log_r, direction = np.log(weight) - own_log_w, math.log(abs(r) or 1), np.sign(above)
        log_z = np.log(abs(above))
        size = abs(log_z) + abs(log_m) + abs(log_r) + 4 + abs(r) * (abs(log_level) + abs(own_log_w) + 1)
        log_z = np.where(above == 0, -np.inf, log_z - (log_m + r * log_level - log_r))
        log_z = log_z - widen * direction * _rounding(size)
        if r == 0:
            change = -direction * np.exp(log_z)
        else:
            shrinks = np.where(
                log_z < -1, np.log1p(-np.exp(log_z)), np.log(-np.expm1(np.minimum(log_z, 0.0)))
            )
            change = np.where(r * above > 0, shrinks, np.logaddexp(0.0, log_z)) / r
        logs = log_w - own_log_w + change + widen * _rounding(abs(log_w) + abs(own_log_w) + abs(change) + 1)
        return np.where(self.costs < np.inf, weight * np.exp(logs), 0.0)

    def orthant_weights(self) -> Array:
        """Each term's own minimiser (Lemma 2); infinite where the cost is not positive."""
        r = self.q - 1
        return np.exp(self.log_w + log_ratio(np.maximum(self.costs, 0.0), self.strength / -r) / r)

    def take(self, problems: Any) -> Self:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: value.take(problems, axis=-1) for name, value in arrays.items()})


def _rounding(size: Array) -> Array:
    """A bound on the rounding error of a sum of terms this large. An infinite sum has none."""
    return np.where(size < np.inf, 4 * EPS * size, 0.0)
