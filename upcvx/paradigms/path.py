"""The weights, or any result, as lam and q vary."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.batch import Batch, chunks, items_first
from upcvx.base.convexity import classify
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, Names, check_losses, item_names, number, vector
from upcvx.base.jobs import spread
from upcvx.base.results import Result, Table
from upcvx.paradigms.sparsity import entry_point
from upcvx.paradigms.unified import Unified
from upcvx.penalties.power.simplex import simplex_weights

Outcome = TypeVar("Outcome")

MAX_PATH_ITEMS = 10_000  # each breakpoint takes a pass over the items
MAX_PATH_ENTRIES = 120_000_000  # 1 GB, and room for the default path of that many items
PATH_POINTS = 100  # of the default path, besides its breakpoints
LARGEST_LOG = 700  # of a curvature that stays in the range of floats


@dataclass(frozen=True, eq=False)
class WeightPath(Result):
    """``weights[j]`` are the weights at ``lams[j]``.

    ``breakpoints`` are the exact lam at which further items gain weight; only q > 1 has any.
    """

    q: float
    lams: Array
    weights: Array
    breakpoints: Array
    names: Names | None

    def table(self) -> Table:
        header = ["lam", *(self.names or range(self.weights.shape[1]))]
        rows = list(np.column_stack([self.lams, self.weights]))
        return Table(f"Weight path at q={self.q:g}", header, rows)


def _checked(losses: Batch, q: float) -> tuple[Array, float, float]:
    """The losses, q, and the sign of lam in the convex cell of q."""
    values = vector(losses)
    q = number(q, "q")
    check_losses(values)
    if q in (0, 1):
        raise InputError(
            f"At q={q:g} the weights do not depend on lam. Use Entropy or LogBarrier for the limit."
        )
    return values, q, -1.0 if 0 < q < 1 else 1.0


def lam_for_effective_size(losses: Batch, size: float, q: float = 2.0) -> float:
    """The lam at which the weights count as ``size`` items: ``1 / sum(a**2) == size``.

    ``size`` runs from the number of items that tie for the smallest loss (at lam = 0) up to, but
    not including, the number present.

    >>> round(lam_for_effective_size([1, 2, 4], size=1.6, q=2), 9)
    1.0
    """
    from scipy.optimize import brentq

    values, q, sign = _checked(losses, q)
    values = values[values < np.inf]
    size = number(size, "size")
    fewest = int((values == values.min()).sum())
    if size == fewest:
        return 0.0
    if fewest == len(values):
        raise InputError(f"The losses are all equal, so every lam gives the size {fewest}, and not {size:g}.")
    if not fewest < size < len(values):
        raise InputError(
            f"size must lie in [{fewest}, {len(values)}) for these losses, got {size:g}: at least {fewest}, "
            f"the number of items with the least loss, and below {len(values)}, the number present."
        )

    def surplus(log_lam: float) -> float:
        return float(1 / (Unified(sign * math.exp(log_lam), q).weights(values) ** 2).sum() - size)

    limit = LARGEST_LOG - abs(math.log(abs(q * (q - 1))))
    if surplus(-limit) > 0 or surplus(limit) < 0:
        raise InputError(f"The lam for size={size:g} at q={q:g} is beyond the range of floats.")
    return sign * math.exp(brentq(surplus, -limit, limit, xtol=1e-14, maxiter=500))


def weight_path(losses: Batch, q: float, lams: ArrayLike | None = None) -> WeightPath:
    """The weights of `Unified` at each of ``lams``.

    The default runs from nearly all weight on the best item to nearly equal weights, and passes
    through every breakpoint. A path takes up to 10,000 items, and holds up to 120 million weights.

    >>> weight_path([1, 2, 4], q=2).breakpoints
    array([0.5, 2.5])
    """
    values, q, sign = _checked(losses, q)
    if len(values) > MAX_PATH_ITEMS:
        raise InputError(f"A weight path takes up to {MAX_PATH_ITEMS:,} items, got {len(values):,}.")
    breakpoints = _breakpoints(values, q)
    lams = sign * _default_sizes(values, q, breakpoints) if lams is None else vector(lams, "lams")
    if len(lams) * len(values) > MAX_PATH_ENTRIES:
        raise InputError(
            f"The path would hold {len(lams) * len(values):,} weights; the limit is {MAX_PATH_ENTRIES:,}."
        )
    curvatures = _curvatures(lams, q)
    weights = np.empty((len(lams), len(values)))
    with np.errstate(all="ignore"):
        for rows in chunks(*weights.shape):
            costs = items_first(np.broadcast_to(values, weights[rows].shape))
            weights[rows] = simplex_weights(costs, curvatures[rows], q).T
    return WeightPath(q=q, lams=lams, weights=weights, breakpoints=breakpoints, names=item_names(losses))


def _breakpoints(losses: Array, q: float) -> Array:
    if q < 1:
        return np.empty(0)
    ranked = np.sort(losses)
    entries = np.unique([entry_point(ranked, k + 1, q) for k in range(len(ranked))])
    return entries[(entries > 0) & (entries < np.inf)]


def _curvatures(lams: Array, q: float) -> Array:
    """``lam * q * (q - 1)``. If `Unified` refuses any of ``lams``, it refuses one of the extreme ones."""
    nearest_zero = np.where(lams == 0, np.inf, abs(lams)).argmin()
    for lam in (lams.min(), lams.max(), lams[nearest_zero]):
        Unified(lam, q)
    return lams * q * (q - 1)


def _default_sizes(losses: Array, q: float, breakpoints: Array) -> Array:
    fewest = np.count_nonzero(losses == losses.min())
    most = np.count_nonzero(losses < np.inf)
    if fewest == most:
        return np.geomspace(0.1, 10, PATH_POINTS)
    nearly_hard = abs(lam_for_effective_size(losses, fewest + 0.02, q))
    nearly_equal = abs(lam_for_effective_size(losses, most - 0.002 * (most - fewest), q))
    ends = [nearly_hard, nearly_equal, *breakpoints[:1] / 2, *breakpoints[-1:] * 2]
    return np.union1d(np.geomspace(min(ends), max(ends), PATH_POINTS), breakpoints)


def sweep(
    function: Callable[[Unified], Outcome], lams: ArrayLike, qs: ArrayLike, *, n_jobs: int | None = None
) -> dict[tuple[float, float], Outcome]:
    """``function(Unified(lam, q))`` for each convex pair of the grid, on ``n_jobs`` joblib workers.

    >>> sweep(lambda paradigm: paradigm.explain().cell, lams=[-1, 1], qs=[0.5, 2])
    {(-1.0, 0.5): 'ED', (1.0, 2.0): 'NR'}
    """
    pairs = [
        (lam, q)
        for lam in vector(lams, "lams").tolist()
        for q in vector(qs, "qs").tolist()
        if classify(lam, q).convex
    ]
    return dict(zip(pairs, spread(function, [(Unified(*pair),) for pair in pairs], n_jobs), strict=True))
