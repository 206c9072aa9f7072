"""The power family's weights under a prior and bounds, with or without a total."""

from dataclasses import replace

import numpy as np

from upcvx.base.arrays import PerProblem, is_number, pick
from upcvx.base.inputs import Array
from upcvx.base.means import log_ratio, power_of_log
from upcvx.penalties.power.enclosure import response
from upcvx.penalties.power.iteration import FLOAT64
from upcvx.penalties.power.simplex import simplex_weights
from upcvx.penalties.separable import FLOOR, Separable, pairwise_sum

ROUNDS_BEFORE_SEARCH = 4  # or log2(items), the search's own length; a nearly linear problem needs it


def orthant_weights(problem: Separable, q: float) -> Array:
    """Each term's own minimiser (Lemma 2), before the bounds. It is +inf where the term falls for ever."""
    r = q - 1
    if r == 0:
        logs = problem.costs * (-1 / problem.strength)
        logs -= 1
    elif 1 / FLOAT64.moderate <= abs(r) <= 2:  # a ratio that leaves the range of floats is no visible weight
        levels = problem.costs * (-r / problem.strength)
        np.maximum(levels, 0.0, out=levels)
        levels **= 1 / r
        return levels if problem.log_prior is None else levels * np.exp(problem.log_prior)
    else:
        slopes = np.maximum(-np.sign(r) * problem.costs, 0.0)
        logs = log_ratio(slopes, problem.strength / abs(r)) / r
    if problem.log_prior is not None:
        logs += problem.log_prior
    return np.exp(logs, out=logs)


def pegged_weights(problem: Separable, q: float, total: float) -> Array:
    """The optimum at this ``total``, by Bitran and Hax's rule.

    Solve without bounds, and peg the violators on the side that is violated by more in all: they
    are at their bound in the optimum too. Repeat on the rest.
    """
    lower = problem.lower
    upper = problem.upper
    weights = _spread(problem, q, total)
    if ((weights >= lower) & (weights <= upper)).all():
        return weights
    fixed = lower == upper
    pegs = np.where(fixed, lower, np.nan)
    if (fixed & (weights != lower)).any():
        weights = _spread_the_rest(problem, q, total, pegs)
    rounds = 0
    while True:
        over = np.maximum(weights - upper, 0.0)
        under = np.maximum(lower - weights, 0.0)
        balance = over.sum(axis=0) - under.sum(axis=0)
        capped = (over > 0) & (balance >= 0)
        floored = (under > 0) & (balance <= 0)
        if not (capped | floored).any():
            return weights
        np.copyto(pegs, upper, where=capped)
        np.copyto(pegs, lower, where=floored)
        rounds += 1
        if rounds == max(ROUNDS_BEFORE_SEARCH, len(pegs).bit_length()):
            _search_breakpoints(problem, q, total, pegs)
        weights = _spread_the_rest(problem, q, total, pegs)


def _spread(problem: Separable, q: float, mass: PerProblem) -> Array:
    """The weights that sum to ``mass``, without bounds: those on the simplex, in other units."""
    costs = problem.costs
    strength = problem.strength
    log_prior = problem.log_prior
    if not is_number(mass, 1):
        unit = np.where(mass > 0, mass, 1.0)
        scaled = strength * unit ** (q - 1)
        if log_prior is None and FLOOR < scaled.min() <= scaled.max() < 1 / FLOOR:
            strength = scaled
        else:
            log_prior = (np.zeros_like(costs) if log_prior is None else log_prior) - np.log(unit)
    if costs.shape[1] > 1:
        weights = simplex_weights(costs, strength, q, log_prior)
    else:  # for a single problem the kernels then work with scalars, which are quicker than arrays of one
        own_prior = None if log_prior is None else log_prior[:, 0]
        weights = simplex_weights(costs[:, 0], np.asarray(strength).item(), q, own_prior)[:, None]
    return weights if is_number(mass, 1) else mass * weights


def _spread_the_rest(problem: Separable, q: float, total: float, pegs: Array) -> Array:
    """``pegs`` holds the weights that are settled, and NaN for the others."""
    loose = np.isnan(pegs)
    mass = np.maximum(total - pairwise_sum(np.where(loose, 0.0, pegs)), 0.0)
    costs = np.where(loose, problem.costs, np.inf)
    costs[:, ~loose.any(axis=0)] = 0.0  # a stand-in for a problem with nothing left to spread
    return np.where(loose, _spread(replace(problem, costs=costs), q, mass), pegs)


def _search_breakpoints(problem: Separable, q: float, total: float, pegs: Array) -> None:
    """Bisect the multipliers at which a weight meets a bound, and add what each probe settles to ``pegs``."""
    r = q - 1
    bounds = np.clip(np.concatenate([problem.lower, problem.upper]), FLOOR, total)
    log_levels = np.log(bounds)
    if problem.log_prior is not None:
        log_levels -= np.tile(problem.log_prior, (2, 1))
    # Near r = 0 the constant 1 / r would drown the differences; elsewhere subtracting it would.
    slopes = np.exp(r * log_levels) / r if abs(r) > 0.5 else power_of_log(log_levels, r)
    costs = np.tile(problem.costs - problem.costs.min(axis=0), (2, 1))
    order = np.lexsort((log_levels, costs + np.nan_to_num(problem.strength * slopes)), axis=0)
    below = np.zeros(costs.shape[1], dtype=int)
    above = (costs < np.inf).sum(axis=0)
    while (above - below > 1).any():
        middle = (below + above) // 2
        probe = pick(order, middle)
        weights = response(problem, q, probe % len(pegs), pick(bounds, probe))
        reached = problem.clip(weights).sum(axis=0)
        np.copyto(pegs, problem.upper, where=(reached < total) & (weights >= problem.upper))
        np.copyto(pegs, problem.lower, where=(reached > total) & (weights <= problem.lower))
        below = np.where(reached < total, middle, below)
        above = np.where(reached < total, above, middle)
