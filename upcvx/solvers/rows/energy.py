"""The energy bound: a proved error for each weight of a strictly convex form.

It is derived in docs/numerics-rows.md, under "The energy bound".
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.separable import ROUNDOFF, PerProblem, only
from upcvx.solvers.rows import batched
from upcvx.solvers.rows.active import ActiveRows
from upcvx.solvers.rows.residuals import ALL, Residuals, blocks_of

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


def energy_bound(residuals: Residuals) -> Errors:
    """A proved bound on the error of each weight, where the conditions are regular."""
    form = residuals.form
    weights = residuals.weights
    mean = form.domain.mass(weights) / len(weights)
    scales = np.empty(weights.shape)
    survey = reduce(
        Survey.merged, (_survey(residuals, items, mean, scales[items]) for items in blocks_of(weights))
    )

    restoring = (
        _restoring_the_rows(residuals, scales) if len(form.rows) else _restoring_the_total(residuals, scales)
    )

    root = ALLOWANCE * (np.sqrt(survey.pulling) + np.sqrt(survey.stretch * restoring))
    reach = root + ALLOWANCE * np.sqrt(restoring)
    absolute = np.maximum(np.sqrt(survey.give) * reach, survey.slip * root * root / 4)
    relative = np.maximum(np.sqrt(survey.relative_give) * reach, survey.relative_slip * root * root / 4)
    proved = (relative < REGION) & form.domain.within_bounds(weights)
    return Errors(absolute=np.where(proved, absolute, np.inf), relative=np.where(proved, relative, np.inf))


def own_errors(residuals: Residuals) -> Array:
    """A proved bound on how far each weight is from its own optimum at these multipliers; else inf."""
    weights = residuals.weights
    radius = REGION * np.maximum(weights, residuals.form.domain.mass(weights) / len(weights))
    unit, low, high = _region(residuals, ALL, radius)
    unblocked = residuals.unblocked
    errors = only(
        unblocked * unit / residuals.form.objective.penalty.least_curvature(low, high), unblocked != 0
    )
    errors[~(errors < radius)] = np.inf
    return errors


def _region(residuals: Residuals, items: slice, radius: Array) -> tuple[PerProblem, Array, Array]:
    """``w / m``, and the least and the greatest level within ``radius`` of some weights."""
    objective = residuals.form.objective
    low = np.maximum(residuals.weights[items] - radius, residuals.form.domain.lower[items])
    high = np.minimum(residuals.weights[items] + radius, residuals.form.domain.upper[items])
    if objective.log_prior is None:
        return 1 / objective.strength, low, high
    prior = np.exp(objective.log_prior[items])
    return prior / objective.strength, low / prior, high / prior


def _survey(residuals: Residuals, items: slice, mean: PerProblem, scales: Array) -> Survey:
    """Also writes into ``scales`` the least sensitivity of each mover, and 0 for the other items."""
    penalty = residuals.form.objective.penalty
    weights = residuals.weights[items]
    lower = residuals.form.domain.lower[items]
    upper = residuals.form.domain.upper[items]
    size = np.maximum(weights, mean)
    radius = REGION * size
    movers = (weights - radius > lower) & (weights + radius < upper)
    unit, low, high = _region(residuals, items, radius)
    most = only(unit / penalty.least_curvature(low, high), lower < upper)
    scales[...] = only(unit / penalty.greatest_curvature(low, high), movers)

    unblocked = residuals.unblocked[items]
    margins = abs(residuals.reduced[items]) - residuals.noise[items]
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


def _restoring_the_total(residuals: Residuals, scales: Array) -> Array:
    """`restoring_energy` for the total alone, which needs no system."""
    miss = abs(residuals.surplus) + residuals.surplus_noise
    return miss * miss / scales.sum(axis=0) if residuals.form.domain.has_total else miss


def _restoring_the_rows(residuals: Residuals, scales: Array) -> Array:
    """`restoring_energy` for the active rows; inf if that move might break another."""
    form = residuals.form
    active = residuals.binding | (residuals.excess > -NEARLY_ACTIVE * form.domain.mass(residuals.weights))
    system = ActiveRows.of(form, scales, active)
    restoring = restoring_energy(residuals, system)
    slack = -residuals.excess - residuals.excess_noise
    stays_feasible = (active | (slack >= ALLOWANCE * np.sqrt(restoring * system.gram[0, 0]))).all(axis=0)
    return np.where(stays_feasible, restoring, np.inf)


def restoring_energy(residuals: Residuals, system: ActiveRows) -> Array:
    """A bound on ``sum(s**2 / D)`` for a move s that meets the system's equations exactly; else inf.

    An active row that does not bind is only kept from lying above its limit.
    """
    excess = np.where(residuals.binding, residuals.excess, np.maximum(residuals.excess, 0.0))
    misses = system.equations(residuals.surplus, excess)
    surplus_noise = residuals.surplus_noise + 2 * ROUNDOFF * abs(residuals.surplus)
    noise = system.equation_errors(surplus_noise, residuals.excess_noise + ROUNDOFF * abs(excess))
    sizes = abs(misses) + noise

    valid = is_well_conditioned(system)
    for dependent, mix, left in system.dependencies():
        is_exact = ~((left != 0) & (residuals.sensitivities + system.scales > 0)).any(axis=0)
        mismatch = abs((mix * misses).sum(axis=0))
        valid &= ~dependent | (
            is_exact & (mismatch <= CONSISTENT * residuals.form.domain.mass(residuals.weights))
        )
        sizes += np.where(dependent, abs(mix) * mismatch / (mix * mix).sum(axis=0), 0.0)
    # A well-conditioned inverse is right to within a factor of 2.
    energy = 2 * (sizes * batched.times(abs(system.inverse), sizes)).sum(axis=0)
    return np.where(valid, energy, np.inf)


def is_well_conditioned(system: ActiveRows) -> Array:
    """Whether rounding moves the Gram matrix, at a unit diagonal, by under half its least eigenvalue."""
    equations = system.independent.sum(axis=0)
    perturbation = equations * (len(system.scales) + 4 * equations + 8) * ROUNDOFF
    traces = batched.diagonal(system.inverse) * batched.diagonal(system.gram)
    return (traces >= 0).all(axis=0) & (perturbation * traces.sum(axis=0) <= 0.5)
