"""The coupled parts at given weights, as the user wrote them."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Mixed
from upcvx.solvers.assembly import Assembly, assemble
from upcvx.solvers.conic import direct
from upcvx.solvers.coupled import farkas, interior
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.program import TINY, Point, Program

CONIC_UP_TO = 1_000  # items, for which a conic solver is the quicker judge of feasibility
PLAY = 1e-10  # given weights may move this far, or rounding on a boundary would leave nothing feasible


def as_written(assembly: Assembly, x: Array) -> tuple[float, float]:
    """The user's penalties, and the largest breach of a compiled constraint in units of weight."""
    penalty = assembly.penalties.centred.value(x[: assembly.program.items])
    if assembly.translation is None or assembly.compiled is None:
        return penalty, 0.0
    compiled_penalty, breach = assembly.translation.compiled_values(x)
    return penalty + compiled_penalty, breach


def evaluate(form: Form, weights: Array) -> tuple[float, float]:
    """The coupled penalties at one column of ``weights``, and the largest breach of a coupled limit."""
    assembly = assemble(replace(form, objective=replace(form.objective, strength=0.0)))
    program, compiled = assembly.program, assembly.compiled
    x = np.append(weights, np.zeros(program.width - program.items))
    if compiled is not None and (compiled.own_variables or None in compiled.placements):
        auxiliaries = _best_auxiliaries(program, x)
        if auxiliaries is None:
            return np.inf, np.inf
        x[program.items :] = auxiliaries
    penalty, breach = as_written(assembly, x)

    x = np.where(x == 0, TINY, x)
    conditions = Conditions.at(program, Point(x, np.zeros(len(program.limits))))
    compiled_rows = 0 if compiled is None else len(compiled.limits)
    breaches = conditions.breaches()[assembly.form_rows.stop : len(program.limits) - compiled_rows]
    return penalty, float(np.fmin(breaches.max(initial=breach), np.inf))


def _best_auxiliaries(program: Program, x: Array) -> Array | None:
    """The other variables' best values beside the weights of ``x``; None if none are feasible."""
    n = program.items
    play = PLAY * program.size(x)
    pinned = replace(
        program,
        lower=np.append(np.maximum(x[:n] - play, 0.0), program.lower[n:]),
        upper=np.append(x[:n] + play, program.upper[n:]),
    )
    point = direct.solve(pinned, Watch(), direct.TIGHT).point
    return None if point is None else point.x[n:]


def is_infeasible(form: Form, watch: Watch) -> bool:
    """Whether the limits of a single problem, and the domains of its terms, contradict each other."""
    program = assemble(form).program
    if (program.lower > program.upper).any():
        return True
    for term in program.objective.terms:
        if isinstance(term, Mixed) and term.penalty.interval[0] == 0:
            program = program.with_rows(-term.matrix, term.levels(np.zeros(program.items)))
    if program.items > CONIC_UP_TO and program.cones is None:
        is_feasible = interior.is_feasible(program, watch)
        if is_feasible is not None:
            return not is_feasible
    return direct.solve(farkas.without_objective(program), watch).status.startswith("infeasible")
