"""A rough inverse of a penalty's slope, tabulated once and read in constant time."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.elementwise import Elementwise

REACH = 24  # the table covers slopes up to exp(REACH) units from the centre
KNOTS_PER_UNIT = 256  # of log(1 + distance); interpolation is then good to about five digits
SAMPLES = 16_384  # levels at which the slope is evaluated to fill the table
LOG_RANGE = 690.0  # samples come within exp(-LOG_RANGE) of an end, which is near underflow


@dataclass(frozen=True, eq=False)
class InverseSlope:
    """Levels at slopes whose distances from ``centre`` are evenly spaced in ``log(1 + distance / unit)``."""

    centre: float
    unit: float
    levels: Array
    rises: Array  # from each level to the next

    def __call__(self, distances: Array) -> tuple[Array, Array]:
        """The levels at slopes ``centre + unit * distances``, and their derivatives in the distance."""
        stretch = abs(distances)
        stretch += 1
        places = np.log(stretch)
        np.copysign(places, distances, out=places)
        places.clip(-REACH, REACH, out=places)
        places += REACH
        places *= KNOTS_PER_UNIT
        knots = np.floor(places)
        places -= knots
        indices = knots.astype(np.intp)
        rises = self.rises.take(indices, mode="clip")
        places *= rises
        places += self.levels.take(indices, mode="clip", out=knots)
        rises /= stretch
        rises *= KNOTS_PER_UNIT
        return places, rises


def inverse_slope(penalty: Elementwise, typical_level: float) -> InverseSlope:
    """The table that is finest near ``typical_level``. Levels within a factor of 2 share one."""
    return _tabulate(penalty, math.frexp(typical_level)[1])


@lru_cache(maxsize=32)
def _tabulate(penalty: Elementwise, binary_exponent: int) -> InverseSlope:
    low, high = penalty.interval
    size = min(math.ldexp(0.75, binary_exponent), (high - low) / 2)
    before, centre, after = penalty.slope(low + size * np.array([0.5, 1.0, 1.5]))
    unit = after - before

    limit = math.asinh(LOG_RANGE)
    ratios = np.exp(np.sinh(np.linspace(-limit, limit, SAMPLES)))
    # From low, the samples grow geometrically; they approach a finite high in the same way.
    odds = ratios * (size / (1 - size / (high - low)))
    samples = np.clip(low + odds / (1 + odds / (high - low)), low, high)
    distances = (penalty.slope(samples) - centre) / unit
    places = np.copysign(np.log1p(abs(distances)), distances)
    usable = np.isfinite(places) & np.isfinite(samples)

    knots = np.linspace(-REACH, REACH, 2 * REACH * KNOTS_PER_UNIT + 1)
    if usable.any():
        levels = np.interp(knots, np.maximum.accumulate(places[usable]), samples[usable], left=low)
    else:
        levels = np.full_like(knots, np.nan)
    return InverseSlope(centre=centre, unit=unit, levels=levels, rises=np.diff(levels, append=levels[-1]))
