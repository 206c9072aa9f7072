"""The optimality conditions at a point: their residuals, and the Newton step that removes them."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.means import power_of_log
from upcvx.canonical.form import Form
from upcvx.canonical.objective import FLOOR, Objective
from upcvx.penalties.power.simplex import pick
from upcvx.solvers.analytic import stacks


@dataclass(frozen=True, eq=False)
class Tangent:
    """How the weights follow their costs to first order, with the bound ones held."""

    slopes: Array  # d = -da/dc before the sum is restored; 0 at a bound
    shares: Array  # how a change of the sum spreads: d / sum(d), or 0 on the orthant
    pivot: Array  # the most sensitive item
    simplex: bool

    @classmethod
    def at(cls, form: Form, weights: Array) -> "Tangent":
        free = form.domain.is_free(weights)
        # Infinities take the slow path of exp, so bound weights are masked afterwards.
        logs = form.objective.log_slopes(np.where(free, weights, 1.0), True)
        slopes = np.where(free, np.exp(logs - np.log(form.objective.strength)), 0.0)
        total = slopes.sum(axis=0)
        shares = slopes * np.where(total > 0, form.domain.has_total / total, 0.0)
        return cls(slopes, shares, slopes.argmax(axis=0), form.domain.has_total)

    def centred_rows(self, rows: Array) -> Array:
        """The rows without the part that the sum absorbs; shape (rows, items, problems)."""
        # Going through the pivot makes a row that is constant on the free items exactly 0.
        centred = rows[:, :, None] - (self.simplex * rows).take(self.pivot, axis=1)[:, None]
        centred -= np.einsum("knb,nb->kb", centred, self.shares)[:, None]
        return centred

    def hessian(self, centred: Array) -> Array:
        """``-A (da/dc) A'``, with shape (rows, rows, problems)."""
        return stacks.product(centred * self.slopes, centred.transpose(1, 0, 2))


def restricted(hessian: Array, active: Array, damping: Array | float = 0.0) -> Array:
    """``hessian`` on the ``active`` rows and the identity elsewhere; dependent rows get a ridge."""
    matrix = np.where(active[:, None] & active, hessian, 0.0)
    diagonal = np.einsum("kkb->kb", matrix)
    diagonal[...] = np.where(active, diagonal * (1 + 1e-14) + damping, 1.0)
    return matrix


@dataclass(frozen=True, eq=False)
class Marginals:
    """The objective's derivative in each weight; on the simplex, less the pivot's."""

    values: Array
    noise: Array  # bounds the rounding error of each
    log_levels: Array
    stiffness: Array  # m * x**r: the derivative of a marginal in log(weight)

    @classmethod
    def at(cls, form: Form, objective: Objective, weights: Array, pivot: Array) -> "Marginals":
        r, m = objective.q - 1, objective.strength
        logs = np.log(np.maximum(weights, FLOOR))
        log_levels = logs - objective.log_w
        stiffness = np.exp(np.log(m) + r * log_levels)
        if form.domain.has_total:
            costs = objective.costs - pick(objective.costs, pivot)
            curved = pick(stiffness, pivot) * power_of_log(log_levels - pick(log_levels, pivot), r)
        else:
            costs, curved = objective.costs, stiffness / r
        digits = 1 + abs(np.log(m)) + abs(r * pick(log_levels, pivot))
        noise = abs(costs) + abs(curved) * digits + stiffness * (1 + abs(logs) + abs(objective.log_w))
        return cls(costs + curved, 4 * EPS * noise, log_levels, stiffness)


def anchor(form: Form, objective: Objective, weights: Array, pivot: Array) -> Array:
    """The item whose marginal serves as the multiplier of the sum: ``pivot``, if it is free."""
    stuck = ~pick(form.domain.is_free(weights), pivot)
    if not stuck.any():
        return pivot
    marginals = Marginals.at(form, objective, weights, weights.argmax(axis=0)).values
    movable = form.domain.lower < form.domain.upper
    capped = movable & (weights >= form.domain.upper)
    dearest_capped = np.where(capped, marginals, -np.inf).argmax(axis=0)
    cheapest = np.where(movable, marginals, np.inf).argmin(axis=0)
    chosen = np.where(movable.any(axis=0), cheapest, weights.argmax(axis=0))
    return np.where(stuck, np.where(capped.any(axis=0), dearest_capped, chosen), pivot)


@dataclass(frozen=True, eq=False)
class Newton:
    """One Newton step on the active rows, bounds and sum."""

    step: Array
    multipliers: Array  # of the rows after the step, with wrong signs cut to 0
    reduced: Array  # the Lagrangian's derivative at those multipliers
    noise: Array  # bounds the rounding error of ``reduced``
    excess: Array  # rows @ weights - limits
    row_noise: Array
    active: Array
    movable: Array  # the active rows that the free weights can change
    inverse: Array  # of the Hessian on those
    condition: Array
    centred: Array
    tangent: Tangent
    marginals: Marginals

    @classmethod
    def at(cls, form: Form, weights: Array, multipliers: Array) -> "Newton":
        tangent, tilted = Tangent.at(form, weights), form.tilted(multipliers)
        pivot = anchor(form, tilted, weights, tangent.pivot)
        marginals = Marginals.at(form, tilted, weights, pivot)
        centred = tangent.centred_rows(form.rows.matrix)
        hessian = tangent.hessian(centred)
        excess = form.rows.matrix @ weights - form.rows.limits
        row_noise = (
            (2 + np.sqrt(len(weights))) * EPS * (abs(form.rows.matrix) @ weights + abs(form.rows.limits))
        )
        active = form.rows.equal[:, None] | (multipliers > 0) | (excess > row_noise)
        movable = active & (np.einsum("kkb->kb", hessian) > 0)

        free_part = np.where(tangent.slopes > 0, marginals.values, 0.0)
        mean = (tangent.shares * free_part).sum(axis=0)
        missing = 1 - weights.sum(axis=0)
        step = tangent.shares * np.where(abs(missing) > 4 * EPS, missing, 0.0)
        step = step - tangent.slopes * (free_part - mean)
        # Rounding noise stays out of the system, because dependent rows would amplify it.
        right = np.where(abs(excess) > row_noise, excess, 0.0) + form.rows.matrix @ step
        matrices = restricted(hessian, movable)
        inverse = stacks.solve(matrices, np.eye(len(matrices))[:, :, None])
        change = np.einsum("jkb,kb->jb", inverse, np.where(movable, right, 0.0))
        condition = np.einsum("kkb,kkb->kb", inverse, matrices)
        step = step - tangent.slopes * np.einsum("knb,kb->nb", centred, change)

        updated = np.where(
            form.rows.equal[:, None], multipliers + change, np.maximum(multipliers + change, 0.0)
        )
        reduced = marginals.values - mean + np.einsum("knb,kb->nb", centred, updated - multipliers)
        pricing = abs(form.rows.matrix.T) @ (abs(multipliers) + abs(updated)) + form.objective.gaps
        noise = marginals.noise + (2 + len(form.rows)) * EPS * pricing
        return cls(
            step,
            updated,
            reduced,
            noise,
            excess,
            row_noise,
            active,
            movable,
            inverse,
            condition,
            centred,
            tangent,
            marginals,
        )


def unopposed(form: Form, weights: Array, reduced: Array, noise: Array) -> Array:
    """The size of each derivative, widened by ``noise``, unless a bound blocks its pull."""
    down = np.where(weights > form.domain.lower, reduced + noise, 0.0)
    up = np.where(weights < form.domain.upper, noise - reduced, 0.0)
    return np.maximum(np.maximum(down, up), 0.0)
