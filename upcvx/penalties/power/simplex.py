"""The power family's weights on the plain simplex, for NumPy arrays and for tensors.

With a prior w (1 by default), levels x = a / w, strength m and r = q - 1, the optimum has
``c + m * x**r / r`` equal across the positive weights. One level therefore fixes all others,
and a scalar Newton iteration finds it. Items run along the first axis.
"""

import math
from typing import Any

from upcvx.base.arrays import NUMPY, PerProblem, extremes, namespace, varies
from upcvx.base.batch import items_first
from upcvx.base.inputs import Array
from upcvx.penalties.power.gentle import NEAR_ENTROPY, gentle_weights
from upcvx.penalties.power.iteration import precision_of
from upcvx.penalties.power.polynomial import is_polynomial, is_quick_to_sort, projection, squares
from upcvx.penalties.power.steep import steep_weights

WIDE = 32  # items, from which it can pay to set aside those that cannot get weight
# It does pay if at most this share of them remains.
FEW = 1 / 2  # beside NumPy's logarithms
FEW_FOR_POLYNOMIAL = 1 / 4
FEW_FOR_TENSOR = 1 / 32  # PyTorch gathers and scatters slowly, and on one thread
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
    is_wide = len(costs) >= WIDE and not (is_polynomial(r) and is_quick_to_sort(costs))
    if is_wide and log_prior is None and extremes(r)[0] > 0:
        candidates = costs <= best + strength / r * (1 + precision_of(costs).edge)  # no weight exceeds 1
        share = FEW_FOR_POLYNOMIAL if is_polynomial(r) else FEW
        share = share if xp is NUMPY else FEW_FOR_TENSOR
        if xp.count_nonzero(candidates) < share * math.prod(costs.shape):
            return _among(candidates, costs, best, strength, r)
    return _solve(costs, best, strength, r, log_prior)


def _solve(costs: Array, best: Array, strength: PerProblem, r: PerProblem, log_prior: Array | None) -> Array:
    least, most = extremes(r)
    is_moderate = -precision_of(costs).moderate <= least and most <= 1
    if not is_moderate or (least > NEAR_ENTROPY and _is_lopsided(log_prior)):
        return steep_weights(costs, strength, r, log_prior)
    gaps = costs - best
    if most == 0:
        gaps /= -strength
        return _softmax(gaps, log_prior)
    gaps /= strength
    if log_prior is None and is_polynomial(r):
        return projection(gaps) if least == 1 else squares(gaps)
    return gentle_weights(gaps, r, log_prior)


def _softmax(logs: Array, log_prior: Array | None) -> Array:
    """It overwrites ``logs``, of which the largest is 0."""
    xp = namespace(logs)
    if log_prior is not None:
        logs += log_prior
        logs -= xp.max(logs, axis=0)
    shares = xp.exp(logs, out=logs)
    shares /= xp.sum(shares, axis=0)
    return shares


def _is_lopsided(log_prior: Array | None) -> bool:
    if log_prior is None:
        return False
    xp = namespace(log_prior)
    return xp.max(xp.max(log_prior, axis=0) - xp.min(log_prior, axis=0)) > LOPSIDED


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
