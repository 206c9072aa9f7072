"""What the power family's scalar Newton iterations share. Each runs on a whole batch at once."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from upcvx.base.arrays import PerProblem, namespace
from upcvx.base.errors import SolveError
from upcvx.base.inputs import EPS, Array

MAX_STEPS = 200
COARSE = 3e-4  # after a step this small, float32 has no digits to add
WARM_START_FROM = 4096  # entries, from which it pays to start in float32, whose logarithms are quicker


class Precision(NamedTuple):
    edge: float  # this near the edge of the support, which is rounding, a weight is exactly 0
    fine: float  # a step this small is taken to first order, with no further evaluation
    log_range: float  # exp of this, or of its negative, stays a normal number
    moderate: float  # up to this |r|, an x**r beyond the range of floats belongs to no visible weight


FLOAT64 = Precision(edge=8 * EPS, fine=1e-12, log_range=690.0, moderate=16.0)
FLOAT32 = Precision(edge=2 * 2.0**-23, fine=1e-5, log_range=80.0, moderate=4.0)


class Step(NamedTuple):
    unknown: Array  # after the step
    size: Array  # relative, for each problem
    weights: Callable[[], Array]  # after the step; only the last one's are computed


def precision_of(values: Array) -> Precision:
    return FLOAT64 if values.itemsize == 8 else FLOAT32


def starts_in_float32(gaps: Array, largest_r: float) -> bool:
    return gaps.itemsize == 8 and math.prod(gaps.shape) >= WARM_START_FROM and largest_r <= FLOAT32.moderate


def in_float32(values: Any) -> Any:
    xp = namespace(values)
    return float(values) if isinstance(values, float | int) else xp.astype(values, xp.float32)


def converge(iterate: Callable[[PerProblem], Step], unknown: PerProblem, tol: float) -> Step:
    """The first step that is within ``tol`` in every problem."""
    for _ in range(MAX_STEPS):
        step = iterate(unknown)
        is_large = abs(step.size) > tol
        if not (is_large.any() if is_large.ndim else is_large):  # a scalar's any() takes a microsecond
            return step
        unknown = step.unknown
    raise SolveError("The weights did not converge; the losses or the prior span too wide a range.")


def rough_start(iterate: Callable[[PerProblem], Step], unknown: PerProblem, tol: float = COARSE) -> Array:
    """The unknown, in float64, at which an iteration in float32 ends."""
    found = converge(iterate, in_float32(unknown), tol).unknown
    xp = namespace(found)
    return xp.astype(found, xp.float64)
