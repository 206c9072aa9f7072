"""The fallback chain: try routes until one gives an answer that can be certified."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.modelling import diagnosis
from upcvx.modelling.lowering import shadow_prices
from upcvx.modelling.solution import Attempt, Solution
from upcvx.solvers import analytic
from upcvx.solvers.bounds import bounded_weights
from upcvx.solvers.canonical import Form, General
from upcvx.solvers.certificate import Certificate, GeneralEvidence, certify, gap_unit

if TYPE_CHECKING:
    from upcvx.modelling.problem import WeightProblem
    from upcvx.solvers.conic import Raw

ANALYTIC = "analytic"
NEWTON = "CLARABEL (Newton)"
CONIC_FIRST_UP_TO = 100  # items; a conic solver adds only time to a larger problem with affine parts
POLISH_RADIUS = 1e-2  # from further away a polish would replace a solver's answer, not refine it


@dataclass(frozen=True, eq=False)
class Answer:
    """Weights with their evidence, in the units of the canonical form."""

    weights: Array
    multipliers: Array
    certificate: Certificate
    penalty: float = 0.0
    prices: Any = 0.0
    duals: tuple[Any, ...] = ()


def solve(
    problem: "WeightProblem", solver: str | None, fallback: bool, tol: float, options: Mapping[str, Any]
) -> tuple[Solution, Answer]:
    """The first certified answer. ``options`` go to the first route only."""
    lowered = problem._lowered()
    form = lowered.form
    diagnosis.screen(problem, form)
    tried: list[tuple[Attempt, Array | None]] = []
    for route in _routes(form, solver, fallback, bool(options)):
        attempt, raw_weights, answer = _try(
            form, route, tol, {} if tried else options, tried[-1][1] if tried else None
        )
        tried.append((attempt, raw_weights))
        if attempt.accepted and answer is not None:
            attempts = tuple(replace(a, raw_error=_distance(form, raw, answer.weights)) for a, raw in tried)
            value = form.objective.value(answer.weights, answer.penalty).item()
            prices = shadow_prices(
                problem, lowered, answer.weights, answer.multipliers, answer.prices, answer.duals
            )
            certificate = answer.certificate.row(0)
            return Solution(
                answer.weights[:, 0], value, route, certificate, attempts, prices, problem.names
            ), answer
        if len(tried) == 1 and (answer is None or not answer.certificate):
            diagnosis.rule_out(problem, form, attempt.status)
    attempts = tuple(attempt for attempt, _ in tried)
    remedy = (
        "Rescale the constraints or loosen tol."
        if fallback
        else "Allow fallback=True, or name another solver."
    )
    raise SolveError(
        f"No answer could be certified to tol={tol:g} ({'; '.join(map(str, attempts))}). {remedy}", attempts
    )


def _routes(form: Form, solver: str | None, fallback: bool, has_options: bool) -> Iterator[str]:
    """The order of routes. It is lazy, so an analytic answer never imports CVXPY."""
    affine = form.general is None
    analytic_first = affine and len(form.lower) > CONIC_FIRST_UP_TO and not has_options
    first = ANALYTIC if str(solver).lower() == ANALYTIC or (solver is None and analytic_first) else None
    if first and has_options:
        raise InputError("The analytic route takes no solver options.")
    if first and not affine and not fallback:
        raise InputError(
            "The analytic route covers priors, bounds, groups and linear rows, but no general convex parts."
        )
    if first and affine:
        yield first
    if first and not fallback:
        return
    from upcvx.solvers import conic

    if first is None:
        first = conic.solver_name(solver or conic.PREFERRED[0])
        yield first
    if fallback:
        yield from (
            route for route in [ANALYTIC if affine else NEWTON, *conic.default_solvers()] if route != first
        )


def _distance(form: Form, raw: Array | None, weights: Array) -> float:
    return float("nan") if raw is None else float(np.max(abs(raw - weights) / form.size(weights)))


def _try(
    form: Form, route: str, tol: float, options: Mapping[str, Any], start: Array | None
) -> tuple[Attempt, Array | None, Answer | None]:
    if route == ANALYTIC:
        answer = analytic_answer(form, tol)
        ok = bool(answer.certificate)
        exponent = None if form.is_linear else form.objective.q
        return Attempt(route, "optimal" if ok else "stalled", ok, exponent=exponent), answer.weights, answer
    from upcvx.solvers import conic, general, templates

    if route == NEWTON:
        raw = general.solve_by_newton(form, start)
    elif route == "CLARABEL" and not options and templates.fits(form):
        raw = templates.solve(form)
    else:
        raw = conic.solve(form, route, options)
    if raw.weights is None:
        return Attempt(route, raw.status, exponent=raw.exponent), None, None
    if form.general is None:
        answer = analytic_answer(form, tol, raw.multipliers)
    else:
        answer = _general_answer(form, form.general, raw, raw.weights, tol)
    error = _distance(form, raw.weights, answer.weights) if answer.certificate else float("nan")
    # A linear problem can have many optima, so there a solver is near if its objective is.
    near = error <= POLISH_RADIUS or (
        form.is_linear and bool(certify(form, raw.weights, raw.multipliers, 1e-6))
    )
    accepted = near and bool(answer.certificate)
    return Attempt(route, raw.status, accepted, error, accepted, raw.exponent), raw.weights, answer


def analytic_answer(form: Form, tol: float, start: Array | None = None) -> Answer:
    weights, multipliers = analytic.solve(form, start)
    return Answer(weights, multipliers, certify(form, weights, multipliers, tol))


def _general_answer(form: Form, parts: General, raw: "Raw", weights: Array, tol: float) -> Answer:
    """Put weights that the multipliers hold at a bound exactly there, restore the sum, and certify."""
    from upcvx.solvers import general

    priced = bounded_weights(form, form.tilted(raw.multipliers, raw.prices))
    held = ~form.is_free(priced) & (abs(weights - priced) < 1e-6 * form.size(weights))
    weights = np.clip(np.where(held, priced, weights), form.lower, form.upper)
    if form.simplex:
        room = np.minimum(weights - form.lower, form.upper - weights)
        weights = weights + np.nan_to_num(room / room.sum()) * (1 - weights.sum())
    penalty, violation = general.evaluate(form, parts, weights)
    gap = general.pricing_gap(
        form, parts, weights, penalty, raw.prices, gap_unit(form, weights, raw.prices).item()
    )
    certificate = certify(form, weights, raw.multipliers, tol, GeneralEvidence(raw.prices, gap, violation))
    return Answer(weights, raw.multipliers, certificate, penalty, raw.prices, raw.duals)
