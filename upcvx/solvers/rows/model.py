"""One projected Newton step of the dual ascent."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.solvers.rows import batched
from upcvx.solvers.rows.active import FEW_ROWS
from upcvx.solvers.rows.dual import Dual, DualPoint


def newton_multipliers(dual: Dual, point: DualPoint, radius: Array, hessian: Array | None = None) -> Array:
    """The top of the dual's damped quadratic model, on the rows that are priced or most broken."""
    priced = ~dual.signed | (point.multipliers > 0)
    working = priced | _entering(np.where(priced, 0.0, point.excess), len(point.weights))
    damping = np.where(working, abs(point.excess), 0.0).max(axis=0) / radius
    rows: Array | slice = slice(None)
    if len(working) > FEW_ROWS and not working.any(axis=1).all():
        rows = np.flatnonzero(working.any(axis=1))
    if hessian is None:
        model = dual.hessian(point, None if isinstance(rows, slice) else rows)
    else:
        model = hessian[rows][:, rows].copy()
    batched.diagonal(model)[...] += damping
    floors = np.where(dual.signed, -point.multipliers, -np.inf)
    multipliers = point.multipliers.copy()
    multipliers[rows] += _top_of_model(model, point.excess[rows], floors[rows], working[rows])
    return multipliers


def _entering(excess: Array, items: int) -> Array:
    """The broken rows, or the worst of them: no more rows than items can be independent."""
    most = max(items // 2, FEW_ROWS)
    if len(excess) <= most:
        return excess > 0
    return (excess > 0) & (excess >= np.partition(excess, -most, axis=0)[-most])


def _top_of_model(model: Array, gradient: Array, floors: Array, working: Array) -> Array:
    """A step ``>= floors`` that raises ``gradient @ step - step @ model @ step / 2``.

    Each pass finds the top with the working rows free. It then lets go of all rows that this takes
    below their floors, or only of the first to get there if that is the higher point.
    """

    def height(step: Array) -> Array:
        return (step * (gradient - batched.times(model, step) / 2)).sum(axis=0)

    step = np.zeros_like(gradient)
    while True:
        held = np.where(working, 0.0, step)
        right = np.where(working, gradient - batched.times(model, held), held)
        top = np.where(working, batched.solve(batched.restricted(model, working), right), held)
        below = top < floors
        if not below.any():
            return top
        shares = np.where(below, (step - floors) / (step - top), 1.0)
        first = shares.min(axis=0)
        walked = step + first * (top - step)
        projected = np.maximum(top, floors)
        leap = height(projected) >= height(walked)
        dropped = below & (leap | ~(shares > first))
        step = np.where(dropped, floors, np.where(leap, projected, np.maximum(walked, floors)))
        working = working & ~dropped
