"""Minimise ``sum(c * a) + m * sum(w * phi(a / w))`` within bounds, for any convex phi.

Arrays have the items along the first axis. A cost of +inf marks an absent item, and a total of
None leaves the sum of the weights free. The methods are derived in docs/numerics.md.
"""

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.inputs import Array
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.roots import bisection, enclosure, newton
from upcvx.penalties.roots.separable import Separable

__all__ = ["error_bound", "minimise"]


def minimise(
    penalty: Elementwise,
    costs: Array,
    strength: ArrayLike,
    log_prior: Array | None,
    lower: ArrayLike,
    upper: ArrayLike,
    total: float | None,
) -> Array:
    """The optimal weights. Without a total, a weight whose term keeps falling is +inf.

    Where the bounds cannot meet the total, every weight is at the bound that comes nearest.
    """
    with np.errstate(all="ignore"):
        problem = Separable.of(penalty, costs, strength, log_prior, lower, upper, total)
        if not penalty.is_regular:
            return bisection.solve(problem).reshape(costs.shape)
        weights, unsolved = newton.solve(problem)
        if len(unsolved):
            weights[:, unsolved] = bisection.solve(problem.take(unsolved))
    return weights.reshape(costs.shape)


def error_bound(
    penalty: Elementwise,
    costs: Array,
    strength: ArrayLike,
    log_prior: Array | None,
    lower: ArrayLike,
    upper: ArrayLike,
    total: float | None,
    weights: Array,
) -> Array:
    """For each problem, a proved bound on the distance of any of ``weights`` from its optimal value."""
    with np.errstate(all="ignore"):
        problem = Separable.of(penalty, costs, strength, log_prior, lower, upper, total)
        return enclosure.error_bound(problem, weights.reshape(problem.costs.shape)).reshape(costs.shape[1:])
