"""The energy bound: a proved error for each weight of a strictly convex form.

It is derived in docs/numerics.md, under "The energy bound".
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.separable import ROUNDOFF, PerProblem, only
from upcvx.solvers.rows import stacks
from upcvx.solvers.rows.conditions import Conditions, blocks_of
from upcvx.solvers.rows.system import System

REGION = 1e-6  # of a weight's size: wide for an error, and narrow for the curvature
NEARLY_ACTIVE = 1e-9  # of the mass: a row with less slack could be broken by the way back to feasibility
CONSISTENT = 1e-11  # of the mass: dependent limits that disagree by less were meant to agree
ALLOWANCE = 1.01  # covers the rounding of the bound's own arithmetic, which only adds and multiplies sizes


@dataclass(frozen=True, eq=False)
class Errors:
    """For each problem, the largest error of a weight; inf where nothing is known."""

    absolute: Array
    relative: Array  # to that weight, or to the mean weight if that is larger


def errors_of(errors: Array, weights: Array, mean: Array | float) -> Errors:
    """From the error of each item, or from one for all the items of each problem."""
    if errors.ndim == 1:
        return Errors(absolute=errors, relative=errors / mean)
    return Errors(absolute=errors.max(axis=0), relative=(errors / np.maximum(weights, mean)).max(axis=0))


@dataclass(frozen=True, eq=False)
class Survey:
    """What the bound needs to know of the items: one sum, and five maxima."""

    pulling: Array  # the sum of unblocked**2 times the most sensitivity
    stretch: Array  # a mover's most sensitivity over its least
    give: Array  # the most sensitivity of an item that its curvature holds
    relative_give: Array  # that, over the square of its size
    slip: Array  # 1 / margin of an item that its margin holds
    relative_slip: Array  # that, over its size

    def merged(self, other: "Survey") -> "Survey":
        maxima = {name: np.maximum(value, getattr(other, name)) for name, value in vars(self).items()}
        return Survey(**maxima | {"pulling": self.pulling + other.pulling})


def energy_bound(conditions: Conditions) -> Errors:
    """A proved bound on the error of each weight, where the conditions are regular."""
    form = conditions.form
    weights = conditions.weights
    mean = form.domain.mass(weights) / len(weights)
    scales = np.empty(weights.shape)
    survey = reduce(
        Survey.merged, (_survey(conditions, items, mean, scales[items]) for items in blocks_of(weights))
    )

    restoring = (
        _restoring_the_rows(conditions, scales)
        if len(form.rows)
        else _restoring_the_total(conditions, scales)
    )

    root = ALLOWANCE * (np.sqrt(survey.pulling) + np.sqrt(survey.stretch * restoring))
    reach = root + ALLOWANCE * np.sqrt(restoring)
    absolute = np.maximum(np.sqrt(survey.give) * reach, survey.slip * root * root / 4)
    relative = np.maximum(np.sqrt(survey.relative_give) * reach, survey.relative_slip * root * root / 4)
    proved = (relative < REGION) & form.domain.within_bounds(weights)
    return Errors(absolute=np.where(proved, absolute, np.inf), relative=np.where(proved, relative, np.inf))


def _survey(conditions: Conditions, items: slice, mean: PerProblem, scales: Array) -> Survey:
    """Also writes into ``scales`` the least sensitivity of each mover, and 0 for the other items."""
    objective = conditions.form.objective
    weights = conditions.weights[items]
    lower = conditions.form.domain.lower[items]
    upper = conditions.form.domain.upper[items]
    size = np.maximum(weights, mean)
    radius = REGION * size
    low = weights - radius
    high = weights + radius
    movers = (low > lower) & (high < upper)
    np.maximum(low, lower, out=low)
    np.minimum(high, upper, out=high)
    unit = 1 / objective.strength
    if objective.log_prior is not None:
        prior = np.exp(objective.log_prior[items])
        unit = unit * prior
        low /= prior
        high /= prior
    most = only(unit / objective.penalty.least_curvature(low, high), lower < upper)
    scales[...] = only(unit / objective.penalty.greatest_curvature(low, high), movers)

    unblocked = conditions.unblocked[items]
    margins = abs(conditions.reduced[items]) - conditions.noise[items]
    by_margin = (unblocked == 0) & (margins * most >= radius)
    give = only(most, ~by_margin)
    slip = only(1 / margins, by_margin)
    return Survey(
        pulling=(give * unblocked * unblocked).sum(axis=0),
        stretch=only(most / scales, scales > 0).max(axis=0),
        give=give.max(axis=0),
        relative_give=(give / (size * size)).max(axis=0),
        slip=slip.max(axis=0),
        relative_slip=(slip / size).max(axis=0),
    )


def _restoring_the_total(conditions: Conditions, scales: Array) -> Array:
    """`restoring_energy` for the total alone, which needs no system."""
    miss = abs(conditions.surplus) + conditions.surplus_noise
    return miss * miss / scales.sum(axis=0) if conditions.form.domain.has_total else miss


def _restoring_the_rows(conditions: Conditions, scales: Array) -> Array:
    """`restoring_energy` for the active rows; inf if that move might break another."""
    form = conditions.form
    active = conditions.binding | (conditions.excess > -NEARLY_ACTIVE * form.domain.mass(conditions.weights))
    system = System.of(form, scales, active)
    restoring = restoring_energy(conditions, system)
    slack = -conditions.excess - conditions.excess_noise
    stays_feasible = (active | (slack >= ALLOWANCE * np.sqrt(restoring * system.gram[0, 0]))).all(axis=0)
    return np.where(stays_feasible, restoring, np.inf)


def restoring_energy(conditions: Conditions, system: System) -> Array:
    """A bound on ``sum(s**2 / D)`` for a move s that meets the system's equations exactly; else inf.

    An active row that does not bind is only kept from lying above its limit.
    """
    excess = np.where(conditions.binding, conditions.excess, np.maximum(conditions.excess, 0.0))
    misses = system.equations(conditions.surplus, excess)
    surplus_noise = conditions.surplus_noise + 2 * ROUNDOFF * abs(conditions.surplus)
    noise = system.equation_errors(surplus_noise, conditions.excess_noise + ROUNDOFF * abs(excess))
    sizes = abs(misses) + noise

    valid = is_well_conditioned(system)
    for dependent, mix, left in system.dependencies():
        is_exact = ~((left != 0) & (conditions.sensitivities + system.scales > 0)).any(axis=0)
        mismatch = abs((mix * misses).sum(axis=0))
        valid &= ~dependent | (
            is_exact & (mismatch <= CONSISTENT * conditions.form.domain.mass(conditions.weights))
        )
        sizes += np.where(dependent, abs(mix) * mismatch / (mix * mix).sum(axis=0), 0.0)
    # A well-conditioned inverse is right to within a factor of 2.
    energy = 2 * (sizes * stacks.times(abs(system.inverse), sizes)).sum(axis=0)
    return np.where(valid, energy, np.inf)


def is_well_conditioned(system: System) -> Array:
    """Whether rounding moves the Gram matrix, at a unit diagonal, by under half its least eigenvalue."""
    equations = system.independent.sum(axis=0)
    perturbation = equations * (len(system.scales) + 4 * equations + 8) * ROUNDOFF
    traces = stacks.diagonal(system.inverse) * stacks.diagonal(system.gram)
    return (traces >= 0).all(axis=0) & (perturbation * traces.sum(axis=0) <= 0.5)
