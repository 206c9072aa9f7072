"""The analytic route: priors, bounds and linear rows, in NumPy, over a batch."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.form import Form
from upcvx.solvers.analytic import stacks
from upcvx.solvers.analytic.bounds import bounded_weights
from upcvx.solvers.analytic.kkt import Newton, Tangent, restricted
from upcvx.solvers.analytic.linear import vertex

MAX_STEPS = 80
RESIDUAL = 2e-14
STALLED = 1e-11  # a failed step at this residual has met the rounding noise of the weights


def solve(form: Form, start: Array | None = None) -> tuple[Array, Array]:
    """The weights and the multipliers of the rows; ``start`` is a guess at those multipliers.

    Degenerate or infeasible rows can stall the search, so the answer needs a certificate.
    """
    multipliers = np.zeros_like(form.rows.limits) if start is None else start.copy()
    if not len(form.rows):
        return bounded_weights(form, form.objective), multipliers
    if form.is_linear:
        return vertex(form)
    weights, residual = _maximise_the_dual(form, multipliers)
    lost = np.flatnonzero((residual > 1e-6) & ~_proves_infeasible(form, multipliers))
    if len(lost):
        weights[:, lost], multipliers[:, lost] = _follow_the_curvature(form.take(lost))
    rough = np.flatnonzero(residual > 1e-13)
    if len(rough):
        weights[:, rough], multipliers[:, rough] = _refine(
            form.take(rough), weights[:, rough], multipliers[:, rough]
        )
    return weights, multipliers


def _follow_the_curvature(form: Form) -> tuple[Array, Array]:
    """A nearly linear problem has a dual full of kinks, so approach it from well-curved ones."""
    objective, multipliers = form.objective, np.zeros_like(form.rows.limits)
    spread, stiffness = _cost_scales(form, np.where(form.domain.upper > 0, 1 / len(form.domain.upper), 0.0))
    decades = int(np.clip(np.nan_to_num(np.log10(spread / stiffness)).max(), 0, 18))
    for boost in 10.0 ** np.arange(decades + 1, -1, -1):
        boosted = replace(form, objective=replace(objective, strength=objective.strength * boost))
        weights, _ = _maximise_the_dual(boosted, multipliers)
    return weights, multipliers


def _proves_infeasible(form: Form, multipliers: Array) -> Array:
    """Whether this mix of the rows is broken at every corner of the simplex (Farkas' lemma)."""
    cheapest = np.where(form.domain.upper > 0, form.rows.matrix.T @ multipliers, np.inf).min(axis=0)
    return form.domain.has_total & (
        cheapest - (multipliers * form.rows.limits).sum(axis=0) > 1e-12 * abs(multipliers).sum(axis=0)
    )


def _residual(form: Form, weights: Array, multipliers: Array) -> tuple[Array, Array]:
    """The dual's gradient, and its largest entry that the sign of a multiplier does not excuse."""
    excess = form.rows.matrix @ weights - form.rows.limits
    unmet = np.where(form.rows.equal[:, None] | (multipliers > 0), abs(excess), excess)
    return excess, unmet.max(axis=0) / form.domain.size(weights)


def _maximise_the_dual(form: Form, multipliers: Array) -> tuple[Array, Array]:
    """Projected Newton steps in a trust region. Sets ``multipliers``; returns weights and residuals."""
    weights = bounded_weights(form, form.tilted(multipliers))
    excess, residual = _residual(form, weights, multipliers)
    results = weights, multipliers, residual
    todo: Array = np.arange(len(residual))
    radius: Array
    radius, going = np.add(*_cost_scales(form, weights)) / 2, residual > RESIDUAL
    for _ in range(MAX_STEPS + 6 * len(form.rows)):
        if not going.all():
            kept = np.flatnonzero(going)
            form = form.take(kept)
            weights, multipliers, excess, residual, radius, todo = (
                a.take(kept, axis=-1) for a in (weights, multipliers, excess, residual, radius, todo)
            )
        if not len(todo):
            break
        new = _newton_multipliers(form, weights, multipliers, excess, radius)
        trial = bounded_weights(form, form.tilted(new))
        trial_excess, trial_residual = _residual(form, trial, new)

        # The dual's values cancel to noise near the top, so a step is judged by its slopes.
        step = new - multipliers
        before, after = (excess * step).sum(axis=0), (trial_excess * step).sum(axis=0)
        accept = (before > 0) & ((after >= 0) | ((after > -before) & (trial_residual < 0.9 * residual)))
        length, crossing = abs(step).max(axis=0), np.fmin(np.fmax(before / (before - after), 0.1), 0.5)
        radius = np.where(accept, np.maximum(radius, 4 * length), crossing * np.minimum(radius, length))
        pairs = (trial, weights), (new, multipliers), (trial_excess, excess), (trial_residual, residual)
        weights, multipliers, excess, residual = (np.where(accept, *pair) for pair in pairs)
        going = (residual > np.where(accept, RESIDUAL, STALLED)) & (length > 2 * EPS * abs(new).max(axis=0))
        going &= ~_proves_infeasible(form, new)
        for result, current in zip(results, (weights, multipliers, residual), strict=True):
            result[..., todo] = current
    return results[0], results[2]


def _cost_scales(form: Form, weights: Array) -> tuple[Array, Array]:
    """The spread of the costs, and the size of the penalty's pull at ``weights``."""
    objective = form.objective
    spread = np.where(objective.costs < np.inf, objective.gaps, 0.0).max(axis=0)
    powers = np.exp(objective.q * np.log(weights) - (objective.q - 1) * objective.log_w)
    stiffness = objective.strength * np.where(weights > 0, powers, 0.0).sum(axis=0)
    return spread, stiffness / weights.sum(axis=0)


def _newton_multipliers(
    form: Form, weights: Array, multipliers: Array, excess: Array, radius: Array
) -> Array:
    """The top of the dual's damped quadratic model, with inequality multipliers kept >= 0."""
    tangent = Tangent.at(form, weights)
    hessian = tangent.hessian(tangent.centred_rows(form.rows.matrix))
    signed = ~form.rows.equal[:, None]
    working = ~signed | (multipliers > 0) | (excess > 0)
    damping = np.where(working, abs(excess), 0.0).max(axis=0) / radius
    step = np.zeros_like(multipliers)
    while True:  # each pass walks to the first multiplier that reaches 0, and drops its row
        held = np.where(working, 0.0, step)
        right = excess - np.einsum("jkb,kb->jb", hessian, held)
        target = stacks.solve(restricted(hessian, working, damping), np.where(working, right, held)[:, None])[
            :, 0
        ]
        negative = working & signed & (multipliers + target < 0)
        if not negative.any():
            return np.where(working, multipliers + target, 0.0)
        reach = np.where(negative, (multipliers + step) / (step - target), 1.0)
        step += reach.min(axis=0) * (target - step)
        working &= ~(negative & ~(reach > reach.min(axis=0)))


def _refine(form: Form, weights: Array, multipliers: Array) -> tuple[Array, Array]:
    """Newton steps on the weights themselves, which the multipliers may fix too coarsely."""
    for _ in range(6):
        newton = Newton.at(form, weights, multipliers)
        weights, multipliers = (
            np.clip(weights + newton.step, form.domain.lower, form.domain.upper),
            newton.multipliers,
        )
        if not (abs(newton.step) > RESIDUAL).any():
            break
    return weights, multipliers
