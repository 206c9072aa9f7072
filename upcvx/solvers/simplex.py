"""The analytic weights on the plain simplex.

With a prior w (1 by default), levels x = a / w, curvature m and r = q - 1, the optimum has
``c + m * x**r / r`` equal across the positive weights. One level therefore fixes all others,
and a scalar Newton iteration finds it. Items run along the first axis.
"""

from typing import Any

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.base.means import log_of_power, log_sum_exp, power_of_log

STEEP_BELOW = -16.0  # for a lower r, a cost that overflows can still carry visible weight
MAX_STEPS = 200
RESIDUAL = 1e-13  # of the sum, before a last first-order correction
EDGE = 8 * EPS  # within rounding of the edge of the support, a weight is exactly 0


def simplex_weights(costs: Array, curvature: Any, q: float, log_prior: Array | None = None) -> Array:
    """Minimise the canonical objective over the simplex. A cost of +inf gets weight 0.

    ``curvature`` is one number, or one per problem. Where it is 0 the best costs share the weight.
    """
    r = q - 1
    best = costs.min(axis=0)
    linear = curvature == 0
    if linear is True or (linear is not False and linear.any()):
        costs = np.where(linear & (costs > best), np.inf, costs)
        curvature = np.where(linear, 1.0, curvature)
    if r > 1 or r < STEEP_BELOW:
        return _from_the_pivot(costs, np.log(curvature), r, log_prior)
    gaps = costs - best
    gaps /= curvature
    if r == 0:
        return softmax(-gaps if log_prior is None else log_prior - gaps)
    return _from_the_top(gaps, r, log_prior)


def softmax(logs: Array) -> Array:
    """``exp(logs)``, scaled to sum to 1."""
    shares = np.exp(logs - logs.max(axis=0))
    shares /= shares.sum(axis=0)
    return shares


def _from_the_top(gaps: Array, r: float, log_prior: Array | None) -> Array:
    """For q <= 2: Newton on ``sum(a)**r = 1`` in ``t**r``, where t is the best item's level.

    That function is nearly linear, and convex or concave, so the steps approach the root from
    one side.
    """
    prior = None
    log_top: Any = 0.0
    if log_prior is not None:
        log_prior = np.where(gaps < np.inf, log_prior, -np.inf)
        largest = log_prior.max(axis=0)
        prior = np.exp(log_prior - largest)
        gaps = gaps * np.exp(np.clip(r * largest, -690, 690))
        log_top = -np.log((prior * (gaps == 0)).sum(axis=0))
    for _ in range(MAX_STEPS):
        shares, slopes, bases = _shares(gaps, r, np.exp(-r * log_top))
        if prior is not None:
            shares, slopes = shares * prior, slopes * prior
        total, slope = shares.sum(axis=0), slopes.sum(axis=0)
        log_sum = log_top + np.log(total)
        if not (abs(log_sum) * total > RESIDUAL * np.maximum(total, slope)).any():
            shares += slopes * (np.expm1(-log_sum) * total / slope)
            if r > 0:
                shares = np.maximum(shares, 0.0) * (bases > EDGE * abs(r))
            return shares / shares.sum(axis=0)
        log_top = log_top + log_of_power(power_of_log(-log_sum, r) * total / slope, r)
    raise SolveError("The weights did not converge; the losses or the prior span too wide a range.")


def _shares(gaps: Array, r: float, inverse_top: Any) -> tuple[Array, Array, Array]:
    """Levels relative to the top one, ``bases**(1/r)``, with ``bases**(1/r - 1)`` and the bases."""
    offsets = gaps * (-r * inverse_top)
    bases = offsets + 1
    if r > 0:
        np.maximum(bases, 0.0, out=bases)
    if r == 1:
        return bases.copy(), np.sign(bases), bases
    logs = np.log(bases) if abs(r) > 1 / 16 else np.log1p(np.maximum(offsets, -1.0))
    if r > 0:
        slopes = np.exp(logs * (1 / r - 1))
        return slopes * bases, slopes, bases
    shares = np.exp(logs * (1 / r))
    return shares, shares / bases, bases


def _from_the_pivot(costs: Array, log_curvature: Any, r: float, log_prior: Array | None) -> Array:
    """For steep exponents: Newton on ``sum(a) = 1`` in the level of the most sensitive item.

    That is the worst item with weight if r > 1, and the best item if r < 0. Seen from it, every
    ``x**r`` is a sum of two positive terms, so nothing cancels; logarithms keep them in range.
    """
    log_prior = np.zeros_like(costs) if log_prior is None else log_prior
    log_unit = log_curvature - np.log(abs(r))
    pivot = _last_with_weight(costs, log_unit, r, log_prior) if r > 0 else costs.min(axis=0)
    log_prior = np.where((costs <= pivot) if r > 0 else (costs < np.inf), log_prior, -np.inf)
    log_gaps = np.where(log_prior > -np.inf, np.log(abs(costs - pivot)) - log_unit, 0.0)
    log_level = -log_sum_exp(log_prior)
    for _ in range(MAX_STEPS):
        log_powers = np.logaddexp(r * log_level, log_gaps)
        weights = np.exp(log_prior + log_powers / r)
        slopes = weights * np.exp(r * log_level - log_powers)
        missing = 1 - weights.sum(axis=0)
        step = missing / slopes.sum(axis=0)
        if not (abs(missing) > RESIDUAL / 8 * (1 + abs(log_level))).any():
            return np.maximum(weights + slopes * step, 0.0)
        log_level = log_level + np.log1p(np.maximum(step, -0.999))
    raise SolveError("The weights did not converge; the losses or the prior span too wide a range.")


def _last_with_weight(costs: Array, log_unit: Any, r: float, log_prior: Array) -> Array:
    """The largest cost with positive weight, by bisection on Theorem 6's test."""
    ranked = np.sort(costs, axis=0)
    inside = np.zeros(costs.shape[1:], dtype=int)
    outside = inside + len(costs)
    while (outside - inside > 1).any():
        middle = (inside + outside) // 2
        log_gaps = np.log(np.maximum(pick(ranked, middle) - costs, 0.0))
        has_weight = np.exp(log_prior + (log_gaps - log_unit) / r).sum(axis=0) < 1 - EDGE
        inside, outside = np.where(has_weight, middle, inside), np.where(has_weight, outside, middle)
    return pick(ranked, inside)


def pick(values: Array, index: Any) -> Array:
    """One item's entry from each problem."""
    return values[index] if values.ndim == 1 else values[index, np.arange(values.shape[1])]
