"""The weights on the simplex for q = 2 and q = 1.5, which are polynomials of the gaps."""

from functools import partial

import numpy as np

from upcvx.base.arrays import NUMPY, PerProblem, dot, namespace, varies
from upcvx.base.inputs import Array
from upcvx.penalties.power.iteration import (
    FLOAT64,
    Step,
    converge,
    in_float32,
    precision_of,
    rough_start,
    starts_in_float32,
)

SMALL = 4096  # entries, up to which the number of calls sets the time, so that a sort is quickest
SORTED_UP_TO = 256  # items; a longer running sum would round too often


def is_polynomial(r: PerProblem) -> bool:
    return not varies(r) and r in (0.5, 1)


def is_quick_to_sort(gaps: Array) -> bool:
    """PyTorch's sort takes ten times as long as NumPy's."""
    return isinstance(gaps, np.ndarray) and len(gaps) <= SORTED_UP_TO and gaps.size <= SMALL


def projection(gaps: Array) -> Array:
    """q = 2, where a Newton step is exact once the support stops shrinking (Michelot's method)."""
    if is_quick_to_sort(gaps):
        return _projection_by_sorting(gaps)
    xp = namespace(gaps)
    xp.clip(gaps, 0.0, 1.0, out=gaps)
    inner = 1 - precision_of(gaps).edge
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
    gaps *= inside  # a mask multiplies several times as quickly as it selects
    return xp.abs(gaps, out=gaps)  # no negative zeros


def squares(gaps: Array) -> Array:
    """q = 1.5, where ``a = (top - gaps / 2)**2``: Newton's method on the norm of those roots."""
    gaps /= 2
    if is_quick_to_sort(gaps):
        return _squares_by_sorting(gaps)
    top = rough_start(partial(_norm_step, in_float32(gaps)), 1.0) if starts_in_float32(gaps, 0.5) else 1.0
    return converge(partial(_norm_step, gaps), top, precision_of(gaps).fine).weights()


def _norm_step(halves: Array, top: PerProblem) -> Step:
    xp = namespace(halves)
    roots = top - halves
    xp.clip(roots, 0.0, 1.0, out=roots)
    total = dot(roots, roots)
    change = (xp.sqrt(total) - total) / xp.sum(roots, axis=0)

    def weights() -> Array:
        moved = roots + 2 * change
        moved *= roots
        moved *= roots > xp.maximum(-2 * change, precision_of(roots).edge * top)
        return xp.abs(moved, out=moved)  # no negative zeros

    return Step(top + change, change / top, weights)


def _count(mask: Array) -> Array:
    xp = namespace(mask)
    if xp is NUMPY:
        return xp.sum(mask.view(np.uint8), axis=0, dtype=np.min_scalar_type(len(mask)))
    return xp.sum(mask, axis=0)


def _projection_by_sorting(gaps: Array) -> Array:
    """Were the k best items to share the weight, the first would get a top; the least is right."""
    tops = np.add.accumulate(np.sort(gaps, axis=0))
    tops += 1
    tops /= _ranks(gaps)
    top = np.minimum.reduce(tops)
    return np.where(gaps < top * (1 - FLOAT64.edge), top - gaps, 0.0)


def _squares_by_sorting(halves: Array) -> Array:
    """Each size of the support gives a quadratic in top."""
    halves = np.minimum(halves, 1.0)
    ranked = np.sort(halves, axis=0)
    ranks = _ranks(halves)
    means = ranked.cumsum(axis=0) / ranks
    tops = means + np.sqrt(means * means + (1 - (ranked * ranked).cumsum(axis=0)) / ranks)
    top = tops.min(axis=0, where=tops > ranked, initial=1.0)
    roots = np.where(halves < top * (1 - FLOAT64.edge), top - halves, 0.0)
    weights = roots * roots
    # One Newton step removes the rounding of the running sums.
    return np.maximum(weights + roots * ((1 - weights.sum(axis=0)) / roots.sum(axis=0)), 0.0)


def _ranks(gaps: Array) -> Array:
    ranks = np.arange(1.0, len(gaps) + 1)
    return ranks if gaps.ndim == 1 else ranks[:, None]
