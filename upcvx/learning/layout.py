"""The shape and the labels of a model's losses, which stay the same from round to round."""

from dataclasses import dataclass
from typing import Self

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, Names, check_shape, floats, item_names
from upcvx.base.labels import Axis, labels_of

NAME = "losses(x)"


@dataclass(frozen=True, eq=False)
class Layout:
    """The items; and for a matrix of losses the rows, each of which is one weight problem."""

    items: Axis
    rows: Axis | None = None

    @classmethod
    def of(cls, losses: object, names: Names | None = None) -> Self:
        """The layout of the first ``losses`` of a run, with the items in the order of ``names``."""
        shape = floats(losses, NAME).shape
        check_shape(shape, -1, NAME)
        if len(shape) > 2 or 0 in shape:
            raise InputError(f"{NAME} must be a vector, or a matrix with a problem in each row; got {shape}.")
        names = names or item_names(losses)
        items = Axis("item", len(names) if names else shape[-1], names)
        if len(shape) == 1:
            return cls(items)
        return cls(items, rows=Axis("row", shape[0], labels_of(losses, 0)))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.items.count,) if self.rows is None else (self.rows.count, self.items.count)

    def aligned(self, losses: object) -> Array:
        """``losses`` as a new array in this layout's order."""
        array = self.items.align(losses, NAME)
        shape = floats(losses, NAME).shape
        if array.shape != self.shape or not shape:  # a number would have been spread over the items
            raise InputError(f"{NAME} had shape {self.shape}, and then {shape}.")
        order = None if self.rows is None else self.rows.order(labels_of(losses, 0), NAME)
        return array if order is None else array[order]
