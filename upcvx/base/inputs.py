"""Checks that turn what users pass into arrays and numbers."""

import math
import numbers
import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from upcvx.base.errors import InputError, unknown

Array: TypeAlias = NDArray[Any]
Names: TypeAlias = tuple[Hashable, ...]

EPS = float(np.finfo(float).eps)
MAX_ITEMS = 20_000_000


def number(value: Any, name: str, *, above: float = -math.inf) -> float:
    """``value`` as a finite float greater than ``above``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, got {value!r}.")
    if float(value) <= above:
        raise InputError(f"{name} must be greater than {above:g}, got {value}.")
    return float(value)


def integer(value: Any, name: str, *, least: int = 1) -> int:
    """``value`` as an int of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    """``value``, if it is one of ``options``."""
    if not isinstance(value, str) or value not in options:
        raise unknown(name, value, options)
    return value


def is_instance(value: object, module: str, *classes: str) -> bool:
    """``isinstance`` for a library that we do not want to import."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


def is_lazy(values: Any) -> bool:
    return is_instance(values, "dask.array", "Array")


def floats(values: Any, name: str) -> Array:
    """A float32 or float64 array. The keys of a mapping run along the last axis."""
    if isinstance(values, Mapping):
        return np.moveaxis(floats(list(values.values()), name), 0, -1)
    if is_instance(values, "numpy.ma", "MaskedArray") and values.mask.any():
        raise InputError(f"{name} has masked entries. Fill them; +inf marks an absent item.")
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} is ragged: its rows differ in length.") from None
    if array.dtype.char in "df":
        return array
    if array.dtype.kind not in "biufO":
        kind = "text" if array.dtype.kind in "US" else array.dtype
        raise InputError(f"{name} must hold real numbers, got {kind}.")
    try:
        return array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold real numbers: {error}.") from None


def item_names(values: Any) -> Names | None:
    """The labels along the last axis of a mapping or a pandas object."""
    if isinstance(values, Mapping):
        return tuple(values)
    if is_instance(values, "pandas", "Series", "DataFrame"):
        return distinct(values.axes[-1])
    return None


def distinct(names: Sequence[Hashable]) -> Names:
    """``names`` as a tuple, if none repeats."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"Item names must be distinct, but {name!r} appears {count} times.")
    return tuple(names)


def check_shape(shape: tuple[int, ...], axis: int, name: str = "losses") -> None:
    """Refuse a scalar, a bad axis, and too few or too many items."""
    if not shape:
        raise InputError(f"{name} must be a sequence with one entry per item, got a scalar.")
    if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise InputError(f"axis={axis!r} is out of range for {name} of shape {shape}.")
    if shape[axis] == 0:
        raise InputError(f"{name} is empty: a problem needs at least one item.")
    if shape[axis] > MAX_ITEMS:
        raise InputError(f"A problem has {shape[axis]:,} items; the limit is {MAX_ITEMS:,}.")


def check_losses(losses: Array, nonnegative_for: object = None) -> None:
    """Refuse values that no weights answer. Items run along the first axis."""
    best = losses.min(axis=0)
    lowest, highest = (best.min(), best.max()) if best.ndim else (best, best)
    if math.isnan(lowest):
        raise InputError("losses contain NaN. Use +inf to mark an absent item.")
    if lowest == -math.inf:
        raise InputError("losses contain -inf. A loss is finite, or +inf for an absent item.")
    if highest == math.inf:
        raise InputError("Every loss of a problem is +inf, so all its items are absent.")
    if nonnegative_for is not None and lowest < 0:
        raise InputError(
            f"{nonnegative_for} needs losses >= 0, got the negative loss {lowest:g}. "
            "Unified takes losses of any sign."
        )


def vector(values: Any, name: str = "losses") -> Array:
    """A float64 copy of the values of one problem."""
    array = floats(values, name)
    check_shape(array.shape, -1, name)
    if array.ndim != 1:
        raise InputError(f"{name} must be one-dimensional here, got shape {array.shape}.")
    return array.astype(float)
