"""The rule by which a point is accepted: its backward error, and then the error of its weights."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.arrays import added, largest
from upcvx.solvers.certificate import RELATIVE_SLACK
from upcvx.solvers.judge.estimate import estimated
from upcvx.solvers.judge.proof import Rounding, proved_distances
from upcvx.solvers.newton.active import Active
from upcvx.solvers.newton.polish import Polished
from upcvx.solvers.newton.step import Linearised

TIGHT = 1e-11  # of the weights' size: a smaller proved bound leaves an estimate nothing to add


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each figure has an entry for each problem, and means what it does in a `Certificate`."""

    level: str
    ok: Array
    error: Array
    relative_error: Array
    bound: Array
    gap: Array  # in the program's units
    breach: Array  # the largest of a row, relative to its terms
    unique: Array


def verdict(polished: Polished, tol: float, watch: Watch) -> Verdict:
    """A problem of a stack is accepted only by a proof. On its own it may also be by an estimate."""
    conditions = polished.conditions
    program, values = conditions.program, conditions.point.values
    weights = (..., slice(program.items))
    size = program.size(values)
    own_sizes = np.maximum(
        values[weights], np.maximum(values[weights].mean(axis=-1, keepdims=True), EPS * size)
    )
    backward = conditions.backward_error()
    is_near = backward <= tol
    rounding = Rounding(conditions)
    distances = np.full(values.shape, np.inf)
    if is_near.any() and not program.cones:  # a face is a model, whose remainder is not bounded here
        linearised = polished.linearised
        if not np.array_equal(linearised.free, conditions.free):
            linearised = Linearised(conditions, conditions.free, conditions.reference())
        distances = np.where(is_near, proved_distances(conditions, linearised, rounding), np.inf)
    # A weight is returned as the float nearest to it, and as 0 where a stand-in held it.
    proved = distances[weights] + 4 * EPS * (values[weights] + EPS * size)
    bound = largest(proved)
    errors = proved
    unique = np.full(bound.shape, None)
    unique[bound < np.inf] = True
    if values.ndim == 1 and is_near and not bound <= TIGHT * size:
        estimate = estimated(conditions, watch)
        if bound == np.inf:
            unique[:] = estimate.unique
        errors = np.fmin(proved, estimate.errors)
    if program.own_curve is not None:
        unique[:] = True

    error = np.maximum(largest(errors) / size, backward)
    relative_error = largest(errors / own_sizes)
    ok = (error <= tol) & (relative_error <= RELATIVE_SLACK * tol)
    level = "kkt"
    if values.ndim == 1 and is_near and not ok and (unique.item() is False or bound <= tol**0.5 * size):
        level, ok, error, relative_error = "gap", is_near, backward, largest(proved / own_sizes)
    breach = largest(abs(conditions.residuals) / (conditions.residual_noise / conditions.roundoff))
    figures = ok, error, relative_error, bound, _gap(conditions, rounding, distances), breach, unique
    return Verdict(level, *(figure.reshape(-1) for figure in figures))


def _gap(conditions: Active, rounding: Rounding, distances: Array) -> Array:
    """By convexity the Lagrangian falls by at most its slopes times the distance to the optimum.

    Where none is proved, a weight is within the total of it. Any other is taken to be within its size.
    """
    program, point = conditions.program, conditions.point
    reach = abs(point.values) + program.spans
    if program.total is not None:
        reach[..., : program.items] = program.total
    pulls = np.where(conditions.free, abs(conditions.slopes), -conditions.margins) + rounding.slopes
    gap = added(conditions.weighted(np.maximum(pulls, 0.0) * np.minimum(distances, reach)))
    return gap + added(abs(point.multipliers) * (abs(conditions.residuals) + rounding.residuals))
