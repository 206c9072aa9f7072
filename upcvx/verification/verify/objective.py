"""The objective as the user wrote it, beside the one that the solvers minimise."""

import cvxpy as cp
import numpy as np

from upcvx.base.inputs import Array
from upcvx.problem import parts
from upcvx.problem.builder import WeightProblem
from upcvx.solvers import routes
from upcvx.verification.as_written import present_items, trades
from upcvx.verification.report import Check

TOLERANCE = 1e-9  # of the size of the terms; the two differ by the rounding of a long sum alone


def objective_checks(problem: WeightProblem, weights: Array) -> list[Check]:
    """Both lowerings make a custom penalty and the named costs by the same code, so neither checks those."""
    paradigm = problem.paradigm
    costs = tuple(part for part in problem.parts if isinstance(part, parts.Cost))
    if not paradigm.is_penalised or problem.prior_weights is not None:
        return []
    if paradigm.power is not None and problem.total == 1 and not costs:
        return []
    present = present_items(problem)
    penalty = paradigm.penalty(cp.Constant(weights[present])).value
    terms = np.append(problem.losses[present] * weights[present], penalty)
    own = terms.sum(), abs(terms).sum() + paradigm.strength_and_penalty[0] * weights.sum()
    written, size = np.sum([own, *(_cost(cost, weights) for cost in costs)], axis=0)
    form = problem.changed(parts=costs).to_form()
    column = weights[:, None]
    minimised = form.objective.value(column, routes.evaluate(form, column)[0]).item()
    error = abs(written - minimised) / (size or 1.0)
    return [Check.of("objective as written", "closed form", error, TOLERANCE)]


def _cost(cost: parts.Cost, weights: Array) -> tuple[float, float]:
    """Its value, and the size of what may cancel in that."""
    term = cost.term
    if isinstance(term, parts.LeastSquares):
        value = np.sum((term.matrix @ weights - term.target) ** 2)
        size = np.sum((abs(term.matrix) @ weights + abs(term.target)) ** 2)
    elif isinstance(term, parts.Quadratic):
        tilt = 0.0 if term.tilt is None else weights.sum() * term.tilt
        value = weights @ (term.matrix @ weights + tilt)
        size = weights @ (abs(term.matrix) @ weights + abs(tilt))
    else:
        value = trades(term, weights)
        size = value + 2 * np.append(weights, term.sold)
    return float(np.sum(cost.strength * value)), float(np.sum(cost.strength * size))
