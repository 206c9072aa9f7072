"""Evidence that a program has no optimum: a least breach above 0, or a way down that never ends."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.solvers.newton.active import Active
from upcvx.solvers.program.program import FAR, OBJECTIVE, Point, Program

MET = 1e-9  # of a row's terms: a smaller breach may be rounding
BOX = 1e12  # times a variable's span
RUNNING = 1e8  # times its span: from here on, a variable is taken to be on its way to infinity
STILL = 1e-6  # of the fastest such variable's pace; a slower one is taken to stay
BEYOND = 1e40  # times as far again, the way must still lead down


def shows_a_conflict(conditions: Active) -> bool | None:
    """Whether a point of a `least_breach` program proves one; None if it is not shown to be optimal."""
    program, point = conditions.program, conditions.point
    breach = point.values[program.items]
    if breach <= MET and (abs(conditions.residuals) <= MET * conditions.residual_sizes).all():
        return False
    if not conditions.backward_error().item() <= MET:
        return None
    return bool(breach > MET * (abs(point.multipliers) @ conditions.residual_sizes))


def boxed(program: Program) -> Program:
    """With far bounds on the shared variables, so that an endless way down leads to an optimum on them."""
    reach = np.full(len(program.lower), np.inf)
    reach[: program.width] = BOX * program.spans[: program.width]
    return replace(program, lower=np.maximum(program.lower, -reach), upper=np.minimum(program.upper, reach))


def falls_for_ever(program: Program, values: Array) -> bool:
    """Whether the way on which a solver ran off to ``values`` keeps to the limits and leads down for ever.

    A convex objective that still falls very far along a ray has fallen all the way there.
    """
    paces = abs(values) / program.spans
    paces[abs(values) >= FAR / 2] = 0.0  # the slack of an infinite limit
    if not paces.max() > RUNNING:
        return False
    direction = np.where(paces > STILL * paces.max(), values, 0.0)
    far = values + BEYOND * direction
    there = Active(program, Point(far, np.zeros(len(program.rows.offsets))))
    breaches = np.where(program.is_owner, there.levels, abs(there.residuals))
    keeps = (program.clipped(far) == far).all() and (breaches <= STILL * there.residual_sizes).all()
    for cone in program.cones:
        eigenvalues = np.linalg.eigvalsh((cone.unpacking @ there.levels[cone.rows]).reshape(cone.order, -1))
        keeps &= eigenvalues[0] >= -STILL * eigenvalues[-1]
    slopes, sizes = there.weighted(there.slopes), there.weighted(there.slope_sizes)
    for (
        at
    ) in there.forms:  # along its null space a form's slope is rounding, and along any other way it rises
        form = at.form
        way = direction[form.at]
        if form.owner == OBJECTIVE and way @ form.matrix @ way <= MET**1.5 * (
            abs(way) @ form.magnitudes @ abs(way)
        ):
            slopes[form.at] = sizes[form.at] = program.costs[form.at]
    return bool(keeps and slopes @ direction < -STILL * (abs(sizes) @ abs(direction)))
