"""Solve one problem, and report its answer in the user's terms."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.containers import are_distinct, are_same, find
from upcvx.base.errors import InfeasibleError, InputError, SolveError
from upcvx.base.inputs import Array, floats, number
from upcvx.base.jobs import Watch
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import diagnosis
from upcvx.problem.data import ProblemData
from upcvx.problem.lowering import Lowered, lower
from upcvx.problem.parts import Bound, Part, Rows
from upcvx.problem.solution import Solution, Solved
from upcvx.solvers import routes
from upcvx.solvers.answer import Answer, Attempt, Request
from upcvx.solvers.rows import uncoupled


def watch(time_limit: float | None, progress: bool) -> Watch:
    """A clock that starts now."""
    is_open = time_limit is None or time_limit == math.inf
    return Watch(math.inf if is_open else number(time_limit, "time_limit", above=0), bool(progress))


def solve(problem: ProblemData, request: Request, start: Any = None) -> tuple[Solution, Answer]:
    """The solution of a single problem, and the solver's own answer."""
    with np.errstate(all="ignore"):
        solved, attempts = solve_lowered(lower(problem), request, start)
        answer = solved.answer
        value = solved.lowered.form.objective.value(answer.weights, answer.penalty).item()
    solution = Solution(
        weights=answer.weights[:, 0],
        value=value,
        solver=accepted(attempts),
        certificate=answer.certificate.row(0),
        attempts=attempts,
        solved=solved,
    )
    return solution, answer


def accepted(attempts: tuple[Attempt, ...]) -> str:
    """The route whose answer was returned."""
    return next(attempt.solver for attempt in attempts if attempt.accepted)


def solve_lowered(
    lowered: Lowered, request: Request, start: Any = None
) -> tuple[Solved, tuple[Attempt, ...]]:
    """Solve a single problem. Limits that conflict only by their own rounding are given that much room."""
    if start is not None:
        request = replace(request, start=_start(start, lowered))
    try:
        return _solve(lowered, request)
    except (InfeasibleError, SolveError):
        if not any(isinstance(part, Bound | Rows) and part.rounding for part in lowered.problem.parts):
            raise
    return _solve(_widened(lowered), request)


def _solve(lowered: Lowered, request: Request) -> tuple[Solved, tuple[Attempt, ...]]:
    diagnosis.screen(lowered.problem, lowered.form)
    answer, attempts = routes.solve(
        lowered.form, request, partial(diagnosis.rule_out, lowered, request.watch)
    )
    return Solved(lowered=lowered, losses=lowered.problem.losses[:, None], answer=answer), attempts


def _widened(lowered: Lowered) -> Lowered:
    """Bounds that just miss the total are scaled to meet it; more room would all go to one small weight."""
    domain = lowered.form.domain
    if domain.total is not None:
        miss = max(domain.total / domain.upper.sum() - 1, 1 - domain.total / domain.lower.sum())
        if miss > 0:
            scaled = _with_room(lowered.problem, miss)
            if not uncoupled.is_infeasible(scaled.form):
                return scaled
    return _with_room(lowered.problem, math.inf)


def _with_room(problem: ProblemData, most: float) -> Lowered:
    """With each limit moved outwards by its rounding, or by the fraction ``most`` if that is less."""

    def moved(limits: Array, direction: float, rounding: float) -> Array:
        return limits * (1 + direction * np.sign(limits) * min(rounding, most))

    parts: list[Part] = []
    for part in problem.parts:
        if isinstance(part, Bound):
            part = replace(part, limits=moved(part.limits, 1 if part.is_upper else -1, part.rounding))
        elif isinstance(part, Rows):
            at_least = moved(part.at_least, -1, part.rounding)
            part = replace(part, at_least=at_least, at_most=moved(part.at_most, 1, part.rounding))
        parts.append(part)
    return lower(problem.changed(parts=tuple(parts)))


def _start(start: Any, lowered: Lowered) -> Answer | Array | None:
    """The whole answer of a problem of the same build, or else its weights on our items."""
    items = lowered.problem.items
    solved = start.solved if isinstance(start, Solution) else start
    if not isinstance(solved, Solved):
        return _given_weights(start, items)
    theirs = solved.lowered.problem.items
    weights = solved.answer.weights[:, 0]
    if items.labels is not None and theirs.labels is not None and not are_same(items.labels, theirs.labels):
        return _by_label(weights, theirs, items)
    if theirs.count != items.count:
        return None
    return solved.answer if _build(solved.lowered) == _build(lowered) else weights


def _build(lowered: Lowered) -> tuple[object, ...]:
    """What gives an answer's multipliers their meaning."""
    form = lowered.form
    rows = (form.rows.equal.tobytes(), lowered.one_sided.sources.tobytes())
    if form.coupled is None:
        return (form.domain.has_total, rows)
    kinds = tuple(map(type, lowered.problem.parts))
    counts = (len(form.coupled.penalties), len(form.coupled.limits))
    typed = form.coupled.typed
    return (form.domain.has_total, rows, kinds, counts, typed if typed.variable is not None else None)


def _by_label(weights: Array, theirs: Axis, items: Axis) -> Array | None:
    """A start is only a hint, so items may have come and gone."""
    if not are_distinct(theirs.labels):
        return None
    places = find(items.labels, theirs.labels)
    return np.where(places >= 0, weights[places], 0.0) if (places >= 0).any() else None


def _given_weights(start: Any, items: Axis) -> Array | None:
    weights = floats(start, "start").astype(float)
    if weights.ndim != 1 or not np.isfinite(weights).all():
        raise InputError("start must be a Solution, or one finite weight for each item.")
    labels = labels_of(start)
    if labels is None or items.labels is None:
        return items.align(start, "start", 0.0)
    return _by_label(weights, Axis("item", len(weights), labels), items)
