"""The quick route for a regular penalty: a start from its table, then Newton's method on all weights."""

import math

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.roots.separable import Separable
from upcvx.penalties.roots.table import REACH, InverseSlope, inverse_slope

ROUGH = 1e-3  # relative miss of the total from which two Newton steps reach full precision
MAX_ROUGH_STEPS = 40
MAX_ROUNDS = 12  # of two Newton steps; what has not settled by then is left to bisection
MAX_RESPONSE = 1e100  # stands in for the infinite response at a curvature of 0
KEPT = 0.01  # of the distance to an infinitely steep end, which a step must not cover
# A weight has settled once its root lies within this much of itself, plus this much of the largest.
SETTLED_OWN = 1e-12
SETTLED_LARGEST = 1e-14


def solve(problem: Separable) -> tuple[Array, Array]:
    """The weights, and the problems in which they did not settle."""
    weights, origin = _start(problem)
    gaps = problem.gaps(origin)
    multipliers = np.zeros(gaps.shape[1])
    steep_ends = np.isinf(problem.penalty.slope(np.array(problem.penalty.interval)))
    result = weights
    todo = np.arange(gaps.shape[1])
    for _ in range(MAX_ROUNDS):
        for _ in range(2):
            weights, multipliers = _step(problem, gaps, weights, multipliers, steep_ends)
        result = _stored(result, todo, weights)
        unsettled = np.flatnonzero(~_has_settled(problem, gaps, weights, multipliers))
        todo = todo[unsettled]
        if not len(todo):
            break
        problem = problem.take(unsettled)
        gaps = gaps.take(unsettled, axis=1)
        weights = weights.take(unsettled, axis=1)
        multipliers = multipliers[unsettled]
    return result, todo


def _stored(result: Array, problems: Array, weights: Array) -> Array:
    if weights.shape == result.shape:
        return weights
    result[:, problems] = weights
    return result


def _start(problem: Separable) -> tuple[Array, Array | float]:
    """Weights from the table, and their multiplier. Costs measured from it lose no digits that matter."""
    if problem.total is None:
        table = inverse_slope(problem.penalty, 1.0)
        levels, _ = table((problem.gaps(0.0) + table.centre) / -table.unit)
        return problem.clip(problem.weights(levels)), 0.0
    prior_sum = problem.weights(np.ones((len(problem.costs), 1))).sum(axis=0).mean()
    table = inverse_slope(problem.penalty, problem.total / prior_sum)
    best = problem.costs.min(axis=0)
    weights, distances = _meet_total(problem, problem.gaps(best) / table.unit, table, problem.total)
    return weights, best + problem.strength * (table.centre + table.unit * distances)


def _meet_total(problem: Separable, gaps: Array, table: InverseSlope, total: float) -> tuple[Array, Array]:
    """Newton's method on the logarithm of the tabulated weights' sum, inside a shrinking bracket."""
    found = np.zeros(gaps.shape[1])
    trial = found.copy()
    least = np.full_like(found, -math.exp(REACH))
    most = gaps.max(axis=0) + math.exp(REACH)
    result = gaps
    todo = np.arange(len(found))
    for _ in range(MAX_ROUGH_STEPS):
        unbounded, responses = map(problem.weights, table(trial - gaps))
        weights = problem.clip(unbounded)
        result = _stored(result, todo, weights)
        found[todo] = trial
        sums = weights.sum(axis=0)
        misses = np.log(total / sums)
        unmet = abs(misses) > ROUGH
        if not unmet.any():
            break
        least = np.where(misses > 0, trial, least)
        most = np.where(misses > 0, most, trial)
        responses *= weights == unbounded
        stepped = trial + misses * sums / responses.sum(axis=0)
        stepped = np.where((least < stepped) & (stepped < most), stepped, _middle(least, most))
        trial = np.where(unmet, stepped, trial)
        if 2 * np.count_nonzero(unmet) < len(unmet):
            kept = np.flatnonzero(unmet)
            problem = problem.take(kept)
            gaps = gaps.take(kept, axis=1)
            todo, trial, least, most = (values[kept] for values in (todo, trial, least, most))
    return result, found


def _middle(least: Array, most: Array) -> Array:
    """Halfway in size between ends of very different sizes, and plainly halfway between close ones."""
    return np.sinh((np.arcsinh(least) + np.arcsinh(most)) / 2)


def _step(
    problem: Separable, gaps: Array, weights: Array, multipliers: Array, steep_ends: Array
) -> tuple[Array, Array]:
    """One Newton step in the weights and the multiplier together, which needs no inverse of the slope."""
    residuals = multipliers - gaps
    residuals -= problem.slopes(weights)
    can_move = ((weights > problem.lower) | (residuals > 0)) & ((weights < problem.upper) | (residuals < 0))
    can_move &= np.isfinite(residuals)
    if not can_move.all():
        residuals = np.where(can_move, residuals, 0.0)
    responses = np.fmin(problem.responses(weights), MAX_RESPONSE)
    responses *= can_move
    stepped = residuals * responses
    stepped += weights
    if problem.total is not None:
        response = responses.sum(axis=0)
        rise = np.where(response > 0, (problem.total - stepped.sum(axis=0)) / response, 0.0)
        multipliers = multipliers + rise
        responses *= rise
        stepped += responses
    for end, is_steep, limit in zip(
        problem.penalty.interval, steep_ends, (np.maximum, np.minimum), strict=True
    ):
        if is_steep and end < math.inf:
            limit(stepped, KEPT * weights + problem.weights(np.array((1 - KEPT) * end)), out=stepped)
    return problem.clip(stepped), multipliers


def _has_settled(problem: Separable, gaps: Array, weights: Array, multipliers: Array) -> Array:
    """Whether each slope crosses its target next to its weight. A small step would not show that."""
    margins = SETTLED_OWN * weights
    margins += SETTLED_LARGEST * weights.max(axis=0)
    targets = multipliers - gaps
    rounding = 4 * EPS * abs(targets)
    below = weights - margins
    above = weights + margins
    settled = (below <= problem.lower) | (problem.slopes(below) <= targets + rounding)
    settled &= (above >= problem.upper) | (problem.slopes(above) >= targets - rounding)
    if problem.total is None:
        return (settled & ~problem.keeps_falling() & np.isfinite(weights)).all(axis=0)
    sum_rounding = (8 + math.sqrt(len(weights))) * EPS * problem.total
    return settled.all(axis=0) & (abs(weights.sum(axis=0) - problem.total) <= sum_rounding)
