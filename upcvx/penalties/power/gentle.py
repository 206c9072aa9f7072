"""The weights on the simplex for -15 <= q <= 2, found from the level t of the best item.

With r = q - 1, an item's level is ``t * base**(1 / r)``, where ``base = 1 - r * gap / t**r`` and
``gap`` is its cost above the best one, over the strength. The unknown is ``top = t**r``.
"""

import math
from functools import partial

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.power.iteration import (
    COARSE,
    EDGE,
    FINE,
    MODERATE,
    WARM_START_FROM,
    WARM_START_UP_TO,
    Step,
    converge,
)
from upcvx.penalties.separable import PerProblem

LOG_RANGE = {4: 80, 8: 690}  # by the bytes of a float: exp of these stays a normal number
FLOAT32_FROM = 1e-3  # |r|, below which a base is 1 to nearly all digits of float32


def gentle_weights(gaps: Array, r: float, log_prior: Array | None) -> Array:
    """Newton's method on ``sum(a)**r = 1``.

    That function of ``top`` is nearly linear, and convex or concave, so the steps approach the root
    from one side.
    """
    if log_prior is not None:
        return _with_prior(gaps, r, log_prior)
    top: PerProblem = 1.0
    if gaps.size >= WARM_START_FROM and FLOAT32_FROM < abs(r) <= WARM_START_UP_TO:
        top = converge(partial(_step, gaps.astype(np.float32), r), top, COARSE).unknown.astype(float)
    return converge(partial(_step, gaps, r), top, FINE).weights()


def _with_prior(gaps: Array, r: float, log_prior: Array) -> Array:
    """The prior is scaled to a largest entry of 1, and the gaps to match."""
    log_prior = np.where(gaps < np.inf, log_prior, -np.inf)
    largest = log_prior.max(axis=0)
    prior = np.exp(log_prior - largest)
    log_range = LOG_RANGE[gaps.itemsize]
    gaps = gaps * np.exp(np.clip(r * largest, -log_range, log_range))
    best_alone = (prior * (gaps == 0)).sum(axis=0) ** -r
    all_tied = prior.sum(axis=0) ** -r if r > 0 else None
    return converge(partial(_step, gaps, r, prior=prior, least_top=all_tied), best_alone, FINE).weights()


def _step(
    gaps: Array, r: float, top: PerProblem, prior: Array | None = None, least_top: Array | None = None
) -> Step:
    # Keeping the bases off 0 avoids the slow paths of log and exp.
    floor = max(EDGE * r, math.exp(-LOG_RANGE[gaps.itemsize] * r)) if r > 0 else 0.0
    bases, shares, slopes = _relative_levels(gaps * (-r / top), r, floor)
    if prior is not None:
        shares = shares * prior
        slopes = slopes * prior
    total = np.add.reduce(shares)
    change = (total**-r - top) * total / np.add.reduce(slopes)
    size = change / top

    def weights() -> Array:
        moved = slopes - shares
        moved *= size / r
        moved += shares
        if r > 0:
            moved *= bases > np.maximum(floor, -size / r)
        moved /= np.add.reduce(moved)
        return moved

    new_top = top + change if least_top is None else np.maximum(top + change, least_top)
    return Step(new_top, size, weights)


def _relative_levels(drops: Array, r: float, floor: float) -> tuple[Array, Array, Array]:
    """``base = 1 + drop``, ``base**(1 / r)`` and ``base**(1 / r - 1)``. It overwrites ``drops``."""
    needs_log1p = abs(r) < 1 / MODERATE and drops.dtype == np.float64
    logs = np.log1p(np.maximum(drops, floor - 1)) if needs_log1p else None
    bases = np.add(drops, 1, out=drops)
    if r == 0.5:
        bases.clip(0.0, 1.0, out=bases)
        return bases, bases * bases, bases
    if r > 0:
        inside = bases > floor
        np.maximum(bases, floor, out=bases)
    shares = np.log(bases) if logs is None else logs
    shares *= 1 / r
    np.exp(shares, out=shares)
    if r > 0:
        shares *= inside  # a mask multiplies several times as quickly as it selects
    return bases, shares, shares / bases
