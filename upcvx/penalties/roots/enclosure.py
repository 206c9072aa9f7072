"""A proved bound on the error of given weights, from the signs of their marginal costs.

At any multiplier each weight has its own optimum, and all of these move the same way as the multiplier
does. So no weight is further from the solution than the miss of the total plus the sum of the
distances from those optima.
"""

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.roots.separable import Separable, of_item

LEVEL_ROUNDING = 6 * EPS  # of a weight on its way to a level and back: an exp, a sum and a division
TIGHT = 1e-12  # of the total: a bound that no other choice of multiplier need improve
GROWTH = 8  # of a distance that fails its test
MAX_TESTS = 24  # GROWTH**MAX_TESTS takes a distance from one rounding error to beyond the total


def error_bound(problem: Separable, weights: Array) -> Array:
    inside = problem.clip(weights)
    if problem.total is None:
        targets = -problem.gaps(0.0)
        bound = _distances(problem, inside, targets, EPS * abs(targets)).max(axis=0)
    else:
        room = np.minimum(inside - problem.lower, problem.upper - inside)
        responses = np.where(room > 0, np.nan_to_num(problem.responses(inside)), -1.0)
        bound = _summed_distances(problem, inside, responses)
        if (bound > TIGHT * problem.total).any():  # the most responsive weight may belong at a bound
            bound = np.fmin(bound, _summed_distances(problem, inside, np.where(room > 0, room, -1.0)))
        bound += _miss(inside, problem.total)
    bound += abs(weights - inside).max(axis=0)
    return np.where(np.isnan(bound), np.inf, bound * (1 + (len(weights) + 4) * EPS))


def _summed_distances(problem: Separable, weights: Array, merits: Array) -> Array:
    """The multiplier is the exact marginal cost of the pivot, the free item of most merit."""
    levels = problem.levels(weights)
    pivot = merits.argmax(axis=0)
    pivot_level = of_item(levels, pivot)
    all_held = merits.max(axis=0) < 0
    can_fall = weights > problem.lower
    if all_held.any():  # then the pivot is the item that would be the first to give weight up
        just_below = levels * (1 - LEVEL_ROUNDING)
        marginals = problem.gaps(problem.costs.min(axis=0)) + problem.penalty.slope(just_below)
        pivot = np.where(all_held, np.where(can_fall, marginals, -np.inf).argmax(axis=0), pivot)
        pivot_level = np.where(all_held, of_item(just_below, pivot), pivot_level)

    pivot_cost = of_item(problem.costs, pivot)
    gaps = problem.gaps(pivot_cost)
    targets = problem.penalty.slope(pivot_level) - gaps
    errors = problem.penalty.slope_error(pivot_level) + 2 * EPS * (abs(gaps) + abs(targets))
    distances = _distances(problem, weights, targets, errors)
    like_pivot = (problem.costs == pivot_cost) & (levels == of_item(levels, pivot))
    distances = np.where(like_pivot, 3 * LEVEL_ROUNDING * weights, distances)
    # If no weight can fall, all are optimal at a multiplier of -inf.
    return np.where(can_fall.any(axis=0), distances, LEVEL_ROUNDING * weights).sum(axis=0)


def _distances(problem: Separable, weights: Array, targets: Array, errors: Array) -> Array:
    """Bounds on each weight's distance from where its slope meets a target known to within ``errors``."""

    def shortfall(points: Array, side: int) -> Array:
        """Negative only if the slope at ``points`` is proved to lie on that ``side`` of the target."""
        levels = problem.levels(points)
        slopes = problem.penalty.slope(levels)
        allowance = np.where(
            np.isinf(slopes), 0.0, (errors + problem.penalty.slope_error(levels)) * (1 + 4 * EPS)
        )
        return side * (targets - slopes) + allowance

    responses = problem.responses(weights)
    smallest = EPS * (weights + weights.mean(axis=0)) + np.finfo(float).tiny
    distances = np.zeros_like(weights)
    for side, room in ((1, problem.upper - weights), (-1, weights - problem.lower)):
        shortfalls = shortfall(weights, side)
        proved = (shortfalls < 0) | (room <= 0)
        guesses = np.nan_to_num(1.25 * shortfalls * responses, posinf=0.0)  # a Newton step, and a little
        trials = np.where(proved, 0.0, np.minimum(np.maximum(guesses, 0.0) + smallest, room))
        for _ in range(MAX_TESTS):
            proved |= (trials >= room) | (shortfall(weights + side * trials, side) < 0)
            if proved.all():
                break
            trials = np.where(proved, trials, np.minimum(GROWTH * trials, room))
        distances = np.maximum(distances, np.where(proved, trials, room))
    return distances + LEVEL_ROUNDING * (weights + distances)


def _miss(weights: Array, total: float) -> Array:
    """A bound on ``abs(sum(weights) - total)`` that does not grow with the number of weights."""
    offset = 4 * np.maximum(weights.sum(axis=0), total)
    coarse = (weights + offset) - offset  # multiples of one power of 2, which add up exactly
    fine = weights - coarse
    coarse_miss = coarse.sum(axis=0) - total
    rounding = EPS * (abs(coarse_miss) + len(weights) * abs(fine).sum(axis=0))
    return abs(coarse_miss + fine.sum(axis=0)) + rounding
