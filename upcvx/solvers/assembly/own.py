"""The paradigm's own objective, as a term of a program."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.means import power_of_log
from upcvx.canonical.coupled import Typed
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Centred, Function, Itemwise, Numbers, Square
from upcvx.penalties.power import Power

NEAR_ENTROPY = 0.5  # for a smaller |q - 1|, a power's slope is mostly the constant 1 / (q - 1)


@dataclass(frozen=True, eq=False)
class Own:
    """The costs and the penalty, up to a constant. A weight that cannot move has neither."""

    costs: Array
    term: Itemwise | None

    @classmethod
    def of(cls, form: Form, typical: float) -> "Own":
        objective = form.objective
        movable = form.domain.lower[:, 0] < form.domain.upper[:, 0]
        costs = objective.costs[:, 0]
        if form.domain.has_total:
            costs = costs - costs.min(where=movable, initial=np.inf)
        if form.is_linear or not objective.penalty.is_regular:
            return cls(np.where(movable, costs, 0.0), None)
        term, further_costs = _term(form, typical)
        costs = costs + further_costs
        if movable.all():
            return cls(costs, term)
        idle_level = min(term.penalty.interval[1] / 2, 1.0)
        term = Itemwise(
            term.penalty,
            scales=np.where(movable, term.scales, 0.0),
            gains=np.where(movable, term.gains, 0.0),
            offsets=np.where(movable, 0.0, idle_level),
        )
        return cls(np.where(movable, costs, 0.0), term)

    @property
    def function(self) -> Function:
        return Function(() if self.term is None else (self.term,), linear=self.costs)

    def slopes(self, weights: Array) -> Array:
        return self.costs if self.term is None else self.costs + self.term.gradient(weights)


def _term(form: Form, typical: float) -> tuple[Itemwise, Numbers]:
    """``m * w * phi(a / w)`` as a term, and the costs that writing it so leaves over."""
    objective, penalty = form.objective, form.objective.penalty
    strength = np.asarray(objective.strength).item()
    log_prior = 0.0 if objective.log_prior is None else objective.log_prior[:, 0]
    if not isinstance(penalty, Power):
        return Itemwise(penalty, scales=strength * np.exp(log_prior), gains=np.exp(-log_prior)), 0.0
    if penalty.q == 2:
        return Itemwise(Square(), scales=strength * np.exp(-log_prior)), 0.0
    # A power's prior moves into its scale, so the levels stay near 1 however lopsided it is.
    r = penalty.q - 1
    log_levels = np.log(typical) - log_prior
    scales = np.exp(np.log(strength * typical) + r * log_levels)
    if abs(r) >= NEAR_ENTROPY:
        return Itemwise(penalty, scales, gains=1 / typical), 0.0
    centred = Centred(penalty.q)
    constant = 0.0 if form.domain.has_total else -centred.tilt
    return Itemwise(centred, scales, gains=1 / typical), strength * (power_of_log(log_levels, r) + constant)


def is_regular(form: Form) -> bool:
    """Whether the paradigm's penalty, if there is one, is smooth and strictly convex."""
    return form.objective.penalty.is_regular or form.is_linear


def with_own_penalty(form: Form, typed: Typed) -> Typed:
    """A penalty with kinks or flat stretches joins the typed parts, which CVXPY understands."""
    import cvxpy as cp

    objective = form.objective
    present = np.flatnonzero(objective.costs[:, 0] < np.inf)
    variable = cp.Variable(len(objective.costs)) if typed.variable is None else typed.variable
    prior = np.exp(objective.log_w[present, 0])
    weights = cp.Variable.__getitem__(variable, present)  # by position, whatever the items are called
    values = objective.penalty.expression(cp.multiply(1 / prior, weights))
    penalty = (np.asarray(objective.strength).item() * prior) @ values
    return Typed(variable, typed.constraints, (*typed.penalties, penalty))
