"""The Newton estimate: the likely error of each weight under rows, where no tight bound is proved."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.solvers.rows.residuals import Residuals

TYPICAL_NOISE = 1 / 4  # of the worst case, which adds up every rounding with one sign


def estimate(residuals: Residuals) -> Array:
    """The Newton step, or more where the step is blind: at bounds, wrong signs and tiny weights."""
    # At a steep end of the penalty's interval nothing bounds a slope's rounding, and it moves no weight.
    residuals = replace(residuals, noise=np.nan_to_num(residuals.noise, posinf=0.0))
    step, multipliers = residuals.newton_step()
    errors = np.maximum(abs(step), _own_moves(residuals, multipliers))
    return np.maximum(errors, _unmet(residuals, step)) + _hidden_by_rounding(residuals)


def _own_moves(residuals: Residuals, multipliers: Array) -> Array:
    """How far each weight would move to cancel what is left of its derivative at the new ``multipliers``."""
    form = residuals.form
    objective = form.objective
    sensitivities = residuals.sensitivities
    reduced = residuals.reduced + form.rows.costs(multipliers - residuals.multipliers)
    yielding = sensitivities.sum(axis=0)
    if form.domain.has_total:
        mean = np.where(sensitivities > 0, sensitivities * reduced, 0.0).sum(axis=0) / yielding
        reduced -= np.where(yielding > 0, mean, 0.0)
    rise = np.copysign(residuals.unless_blocked(reduced, -residuals.noise), -reduced)
    shifted = objective.penalty.shifted(residuals.weights, objective.strength, objective.log_prior, rise)
    moves = abs(form.domain.clip(shifted) - residuals.weights)
    if form.domain.has_total:  # an item gains no more than the others yield, while they stay off their bounds
        room = np.minimum(residuals.weights - form.domain.lower, form.domain.upper - residuals.weights)
        yielded = abs(rise) * yielding
        moves = np.where(yielded < room.sum(axis=0), np.minimum(moves, yielded), moves)
    return np.where(rise == 0, 0.0, moves)


def _unmet(residuals: Residuals, step: Array) -> Array:
    """The moves that it takes to meet the dependent equations, which the step leaves out."""
    system = residuals.system
    misses = system.equations(residuals.surplus, residuals.excess) + system.times(step)
    noise = system.equation_errors(residuals.surplus_noise + 0 * residuals.surplus, residuals.excess_noise)
    moves = np.where(system.active, abs(misses), 0.0).max(axis=0)
    for dependent, mix, left in system.dependencies():
        mismatch = abs((mix * misses).sum(axis=0)) - (abs(mix) * noise).sum(axis=0)
        direction = system.scales * left
        needed = mismatch * abs(direction).max(axis=0) / (direction * left).sum(axis=0)
        moves = np.where(dependent, np.fmax(moves, needed), moves)
    return moves


def _hidden_by_rounding(residuals: Residuals) -> Array:
    """How far rounding in the priced costs moves the weights, in the directions that the rows leave open."""
    signs = np.random.default_rng(0).normal(size=(len(residuals.weights), 1))
    return abs(residuals.system.respond(TYPICAL_NOISE * residuals.noise * signs)[0])
