"""The rows of ``group`` and ``group_by``: one for each set of items."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from upcvx.base.containers import as_keys, as_tuple, depth, is_mask, positions_of
from upcvx.base.errors import InputError
from upcvx.base.frames import Labels, column_of, declared_categories, factorized, is_frame
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import limits, matrices
from upcvx.problem.limits import Sides
from upcvx.problem.parts import Rows, scaled_to
from upcvx.problem.reader import Reader
from upcvx.problem.varying import PerProblem, Varying, each, entries, split

Coded = tuple[Array, Labels]  # each item's place among the sorted categories, or -1; and those categories

NAMED_MEMBERS = 8  # items in the default name of a group


def members(chosen: Any, reader: Reader) -> Array:
    """The positions of the items of a group."""
    chosen = as_keys(chosen)
    if is_mask(chosen) and depth(chosen) == 1:
        positions = np.flatnonzero(reader.vector(chosen, "The group", 0.0))
    else:
        positions = reader.items.select(chosen, "The group")
    if not len(positions):
        raise InputError("A group needs one or more items, but this one has none.")
    if (repeats := np.bincount(positions)).max() > 1:
        raise InputError(
            f"A group needs each item once, but has {reader.items.key(repeats.argmax())!r} twice."
        )
    return positions


def group_name(members: Array, items: Axis) -> str:
    more = ", ..." if len(members) > NAMED_MEMBERS else ""
    return f"group({', '.join(map(items.label, members[:NAMED_MEMBERS]))}{more})"


def group(name: str, members: Array, items: Axis, sides: Sides) -> Rows:
    row = matrices.memberships(np.zeros_like(members), members, (1, items.count))
    return limits.rows(name, row, Axis("row", 1), sides)


def group_by(name: str, categories: Any, reader: Reader, sides: Sides) -> Rows:
    """A row for each category in sorted order, and then for each empty one that has a limit."""
    categories = as_keys(categories)
    if is_frame(categories) and not reader.items.is_matched_by(labels_of(categories)):  # a row for each item
        categories = column_of(categories)
    if depth(categories) == 0 or len(categories) == 0:
        raise InputError(f"group_by needs a category for each item, got {categories!r}.")
    items = reader.meet(categories, "categories")
    if _has_row_per_problem(categories):
        codes, labels = _in_common(
            each(lambda row: _in_order(row, items), split(categories, "categories", 1))
        )
    else:
        codes, labels = _in_order(categories, items)
        if codes.min() < 0 and (lost := (codes < 0) & ~reader.absent).any():
            raise InputError(
                f"Item {items.key(lost.argmax())!r} has no category. Give it one, such as 'other'."
            )
    reader.note("categories", each(lambda places: places < 0, codes))
    axis = Axis("category", len(labels), labels)
    for given in (sides.at_least, sides.at_most):
        axis = _with_empty(axis, labels_of(given), declared_categories(categories))
    part = limits.rows(name, _memberships(codes, axis.count), axis, sides, partial=True)
    total = reader.problem.total
    if sides.at_least is not sides.at_most or total is None or not part.rounding:
        return part
    scaled = scaled_to(total, entries(part.at_most), part.rounding)
    shares = replace(part.at_most, values=scaled) if isinstance(part.at_most, Varying) else scaled
    return replace(part, at_least=shares, at_most=shares)


def _with_empty(axis: Axis, limited: Labels | None, declared: Labels) -> Axis:
    """With the ``limited`` categories that no item has, unless one may be a misspelling of a free one."""
    wider = axis.with_strangers(limited)
    if wider is axis or limited is None:
        return axis
    leaves_none_free = len(limited) == wider.count
    return wider if leaves_none_free or set(as_tuple(wider.labels)[axis.count :]) <= set(declared) else axis


def _memberships(codes: PerProblem, count: int) -> PerProblem:
    """A row for each of ``count`` categories, with a 1 for each of its items."""
    if not isinstance(codes, Varying):
        placed = np.flatnonzero(codes >= 0)
        return matrices.memberships(codes[placed], placed, (count, len(codes)))
    if codes.values.size * count > matrices.MAX_ENTRIES:
        raise InputError("So many categories cannot vary by row. Solve the problems one by one.")
    return replace(codes, values=(codes.values[:, None, :] == np.arange(count)[:, None]).astype(float))


def _has_row_per_problem(categories: Any) -> bool:
    """A tuple is one category, and a mapping's keys are the items."""
    if isinstance(categories, list | tuple):
        return depth(categories) == 2 and not isinstance(categories[0], tuple)
    return getattr(categories, "ndim", 1) == 2


def _in_common(coded: Varying) -> tuple[PerProblem, Labels]:
    """The codes of each problem among the categories that any of them has, and those."""
    labels = _sorted(list({label for _, own in coded.values for label in own}))
    places = positions_of(labels)
    codes = [np.array([*map(places.get, own), -1])[codes] for codes, own in coded.values]
    return replace(coded, values=np.array(codes)), labels


def _in_order(categories: Any, items: Axis) -> Coded:
    order = items.order(labels_of(categories), "categories", partial=True)
    codes, labels = _coded(categories)
    codes = codes if order is None else np.append(codes, -1)[order]
    if len(codes) != items.count:
        raise InputError(f"There are {len(codes)} categories for {items.count} items.")
    return codes, labels


def _coded(categories: Any) -> Coded:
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
