"""The objective as the user wrote it, beside the one that the solvers minimise."""

import cvxpy as cp
import numpy as np

from upcvx.base.inputs import Array
from upcvx.problem import parts
from upcvx.verification.closed_forms import present_items
from upcvx.verification.reference import Reference
from upcvx.verification.report import Check

TOLERANCE = 1e-9  # of the size of the terms; the two differ by the rounding of a long sum alone


def objective_checks(solved: Reference) -> list[Check]:
    """Both routes read a custom penalty and the named costs from the same arrays, so neither checks those."""
    problem = solved.problem
    paradigm = problem.paradigm
    costs = [part for part in problem.parts if isinstance(part, parts.Cost)]
    if not paradigm.is_penalised or problem.prior_weights is not None:
        return []
    if paradigm.power is not None and problem.total == 1 and not costs:
        return []
    present = present_items(problem)
    weights = solved.weights
    terms = [
        *problem.losses[present] * weights[present],
        paradigm.penalty(cp.Constant(weights[present])).value,
    ]
    size = np.abs(terms).sum() + paradigm.strength_and_penalty[0] * weights.sum()
    if any(isinstance(part, parts.Convex) and part.is_penalty for part in problem.parts):
        terms.append(solved.answer.penalty)  # it may hang on variables of the user's own
        size += abs(solved.answer.penalty)
    else:
        for value, cost_size in (_cost(cost, weights) for cost in costs):
            terms.append(value)
            size += cost_size
    minimised = solved.form.objective.value(weights[:, None], solved.answer.penalty).item()
    error = abs(np.sum(terms) - minimised) / (size or 1.0)
    return [Check.of("objective as written", "closed form", error, TOLERANCE)]


def _cost(cost: parts.Cost, weights: Array) -> tuple[float, float]:
    """Its value, and the size of what may cancel in that."""
    term = cost.term
    if isinstance(term, parts.LeastSquares):
        value = np.sum((term.matrix @ weights - term.target) ** 2)
        size = np.sum((abs(term.matrix) @ weights + abs(term.target)) ** 2)
    elif isinstance(term, parts.Quadratic):
        value = weights @ (term.matrix @ weights)
        size = weights @ (abs(term.matrix) @ weights)
    else:
        value = abs(weights - term.previous)
        size = weights + abs(term.previous)
    return float(np.sum(cost.strength * value)), float(np.sum(cost.strength * size))
