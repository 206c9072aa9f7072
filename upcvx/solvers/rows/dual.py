"""The dual function of a strictly convex form: the optimum over the domain, with the rows priced in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.canonical.operators import Operator, WithOnes
from upcvx.penalties.separable import Separable
from upcvx.solvers.rows import batched
from upcvx.solvers.rows.farkas import refutes
from upcvx.solvers.rows.residuals import free_sensitivities

RIDGE = 1e-14  # of the Hessian's diagonal: above its rounding, so that dependent rows leave it definite


@dataclass(frozen=True, eq=False)
class DualPoint:
    """Some multipliers, and what follows from them."""

    multipliers: Array
    weights: Array
    excess: Array  # rows @ weights - limits, which is the dual's gradient
    residual: Array  # the largest excess that a multiplier of 0 does not excuse, relative to the mass

    def take(self, problems: Array) -> Self:
        return type(self)(**{name: value.take(problems, axis=-1) for name, value in vars(self).items()})

    def unless(self, chosen: Array, other: Self) -> Self:
        """This point, but ``other`` in the ``chosen`` problems."""
        if chosen.all():
            return other
        if not chosen.any():
            return self
        fields = {name: np.where(chosen, getattr(other, name), value) for name, value in vars(self).items()}
        return type(self)(**fields)

    def put(self, problems: Array, other: Self) -> None:
        for name, value in vars(self).items():
            value[..., problems] = getattr(other, name)


@dataclass(frozen=True, eq=False)
class Dual:
    """With ``prices_total``, the total is one more row, the first, and each weight follows its cost alone.

    That is quicker, since no root is found at each point, but safe only near the optimum.
    """

    form: Form
    prices_total: bool = False

    @cached_property
    def matrix(self) -> Operator:
        return WithOnes(self.form.rows.operator) if self.prices_total else self.form.rows.operator

    @cached_property
    def signed(self) -> Array:
        """The multipliers that must not be negative."""
        signed = ~self.form.rows.equal
        return (np.append(False, signed) if self.prices_total else signed)[:, None]

    @cached_property
    def limits(self) -> Array:
        limits = self.form.rows.limits
        return np.vstack([[self.form.domain.total], limits]) if self.prices_total else limits

    @cached_property
    def unpriced(self) -> Separable:
        problem = self.form.objective.over(self.form.domain)
        if problem.total is None:
            return problem
        total = None if self.prices_total else problem.total
        return replace(problem, costs=self.form.objective.centred_costs, total=total)

    def at(self, multipliers: Array) -> DualPoint:
        costs = self.matrix.costs(multipliers)
        costs += self.unpriced.costs
        try:
            weights = self.form.objective.penalty.minimise(replace(self.unpriced, costs=costs))
        except SolveError:  # a wild step may leave the range of the penalty's own solver, and is not taken
            weights = np.full(costs.shape, np.nan)
        excess = self.matrix.times(weights) - self.limits
        residual = self.misses(multipliers, excess).max(axis=0) / self.form.domain.mass(weights)
        return DualPoint(multipliers=multipliers, weights=weights, excess=excess, residual=residual)

    def misses(self, multipliers: Array, excess: Array) -> Array:
        """How far each row is from its limit; below 0 for one that has room and no price."""
        return np.where(self.signed & (multipliers <= 0), excess, abs(excess))

    def hessian(self, point: DualPoint, rows: Array | None = None) -> Array:
        """``-A (da/dc) A'`` on the given ``rows``, or on all, as (rows, rows, problems)."""
        matrix = self.matrix if rows is None else self.form.rows.take_rows(rows).operator
        sensitivities = free_sensitivities(self.form, point.weights)
        keeps_total = self.unpriced.total is not None
        centre = matrix.centre(sensitivities.argmax(axis=0)) if keeps_total else None
        gram = matrix.gram(sensitivities, centre)
        hessian = gram[1:, 1:]
        batched.diagonal(hessian)[...] *= 1 + RIDGE
        if keeps_total:
            means = np.where(gram[0, 0] > 0, gram[0, 1:] / gram[0, 0], 0.0)
            hessian -= means[:, None] * gram[0, 1:]
        return hessian

    def cost_scales(self, weights: Array) -> tuple[Array, Array]:
        """The spread of the costs, and the mean stiffness ``a / d`` of the penalty at ``weights``."""
        costs = self.unpriced.costs
        spread = abs(costs).max(axis=0, where=costs < np.inf, initial=0.0)
        stiffness = weights * (weights / self.form.objective.sensitivities(weights))
        return spread, stiffness.sum(axis=0, where=weights > 0) / self.form.domain.mass(weights)

    def refutations(self, point: DualPoint, step: Array, problems: Array) -> Array:
        """For each of ``problems``, a mix of the rows that no weights meet, or else 0.

        Where there are no weights, the dual rises for ever, and its steps turn towards such a mix.
        """
        form = self.form if len(problems) == step.shape[1] else self.form.take(problems)
        mixes = np.where(self.signed, np.maximum(step[:, problems], 0.0), step[:, problems])
        of_rows = mixes[1:] if self.prices_total else mixes
        return np.where(refutes(form, of_rows), mixes, 0.0)

    def take(self, problems: Array) -> Self:
        return replace(self, form=self.form.take(problems))
