"""The certificate of a form with no coupled parts."""

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.penalties.separable import only
from upcvx.solvers.certificate import RELATIVE_SLACK, Certificates, conclude, level_of, refuted
from upcvx.solvers.rows.energy import ALLOWANCE, Errors, energy_bound, errors_of
from upcvx.solvers.rows.estimate import estimate
from upcvx.solvers.rows.linear import linear_evidence
from upcvx.solvers.rows.residuals import Residuals, row_error

TIGHT = {"enclosure": 1e-13, "kkt": 1e-12}  # a smaller energy bound leaves the second method nothing to add


def certify(
    form: Form, weights: Array, multipliers: Array, tol: float, watch: Watch, estimated: Array | None = None
) -> Certificates:
    """Judge near-optimal ``weights``, given a guess at the multipliers of the rows.

    ``estimated`` is the Newton estimate of each weight's error, if it was made without the multipliers.
    """
    if np.isnan(weights[0]).all():
        return refuted(form, weights, tol)
    residuals = Residuals.at(form, weights, multipliers)
    violation = residuals.violation
    if form.is_linear:
        linear = linear_evidence(residuals, watch)
        return conclude(
            form,
            weights,
            error=linear.error,
            bound=linear.bound,
            gap=linear.gap * form.objective.gain,
            violation=violation,
            tol=tol,
            unique=linear.unique,
        )
    bound, errors = _tightened(residuals, energy_bound(residuals), tol, estimated)
    error = errors.absolute / form.domain.size(weights)
    if len(form.rows):
        breaches = form.rows.breaches(residuals.excess) - residuals.excess_noise
        error = np.maximum(error, row_error(form, weights, breaches))
    return conclude(
        form,
        weights,
        error=error,
        bound=bound,
        gap=_first_order_gap(residuals, bound) * form.objective.gain,
        violation=violation,
        tol=tol,
        relative_error=errors.relative,
        unique=uniqueness(form),
    )


def uniqueness(form: Form) -> Array:
    """A strictly convex form has one optimum, but it may stand for a problem that has several."""
    unique = np.full(form.objective.costs.shape[1], True, dtype=object)
    np.copyto(unique, np.array(None), where=form.objective.has_ties)
    return unique


def _tightened(
    residuals: Residuals, proved: Errors, tol: float, estimated: Array | None
) -> tuple[Array, Errors]:
    """The proved bound and the errors to judge by, after a second method where the energy bound is loose."""
    form = residuals.form
    weights = residuals.weights
    level = level_of(form)
    is_tight = proved.absolute <= min(TIGHT[level], tol) * form.domain.size(weights)
    loose = np.flatnonzero(~(is_tight & (proved.relative <= RELATIVE_SLACK * tol)))
    if not len(loose):
        return proved.absolute, proved
    if len(loose) < weights.shape[1]:
        form = form.take(loose)
        weights = weights[:, loose]
        residuals = Residuals.at(form, weights, residuals.multipliers[:, loose])
    if level == "enclosure":
        found = form.objective.penalty.error_bound(form.objective.over(form.domain), weights)
    else:
        found = (estimate(residuals) if estimated is None else estimated[:, loose]) + EPS * weights
    second = errors_of(found, weights, form.domain.mass(weights) / len(weights))
    best = Errors(absolute=proved.absolute.copy(), relative=proved.relative.copy())
    best.absolute[loose] = np.fmin(best.absolute[loose], second.absolute)
    best.relative[loose] = np.fmin(best.relative[loose], second.relative)
    return (best if level == "enclosure" else proved).absolute, best


def _first_order_gap(residuals: Residuals, bound: Array) -> Array:
    """By convexity the objective can fall by at most its slope times the distance to the optimum."""
    weights = residuals.weights
    domain = residuals.form.domain
    unblocked = residuals.unblocked
    distance = np.fmin(bound, np.inf if domain.total is None else domain.total)
    gap = distance * unblocked.sum(axis=0)
    if not (bound < TIGHT["kkt"] * domain.size(weights)).all():  # a weight falls no further than to 0
        falling = residuals.reduced > residuals.noise
        distances = np.where(falling, np.minimum(weights, distance), distance)
        gap = only(unblocked * distances, unblocked != 0).sum(axis=0)
    return ALLOWANCE * (gap + residuals.priced_misses)
