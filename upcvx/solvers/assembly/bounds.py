"""The weights' bounds, narrowed to where every term in single weights is defined."""

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.domain import Domain
from upcvx.canonical.functions import Function, Itemwise
from upcvx.solvers.coupled.program import TINY, SteepEnds


def narrowed(domain: Domain, functions: list[Function]) -> tuple[Array, Array, SteepEnds | None]:
    """The lower and upper bounds, and the ends at which a curvature is infinite."""
    lower = domain.lower[:, 0]
    upper = domain.upper[:, 0]
    if domain.total is not None:  # a cap that the total implies would only make the optimum degenerate
        upper = np.where((upper > lower) & (upper >= domain.total), np.inf, upper)
    steep = None
    for term in (term for function in functions for term in function.terms if isinstance(term, Itemwise)):
        for end, inwards in zip(term.penalty.interval, (1.0, -1.0), strict=True):
            if abs(end) == np.inf:
                continue
            at = np.divide(end - term.offsets, term.gains)
            floor = np.where(inwards * term.gains > 0, at, -np.inf)
            ceiling = np.where(inwards * term.gains < 0, at, np.inf)
            if term.penalty.curvature(np.full(1, end))[0] < np.inf:
                lower = np.maximum(lower, floor)
                upper = np.minimum(upper, ceiling)
            elif steep is None:
                steep = SteepEnds(floor, ceiling)
            else:
                steep = SteepEnds(np.maximum(steep.floor, floor), np.minimum(steep.ceiling, ceiling))
    if steep is None:
        return lower, upper, None
    # Just inside a steep end the derivatives are finite, and no weight could tell the difference.
    inside = steep.floor + (4 * EPS * abs(steep.floor) + TINY)
    upper = np.fmin(upper, steep.ceiling - 4 * EPS * abs(steep.ceiling))
    return np.fmax(lower, inside), np.where(upper >= steep.floor, np.fmax(upper, inside), upper), steep
