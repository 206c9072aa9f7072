"""What labels a container carries, and where some labels stand among others."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Labels: TypeAlias = Sequence[Hashable]  # a tuple, or a pandas Index

SHOWN_LABELS = 6  # in a message
UNLABELLED = (np.ndarray, float, int, type(None))  # the commonest inputs, which need no closer look
_BARE = frozenset({list, tuple, np.ndarray})


def is_instance(value: object, module: str, *classes: str) -> bool:
    """``isinstance`` for a library that we do not want to import."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def is_pandas(values: object) -> bool:
    return is_instance(values, "pandas", "Series", "DataFrame")


def is_index(labels: object) -> bool:
    return is_instance(labels, "pandas", "Index")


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
    return len(getattr(values, "shape", ()))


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
    if is_pandas(values):
        return tuple(values.axes)
    if isinstance(values, Mapping):
        return (*axes_of(list(values.values()))[1:], tuple(values))
    if is_nested(values):
        return (None, *first_labels(map(axes_of, values)))
    if is_instance(values, "polars", "DataFrame"):
        return (None, tuple(values.columns))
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


def in_levels_of(ours: Any, labels: Any) -> Any:
    """``labels``; if they have the named levels of our MultiIndex in another order, with those in ours."""
    if not all(is_instance(index, "pandas", "MultiIndex") for index in (ours, labels)):
        return labels
    names = list(ours.names)
    is_reordered = list(labels.names) != names and Counter(labels.names) == Counter(set(names))
    return labels.reorder_levels(names) if is_reordered and None not in names else labels


def as_tuple(labels: Any) -> tuple[Hashable, ...]:
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":  # tolist turns nanoseconds into integers
        return tuple(labels)
    return tuple(labels.tolist() if hasattr(labels, "tolist") else labels)


def untensored(keys: Any) -> Any:
    """Positions, a mask or categories as an array if they are a tensor, and else as they are."""
    return keys.numpy(force=True) if is_instance(keys, "torch", "Tensor") else keys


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
