"""The paper's closed forms, from the user's own inputs and never from the lowered problem."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical import rows as canonical_rows
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.paradigms import ExponentialDecay, Unified
from upcvx.penalties.power import Power
from upcvx.problem.builder import WeightProblem
from upcvx.problem.parts import Bound, Rows
from upcvx.solvers.analytic.bounds import bounded_weights


def orthant_solution(losses: Array, lam: float, q: float) -> tuple[Array, float]:
    """Lemma 2: the weights and the value without ``sum(a) = 1``."""
    weights = (losses / abs(lam * q)) ** (1 / (q - 1))
    return weights, float((1 - 1 / q) * (weights * losses).sum())


def constrained_solution(problem: WeightProblem, shadow_prices: Mapping[str, Any]) -> Array:
    """The weights under the prior and the bounds, with the rows priced into the losses."""
    losses, paradigm = problem.losses, problem.paradigm
    if not problem.parts and problem.prior_weights is None and problem.domain == "simplex":
        return paradigm.weights(losses)
    prior = (losses < np.inf) * (1.0 if problem.prior_weights is None else problem.prior_weights)
    present = prior > 0
    tilt = -sum(np.atleast_1d(shadow_prices[p.name]) @ p.matrix for p in problem.parts if isinstance(p, Rows))
    if isinstance(paradigm, ExponentialDecay):
        q = paradigm.gamma
        costs, m = 0 * prior + tilt, q * (q - 1) * losses.min()
        log_prior = np.log(losses / losses.min()) / (1 - q)
    else:
        unified: Any = paradigm.as_unified(losses)
        m, q = (
            (unified.lam * unified.q * (unified.q - 1), unified.q)
            if isinstance(unified, Unified)
            else unified.power
        )
        costs = losses + tilt / paradigm.coefficients(losses).sum()
        log_prior = np.log(prior / prior.sum() * present.sum())
    objective = Objective(
        np.where(present, costs, np.inf)[:, None], m, Power(q), np.where(present, log_prior, 0.0)[:, None]
    )
    lower, upper = (limits[:, None] for limits in bounds_of(problem))
    no_rows = canonical_rows.Rows(np.zeros((0, len(losses))), np.zeros(0, dtype=bool), np.zeros((0, 1)))
    domain = Domain(lower, upper, 1.0 if problem.domain == "simplex" else None)
    return bounded_weights(Form(objective, domain, no_rows), objective)[:, 0]


def bounds_of(problem: WeightProblem) -> tuple[Array, Array]:
    bounds = [part for part in problem.parts if isinstance(part, Bound)]
    present = (problem.losses < np.inf) & (
        True if problem.prior_weights is None else problem.prior_weights > 0
    )
    lower = np.max([0.0 * present, *(part.limits for part in bounds if not part.is_upper)], axis=0)
    upper = np.min([np.inf + present, *(part.limits for part in bounds if part.is_upper)], axis=0)
    return np.where(present, lower, 0.0), np.where(present, upper, 0.0)


def breaches(problem: WeightProblem, weights: Array) -> dict[str, float]:
    """How far ``weights`` break each affine part, in units of the weights."""
    lower, upper = bounds_of(problem)
    found = {"weights >= 0": -weights.min(), "the bounds": np.maximum(lower - weights, weights - upper).max()}
    if problem.domain == "simplex":
        found["sum(a) = 1"] = abs(weights.sum() - 1)
    for part in problem.parts:
        if isinstance(part, Rows):
            values, sizes = part.matrix @ weights, abs(part.matrix).max(axis=1)
            found[str(part)] = (
                np.maximum(part.at_least - values, values - part.at_most) / np.where(sizes > 0, sizes, 1.0)
            ).max()
    return {name: max(float(breach), 0.0) for name, breach in found.items()}
