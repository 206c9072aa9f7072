"""The power family's weights on the plain simplex, for NumPy arrays and for tensors.

With a prior w (1 by default), levels x = a / w, strength m and r = q - 1, the optimum has
``c + m * x**r / r`` equal across the positive weights. One level therefore fixes all others,
and a scalar Newton iteration finds it. Items run along the first axis.
"""

import math
from typing import Any

import numpy as np

from upcvx.base.arrays import NUMPY, PerProblem, dot, extremes, is_number, namespace, varies
from upcvx.base.batch import items_first
from upcvx.base.inputs import Array
from upcvx.penalties.power.gentle import NEAR_ENTROPY, gentle_weights
from upcvx.penalties.power.iteration import precision_of
from upcvx.penalties.power.steep import steep_weights

WIDE = 32  # items, from which it pays to set aside those that cannot get weight
SMALL = 4096  # entries, up to which the number of calls sets the time, so that a sort is quickest
SORTED_UP_TO = 256  # items; a longer running sum would round too often
LOPSIDED = 5.0  # a range of log(prior) over which levels, seen from a best item of tiny prior, cancel


def simplex_weights(
    costs: Array, strength: PerProblem, q: PerProblem, log_prior: Array | None = None
) -> Array:
    """Minimise the canonical objective over the simplex. A cost of +inf gets weight 0.

    Where ``strength`` is 0, the best costs share the weight.
    """
    if varies(q):
        return _by_method(costs, strength, q, log_prior)
    return _by_one_method(costs, strength, q - 1, log_prior)


def _by_method(costs: Array, strength: Any, q: Any, log_prior: Array | None) -> Array:
    """Each problem has its own strength and q. Those that need the same method are solved together."""
    xp = namespace(costs)
    least, most = extremes(q)
    if least == most:
        return _by_one_method(costs, strength, least - 1, log_prior)
    r = q - 1
    methods = sum(r > border for border in (-precision_of(costs).moderate, 0, NEAR_ENTROPY, 1))
    first, last = map(int, extremes(methods))
    if first == last:
        return _by_one_method(costs, strength, r, log_prior)
    weights = xp.empty_like(costs)
    for method in range(first, last + 1):
        if xp.any(own := methods == method):
            prior = None if log_prior is None else log_prior[:, own]
            weights[:, own] = _by_one_method(costs[:, own], strength[own], r[own], prior)
    return weights


def _by_one_method(costs: Array, strength: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    xp = namespace(costs)
    best = xp.min(costs, axis=0)
    if not extremes(strength)[0]:
        is_linear = xp.asarray(strength == 0, device=costs.device)
        costs = xp.where(is_linear & (costs > best), xp.inf, costs)
        strength = strength + (strength == 0)
    if log_prior is None and len(costs) >= WIDE and extremes(r)[0] > 0 and not _is_quick_to_sort(costs, r):
        candidates = costs <= best + strength / r * (1 + precision_of(costs).edge)  # no weight exceeds 1
        if 2 * xp.count_nonzero(candidates) < math.prod(costs.shape):
            return _among(candidates, costs, best, strength, r)
    return _solve(costs, best, strength, r, log_prior)


def softmax(logs: Array) -> Array:
    """``exp(logs)``, scaled to sum to 1."""
    xp = namespace(logs)
    shares = logs - xp.max(logs, axis=0)
    xp.exp(shares, out=shares)
    shares /= xp.sum(shares, axis=0)
    return shares


def _solve(costs: Array, best: Array, strength: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    least, most = extremes(r)
    if (
        most > 1
        or least < -precision_of(costs).moderate
        or (least > NEAR_ENTROPY and _is_lopsided(log_prior))
    ):
        return steep_weights(costs, strength, r, log_prior)
    gaps = costs - best
    gaps /= strength
    if most == 0:
        return softmax(-gaps if log_prior is None else log_prior - gaps)
    if log_prior is None and _is_quick_to_sort(gaps, r):
        return _projection_by_sorting(gaps) if r == 1 else _squares_by_sorting(gaps)
    if log_prior is None and is_number(r, 1):
        return _projection(gaps)
    return gentle_weights(gaps, r, log_prior)


def _is_lopsided(log_prior: Array | None) -> bool:
    if log_prior is None:
        return False
    xp = namespace(log_prior)
    return xp.max(xp.max(log_prior, axis=0) - xp.min(log_prior, axis=0)) > LOPSIDED


def _is_quick_to_sort(costs: Array, r: PerProblem) -> bool:
    """PyTorch's sort is ten times slower than NumPy's."""
    is_small = namespace(costs) is NUMPY and len(costs) <= SORTED_UP_TO and costs.size <= SMALL
    return is_small and not varies(r) and r in (0.5, 1)


def _projection(gaps: Array) -> Array:
    """q = 2, where a Newton step is exact once the support stops shrinking (Michelot's method)."""
    xp = namespace(gaps)
    inner = 1 - precision_of(gaps).edge
    xp.clip(gaps, 0.0, 1.0, out=gaps)
    # Each library is quickest with a mask of its own kind.
    inside = xp.less(gaps, inner, out=xp.empty_like(gaps, dtype=bool if xp is NUMPY else None))
    count = _count(inside)
    top = xp.ones_like(gaps[0])
    while True:
        top = xp.minimum(top, (1 + dot(gaps, inside)) / count)  # rounding must not bring an item back
        remaining = _count(xp.less(gaps, top * inner, out=inside))
        if not xp.any(remaining != count):
            break
        count = remaining
    xp.subtract(top, gaps, out=gaps)
    gaps *= inside
    return xp.abs(gaps, out=gaps)  # no negative zeros


def _count(mask: Array) -> Array:
    xp = namespace(mask)
    if xp is NUMPY:
        return xp.sum(mask.view(np.uint8), axis=0, dtype=np.min_scalar_type(len(mask)))
    return xp.sum(mask, axis=0)


def _projection_by_sorting(gaps: Array) -> Array:
    """q = 2. Were the k best items to share the weight, the first would get a top; the least is right."""
    tops = np.sort(gaps, axis=0).cumsum(axis=0)
    tops += 1
    tops /= _ranks(gaps)
    top = tops.min(axis=0)
    return np.where(gaps < top * (1 - precision_of(gaps).edge), top - gaps, 0.0)


def _squares_by_sorting(gaps: Array) -> Array:
    """q = 1.5, where ``a = (top - gaps / 2)**2``, and each size of the support gives a quadratic in top."""
    halves = np.minimum(gaps / 2, 1.0)
    ranked = np.sort(halves, axis=0)
    ranks = _ranks(gaps)
    means = ranked.cumsum(axis=0) / ranks
    tops = means + np.sqrt(means * means + (1 - (ranked * ranked).cumsum(axis=0)) / ranks)
    top = tops.min(axis=0, where=tops > ranked, initial=1.0)
    roots = np.where(halves < top * (1 - precision_of(gaps).edge), top - halves, 0.0)
    weights = roots * roots
    # One Newton step removes the rounding of the running sums.
    return np.maximum(weights + roots * ((1 - weights.sum(axis=0)) / roots.sum(axis=0)), 0.0)


def _ranks(gaps: Array) -> Array:
    ranks = np.arange(1.0, len(gaps) + 1)
    return ranks if gaps.ndim == 1 else ranks[:, None]


def _among(candidates: Array, costs: Array, best: Array, strength: PerProblem, r: PerProblem) -> Array:
    """Pack the ``candidates`` of each problem together, solve, and put their weights back."""
    xp = namespace(costs)
    flat = costs.T.reshape(-1)
    (places,) = xp.nonzero(candidates.T.reshape(-1))
    counts = xp.diff(xp.searchsorted(places, xp.arange(0, len(flat) + 1, len(costs), device=costs.device)))
    filled = xp.arange(int(xp.max(counts)), device=costs.device) < counts[:, None]
    packed = xp.full(filled.shape, xp.inf, dtype=costs.dtype, device=costs.device)
    packed[filled] = flat[places]
    weights = xp.zeros_like(flat)
    columns = items_first(packed) if xp is NUMPY else packed.T
    weights[places] = _solve(columns, best, strength, r, None).T[filled]
    return weights.reshape(costs.T.shape).T
