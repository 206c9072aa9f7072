"""Pairing the rows or columns of two files by their labels."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis, listed
from upcvx.io.cells import counts, has_repeats
from upcvx.io.files import PathLike, as_cell, read_bytes, reading
from upcvx.io.layout import AmbiguousLayoutError, Layout
from upcvx.io.tables import Labels, NumberTable, as_problems, parse_table


def row_labels(table: NumberTable) -> list[Labels]:
    """Each set of labels that the rows of ``table`` have."""
    return [labels for labels in (table.labels, table.row_index) if labels]


def column_labels(table: NumberTable) -> list[Labels]:
    return row_labels(table.transposed())


def respelt(labels: Sequence[str], known: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """``labels``, each spelt as in ``known`` if it differs only by case or by how we would save it."""
    exact = set(known)
    if exact.issuperset(labels):
        return tuple(labels)
    by_key = {_key(label): label for label in known}
    return tuple(label if label in exact else by_key.get(_key(label), label) for label in labels)


def _key(label: Hashable) -> str:
    return as_cell(label).casefold()


def order_by_labels(kind: str, ours: list[Labels], theirs: list[Labels], name: str) -> Array | None:
    """Where each of our rows or columns stands in the file ``name``, or None if they pair by position.

    Labels that only count, as V1, V2 and 0, 1 do, stand for positions unless the other file shares them.
    """
    pairs = [pair for pair in product(ours, theirs) if not all(map(counts, pair))]
    for mine, other in sorted(pairs, key=lambda pair: has_repeats(pair[0])):
        spelt = respelt(other, mine)
        if not set(mine).isdisjoint(spelt):
            return Axis(kind, len(mine), mine).order(spelt, name)
    telling = [labels for labels in theirs if _identifies(labels)]
    if telling and any(map(_identifies, ours)):
        raise InputError(f"{name} has the {kind}s {listed(telling[0])}, not {listed(ours[0])}.")
    for labels in telling:
        if counts(sorted(labels, key=lambda label: (len(label), label))):
            raise InputError(f"{name} has its {kind}s in the order {listed(labels)}, with none to match.")
    return None


def _identifies(labels: Labels) -> bool:
    return not counts(labels) and not has_repeats(labels)


def load_weights(path: PathLike, losses: NumberTable, *, by_position: bool = False) -> NumberTable:
    """Read one weight for each of ``losses``, and put the rows and columns in their order."""
    with reading(path):
        weights = _parse_shaped(read_bytes(path), losses.values.shape)
    if by_position:
        return weights
    with _offering_positions():
        columns = order_by_labels("item", column_labels(losses), column_labels(weights), str(path))
        rows = None
        if len(losses.values) > 1:
            rows = order_by_labels("row", row_labels(losses), row_labels(weights), str(path))
    if rows is None and columns is None:
        return weights
    values = in_order(in_order(weights.values, rows).T, columns).T
    return replace(losses, values=values, notes=weights.notes, source=weights.source)


def in_one_order(tables: dict[str, NumberTable]) -> dict[str, Array]:
    """The values of each table, with the rows in the order of the first table that labels them."""
    known: list[Labels] = []
    matrices = {}
    for name, table in tables.items():
        theirs = row_labels(table)
        with _offering_positions():
            order = order_by_labels("sample", known, theirs, name) if known else None
        matrices[name] = in_order(table.values, order)
        ordered = [labels if order is None else tuple(labels[row] for row in order) for labels in theirs]
        known += [labels for labels in ordered if labels not in known]
    return matrices


@contextmanager
def _offering_positions() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} To ignore the labels, pass --by-position.") from None


def in_order(values: Array, order: Array | None) -> Array:
    return values if order is None else values[order]


def _parse_shaped(content: bytes, shape: tuple[int, ...]) -> NumberTable:
    """The table in ``content``. Where its layout is ambiguous, the known ``shape`` settles it."""
    try:
        return as_problems(parse_table(content, {}))
    except AmbiguousLayoutError:
        for header, index, decimal in product((False, True), (False, True), ("point", "comma")):
            with suppress(InputError):
                table = as_problems(parse_table(content, Layout(header=header, index=index, decimal=decimal)))
                if table.values.shape == shape:
                    return table
        raise InputError(
            f"it does not hold {shape[0]:,} rows of {shape[1]:,} numbers, as the losses do."
        ) from None
