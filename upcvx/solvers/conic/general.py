"""Questions about the general convex parts of a form, which only CVXPY can answer."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.coupled import Typed
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import pick
from upcvx.solvers.analytic.kkt import Marginals
from upcvx.solvers.conic import running as conic

MAX_NEWTON_STEPS = 30


def solve_by_newton(form: Form, start: Array | None) -> conic.Raw:
    """Clarabel on a sequence of quadratic models, for exponents at which power cones fail it."""
    if form.is_linear:
        return conic.Raw("unsupported")
    if start is None or not np.isfinite(start).all():
        start = np.where(form.domain.upper > 0, 1 / len(form.domain.upper), 0.0)
    weights = np.maximum(start, 0.0)
    for _ in range(MAX_NEWTON_STEPS):
        raw = conic.solve(replace(form, objective=_quadratic_model(form, weights)), "CLARABEL")
        if raw.weights is None or abs(raw.weights - weights).max() < 1e-10 * np.max(
            form.domain.size(weights)
        ):
            break
        # Where the penalty is infinitely steep at 0, a weight may only fall by a factor each step.
        weights = np.maximum(raw.weights, weights / 30 * (form.objective.q <= 1))
    return replace(raw, exponent=form.objective.q)


def _quadratic_model(form: Form, weights: Array) -> Objective:
    """The second-order expansion of the objective, as a canonical one with q = 2 and a prior."""
    objective, r = form.objective, form.objective.q - 1
    top = weights.max()
    around = np.maximum(weights, 1e-9 * top)
    marginals = Marginals.at(form, objective, around, around.argmax(axis=0))
    curvatures = marginals.stiffness / around
    typical = pick(curvatures, around.argmax(axis=0))
    curvatures = np.maximum(curvatures, typical * (r > 1) * 1e-6)
    costs = np.where(objective.costs < np.inf, marginals.values - curvatures * around, np.inf)
    return replace(
        objective, costs=costs, strength=typical, penalty=Power(2.0), log_prior=np.log(typical / curvatures)
    )


def _bounds(form: Form, general: Typed) -> list[Any]:
    z, upper = general.variable, form.domain.upper[:, 0]
    capped = np.flatnonzero(upper < np.inf)
    constraints = [z >= form.domain.lower[:, 0]] + ([z[capped] <= upper[capped]] if len(capped) else [])
    return constraints + ([cp.sum(z) == 1] if form.domain.has_total else [])


def evaluate(form: Form, general: Typed, weights: Array) -> tuple[float, float]:
    """The sum of the penalties at ``weights``, and the largest breach of a constraint."""
    z, penalty = general.variable, sum(general.penalties, cp.Constant(0.0))
    with conic.exclusive():
        if len(cp.Problem(cp.Minimize(penalty + cp.sum(z)), general.constraints).variables()) > 1:
            # The user's own variables need values too. The weights get a little play for that,
            # or rounding on a boundary would leave the solver nothing feasible.
            play = 1e-10 * float(np.max(form.domain.size(weights)))
            near = [z <= weights[:, 0] + play, z >= weights[:, 0] - play]
            if (
                conic.run(cp.Problem(cp.Minimize(penalty), [*general.constraints, *near]), "CLARABEL")
                not in conic.SOLVED
            ):
                return np.inf, np.inf
        z.value = weights[:, 0]
        return float(penalty.value), float(
            np.max([np.max(part.violation()) for part in general.constraints], initial=0.0)
        )


def pricing_gap(
    form: Form, general: Typed, weights: Array, penalty: float, prices: Array, unit: float
) -> float:
    """How far ``weights`` are from minimising ``penalties(a) - prices @ a`` in the general parts.

    A second solve gives that minimum, so the first solver's multipliers are checked, not trusted.
    """
    scale = np.asarray(form.objective.penalty_scale).item()
    centred = prices[:, 0] - form.domain.has_total * (prices * weights).sum()
    box = (
        [] if form.domain.has_total else [general.variable <= 2 * weights.max()]
    )  # a local minimum is global
    with conic.exclusive():
        objective = (scale * sum(general.penalties) - centred @ general.variable) / unit
        problem = cp.Problem(cp.Minimize(objective), [*general.constraints, *_bounds(form, general), *box])
        if conic.run(problem, "CLARABEL") not in conic.SOLVED:
            return np.inf
        lowest = float(problem.solution.opt_val) * unit
    ours = scale * penalty - float(centred @ weights[:, 0])
    return abs(ours - lowest) + 16 * EPS * abs(ours)


def is_infeasible(form: Form, general: Typed) -> bool:
    """Whether the constraints of a single problem contradict each other."""
    with conic.exclusive():
        constraints = [*general.constraints, *_bounds(form, general)]
        constraints += [limit for penalty in general.penalties for limit in penalty.domain]
        for row, limit, equal in zip(form.rows.matrix, form.rows.limits[:, 0], form.rows.equal, strict=True):
            constraints.append(row @ general.variable == limit if equal else row @ general.variable <= limit)
        problem = cp.Problem(cp.Minimize(0), constraints)
        statuses = (conic.run(problem, solver) for solver in conic.default_solvers())
        return (
            next((status for status in statuses if status in (cp.OPTIMAL, cp.INFEASIBLE)), None)
            == cp.INFEASIBLE
        )
