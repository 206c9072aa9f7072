"""What labels a container carries, and where some labels stand among others."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from itertools import islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upcvx.base.frames import Labels, in_levels_of, is_index, is_instance, is_pandas, opened, own_axes

SHOWN_LABELS = 6  # in a message
UNLABELLED = (np.ndarray, float, int, type(None))  # the commonest inputs, which need no closer look
_BARE = frozenset({list, tuple, np.ndarray})


def is_sparse(values: object) -> bool:
    return is_instance(values, "scipy.sparse", "sparray", "spmatrix")


def depth(values: Any) -> int:
    """The number of axes, judged by the first entry at each level."""
    if isinstance(values, UNLABELLED):
        return getattr(values, "ndim", 0)
    if isinstance(values, Mapping):
        return 1 + depth(next(iter(values.values()), None))
    if isinstance(values, list | tuple | range):
        return 1 + depth(next(iter(values), None))
    return len(getattr(values if hasattr(values, "shape") else opened(values), "shape", ()))


def is_nested(values: object) -> bool:
    """Whether ``values`` is a list whose entries, at any level, may carry labels or a mask."""
    if not isinstance(values, (list, tuple)) or depth(values) < 2:
        return False
    if not _BARE.issuperset(map(type, values)):
        return True
    return depth(values) > 2 and any(map(is_nested, values))


def axes_of(values: Any) -> tuple[Labels | None, ...]:
    """The labels along each axis. The keys of a mapping run along the last."""
    if isinstance(values, UNLABELLED):
        return (None,) * depth(values)
    values = opened(values)
    if is_pandas(values):
        return own_axes(values)
    if isinstance(values, Mapping):
        return (*axes_of(list(values.values()))[1:], tuple(values))
    if is_nested(values):
        return (None, *first_labels(map(axes_of, values)))
    if is_instance(values, "xarray", "DataArray"):
        return tuple(values.indexes.get(dimension) for dimension in values.dims)
    return (None,) * depth(values)


def first_labels(siblings: Iterable[tuple[Labels | None, ...]]) -> tuple[Labels | None, ...]:
    """Along each axis, the labels of the first sibling that has any."""
    by_axis = zip(*siblings, strict=False)
    return tuple(next((labels for labels in axis if labels is not None), None) for axis in by_axis)


def are_same(first: Labels, second: Labels) -> bool:
    """Whether they are the same labels in the same order."""
    if first is second or len(first) != len(second):
        return first is second
    if is_index(first) and is_index(second):
        return in_levels_of(first, second).equals(first)
    return as_tuple(first) == as_tuple(second)


def as_tuple(labels: Any) -> tuple[Hashable, ...]:
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":  # tolist turns nanoseconds into integers
        return tuple(labels)
    return tuple(labels.tolist() if hasattr(labels, "tolist") else labels)


def as_keys(keys: Any) -> Any:
    """Positions, a mask or categories, in a container of Python, NumPy or pandas."""
    return keys.numpy(force=True) if is_instance(keys, "torch", "Tensor") else opened(keys)


def is_mask(keys: Any) -> bool:
    """Whether they are booleans, among which None may stand."""
    if hasattr(keys, "dtype") and keys.dtype.kind != "O":
        return keys.dtype.kind == "b"
    if not isinstance(keys, Collection):
        return False
    entries = keys.values() if isinstance(keys, Mapping) else keys
    return set(map(type, entries)) - {type(None)} in ({bool}, {np.bool_}, {bool, np.bool_})


def are_distinct(labels: Any) -> bool:
    return labels.is_unique if is_index(labels) else len(set(labels)) == len(labels)


def find(keys: Any, among: Any) -> NDArray[np.intp]:
    """Where each key stands among distinct labels, or -1."""
    if is_index(among) and is_index(keys) and among.nlevels == keys.nlevels:
        return among.get_indexer(in_levels_of(among, keys))
    if is_index(among) and among.nlevels == 1 and not any(isinstance(key, tuple) for key in keys):
        return among.get_indexer(list(keys))
    return look_up(keys, positions_of(among))


def positions_of(labels: Labels) -> dict[Hashable, int]:
    return dict(zip(as_tuple(labels), range(len(labels)), strict=True))


def look_up(keys: Labels, positions: Mapping[Hashable, int]) -> NDArray[np.intp]:
    return np.fromiter(map(positions.get, as_tuple(keys), repeat(-1)), dtype=np.intp, count=len(keys))


def listed(labels: Iterable[Hashable]) -> str:
    """Some of ``labels``, for a message."""
    some = list(islice(labels, SHOWN_LABELS + 1))
    texts = [repr(label.item() if isinstance(label, np.generic) else label) for label in some[:SHOWN_LABELS]]
    return ", ".join(texts) + (", ..." if len(some) > SHOWN_LABELS else "")


def dense(values: Any) -> np.ndarray:
    """``values`` as an array, also if they are a SciPy sparse one."""
    if isinstance(values, np.ndarray):
        return values
    return values.tocoo().toarray() if is_sparse(values) else np.asarray(values)
