"""The two scalar Newton iterations behind `simplex_weights`, for r = q - 1.

Each runs on a whole batch at once. On large batches it first runs in float32, whose logarithms
are several times quicker, and only finishes in float64.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.base.means import log_sum_exp

MODERATE = 16.0  # up to this |r|, an x**r beyond the range of floats belongs to no visible weight
WARM_START_FROM = 4096  # entries
FEW_PAIRS = 1000  # up to this, testing every item at once is quicker than a search
MAX_STEPS = 200
COARSE, FINE = 3e-4, 1e-12  # steps after which float32 has no digits to add, and first order suffices
EDGE = 8 * EPS  # within rounding of the edge of the support, a weight is exactly 0

Iteration: TypeAlias = Callable[[Any], tuple[Any, Any, Callable[[], Array]]]


def _converge(iterate: Iteration, level: Any, tol: float) -> tuple[Any, Callable[[], Array]]:
    """Repeat ``level, step, weights = iterate(level)`` until every step is within ``tol``."""
    for _ in range(MAX_STEPS):
        level, step, weights = iterate(level)
        if not ((abs(step) > tol).any() if step.ndim else abs(step) > tol):
            return level, weights
    raise SolveError("The weights did not converge; the losses or the prior span too wide a range.")


def gentle_weights(gaps: Array, r: float, log_prior: Array | None) -> Array:
    """For q <= 2: Newton on ``sum(a)**r = 1`` in ``t**r``, where t is the best item's level.

    That function is nearly linear, and convex or concave, so the steps approach the root from
    one side. ``gaps`` are the costs above the best one, over the curvature.
    """
    prior, top = None, 1.0
    if log_prior is not None:
        log_prior = np.where(gaps < np.inf, log_prior, -np.inf)
        largest = log_prior.max(axis=0)
        prior = np.exp(log_prior - largest)
        gaps = gaps * np.exp(np.clip(r * largest, -690, 690))
        top = (prior * (gaps == 0)).sum(axis=0) ** -r
    elif gaps.size >= WARM_START_FROM and r >= -4 and abs(r) > 1e-3:
        top = _converge(_gentle_iteration(gaps.astype(np.float32), r, None), top, COARSE)[0].astype(float)
    return _converge(_gentle_iteration(gaps, r, prior), top, FINE)[1]()


def _gentle_iteration(gaps: Array, r: float, prior: Array | None) -> Iteration:
    single = gaps.dtype == np.float32
    # Keeping the bases off 0 avoids the slow paths of log and exp.
    floor = max(EDGE * r, math.exp(-(80 if single else 700) * r)) if r > 0 else 0.0
    least = None if prior is None or r < 0 else prior.sum(axis=0) ** -r

    def iterate(top: Any) -> tuple[Any, Any, Callable[[], Array]]:
        # Relative to the top, a level is base**(1/r), and its slope base**(1/r - 1).
        bases = gaps * (-r / top)
        logs = np.log1p(np.maximum(bases, floor - 1)) if abs(r) < 1 / 16 and not single else None
        bases += 1
        if r == 0.5:
            slopes = bases.clip(0.0, 1.0, out=bases)
            shares = slopes * slopes
        else:
            inside = bases > floor
            bases = np.maximum(bases, floor, out=bases) if r > 0 else bases
            shares = np.log(bases) if logs is None else logs
            shares *= 1 / r
            np.exp(shares, out=shares)
            if r > 0:
                shares *= inside
            slopes = shares / bases
        if prior is not None:
            shares, slopes = shares * prior, slopes * prior
        total = np.add.reduce(shares)
        change = (total**-r - top) * total / np.add.reduce(slopes)
        step = change / top

        def weights() -> Array:
            moved = slopes - shares
            moved *= step / r
            moved += shares
            if r > 0:
                moved *= bases > np.maximum(floor, -step / r)
            moved /= np.add.reduce(moved)
            return moved

        return top + change if least is None else np.maximum(top + change, least), step, weights

    return iterate


def steep_weights(costs: Array, best: Any, curvature: Any, r: float, log_prior: Array | None) -> Array:
    """For steep exponents: Newton on ``sum(a) = 1`` in the level of the most sensitive item.

    That is the worst item with weight if r > 0, and the best item if r < 0. Seen from it, every
    ``x**r`` is a sum of two positive terms, so nothing cancels.
    """
    log_unit = np.log(curvature) - math.log(abs(r))
    if r < 0:
        return _on_the_support(costs - best, costs < np.inf, log_unit, r, log_prior)
    if costs.size * len(costs) <= FEW_PAIRS:
        pairs = _has_weight(
            costs - costs[:, None], log_unit, r, None if log_prior is None else log_prior[:, None]
        )
        gaps = np.where(pairs, costs, -np.inf).max(axis=0) - costs
        return _on_the_support(gaps, gaps >= 0, log_unit, r, log_prior)
    rows = costs.size // len(costs)
    order = np.argsort(costs.T.reshape(rows, -1)) + np.arange(0, costs.size, len(costs))[:, None]
    ranked = costs.T.ravel()[order].T
    ranked_prior = None if log_prior is None else log_prior.T.ravel()[order].T
    last = _last_with_weight(ranked, np.broadcast_to(log_unit, rows), r, ranked_prior)
    kept = slice(last.max() + 1)
    gaps = ranked[last, np.arange(len(last))] - (
        np.ascontiguousarray(ranked[kept]) if len(last) > kept.stop else ranked[kept]
    )
    weights = np.zeros(costs.size)
    weights[order[:, kept].T] = _on_the_support(
        gaps, gaps >= 0, log_unit, r, None if ranked_prior is None else ranked_prior[kept]
    )
    return weights.reshape(costs.T.shape).T


def _last_with_weight(ranked: Array, log_unit: Array, r: float, log_prior: Array | None) -> Array:
    """The rank of the worst item with weight, by probes that gallop up the ranks, then bisect."""
    inside = np.zeros(ranked.shape[1], dtype=int)
    outside = inside + len(ranked)
    while len(todo := np.flatnonzero(outside - inside > 1)):
        probe = np.minimum(3 * inside[todo] + 2, (inside[todo] + outside[todo]) // 2)
        width = probe.max()
        gaps = ranked[probe, todo] - ranked[:width].take(todo, axis=1)
        has_weight = _has_weight(
            gaps, log_unit[todo], r, None if log_prior is None else log_prior[:width, todo]
        )
        inside[todo], outside[todo] = (
            np.where(has_weight, probe, inside[todo]),
            np.where(has_weight, outside[todo], probe),
        )
    return inside


def _has_weight(gaps: Array, log_unit: Any, r: float, log_prior: Array | None) -> Array:
    """Theorem 6's test for an item whose cost lies ``gaps`` above the others'."""
    better = gaps > 0
    logs = (np.log(abs(gaps) + ~better) - log_unit) / r
    shares = np.exp(logs if log_prior is None else logs + log_prior)
    return np.add.reduce(np.fmin(shares, better)) < 1 - EDGE


def _on_the_support(gaps: Array, support: Array, log_unit: Any, r: float, log_prior: Array | None) -> Array:
    """``gaps`` are the distances of the costs from the pivot's."""
    if log_prior is not None or abs(r) > MODERATE:
        log_prior = np.where(support, 0.0 if log_prior is None else log_prior, -np.inf)
        log_gaps = np.where(support, np.log(gaps) - log_unit, 0.0)

        def in_logarithms(log_level: Any) -> tuple[Array, Array]:
            log_powers = np.logaddexp(r * log_level, log_gaps)
            weights = np.exp(log_prior + log_powers / r)
            return weights, weights * np.exp(r * log_level - log_powers)

        return _converge(
            _steep_iteration(in_logarithms, min(abs(r), 1.0)), -log_sum_exp(log_prior), FINE / 100
        )[1]()

    def directly(gaps: Array, mask: Array) -> Callable[[Any], tuple[Array, Array]]:
        def evaluate(log_level: Any) -> tuple[Array, Array]:
            power = np.maximum(np.exp(r * log_level), np.finfo(gaps.dtype).tiny)
            powers = gaps + power
            weights = np.exp(np.log(powers) * (1 / r))
            weights *= mask
            return weights, weights * power / powers

        return evaluate

    gaps, mask = np.where(support, gaps / np.exp(log_unit), 1.0), support.astype(float)
    log_level = -np.log(mask.sum(axis=0))
    if gaps.size >= WARM_START_FROM and r <= 4:
        rough = directly(gaps.astype(np.float32), mask.astype(np.float32))
        log_level = _converge(_steep_iteration(rough), log_level.astype(np.float32), COARSE / 10)[0].astype(
            float
        )
    return _converge(_steep_iteration(directly(gaps, mask)), log_level, FINE / 10)[1]()


def _steep_iteration(evaluate: Callable[[Any], tuple[Array, Array]], power: float = 1.0) -> Iteration:
    """Steps in ``level**power``. ``evaluate`` gives the weights and their derivatives in log(level)."""

    def iterate(log_level: Any) -> tuple[Any, Any, Callable[[], Array]]:
        weights, slopes = evaluate(log_level)
        missing = 1 - np.add.reduce(weights)
        step = missing / np.add.reduce(slopes)
        new_level = log_level + np.log(np.maximum(1 + power * step, 1e-3)) / power
        return new_level, missing / (1 + abs(log_level)), lambda: np.maximum(weights + slopes * step, 0.0)

    return iterate
