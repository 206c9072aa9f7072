"""The losses at which a problem's weights move, so that a test on them can tell solvers apart."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.paradigms import Paradigm
from upcvx.verification.as_written import bounds_of
from upcvx.verification.crosscheck.assignment import Assignment

UNCAPPED_REACH = 2.0  # above 1, so that a solver that wrongly caps the weights there is caught
LEVELS = np.array([0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.98, 1])  # as shares of the reach
SHARED_AMONG = 4  # items; the weight should go to a few, however many there are
DECIMALS = 9  # thresholds that agree to this many digits differ by rounding alone


def thresholds(paradigm: Paradigm, weights: Array) -> Array:
    """The losses for which each weight, taken alone, is optimal: minus the penalty's slope."""
    strength, penalty = paradigm.strength_and_penalty
    if not strength:
        return np.full_like(weights, -paradigm.slope_limit)
    return -strength * penalty.slope(weights)


def simplex_unit(assignment: Assignment, count: int) -> float:
    """A spread of ``count`` losses at which the weights are neither equal nor all on one item."""
    paradigm = assignment.paradigm
    if not paradigm.is_penalised:
        return 1.0
    if paradigm.power is not None and assignment.total == 1:
        curvature, q = paradigm.power
        sharing = min(count, SHARED_AMONG) ** float(np.clip(1 - q, -2, 2))
        return curvature / max(1.0, abs(q - 1)) * sharing or 1.0
    mean = (assignment.total or 1.0) / max(count, 2)
    spread = 2 * float(np.ptp(thresholds(paradigm, np.array([mean / 2, mean]))))
    return spread if 0 < spread < np.inf else 1.0


def template_unit(assignment: Assignment) -> float:
    """The spread of the template's own losses, which suits its other parts; or else 1."""
    losses = assignment.model.losses
    return float(np.ptp(losses[losses < np.inf])) or 1.0


def orthant_cap(assignment: Assignment) -> float:
    """The highest finite limit on a weight, from its bounds or its penalty; inf if there is none."""
    caps = bounds_of(assignment.model)[1]
    cap = caps[caps < np.inf].max(initial=0.0) or np.inf
    return float(min(cap, assignment.paradigm.strength_and_penalty[1].interval[1]))


def orthant_reach(assignment: Assignment) -> float:
    """The largest weight that ordinary losses should bring about on the orthant."""
    cap = orthant_cap(assignment)
    return cap if cap < np.inf else UNCAPPED_REACH


def orthant_knots(assignment: Assignment) -> Array:
    """Rising losses over which a weight falls from its cap to 0, with one more beyond each end.

    They are negative only if the weights need that, as a solver may count on losses that are not.
    """
    knots = thresholds(assignment.paradigm, orthant_reach(assignment) * LEVELS)
    knots = knots[np.isfinite(knots)]
    size = abs(knots).max(initial=0.0) or template_unit(assignment)
    is_noise = abs(knots) < size * 10.0**-DECIMALS
    if assignment.paradigm.power is None:  # a power's slope has no cancellation, and may span many decades
        knots = np.where(is_noise, 0.0, knots)
    knots = np.unique([float(f"{knot:.{DECIMALS}g}") for knot in knots] or [0.0])
    margin = np.ptp(knots) or size
    below = knots[0] - margin
    if knots[0] >= 0 and knots[-1] > 0:
        below = max(below, 0.0)
    if orthant_cap(assignment) == np.inf:  # a lower loss may leave no minimiser
        below = knots[0]
    return np.unique([below, *knots, knots[-1] + margin])
