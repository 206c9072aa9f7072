"""What `solvers.affine` is about to offer, from the present solvers."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from upcvx.solvers import affine


def marginal_costs(form: Any, weights: Any, multipliers: Any, extra: Any = 0.0) -> Any:
    objective = form.objective
    levels = weights / np.exp(objective.log_w)
    slopes = np.where(objective.strength > 0, objective.strength * objective.penalty.slope(levels), 0.0)
    marginals = objective.costs + form.rows.costs(multipliers) + extra + slopes
    free = form.domain.is_free(weights)
    price = (
        marginals[(weights * free).argmax()]
        if free.any()
        else marginals[weights > form.domain.lower].max(initial=0)
    )
    return np.where(free, 0.0, marginals - price * form.domain.has_total), price


def conflict(form: Any) -> Any:
    return (
        SimpleNamespace(multipliers=np.ones(len(form.rows)), shortfall=0)
        if affine.is_infeasible(form)
        else None
    )


def __getattr__(name: str) -> Any:
    from upcvx.solvers.analytic import linear

    return getattr(affine if hasattr(affine, name) else linear, name)


if hasattr(affine, "conflict"):
    del marginal_costs, conflict
