"""Why a problem has no answer, in terms of the user's own parts."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InfeasibleError, UnboundedError
from upcvx.canonical.form import Form
from upcvx.solvers import routes
from upcvx.solvers.analytic import linear

if TYPE_CHECKING:
    from upcvx.problem.builder import WeightProblem


def screen(problem: "WeightProblem", form: Form) -> None:
    """Raise for the faults that show without a solve."""
    if linear.bounds_conflict(form).item():
        raise _conflict(problem)
    if not form.domain.has_total and form.coupled is None and len(escaping := linear.escaping_items(form)):
        rule_out(problem, form, "")
        items = ", ".join(problem.items.label(position) for position in escaping[:6])
        raise UnboundedError(
            f"There is no minimiser on the orthant: a zero or negative loss lets the weight of item {items} "
            "grow for ever. Use positive losses, an upper bound, or the simplex."
        )


def rule_out(problem: "WeightProblem", form: Form, status: str) -> None:
    """After a failed solve, raise if the problem itself is to blame."""
    if routes.is_infeasible(form):
        raise _conflict(problem)
    can_escape = form.coupled is not None and (
        not form.domain.has_total or bool(form.coupled.typed.penalties)
    )
    if status == "unbounded" and can_escape:
        raise UnboundedError(
            "The objective falls without limit. Bound the weights or the penalties' own variables."
        )


def _conflict(problem: "WeightProblem") -> InfeasibleError:
    """Drop each part in turn, and keep only those without which the conflict goes away."""
    for part in problem.parts:
        without = replace(problem, parts=tuple(other for other in problem.parts if other is not part))
        if routes.is_infeasible(without._lowered().form):
            problem = without
    domain = "weights >= 0" + (" that sum to 1" if problem.domain == "simplex" else "")
    absent = int(np.sum(problem._lowered().form.objective.costs == np.inf))
    note = f" Absent items ({absent}) have weight 0." if absent else ""
    message = (
        f"The constraints are infeasible: no {domain} satisfy "
        f"{' together with '.join(map(str, problem.parts))}.{note}"
    )
    return InfeasibleError(message, [part.name for part in problem.parts])
