"""The one door for labels: a labelled input is aligned with its axis, or refused.

An integer is a label if the axis has integer labels, and otherwise a position.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from upcvx.base.errors import InputError, unknown
from upcvx.base.inputs import Array, Names, floats, is_instance

SHOWN_LABELS = 6  # in a message


def is_integer(key: object) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def labels_of(values: object, axis: int = -1) -> Sequence[Hashable] | None:
    """The labels along ``axis`` of a pandas object, or the keys of a mapping, which run along the last."""
    if is_instance(values, "pandas", "Series", "DataFrame"):
        return values.axes[axis]  # type: ignore[attr-defined]
    if isinstance(values, Mapping) and axis == -1:
        return tuple(values)
    return None


def listed(labels: Iterable[Hashable]) -> str:
    """Some of ``labels``, for a message."""
    texts = [repr(label.item() if isinstance(label, np.generic) else label) for label in labels]
    return ", ".join(texts[:SHOWN_LABELS]) + (", ..." if len(texts) > SHOWN_LABELS else "")


@dataclass(frozen=True, eq=False)
class Axis:
    """``count`` things of one ``kind``, such as "item" or "sample", which may have ``labels``."""

    kind: str
    count: int
    labels: Sequence[Hashable] | None = None  # a tuple or a pandas Index

    @cached_property
    def names(self) -> Names | None:
        return None if self.labels is None else tuple(self.labels)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.names or ())}

    @cached_property
    def _has_integer_labels(self) -> bool:
        return any(map(is_integer, self._positions))

    def label(self, position: int) -> str:
        return str(position if self.labels is None else self.labels[position])

    def position(self, key: Any) -> int:
        """The position of one label or integer."""
        if isinstance(key, Hashable) and key in self._positions:
            return self._positions[key]
        if not is_integer(key) or self._has_integer_labels:
            raise unknown(self.kind, key, self._positions)
        if not -self.count <= key < self.count:
            raise InputError(f"{self.kind.capitalize()} {key} is out of range for {self.count} {self.kind}s.")
        return int(key) % self.count

    def adopting(self, labels: Sequence[Hashable] | None, name: str) -> Self:
        """This axis; if it has no labels yet, with those of the pandas object ``name``, in their order."""
        if (
            self.labels is not None
            or labels is None
            or isinstance(labels, tuple)
            or len(labels) != self.count
        ):
            return self
        values = np.asarray(labels)
        if values.dtype.kind not in "iu" or not np.array_equal(np.sort(values), np.arange(self.count)):
            return replace(self, labels=labels)
        if not np.array_equal(values, np.arange(self.count)):
            raise InputError(
                f"{name} has the labels {listed(values[: SHOWN_LABELS + 1])}, but the {self.kind}s have "
                f"none, so they may be positions or names. Label the {self.kind}s, or pass an array."
            )
        return self

    def order(self, labels: Sequence[Hashable] | None, name: str, *, partial: bool = False) -> Array | None:
        """Where each of ours stands among ``labels``, or None if they are in our order already.

        With ``partial``, one that ``labels`` leaves out gets -1; otherwise that is an error.
        """
        if labels is None or self._is_ours(labels):
            return None
        if self.labels is None and not isinstance(labels, tuple) and len(labels) == self.count:
            self.adopting(labels, name)
            return None
        if len(self._positions) < len(self.names or ()):
            raise InputError(f"{name} cannot be aligned, because some {self.kind}s share a label.")
        try:
            positions = np.array([self.position(label) for label in labels], dtype=int)
        except InputError as error:
            raise InputError(f"{name} does not match the {self.kind}s. {error}") from None
        counts = np.bincount(positions, minlength=self.count)
        if (counts > 1).any():
            raise InputError(f"{name} has several entries for {self._listed(counts > 1)}.")
        if not partial and not counts.all():
            raise InputError(f"{name} has no entry for {self._listed(counts == 0)}.")
        order = np.full(self.count, -1)
        order[positions] = np.arange(len(positions))
        return order

    def align(self, values: Any, name: str, missing: float | None = None) -> Array:
        """One float for each of ours along the last axis, from a number, an array or a labelled object.

        Those that the labels leave out get ``missing``; if that is None, they are an error.
        """
        array = floats(values, name).astype(float)
        order = self.order(labels_of(values), name, partial=missing is not None)
        if order is not None:
            padding = np.full((*array.shape[:-1], 1), missing or 0.0)
            array = np.concatenate([array, padding], axis=-1)[..., order]
        if array.ndim > 2 or (array.ndim and array.shape[-1] != self.count):
            raise InputError(f"{name} has shape {array.shape}, but there are {self.count} {self.kind}s.")
        return array if array.ndim else np.full(self.count, array)

    def _is_ours(self, labels: Sequence[Hashable]) -> bool:
        if is_instance(labels, "pandas", "Index") and is_instance(self.labels, "pandas", "Index"):
            return labels.equals(self.labels)  # type: ignore[attr-defined]
        return self.labels is not None and tuple(labels) == self.names

    def _listed(self, chosen: Array) -> str:
        positions = np.flatnonzero(chosen)[: SHOWN_LABELS + 1]
        return (
            f"{self.kind} {listed(positions if self.labels is None else [self.labels[p] for p in positions])}"
        )
