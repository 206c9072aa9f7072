"""The fallback chain: try routes until one gives an answer that can be certified."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Typed
from upcvx.canonical.form import Form
from upcvx.solvers import affine
from upcvx.solvers.analytic.bounds import bounded_weights
from upcvx.solvers.answer import Answer, Attempt, Request
from upcvx.solvers.certificates.certificate import GeneralEvidence, certify, gap_unit

if TYPE_CHECKING:
    from upcvx.solvers.conic.running import Raw

ANALYTIC = "analytic"
NEWTON = "CLARABEL (Newton)"
CONIC_FIRST_UP_TO = 100  # items; a conic solver adds only time to a larger problem with affine parts
POLISH_RADIUS = 1e-2  # from further away a polish would replace a solver's answer, not refine it


def solve(
    form: Form, request: Request, rule_out: Callable[[str], None] = lambda status: None
) -> tuple[Answer, tuple[Attempt, ...]]:
    """The first certified answer, with every attempt; the last one names its route.

    After a first failure, ``rule_out`` gets its status, and may raise if the problem is to blame.
    """
    solver, fallback, tol, options = request.solver, request.fallback, request.tol, request.options
    tried: list[tuple[Attempt, Array | None]] = []
    for route in _routes(form, solver, fallback, bool(options)):
        attempt, raw_weights, answer = _try(
            form, route, tol, {} if tried else options, tried[-1][1] if tried else None
        )
        tried.append((attempt, raw_weights))
        if attempt.accepted and answer is not None:
            attempts = tuple(replace(a, raw_error=_distance(form, raw, answer.weights)) for a, raw in tried)
            return answer, attempts
        if len(tried) == 1 and (answer is None or not answer.certificate):
            rule_out(attempt.status)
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
    plain = form.coupled is None
    analytic_first = plain and len(form.domain.lower) > CONIC_FIRST_UP_TO and not has_options
    first = ANALYTIC if str(solver).lower() == ANALYTIC or (solver is None and analytic_first) else None
    if first and has_options:
        raise InputError("The analytic route takes no solver options.")
    if first and not plain and not fallback:
        raise InputError(
            "The analytic route covers priors, bounds, groups and linear rows, but no general convex parts."
        )
    if first and plain:
        yield first
    if first and not fallback:
        return
    from upcvx.solvers.conic import running as conic

    if first is None:
        first = conic.solver_name(solver or conic.PREFERRED[0])
        yield first
    if fallback:
        yield from (
            route for route in [ANALYTIC if plain else NEWTON, *conic.default_solvers()] if route != first
        )


def _distance(form: Form, raw: Array | None, weights: Array) -> float:
    return float("nan") if raw is None else float(np.max(abs(raw - weights) / form.domain.size(weights)))


def _try(
    form: Form, route: str, tol: float, options: Mapping[str, Any], start: Array | None
) -> tuple[Attempt, Array | None, Answer | None]:
    if route == ANALYTIC:
        answer = affine.solve(form, tol)
        ok = bool(answer.certificate)
        exponent = None if form.is_linear else form.objective.q
        return Attempt(route, "optimal" if ok else "stalled", ok, exponent=exponent), answer.weights, answer
    from upcvx.solvers.conic import general, templates
    from upcvx.solvers.conic import running as conic

    if route == NEWTON:
        raw = general.solve_by_newton(form, start)
    elif route == "CLARABEL" and not options and templates.fits(form):
        raw = templates.solve(form)
    else:
        raw = conic.solve(form, route, options)
    if raw.weights is None:
        return Attempt(route, raw.status, exponent=raw.exponent), None, None
    if form.coupled is None:
        answer = affine.solve(form, tol, raw.multipliers)
    else:
        answer = _general_answer(form, form.coupled.typed, raw, raw.weights, tol)
    error = _distance(form, raw.weights, answer.weights) if answer.certificate else float("nan")
    # A linear problem can have many optima, so there a solver is near if its objective is.
    near = error <= POLISH_RADIUS or (
        form.is_linear and bool(certify(form, raw.weights, raw.multipliers, 1e-6))
    )
    accepted = near and bool(answer.certificate)
    return Attempt(route, raw.status, accepted, error, accepted, raw.exponent), raw.weights, answer


def _general_answer(form: Form, parts: Typed, raw: "Raw", weights: Array, tol: float) -> Answer:
    """Put weights that the multipliers hold at a bound exactly there, restore the sum, and certify."""
    from upcvx.solvers.conic import general

    priced = bounded_weights(form, form.tilted(raw.multipliers, raw.prices))
    held = ~form.domain.is_free(priced) & (abs(weights - priced) < 1e-6 * form.domain.size(weights))
    weights = np.clip(np.where(held, priced, weights), form.domain.lower, form.domain.upper)
    if form.domain.has_total:
        room = np.minimum(weights - form.domain.lower, form.domain.upper - weights)
        weights = weights + np.nan_to_num(room / room.sum()) * (1 - weights.sum())
    penalty, violation = general.evaluate(form, parts, weights)
    gap = general.pricing_gap(
        form, parts, weights, penalty, raw.prices, gap_unit(form, weights, raw.prices).item()
    )
    certificate = certify(form, weights, raw.multipliers, tol, GeneralEvidence(raw.prices, gap, violation))
    return Answer(
        weights,
        raw.multipliers,
        certificate,
        penalty,
        raw.prices,
        typed_prices=tuple(None if dual is None else -dual for dual in raw.duals),
    )


def is_infeasible(form: Form) -> bool:
    if affine.is_infeasible(form):
        return True
    if form.coupled is None:
        return False
    from upcvx.solvers.conic import general

    return general.is_infeasible(form, form.coupled.typed)


def evaluate(form: Form, weights: Array) -> tuple[float, float]:
    """The coupled penalties at one column of ``weights``, and the largest breach of a coupled limit."""
    if form.coupled is None:
        return 0.0, 0.0
    from upcvx.solvers.conic import general

    return general.evaluate(form, form.coupled.typed, weights)
