"""The power family's enclosure: the weights at one multiplier, with all rounding allowed for.

The factors are derived in docs/numerics.md, under "The enclosure".
"""

import math

import numpy as np

from upcvx.base.arrays import PerProblem, pick
from upcvx.base.inputs import EPS, Array
from upcvx.penalties.separable import Separable, pairwise_error, pairwise_sum

LEAST_PIVOT = 1e-17  # of the total: a smaller weight fixes no multiplier that the sum can see
TIGHT = 1e-12  # of the total: a wider enclosure is worth a second try


def response(problem: Separable, q: float, pivot: Array, weight: Array, widen: PerProblem = 0.0) -> Array:
    """The weights, before the bounds, at the multiplier that gives item ``pivot`` this ``weight``.

    With t the pivot's level and ``z = |r * (c - c[pivot])| / (m * t**r)``, a level is
    ``t * (1 +- z)**(1 / r)``. ``widen`` = -1 or +1 gives a lower or an upper bound on it.
    """
    r = q - 1
    log_prior = np.zeros_like(problem.costs) if problem.log_prior is None else problem.log_prior
    own_log_prior = pick(log_prior, pivot)
    log_level = np.log(weight) - own_log_prior
    log_strength = np.log(problem.strength)
    log_r = math.log(abs(r) or 1)
    above = problem.costs - pick(problem.costs, pivot)
    log_above = np.log(abs(above))

    log_z = np.where(above == 0, -np.inf, log_above - (log_strength + r * log_level - log_r))
    level_terms = abs(r) * (abs(log_level) + abs(own_log_prior) + 1)
    log_z_terms = abs(log_above) + abs(log_strength) + abs(log_r) + level_terms + 4
    log_z = log_z - widen * np.sign(above) * rounding(log_z_terms)
    if r == 0:
        change = -np.sign(above) * np.exp(log_z)
    else:
        change = np.where(r * above > 0, _log_one_minus_exp(log_z), np.logaddexp(0.0, log_z)) / r

    margin = widen * rounding(abs(log_prior) + abs(own_log_prior) + abs(change) + 1)
    weights = weight * np.exp(log_prior - own_log_prior + change + margin)
    return np.where(problem.costs < np.inf, weights, 0.0)


def bound_at_total(problem: Separable, q: float, total: float, weights: Array, pivot: Array) -> Array:
    """A proved bound on the error of ``weights``.

    All weights rise with the multiplier of the total. So the weights at any one multiplier miss the
    optimum on the same side, and together by exactly what their sum misses the total.
    """

    def bound_from(item: Array) -> tuple[Array, Array]:
        weight = np.maximum(pick(weights, item), LEAST_PIVOT * total)
        sides = np.array([-1.0, 1.0])[:, None, None]
        low, high = problem.clip(response(problem, q, item, weight, sides))
        miss = np.maximum(total - pairwise_sum(low), pairwise_sum(high) - total)
        distance = np.maximum(weights - low, high - weights).max(axis=0)
        bound = distance + miss
        return bound + (pairwise_error(len(weights)) + EPS) * (total + bound), (high - low).argmax(axis=0)

    bound, widest = bound_from(pivot)
    if (bound > TIGHT * total).any():  # for q > 2, an item at the edge of the support is the better pivot
        bound = np.fmin(bound, bound_from(widest)[0])
    return bound


def bound_on_orthant(problem: Separable, q: float, weights: Array, closed_form: Array) -> Array:
    """The distance to the ``closed_form``, plus the rounding of that form."""
    logs = 2 + abs(np.log(closed_form))
    if problem.log_prior is not None:
        logs += 2 * abs(problem.log_prior)
    if q != 1:
        logs += (abs(np.log(abs(problem.costs))) + abs(np.log(problem.strength)) + 2) / abs(q - 1)
    spread = np.exp(rounding(logs))
    low = problem.clip(closed_form / spread)
    high = problem.clip(closed_form * spread)
    return np.maximum(weights - low, high - weights).max(axis=0) * (1 + EPS)


def rounding(size: Array) -> Array:
    """A bound on the rounding error of a few terms whose sizes sum to this. An infinite sum has none."""
    return np.where(size < np.inf, 5 * EPS * size, 0.0)


def _log_one_minus_exp(logs: Array) -> Array:
    """``log(1 - exp(logs))``, and -inf from 0 on. Each form is the accurate one on its side."""
    return np.where(logs < -1, np.log1p(-np.exp(logs)), np.log(-np.expm1(np.minimum(logs, 0.0))))
