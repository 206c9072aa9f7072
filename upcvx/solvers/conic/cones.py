"""The canonical form as a well-conditioned CVXPY problem."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.base.means import log_sum_exp
from upcvx.canonical.form import Form

LARGEST_TYPICAL_COST = 10.0


def curved(x: cp.Expression, q: float, *, exact: bool = True) -> tuple[Any, float]:
    """An atom and a factor whose product has second derivative ``x**(q - 2)``, entry by entry."""
    if q in (0, 1):
        return (cp.entr(x) if q else cp.log(x)), -1.0
    # CVXPY's default rounds q to a fraction; 2 stays exact, and keeps the problem quadratic.
    return cp.power(x, q, approx=not exact or q == 2), 1 / (q * (q - 1))


@dataclass(frozen=True)
class Structure:
    """What fixes the shape of the CVXPY problem; all else is data."""

    n: int
    q: float | None  # None for a linear problem
    simplex: bool
    floored: tuple[int, ...]
    capped: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Scaled:
    """A single problem in variables b = a / unit, which are near 1, for the items present."""

    structure: Structure
    data: dict[str, Array]
    present: Array
    unit: float
    objective_unit: float  # the canonical objective per unit of the scaled one

    @classmethod
    def of(cls, form: Form) -> "Scaled":
        objective, present = form.objective, form.domain.upper[:, 0] > 0
        q, r, m = objective.q, objective.q - 1, np.asarray(objective.strength).item()
        costs, log_w = objective.costs[present, 0], objective.log_w[present, 0]
        lower, upper, n = form.domain.lower[present, 0], form.domain.upper[present, 0], int(present.sum())
        if form.domain.has_total:
            costs = costs - costs.min()
        unit = _typical_weight(form, costs, present)
        data = {}
        if m == 0:
            objective_unit = unit * (np.median(costs[costs > 0]) if costs.any() else 1.0)
            costs = costs * unit / objective_unit
        else:
            log_strengths = np.log(m) + q * np.log(unit) - r * log_w
            log_unit = (
                np.median(log_strengths)
                if q == 2 and form.coupled
                else log_sum_exp(log_strengths) - np.log(n)
            )
            objective_unit = float(np.exp(log_unit))
            data["strengths"] = np.exp(log_strengths - log_unit)
            costs = costs * unit / objective_unit
            if q == 1:
                costs = costs - log_w
            elif form.domain.has_total and (abs(r) < 0.5 or 0 < abs(q) <= 0.5):
                costs = costs - (n * unit) ** -r / (
                    q * r
                )  # cancels the penalty's large constant or linear part
            # Solvers cope with a faint penalty better than with huge costs.
            excess = max(1.0, float(np.median(abs(costs - costs.min()))) / LARGEST_TYPICAL_COST)
            costs, data["strengths"], objective_unit = (
                costs / excess,
                data["strengths"] / excess,
                objective_unit * excess,
            )
        floored = np.flatnonzero(lower > 0)
        capped = np.flatnonzero(upper < (1 if form.domain.has_total else np.inf))
        rows, limits = form.rows.matrix[:, present], form.rows.limits[:, 0] / unit
        data |= {
            "costs": costs,
            "total": np.full(int(form.domain.has_total), 1 / unit),
            "lower": lower[floored] / unit,
            "upper": upper[capped] / unit,
            "rows": rows[~form.rows.equal],
            "limits": limits[~form.rows.equal],
            "equations": rows[form.rows.equal],
            "targets": limits[form.rows.equal],
        }
        structure = Structure(
            n, q if m else None, form.domain.has_total, tuple(floored.tolist()), tuple(capped.tolist())
        )
        return cls(
            structure,
            {name: value for name, value in data.items() if value.size},
            present,
            unit,
            objective_unit,
        )

    def weights(self, b: Any) -> Any:
        """All the weights, absent ones too, from the scaled variable or its value."""
        if self.present.all():
            return self.unit * b
        return self.unit * sp.eye_array(len(self.present), format="csc")[:, self.present] @ b


def _typical_weight(form: Form, costs: Array, present: Array) -> float:
    objective, n = form.objective, len(costs)
    r, m = objective.q - 1, np.asarray(objective.strength).item()
    if not form.domain.has_total:
        sizes = np.clip(objective.orthant_weights(), form.domain.lower, form.domain.upper)[present]
        sizes = sizes[(sizes > 0) & (sizes < np.inf)]
        return float(sizes.max() if objective.q > 0 else np.exp(np.log(sizes).mean())) if len(sizes) else 1.0
    if r <= 0 or m == 0 or objective.log_prior is not None or len(form.rows) or form.coupled:
        return 1 / n
    # The top weight cannot exceed what it would be if the k best items each had 1/k.
    powers = np.logaddexp(-r * np.log(np.arange(1, n + 1)), np.log(r * np.sort(costs) / m))
    return max(min(float(np.exp(powers.min() / r)), form.domain.upper.max()), 1 / n)


@dataclass(frozen=True, eq=False)
class Model:
    """A CVXPY problem, with the handles that reading its solution needs."""

    problem: cp.Problem
    b: cp.Variable
    constraints: dict[str, Any]
    exponent: float | None  # what the cones hold, which differs from q if they are not exact


def build(structure: Structure, data: dict[str, Any], *, exact: bool = True) -> Model:
    """The model without general parts. ``data`` may be arrays or CVXPY parameters."""
    b = cp.Variable(structure.n, nonneg=True, name="scaled_weights")
    objective, exponent = data["costs"] @ b, structure.q
    if structure.q is not None:
        atom, factor = curved(b, structure.q, exact=exact)
        objective = objective + factor * (data["strengths"] @ atom)
        exponent = float(getattr(atom, "p_used", structure.q))
    constraints = {}
    if structure.simplex:
        constraints["total"] = cp.sum(b) == data["total"]
    if structure.floored:
        constraints["lower"] = b[np.array(structure.floored)] >= data["lower"]
    if structure.capped:
        constraints["upper"] = b[np.array(structure.capped)] <= data["upper"]
    if "rows" in data:
        constraints["rows"] = data["rows"] @ b <= data["limits"]
    if "equations" in data:
        constraints["equations"] = data["equations"] @ b == data["targets"]
    return Model(cp.Problem(cp.Minimize(objective), list(constraints.values())), b, constraints, exponent)


def with_general_parts(model: Model, scaled: Scaled, form: Form) -> Model:
    """They act on a copy of the weights, so the multiplier of that copy prices them all."""
    assert form.coupled is not None
    general = form.coupled.typed
    link = scaled.weights(model.b) == general.variable
    factor = np.asarray(form.objective.penalty_scale).item() / scaled.objective_unit
    objective = model.problem.objective.expr + factor * sum(general.penalties)
    problem = cp.Problem(cp.Minimize(objective), [*model.problem.constraints, link, *general.constraints])
    return Model(problem, model.b, model.constraints | {"link": link}, model.exponent)
