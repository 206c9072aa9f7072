"""The search that needs nothing but a rising slope: it copes with kinks, flat stretches and any scale."""

import numpy as np

from upcvx.base.arrays import pick
from upcvx.base.inputs import EPS, LARGEST, SMALLEST_NORMAL, Array
from upcvx.penalties.roots.floats import halfway, last_where
from upcvx.penalties.roots.prepared import Prepared

RESOLVED = 64 * EPS  # of the total: a bracket this narrow leaves nothing to find
MAX_ORIGINS = 3  # each finds about 15 more digits of the multiplier


def solve(problem: Prepared) -> Array:
    """The optimal weights. Where they are not unique, equal items get equal weights."""
    if problem.total is None:
        return _without_total(problem)
    total = problem.total
    weights = np.empty_like(problem.costs)
    origin = problem.costs.min(axis=0)
    todo = np.arange(len(origin))
    for _ in range(MAX_ORIGINS):
        low, high = _narrow(problem, origin, total)
        widths = high - low
        share = np.clip((total - low.sum(axis=0)) / widths.sum(axis=0), 0.0, 1.0)
        between = low + np.nan_to_num(share) * widths
        weights[:, todo] = problem.clip(np.where(between < SMALLEST_NORMAL, 0.0, between))

        # Costs measured from the least certain item keep the digits that tell it from its neighbours.
        is_free = (high > problem.lower) & (low < problem.upper)
        rounding = EPS * abs(problem.targets(origin)) * problem.responses(high)
        doubts = np.where(is_free & (problem.costs != origin), np.fmax(widths, rounding), 0.0)
        doubtful = np.flatnonzero(doubts.max(axis=0) > RESOLVED * total)
        if not len(doubtful):
            break
        origin = pick(problem.costs, doubts.argmax(axis=0))[doubtful]
        problem = problem.take(doubtful)
        todo = todo[doubtful]
    return weights


def _without_total(problem: Prepared) -> Array:
    lower = np.broadcast_to(problem.lower, problem.costs.shape)
    weights = _own_optima(problem, problem.targets(0.0), lower, np.minimum(problem.upper, LARGEST))
    return np.where(problem.keeps_falling(), np.inf, weights)


def _own_optima(problem: Prepared, targets: Array, low: Array, high: Array) -> Array:
    """The smallest weights from ``low`` to ``high`` whose slopes reach their ``targets``."""
    short = last_where(lambda weights: problem.slopes(weights) < targets, low, high)
    is_inside = short > np.maximum(low, SMALLEST_NORMAL)
    return np.where(is_inside, np.minimum(np.nextafter(short, np.inf), high), low)


def _narrow(problem: Prepared, origin: Array, total: float) -> tuple[Array, Array]:
    """Bisect the multiplier down to a root or to two neighbouring floats, and give the weights at both.

    The weights at a trial multiplier are bisected too, between ``below`` and ``above``, but only
    until their sum is known to lie on one side of the total.
    """
    targets = problem.targets(origin)
    least = np.full(targets.shape[1], -LARGEST)
    most = -least
    low = np.broadcast_to(problem.lower, targets.shape)
    high = np.maximum(np.minimum(problem.upper, total), low)
    below = low
    above = high
    while ((trial := halfway(least, most)) > least).any():
        middle = halfway(below, above)
        exhausted = (middle == below).all(axis=0)
        rises = problem.slopes(middle) < targets + trial
        above = np.where(rises, above, middle)
        below = np.where(rises, middle, below)

        searching = trial > least
        smallest_sum = below.sum(axis=0)
        largest_sum = above.sum(axis=0)
        too_small = searching & (largest_sum < total - problem.sum_rounding)
        too_large = searching & (smallest_sum > total + problem.sum_rounding)
        is_narrow = exhausted | (largest_sum - smallest_sum <= EPS * total)
        is_root = searching & is_narrow & ~too_small & ~too_large
        if not (too_small | too_large | is_root).any():
            continue
        least = np.where(too_small | is_root, trial, least)
        most = np.where(too_large | is_root, trial, most)
        low = np.where(too_small | is_root, below, low)
        high = np.where(too_large | is_root, above, high)
        below = np.where(too_large, low, below)
        above = np.where(too_small, high, above)
    return _own_optima(problem, targets + least, low, high), _own_optima(problem, targets + most, low, high)
