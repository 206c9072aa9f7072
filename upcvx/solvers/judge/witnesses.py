"""Evidence that a program has no optimum: a least breach above 0, or a way down that never ends."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.solvers.newton.active import Active
from upcvx.solvers.program.program import FAR, OBJECTIVE, Point, Program

MET = 1e-9  # of a row's terms: a smaller breach may be rounding
RUNNING = 1e8  # times its span: from here on, a variable is taken to be on its way to infinity
STILL = 1e-6  # of the fastest such variable's pace; a slower one is taken to stay
BEYOND = 1e40  # times as far again, the way must still lead down


def relaxed(program: Program) -> Program:
    """The program of the least breach: a row that no other owns may be missed, at 1 per span."""
    table, width = program.rows, program.width
    count = len(table.offsets)
    is_ours = table.owners == OBJECTIVE
    lower, upper = program.lower.copy(), program.upper.copy()
    # With no costs, a kink's two sides would drift up together. One free side says as much.
    is_kink = is_ours & (program.sides(program.movable).sum(axis=0) > 1)
    program.sides(lower)[0, is_kink] = -np.inf
    program.sides(lower)[1:, is_kink] = program.sides(upper)[1:, is_kink] = 0.0
    may_miss = is_ours & (program.sides(lower)[0] > -np.inf)
    may_miss[table.divided] = False
    may_miss[: int(program.total is not None)] = False
    spans = program.sides(program.spans)[0]
    signs = np.array([[1.0], [-1.0]]) + np.zeros(count)
    is_needed = may_miss & ~(program.sides(program.movable)[0] & (signs == table.signs[0]))
    return replace(
        program,
        lower=np.append(lower, np.zeros(2 * count)),
        upper=np.append(upper, np.where(is_needed, np.inf, 0.0)),
        floor=None if program.floor is None else np.append(program.floor, np.full(2 * count, -np.inf)),
        ceiling=None if program.ceiling is None else np.append(program.ceiling, np.full(2 * count, np.inf)),
        rows=replace(
            table,
            signs=np.vstack([table.signs, signs]),
            rates=None if table.rates is None else np.vstack([table.rates, np.zeros((2, count))]),
            is_limit=np.zeros(count, dtype=bool),
        ),
        part_costs=np.append(np.zeros(len(lower)), is_needed / spans),
        constant=0.0,
        part_curves=tuple(curve for curve in program.part_curves if curve.owners is not None),
        forms=tuple(form for form in program.forms if form.owner != OBJECTIVE),
        spans=np.concatenate([program.spans, spans, spans]),
        start=program.start[:width],
        own_costs=0.0,
        own_curve=None,
    )


def shows_a_conflict(conditions: Active) -> bool | None:
    """Whether a point of the `relaxed` program proves a breach; None if it is not known to be the least."""
    if not conditions.backward_error().item() <= MET:
        return None
    program = conditions.program
    misses = program.sides(conditions.point.values)[-2:].sum(axis=0)
    return bool((misses > MET * conditions.residual_sizes).any())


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
