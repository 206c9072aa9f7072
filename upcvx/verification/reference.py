"""A certified solution, and the ways to measure other weights against it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.form import Form
from upcvx.problem.builder import WeightProblem
from upcvx.solvers import routes
from upcvx.solvers.answer import Answer, Request
from upcvx.solvers.certificate import Certificate
from upcvx.verification.units import error_units, overall_size

TERM_ROUNDING = 16 * EPS  # a term of the objective takes a few operations, a logarithm and a power among them
PINNED = 1e-9  # a bound this tight leaves the default tolerance to the weights that are judged
FAR = 0.01  # a relative move of the weights, over which a kink cannot pass for a curve


@dataclass(frozen=True, eq=False)
class Reference:
    """The answer to one problem. Its methods take and return plain vectors and numbers."""

    problem: WeightProblem
    form: Form
    answer: Answer

    @classmethod
    def solve(cls, problem: WeightProblem) -> Self:
        solved = problem.solve(routes.ANALYTIC).solved
        return cls(problem=problem, form=solved.lowered.form, answer=solved.answer)

    @classmethod
    def solve_form(cls, problem: WeightProblem, form: Form) -> Self:
        """With a form other than the one that ``problem`` lowers to."""
        return cls(problem=problem, form=form, answer=routes.solve(form, Request(routes.ANALYTIC))[0])

    @cached_property
    def weights(self) -> Array:
        return self.answer.weights[:, 0]

    @cached_property
    def certificate(self) -> Certificate:
        return self.answer.certificate.row(0)

    @cached_property
    def size(self) -> float:
        return max(overall_size(self.weights, self.form.domain.total).item(), self.least_size)

    @cached_property
    def units(self) -> Array:
        return np.maximum(error_units(self.weights, self.form.domain.total), self.least_size)

    @cached_property
    def least_size(self) -> float:
        """The certificate's unit, if all weights on the orthant are too near 0 to be their own."""
        ours = self.certificate
        if self.form.domain.has_total or ours.level != "enclosure" or not ours.error:
            return 0.0
        unit = ours.error_bound / ours.error
        return unit if unit > 2 * self.weights.max() else 0.0

    @cached_property
    def interchangeable(self) -> Array:
        """The items that may share their weight in any way, though the canonical form shares it equally."""
        if has_tied_zeros(self.problem.paradigm.decay, self.problem.losses) and self.form.coupled is None:
            return self.problem.losses == 0
        return np.zeros(len(self.weights), dtype=bool)

    @property
    def is_unique(self) -> bool | None:
        return False if self.interchangeable.any() else self.certificate.unique

    @property
    def pins_weights(self) -> bool:
        """Whether any other weights are wrong by their distance from ours."""
        if self.certificate.level != "gap":
            return self.is_unique is not False
        return bool(self.is_unique and self.certificate.error_bound <= PINNED * self.units.min())

    def violation(self, weights: Array) -> float:
        """The largest breach of a constraint, in units of weight."""
        column = weights[:, None]
        return float(np.maximum(self.form.violation(column).item(), routes.evaluate(self.form, column)[1]))

    def error(self, weights: Array, tol: float, slack: Array | float = 0.0) -> float:
        """How far finite ``weights`` are from optimal, without units. Each may be off by ``slack``."""
        distances = np.maximum(abs(weights - self.weights) - slack, 0.0) / self.units
        if self.pins_weights:
            return float(distances.max())
        outside = np.maximum(abs(weights - self._within_bounds(weights)) - slack, 0.0) / self.units
        errors = [outside.max(), (self.violation(weights) - np.sum(slack)) / self.size]
        if self.interchangeable.any():
            errors.append(distances[~self.interchangeable].max(initial=0.0))
        else:
            errors.append(self._scaled_excess(weights, moved=distances > tol, tol=tol))
            errors.append(distances[distances <= tol].max(initial=0.0))
        if self.is_unique:
            beyond_our_bound = abs(weights - self.weights) - slack - self.certificate.error_bound
            errors.append(beyond_our_bound.max() / self.size)
        return float(np.max(errors))

    def excess(self, weights: Array) -> float:
        """A bound on the objective at ``weights`` minus that at ours, in the user's units."""
        inside = self._within_bounds(weights)
        theirs = self._terms(inside)
        ours = self._terms(self.weights)
        excess = max(float(np.sum(theirs - ours)), 0.0) + _rounding(theirs, ours)
        return excess * np.asarray(self.form.objective.gain).item()

    def _within_bounds(self, weights: Array) -> Array:
        return np.clip(weights, self.form.domain.lower[:, 0], self.form.domain.upper[:, 0])

    def _terms(self, weights: Array, *, with_costs: bool = True) -> Array:
        """Each item's share of the objective, and then the coupled penalties."""
        objective = self.form.objective
        if not with_costs:
            objective = replace(objective, costs=np.where(objective.costs < np.inf, 0.0, np.inf))
        column = weights[:, None]
        separable = objective.terms(column, centred=self.form.domain.has_total)
        return np.append(separable, objective.penalty_scale * routes.evaluate(self.form, column)[0])

    def _scaled_excess(self, weights: Array, moved: Array, tol: float) -> float:
        """The objective's excess over the optimum, in the unit that the ``moved`` items set.

        Items and rows that stay where they are count for nothing, however large their costs or prices.
        """
        if not moved.any():
            return 0.0
        weights = np.where(moved, self._within_bounds(weights), self.weights)
        change = weights - self.weights
        rows = self.form.rows
        multipliers = self.answer.multipliers
        stays = abs(rows.times(change[:, None])) <= tol * self.size
        prices = rows.costs(np.where(stays, multipliers, 0.0))[moved, 0]
        costs = self.form.objective.costs[moved, 0]
        change = change[moved]
        if self.form.domain.has_total:  # only differences count, so take them before anything is rounded
            pivot = abs(change).argmax()
            costs = costs - costs[pivot]
            prices = prices - prices[pivot]
        theirs = self._terms(weights, with_costs=False)
        ours = self._terms(self.weights, with_costs=False)
        excess = (costs + prices) @ change + np.sum(theirs - ours)
        rounding = TERM_ROUNDING * (abs(costs) + abs(prices)) @ abs(change) + _rounding(theirs, ours)
        rounding += (
            TERM_ROUNDING
            * np.sum(self.form.objective.penalty_scale)
            * routes.evaluate(self.form, weights[:, None]).size
        )
        of_penalties = abs(np.sum(theirs - ours))
        if excess > rounding:
            excess -= min(of_penalties, self._play(weights, moved, tol))
        if excess <= rounding:
            return 0.0
        unit = abs(costs + prices).max() * self.units[moved].max() + of_penalties
        return float(np.fmin((excess - rounding) / unit, np.inf))

    def _play(self, weights: Array, moved: Array, tol: float) -> float:
        """How much the penalties change when each moved weight is off by ``tol`` of itself, at the least.

        A steep kink would excuse any excess, so it counts only as much as a parabola with the same rise.
        """
        direction = moved * weights * np.random.default_rng(0).normal(size=len(weights))
        here = self._terms(weights, with_costs=False)

        def change(step: float) -> float:
            return abs(np.sum(self._terms(weights + step * direction, with_costs=False) - here))

        parabola = np.fmax(change(FAR), change(-FAR)) * (tol / FAR) ** 2
        return float(np.fmin.reduce([change(tol), change(-tol), tol * abs(here).sum() + parabola]))


def has_tied_zeros(decay: float | None, losses: Array) -> bool:
    """Whether weights that go as ``losses**-decay`` have several zero losses to share the weight."""
    return decay is not None and 0 < decay < np.inf and int(np.count_nonzero(losses == 0)) > 1


def _rounding(terms: Array, others: Array) -> float:
    """A bound on the rounding error of ``sum(terms - others)``."""
    differs = terms != others
    return float(TERM_ROUNDING * (abs(terms[differs]).sum() + abs(others[differs]).sum()))
