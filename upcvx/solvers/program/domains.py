"""Bounds that keep each variable where its curves are defined."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.penalties.elementwise import Elementwise
from upcvx.solvers.program.program import Curve

# Where a curvature is infinite at an end, the nearest of these levels at which it is moderate stands in.
STAND_INS = 10.0 ** np.array([-100, -50, -25, -12, -6, -3, -1])
MODERATE = 1e210  # a curvature that can be multiplied by a scale and a price, and is still a float
END_ROUNDING = 4 * EPS  # of an end that is not 0


def narrowed(
    lower: Array, upper: Array, floor: Array | None, ceiling: Array | None, curves: Iterable[Curve]
) -> dict[str, Array | None]:
    """A program's bounds, and the ends at which a curvature is infinite, with those of ``curves`` added."""
    lower, upper = lower.copy(), upper.copy()
    floor, ceiling = (None if ends is None else ends.copy() for ends in (floor, ceiling))
    for curve in curves:
        for end, inwards, margin in _ends(curve.penalty):
            at = curve.at
            edges = (end - curve.offsets) / np.asarray(curve.gains)
            is_floor = inwards * curve.gains > 0
            rounding = END_ROUNDING * np.abs(edges if margin else curve.offsets / curve.gains)
            room = rounding + margin / np.abs(curve.gains)
            # A bound on the edge itself makes way for the room; one beyond it leaves no values.
            is_met = np.where(is_floor, edges <= upper[at], edges >= lower[at])
            inside = np.where(is_floor, edges + room, edges - room)
            lower[at] = np.where(
                is_floor,
                np.maximum(lower[at], inside),
                np.where(is_met, np.minimum(lower[at], inside), lower[at]),
            )
            upper[at] = np.where(
                is_floor,
                np.where(is_met, np.maximum(upper[at], inside), upper[at]),
                np.minimum(upper[at], inside),
            )
            if margin:
                if floor is None or ceiling is None:
                    floor, ceiling = np.full(len(lower), -np.inf), np.full(len(lower), np.inf)
                floor[at] = np.maximum(floor[at], np.where(is_floor, edges, -np.inf))
                ceiling[at] = np.minimum(ceiling[at], np.where(is_floor, np.inf, edges))
    return {"lower": lower, "upper": upper, "floor": floor, "ceiling": ceiling}


@lru_cache(maxsize=256)
def _ends(penalty: Elementwise) -> tuple[tuple[float, float, float], ...]:
    """Each finite end of the domain, with the way inwards and the margin that a level keeps from it."""
    found = []
    for end, inwards in zip(penalty.interval, (1.0, -1.0), strict=True):
        if abs(end) < np.inf:
            margins = np.append(0.0, STAND_INS + END_ROUNDING * abs(end))
            is_moderate = penalty.curvature(end + inwards * margins) < MODERATE
            found.append((end, inwards, float(margins[is_moderate.argmax()])))
    return tuple(found)
