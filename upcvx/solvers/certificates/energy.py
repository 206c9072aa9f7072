"""The energy bound: a proved error for each weight of a strictly convex form.

It is derived in docs/numerics.md, under "The energy bound".
"""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.base import prior_of
from upcvx.penalties.separable import ROUNDOFF, only
from upcvx.solvers.analytic import stacks
from upcvx.solvers.analytic.conditions import Conditions
from upcvx.solvers.analytic.system import System

REGION = 1e-6  # of a weight plus the mean one: wide for an error, and narrow for the curvature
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


def energy_bound(conditions: Conditions, unblocked: Array) -> Errors:
    """``unblocked`` bounds each derivative that no bound blocks."""
    form = conditions.form
    domain = form.domain
    weights = conditions.weights
    mass = domain.mass(weights)
    mean = mass / len(weights)
    radius = REGION * (weights + mean)
    low = weights - radius
    high = weights + radius
    movers = (low > domain.lower) & (high < domain.upper)
    most, least = _sensitivity_range(
        conditions, np.maximum(low, domain.lower), np.minimum(high, domain.upper)
    )
    scales = only(least, movers)

    active = conditions.binding | (conditions.excess > -NEARLY_ACTIVE * mass)
    restoring = restoring_energy(conditions, System.of(form, scales, active))
    slack = -conditions.excess - conditions.excess_noise
    stays_feasible = (active | (slack >= np.sqrt(restoring * scales.sum(axis=0)))).all(axis=0)

    pulling = only(most * unblocked * unblocked, unblocked != 0).sum(axis=0)
    stretch = only(most / scales, scales > 0).max(axis=0)
    root = ALLOWANCE * (np.sqrt(pulling) + np.sqrt(stretch * restoring))
    errors = np.sqrt(most) * (root + ALLOWANCE * np.sqrt(restoring))
    if not (errors < radius).all():  # where the penalty is flat, a held item has its margin to hold it
        margins = abs(conditions.reduced) - conditions.noise
        by_margin = np.where(domain.lower < domain.upper, root * root / (4 * margins), 0.0)
        errors = np.where(unblocked > 0, errors, np.fmin(errors, np.where(by_margin >= 0, by_margin, np.inf)))
    in_region = ((errors < radius) & (weights >= domain.lower) & (weights <= domain.upper)).all(axis=0)
    found = errors_of(errors, weights, mean)
    proved = stays_feasible & in_region
    return Errors(
        absolute=np.where(proved, found.absolute, np.inf), relative=np.where(proved, found.relative, np.inf)
    )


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


def _sensitivity_range(conditions: Conditions, low: Array, high: Array) -> tuple[Array, Array]:
    """The most and the least that a weight's sensitivity can be between ``low`` and ``high``."""
    objective = conditions.form.objective
    prior = prior_of(objective.log_prior)
    if objective.log_prior is not None:
        low = low / prior
        high = high / prior
    unit = prior / objective.strength
    return unit / objective.penalty.least_curvature(low, high), unit / objective.penalty.greatest_curvature(
        low, high
    )
