"""The weights on the simplex for q > 2 or q < -15, found from the level of the most sensitive item.

With r = q - 1, that is the worst item with weight if r > 0, and the best item if r < 0. Seen from it,
every ``x**r`` is a sum of two positive terms, so nothing cancels. Gaps are the distances of the costs
from that item's, and ``unit = strength / |r|``.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from upcvx.base.arrays import PerProblem, extremes, is_number, log, namespace, pick, varies
from upcvx.base.inputs import Array
from upcvx.base.means import log_sum_exp
from upcvx.penalties.power.iteration import (
    COARSE,
    Step,
    converge,
    in_float32,
    precision_of,
    rough_start,
    starts_in_float32,
)

FEW_PAIRS = 1000  # up to this, testing every item at once is quicker than a search
GALLOP = 3  # each probe goes this many times as far up the ranks
LARGEST_FALL = 1e-3  # of a level in one step, which keeps it positive
SHARPER = 10  # these steps are judged by the sum, which shows a tenth of a small level's error

Levels: TypeAlias = Callable[[PerProblem], tuple[Array, Array]]  # log(level) -> weights, slopes in it


def steep_weights(costs: Array, strength: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    """Find the support by Theorem 6's test, and then solve ``sum(a) = 1`` on it by Newton's method."""
    xp = namespace(costs)
    log_unit = log(strength) - log(abs(r))
    if extremes(r)[0] < 0:
        return _on_the_support(costs - xp.min(costs, axis=0), costs < xp.inf, log_unit, r, log_prior)
    if math.prod(costs.shape) * len(costs) > FEW_PAIRS:
        return _by_rank(costs, log_unit, r, log_prior)
    pair_prior = None if log_prior is None else log_prior[:, None]
    has_weight = _has_weight(costs - costs[:, None], log_unit, r, pair_prior)
    gaps = xp.max(xp.where(has_weight, costs, -xp.inf), axis=0) - costs
    return _on_the_support(gaps, gaps >= 0, log_unit, r, log_prior)


def _by_rank(costs: Array, log_unit: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    xp = namespace(costs)
    rows = costs.T.reshape(-1, len(costs))
    order = xp.argsort(rows, axis=1, stable=False)
    order += xp.arange(len(rows), device=costs.device)[:, None] * len(costs)
    ranked = rows.reshape(-1)[order].T
    ranked_prior = None if log_prior is None else log_prior.T.reshape(-1)[order].T
    last = _last_with_weight(ranked, log_unit, r, ranked_prior)

    width = int(xp.max(last)) + 1
    kept = ranked[:width].reshape(-1).reshape(width, -1) if len(rows) > width else ranked[:width]  # C order
    kept_prior = None if ranked_prior is None else ranked_prior[:width]
    gaps = pick(ranked, last) - kept
    weights = xp.zeros_like(rows.reshape(-1))
    weights[order[:, :width].T] = _on_the_support(gaps, gaps >= 0, log_unit, r, kept_prior)
    return weights.reshape(costs.T.shape).T


def _last_with_weight(ranked: Array, log_unit: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    """The rank of the worst item with weight, by probes that gallop up the ranks, then bisect."""
    xp = namespace(ranked)
    inside = xp.zeros(ranked.shape[1], dtype=xp.int64, device=ranked.device)
    outside = inside + len(ranked)
    while len(open_ := xp.nonzero(outside - inside > 1)[0]):
        probe = xp.minimum(GALLOP * inside[open_] + GALLOP - 1, (inside[open_] + outside[open_]) // 2)
        width = int(xp.max(probe))
        gaps = ranked[probe, open_] - xp.take(ranked[:width], open_, axis=1)
        prior = None if log_prior is None else log_prior[:width, open_]
        own_unit, own_r = (xp.take(each, open_) if varies(each) else each for each in (log_unit, r))
        has_weight = _has_weight(gaps, own_unit, own_r, prior)
        inside[open_] = xp.where(has_weight, probe, inside[open_])
        outside[open_] = xp.where(has_weight, outside[open_], probe)
    return inside


def _has_weight(gaps: Array, log_unit: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    """Whether the better items leave any weight to one whose cost lies ``gaps`` above theirs."""
    xp = namespace(gaps)
    better = gaps > 0
    # Adding the mask keeps log off its slow path at 0, and the minimum with it drops those items again.
    logs = (xp.log(abs(gaps) + ~better) - log_unit) / r
    shares = xp.exp(logs if log_prior is None else logs + log_prior)
    return xp.sum(xp.fmin(shares, better), axis=0) < 1 - precision_of(gaps).edge


def _on_the_support(
    gaps: Array, support: Array, log_unit: PerProblem, r: PerProblem, log_prior: Array | None
) -> Array:
    xp = namespace(gaps)
    precision = precision_of(gaps)
    least, most = extremes(abs(r))
    tol = max(precision.fine / SHARPER, 2 * precision.edge)
    if log_prior is not None or most > precision.moderate:
        log_prior = xp.where(support, xp.zeros_like(gaps) if log_prior is None else log_prior, -xp.inf)
        log_gaps = xp.where(support, xp.log(gaps) - log_unit, 0.0)
        levels = partial(_levels_in_logarithms, log_gaps, log_prior, r)
        power = 1.0 if least >= 1 else r
        tol = max(tol / SHARPER, 4 * precision.edge)
        return converge(partial(_step, levels, power), -log_sum_exp(log_prior), tol).weights()

    gaps = xp.where(support, gaps / namespace(log_unit).exp(log_unit), 1.0)
    mask = xp.astype(support, gaps.dtype)
    log_level = -xp.log(xp.sum(mask, axis=0))
    if starts_in_float32(gaps, most):
        levels = partial(_levels, *map(in_float32, (gaps, mask, r)))
        log_level = rough_start(partial(_step, levels, 1.0), log_level, COARSE / SHARPER)
    return converge(partial(_step, partial(_levels, gaps, mask, r), 1.0), log_level, tol).weights()


def _levels(gaps: Array, mask: Array, r: PerProblem, log_level: PerProblem) -> tuple[Array, Array]:
    xp = namespace(gaps)
    power = xp.exp(xp.maximum(r * log_level, -precision_of(gaps).log_range))
    powers = gaps + power
    weights = xp.sqrt(powers) if is_number(r, 2) else xp.exp(xp.log(powers) * (1 / r))
    weights *= mask
    return weights, weights * power / powers


def _levels_in_logarithms(
    log_gaps: Array, log_prior: Array, r: PerProblem, log_level: PerProblem
) -> tuple[Array, Array]:
    xp = namespace(log_gaps)
    log_powers = xp.logaddexp(r * log_level, log_gaps)
    weights = xp.exp(log_prior + log_powers / r)
    return weights, weights * xp.exp(r * log_level - log_powers)


def _step(levels: Levels, power: PerProblem, log_level: PerProblem) -> Step:
    """A Newton step in ``level**power``."""
    weights, slopes = levels(log_level)
    xp = namespace(weights)
    missing = 1 - xp.sum(weights, axis=0)
    change = missing / xp.sum(slopes, axis=0)
    new_log_level = log_level + xp.log(xp.maximum(1 + power * change, LARGEST_FALL)) / power
    size = missing / (1 + xp.abs(log_level))
    return Step(new_log_level, size, lambda: xp.maximum(weights + slopes * change, 0.0))
