"""The weights on the simplex for q > 2 or q < -15, found from the level of the most sensitive item.

With r = q - 1, that is the worst item with weight if r > 0, and the best item if r < 0. Seen from it,
every ``x**r`` is a sum of two positive terms, so nothing cancels. Gaps are the distances of the costs
from that item's, and ``unit = strength / |r|``.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.means import log_sum_exp
from upcvx.penalties.power.iteration import (
    COARSE,
    EDGE,
    FINE,
    MODERATE,
    WARM_START_FROM,
    WARM_START_UP_TO,
    Step,
    converge,
)
from upcvx.penalties.separable import PerProblem

FEW_PAIRS = 1000  # up to this, testing every item at once is quicker than a search
GALLOP = 3  # each probe goes this many times as far up the ranks
LARGEST_FALL = 1e-3  # of a level in one step, which keeps it positive
SHARPER = 10  # these steps are judged by the sum, which shows a tenth of a small level's error

Levels: TypeAlias = Callable[[PerProblem], tuple[Array, Array]]  # log(level) -> weights, slopes in it


def steep_weights(
    costs: Array, best: PerProblem, strength: PerProblem, r: float, log_prior: Array | None
) -> Array:
    """Find the support by Theorem 6's test, and then solve ``sum(a) = 1`` on it by Newton's method."""
    log_unit = np.log(strength) - math.log(abs(r))
    if r < 0:
        return _on_the_support(costs - best, costs < np.inf, log_unit, r, log_prior)
    if costs.size * len(costs) > FEW_PAIRS:
        return _by_rank(costs, log_unit, r, log_prior)
    pair_prior = None if log_prior is None else log_prior[:, None]
    has_weight = _has_weight(costs - costs[:, None], log_unit, r, pair_prior)
    gaps = np.where(has_weight, costs, -np.inf).max(axis=0) - costs
    return _on_the_support(gaps, gaps >= 0, log_unit, r, log_prior)


def _by_rank(costs: Array, log_unit: Array, r: float, log_prior: Array | None) -> Array:
    problems = costs.size // len(costs)
    starts = np.arange(0, costs.size, len(costs))
    order = np.argsort(costs.T.reshape(problems, -1)) + starts[:, None]
    ranked = costs.T.ravel()[order].T
    ranked_prior = None if log_prior is None else log_prior.T.ravel()[order].T
    last = _last_with_weight(ranked, np.broadcast_to(log_unit, problems), r, ranked_prior)

    width = last.max() + 1
    kept = np.ascontiguousarray(ranked[:width]) if problems > width else ranked[:width]
    kept_prior = None if ranked_prior is None else ranked_prior[:width]
    gaps = ranked[last, np.arange(problems)] - kept
    weights = np.zeros(costs.size)
    weights[order[:, :width].T] = _on_the_support(gaps, gaps >= 0, log_unit, r, kept_prior)
    return weights.reshape(costs.T.shape).T


def _last_with_weight(ranked: Array, log_unit: Array, r: float, log_prior: Array | None) -> Array:
    """The rank of the worst item with weight, by probes that gallop up the ranks, then bisect."""
    inside = np.zeros(ranked.shape[1], dtype=int)
    outside = inside + len(ranked)
    while len(open_ := np.flatnonzero(outside - inside > 1)):
        probe = np.minimum(GALLOP * inside[open_] + GALLOP - 1, (inside[open_] + outside[open_]) // 2)
        width = probe.max()
        gaps = ranked[probe, open_] - ranked[:width].take(open_, axis=1)
        prior = None if log_prior is None else log_prior[:width, open_]
        has_weight = _has_weight(gaps, log_unit[open_], r, prior)
        inside[open_] = np.where(has_weight, probe, inside[open_])
        outside[open_] = np.where(has_weight, outside[open_], probe)
    return inside


def _has_weight(gaps: Array, log_unit: Array, r: float, log_prior: Array | None) -> Array:
    """Whether the better items leave any weight to one whose cost lies ``gaps`` above theirs."""
    better = gaps > 0
    # Adding the mask keeps log off its slow path at 0, and the minimum with it drops those items again.
    logs = (np.log(abs(gaps) + ~better) - log_unit) / r
    shares = np.exp(logs if log_prior is None else logs + log_prior)
    return np.add.reduce(np.fmin(shares, better)) < 1 - EDGE


def _on_the_support(gaps: Array, support: Array, log_unit: Array, r: float, log_prior: Array | None) -> Array:
    if log_prior is not None or abs(r) > MODERATE:
        log_prior = np.where(support, 0.0 if log_prior is None else log_prior, -np.inf)
        log_gaps = np.where(support, np.log(gaps) - log_unit, 0.0)
        levels = partial(_levels_in_logarithms, log_gaps, log_prior, r)
        iteration = partial(_step, levels, min(abs(r), 1.0))
        return converge(iteration, -log_sum_exp(log_prior), FINE / SHARPER**2).weights()

    gaps = np.where(support, gaps / np.exp(log_unit), 1.0)
    mask = support.astype(float)
    log_level = -np.log(mask.sum(axis=0))
    if gaps.size >= WARM_START_FROM and r <= WARM_START_UP_TO:
        levels = partial(_levels, gaps.astype(np.float32), mask.astype(np.float32), r)
        rough = converge(partial(_step, levels, 1.0), log_level.astype(np.float32), COARSE / SHARPER)
        log_level = rough.unknown.astype(float)
    return converge(partial(_step, partial(_levels, gaps, mask, r), 1.0), log_level, FINE / SHARPER).weights()


def _levels(gaps: Array, mask: Array, r: float, log_level: PerProblem) -> tuple[Array, Array]:
    power = np.maximum(np.exp(r * log_level), np.finfo(gaps.dtype).tiny)
    powers = gaps + power
    weights = np.sqrt(powers) if r == 2 else np.exp(np.log(powers) * (1 / r))
    weights *= mask
    return weights, weights * power / powers


def _levels_in_logarithms(
    log_gaps: Array, log_prior: Array, r: float, log_level: PerProblem
) -> tuple[Array, Array]:
    log_powers = np.logaddexp(r * log_level, log_gaps)
    weights = np.exp(log_prior + log_powers / r)
    return weights, weights * np.exp(r * log_level - log_powers)


def _step(levels: Levels, power: float, log_level: PerProblem) -> Step:
    """A Newton step in ``level**power``."""
    weights, slopes = levels(log_level)
    missing = 1 - np.add.reduce(weights)
    change = missing / np.add.reduce(slopes)
    new_log_level = log_level + np.log(np.maximum(1 + power * change, LARGEST_FALL)) / power
    return Step(
        new_log_level, missing / (1 + np.abs(log_level)), lambda: np.maximum(weights + slopes * change, 0.0)
    )
