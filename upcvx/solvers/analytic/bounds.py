"""The analytic weights under a prior and bounds."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.means import power_of_log
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.power.simplex import pick, simplex_weights

ROUNDS_BEFORE_SEARCH = 4


def bounded_weights(form: Form, objective: Objective) -> Array:
    """Minimise ``objective`` within the bounds and the domain of ``form``; rows are left out.

    Solve without bounds, and peg the violators on the side that is violated by more in total:
    they are at their bound in the optimum too (Bitran and Hax's rule). Repeat on the rest.
    """
    lower, upper = form.domain.lower, form.domain.upper
    if not form.domain.has_total:
        return np.clip(objective.orthant_weights(), lower, upper)
    if not lower.any() and upper.min() >= 1:
        return simplex_weights(objective.costs, objective.strength, objective.q, objective.log_prior)
    pegs = np.where(lower == upper, lower, np.nan)
    rounds = 0
    while True:
        weights = _spread_the_rest(objective, pegs)
        over, under = np.maximum(weights - upper, 0.0), np.maximum(lower - weights, 0.0)
        balance = over.sum(axis=0) - under.sum(axis=0)
        capped, floored = (over > 0) & (balance >= 0), (under > 0) & (balance <= 0)
        if not (capped | floored).any():
            return weights
        pegs = np.where(capped, upper, np.where(floored, lower, pegs))
        rounds += 1
        if rounds == ROUNDS_BEFORE_SEARCH:  # a near-linear problem pegs only one item a round
            pegs = _search_breakpoints(objective, lower, upper, pegs)


def _spread_the_rest(objective: Objective, pegs: Array) -> Array:
    loose = np.isnan(pegs)
    if loose.all():
        return simplex_weights(objective.costs, objective.strength, objective.q, objective.log_prior)
    mass = np.maximum(1 - np.where(loose, 0.0, pegs).sum(axis=0), 0.0)
    # A problem with nothing left to spread gets a stand-in, whose answer is not used.
    costs = np.where(loose.any(axis=0), np.where(loose, objective.costs, np.inf), 0.0)
    log_prior = objective.log_w - np.log(np.where(mass > 0, mass, 1.0))
    return np.where(loose, mass * simplex_weights(costs, objective.strength, objective.q, log_prior), pegs)


def _search_breakpoints(objective: Objective, lower: Array, upper: Array, pegs: Array) -> Array:
    """Bisect the multipliers at which a weight meets a bound, pegging what each probe settles."""
    n = len(lower)
    levels = np.clip(np.concatenate([lower, upper]), 1e-300, 1.0)
    log_levels = np.log(levels) - np.concatenate([objective.log_w] * 2)
    r = objective.q - 1
    marginals = np.exp(r * log_levels) / r if abs(r) > 0.5 else power_of_log(log_levels, r)
    costs = np.concatenate([objective.gaps] * 2)
    order = np.lexsort((log_levels, costs + np.nan_to_num(objective.strength * marginals)), axis=0)
    below, above = np.zeros(lower.shape[1], dtype=int), (costs < np.inf).sum(axis=0)
    while (above - below > 1).any():
        middle = (below + above) // 2
        probe = pick(order, middle)
        weights = objective.response(probe % n, pick(levels, probe))
        total = np.clip(weights, lower, upper).sum(axis=0)
        pegs = np.where((total < 1) & (weights >= upper), upper, pegs)
        pegs = np.where((total > 1) & (weights <= lower), lower, pegs)
        below, above = np.where(total < 1, middle, below), np.where(total < 1, above, middle)
    return pegs
