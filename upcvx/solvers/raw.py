"""A form as a CVXPY problem, and a solver's answer to it with no polish."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.coupled import Typed
from upcvx.canonical.form import Form
from upcvx.solvers.conic import model
from upcvx.solvers.conic.scaled import Scaled
from upcvx.solvers.cvxpy_lock import exclusive
from upcvx.solvers.program.assembly import assemble


@dataclass(frozen=True, eq=False)
class RawWeights:
    status: str
    exponent: float | None  # of the paradigm's penalty, as the solver got it
    weights: Array | None  # a column


def solve(form: Form, solver: str) -> RawWeights:
    program = assemble(form).program
    raw = model.solve(Scaled(program), solver, {}, Watch())
    return RawWeights(raw.status, raw.exponent, None if raw.x is None else raw.x[: program.items, None])


def to_cvxpy(form: Form, solver: str | None = None) -> tuple[cp.Problem, cp.Expression]:
    """A new problem in which the typed parts stand as they were written, and its weights."""
    with exclusive(), np.errstate(all="ignore"):
        assembly = assemble(form)
        scaled, typed = Scaled(assembly.program), assembly.parts.typed
        if typed.variable is None:
            built = model.Model(scaled, solver)
            return built.problem, built.weights
        untyped = replace(form, coupled=form.coupled and replace(form.coupled, typed=Typed()))
        if not form.is_regular:  # its own penalty is among the typed ones
            untyped = replace(untyped, objective=replace(form.objective, strength=0.0))
        rest = Scaled(assemble(untyped).program)
        built = model.Model(rest, solver)
        total = built.problem.objective.expr * (rest.unit / scaled.unit) + sum(typed.penalties) / scaled.unit
        constraints = [*built.problem.constraints, built.weights == typed.variable, *typed.constraints]
        return cp.Problem(cp.Minimize(total), constraints), built.weights
