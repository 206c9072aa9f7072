"""The weights on the simplex for -15 <= q <= 2, found from the level t of the best item.

With r = q - 1, an item's level is ``t * base**(1 / r)``, where ``base = 1 - r * gap / t**r`` and
``gap`` is its cost above the best one, over the strength. The unknown is ``top = t**r``.
"""

import math
from dataclasses import dataclass
from typing import Any

from upcvx.base.arrays import PerProblem, extremes, is_above, is_number, namespace, varies
from upcvx.base.inputs import Array
from upcvx.penalties.power.iteration import (
    Step,
    converge,
    in_float32,
    precision_of,
    rough_start,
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
    has_edge = extremes(r)[0] > 0
    top: PerProblem = 1.0
    prior = least_top = None
    if log_prior is not None:  # it is scaled to a largest entry of 1, and the gaps to match
        log_prior = xp.where(gaps < xp.inf, log_prior, -xp.inf)
        largest = xp.max(log_prior, axis=0)
        prior = xp.exp(log_prior - largest)
        gaps = gaps * xp.exp(xp.clip(r * largest, -precision.log_range, precision.log_range))
        top = xp.sum(prior * (gaps == 0), axis=0) ** -r  # as if the best items were alone
        least_top = xp.sum(prior, axis=0) ** -r if has_edge else None  # as if all were tied
    elif starts_in_float32(gaps, most) and least > FLOAT32_FROM:
        top = rough_start(_Newton(in_float32(gaps), in_float32(r), has_edge, needs_log1p=False).step, top)
    newton = _Newton(gaps, r, has_edge, least < NEAR_ENTROPY, prior, least_top)
    return converge(newton.step, top, precision.fine).weights()


@dataclass
class _Newton:
    gaps: Array
    r: PerProblem
    has_edge: bool  # whether r > 0, so that a base can reach 0
    needs_log1p: bool
    prior: Array | None = None
    least_top: Array | None = None

    def __post_init__(self) -> None:
        self.xp = namespace(self.gaps)
        self.is_square = is_number(self.r, 0.5)
        self.floor: Any = 0.0  # keeping the bases off 0 avoids the slow paths of log and exp
        if self.has_edge:
            edge, _, log_range, _ = precision_of(self.gaps)
            larger = self.xp.maximum if varies(self.r) else max
            self.floor = larger(edge * self.r, math.e ** (-log_range * self.r))

    def step(self, top: PerProblem) -> Step:
        xp = self.xp
        r = self.r
        shares, slopes = self._relative_levels(self.gaps * (-r / top))
        if self.prior is not None:
            shares = shares * self.prior
            slopes = slopes * self.prior
        total = xp.sum(shares, axis=0)
        stiffness = total / xp.sum(slopes, axis=0)
        change = (total**-r - top) * stiffness
        size = change / top

        def weights() -> Array:
            moved = slopes - shares
            moved *= size / r
            moved += shares
            if self.has_edge:
                xp.clip(moved, 0.0, xp.inf, out=moved)
            moved /= xp.sum(moved, axis=0)
            return moved

        if self.least_top is not None:
            return Step(xp.maximum(top + change, self.least_top), size, weights)
        if self.prior is not None:  # a best item of tiny prior has a noisy level, but as tiny a weight
            return Step(top + change, size / xp.sqrt(stiffness), weights)
        return Step(top + change, size, weights)

    def _relative_levels(self, drops: Array) -> tuple[Array, Array]:
        """``base**(1 / r)`` and ``base**(1 / r - 1)``, for ``base = 1 + drop``. It overwrites ``drops``."""
        xp = self.xp
        logs = xp.log1p(xp.maximum(drops, self.floor - 1)) if self.needs_log1p else None
        bases = drops
        bases += 1
        if self.is_square:
            bases *= is_above(xp.clip(bases, 0.0, 1.0, out=bases), self.floor)
            return bases * bases, bases
        if self.has_edge:
            inside = is_above(bases, self.floor)
            xp.maximum(bases, self.floor, out=bases)
        shares = xp.log(bases) if logs is None else logs
        shares *= 1 / self.r
        xp.exp(shares, out=shares)
        if self.has_edge:
            shares *= inside  # a mask multiplies several times as quickly as it selects
        return shares, shares / bases
