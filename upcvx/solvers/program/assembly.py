"""Put a form's pieces together as one program, in the units in which the user wrote the coupled parts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Numbers
from upcvx.canonical.coupled import Coupled, Typed
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Function, Quadratic
from upcvx.canonical.rows import Rows
from upcvx.solvers.program import shapes, sizes
from upcvx.solvers.program.affine import Affine, Block, Picks, triplets
from upcvx.solvers.program.draft import SLACK, Draft, Run
from upcvx.solvers.program.layout import Place, laid_out
from upcvx.solvers.program.lenient import LenientDraft
from upcvx.solvers.program.own import own_penalty, per_problem, with_own_objective
from upcvx.solvers.program.program import FAR, Program

if TYPE_CHECKING:
    import cvxpy as cp
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Parts:
    """All of a program but the paradigm's objective, with the way back to the form."""

    program: Program
    typical: float  # the size of a weight
    typed: Typed  # with the paradigm's penalty last, if that is not regular
    rows: list[tuple[Array, Place]]  # the form's, in groups
    limits: list[Place]
    constraints: list[Place | None]  # None for a cone
    variables: "list[tuple[cp.Variable, Affine]]"  # the weights first, then any others

    @cached_property
    def own_variables(self) -> "list[cp.Variable]":
        """Those of the user's, which are not the weights."""
        if len(self.variables) < 2:
            return []
        written = {v.id for part in self.typed.penalties + self.typed.constraints for v in part.variables()}
        return [variable for variable, _ in self.variables[1:] if variable.id in written]


@dataclass(frozen=True, eq=False)
class Assembly:
    form: Form
    parts: Parts
    program: Program
    unit: Numbers  # of the form's objective, per unit of the program's

    def row_multipliers(self, multipliers: Array) -> Array:
        """Those of the form's rows, as it holds them."""
        theirs = np.zeros(self.form.rows.limits.shape)
        for chosen, place in self.parts.rows:
            theirs[chosen] = np.atleast_2d(self.unit * place.multipliers(multipliers)).T
        return theirs

    def take(self, problems: Array) -> "Assembly":
        unit = self.unit if np.ndim(self.unit) == 0 else np.asarray(self.unit)[problems]
        return replace(self, form=self.form.take(problems), program=self.program.take(problems), unit=unit)


def assemble(form: Form) -> Assembly:
    """The problems of a batch must differ in the paradigm's objective alone."""
    # Under a huge gamma this overflows; at the cap the paradigm is already invisible beside a penalty.
    unit = 1.0 if form.coupled is None else per_problem(np.clip(form.objective.penalty_scale, 1 / FAR, FAR))
    parts = _remembered_parts(form) if form.coupled is not None and form.is_regular else _parts(form, unit)
    return Assembly(form, parts, with_own_objective(parts.program, form, parts.typical, unit), unit)


def least_breach(form: Form) -> Program:
    """The program whose optimal value is 0 exactly if a single problem is feasible."""
    return _parts(form, 1.0, LenientDraft).program


def _remembered_parts(form: Form) -> Parts:
    """Those of the last solve, if nothing in them has changed."""
    assert form.coupled is not None
    memory, typed = form.coupled.memory, form.coupled.typed
    if "parameters" not in memory:
        memory["parameters"] = [p for part in typed.penalties + typed.constraints for p in part.parameters()]
    key: list[ArrayLike] = [np.array(dense(parameter.value)) for parameter in memory["parameters"]]
    key += [form.domain.lower[:, 0], form.domain.upper[:, 0], form.domain.total or 0.0, *sizes.hints(form)]
    last_rows, last_key, parts = memory.get("parts", (None, (), None))
    if last_rows is not form.rows or not all(map(np.array_equal, key, last_key)):
        parts = _parts(form, 1.0)
        memory["parts"] = form.rows, key, parts
    return parts


def _parts(form: Form, unit: Numbers, kind: type[Draft] = Draft) -> Parts:
    coupled, total = form.coupled or Coupled(), form.domain.total
    lower, upper = form.domain.lower[:, 0], form.domain.upper[:, 0]
    if total is not None:  # a cap that the total implies would only make the optimum degenerate
        upper = np.where((upper > lower) & (upper >= total), np.inf, upper)
    draft = kind(lower, upper, total)
    if total is not None:
        draft.limit(draft.weights.summed() - total, sides=())
    linear = _linear_limits(draft, form.rows)
    for function in coupled.penalties:
        draft.minimise(_named(draft, function))
    limits = [draft.limit(_named(draft, limit.function) - limit.at_most) for limit in coupled.limits]

    typed = coupled.typed if form.is_regular else _with_own_penalty(form, coupled.typed, unit)
    constraints: list[Run | None] = []
    variables: list[tuple[cp.Variable, Affine]] = []
    if typed.variable is not None:
        from upcvx.solvers.program.reading import read_typed

        constraints, variables = read_typed(draft, typed)
    typical, spread = sizes.of_weights(form, draft)
    program = laid_out(draft, typical * spread)
    return Parts(
        program=program,
        typical=typical,
        typed=typed,
        rows=[(chosen, Place.of(limit, program.rows)) for chosen, limit in linear],
        limits=[Place.of(limit, program.rows) for limit in limits],
        constraints=[None if limit is None else Place.of(limit, program.rows) for limit in constraints],
        variables=variables,
    )


def _linear_limits(draft: Draft, rows: Rows) -> list[tuple[Array, Run]]:
    """The form's rows in three groups: equations, limits on single weights, and other limits."""
    if not len(rows):
        return []
    matrix = rows.matrix[..., 0] if rows.matrix.ndim == 3 else rows.matrix
    is_single = ~rows.equal & ((matrix != 0).sum(axis=1) == 1)
    found = []
    for group, sides in ((rows.equal, ()), (is_single, SLACK), (~rows.equal & ~is_single, SLACK)):
        if len(chosen := np.flatnonzero(group)):
            block: Block = matrix if len(chosen) == len(rows) else matrix[chosen]
            if group is is_single:
                block = Picks(*triplets(block)[1:])
            found.append((chosen, draft.limit(Affine({draft.items: block}, -rows.limits[chosen, 0]), sides)))
    return found


def _with_own_penalty(form: Form, typed: Typed, unit: Numbers) -> Typed:
    import cvxpy as cp

    weights = cp.Variable(len(form.domain.lower)) if typed.variable is None else typed.variable
    return Typed(weights, typed.constraints, (*typed.penalties, own_penalty(form, weights) / unit))


def _named(draft: Draft, function: Function) -> Affine:
    if isinstance(function, Quadratic):
        value = draft.quadratic(function.matrix, draft.weights) * function.scale
        return value if function.linear is None else value + draft.weights.mapped(function.linear[None])
    level = draft.weights if function.matrix is None else draft.weights.mapped(function.matrix)
    level = level * function.gains + function.offsets
    if function.penalty is None:
        return (shapes.kinked(draft, level, both_sides=True) * function.scales).summed() + function.constant
    return (shapes.smooth(draft, function.penalty, level) * function.scales).summed() + function.constant
