"""Run a kernel over any batch of problems, and hand the result back in the caller's kind.

Kernels take float64 arrays with the items along the first axis: shape ``(n,)`` for one problem
and ``(n, problems)`` for several. A number per problem then broadcasts as it is.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.errors import InputError
from upcvx.base.frames import is_index, is_pandas, own_axes, pandas_of
from upcvx.base.inputs import Array, check_shape, floats, is_lazy
from upcvx.base.labels import Axis, labels_of


class HasShape(Protocol):
    """An array, a pandas object, a Dask array or a tensor."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


class HasGradient(HasShape, Protocol):
    """A tensor."""

    requires_grad: bool


Batch: TypeAlias = ArrayLike | Mapping[Any, Any] | HasShape
Shaped = TypeVar("Shaped", bound=HasShape)
Tensor = TypeVar("Tensor", bound=HasGradient)
SameKind: TypeAlias = Any  # as was given; where an axis may go, no union could tell a type checker which

LONG_ROW = 128  # items, from which a loop along each row costs less than transposing the batch twice
# A kernel's temporaries then stay in the processor's cache, where a power of 2 would make its rows collide.
CHUNK_ENTRIES = 65_000


def chunks(problems: int, width: int, entries: int = CHUNK_ENTRIES) -> Iterator[slice]:
    """Slices that cut ``problems`` rows of ``width`` into pieces of about ``entries``."""
    step = max(1, entries // width)
    return (slice(start, start + step) for start in range(0, problems, step))


def items_first(rows: Array) -> Array:
    """``rows.T`` in float64, with its longer axis contiguous, where NumPy's loops are quickest."""
    return np.asarray(rows.T, dtype=float, order="C" if len(rows) > rows.shape[1] else "F")


def apply(
    kernel: Callable[..., Any],
    values: Batch,
    axis: int,
    *others: Array,
    reduces: bool = False,
    name: str = "losses",
) -> SameKind:
    """Apply ``kernel`` along ``axis``. It gives a number per item, or per problem if it ``reduces``.

    The ``others`` have the shape of ``values``, or size 1 along ``axis``, and are cut up with it.
    """
    if is_lazy(values) and not others:
        return _lazily(partial(apply, kernel, axis=axis, reduces=reduces, name=name), values, axis, reduces)
    array = floats(values, name)
    check_shape(array.shape, axis, name)
    with np.errstate(all="ignore"):  # kernels rely on IEEE rules for 0 and inf
        if array.ndim == 1:
            result = kernel(*(each.astype(float, copy=False) for each in (array, *others)))
            result = np.asarray(result, dtype=array.dtype)[()]
        else:
            result = _in_chunks(kernel, [array, *others], axis, reduces)
    return _labelled_like(values, result, axis, reduces)


def alongside(losses: Batch, axis: int, values: Batch, name: str) -> Array:
    """``values`` in the shape of ``losses`` and the order of their labels. One axis alone is the items'."""
    shape = floats(losses, "losses").shape
    check_shape(shape, axis)
    array = floats(values, name)
    mismatch = InputError(f"{name} has shape {array.shape}, but the losses have {shape}.")
    if array.ndim > len(shape):
        raise mismatch
    item_axis = axis % len(shape) - len(shape)  # axes are counted from the last, as in broadcasting
    for own_axis in range(-array.ndim, 0):
        target = item_axis if array.ndim == 1 else own_axis
        kind = "item" if target == item_axis else "problem"
        order = Axis(kind, shape[target], labels_of(losses, target)).order(labels_of(values, own_axis), name)
        if order is not None:
            array = array.take(order, axis=own_axis)
    if array.ndim == 1:
        array = array.reshape(-1, *[1] * (-1 - item_axis))
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise mismatch from None


def _in_chunks(kernel: Callable[..., Any], arrays: list[Array], axis: int, reduces: bool) -> Array:
    shape = arrays[0].swapaxes(axis, -1).shape
    tables = [array.swapaxes(axis, -1).reshape(-1, array.shape[axis]) for array in arrays]
    result = np.empty(len(tables[0]) if reduces else tables[0].shape, dtype=arrays[0].dtype)
    for rows in chunks(*tables[0].shape):
        result[rows] = kernel(*(_as_columns(table[rows]) for table in tables)).T
    if reduces:
        return result.reshape(*shape[:-1], 1).swapaxes(axis, -1).squeeze(axis)
    return result.reshape(shape).swapaxes(axis, -1)


def _as_columns(rows: Array) -> Array:
    return items_first(rows) if rows.shape[1] < LONG_ROW else rows.T.astype(float, copy=False)


def _lazily(function: Callable[[Array], Any], values: Any, axis: int, reduces: bool) -> Any:
    check_shape(values.shape, axis)
    axis %= values.ndim
    if np.isnan(values.shape[axis]) and values.numblocks[axis] > 1:  # chunks of unknown size cannot be joined
        values = values.copy().compute_chunk_sizes()
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    meta = np.empty((0,) * (values.ndim - reduces), dtype)
    dropped = [axis] if reduces else []
    return values.rechunk({axis: -1}).map_blocks(function, drop_axis=dropped, meta=meta)


def _labelled_like(values: Any, result: Any, axis: int, reduces: bool) -> Any:
    if isinstance(values, np.ndarray | list) or result.ndim == 0:
        return result
    if isinstance(values, Mapping):
        return _keyed_like(values, result, axis, reduces)
    if not is_pandas(values):
        return result
    kept = [labels for at, labels in enumerate(own_axes(values)) if not reduces or at != axis % values.ndim]
    return pandas_of(result, *kept, name=values.name if values.ndim == 1 else None)


def _keyed_like(values: Mapping[Any, Batch], result: Array, axis: int, reduces: bool) -> SameKind:
    """A mapping's keys run along the last axis. Entries that had labels get them back."""
    labels = labels_of(values, 0) if result.ndim + reduces == 2 else None

    def entry(array: Array) -> SameKind:
        if labels is None:
            return array
        if is_index(labels):
            return pandas_of(array, labels)
        return dict(zip(labels, array.tolist(), strict=True))

    if reduces:
        return entry(result) if axis in (-1, result.ndim) else result
    if result.ndim == 1:
        return dict(zip(values, result.tolist(), strict=True))
    return dict(zip(values, map(entry, np.moveaxis(result, -1, 0)), strict=True))
