"""The paradigm's own objective, as the costs and a curve of a program."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.inputs import SMALLEST_NORMAL, Array
from upcvx.base.means import power_of_log
from upcvx.canonical.arrays import Numbers
from upcvx.canonical.form import Form
from upcvx.penalties.power import Power
from upcvx.penalties.terms import SQUARE
from upcvx.solvers.program.domains import narrowed
from upcvx.solvers.program.draft import as_slice
from upcvx.solvers.program.program import Curve, Program

if TYPE_CHECKING:
    import cvxpy as cp

NEAR_ENTROPY = 0.5  # for a smaller |q - 1|, a power's slope is mostly the constant 1 / (q - 1)


@dataclass(frozen=True)
class Centred(Power):
    """A power plus ``tilt * x``, so that its slope is 0 at 1 and loses no digits as q nears 1."""

    @property
    def tilt(self) -> float:
        return -1 / (self.q - 1) if self.q != 1 else -1.0

    def value(self, levels: Array) -> Array:
        return levels * (self.slope(np.maximum(levels, SMALLEST_NORMAL)) - 1) / self.q

    def slope(self, levels: Array) -> Array:
        return power_of_log(np.log(levels), self.q - 1)

    def expression(self, levels: "cp.Expression") -> "cp.Expression":
        return super().expression(levels) + self.tilt * levels


def with_own_objective(program: Program, form: Form, typical: float, unit: Numbers) -> Program:
    """With the costs and the penalty, up to a constant, in this ``unit``. A fixed weight has neither."""
    objective = form.objective
    movable = form.domain.lower[:, 0] < form.domain.upper[:, 0]
    costs = _by_problem(objective.centred_costs if form.domain.has_total else objective.costs)
    costs = np.where(movable, costs, 0.0) / unit
    if form.is_linear or not objective.penalty.is_regular or not movable.any():
        return replace(program, own_costs=costs)
    at = as_slice(np.flatnonzero(movable))
    log_prior = 0.0 if objective.log_prior is None else _by_problem(objective.log_prior)[..., at]
    strength = np.zeros(costs[..., at].shape) + per_problem(objective.strength) / unit
    penalty = objective.penalty
    if not isinstance(penalty, Power):
        prior = np.exp(objective.log_w[at, 0])  # only a power's can follow the losses
        curve = Curve(penalty, at, strength * prior, gains=1 / prior)
    elif penalty.q == 2:
        curve = Curve(SQUARE, at, strength * np.exp(-log_prior))
    else:
        # A power's prior moves into its scale, so the levels stay near 1 however lopsided it is.
        r = penalty.q - 1
        log_levels = np.log(typical) - log_prior
        if abs(r) < NEAR_ENTROPY:
            penalty = Centred(penalty.q)
            tilt = 0.0 if form.domain.has_total else penalty.tilt
            costs[..., at] += strength * (power_of_log(log_levels, r) - tilt)
        curve = Curve(penalty, at, np.exp(np.log(strength * typical) + r * log_levels), gains=1 / typical)
    bounds = narrowed(program.lower, program.upper, program.floor, program.ceiling, [curve])
    return replace(program, own_costs=costs, own_curve=curve, **bounds)  # type: ignore[arg-type]


def own_penalty(form: Form, weights: "cp.Variable") -> "cp.Expression":
    """A penalty with kinks or flat stretches is read like a typed part."""
    import cvxpy as cp

    objective = form.objective
    present = np.flatnonzero(objective.costs[:, 0] < np.inf)
    prior = np.exp(objective.log_w[present, 0])
    chosen = cp.Variable.__getitem__(weights, present)  # by position, whatever the items are called
    values = objective.penalty.expression(cp.multiply(1 / prior, chosen))
    return (np.asarray(objective.strength).item() * prior) @ values


def per_problem(numbers: Numbers) -> Numbers:
    """One number, or a column with one for each problem of a stack."""
    return np.reshape(numbers, (-1, 1)) if np.size(numbers) > 1 else float(np.asarray(numbers).item())


def _by_problem(columns: Array) -> Array:
    return columns[:, 0] if columns.shape[1] == 1 else np.ascontiguousarray(columns.T)
