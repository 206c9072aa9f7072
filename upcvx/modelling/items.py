"""The items of a problem: from names and per-item inputs to positions and arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from upcvx.base.errors import InputError, unknown
from upcvx.base.inputs import Array, Names, floats, item_names


@dataclass(frozen=True)
class Items:
    """``count`` items, which may have ``names``."""

    count: int
    names: Names | None = None

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    def position(self, key: Any) -> int:
        """The position of the item with this name, or else at this index."""
        if isinstance(key, Hashable) and key in self._positions:
            return self._positions[key]
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if any(isinstance(name, int | np.integer) for name in self._positions):
                raise unknown("item", key, self._positions)
            if not -self.count <= key < self.count:
                raise InputError(f"Item {key} is out of range for {self.count} items.")
            return int(key) % self.count
        raise unknown("item", key, self._positions)

    def label(self, position: int) -> str:
        return str(self.names[position] if self.names else position)

    def spread(self, values: Any, name: str, missing: float | None = None) -> Array:
        """One value per item along the last axis, from a number, an array or a labelled object.

        Items that the labels leave out get ``missing``; if that is None, they are an error.
        """
        array, keys = floats(values, name).astype(float), item_names(values)
        if keys is not None and (self.names or isinstance(values, Mapping)):
            positions = [self.position(key) for key in keys]
            left_out = sorted(set(range(self.count)) - set(positions))
            if left_out and missing is None:
                raise InputError(f"{name} has no entry for item {self.label(left_out[0])!r}.")
            given, array = array, np.full((*array.shape[:-1], self.count), missing or 0.0)
            array[..., positions] = given
        if array.ndim > 2 or (array.ndim and array.shape[-1] != self.count):
            raise InputError(f"{name} has shape {array.shape}, but there are {self.count} items.")
        return array if array.ndim else np.full(self.count, array)
