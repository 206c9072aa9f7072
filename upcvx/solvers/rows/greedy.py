"""Linear costs over a domain: fill the cheapest items up to their caps."""

import math
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.domain import Domain
from upcvx.penalties.power import Power
from upcvx.penalties.separable import Separable, only, pairwise_error, pairwise_sum, pick
from upcvx.solvers.rows.samples import SAMPLED_FROM, sample_of

DEVIATIONS = 4  # of a sample quantile, on either side: a miss, which costs a full sort, is then rare


def cheapest_weights(problem: Separable) -> Array:
    """The optimum at strength 0. Tied items share as equally as their prior and bounds allow."""
    if problem.total is None:
        return np.where(problem.costs < 0, problem.upper, problem.lower)
    last_cost = _last_cost(problem.costs, problem.lower, problem.upper, problem.total)
    weights = np.where(problem.costs < last_cost, problem.upper, problem.lower)
    tied = problem.costs == last_cost
    items = np.flatnonzero(tied) if weights.shape[1] == 1 else slice(None)
    np.copyto(weights, 0.0, where=tied)
    rest = problem.total - pairwise_sum(weights)
    share = Separable(
        costs=np.zeros_like(weights[items]),
        strength=1.0,
        log_prior=None if problem.log_prior is None else problem.log_prior[items],
        lower=np.where(tied[items], problem.lower[items], weights[items]),
        upper=np.where(tied[items], problem.upper[items], weights[items]),
        total=problem.total,
    )
    if tied[items].sum(axis=0).max() <= 1:
        weights[items] = share.clip(rest)
    else:
        weights[items] = Power(2.0).minimise(replace(share, total=rest.item()) if len(rest) == 1 else share)
    return weights


def least_cost(costs: Array, domain: Domain) -> Array:
    """The minimum of ``costs @ a`` over the domain, for finite costs; -inf if it has none."""
    total = domain.total
    if total is None:
        return _cost_at_bounds(costs, domain)
    last_cost = _last_cost(costs, domain.lower, domain.upper, total)
    above = costs - last_cost
    return last_cost * total + _cost_at_bounds(above, domain)


def _cost_at_bounds(costs: Array, domain: Domain) -> Array:
    """With the items of negative cost at their caps, and the others at their floors."""
    return (only(costs * domain.upper, costs < 0) + np.maximum(costs, 0.0) * domain.lower).sum(axis=0)


def _last_cost(costs: Array, lower: Array, upper: Array, total: float) -> Array:
    """The cost of the last item that gets more than its floor."""
    # Caps that reach the total but for rounding leave nothing to the next item.
    mass = total * (1 - 2 * pairwise_error(len(costs))) - pairwise_sum(lower)
    cheapest = costs.argmin(axis=0)
    if (pick(upper, cheapest) - pick(lower, cheapest) >= mass).all():
        return pick(costs, cheapest)
    room = np.minimum(upper, total)
    room -= lower
    if costs.shape[1] == 1 and len(costs) >= SAMPLED_FROM:
        costs, room, mass = _narrowed(costs, room, mass)
    order = np.argsort(costs, axis=0)
    room = np.take_along_axis(room, order, axis=0)
    # A plain running sum drifts by a rounding an item. Numbers on the grid of the total add up exactly.
    coarse = (room + 2 * total) - 2 * total
    is_short = coarse.cumsum(axis=0) - mass < (coarse - room).cumsum(axis=0)
    last = np.minimum(is_short.sum(axis=0), len(costs) - 1)
    return pick(costs, pick(order, last))


def _narrowed(costs: Array, room: Array, mass: Array) -> tuple[Array, Array, Array]:
    """The items whose costs a sample puts near the last one, and the mass left to them; else all."""
    sample = sample_of(len(costs), int(len(costs) ** (2 / 3)))
    ranked = sample[np.argsort(costs[sample, 0])]
    rank = int(np.searchsorted(np.cumsum(room[ranked, 0]), mass.item() * len(sample) / len(costs)))
    margin = DEVIATIONS * (2 + math.isqrt(rank))
    low = costs[ranked[rank - margin], 0] if rank >= margin else -np.inf
    high = costs[ranked[rank + margin], 0] if rank + margin < len(ranked) else np.inf
    below = costs < low
    near = np.flatnonzero(~below & (costs <= high))
    rest = mass - pairwise_sum(room * below)
    if 0 < rest.item() <= room[near].sum():
        return costs[near], room[near], rest
    return costs, room, mass
