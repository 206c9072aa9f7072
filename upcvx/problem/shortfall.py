"""How far a set of conflicting parts is from being met."""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Coupled, Typed
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.power import Power
from upcvx.problem import matrices
from upcvx.problem.data import ProblemData
from upcvx.problem.lowering import Lowered, lower
from upcvx.problem.parts import Convex, NamedLimit, Part, Rows
from upcvx.solvers import routes
from upcvx.solvers.answer import Answer, Request
from upcvx.solvers.rows import uncoupled

EXACT_UP_TO = 200_000  # entries of the rows; a larger linear program takes longer than the failed solve
TOL = 1e-6  # the message shows six digits


@dataclass(frozen=True)
class Shortfall:
    size: float  # in the units of the limit that the sentence names
    sentence: str


def shortfall(problem: ProblemData) -> Shortfall | None:
    """By how much the last limit is out of reach while the others hold."""
    lowered = lower(problem)
    for part in reversed(problem.parts):
        rest = tuple(other for other in problem.parts if other is not part)
        try:
            if isinstance(part, Rows):
                return _of_last_row(lowered, part, rest)
            if isinstance(part, NamedLimit):
                return _of_limit(lowered, part, rest)
            if isinstance(part, Convex):
                return _of_typed(problem, part, rest)
        except UpcvxError:  # the conflict stands even if its size cannot be certified
            return None
    return _of_bounds(lowered)


def _of_bounds(lowered: Lowered) -> Shortfall | None:
    domain = uncoupled.confined(lowered.form).domain
    floors = domain.lower[:, 0]
    caps = domain.upper[:, 0]
    worst = int((floors - caps).argmax())
    if floors[worst] > caps[worst]:
        size = floors[worst] - caps[worst]
        item = lowered.problem.items.key(worst)
        fact = f"Item {item!r} needs at least {floors[worst]:.10g} but may have at most {caps[worst]:.10g}"
    elif domain.total is None:
        return None
    elif floors.sum() > domain.total:
        size = floors.sum() - domain.total
        fact = f"The lower bounds sum to {floors.sum():.10g}"
    else:
        size = domain.total - caps.sum()
        fact = f"The upper bounds sum to {caps.sum():.10g}"
    return Shortfall(float(size), f"{fact}: a shortfall of {size:.6g}.")


def _of_last_row(lowered: Lowered, part: Rows, rest: tuple[Part, ...]) -> Shortfall | None:
    last = part.rows.count - 1
    name = part.row_name(last)
    if part.at_least[last] > part.at_most[last]:
        size = float(part.at_least[last] - part.at_most[last])
        return Shortfall(size, f"The limits of {name} cross: a shortfall of {size:.6g}.")
    has_other_rows = last or any(isinstance(other, Rows) for other in rest)
    if has_other_rows and matrices.stored(lowered.form.rows.matrix).size > EXACT_UP_TO:
        return _by_proof(lowered, name)
    others = (*rest, part.only(np.arange(last))) if last else rest
    form = lower(lowered.problem.changed(parts=others)).form
    row = dense(part.scaled[last : last + 1])[0] / part.factors[last]
    for sign, limit in ((1, part.at_most[last]), (-1, part.at_least[last])):
        linear = _with_costs(form, sign * row)
        is_open = not form.domain.has_total and form.coupled is None and len(uncoupled.escaping_items(linear))
        if sign * limit < np.inf and not is_open:
            reached = row @ _solve(linear).weights[:, 0]
            if sign * (reached - limit) > 0:
                return _missed(name, reached, limit, bool(others))
    return None


def _by_proof(lowered: Lowered, name: str) -> Shortfall | None:
    """A lower bound: a mix of the rows is out of reach, and if the others hold, the last bears it all."""
    proof = uncoupled.conflict(lowered.form)
    if proof is None:
        return None
    one_sided = lowered.one_sided
    is_last = one_sided.sources == one_sided.sources.max()
    share = abs(proof.multipliers[is_last] @ one_sided.factors[is_last, 0])
    if not share:
        return None
    size = float(proof.shortfall / share)
    return Shortfall(
        size, f"While the others hold, {name} misses its limit: a shortfall of at least {size:.6g}."
    )


def _of_limit(lowered: Lowered, part: NamedLimit, rest: tuple[Part, ...]) -> Shortfall | None:
    setting = lowered.setting
    assert setting is not None
    form = lower(lowered.problem.changed(parts=rest)).form
    support = part.support(setting)
    if support is not None:
        caps = np.where(support[:, None], form.domain.upper, 0.0)
        form = replace(form, domain=replace(form.domain, upper=caps))
    if uncoupled.bounds_conflict(form).item():
        return None
    function = part.limit(setting).function
    coupled = replace(form.coupled or Coupled(), penalties=(function,))
    least = _least_penalty(form, coupled)
    return _missed(part.name, part.measure(least, setting), part.level, bool(rest))


def _of_typed(problem: ProblemData, part: Convex, rest: tuple[Part, ...]) -> Shortfall | None:
    import cvxpy as cp

    if not isinstance(part.expression, cp.constraints.Inequality):
        return None
    form = lower(problem.changed(parts=rest)).form
    coupled = form.coupled or Coupled()
    excess = part.expression.expr
    worst = cp.sum(excess) if excess.size == 1 else cp.max(excess)
    typed = Typed(variable=problem.variable, constraints=coupled.typed.constraints, penalties=(worst,))
    size = _least_penalty(form, replace(coupled, typed=typed))
    return Shortfall(size, f"At best {part.name} has a shortfall of {size:.6g}{_given(bool(rest))}.")


def _with_costs(form: Form, costs: Array | float) -> Form:
    """``form`` with a linear objective."""
    linear = np.where(form.objective.costs < np.inf, np.reshape(costs, (-1, 1)), np.inf)
    return replace(
        uncoupled.confined(form), objective=Objective(costs=linear, strength=0.0, penalty=Power(2.0))
    )


def _solve(form: Form) -> Answer:
    return routes.solve(form, Request(solver=routes.ANALYTIC, tol=TOL))[0]


def _least_penalty(form: Form, coupled: Coupled) -> float:
    return float(np.sum(_solve(replace(_with_costs(form, 0.0), coupled=coupled)).penalty))


def _missed(name: str, reached: float, limit: float, has_others: bool) -> Shortfall:
    size = float(abs(reached - limit))
    fact = "reaches only" if reached < limit else "cannot go below"
    side = "a shortfall" if reached < limit else "an excess"
    return Shortfall(
        size, f"The value of {name} {fact} {reached:.6g}{_given(has_others)}: {side} of {size:.6g}."
    )


def _given(has_others: bool) -> str:
    return " while the others hold" if has_others else ""
