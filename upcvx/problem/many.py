"""One model, many rows of losses."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx.base.batch import chunks, items_first
from upcvx.base.errors import InputError, UpcvxError
from upcvx.base.inputs import Array
from upcvx.base.jobs import spread
from upcvx.problem.lowering import lower
from upcvx.problem.parts import Convex
from upcvx.problem.solution import Solutions
from upcvx.solvers import affine
from upcvx.solvers.analytic.linear import bounds_conflict
from upcvx.solvers.certificates.certificate import Certificate
from upcvx.solvers.routes import ANALYTIC

if TYPE_CHECKING:
    from upcvx.problem.builder import WeightProblem

EVIDENCE = ("error", "error_bound", "gap", "violation")
LEVELS = ("enclosure", "kkt", "gap")


def solve_many(
    problem: "WeightProblem", losses: Array, solver: str | None, tol: float, on_error: str, n_jobs: int | None
) -> Solutions:
    for values in problem._varying():
        if len(values) != len(losses):
            raise InputError(f"A prior or limit has {len(values)} rows, but the losses have {len(losses)}.")
    batched = solver in (None, ANALYTIC) and not any(isinstance(part, Convex) for part in problem.parts)
    width = losses.shape[1] * max(1, problem._row_count() // 8) if batched else 1000
    spans = list(chunks(len(losses), width))
    pieces = ((problem._rows(span), losses[span], span.start) for span in spans)
    work = partial(_solve_piece, batched=batched, solver=solver, tol=tol, on_error=on_error)

    weights, numbers = np.empty(losses.shape), np.empty((2 + len(EVIDENCE), len(losses)))
    solvers: list[str] = []
    errors: dict[int, str] = {}
    for span, piece in zip(spans, spread(work, pieces, n_jobs), strict=True):
        weights[span], numbers[:, span] = piece[:2]
        solvers += piece[2]
        errors |= piece[3]
    value, levels, error, error_bound, gap, violation = numbers
    level = LEVELS[int(np.nanmax(levels, initial=0))]
    certificate = Certificate(level, error <= tol, error, error_bound, gap, violation, tol)
    return Solutions(weights, value, tuple(solvers), certificate, errors, problem.names)


def _numbers(value: Any, certificate: Certificate) -> Array:
    evidence = [getattr(certificate, name) for name in EVIDENCE]
    return np.array(np.broadcast_arrays(value, LEVELS.index(certificate.level), *evidence))


def _solve_piece(
    problem: "WeightProblem",
    losses: Array,
    first_row: int,
    *,
    batched: bool,
    solver: str | None,
    tol: float,
    on_error: str,
) -> tuple[Array, Array, list[str], dict[int, str]]:
    """Solve all rows at once where that certifies, and the rest one by one through the chain."""
    weights, numbers = np.full(losses.shape, np.nan), np.full((2 + len(EVIDENCE), len(losses)), np.nan)
    solvers, errors = [ANALYTIC] * len(losses), {}
    if batched:
        with np.errstate(all="ignore"):
            _solve_together(problem, losses, tol, weights, numbers)
    for row in np.flatnonzero(np.isnan(weights[:, 0])).tolist():
        try:
            solution = replace(problem._rows(row), losses=losses[row]).solve(solver, tol=tol)
        except UpcvxError as error:
            if on_error == "raise":
                error.args = (f"Row {first_row + row}: {error}",)
                raise
            solvers[row], errors[first_row + row] = "none", str(error)
        else:
            weights[row], solvers[row] = solution.weights, solution.solver
            numbers[:, row] = _numbers(solution.value, solution.certificate)
    return weights, numbers, solvers, errors


def _solve_together(
    problem: "WeightProblem", losses: Array, tol: float, weights: Array, numbers: Array
) -> None:
    """Fill in the rows that the analytic route certifies."""
    columns = items_first(losses)
    best = columns.min(axis=0)
    valid = np.flatnonzero(np.isfinite(best) & ((best >= 0) | (not problem.paradigm.needs_nonnegative)))
    if not len(valid):
        return
    form = lower(problem, columns if len(valid) == len(losses) else columns[:, valid], valid).form
    feasible, linear = ~bounds_conflict(form), np.broadcast_to(form.objective.strength == 0, valid.shape)
    for group in (feasible & linear, feasible & ~linear):
        if group.any():
            part = form if group.all() else form.take(np.flatnonzero(group))
            answer = affine.solve(part, tol)
            ok = answer.certificate.ok
            weights[valid[group][ok]] = answer.weights.T[ok]
            numbers[:, valid[group][ok]] = _numbers(part.objective.value(answer.weights), answer.certificate)[
                :, ok
            ]
