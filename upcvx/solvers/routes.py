"""The routes to an answer, and the one order in which they are tried until an answer is certified."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.penalties.power import Power
from upcvx.solvers.answer import Answer, Attempt, Evaluated, Request
from upcvx.solvers.rows import uncoupled

if TYPE_CHECKING:
    from upcvx.solvers.newton.polish import Polished
    from upcvx.solvers.program.assembly import Assembly

ANALYTIC = "analytic"
CLARABEL = "CLARABEL"
CONIC_FIRST_UP_TO = 100  # items and rows; a conic solver adds only time to a larger problem
POLISH_RADIUS = 1e-2  # from further away a polish would replace a solver's answer, not refine it
FULL_PRECISION = 1e-13  # what the kernels reach, and so what an answer must if it is to stand in for theirs


@dataclass(frozen=True, eq=False)
class Task:
    """A single problem, and how it is to be solved."""

    form: Form
    request: Request

    @cached_property
    def assembly(self) -> "Assembly":
        from upcvx.solvers.program.assembly import assemble  # an answer from the kernels needs no SciPy

        return assemble(self.form)

    def judged(self, polished: "Polished") -> "Outcome":
        from upcvx.solvers import answers

        answer = answers.judged(self.assembly, polished, self.request.tol, self.request.watch)
        if not self.form.is_separable:
            return _own(self, answer, is_final=bool(polished.has_ended))
        # The kernels would reach full precision, and share the weight equally among ties.
        verdict = answer.certificate.row(0)
        return _own(self, answer, is_final=verdict.error <= FULL_PRECISION and verdict.unique is not False)


@dataclass(frozen=True, eq=False)
class Outcome:
    """One proposal of a route, as it was judged."""

    status: str
    answer: Answer | None = None
    raw_weights: Array | None = None  # a conic solver's, before the polish
    exponent: float | None = None
    is_final: bool = True  # False if another proposal may well be better, so that this one is kept in reserve

    @property
    def unique(self) -> bool | None:
        return None if self.answer is None else self.answer.certificate.unique.item()

    @property
    def is_certified(self) -> bool:
        return self.answer is not None and bool(self.answer.certificate)


Proposals = Callable[[Task, str], Iterator[Outcome]]


@dataclass(frozen=True)
class Route:
    name: str
    applies: Callable[[Task], bool]
    propose: Proposals
    is_last_resort: bool = False  # if so, it is not tried while any certified answer is in reserve


def _is_a_small_power(task: Task) -> bool:
    form, request = task.form, task.request
    is_small = max(len(form.domain.lower), len(form.rows)) <= CONIC_FIRST_UP_TO
    is_power = form.is_linear or isinstance(form.objective.penalty, Power)
    return (
        task.form.is_separable and is_small and is_power and request.start is None and request.solver is None
    )


def _has_rescues(task: Task) -> bool:
    return task.form.is_separable and uncoupled.has_rescues(task.form)


def _is_installed(name: str) -> Callable[[Task], bool]:
    def applies(task: Task) -> bool:
        from upcvx.solvers.conic import running

        return name in running.installed()

    return applies


def _own(task: Task, answer: Answer, *, is_final: bool = True) -> Outcome:
    status = "optimal" if answer.certificate else "stalled"
    return Outcome(status, answer, exponent=_exponent(task.form), is_final=is_final)


def _separably(method: Callable[[Form, float, Array | None, Watch], Answer]) -> Proposals:
    def propose(task: Task, name: str) -> Iterator[Outcome]:
        request = task.request
        start = request.start.multipliers if isinstance(request.start, Answer) else None
        yield _own(task, method(task.form, request.tol, start, request.watch))

    return propose


def _by_newton(task: Task, name: str) -> Iterator[Outcome]:
    """A start, or the last answer to the same parts, may save time but must not choose among tied optima."""
    from upcvx.solvers import coupled
    from upcvx.solvers.newton import starts

    program, request = task.assembly.program, task.request
    if coupled.is_void(program):
        yield Outcome("infeasible")
        return
    memory = {} if task.form.coupled is None else task.form.coupled.memory
    start = memory.get("answer") if request.start is None else request.start
    nearby = () if start is None else starts.from_nearby(program, start, request.watch)
    for polished in nearby:
        outcome = task.judged(polished)
        if outcome.unique:
            yield outcome
    for afresh in starts.AFRESH:
        for polished in afresh(program, request.watch):
            outcome = task.judged(polished)
            # Only the interior-point method, which tends to the middle of the optima, sees if there are many.
            if outcome.unique is not None or afresh is starts.from_the_interior:
                yield outcome


def _by_a_conic_solver(task: Task, name: str) -> Iterator[Outcome]:
    from upcvx.solvers import coupled
    from upcvx.solvers.conic import direct

    form, request, program = task.form, task.request, task.assembly.program
    options = dict(request.options) if name == request.solver else {}
    effort = direct.QUICK if task.form.is_separable else direct.USUAL
    for raw, polished in coupled.by_a_conic_solver(program, name, options, effort, request.watch):
        raw_weights = None if raw.x is None else raw.x[: program.items, None]
        outcome = Outcome(raw.status) if polished is None else task.judged(polished)
        if (
            outcome.answer is not None
            and _distance(form, raw_weights, outcome.answer.weights) > POLISH_RADIUS
        ):
            outcome = Outcome(raw.status)
        yield replace(
            outcome, status=raw.status, raw_weights=raw_weights, exponent=raw.exponent or _exponent(form)
        )


# The order of attempts. A solver that the user names goes first.
ROUTES = (
    Route(CLARABEL, _is_a_small_power, _by_a_conic_solver),
    Route(
        ANALYTIC,
        lambda task: task.form.is_separable and not uncoupled.is_tall(task.form),
        _separably(uncoupled.solve),
    ),
    Route(ANALYTIC, lambda task: not task.assembly.program.cones, _by_newton),
    Route(CLARABEL, lambda task: True, _by_a_conic_solver),
    Route(ANALYTIC, _has_rescues, _separably(uncoupled.solve_by_stages)),
    Route(ANALYTIC, _has_rescues, _separably(uncoupled.solve_by_descent)),
    Route("SCS", _is_installed("SCS"), _by_a_conic_solver, is_last_resort=True),
    Route("ECOS", _is_installed("ECOS"), _by_a_conic_solver, is_last_resort=True),
)


def _routes(task: Task) -> Iterator[Route]:
    """Lazily, so that an analytic answer never imports CVXPY."""
    request = task.request
    name = request.solver or next(route.name for route in ROUTES if route.applies(task))
    named = [route for route in ROUTES if route.name == name] or [
        Route(name, lambda task: True, _by_a_conic_solver)
    ]
    routes = named
    if request.fallback:
        routes = list(ROUTES) if request.solver is None else named + [r for r in ROUTES if r.name != name]
    elif not any(route.applies(task) for route in named):
        raise InputError("The analytic route cannot solve these CVXPY parts, which need a conic solver.")
    return (route for route in routes if route.applies(task))


def _solver_name(request: Request) -> str | None:
    if request.solver is None:
        return CLARABEL if request.options else None
    if str(request.solver).lower() == ANALYTIC:
        if request.options:
            raise InputError("The analytic route takes no solver options.")
        return ANALYTIC
    if str(request.solver).upper() == CLARABEL:
        return CLARABEL
    from upcvx.solvers.conic import running

    return running.solver_name(request.solver)


def solve(
    form: Form, request: Request, rule_out: Callable[[], None] = lambda: None
) -> tuple[Answer, tuple[Attempt, ...]]:
    """A certified answer, with every attempt; the accepted one names its route.

    After the first route that fails, ``rule_out`` may raise if the problem itself is to blame.
    """
    task = Task(form, replace(request, solver=_solver_name(request)))
    tried: list[tuple[str, Outcome]] = []
    best = Outcome("stalled")
    for route in _routes(task):
        if best.is_certified and (route.is_last_resort or task.request.solver not in (None, route.name)):
            break
        request.watch.check()
        outcome = _best_of(route.propose(task, route.name))
        tried.append((route.name, outcome))
        best = min(best, outcome, key=_rank)
        if best.is_certified and best.is_final:
            break
        if len(tried) == 1 and not best.is_certified:
            rule_out()
    answer = best.answer if best.is_certified else None
    attempts = tuple(_attempt(form, name, outcome, answer) for name, outcome in tried)
    if answer is None:
        request.watch.check()
        raise _failure(task, attempts, best.answer)
    _keep(form, answer)
    return answer, attempts


def _best_of(outcomes: Iterator[Outcome]) -> Outcome:
    """Once one is certified, a route gets one more try at a final answer."""
    best = None
    for outcome in outcomes:
        is_last = best is not None and best.is_certified
        best = outcome if best is None else min(outcome, best, key=_rank)
        if is_last or (best.is_certified and best.is_final):
            break
    return best or Outcome("stalled")


def _rank(outcome: Outcome) -> tuple[float, ...]:
    if outcome.answer is None or not np.isfinite(outcome.answer.weights).all():
        return (np.inf,)
    verdict = outcome.answer.certificate
    return not verdict, not (verdict and outcome.is_final), verdict.error.item(), verdict.gap.item()


def _keep(form: Form, answer: Answer) -> None:
    """Give the user's own variables their values. Where Parameters vary, keep a start for the next solve."""
    for variable, value in answer.own_variables:
        variable.save_value(value)
    if form.coupled is not None and form.coupled.memory.get("parameters"):
        form.coupled.memory["answer"] = answer


def _failure(task: Task, attempts: tuple[Attempt, ...], best: Answer | None) -> SolveError:
    request, coupled = task.request, task.form.coupled
    remedy = "Loosen tol, or the tightest limits." if request.fallback else "Allow fallback=True."
    if coupled is not None and task.assembly.program.forms:
        remedy += " If a quadratic form is X.T @ X for data X, least_squares on X keeps twice the digits."
    message = (
        f"No answer could be certified to tol={request.tol:g} ({'; '.join(map(str, attempts))}). {remedy}"
    )
    if best is None:
        return SolveError(message, attempts)
    return SolveError(message, attempts, best.weights[:, 0], best.certificate.row(0))


def _attempt(form: Form, name: str, outcome: Outcome, answer: Answer | None) -> Attempt:
    raw_weights = outcome.raw_weights
    if raw_weights is None and outcome.answer is not None:
        raw_weights = outcome.answer.weights
    is_accepted = answer is not None and outcome.answer is answer
    return Attempt(
        solver=name,
        status=outcome.status,
        accepted=is_accepted,
        raw_error=np.nan if answer is None else _distance(form, raw_weights, answer.weights),
        polished=is_accepted and outcome.raw_weights is not None,
        exponent=outcome.exponent,
    )


def _distance(form: Form, raw: Array | None, weights: Array) -> float:
    if raw is None or raw is weights:
        return np.nan if raw is None else 0.0
    return float(abs(raw - weights).max() / (form.domain.total or weights.max() or 1.0))


def _exponent(form: Form) -> float | None:
    penalty = form.objective.penalty
    return penalty.q if isinstance(penalty, Power) and not form.is_linear else None


def solve_together(form: Form, request: Request) -> list[tuple[Array, Answer]]:
    """The analytic answers, certified or not, to those problems of a batch that can share the work."""
    # HiGHS would take the linear programs one by one.
    if form.coupled is not None or (form.is_linear and len(form.rows)):
        from upcvx.solvers import coupled

        stacks = list(coupled.solve_stack(form, request))
        if stacks or form.coupled is not None:
            return stacks
    return [
        (np.arange(form.objective.costs.shape[1]), uncoupled.solve(form, request.tol, watch=request.watch))
    ]


def is_infeasible(form: Form, watch: Watch | None = None) -> bool:
    """Whether the constraints of a single problem are shown to contradict each other."""
    if uncoupled.is_infeasible(form):
        return True
    if form.is_separable:
        return False
    from upcvx.solvers import coupled

    return coupled.is_infeasible(form, watch or Watch())


def is_unbounded(form: Form, watch: Watch) -> bool:
    """Whether a feasible problem with coupled parts is shown to have no minimiser."""
    if form.is_separable:
        return False
    from upcvx.solvers import coupled

    return coupled.is_unbounded(form, watch)


def evaluate(form: Form, weights: Array) -> Evaluated:
    """At one column of ``weights``."""
    if form.coupled is None:
        return Evaluated()
    from upcvx.solvers import coupled

    return coupled.evaluate(form, weights)


def weight_change(form: Form, answer: Answer, cost_change: Array) -> Array:
    """How the weights follow a change in their costs. The map is symmetric."""
    if answer.optimum is None:
        return uncoupled.weight_change(form, answer.weights, answer.multipliers, cost_change)
    from upcvx.solvers import answers

    return answers.weight_change(answer.optimum, cost_change)
