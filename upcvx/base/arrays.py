"""The array API, so that one kernel serves NumPy arrays and PyTorch tensors. Items run along the first axis.

Kernels also use a few things beyond the standard that both libraries have, such as ``out=``.
"""

import math
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.inputs import Array

PerProblem: TypeAlias = float | Array  # one number for a whole batch, or one for each problem

# NumPy meets the standard, but its functions take a microsecond to reach these, which a small problem feels.
_SHORTCUTS = {
    "sum": np.add.reduce,  # every kernel names its axis
    "min": partial(np.minimum.reduce, axis=None),
    "max": partial(np.maximum.reduce, axis=None),
    "any": partial(np.logical_or.reduce, axis=None),
    "clip": lambda values, low, high, out=None: values.clip(low, high, out),
}
NUMPY = SimpleNamespace(**vars(np) | _SHORTCUTS)
_IN_NUMPY = (np.ndarray, float, np.generic, int)


def namespace(values: PerProblem) -> Any:
    """The functions of the array API for ``values``."""
    if isinstance(values, _IN_NUMPY):
        return NUMPY
    from array_api_compat import array_namespace

    return array_namespace(values)


def varies(values: PerProblem) -> bool:
    """Whether there is one value for each problem."""
    return getattr(values, "ndim", 0) > 0


def is_number(values: PerProblem, number: float) -> bool:
    """Whether ``values`` is this one ``number`` for the whole batch."""
    return not getattr(values, "ndim", 0) and bool(values == number)


def extremes(values: Any) -> tuple[float, float]:
    if not getattr(values, "ndim", 0):
        return values, values
    xp = namespace(values)
    return float(xp.min(values)), float(xp.max(values))


def log(values: Any) -> Any:
    """The logarithm of positive ``values``. A number stays a number, which suits any dtype and device."""
    return namespace(values).log(values) if varies(values) else math.log(values)


def may_be_any(mask: Array) -> bool:
    """False only if no entry is true. A tensor is not asked: that would stall a device or break a graph."""
    return namespace(mask) is not NUMPY or bool(NUMPY.any(mask))


def is_above(values: Any, limits: Any) -> Array:
    """The mask ``values > limits``, in the dtype that the library multiplies by most quickly."""
    xp = namespace(values)
    return values > limits if xp is NUMPY else xp.greater(values, limits, out=xp.empty_like(values))


def dot(first: Array, second: Array) -> Array:
    """The sum of the products over the items."""
    xp = namespace(first)
    return np.einsum("i...,i...->...", first, second) if xp is NUMPY else xp.sum(first * second, axis=0)


def pick(values: Array, index: Any) -> Array:
    """One item's entry from each problem."""
    xp = namespace(values)
    if xp is not NUMPY:
        return xp.take_along_axis(values, index[None], axis=0)[0]
    return values[index] if values.ndim == 1 else values[index, np.arange(values.shape[1])]


def item_at_rank(values: Any, rank: int) -> Array:
    """Where each problem's ``rank``-th smallest value stands, counted from 0, without a full sort."""
    if namespace(values) is NUMPY:
        return np.argpartition(values, rank, axis=0)[rank]
    return values.topk(rank + 1, dim=0, largest=False).indices[rank]
