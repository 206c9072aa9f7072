"""The losses and outputs that a user passes, matched by label to each other and to a template."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.containers import axes_of, depth
from upcvx.base.errors import InputError
from upcvx.base.frames import Labels
from upcvx.base.inputs import Array, check_losses, check_shape, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.verification.crosscheck.assignment import Assignment


@dataclass(frozen=True, eq=False)
class LossTable:
    """Rows of ``losses`` in the order of the items. ``rows`` and ``columns`` are as the user had them."""

    losses: Array
    rows: Axis
    columns: Axis
    order: Array | slice  # takes the user's columns to the assignment's items

    @classmethod
    def of(cls, assignment: Assignment, losses: ArrayLike) -> Self:
        values = floats(losses, "losses").astype(float)
        check_shape(values.shape, -1)
        if values.ndim > 2 or not values.size:
            raise InputError(f"losses must be one or more rows of losses, got shape {values.shape}.")
        values = np.atleast_2d(values)
        check_losses(values.T, assignment.paradigm if assignment.paradigm.needs_nonnegative else None)
        labels = labels_of(losses)
        items = assignment.items(values.shape[1])
        if items.count != values.shape[1] and labels is None:
            raise InputError(f"The losses have shape {values.shape}, but there are {items.count} items.")
        order = _order(items, labels, "losses") if assignment.is_template else slice(None)
        return cls(
            losses=values[:, order],
            rows=Axis("row", len(values)).adopting(labels_of(losses, -2), "losses"),
            columns=Axis("item", items.count, items.labels if labels is None else labels),
            order=order,
        )

    def align(self, values: ArrayLike, name: str, like: object = None) -> Array:
        """``values`` laid out as `losses`, by their labels or those of ``like``, or else by position."""
        array = np.atleast_2d(floats(values, name)).astype(float)
        labelled = values if like is None else like
        rows = _order(self.rows, labels_of(labelled, -2), name)
        columns = _order(self.columns, labels_of(labelled), name)
        if array.shape != self.losses.shape:
            raise InputError(f"The losses have shape {self.losses.shape}, but the {name} have {array.shape}.")
        return array[rows][:, columns][:, self.order]

    def rounding(self, rounding: ArrayLike, outputs: ArrayLike) -> Array:
        amounts = floats(rounding, "rounding")
        if any(labels is not None for labels in axes_of(rounding)):
            return self.align(rounding, "roundings")
        try:
            spread = np.broadcast_to(amounts, self.losses.shape)
        except ValueError:
            raise InputError(
                f"rounding has shape {amounts.shape}, but the losses have {self.losses.shape}."
            ) from None
        return self.align(spread, "roundings", like=outputs)

    def row_names(self, labels: Sequence[str] | None) -> list[str]:
        """The name under which each row is reported."""
        if labels is None or not len(labels):
            prefix = "row " if self.rows.labels is None else ""
            return [prefix + self.rows.label(row) for row in range(self.rows.count)]
        if depth(labels) != 1 or len(labels) != self.rows.count:
            raise InputError(f"labels needs one entry for each of the {self.rows.count} rows.")
        order = _order(self.rows, labels_of(labels), "labels")
        entries = labels.values() if isinstance(labels, dict) else labels
        return np.array([str(label) for label in entries], dtype=object)[order].tolist()


def loss_vectors(assignment: Assignment, losses: ArrayLike) -> list[Array]:
    """One vector of losses or several, which may differ in length."""
    if isinstance(losses, list | tuple) and depth(losses) > 1:
        return [row for entry in losses for row in LossTable.of(assignment, entry).losses]
    return list(LossTable.of(assignment, losses).losses)


def _order(axis: Axis, labels: Labels | None, name: str) -> Array | slice:
    order = axis.order(labels, name)
    return slice(None) if order is None else order
