"""The weights on the simplex for -15 <= q <= 2, found from the level t of the best item.

With r = q - 1, an item's level is ``t * base**(1 / r)``, where ``base = 1 - r * gap / t**r`` and
``gap`` is its cost above the best one, over the strength. The unknown is ``top = t**r``.
"""

from functools import partial

from upcvx.base.arrays import PerProblem, extremes, is_number, is_positive, namespace, varies
from upcvx.base.inputs import Array
from upcvx.penalties.power.iteration import (
    COARSE,
    Step,
    converge,
    in_float32,
    precision_of,
    starts_in_float32,
)

NEAR_ENTROPY = 1 / 16  # |r|, below which rounding a base would cost its power a digit
FLOAT32_FROM = 1e-3  # |r|, below which a base is 1 to nearly all digits of float32


def gentle_weights(gaps: Array, r: PerProblem, log_prior: Array | None) -> Array:
    """Newton's method on ``sum(a)**r = 1``. Each r has the same sign.

    That function of ``top`` is nearly linear, and convex or concave, so the steps approach the root
    from one side.
    """
    xp = namespace(gaps)
    precision = precision_of(gaps)
    least, most = extremes(abs(r))
    top: PerProblem = 1.0
    prior = least_top = None
    if log_prior is not None:  # it is scaled to a largest entry of 1, and the gaps to match
        log_prior = xp.where(gaps < xp.inf, log_prior, -xp.inf)
        largest = xp.max(log_prior, axis=0)
        prior = xp.exp(log_prior - largest)
        gaps = gaps * xp.exp(xp.clip(r * largest, -precision.log_range, precision.log_range))
        top = xp.sum(prior * (gaps == 0), axis=0) ** -r  # as if the best items were alone
        least_top = xp.sum(prior, axis=0) ** -r if extremes(r)[0] > 0 else None  # as if all were tied
    elif least > FLOAT32_FROM and starts_in_float32(gaps, most):
        rough = _Levels(in_float32(gaps), in_float32(r), needs_log1p=False)
        top = xp.astype(converge(partial(_step, rough), top, COARSE).unknown, xp.float64)
    levels = _Levels(gaps, r, needs_log1p=least < NEAR_ENTROPY)
    return converge(partial(_step, levels, prior=prior, least_top=least_top), top, precision.fine).weights()


class _Levels:
    """The levels over that of the best item, as a function of ``top``."""

    def __init__(self, gaps: Array, r: PerProblem, needs_log1p: bool) -> None:
        self.gaps = gaps
        self.r = r
        self.needs_log1p = needs_log1p
        self.has_edge = extremes(r)[0] > 0
        self.floor: PerProblem = 0.0  # keeping the bases off 0 avoids the slow paths of log and exp
        if self.has_edge:
            xp = namespace(r)
            precision = precision_of(gaps)
            floor = xp.maximum(precision.edge * r, xp.exp(-precision.log_range * r))
            self.floor = floor if varies(r) else float(floor)

    def __call__(self, top: PerProblem) -> tuple[Array, Array, Array]:
        """``base``, ``base**(1 / r)`` and ``base**(1 / r - 1)``."""
        xp = namespace(self.gaps)
        bases = self.gaps * (-self.r / top)
        logs = xp.log1p(xp.maximum(bases, self.floor - 1)) if self.needs_log1p else None
        bases += 1
        if is_number(self.r, 0.5):
            xp.clip(bases, 0.0, 1.0, out=bases)
            return bases, bases * bases, bases
        if self.has_edge:
            inside = is_positive(bases - self.floor if self.needs_log1p else bases)
            xp.clip(bases, self.floor, 1.0, out=bases)
        shares = xp.log(bases) if logs is None else logs
        shares *= 1 / self.r
        xp.exp(shares, out=shares)
        if self.has_edge:
            shares *= inside
        return bases, shares, shares / bases


def _step(
    levels: _Levels, top: PerProblem, prior: Array | None = None, least_top: Array | None = None
) -> Step:
    xp = namespace(levels.gaps)
    r = levels.r
    bases, shares, slopes = levels(top)
    if prior is not None:
        shares = shares * prior
        slopes = slopes * prior
    total = xp.sum(shares, axis=0)
    change = (total**-r - top) * total / xp.sum(slopes, axis=0)
    size = change / top

    def weights() -> Array:
        moved = slopes - shares
        moved *= size / r
        moved += shares
        if levels.has_edge:
            moved *= bases > xp.maximum(-size / r, levels.floor)
        moved /= xp.sum(moved, axis=0)
        return moved

    new_top = top + change if least_top is None else xp.maximum(top + change, least_top)
    return Step(new_top, size, weights)
