"""The quick route for a regular penalty: Newton's method on all the weights and the multiplier at once."""

import math

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.roots.prepared import Prepared
from upcvx.penalties.roots.start import start, stored

MAX_ROUNDS = 12  # of two steps; what has not settled by then is left to bisection
MAX_RESPONSE = 1e100  # stands in for the infinite response at a curvature of 0
KEPT = 0.01  # of the distance to an infinitely steep end, which a step must not cover
HARMLESS_RISE = 1e-13  # of the multiplier: too small to unsettle a weight
# A weight has settled once its root lies within this much of itself, plus this much of the largest.
SETTLED_OWN = 1e-12
SETTLED_LARGEST = 1e-14


def solve(problem: Prepared) -> tuple[Array, Array]:
    """The weights, and the problems in which they did not settle."""
    weights, multipliers = start(problem)
    result = weights
    todo = np.arange(weights.shape[1])
    for _ in range(MAX_ROUNDS):
        weights, multipliers, settled = _round(problem, weights, multipliers)
        result = stored(result, todo, weights)
        unsettled = np.flatnonzero(~settled)
        todo = todo[unsettled]
        if not len(todo):
            break
        problem = problem.take(unsettled)
        weights = weights.take(unsettled, axis=1)
        multipliers = multipliers[unsettled]
    return result, todo


def _round(problem: Prepared, weights: Array, multipliers: Array) -> tuple[Array, Array, Array]:
    """Two steps, which share their curvatures, and whether each problem has then settled."""
    targets = problem.targets(multipliers)
    responses = problem.responses(weights).clip(0.0, MAX_RESPONSE)
    rises = np.zeros_like(multipliers)
    for _ in range(2):
        weights, rise = _step(problem, weights, targets, responses)
        targets += rise
        rises += rise
    settled = _has_settled(problem, weights, targets)
    if problem.total is not None:  # a large rise cancels digits of the targets, which a new round restores
        inside = (weights > problem.lower) & (weights < problem.upper)
        response = np.einsum("ij,ij->j", responses, inside)
        settled &= EPS * abs(rises) * response <= SETTLED_LARGEST * problem.total
    return weights, multipliers + problem.strength * rises, settled


def _step(problem: Prepared, weights: Array, targets: Array, responses: Array) -> tuple[Array, Array | float]:
    """New weights, and the rise of the multiplier that restores their total."""
    residuals = targets - problem.slopes(weights)
    is_above = weights > problem.lower
    is_below = weights < problem.upper
    if not (is_above.all() and is_below.all() and np.isfinite(residuals.sum())):
        can_move = (is_above | (residuals > 0)) & (is_below | (residuals < 0)) & np.isfinite(residuals)
        residuals[~can_move] = 0.0
        responses = responses * can_move
    stepped = np.multiply(residuals, responses, out=residuals)
    stepped += weights
    rise: Array | float = 0.0
    if problem.total is not None:
        misses = problem.total - stepped.sum(axis=0)
        response = responses.sum(axis=0)
        # Weights that hardly respond must not chase a miss that is only rounding.
        is_real = (abs(misses) > problem.sum_rounding) | (abs(misses) < HARMLESS_RISE * response)
        rise = np.where(is_real & (response > 0), misses / response, 0.0)
        stepped += responses * rise
    return problem.clip(_short_of_steep_ends(problem, weights, stepped)), rise


def _short_of_steep_ends(problem: Prepared, weights: Array, stepped: Array) -> Array:
    """At an end with an infinite slope, no later step could move a weight again."""
    levels = problem.levels(stepped)
    low, high = problem.penalty.interval
    if levels.min() > low and levels.max() < high:
        return stepped
    for end, is_past in ((low, levels <= low), (high, levels >= high)):
        if end < math.inf and np.isinf(problem.penalty.slope(np.array(end))):
            stepped = np.where(is_past, KEPT * weights + problem.weights(np.array((1 - KEPT) * end)), stepped)
    return stepped


def _has_settled(problem: Prepared, weights: Array, targets: Array) -> Array:
    """Whether each slope crosses its target next to its weight. A small step would not show that."""
    margins = SETTLED_OWN * weights
    margins += SETTLED_LARGEST * weights.max(axis=0)
    rounding = abs(targets)
    rounding *= 4 * EPS
    below = weights - margins
    above = np.add(weights, margins, out=margins)
    settled = (below <= problem.lower) | (problem.slopes(below) - targets <= rounding)
    settled &= (above >= problem.upper) | (targets - problem.slopes(above) <= rounding)
    if problem.total is None:
        return np.logical_and.reduce(settled & ~problem.keeps_falling() & np.isfinite(weights))
    return settled.all(axis=0) & (abs(weights.sum(axis=0) - problem.total) <= 2 * problem.sum_rounding)
