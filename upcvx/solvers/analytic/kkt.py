"""The optimality conditions at a point: their residuals, and the Newton step that removes them."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.means import power_of_log
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.separable import FLOOR, pick


@dataclass(frozen=True, eq=False)
class Marginals:
    """The objective's derivative in each weight; on the simplex, less the pivot's."""

    values: Array
    noise: Array  # bounds the rounding error of each
    log_levels: Array
    stiffness: Array  # m * x**r: the derivative of a marginal in log(weight)

    @classmethod
    def at(cls, form: Form, objective: Objective, weights: Array, pivot: Array) -> "Marginals":
        r, m = objective.q - 1, objective.strength
        logs = np.log(np.maximum(weights, FLOOR))
        log_levels = logs - objective.log_w
        stiffness = np.exp(np.log(m) + r * log_levels)
        if form.domain.has_total:
            costs = objective.costs - pick(objective.costs, pivot)
            curved = pick(stiffness, pivot) * power_of_log(log_levels - pick(log_levels, pivot), r)
        else:
            costs, curved = objective.costs, stiffness / r
        digits = 1 + abs(np.log(m)) + abs(r * pick(log_levels, pivot))
        noise = abs(costs) + abs(curved) * digits + stiffness * (1 + abs(logs) + abs(objective.log_w))
        return cls(costs + curved, 4 * EPS * noise, log_levels, stiffness)


def anchor(form: Form, objective: Objective, weights: Array, pivot: Array) -> Array:
    """The item whose marginal serves as the multiplier of the sum: ``pivot``, if it is free."""
    stuck = ~pick(form.domain.is_free(weights), pivot)
    if not stuck.any():
        return pivot
    marginals = Marginals.at(form, objective, weights, weights.argmax(axis=0)).values
    movable = form.domain.lower < form.domain.upper
    capped = movable & (weights >= form.domain.upper)
    dearest_capped = np.where(capped, marginals, -np.inf).argmax(axis=0)
    cheapest = np.where(movable, marginals, np.inf).argmin(axis=0)
    chosen = np.where(movable.any(axis=0), cheapest, weights.argmax(axis=0))
    return np.where(stuck, np.where(capped.any(axis=0), dearest_capped, chosen), pivot)
