"""What the routes ask of a form's program, other than the answer to a single problem."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.solvers.answer import Answer, Evaluated, Request
from upcvx.solvers.answers import Evaluation, judged
from upcvx.solvers.conic import direct
from upcvx.solvers.conic.scaled import Raw, Scaled
from upcvx.solvers.judge import witnesses
from upcvx.solvers.newton import starts
from upcvx.solvers.newton.interior import InteriorPoint
from upcvx.solvers.newton.polish import Polished
from upcvx.solvers.program.assembly import assemble, least_breach
from upcvx.solvers.program.program import Program
from upcvx.solvers.rows import uncoupled

LEAST_PROBLEMS = 4  # fewer are quicker one by one
MAX_CORE = 100  # unknowns; beyond it, cutting out a problem's held weights gains more than a stack
MAX_ENTRIES = 20_000  # of the rows, since each problem of a stack weighs a copy of them
PLAY = 1e-10  # given weights may move this far, or rounding on a boundary would leave nothing feasible
NEAR = 1e-9  # a backward error at which the user's own variables are as good as optimal


def solve_stack(form: Form, request: Request) -> Iterator[tuple[Array, Answer]]:
    """Some problems of a batch, solved side by side, with their answers. An answer may not be ok.

    A small problem's time goes to the calls into NumPy, which a stack makes once for all.
    """
    domain, rows = form.domain, form.rows
    shared = (domain.lower, domain.upper, rows.limits)
    is_alike = rows.matrix.ndim == 2 and all((data == data[:, :1]).all() for data in shared)
    if domain.lower.shape[1] < LEAST_PROBLEMS or not is_alike or not form.is_regular:
        return
    assembly = assemble(form)
    program = assembly.program
    core = program.width if program.forms else min(program.width, program.rows.mixed)
    is_small = core <= MAX_CORE and program.rows.mixed * program.width <= MAX_ENTRIES
    if not is_small or program.cones or not isinstance(program.rows.matrix, np.ndarray) or is_void(program):
        return
    problems = np.arange(domain.lower.shape[1])
    for start in starts.AFRESH:
        polished = next(start(assembly.program, request.watch), None)
        if polished is not None:
            answer = judged(assembly, polished, request.tol, request.watch)
            yield problems, answer
            left = np.flatnonzero(~answer.certificate.ok)
            if len(left) < LEAST_PROBLEMS:
                return
            problems, assembly = problems[left], assembly.take(left)


def is_void(program: Program) -> bool:
    """Whether the domains of its terms leave no point at which it is finite."""
    return bool((program.lower > program.upper).any()) or not program.constant < np.inf


def by_a_conic_solver(
    program: Program, name: str, options: dict[str, object], effort: direct.Effort, watch: Watch
) -> Iterator[tuple[Raw, Polished | None]]:
    """A solver's point with its polish; and for Clarabel a more careful one, in the units of the first."""
    from upcvx.solvers.conic import cones

    near = None
    for each_effort in (effort, direct.TIGHT) if name == "CLARABEL" and not options else (effort,):
        scaled = Scaled(program, near)
        if name == "CLARABEL" and not options and cones.supports(program):
            raw = direct.solve(scaled, each_effort, watch)
        else:
            from upcvx.solvers.conic import model

            raw = model.solve(scaled, name, options, watch)
        if raw.x is None or not np.isfinite(raw.x).all():
            yield raw, None
            return
        near = scaled.guess(raw)
        yield raw, starts.polished(program, near, watch)


def _optima(program: Program, watch: Watch) -> Iterator[Polished]:
    """Points that may be optimal, for a program whose weights are of no interest."""
    if not program.cones:
        yield from starts.from_the_interior(program, watch)
    yield from filter(
        None, (point for _, point in by_a_conic_solver(program, "CLARABEL", {}, direct.USUAL, watch))
    )


def is_infeasible(form: Form, watch: Watch) -> bool:
    """Whether the limits of a single problem and the domains of its terms are shown to conflict."""
    program = assemble(form).program
    if is_void(program):
        return True
    narrowed = Domain(
        program.lower[: program.items, None], program.upper[: program.items, None], program.total
    )
    if uncoupled.bounds_conflict(replace(form, domain=narrowed)).item():
        return True
    findings = (witnesses.shows_a_conflict(point.conditions) for point in _optima(least_breach(form), watch))
    return next((finding for finding in findings if finding is not None), False)


def is_unbounded(form: Form, watch: Watch) -> bool:
    """Whether a feasible problem is shown to have no minimiser."""
    program = assemble(form).program
    if program.total is not None and program.width == program.items:
        return False
    method = InteriorPoint(witnesses.boxed(program), watch)
    for _ in method.guesses():
        pass
    return witnesses.falls_for_ever(program, method.state.conditions.point.values)


def evaluate(form: Form, weights: Array) -> Evaluated:
    """At one column of ``weights``."""
    coupled = form.coupled
    assert coupled is not None
    costs = np.zeros(weights.shape)
    form = replace(form, objective=replace(form.objective, costs=costs, strength=0.0))
    size = float(np.sum(form.domain.size(weights)))
    assembly = assemble(form)
    points = [np.append(weights, np.zeros(assembly.program.width - len(weights)))]
    if assembly.parts.own_variables:  # they take the best values that can be found beside these weights
        pinned = Domain(np.maximum(weights - PLAY * size, 0.0), weights + PLAY * size, total=None)
        assembly = assemble(replace(form, domain=pinned, rows=form.rows.take_rows(np.zeros(0, dtype=int))))
        points = [assembly.program.start]
        for found in _optima(assembly.program, Watch()):
            points.append(found.conditions.point.values[: assembly.program.width])
            if found.conditions.backward_error() <= NEAR:
                break
    written = Evaluation(coupled, assembly.parts, np.array(points), np.ones(len(points), dtype=bool))
    penalties = np.fmin(written.penalty, np.inf)
    best = int(np.lexsort((penalties, np.maximum(written.breach, NEAR)))[0])
    return Evaluated(float(penalties[best]), float(written.breach[best] * size), written.size(best))
