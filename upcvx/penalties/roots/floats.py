"""Bisection in the order of the floats, which ends within 64 steps at any scale."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.inputs import Array

BITS = 64


def _rank(values: ArrayLike) -> Array:
    """Integers in the order of the floats, one apart for neighbours."""
    floats = np.asarray(values, dtype=float)
    sizes = np.abs(floats).view(np.int64)
    return np.where(floats < 0, -sizes, sizes)


def halfway(low: ArrayLike, high: ArrayLike) -> Array:
    """The float with as many floats between it and ``low`` as ``high``; ``low`` for neighbours."""
    first = _rank(low)
    last = _rank(high)
    middle = (first & last) + ((first ^ last) >> 1)  # their mean, rounded down, without overflow
    return np.copysign(np.abs(middle).view(float), middle)


def last_where(holds: Callable[[Array], Array], low: ArrayLike, high: ArrayLike) -> Array:
    """The last float at which a condition ``holds``, or else ``low``. Once it fails, it keeps failing."""
    low = np.where(holds(np.asarray(high)), high, low)
    for _ in range(BITS):
        middle = halfway(low, high)
        if (middle == low).all():
            break
        held = holds(middle)
        low = np.where(held, middle, low)
        high = np.where(held, high, middle)
    return low
