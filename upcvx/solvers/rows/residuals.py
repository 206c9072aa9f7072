"""The optimality conditions at a point: their residuals, and the Newton step that removes them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.inputs import Array
from upcvx.canonical.domain import VANISHING
from upcvx.canonical.form import Form
from upcvx.penalties.separable import (
    FLOOR,
    ROUNDOFF,
    Levels,
    PerProblem,
    Separable,
    only,
    pairwise_error,
    pick,
)
from upcvx.solvers.rows.active import ActiveRows

ALL = slice(None)
NEGLIGIBLE = 1e-13  # of a row's limit
BLOCK = 16_384  # items; a dozen temporaries of this length fit the processor's cache


def blocks_of(weights: Array) -> Iterable[slice]:
    """Slices of the items of one long problem. A batch has been cut to size already."""
    return chunks(len(weights), 1, BLOCK) if weights.shape[1] == 1 else [ALL]


def priced(form: Form, multipliers: Array, extra: Array | None = None) -> Separable:
    """The problem over the domain alone, with the rows, and any ``extra`` costs, priced in."""
    problem = form.objective.over(form.domain)
    if extra is None and not multipliers.any():
        return problem
    costs = form.rows.costs(multipliers)
    costs += form.objective.centred_costs if form.domain.has_total else problem.costs
    return replace(problem, costs=costs if extra is None else costs + extra)


def free_sensitivities(form: Form, weights: Array) -> Array:
    """The sensitivity of each free weight, and 0 for a held one. In a linear problem it is 1."""
    free = form.domain.is_free(weights)
    return free.astype(float) if form.is_linear else only(form.objective.sensitivities(weights), free)


def row_error(form: Form, weights: Array, misses: Array | None = None) -> Array:
    """The backward error of the rows: the largest miss of one, over the sum of the sizes of its own terms.

    By default a miss is a breach. One that is small beside its limit alone needs no closer look.
    """
    rows = form.rows
    if misses is None:
        misses = rows.breaches(rows.times(weights) - rows.limits)
    errors = np.where(misses <= 0, 0.0, misses / abs(rows.limits))
    doubtful = np.flatnonzero((errors > NEGLIGIBLE).any(axis=1))
    if len(doubtful):
        # A free weight is known no better than the others' rounding, however small it is.
        sizes = abs(weights) + form.domain.is_free(weights) * (VANISHING * abs(weights).mean(axis=0))
        terms = rows.take_rows(doubtful).magnitudes().times(sizes) + abs(rows.limits[doubtful])
        errors[doubtful] = only(misses[doubtful] / terms, errors[doubtful] != 0)
    return errors.max(axis=0, initial=0.0)


def binding_rows(form: Form, weights: Array, multipliers: Array) -> ActiveRows:
    """The equations that keep holding the free weights of an optimum while its costs change."""
    return ActiveRows.of(form, free_sensitivities(form, weights), form.rows.binding(multipliers))


@dataclass(frozen=True, eq=False)
class Marginals:
    """The Lagrangian's derivative in each weight. Under a total, the pivot's is 0."""

    values: Array
    noise: Array  # bounds the rounding error of each, given the priced costs
    total_price: Array  # the objective's change per unit rise of the total

    @classmethod
    def at(cls, form: Form, problem: Separable, weights: Array, sensitivities: Array) -> Self:
        """``problem`` is ``form`` with its rows `priced`."""
        penalty = form.objective.penalty
        pivot = None
        origin: PerProblem = 0.0
        total_price = np.zeros(weights.shape[1])
        if problem.total is not None:
            pivot = penalty.pivot(problem, weights, sensitivities)
            origin = pick(problem.costs, pivot)
            total_price += origin
            if problem.costs is not form.objective.costs:  # pricing has centred them
                total_price += form.objective.origin
        values = problem.costs - origin
        noise = abs(values)
        noise *= 2 * ROUNDOFF
        if form.is_linear:
            return cls(values=values, noise=noise, total_price=total_price)

        levels = Levels(weights=weights, log_prior=problem.log_prior)
        reference = None if pivot is None else levels.at(pivot)
        for items in blocks_of(weights):
            slopes, slope_noise = penalty.marginals(levels.take(items), problem.strength, reference)
            values[items] += slopes
            noise[items] += slope_noise
        if reference is not None:
            total_price += problem.strength * penalty.slope(reference.values)
        return cls(values=values, noise=noise, total_price=total_price)


@dataclass(frozen=True, eq=False)
class Residuals:
    """How far some weights and multipliers are from optimal. Each noise bounds a rounding error."""

    form: Form
    weights: Array
    multipliers: Array
    sensitivities: Array  # 0 for a held weight
    reduced: Array  # the Lagrangian's derivative in each weight
    noise: Array
    total_price: Array
    surplus: Array  # sum(weights) - total
    surplus_noise: PerProblem
    excess: Array  # rows @ weights - limits
    excess_noise: Array

    @classmethod
    def at(cls, form: Form, weights: Array, multipliers: Array) -> Self:
        domain = form.domain
        multipliers = np.where(form.rows.equal[:, None], multipliers, np.maximum(multipliers, 0.0))
        sensitivities = free_sensitivities(form, weights)
        problem = priced(form, multipliers)
        marginals = Marginals.at(form, problem, weights, sensitivities)
        noise = marginals.noise
        excess = excess_noise = form.rows.limits
        if len(form.rows):
            products = form.rows.operator.products(weights, multipliers)
            excess = products.values - form.rows.limits
            excess_noise = products.errors + ROUNDOFF * abs(excess)
            if multipliers.any():
                noise += products.cost_errors
                noise += 2 * ROUNDOFF * abs(problem.costs)
        return cls(
            form=form,
            weights=weights,
            multipliers=multipliers,
            sensitivities=sensitivities,
            reduced=marginals.values,
            noise=noise,
            total_price=marginals.total_price,
            surplus=domain.surplus(weights),
            surplus_noise=pairwise_error(len(weights)) * (domain.total or 0.0),
            excess=excess,
            excess_noise=excess_noise,
        )

    @cached_property
    def binding(self) -> Array:
        return self.form.rows.binding(self.multipliers)

    @property
    def violation(self) -> Array:
        """The largest breach of the domain or of a row."""
        breach = self.form.rows.breaches(self.excess).max(axis=0, initial=0.0)
        return np.maximum(self.form.domain.violation(self.weights), breach)

    @property
    def priced_misses(self) -> Array:
        """A bound on what the misses of the total and of the rows are worth at their prices."""
        of_rows = (abs(self.multipliers) * (abs(self.excess) + self.excess_noise)).sum(axis=0)
        return of_rows + abs(self.total_price) * (abs(self.surplus) + self.surplus_noise)

    @cached_property
    def system(self) -> ActiveRows:
        """The equations that hold the free weights: the total, and the binding or broken rows."""
        return ActiveRows.of(self.form, self.sensitivities, self.binding | (self.excess > self.excess_noise))

    @cached_property
    def unblocked(self) -> Array:
        """A bound on the size of each derivative that no bound blocks, and 0 for the others."""
        unblocked = np.empty(self.weights.shape)
        for items in blocks_of(self.weights):
            unblocked[items] = self.unless_blocked(self.reduced[items], self.noise[items], items)
        return unblocked

    def unless_blocked(self, reduced: Array, noise: Array, items: slice = ALL) -> Array:
        """The size of each derivative, widened by ``noise``, unless a bound blocks the way it points."""
        weights = self.weights[items]
        # A weight that has underflowed is as good as 0, and its marginal is that of the floor.
        down = only(reduced + noise, (weights > self.form.domain.lower[items]) & (weights > FLOOR))
        up = only(noise - reduced, weights < self.form.domain.upper[items])
        return np.maximum(np.maximum(down, up, out=up), 0.0, out=up)

    def newton_step(self) -> tuple[Array, Array]:
        """The change of the weights, and the new multipliers with wrong signs cut to 0."""
        # Rounding noise stays out of the system, because nearly dependent rows would amplify it.
        surplus = np.where(abs(self.surplus) > self.surplus_noise, self.surplus, 0.0)
        excess = np.where(abs(self.excess) > self.excess_noise, self.excess, 0.0)
        step, prices = self.system.respond(self.reduced, -self.system.equations(surplus, excess))
        multipliers = self.multipliers.copy()
        multipliers[self.system.used] += prices[1:]
        return step, np.where(self.form.rows.equal[:, None], multipliers, np.maximum(multipliers, 0.0))
