"""Why a problem has no answer, in terms of the user's own parts."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InfeasibleError, UnboundedError
from upcvx.solvers import linear
from upcvx.solvers.canonical import Form

if TYPE_CHECKING:
    from upcvx.modelling.problem import WeightProblem


def screen(problem: "WeightProblem", form: Form) -> None:
    """Raise for the faults that show without a solve."""
    if linear.bounds_conflict(form).item():
        raise _conflict(problem)
    if not form.simplex and form.general is None and len(escaping := linear.escaping_items(form)):
        rule_out(problem, form, "")
        items = ", ".join(problem.items.label(position) for position in escaping[:6])
        raise UnboundedError(
            f"There is no minimiser on the orthant: a zero or negative loss lets the weight of item {items} "
            "grow for ever. Use positive losses, an upper bound, or the simplex."
        )


def rule_out(problem: "WeightProblem", form: Form, status: str) -> None:
    """After a failed solve, raise if the problem itself is to blame."""
    if _is_infeasible(form):
        raise _conflict(problem)
    can_escape = form.general is not None and (not form.simplex or bool(form.general.penalties))
    if status == "unbounded" and can_escape:
        raise UnboundedError(
            "The objective falls without limit. Bound the weights or the penalties' own variables."
        )


def _is_infeasible(form: Form) -> bool:
    if linear.is_infeasible(form):
        return True
    if form.general is None:
        return False
    from upcvx.solvers import general

    return general.is_infeasible(form, form.general)


def _conflict(problem: "WeightProblem") -> InfeasibleError:
    """Drop each part in turn, and keep only those without which the conflict goes away."""
    for part in problem.parts:
        without = replace(problem, parts=tuple(other for other in problem.parts if other is not part))
        if _is_infeasible(without._lowered().form):
            problem = without
    domain = "weights >= 0" + (" that sum to 1" if problem.domain == "simplex" else "")
    absent = int(np.sum(problem._lowered().form.objective.costs == np.inf))
    note = f" Absent items ({absent}) have weight 0." if absent else ""
    message = (
        f"The constraints are infeasible: no {domain} satisfy "
        f"{' together with '.join(map(str, problem.parts))}.{note}"
    )
    return InfeasibleError(message, [part.name for part in problem.parts])
