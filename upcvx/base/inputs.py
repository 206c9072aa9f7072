"""Checks that turn what users pass into arrays and numbers."""

import math
import numbers
import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from upcvx.base.containers import (
    are_distinct,
    are_same,
    as_tuple,
    axes_of,
    find,
    first_labels,
    is_nested,
    is_sparse,
    listed,
)
from upcvx.base.errors import InputError, unknown
from upcvx.base.frames import Labels, bare, is_instance, without_na

Array: TypeAlias = NDArray[Any]
Names: TypeAlias = tuple[Hashable, ...]

EPS = float(np.finfo(float).eps)
LARGEST = float(np.finfo(float).max)
SMALLEST_NORMAL = float(np.finfo(float).tiny)
MAX_ITEMS = 20_000_000


def number(value: Any, name: str, *, above: float = -math.inf) -> float:
    """``value`` as a finite float greater than ``above``."""
    if getattr(value, "requires_grad", False):
        raise InputError(
            f"{name} is a tensor that needs a gradient, which it would lose here. To train lam, q or a "
            f"temperature, use upcvx.torch.unified_weights or WeightLayer(learn=...); or pass {name}.item()."
        )
    if getattr(value, "shape", None) == ():  # what a reduction of an array or a tensor may return
        value = value.item()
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


def is_lazy(values: object) -> bool:
    return is_instance(values, "dask.array", "Array")


def floats(values: Any, name: str) -> Array:
    """A float32 or float64 array. The keys of a mapping run along the last axis.

    Labelled entries of a list or a mapping are put in the order of the first of them.
    """
    if type(values) is np.ndarray and values.dtype.char in "df":
        return values
    if type(values) is float:
        return np.array(values)
    if isinstance(values, Mapping):
        return np.moveaxis(floats(list(values.values()), name), 0, -1)
    if is_instance(values, "numpy.ma", "MaskedArray") and values.mask.any():
        raise InputError(f"{name} has masked entries. Fill them; +inf marks an absent item.")
    if is_sparse(values):
        raise InputError(f"{name} cannot be sparse. Pass it as an array, with toarray().")
    entries = _in_one_order(values, name) if is_nested(values) else bare(values)
    try:
        array = np.asarray(entries)
    except ValueError:
        raise InputError(f"{name} is ragged: its rows differ in length.") from None
    except (RuntimeError, TypeError) as error:
        if "torch" not in sys.modules:
            raise
        raise InputError(
            f"{name} cannot be read as an array ({error}). Pass tensor.detach().cpu().double(). Gradients "
            "reach only the losses, the paradigm's parameters and the prior= of a upcvx.torch.WeightLayer."
        ) from None
    if array.dtype.char in "df":
        return array
    if array.dtype.kind not in "biufO":
        kind = "text" if array.dtype.kind in "US" else array.dtype
        raise InputError(f"{name} must hold real numbers, got {kind}.")
    try:
        return (without_na(array) if array.dtype.kind == "O" else array).astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold real numbers: {error}.") from None


def _in_one_order(entries: Sequence[object], name: str) -> list[Array]:
    """The entries as arrays, each axis in the order of the first entry that labels it."""
    arrays = [floats(entry, name) for entry in entries]
    axes = [axes_of(entry) for entry in entries]
    for axis, first in enumerate(first_labels(axes)):
        own = [labels[axis] for labels in axes]
        has_bare_entry = any(labels is None for labels in own)
        for index, labels in enumerate(own):
            if first is None or labels is None or are_same(labels, first):
                continue
            order = _permutation(first, labels, name)
            if has_bare_entry:
                raise InputError(f"The labelled entries of {name} differ in order, so label all of them.")
            arrays[index] = arrays[index].take(order, axis)
    return arrays


def _permutation(first: Labels, other: Labels, name: str) -> Array:
    """Where each of the ``first`` labels stands among the ``other``."""
    if not (are_distinct(first) and are_distinct(other)):
        raise InputError(f"The entries of {name} cannot be aligned, because their labels repeat.")
    order = find(first, other)
    if len(first) != len(other) or (order < 0).any():
        shared = set(first) & set(other)
        odd = listed(label for label in (*first, *other) if label not in shared)
        raise InputError(f"The entries of {name} differ in their labels: only some have {odd}.")
    return order


def item_names(values: object) -> Names | None:
    """The labels along the last axis, if there are any."""
    axes = axes_of(values)
    return None if not axes or axes[-1] is None else distinct(axes[-1])


def distinct(names: Sequence[Hashable]) -> Names:
    """``names`` as a tuple, if none repeats."""
    check_distinct(names)
    return as_tuple(names)


def check_distinct(names: Labels) -> None:
    if not are_distinct(names):
        ((name, count),) = Counter(names).most_common(1)
        raise InputError(f"Item names must be distinct, but {name!r} appears {count} times.")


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
    lowest = best.min() if best.ndim else best
    highest = best.max() if best.ndim else best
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


def vector(values: object, name: str = "losses") -> Array:
    """A float64 copy of the values of one problem."""
    array = floats(values, name)
    check_shape(array.shape, -1, name)
    if array.ndim != 1:
        raise InputError(f"{name} must be one-dimensional here, got shape {array.shape}.")
    return array.astype(float)
