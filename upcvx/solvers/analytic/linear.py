"""The linear programs of a form, through SciPy's HiGHS."""

from typing import Any

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form

INFEASIBLE = 2  # linprog's status


def _program(form: Form, costs: Array, lower: Array, upper: Array, limits: Array, total: bool) -> Any:
    from scipy.optimize import linprog

    sums = np.ones((int(total), len(costs)))
    return linprog(
        costs,
        A_ub=form.rows.matrix[~form.rows.equal],
        b_ub=limits[~form.rows.equal],
        A_eq=np.vstack([form.rows.matrix[form.rows.equal], sums]),
        b_eq=np.append(limits[form.rows.equal], sums[:, 0]),
        bounds=np.column_stack([lower, upper]),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )


def vertex(form: Form) -> tuple[Array, Array]:
    """Weights and multipliers of a linear paradigm under rows; NaN where there are none."""
    weights, multipliers = np.full_like(form.domain.lower, np.nan), np.zeros_like(form.rows.limits)
    gaps = np.where(form.domain.upper > 0, form.objective.gaps, 0.0)
    for j, costs in enumerate(gaps.T):
        unit = np.median(costs[costs > 0]) if costs.any() else 1.0
        found = _program(
            form, costs / unit, form.domain.lower[:, j], form.domain.upper[:, j], form.rows.limits[:, j], True
        )
        if found.success:
            weights[:, j] = np.clip(found.x, form.domain.lower[:, j], form.domain.upper[:, j])
            multipliers[~form.rows.equal, j] = np.maximum(-unit * found.ineqlin.marginals, 0.0)
            multipliers[form.rows.equal, j] = -unit * found.eqlin.marginals[:-1]
    return weights, multipliers


def bounds_conflict(form: Form) -> Array:
    """For each problem, whether its bounds alone leave no weights."""
    crossed: Any = (form.domain.lower > form.domain.upper).any(axis=0)
    if not form.domain.has_total:
        return crossed
    return crossed | (form.domain.lower.sum(axis=0) > 1 + 1e-13) | (form.domain.upper.sum(axis=0) < 1 - 1e-13)


def is_infeasible(form: Form) -> bool:
    """Whether the bounds and rows of a single problem contradict each other."""
    if bounds_conflict(form).item():
        return True
    lower, upper, limits = form.domain.lower[:, 0], form.domain.upper[:, 0], form.rows.limits[:, 0]
    return (
        bool(len(limits))
        and _program(form, 0 * lower, lower, upper, limits, form.domain.has_total).status == INFEASIBLE
    )


def escaping_items(form: Form) -> Array:
    """The items of an orthant problem that can grow for ever at no cost; often none."""
    open_ended = form.domain.upper[:, 0] == np.inf
    costs = np.where(open_ended, form.objective.costs[:, 0], 0.0)
    if not (open_ended & (costs <= 0)).any() or not len(form.rows):
        return np.flatnonzero(open_ended & (costs <= 0))
    zeros = np.zeros_like(costs)
    ray = _program(
        form, costs / (abs(costs).max() or 1.0), zeros, 1.0 * open_ended, 0 * form.rows.limits[:, 0], True
    )
    return np.flatnonzero(ray.x if ray.success and ray.fun <= 0 else zeros)
