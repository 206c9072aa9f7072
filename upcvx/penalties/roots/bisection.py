"""The search that needs nothing but a rising slope: it copes with kinks, flat stretches and any scale."""

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.roots.floats import LARGEST, SMALLEST_NORMAL, halfway, last_where
from upcvx.penalties.roots.prepared import Prepared
from upcvx.penalties.separable import pick

RESOLVED = 64 * EPS  # of the total: a bracket this narrow leaves nothing to find
MAX_ORIGINS = 4  # each finds at least 15 more digits of the multiplier


def solve(problem: Prepared) -> Array:
    """The optimal weights. Where they are not unique, equal items get equal weights."""
    lower = np.broadcast_to(problem.lower, problem.costs.shape)
    upper = np.broadcast_to(problem.upper, problem.costs.shape)
    if problem.total is None:
        return _without_total(problem, lower, upper)
    low = lower.copy()
    high = np.maximum(np.minimum(upper, problem.total), lower)
    origin = problem.costs.min(axis=0)
    todo = np.arange(low.shape[1])
    for _ in range(MAX_ORIGINS):
        part = problem.take(todo)
        low[:, todo], high[:, todo] = _narrow(part, origin, low[:, todo], high[:, todo], problem.total)
        # Costs measured from the least certain item keep the digits that tell it from its neighbours.
        widths = high[:, todo] - low[:, todo]
        origin = pick(part.costs, widths.argmax(axis=0))
        uncertain = ((widths > RESOLVED * problem.total) & (part.costs != origin)).any(axis=0)
        todo = todo[uncertain]
        origin = origin[uncertain]
        if not len(todo):
            break
    widths = high - low
    share = np.clip((problem.total - low.sum(axis=0)) / widths.sum(axis=0), 0.0, 1.0)
    return problem.clip(low + np.nan_to_num(share) * widths)


def _without_total(problem: Prepared, lower: Array, upper: Array) -> Array:
    """Each term's smallest minimiser."""
    targets = problem.targets(0.0)
    falling = last_where(lambda weights: problem.slopes(weights) < targets, lower, np.minimum(upper, LARGEST))
    weights = np.where(falling > np.maximum(lower, SMALLEST_NORMAL), np.nextafter(falling, np.inf), lower)
    return np.where(problem.keeps_falling(), np.inf, np.minimum(weights, upper))


def _narrow(problem: Prepared, origin: Array, low: Array, high: Array, total: float) -> tuple[Array, Array]:
    """Bisect the multiplier down to a root or to two neighbouring floats. Return bounds on the weights.

    The weights at a trial multiplier are bisected too, between ``below`` and ``above``, but only
    until their sum is known to lie on one side of the total.
    """
    targets = problem.targets(origin)
    least = np.full(targets.shape[1], -LARGEST)
    most = -least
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
    return low, high
