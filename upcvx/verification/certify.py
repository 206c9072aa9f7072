"""A certificate for weights from anywhere."""

from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, number
from upcvx.problem import solving as chain
from upcvx.problem.builder import WeightProblem
from upcvx.solvers import routes
from upcvx.solvers.answer import Request
from upcvx.solvers.certificates.certificate import Certificate, conclude, gap_unit, level_of, objective_excess


def certify(problem: WeightProblem, weights: Any, tol: float = 1e-8) -> Certificate:
    """Judge ``weights`` as an answer to ``problem``.

    They are measured against a certified solution, whose own error is added to theirs. Weights
    that hold NaN or inf are not ok; a wrong shape is an `InputError`.

    >>> problem = up.WeightProblem([1, 2, 4], up.Unified(lam=1, q=2))
    >>> certificate = certify(problem, [0.7, 0.3, 0])
    >>> certificate.ok, round(certificate.error_bound, 9), round(certificate.gap, 9)
    (False, 0.05, 0.005)
    """
    if not isinstance(problem, WeightProblem):
        raise InputError(f"certify takes a WeightProblem, got {problem!r}.")
    given, tol = problem.items.align(weights, "weights"), number(tol, "tol", above=0)
    if given.ndim != 1 or np.isscalar(weights):
        raise InputError(f"weights must hold one number for each of the {len(problem.losses)} items.")
    given = given[:, None]
    with np.errstate(all="ignore"):
        form = problem._lowered().form
        best = chain.solve(problem, Request("analytic"))[1]
        ours, objective, violation = best.certificate, form.objective, form.violation(given)
        terms = [
            objective.terms(np.maximum(a, 0.0), centred=form.domain.has_total) for a in (given, best.weights)
        ]
        if form.coupled is not None and np.isfinite(given).all():
            penalty, breach = routes.evaluate(form, given)
            violation = np.maximum(violation, breach)
            terms = [
                np.vstack([t, objective.penalty_scale * p])
                for t, p in zip(terms, (penalty, best.penalty), strict=True)
            ]
        excess = objective_excess(*terms)
        distance = abs(given - best.weights).max(axis=0) * (1 + 2 * EPS)
        if level_of(form) == "gap":
            error = excess / gap_unit(form, best.weights, best.prices)
        else:
            error = distance / form.domain.size(best.weights)
        if form.domain.has_total:  # a sum that misses 1 shifts the objective by its multiplier times the miss
            miss = abs(1 - given.sum()) + abs(1 - best.weights.sum()) + 2 * EPS
            excess = excess + miss * (2 + np.log(len(given))) * gap_unit(form, best.weights, best.prices)
        gap = excess * objective.gain + ours.gap
        return conclude(
            form, given, error + ours.error, distance + ours.error_bound, gap, violation, tol
        ).row(0)
