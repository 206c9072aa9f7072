"""Minimise ``sum(c * a) + m * sum(w * phi(a / w))`` within bounds, for any convex phi.

Arrays have the items along the first axis. A cost of +inf marks an absent item, and a total of
None leaves the sum of the weights free. The methods are derived in docs/numerics.md.
"""

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.inputs import Array
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.roots import bisection, enclosure, newton
from upcvx.penalties.roots.prepared import Prepared
from upcvx.penalties.separable import Separable

__all__ = ["error_bound", "minimise"]

CHUNK_ENTRIES = 22_000  # a third of the usual: Newton's method keeps three times as many arrays alive


def minimise(penalty: Elementwise, given: Separable) -> Array:
    """The optimal weights. Without a total, a weight whose term keeps falling is +inf.

    Where the bounds cannot meet the total, every weight is at the bound that comes nearest.
    """
    with np.errstate(all="ignore"):
        problem = Prepared.of(penalty, given)
        weights = np.empty_like(problem.costs)
        for problems in chunks(weights.shape[1], len(weights), CHUNK_ENTRIES):
            weights[:, problems] = _solve(problem.take(problems))
    return weights.reshape(given.costs.shape)


def error_bound(penalty: Elementwise, given: Separable, weights: Array) -> Array:
    """For each problem, a proved bound on the distance of any of ``weights`` from its optimal value.

    It is tight for a regular penalty, and +inf where nothing is proved.
    """
    with np.errstate(all="ignore"):
        problem = Prepared.of(penalty, given)
        bounds = enclosure.error_bound(problem, weights.reshape(problem.costs.shape))
    return bounds.reshape(given.costs.shape[1:])


def _solve(problem: Prepared) -> Array:
    if not problem.penalty.is_regular:
        return bisection.solve(problem)
    weights, unsettled = newton.solve(problem)
    if len(unsettled):
        weights[:, unsettled] = bisection.solve(problem.take(unsettled))
    return weights
