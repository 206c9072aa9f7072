"""Judge a fit by the constraints as the user typed them, and name those that conflict."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from upcvx.base.containers import dense
from upcvx.base.errors import InfeasibleError
from upcvx.base.inputs import Array
from upcvx.learning.convex import rescaled
from upcvx.learning.convex.unknowns import Unknowns

TOLERANCE = 1e-7  # relative; ten times the accuracy of the loosest interior-point answer that is accepted
PROBES = 3  # random moves of x, lest one run along the constraint


def holds(constraint: cp.Constraint, unknowns: Unknowns, x: Array, unit: float) -> bool:
    """Whether a relative change of `TOLERANCE` in the constraint's sides, or in x, explains its violation.

    ``unit`` is the size that x is measured against if it is near 0.
    """
    with unknowns.at(x):
        violation = np.max(dense(constraint.violation()))
        sides = _sides(constraint)
    if violation <= TOLERANCE * abs(sides).max():
        return True
    reach = TOLERANCE * max(abs(x).max(), unit)
    for move in np.random.default_rng(0).uniform(-reach, reach, (PROBES, len(x))):
        with unknowns.at(x + move):
            if (violation <= abs(_sides(constraint) - sides)).any():
                return True
    return False


def _sides(constraint: cp.Constraint) -> Array:
    return np.concatenate([dense(side.value).ravel() for side in constraint.args])


def conflict(
    constraints: Sequence[cp.Constraint], terms: Sequence[cp.Expression], route: rescaled.Route
) -> InfeasibleError | None:
    """The error that names a minimal set of conflicting ``constraints``, if they do conflict."""
    domains = [term <= cp.Variable(term.shape) for term in terms]

    def is_infeasible(indices: list[int]) -> bool:
        problem = cp.Problem(cp.Minimize(0), [constraints[index] for index in indices] + domains)
        return rescaled.solve(problem, route).status.startswith(cp.INFEASIBLE)

    kept = list(range(len(constraints)))
    if not is_infeasible(kept):
        return None
    for index in range(len(constraints)):
        others = [other for other in kept if other != index]
        if is_infeasible(others):
            kept = others
    listed = " together with ".join(f"constraints[{i}] ({str(constraints[i])[:120]})" for i in kept)
    return InfeasibleError(
        f"Nothing satisfies {listed or 'the domains of the losses'}, within the variables' own attributes.",
        [f"constraints[{i}]" for i in kept],
    )
