"""One model, many rows of losses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.batch import chunks, items_first
from upcvx.base.errors import InputError, SolveError, UpcvxError
from upcvx.base.inputs import Array, choice
from upcvx.base.jobs import spread, with_progress
from upcvx.base.labels import Axis, labels_of
from upcvx.canonical.form import Form
from upcvx.problem import across, solving, varying
from upcvx.problem.data import ProblemData
from upcvx.problem.lowering import lower_columns
from upcvx.problem.parts import Rows
from upcvx.problem.solution import Piece, Solutions, Solved
from upcvx.solvers import routes
from upcvx.solvers.answer import Answer, Request
from upcvx.solvers.certificate import Certificate
from upcvx.solvers.routes import ANALYTIC
from upcvx.solvers.rows import uncoupled

LEVELS = ("enclosure", "kkt", "gap")  # from the strongest
ROWS_IN_CACHE = 8  # linear rows that a chunk of problems can have before it is cut further
CHAINED_ROWS = 256  # problems in one job, if they are coupled or are solved in turn, each from the one before
NO_EVIDENCE = {  # the certificate of a row that failed
    **dict.fromkeys(("error", "error_bound", "gap", "violation", "relative_error"), np.nan),
    "ok": False,
    "unique": None,
}

Found = tuple[list[Piece], dict[int, UpcvxError]]


def solve_many(
    problem: ProblemData, loss_rows: Any, request: Request, on_error: str, n_jobs: int | None, progress: bool
) -> Solutions:
    stops = choice(on_error, "on_error", ("raise", "nan")) == "raise"
    problem, losses, problems = _aligned(problem, loss_rows)
    if problem.across is not None:
        across.check(problem, request, stops)
        return _solve_across(problem, losses, problems, request)
    return _solve_apart(problem, losses, problems, request, stops, n_jobs, progress)


def _solve_across(problem: ProblemData, losses: Array, problems: Axis, request: Request) -> Solutions:
    limits = problem.across
    assert limits is not None
    # What the limits ask of each row alone: an item's cap holds there too.
    capped = problem.changed(across=replace(limits, lower=np.zeros_like(limits.lower))).alone()
    apart = partial(_solve_apart, capped, losses, problems, request)
    if not limits.lower.any() and np.isposinf(limits.upper).all():
        return replace(apart(), item_prices=np.zeros(problem.items.count))
    columns = items_first(losses)
    try:
        if not _are_valid(problem, columns).all():
            raise SolveError("Some row's losses are not valid.")
        with np.errstate(all="ignore"):
            solved = across.solve(problem, columns, request)
    except SolveError:
        apart()  # a row that has no answer even on its own is named
        raise
    piece = Piece(rows=np.arange(problems.count), solved=solved, solver=ANALYTIC)
    solutions = _gathered([piece], {}, problem.items, problems, request.tol)
    return replace(solutions, item_prices=solved.item_prices)


def _solve_apart(
    problem: ProblemData,
    losses: Array,
    problems: Axis,
    request: Request,
    stops: bool = True,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Solutions:
    together = str(request.solver or ANALYTIC).lower() == ANALYTIC
    if problem.is_coupled:
        together = together and not problem.varying() and not request.options
        spans = list(chunks(problems.count, 1, CHAINED_ROWS))
    elif together:
        rows = sum(part.rows.count for part in problem.parts if isinstance(part, Rows))
        spans = list(chunks(problems.count, problem.items.count * max(1, rows // ROWS_IN_CACHE)))
    else:
        spans = list(chunks(problems.count, 1, CHAINED_ROWS))
    positions = np.arange(problems.count)
    shown = with_progress(spans, "solve_many", progress)
    jobs = ((problem.take(span), losses[span], positions[span]) for span in shown)
    work = partial(_solve_span, request=request, together=together, stops=stops)

    pieces: list[Piece] = []
    errors: dict[int, str] = {}
    for solved, failures in spread(work, jobs, n_jobs):
        pieces += solved
        for row, error in failures.items():
            if stops:
                error.args = (f"Row {problems.label(row)}: {error}",)
                raise error
            errors[row] = str(error)
    return _gathered(pieces, errors, problem.items, problems, request.tol)


def _aligned(problem: ProblemData, loss_rows: Any) -> tuple[ProblemData, Array, Axis]:
    """The problem and its rows of losses in one order of items and one of problems."""
    data = problem.varying()
    if loss_rows is None:
        if not data:
            raise InputError("solve_many needs loss_rows, or a part that varies by row.")
        losses = np.broadcast_to(problem.losses, (len(data[0].values), problem.items.count))
        labels = next((values.labels for values in data if values.labels is not None), None)
    else:
        problem = problem.changed(items=problem.items.adopting(labels_of(loss_rows), "loss_rows"))
        losses = problem.items.align(loss_rows, "loss_rows")
        labels = labels_of(loss_rows, 0)
    if losses.ndim != 2 or not len(losses):
        raise InputError(
            f"loss_rows needs one or more rows of {problem.items.count} losses, got shape {losses.shape}."
        )
    problems = varying.adopted(Axis("problem", len(losses), labels), data)
    return problem.along(problems), losses, problems


def _solve_span(
    problem: ProblemData, losses: Array, positions: Array, *, request: Request, together: bool, stops: bool
) -> Found:
    """Solve all rows at once where that certifies, and the rest one by one."""
    columns = items_first(losses)
    is_valid = _are_valid(problem, columns)
    is_open = np.ones(len(losses), dtype=bool)
    pieces = []
    errors = {}
    with np.errstate(all="ignore"):
        for rows, solved in _solve_together(problem, columns, is_valid, request) if together else ():
            pieces.append(Piece(rows=positions[rows], solved=solved, solver=ANALYTIC))
            is_open[rows[solved.answer.certificate.ok]] = False
        last = None
        varies = bool(problem.varying())
        for row in np.flatnonzero(is_open).tolist():
            single = (problem.take(row) if varies else problem).changed(losses=losses[row])
            try:
                lowered = lower_columns(single if is_valid[row] else single.checked(), losses[row, :, None])
                last, attempts = solving.solve_lowered(lowered, request, last)
            except UpcvxError as error:
                errors[int(positions[row])] = error
                if stops:
                    break
            else:
                pieces.append(
                    Piece(rows=positions[row : row + 1], solved=last, solver=solving.accepted(attempts))
                )
    return pieces, errors


def _are_valid(problem: ProblemData, columns: Array) -> Array:
    """Whether each problem has an item that is present, and only losses that the paradigm takes."""
    best = columns.min(axis=0)
    is_valid = np.isfinite(best) & ((best >= 0) | (not problem.paradigm.needs_nonnegative))
    is_valid &= problem.has_data(columns)
    return is_valid if problem.prior_weights is None else is_valid & problem.present(columns).any(axis=0)


def _solve_together(
    problem: ProblemData, columns: Array, is_valid: Array, request: Request
) -> list[tuple[Array, Solved]]:
    """The analytic answers, certified or not, to the rows that have one."""
    if problem.is_coupled:  # its named limits depend on which items are present
        is_valid = is_valid & np.isfinite(columns).all(axis=0)
    waiting = [np.flatnonzero(is_valid)]
    found = []
    while waiting:
        rows = waiting.pop()
        if not len(rows):
            continue
        is_all = len(rows) == len(is_valid)
        own = columns if is_all else columns[:, rows]
        lowered = lower_columns(problem if is_all else problem.take(rows), own)
        if not lowered.form.objective.penalty.is_regular or uncoupled.is_tall(lowered.form):
            return []
        is_feasible = ~uncoupled.bounds_conflict(lowered.form)
        is_linear = np.broadcast_to(lowered.form.objective.strength == 0, rows.shape)
        if is_feasible.all() and is_linear.all() == is_linear.any():
            for some, answer in _answers(lowered.form, request):
                solved = Solved(lowered=lowered, losses=own, answer=answer)
                if len(some) < len(rows):
                    taken = replace(lowered, form=lowered.form.take(some))
                    solved = Solved(lowered=taken, losses=own[:, some], answer=answer)
                found.append((rows[some], solved))
        else:  # a form is linear in all of its problems or in none
            waiting += [rows[is_feasible & is_linear], rows[is_feasible & ~is_linear]]
    return found


def _answers(form: Form, request: Request) -> list[tuple[Array, Answer]]:
    try:
        return routes.solve_together(form, request)
    except UpcvxError:
        if form.coupled is None:
            raise
        return []  # each row meets the fault again, and reports it as on_error says


def _gathered(
    pieces: Sequence[Piece], errors: dict[int, str], items: Axis, problems: Axis, tol: float
) -> Solutions:
    """A later piece replaces what an earlier one left uncertified."""
    weights = np.empty((problems.count, items.count))
    value = np.empty(problems.count)
    solver = np.empty(problems.count, dtype=object)
    evidence = {name: np.full(problems.count, blank) for name, blank in NO_EVIDENCE.items()}
    with np.errstate(all="ignore"):
        for piece in pieces:
            answer = piece.solved.answer
            weights[piece.rows] = answer.weights.T
            value[piece.rows] = piece.solved.lowered.form.objective.value(answer.weights, answer.penalty)
            solver[piece.rows] = piece.solver
            for name, column in evidence.items():
                column[piece.rows] = getattr(answer.certificate, name)
    failed = list(errors)
    weights[failed] = value[failed] = np.nan
    solver[failed] = "none"
    for name, column in evidence.items():
        column[failed] = NO_EVIDENCE[name]
    levels = [piece.solved.answer.certificate.level for piece in pieces]
    return Solutions(
        weights=weights,
        value=value,
        solver=tuple(solver.tolist()),
        certificate=Certificate(level=max(levels, key=LEVELS.index, default=LEVELS[0]), tol=tol, **evidence),
        errors=errors,
        item_axis=items,
        row_axis=problems,
        pieces=tuple(pieces),
    )
