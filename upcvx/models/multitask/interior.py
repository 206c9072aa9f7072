"""A primal-dual interior-point method for the scales, which must stay positive."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.models.multitask.scales import Scales

FIRST_GAP = 0.01  # of the objective
CENTRING = 0.2  # the barrier is at most this share of the gap
MAX_STEPS = 80
MAX_BACKTRACKS = 20
BACKTRACK = 1 / 3
SUFFICIENT_FALL = 1e-4  # Armijo's share of the fall that the slope promises
OBJECTIVE_ROUNDING = 1e-11  # a relative rise this small may be the kernels' rounding, and rejects no step
LEAST_SIGMA = 1e-13  # of a target's norm; a residual over a smaller sigma would be mostly rounding
TO_BOUNDARY = 0.9995  # of the way, at most


def minimise(scales: Scales, free: Array, tol: float) -> tuple[Scales, Array]:
    """Minimise J over the ``free`` scales. Also say which features are unused: on their way to eta = 0."""
    count = max(1, int(free.sum()))
    slacks = np.where(free, FIRST_GAP * scales.objective(free) / count / scales.values, 0.0)
    # The barrier on a sigma stays above these, which holds an exactly fitted task away from its rounding.
    floors = free * np.r_[np.zeros(len(scales.eta)), LEAST_SIGMA * np.linalg.norm(scales.tasks.Y, axis=1)]
    for _ in range(MAX_STEPS):
        values = scales.values
        objective = scales.objective(free)
        gradient = np.where(free, scales.costs * (1 - scales.ratios**2), 0.0)
        gap = float(np.maximum(values * slacks - 2 * floors, 0.0).sum()) / objective
        imbalance = (abs(gradient - slacks) - floors / values)[free] / scales.costs[free]
        error = float(imbalance.max(initial=gap))
        if error <= tol:
            break
        barrier = floors + objective / count * max(gap * min(CENTRING, error), tol / 10)
        central_slacks = np.where(free, barrier / values, 0.0)
        descent = central_slacks - gradient
        step = scales.newton_step(descent, slacks / values, free)
        slack_step = central_slacks - slacks - slacks / values * step
        scales = _line_search(scales, step, free, barrier=barrier, slope=descent @ step)
        slacks = slacks + _longest_inside(slacks, slack_step) * slack_step
    unused = scales.values * scales.costs**2 < slacks * scales.objective(free)
    return scales, unused[: scales.tasks.n_features]


def _line_search(scales: Scales, step: Array, free: Array, *, barrier: Array, slope: float) -> Scales:
    objective = scales.objective(free)
    length = _longest_inside(scales.values, step)
    for _ in range(MAX_BACKTRACKS):
        trial = replace(scales, values=scales.values + length * step)
        rise = trial.objective(free) - objective - barrier @ np.log(trial.values / scales.values)
        if rise <= OBJECTIVE_ROUNDING * objective - SUFFICIENT_FALL * length * slope:
            break
        length *= BACKTRACK
    return trial


def _longest_inside(values: Array, step: Array) -> float:
    """The longest step, up to 1, that keeps the values safely positive."""
    falling = step < 0
    return float(min(1.0, TO_BOUNDARY * (values[falling] / -step[falling]).min(initial=np.inf)))
