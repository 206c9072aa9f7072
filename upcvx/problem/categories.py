"""The rows of ``group_by``: one for each category of the items."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.containers import as_keys, as_tuple, depth, positions_of
from upcvx.base.errors import InputError
from upcvx.base.frames import Labels, column_of, factorized, is_frame
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import limits, matrices
from upcvx.problem.limits import Sides
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import Rows, scaled_to
from upcvx.problem.varying import Varying, each, entries, split

Coded = tuple[Array, Labels]  # each item's place among the sorted categories, and those categories


def cells(categories: Any, items: Axis) -> Any:
    """A frame with a row for each item, as one category for each; None where any entry is missing."""
    categories = as_keys(categories)
    has_row_per_item = is_frame(categories) and not items.is_matched_by(labels_of(categories))
    return column_of(categories) if has_row_per_item else categories


def group_by(name: str, categories: Any, items: Axis, sides: Sides, total: float | None) -> Rows:
    """A row for each category, in sorted order."""
    if depth(categories) == 0 or len(categories) == 0:
        raise InputError(f"group_by needs a category for each item, got {categories!r}.")
    matrix: Matrix | Varying
    if _has_row_per_problem(categories):
        matrix, labels = _varying(each(partial(_in_order, items=items), split(categories, "categories", 1)))
    else:
        codes, labels = _in_order(categories, items)
        matrix = matrices.memberships(codes, np.arange(items.count), (len(labels), items.count))
    part = limits.rows(name, matrix, Axis("category", len(labels), labels), sides, partial=True)
    if sides.exactly is None or total is None or not part.rounding:
        return part
    scaled = scaled_to(total, entries(part.at_most), part.rounding)
    shares = replace(part.at_most, values=scaled) if isinstance(part.at_most, Varying) else scaled
    return replace(part, at_least=shares, at_most=shares)


def _has_row_per_problem(categories: Any) -> bool:
    """A tuple is one category, and a mapping's keys are the items."""
    if isinstance(categories, list | tuple):
        return depth(categories) == 2 and not isinstance(categories[0], tuple)
    return getattr(categories, "ndim", 1) == 2


def _varying(coded: Varying) -> tuple[Varying, Labels]:
    """A matrix for each problem, with a row for each category that any of them has."""
    labels = _sorted(list({label for _, own in coded.values for label in own}))
    places = positions_of(labels)
    codes = np.array([np.array([places[label] for label in own])[codes] for codes, own in coded.values])
    if codes.size * len(labels) > matrices.MAX_ENTRIES:
        raise InputError("So many categories cannot vary by row. Solve the problems one by one.")
    members = codes[:, None, :] == np.arange(len(labels))[:, None]
    return replace(coded, values=members.astype(float)), labels


def _in_order(categories: Any, items: Axis) -> Coded:
    order = items.order(labels_of(categories), "categories")
    codes, labels = _coded(categories)
    if len(codes) != items.count:
        raise InputError(f"There are {len(codes)} categories for {items.count} items.")
    codes = codes if order is None else codes[order]
    if codes.min() < 0:
        raise InputError(f"Item {items.key(codes.argmin())!r} has no category. Give it one, such as 'other'.")
    return codes, labels


def _coded(categories: Any) -> Coded:
    """A missing category has the place -1."""
    if (coded := factorized(categories)) is not None:
        return coded
    if np.ma.isMaskedArray(categories):
        categories = categories.tolist()
    if getattr(categories, "ndim", 1) != 1:
        raise InputError(f"group_by needs one category for each item, got shape {categories.shape}.")
    if isinstance(categories, np.ndarray) and _are_small_counts(categories):
        is_used = np.bincount(categories.astype(np.intp, copy=False)) > 0
        return (np.cumsum(is_used) - 1)[categories], tuple(np.flatnonzero(is_used).tolist())
    given = list(categories.values()) if isinstance(categories, Mapping) else categories
    given = as_tuple(given)
    try:
        labels = _sorted([entry for entry in set(given) if entry is not None and entry == entry])
    except TypeError as error:
        raise InputError(f"A category must be a name or a number: {error}.") from None
    places = positions_of(labels)
    return np.array([places.get(entry, -1) for entry in given]), labels


def _are_small_counts(values: Array) -> bool:
    """Whether counting them is quicker than sorting."""
    return values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= len(values)


def _sorted(labels: list[Any]) -> tuple[Hashable, ...]:
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))
