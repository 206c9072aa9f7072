"""A proved bound on the error of given weights, from the signs of their marginal costs.

At any multiplier each weight has its own optimum, and all of these move the same way as the multiplier
does. So no weight is further from the solution than the miss of the total plus the sum of the
distances from those optima.
"""

from collections.abc import Iterator

import numpy as np

from upcvx.base.arrays import pick
from upcvx.base.inputs import EPS, SMALLEST_NORMAL, Array
from upcvx.penalties.roots.prepared import Prepared

LEVEL_ROUNDING = 6 * EPS  # of a weight on its way to a level and back: an exp, a sum and a division
TIGHT = 1e-12  # of the total: a bound that no other choice of multiplier need improve
GROWTH = 8  # of a distance that fails its test
MAX_TESTS = 24  # GROWTH**MAX_TESTS takes a distance from one rounding error to beyond the total


def error_bound(problem: Prepared, weights: Array) -> Array:
    inside = problem.clip(weights)
    if problem.total is None:
        targets = problem.targets(0.0)
        bound = _distances(problem, inside, targets, EPS * abs(targets)).max(axis=0)
    else:
        bound = np.full(weights.shape[1], np.inf)
        for pivot, level in _pivots(problem, inside, TIGHT * problem.total):
            bound = np.fmin(bound, _distances_at_pivot(problem, inside, pivot, level).sum(axis=0))
            if (bound <= TIGHT * problem.total).all():
                break
        # At a multiplier of -inf, every weight's own optimum is its lower bound.
        bound = np.fmin(bound, (inside - problem.lower + LEVEL_ROUNDING * inside).sum(axis=0))
        bound += _miss(inside, problem.total)
    bound += abs(weights - inside).max(axis=0)
    return np.where(np.isnan(bound), np.inf, bound * (1 + (len(weights) + 4) * EPS))


def _pivots(problem: Prepared, weights: Array, near: float) -> Iterator[tuple[Array, Array]]:
    """An item and a level whose marginal cost may serve as the multiplier. Any choice gives a true bound."""
    levels = problem.levels(weights)
    room = np.minimum(weights - problem.lower, problem.upper - weights)
    most_responsive = np.where(room > 0, np.nan_to_num(problem.responses(weights)), -1.0).argmax(axis=0)
    yield most_responsive, pick(levels, most_responsive)

    most_free = room.argmax(axis=0)
    yield most_free, pick(levels, most_free)

    just_below = levels * (1 - LEVEL_ROUNDING)
    marginals = problem.penalty.slope(just_below) - problem.targets(problem.costs.min(axis=0))
    first_to_fall = np.where(weights > problem.lower + near, marginals, -np.inf).argmax(axis=0)
    yield first_to_fall, pick(just_below, first_to_fall)


def _distances_at_pivot(problem: Prepared, weights: Array, pivot: Array, level: Array) -> Array:
    """The multiplier is the exact marginal cost of ``pivot`` at ``level``, so that is its own optimum."""
    pivot_cost = pick(problem.costs, pivot)
    offsets = problem.targets(pivot_cost)
    targets = problem.penalty.slope(level) + offsets
    errors = problem.penalty.slope_error(level) + 2 * EPS * (abs(offsets) + abs(targets))
    like_pivot = problem.costs == pivot_cost
    own_optima = problem.clip(problem.weights(np.broadcast_to(level, weights.shape)))
    exact = abs(weights - own_optima) + LEVEL_ROUNDING * np.maximum(weights, own_optima)
    return np.where(like_pivot, exact, _distances(problem, weights, targets, errors))


def _distances(problem: Prepared, weights: Array, targets: Array, errors: Array) -> Array:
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
    smallest = EPS * (weights + weights.mean(axis=0)) + SMALLEST_NORMAL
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
