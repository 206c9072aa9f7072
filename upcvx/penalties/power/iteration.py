"""What the power family's scalar Newton iterations share. Each runs on a whole batch at once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from upcvx.base.errors import SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.penalties.separable import PerProblem

MODERATE = 16.0  # up to this |r|, an x**r beyond the range of floats belongs to no visible weight
EDGE = 8 * EPS  # within rounding of the edge of the support, a weight is exactly 0
MAX_STEPS = 200
COARSE = 3e-4  # after a step this small, float32 has no digits to add
FINE = 1e-12  # a step this small is taken to first order, with no further evaluation
WARM_START_FROM = 4096  # entries, from which it pays to start in float32, whose logarithms are quicker
WARM_START_UP_TO = 4.0  # |r|, beyond which x**r leaves the range of float32


class Step(NamedTuple):
    unknown: Array  # after the step
    size: Array  # relative, for each problem
    weights: Callable[[], Array]  # after the step; only the last one's are computed


Iteration: TypeAlias = Callable[[PerProblem], Step]


def converge(iterate: Iteration, unknown: PerProblem, tol: float) -> Step:
    """The first step that is within ``tol`` in every problem."""
    for _ in range(MAX_STEPS):
        step = iterate(unknown)
        is_large = abs(step.size) > tol
        if not (is_large.any() if is_large.ndim else is_large):  # a scalar's any() takes a microsecond
            return step
        unknown = step.unknown
    raise SolveError("The weights did not converge; the losses or the prior span too wide a range.")
