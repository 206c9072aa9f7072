"""The one door for labels: a labelled input is aligned with its axis, or refused.

An integer is a label if the axis has numbers among its labels, and otherwise a position.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from upcvx.base.containers import (
    SHOWN_LABELS,
    UNLABELLED,
    are_distinct,
    are_same,
    as_keys,
    as_tuple,
    axes_of,
    depth,
    find,
    is_mask,
    is_nested,
    listed,
    look_up,
    positions_of,
)
from upcvx.base.errors import InputError, unknown
from upcvx.base.frames import Labels, end_to_end, in_levels_of, is_index, is_pandas, opened, pandas_of, taken
from upcvx.base.inputs import Array, Names, floats


def is_integer(key: object) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def labels_of(values: object, axis: int = -1) -> Labels | None:
    """The labels along ``axis``, also those of nested entries. A mapping's keys run along the last."""
    if isinstance(values, UNLABELLED):
        return None
    if isinstance(values, Mapping) and axis == -1:
        return tuple(values)
    axes = axes_of(values)
    return axes[axis] if -len(axes) <= axis < len(axes) else None


@dataclass(frozen=True, eq=False)
class Axis:
    """``count`` things of one ``kind``, such as "item" or "sample", which may have ``labels``."""

    kind: str
    count: int
    labels: Labels | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.kind, self.count, self.labels)  # without the look-up tables

    @cached_property
    def names(self) -> Names | None:
        return None if self.labels is None else as_tuple(self.labels)

    def key(self, position: int | np.integer) -> Hashable:
        """The label at ``position``, or else the position itself."""
        place = int(position)
        return place if self.labels is None else as_tuple(self.labels[place : place + 1])[0]

    def label(self, position: int) -> str:
        return str(self.key(position))

    def has(self, label: Hashable) -> bool:
        return label in self._positions

    def position(self, key: Any) -> int:
        """The position of one label or integer."""
        if isinstance(key, str) and is_index(self.labels) and self._is_distinct:
            found = int(find([key], self.labels)[0])  # pandas has its table already
            if found >= 0:
                return found
        if isinstance(key, Hashable) and key in self._positions:
            return self._positions[key]
        if self.labels is None and not is_integer(key):
            raise InputError(
                f"Unknown {self.kind} {key!r}: the {self._plural} have no names, only positions."
            )
        if not is_integer(key) or self._has_numbers:
            raise unknown(self.kind, key, self._positions)
        if not -self.count <= key < self.count:
            raise InputError(
                f"{self.kind.capitalize()} {key} is out of range for {self.count} {self._plural}."
            )
        return int(key) % self.count

    def select(self, chosen: Any, name: str) -> Array:
        """The positions of one key, of several, of a slice, or of those that a boolean mask marks."""
        if isinstance(chosen, slice):
            return np.arange(self.count)[self._counted(chosen, name)]
        keys = as_keys(chosen)
        if isinstance(keys, np.ndarray) and keys.ndim == 0:
            keys = keys[()]
        is_one = isinstance(keys, tuple) and all(isinstance(key, Hashable) for key in keys) and self.has(keys)
        if is_one or isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            return np.array([self.position(keys)])
        keys = keys if hasattr(keys, "shape") or isinstance(keys, Mapping) else list(keys)
        if getattr(keys, "ndim", 1) != 1 or (isinstance(keys, list) and {list, dict} & set(map(type, keys))):
            raise InputError(f"{name} must be a flat list of {self._plural}.")
        if is_mask(keys) or np.ma.is_masked(keys):
            marks = self.align(keys, name)
            if np.isnan(marks).any():
                raise InputError(f"{name} is neither True nor False for {self.listed(np.isnan(marks))}.")
            return np.flatnonzero(marks)
        self.refuse_dummies(chosen, name)
        return self._locate(keys)

    def refuse_dummies(self, chosen: Any, name: str) -> None:
        """A table's column with a 0 or a 1 for each of ours is most likely a mask, and not positions."""
        keys = opened(chosen)
        labels = labels_of(keys)
        if depth(keys) != 1 or is_mask(keys) or (labels is None and keys is chosen):  # NumPy's rules hold
            return
        is_ours = len(keys) == self.count or (labels is not None and all(map(self.has, labels)))
        entries = keys.values() if isinstance(keys, Mapping) else keys
        if (
            is_ours
            and len(keys) > 1
            and all(isinstance(entry, Real) and entry in (0, 1) for entry in entries)
        ):
            raise InputError(
                f"{name} holds only 0 and 1, which may be a mask or may be positions. "
                "Write values == 1 for a mask."
            )

    def with_strangers(self, labels: Labels | None) -> Self:
        """This axis, followed by those of ``labels`` that it does not have."""
        if labels is None or self.labels is None or not self._is_distinct or are_same(labels, self.labels):
            return self
        if not self._has_numbers and _are_integers(labels):  # they are positions
            return self
        strangers = taken(in_levels_of(self.labels, labels), np.flatnonzero(find(labels, self.labels) < 0))
        if not len(strangers):
            return self
        return replace(self, count=self.count + len(strangers), labels=end_to_end([self.labels, strangers]))

    def adopting(self, labels: Labels | None, name: str) -> Self:
        """This axis; if it has no labels yet, with those of the pandas object ``name``, in their order."""
        if labels is None or self.labels is not None:
            return self
        if not self._is_whole_index(labels) or self._counts_up(labels, name):
            return self
        return replace(self, labels=labels)

    def is_matched_by(self, labels: Labels | None) -> bool:
        """Whether ``labels`` are ours, in any order."""
        if labels is None or self.labels is None or len(labels) != self.count:
            return False
        labels = in_levels_of(self.labels, labels)
        return are_same(labels, self.labels) or set(as_tuple(labels)) == self._positions.keys()

    def is_shuffled_in(self, labels: Labels | None) -> bool:
        """Whether ``labels`` are ours in another order, so that to read them by position would be wrong."""
        if labels is None or self.labels is None:
            return False
        return not are_same(labels, self.labels) and self.is_matched_by(labels)

    def order(self, labels: Labels | None, name: str, *, partial: bool = False) -> Array | None:
        """Where each of ours stands among ``labels``, or None if they are in our order already.

        With ``partial``, one that ``labels`` leaves out gets -1; otherwise that is an error.
        """
        if labels is None or (self.labels is not None and are_same(labels, self.labels)):
            return None
        is_whole = self._is_whole_index(labels)
        if is_whole and not self._has_numbers and (self._counts_up(labels, name) or self.labels is None):
            return None
        try:
            positions = self._locate(labels)
        except InputError as error:
            raise InputError(f"{name} does not match the {self._plural}. {error}") from None
        counts = np.bincount(positions, minlength=self.count)
        if (counts > 1).any():
            raise InputError(f"{name} has several entries for {self.listed(counts > 1)}.")
        if not partial and not counts.all():
            raise InputError(f"{name} has no entry for {self.listed(counts == 0)}.")
        order = np.full(self.count, -1)
        order[positions] = np.arange(len(positions))
        return order

    def align(self, values: Any, name: str, missing: float | None = None, *, copy: bool = True) -> Array:
        """One float for each of ours along the last axis, from a number, an array or a labelled object.

        Those that the labels leave out get ``missing``; if that is None, they are an error.
        """
        values = opened(values)
        if is_nested(values):
            axis = self.adopting(labels_of(values), name)
            array = floats([axis.align(entry, name, missing, copy=False) for entry in values], name)
        else:
            array = self.arranged(floats(values, name), labels_of(values), name, missing, copy=copy)
        if array.ndim > 2 or (array.ndim and array.shape[-1] != self.count):
            raise InputError(f"{name} has shape {array.shape}, but there are {self.count} {self._plural}.")
        return array if array.ndim else np.full(self.count, array)

    def arranged(
        self, array: Array, labels: Labels | None, name: str, missing: float | None, *, copy: bool
    ) -> Array:
        """`align` for an ``array`` that has ``labels`` along its last axis."""
        order = self.order(labels, name, partial=missing is not None)
        if order is None:
            return array.astype(float, copy=copy)
        if not array.size:
            return np.full((*array.shape[:-1], self.count), missing, dtype=float)
        arranged = array[..., order].astype(float, copy=False)
        arranged[..., order < 0] = missing
        return arranged

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return positions_of(self.names or ())

    @cached_property
    def _is_distinct(self) -> bool:
        return are_distinct(self.labels)

    @cached_property
    def _has_numbers(self) -> bool:
        dtype = getattr(self.labels, "dtype", None)
        if dtype is not None and (dtype.kind != "O" or dtype.name in ("str", "string")):
            return dtype.kind in "iuf"
        kinds = set(map(type, self.names or ()))
        return any(issubclass(kind, Real) and kind is not bool for kind in kinds)

    @property
    def _plural(self) -> str:
        return f"{self.kind[:-1]}ies" if self.kind.endswith("y") else f"{self.kind}s"

    def _counted(self, span: slice, name: str) -> slice:
        if not all(end is None or is_integer(end) for end in (span.start, span.stop, span.step)):
            raise InputError(f"{name} is a slice, which counts positions; got {span}. List the labels.")
        return span

    def _locate(self, keys: Any) -> Array:
        """`position` for each key, without a Python loop over those that are plainly there."""
        if not self._has_numbers and _are_integers(keys):
            numbers = np.asarray(keys, dtype=np.intp)
            found = np.where((-self.count <= numbers) & (numbers < self.count), numbers % self.count, -1)
        elif self.labels is None:
            found = np.full(len(keys), -1)
        elif not self._is_distinct:
            raise InputError(f"Some {self._plural} share a label.")
        elif is_index(keys) or is_index(self.labels):
            found = find(keys, self.labels)
        else:
            found = look_up(keys, self._positions)
        if (found < 0).any():
            spelt = as_tuple(keys)
            found[found < 0] = [self.position(spelt[index]) for index in np.flatnonzero(found < 0)]
        return found

    def _is_whole_index(self, labels: Any) -> bool:
        return is_index(labels) and len(labels) == self.count

    def _counts_up(self, labels: Any, name: str) -> bool:
        """Whether an Index is pandas's default. Shuffled, it could mean either order, and is refused."""
        if labels.dtype.kind not in "iu":
            return False
        numbers = np.asarray(labels)
        if np.array_equal(numbers, np.arange(self.count)):
            return True
        if not np.array_equal(np.sort(numbers), np.arange(self.count)):
            return False
        raise InputError(
            f"{name} has the labels {listed(numbers)}, but the {self._plural} are not labelled by numbers, "
            f"so these may be positions or names. Give the {self._plural} the same labels, or pass an array."
        )

    def listed(self, chosen: Array) -> str:
        """Some of those that the mask ``chosen`` marks, for a message."""
        positions = np.flatnonzero(chosen)[: SHOWN_LABELS + 1]
        return f"{self.kind} {listed(map(self.key, positions))}"


def labelled(values: Array, *axes: Axis, name: str | None = None) -> Any:
    """A copy of ``values`` as a pandas Series along one axis, or as a frame along two."""
    return pandas_of(values, *(axis.labels for axis in axes), name=name)


def like(given: Any, values: Array, *axes: Axis) -> Any:
    """``values``, which lie along ``axes``, in a container of the kind that was ``given``."""
    if isinstance(given, Mapping) and len(axes) == 1:
        return dict(zip(axes[0].names or range(len(values)), values.tolist(), strict=True))
    if not is_pandas(given):
        return values
    places = range(-len(axes), 0)
    own = [labels_of(given, at) if axes[at].labels is None else axes[at].labels for at in places]
    return pandas_of(values, *own, name=given.name if given.ndim == 1 else None)


def _are_integers(keys: Any) -> bool:
    if hasattr(keys, "dtype"):
        return keys.dtype.kind in "iu"
    return {int}.issuperset(map(type, keys))
