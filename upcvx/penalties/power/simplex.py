"""The analytic weights on the plain simplex.

With a prior w (1 by default), levels x = a / w, curvature m and r = q - 1, the optimum has
``c + m * x**r / r`` equal across the positive weights. One level therefore fixes all others,
and a scalar Newton iteration finds it. Items run along the first axis.
"""

from typing import Any

import numpy as np

from upcvx.base.batch import items_first
from upcvx.base.inputs import EPS, Array
from upcvx.penalties.power.newton import EDGE, MODERATE, gentle_weights, steep_weights
from upcvx.penalties.separable import pick  # noqa: F401

WIDE = 32  # items, from which it pays to set aside those that cannot get weight


def simplex_weights(costs: Array, curvature: Any, q: float, log_prior: Array | None = None) -> Array:
    """Minimise the canonical objective over the simplex. A cost of +inf gets weight 0.

    ``curvature`` is one number, or one per problem. Where it is 0 the best costs share the weight.
    """
    r, best, linear = q - 1, costs.min(axis=0), curvature == 0
    if linear is True or (linear is not False and linear.any()):
        costs = np.where(linear & (costs > best), np.inf, costs)
        curvature = np.where(linear, 1.0, curvature)
    if r > 0 and log_prior is None and len(costs) >= WIDE:
        candidates = costs <= best + curvature / r * (1 + 4 * EPS)  # no weight exceeds 1
        if 2 * np.count_nonzero(candidates) < costs.size:
            return _among(candidates, costs, best, curvature, r)
    return _solve(costs, best, curvature, r, log_prior)


def _solve(costs: Array, best: Any, curvature: Any, r: float, log_prior: Array | None) -> Array:
    # Seen from a best item of tiny prior, the other items' levels would cancel to nothing.
    lopsided = r > 1 / 16 and log_prior is not None and np.ptp(log_prior, axis=0).max() > 5
    if r > 1 or r < -MODERATE or lopsided:
        return steep_weights(costs, best, curvature, r, log_prior)
    gaps = costs - best
    gaps /= curvature
    if r == 0:
        return softmax(-gaps if log_prior is None else log_prior - gaps)
    return _projection(gaps) if r == 1 and log_prior is None else gentle_weights(gaps, r, log_prior)


def _projection(gaps: Array) -> Array:
    """q = 2, where a Newton step is exact once the support stops shrinking (Michelot's method)."""
    gaps = gaps.clip(0.0, 1.0, out=gaps)
    inside, count = gaps < 1 - EDGE, -1
    counter = np.min_scalar_type(len(gaps))
    while (count != (count := np.add.reduce(inside.view(np.uint8), dtype=counter))).any():
        top = (1 + np.einsum("i...,i...->...", gaps, inside)) / count
        inside &= gaps < top * (1 - EDGE)
    np.subtract(top, gaps, out=gaps)
    gaps *= inside
    return np.abs(gaps, out=gaps)  # no negative zeros


def _among(candidates: Array, costs: Array, best: Any, curvature: Any, r: float) -> Array:
    """Pack the ``candidates`` of each problem together, solve, and put their weights back."""
    n = len(costs)
    places = np.flatnonzero(candidates.T)
    counts = np.diff(np.searchsorted(places, np.arange(0, costs.size + 1, n)))
    filled = np.arange(counts.max()) < counts[:, None]
    packed = np.full(filled.shape, np.inf)
    packed[filled] = costs.T.ravel()[places]
    weights = np.zeros(costs.size)
    weights[places] = _solve(items_first(packed), best, curvature, r, None).T[filled]
    return weights.reshape(costs.T.shape).T


def softmax(logs: Array) -> Array:
    """``exp(logs)``, scaled to sum to 1."""
    shares = np.exp(logs - logs.max(axis=0))
    shares /= shares.sum(axis=0)
    return shares
