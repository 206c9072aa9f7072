"""The power family's weights on the plain simplex.

With a prior w (1 by default), levels x = a / w, strength m and r = q - 1, the optimum has
``c + m * x**r / r`` equal across the positive weights. One level therefore fixes all others,
and a scalar Newton iteration finds it. Items run along the first axis.
"""

import numpy as np

from upcvx.base.batch import items_first
from upcvx.base.inputs import EPS, Array
from upcvx.penalties.power.gentle import gentle_weights
from upcvx.penalties.power.iteration import EDGE, MODERATE
from upcvx.penalties.power.steep import steep_weights
from upcvx.penalties.separable import PerProblem

WIDE = 32  # items, from which it pays to set aside those that cannot get weight
SMALL = 4096  # entries, up to which the number of NumPy calls sets the time, so that a sort is quickest
SORTED_UP_TO = 256  # items; a longer running sum would round too often
LOPSIDED = 5.0  # a range of log(prior) over which levels, seen from a best item of tiny prior, cancel


def simplex_weights(costs: Array, strength: PerProblem, q: float, log_prior: Array | None = None) -> Array:
    """Minimise the canonical objective over the simplex. A cost of +inf gets weight 0.

    Where ``strength`` is 0, the best costs share the weight.
    """
    r = q - 1
    best = costs.min(axis=0)
    if not (strength.all() if isinstance(strength, np.ndarray) else strength):
        costs = np.where((strength == 0) & (costs > best), np.inf, costs)
        strength = np.where(strength == 0, 1.0, strength)
    if r > 0 and log_prior is None and len(costs) >= WIDE and not _is_quick_to_sort(costs, r):
        candidates = costs <= best + strength / r * (1 + 4 * EPS)  # no weight exceeds 1
        if 2 * np.count_nonzero(candidates) < costs.size:
            return _among(candidates, costs, best, strength, r)
    return _solve(costs, best, strength, r, log_prior)


def softmax(logs: Array) -> Array:
    """``exp(logs)``, scaled to sum to 1."""
    shares = np.exp(logs - logs.max(axis=0))
    shares /= shares.sum(axis=0)
    return shares


def _solve(costs: Array, best: PerProblem, strength: PerProblem, r: float, log_prior: Array | None) -> Array:
    is_lopsided = r > 1 / MODERATE and log_prior is not None and np.ptp(log_prior, axis=0).max() > LOPSIDED
    if r > 1 or r < -MODERATE or is_lopsided:
        return steep_weights(costs, best, strength, r, log_prior)
    gaps = costs - best
    gaps /= strength
    if r == 0:
        return softmax(-gaps if log_prior is None else log_prior - gaps)
    if log_prior is None and _is_quick_to_sort(gaps, r):
        return _projection_by_sorting(gaps) if r == 1 else _squares_by_sorting(gaps)
    if log_prior is None and r == 1:
        return _projection(gaps)
    return gentle_weights(gaps, r, log_prior)


def _is_quick_to_sort(costs: Array, r: float) -> bool:
    return r in (0.5, 1) and len(costs) <= SORTED_UP_TO and costs.size <= SMALL


def _projection(gaps: Array) -> Array:
    """q = 2, where a Newton step is exact once the support stops shrinking (Michelot's method)."""
    gaps.clip(0.0, 1.0, out=gaps)
    inside = gaps < 1 - EDGE
    counter = np.min_scalar_type(len(gaps))
    count = np.add.reduce(inside.view(np.uint8), dtype=counter)
    while True:
        top = (1 + np.einsum("i...,i...->...", gaps, inside)) / count
        inside &= gaps < top * (1 - EDGE)
        remaining = np.add.reduce(inside.view(np.uint8), dtype=counter)
        if (remaining == count).all():
            break
        count = remaining
    np.subtract(top, gaps, out=gaps)
    gaps *= inside  # a mask multiplies several times as quickly as it selects
    return np.abs(gaps, out=gaps)  # no negative zeros


def _projection_by_sorting(gaps: Array) -> Array:
    """q = 2. Were the k best items to share the weight, the first would get a top; the least is right."""
    tops = np.sort(gaps, axis=0).cumsum(axis=0)
    tops += 1
    tops /= _ranks(gaps)
    top = tops.min(axis=0)
    return np.where(gaps < top * (1 - EDGE), top - gaps, 0.0)


def _squares_by_sorting(gaps: Array) -> Array:
    """q = 1.5, where ``a = (top - gaps / 2)**2``, and each size of the support gives a quadratic in top."""
    halves = np.minimum(gaps / 2, 1.0)
    ranked = np.sort(halves, axis=0)
    ranks = _ranks(gaps)
    means = ranked.cumsum(axis=0) / ranks
    tops = means + np.sqrt(means * means + (1 - (ranked * ranked).cumsum(axis=0)) / ranks)
    top = tops.min(axis=0, where=tops > ranked, initial=1.0)
    roots = np.where(halves < top * (1 - EDGE), top - halves, 0.0)
    weights = roots * roots
    # One Newton step removes the rounding of the running sums.
    return np.maximum(weights + roots * ((1 - weights.sum(axis=0)) / roots.sum(axis=0)), 0.0)


def _ranks(gaps: Array) -> Array:
    ranks = np.arange(1.0, len(gaps) + 1)
    return ranks if gaps.ndim == 1 else ranks[:, None]


def _among(candidates: Array, costs: Array, best: PerProblem, strength: PerProblem, r: float) -> Array:
    """Pack the ``candidates`` of each problem together, solve, and put their weights back."""
    places = np.flatnonzero(candidates.T)
    counts = np.diff(np.searchsorted(places, np.arange(0, costs.size + 1, len(costs))))
    filled = np.arange(counts.max()) < counts[:, None]
    packed = np.full(filled.shape, np.inf)
    packed[filled] = costs.T.ravel()[places]
    weights = np.zeros(costs.size)
    weights[places] = _solve(items_first(packed), best, strength, r, None).T[filled]
    return weights.reshape(costs.T.shape).T
