"""The penalty whose curvature is ``x**(q - 2)``."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.arrays import PerProblem, is_number, namespace
from upcvx.base.inputs import EPS, Array
from upcvx.base.means import log_of_power, power_of_log
from upcvx.penalties.base import Penalty, prior_of
from upcvx.penalties.power import enclosure
from upcvx.penalties.power.bounded import orthant_weights, pegged_weights
from upcvx.penalties.separable import FLOOR, Levels, Separable

if TYPE_CHECKING:
    import cvxpy as cp

LOG_HUGE = 600.0  # sensitivities stop here, so that their sums and their products with 0 are finite


@dataclass(frozen=True)
class Power(Penalty):
    """``x**q / (q * (q - 1))``; ``x * log(x)`` at q = 1, and ``-log(x)`` at q = 0."""

    q: float

    @property
    def interval(self) -> tuple[float, float]:
        return 0.0, math.inf

    @property
    def is_regular(self) -> bool:
        return True

    def value(self, levels: Array) -> Array:
        xp = namespace(levels)
        if is_number(self.q, 0):
            return -xp.log(levels)
        if is_number(self.q, 1):
            return levels * xp.log(levels + (levels == 0))
        return levels**self.q / (self.q * (self.q - 1))

    def slope(self, levels: Array) -> Array:
        if is_number(self.q, 1):
            return namespace(levels).log(levels) + 1
        return levels ** (self.q - 1) / (self.q - 1)

    def curvature(self, levels: Array) -> Array:
        return levels ** (self.q - 2)

    def slope_error(self, levels: Array) -> Array:
        return 4 * EPS * (abs(self.slope(levels)) + levels ** (self.q - 1))

    def least_curvature(self, low: Array, high: Array) -> Array:
        return self.curvature(low if self.q > 2 else high)

    def greatest_curvature(self, low: Array, high: Array) -> Array:
        return self.curvature(high if self.q > 2 else low)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        if self.q == 0:
            return -cp.log(levels)
        if self.q == 1:
            return -cp.entr(levels)
        # CVXPY's default rounds q to a fraction; 2 stays exact, and keeps the problem quadratic.
        return cp.power(levels, self.q, approx=self.q == 2) / (self.q * (self.q - 1))

    def minimise(self, problem: Separable) -> Array:
        if problem.total is not None:
            return pegged_weights(problem, self.q, problem.total)
        weights = orthant_weights(problem, self.q)
        np.maximum(weights, problem.lower, out=weights)
        return np.minimum(weights, problem.upper, out=weights)

    def error_bound(self, problem: Separable, weights: Array) -> Array:
        if problem.total is None:
            return enclosure.bound_on_orthant(problem, self.q, weights, orthant_weights(problem, self.q))
        free = (weights > problem.lower) & (weights < problem.upper)
        logs = np.where(free, self.log_sensitivities(weights, problem.log_prior), -np.inf)
        pivot = self.pivot(problem, weights, np.exp(logs - logs.max(axis=0)))
        return enclosure.bound_at_total(problem, self.q, problem.total, weights, pivot)

    def terms(self, weights: Array, log_prior: Array | None, *, centred: bool = False) -> Array:
        """Near q = 0 and q = 1, ``centred`` drops a constant or a linear part that drowns the rest."""
        q = self.q
        if q == 2 and log_prior is None:
            return weights * weights / 2
        log_w = 0.0 if log_prior is None else log_prior
        log_levels = np.log(weights) - log_w
        if q == 0 or (centred and abs(q) <= 0.5):
            return prior_of(log_prior) * power_of_log(log_levels, q) / (q - 1)
        if q == 1 or (centred and abs(q - 1) < 0.5):
            return np.where(weights > 0, weights * power_of_log(log_levels, q - 1) / q, 0.0)
        return np.exp(log_w + q * log_levels) / (q * (q - 1))

    def log_sensitivities(self, weights: Array, log_prior: Array | None) -> Array:
        """``log(m * d)``, which stays in range at any exponent."""
        logs = (2 - self.q) * np.log(np.maximum(weights, FLOOR))
        return logs if log_prior is None else logs + (self.q - 1) * log_prior

    def sensitivities(self, weights: Array, strength: PerProblem, log_prior: Array | None) -> Array:
        if self.q == 1:
            return weights / strength
        if self.q == 2 and log_prior is None:
            return np.broadcast_to(1 / strength, weights.shape)
        logs = self.log_sensitivities(weights, log_prior)
        logs -= np.log(strength)
        return np.exp(np.minimum(logs, LOG_HUGE, out=logs), out=logs)

    def marginals(
        self, levels: Levels, strength: PerProblem, pivot: Levels | None = None
    ) -> tuple[Array, Array]:
        """Seen from a pivot of level t they are ``m * t**r * ((x / t)**r - 1) / r``, at any r."""
        r = self.q - 1
        if r == 1 and levels.log_prior is None:
            slopes = strength * (levels.weights if pivot is None else levels.weights - pivot.weights)
            return slopes, 2 * EPS * abs(slopes)
        log_levels = levels.logs
        log_terms = 1 + abs(log_levels)
        if levels.log_prior is not None:
            log_terms += 2 * abs(levels.log_prior)
        log_strength = np.log(strength)
        stiffness = np.exp(log_strength + r * log_levels) if r else strength  # the slope in log(a)
        if pivot is None:
            slopes = np.divide(stiffness, r) if r else strength * (log_levels + 1)
            factor_terms = 2 + abs(log_strength)
        else:
            log_pivot = pivot.logs
            slopes = np.exp(log_strength + r * log_pivot) * power_of_log(log_levels - log_pivot, r)
            factor_terms = 2 + abs(log_strength) + abs(r * log_pivot)
        return slopes, 4 * EPS * (abs(slopes) * factor_terms + stiffness * log_terms)

    def shifted(self, weights: Array, strength: PerProblem, log_prior: Array | None, rise: Array) -> Array:
        r = self.q - 1
        log_w = 0.0 if log_prior is None else log_prior
        log_levels = np.log(np.maximum(weights, FLOOR)) - log_w
        stiffness = np.exp(np.log(strength) + r * log_levels)
        log_levels += log_of_power(rise / stiffness, r)
        if r > 0:  # from 0, where the stiffness has underflowed
            log_levels = np.where(weights > 0, log_levels, np.log(r * np.maximum(rise, 0.0) / strength) / r)
        return np.exp(log_levels + log_w)
