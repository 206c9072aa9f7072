"""A form as a CVXPY problem, and a solver's answer to it with no polish."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.coupled import Typed
from upcvx.canonical.form import Form
from upcvx.solvers.assembly import assemble, is_regular
from upcvx.solvers.conic import model
from upcvx.solvers.conic.running import SOLVED, exclusive


@dataclass(frozen=True, eq=False)
class RawWeights:
    status: str
    exponent: float | None  # of the paradigm's penalty, as the solver got it
    weights: Array | None  # a column


def solve(form: Form, solver: str) -> RawWeights:
    program = assemble(form).program
    raw = model.solve(program, solver, {}, Watch())
    weights = None if raw.point is None or raw.status not in SOLVED else raw.point.x[: program.items, None]
    return RawWeights(raw.status, raw.exponent, weights)


def to_cvxpy(form: Form, solver: str | None = None) -> tuple[cp.Problem, cp.Expression]:
    """A new problem in which the typed parts stand as they were written, and its weights."""
    with exclusive():
        assembly = assemble(form)
        typed = assembly.typed
        if typed.variable is None:
            built = model.Model.of(assembly.program, solver)
            return built.problem, built.x
        untyped = replace(form, coupled=form.coupled and replace(form.coupled, typed=Typed()))
        if not is_regular(form):  # its own penalty is among the typed ones
            untyped = replace(untyped, objective=replace(form.objective, strength=0.0))
        program = assemble(untyped, unit=assembly.unit).program
        built = model.Model.of(program, solver)
        factor = float(np.sum(form.objective.penalty_scale)) / (assembly.unit * program.typical)
        total = built.problem.objective.expr + factor * sum(typed.penalties)
        constraints = [*built.problem.constraints, built.x == typed.variable, *typed.constraints]
        return cp.Problem(cp.Minimize(total), constraints), built.x
