"""A certificate for weights from anywhere."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.containers import depth
from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, Array, number
from upcvx.problem.builder import WeightProblem
from upcvx.problem.solution import Solution
from upcvx.solvers.certificate import RELATIVE_SLACK, Certificate
from upcvx.verification.reference import Reference
from upcvx.verification.units import own_sizes


def certify(
    problem: WeightProblem, weights: ArrayLike | Mapping[Any, float] | Solution, tol: float = 1e-8
) -> Certificate:
    """Judge ``weights`` as an answer to ``problem``.

    They are measured against a certified solution, whose own error is added to theirs. Where the
    optimum is unique, each weight must be within ``tol`` of the total, and within ``100 * tol`` of itself
    or of the mean weight, whichever is more. Where it is not, feasibility and the objective are judged.
    Weights that hold NaN or inf are not ok, and a wrong shape is an `InputError`.

    >>> problem = up.WeightProblem([1, 2, 4], up.Unified(lam=1, q=2))
    >>> certificate = certify(problem, [0.7, 0.3, 0])
    >>> certificate.ok, round(certificate.error_bound, 9), round(certificate.gap, 9)
    (False, 0.05, 0.005)
    """
    if not isinstance(problem, WeightProblem):
        raise InputError(f"certify takes a WeightProblem, got {problem!r}.")
    tol = number(tol, "tol", above=0)
    if isinstance(weights, Solution):
        names, values = weights.names, weights.weights
        weights = values if names is None else dict(zip(names, values, strict=True))
    given = problem.items.align(weights, "weights")
    if depth(weights) != 1:
        raise InputError(f"weights must hold one number for each of the {problem.items.count} items.")
    with np.errstate(all="ignore"):
        reference = Reference.solve(problem)
        if np.isfinite(given).all():
            return _measured(reference, given, tol)
    return Certificate(
        level=reference.certificate.level,
        ok=False,
        error=np.inf,
        error_bound=np.inf,
        gap=np.inf,
        violation=np.inf,
        tol=tol,
        unique=reference.is_unique,
    )


def _measured(reference: Reference, weights: Array, tol: float) -> Certificate:
    ours = reference.certificate
    total = reference.form.domain.total
    distances = abs(weights - reference.weights) * (1 + 2 * EPS)  # rounded up, since it enters a bound
    violation = reference.violation(weights)
    sizes = np.maximum(own_sizes(reference.weights, total), reference.least_size)
    relative_error = (distances / sizes).max() + ours.relative_error
    if reference.pins_weights:
        error = np.maximum(distances.max() / reference.size + ours.error, violation / reference.size)
        ok = error <= tol and relative_error <= RELATIVE_SLACK * tol
    else:
        error = reference.error(weights, tol) + ours.error
        ok = error <= tol
    error_bound = distances.max() + ours.error_bound
    if total is not None:  # every optimal weight lies between 0 and the total
        error_bound = min(error_bound, np.maximum(weights, total - weights).max())
    return Certificate(
        level=ours.level if reference.pins_weights else "gap",
        ok=bool(ok),
        error=_known(error),
        error_bound=_known(error_bound),
        gap=_known(reference.excess(weights) + ours.gap),
        violation=_known(violation),
        tol=tol,
        relative_error=_known(relative_error),
        unique=reference.is_unique,
    )


def _known(bound: float) -> float:
    """A bound that came out as NaN says nothing."""
    return float(np.fmin(bound, np.inf))
