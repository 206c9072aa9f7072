"""The routes to an answer, and the order in which they are tried until one is certified."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Mixed
from upcvx.penalties.power import Power
from upcvx.solvers import affine
from upcvx.solvers.answer import Answer, Attempt, Request
from upcvx.solvers.assembly import Assembly, assemble, is_regular
from upcvx.solvers.coupled.program import Raw

ANALYTIC = "analytic"
CLARABEL = "CLARABEL"
MODELS = "CLARABEL (Newton)"
CONIC_FIRST_UP_TO = 100  # items, rows or observations; a conic solver adds only time to a larger problem
POLISH_RADIUS = 1e-2  # from further away a polish would replace a solver's answer, not refine it
FULL_PRECISION = 1e-13  # by default, an answer with a larger error lets the analytic route try for a better


@dataclass(frozen=True, eq=False)
class Task:
    """A single problem, and how it is to be solved."""

    form: Form
    request: Request
    assembled: Assembly | None = None  # in place of the usual assembly

    @cached_property
    def is_affine(self) -> bool:
        return self.form.coupled is None and is_regular(self.form)

    @cached_property
    def assembly(self) -> Assembly:
        return self.assembled or assemble(self.form)

    @cached_property
    def start(self) -> Answer | Array | None:
        """The caller's start; or, where Parameters vary from solve to solve, the last answer."""
        if self.request.start is not None or self.form.coupled is None:
            return self.request.start
        return self.form.coupled.typed.memory.get("answer")


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one route made of a task."""

    status: str
    answer: Answer | None = None
    raw_weights: Array | None = None
    polished: bool = False
    exponent: float | None = None
    is_final: bool = True  # False if another route may well do better

    @property
    def is_certified(self) -> bool:
        return self.answer is not None and bool(self.answer.certificate)


@dataclass(frozen=True)
class Route:
    name: str
    supports: Callable[[Task], bool]
    run: Callable[[Task, str], Outcome]


def _analytic(task: Task, name: str) -> Outcome:
    form, request = task.form, task.request
    answer = None
    is_final = True
    if task.is_affine:
        start = task.start.multipliers if isinstance(task.start, Answer) else None
        answer = affine.solve(form, request.tol, start, request.watch)
        for rescue in (affine.solve_by_stages, affine.solve_by_descent):
            if not answer.certificate and affine.has_rescues(form) and not affine.is_infeasible(form):
                answer = rescue(form, request.tol, start, request.watch)
    else:
        from upcvx.solvers import general

        for found in general.search(task.assembly.program, task.start, request.watch):
            if isinstance(found, Raw):
                answer = general.unpolished_answer(task.assembly, found, request.tol)
                is_final = False
            else:
                answer = general.polished_answer(task.assembly, found, request.tol)
            if answer.certificate:
                break
    if answer is None:
        return Outcome("stalled", exponent=_exponent(form))
    status = "optimal" if answer.certificate else "stalled"
    return Outcome(status, answer, raw_weights=answer.weights, exponent=_exponent(form), is_final=is_final)


def _conic(task: Task, name: str) -> Outcome:
    from upcvx.solvers.conic import data, direct

    program, request = task.assembly.program, task.request
    options = request.options if name == _first_name(task) else {}
    if name != CLARABEL or options or not data.supports(program):
        from upcvx.solvers.conic import model

        return _finished(task, model.solve(program, name, options, request.watch))
    effort = direct.QUICK if task.is_affine else direct.USUAL
    outcome = _finished(task, direct.solve(program, request.watch, effort))
    if not outcome.polished and outcome.raw_weights is not None:
        outcome = _finished(task, direct.solve(program, request.watch, direct.TIGHT))
    return replace(outcome, exponent=_exponent(task.form))


def _by_models(task: Task, name: str) -> Outcome:
    from upcvx.solvers.conic import sequential

    outcome = _finished(task, sequential.solve(task.assembly.program, task.request.watch))
    return replace(outcome, exponent=_exponent(task.form))


def _finished(task: Task, raw: Raw) -> Outcome:
    """Polish a solver's point and judge it; where the polish fails, judge the point as it is."""
    from upcvx.solvers import general

    form, assembly, tol = task.form, task.assembly, task.request.tol
    if raw.point is None:
        return Outcome(raw.status, exponent=raw.exponent)
    raw_weights = raw.point.x[: assembly.program.items, None]
    outcome = Outcome(raw.status, raw_weights=raw_weights, exponent=raw.exponent, is_final=False)
    iterate = general.polish(assembly.program, raw, task.request.watch)
    if iterate is not None:
        if task.is_affine:
            answer = affine.judge(form, *general.stepped(assembly, iterate), tol)
            verdict = answer.certificate.row(0)
            is_final = verdict.error <= FULL_PRECISION and verdict.unique is not False
        else:
            answer = general.polished_answer(assembly, iterate, tol)
            is_final = True
        if _distance(form, raw_weights, answer.weights) > POLISH_RADIUS:
            return outcome
        if answer.certificate:
            return replace(outcome, answer=answer, polished=True, is_final=is_final)
    if task.is_affine:
        return outcome
    return replace(outcome, answer=general.unpolished_answer(assembly, raw, tol))


def _has_analytic_route(task: Task) -> bool:
    return task.is_affine or task.assembly.program.cones is None or task.start is not None


def _is_installed(name: str) -> bool:
    from upcvx.solvers.conic import running

    return name in running.installed()


# The fallback order. Whichever route goes first is skipped here.
ROUTES = (
    Route(ANALYTIC, _has_analytic_route, _analytic),
    Route(CLARABEL, lambda task: True, _conic),
    Route(MODELS, lambda task: not task.is_affine and task.assembly.own.term is not None, _by_models),
    Route("SCS", lambda task: _is_installed("SCS"), _conic),
    Route("ECOS", lambda task: _is_installed("ECOS"), _conic),
)


def _first_name(task: Task) -> str:
    form, request = task.form, task.request
    if request.solver is not None:
        if str(request.solver).lower() == ANALYTIC:
            return ANALYTIC
        if str(request.solver).upper() == CLARABEL:
            return CLARABEL
        from upcvx.solvers.conic import running

        return running.solver_name(request.solver)
    needs_no_cvxpy = form.coupled is not None and form.coupled.typed.variable is None
    needs_no_cvxpy |= not isinstance(form.objective.penalty, Power) and is_regular(form)
    prefers_analytic = needs_no_cvxpy or task.start is not None or _size(task) > CONIC_FIRST_UP_TO
    return ANALYTIC if prefers_analytic and not request.options and _has_analytic_route(task) else CLARABEL


def _size(task: Task) -> int:
    """The most items, rows, or observations in one term."""
    terms = [] if task.is_affine else task.assembly.program.terms
    observations = [term.matrix.shape[0] for term in terms if isinstance(term, Mixed)]
    return max(len(task.form.domain.lower), len(task.form.rows), *observations)


def _routes(task: Task) -> Iterator[Route]:
    """Lazily, so that an analytic answer never imports CVXPY."""
    name, request = _first_name(task), task.request
    first = next((route for route in ROUTES if route.name == name), Route(name, lambda task: True, _conic))
    if name == ANALYTIC and request.options:
        raise InputError("The analytic route takes no solver options.")
    if first.supports(task):
        yield first
    elif not request.fallback:
        raise InputError("The analytic route cannot solve these CVXPY parts, which need a conic solver.")
    if request.fallback:
        yield from (route for route in ROUTES if route is not first and route.supports(task))


def solve(
    form: Form, request: Request, rule_out: Callable[[str], None] = lambda status: None
) -> tuple[Answer, tuple[Attempt, ...]]:
    """A certified answer, with every attempt; the accepted one names its route.

    After a failure, ``rule_out`` gets its status, and may raise if the problem itself is to blame.
    """
    task = Task(form, request)
    answer, attempts = _first_certified(task, rule_out)
    if request.fallback and answer.optimum is not None and not answer.optimum.is_determined:
        answer, attempts = _without_stiffness(task, answer, attempts)
    if form.coupled is not None and form.coupled.typed.memory.get("parameters"):
        form.coupled.typed.memory["answer"] = answer
    return answer, attempts


def _without_stiffness(
    task: Task, rough: Answer, attempts: tuple[Attempt, ...]
) -> tuple[Answer, tuple[Attempt, ...]]:
    """A gap says little beside a stiff fit, so such an answer gives way to a second one, or to an error."""
    from upcvx.solvers import general

    assembly = general.relaxed(task.assembly, rough.weights[:, 0])
    if assembly is None:
        return rough, attempts
    answer, further = _first_certified(Task(task.form, task.request, assembly), lambda status: None)
    rejected = [replace(attempt, accepted=False) for attempt in attempts]
    return general.with_rounded_data(answer, task.assembly), (*rejected, *further)


def _first_certified(task: Task, rule_out: Callable[[str], None]) -> tuple[Answer, tuple[Attempt, ...]]:
    form, request = task.form, task.request
    outcomes: dict[str, Outcome] = {}
    chosen = None
    for route in _routes(task):
        if chosen is not None and route.name not in (ANALYTIC, CLARABEL, MODELS):
            break
        request.watch.check()
        outcome = outcomes[route.name] = route.run(task, route.name)
        if outcome.is_certified and (chosen is None or outcome.is_final):
            chosen = route.name
            if outcome.is_final or request.solver is not None:
                break
        elif chosen is None and (len(outcomes) == 1 or outcome.status == "unbounded"):
            request.watch.check()
            rule_out(outcome.status)
    answer = None if chosen is None else outcomes[chosen].answer
    attempts = tuple(_attempt(form, name, outcome, answer) for name, outcome in outcomes.items())
    if answer is None:
        request.watch.check()
        remedy = "Loosen tol, or the tightest limits." if request.fallback else "Allow fallback=True."
        tried = "; ".join(map(str, attempts))
        raise SolveError(f"No answer could be certified to tol={request.tol:g} ({tried}). {remedy}", attempts)
    return answer, attempts


def _attempt(form: Form, name: str, outcome: Outcome, answer: Answer | None) -> Attempt:
    raw_error = float("nan")
    if answer is not None and outcome.raw_weights is not None:
        raw_error = (
            0.0
            if outcome.raw_weights is answer.weights
            else _distance(form, outcome.raw_weights, answer.weights)
        )
    return Attempt(
        solver=name,
        status=outcome.status,
        accepted=answer is not None and outcome.answer is answer,
        raw_error=raw_error,
        polished=outcome.polished,
        exponent=outcome.exponent,
    )


def _distance(form: Form, raw: Array, weights: Array) -> float:
    return float(abs(raw - weights).max() / (form.domain.total or weights.max() or 1.0))


def _exponent(form: Form) -> float | None:
    penalty = form.objective.penalty
    return penalty.q if isinstance(penalty, Power) and not form.is_linear else None


def solve_together(form: Form, request: Request) -> list[tuple[Array, Answer]]:
    """The analytic answers, certified or not, to those problems of a batch that can share the work."""
    if form.coupled is None:
        problems = np.arange(form.objective.costs.shape[1])
        return [(problems, affine.solve(form, request.tol, watch=request.watch))]
    from upcvx.solvers import general

    return list(general.solve_stacks(form, request))


def is_infeasible(form: Form, watch: Watch | None = None) -> bool:
    """Whether the constraints of a single problem contradict each other."""
    if affine.is_infeasible(form):
        return True
    if form.coupled is None and is_regular(form):
        return False
    from upcvx.solvers import general

    return general.is_infeasible(form, watch or Watch())


def evaluate(form: Form, weights: Array) -> tuple[float, float]:
    """The coupled penalties at one column of ``weights``, and the largest breach of a coupled limit."""
    if form.coupled is None:
        return 0.0, 0.0
    from upcvx.solvers import general

    return general.evaluate(form, weights)


def weight_change(form: Form, answer: Answer, cost_change: Array) -> Array:
    """How the weights follow a change in their costs. The map is symmetric."""
    if answer.optimum is None:
        return affine.weight_change(form, answer.weights, answer.multipliers, cost_change)
    from upcvx.solvers import general

    return general.weight_change(answer.optimum, cost_change)
