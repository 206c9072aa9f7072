"""The table files that a spec names in place of bulky data."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, Names, choice, distinct, floats
from upcvx.base.labels import Axis
from upcvx.io.cells import counts, has_repeats
from upcvx.io.classes import load_classes
from upcvx.io.files import PathLike
from upcvx.io.layout import AmbiguousLayoutError
from upcvx.io.matching import column_labels, in_order, order_by_labels, respelt, row_labels
from upcvx.io.tables import Labels, NumberTable, as_problems, load_table, model_losses

Entry: TypeAlias = dict[str, Any]  # a spec, or one of the tables of keys in it

# For each part, the keys that hold one number for each item.
VECTORS = {"bounds": ("lower", "upper"), "turnover": ("previous", "cost"), "divergence": ("base",)}


class SpecTables:
    """Puts the data of each file that ``spec`` names in place of the name, with its labels aligned.

    Items that the spec does not name take the names of the first table that has any.
    """

    def __init__(self, folder: Path, spec: Entry) -> None:
        self.folder = folder
        self.spec = spec
        self.files: list[PathLike] = []
        self.notes: list[str] = []
        self.items = _items_of(spec)

    def fill_losses(self, rows: NumberTable | None) -> NumberTable | None:
        """Return ``rows`` of losses, or else the spec's own table of them, in the order of the items."""
        key = _key(self.spec, "losses")
        if own := self._load(self.spec.get(key)):
            own = as_problems(own)
            self._adopt(own.names)
        rows = rows or own
        if rows is None:
            return None
        self._adopt(rows.names)
        values = in_order(rows.values.T, self._item_order(column_labels(rows), "The table of losses")).T
        rows = NumberTable(values, labels=rows.labels, row_index=rows.row_index)
        self.spec[key] = model_losses(rows)
        return rows

    def fill_parts(self) -> None:
        for entry in self._entries("least_squares"):
            self._fill_rows(entry, "X", ("y",))
        for entry in self._entries("quadratic"):
            self._fill_square(entry, "Q")
        for entry in self._entries("linear"):
            self._fill_rows(entry, "A", ("at_most", "at_least", "exactly"))
        for entry in self._entries("group_by"):
            self._fill_categories(entry, "categories")
        for part, names in VECTORS.items():
            for entry in self._entries(part):
                for name in names:
                    self._fill_vector(entry, name)
        self._fill_vector(self.spec, "prior")
        if self.items is not None:
            self.spec.setdefault(_key(self.spec, "names"), self.items)

    def _entries(self, part: str) -> list[Entry]:
        given = self.spec.get(_key(self.spec, part), [])
        return [entry for entry in (given if isinstance(given, list) else [given]) if isinstance(entry, dict)]

    def _fill_vector(self, entry: Entry, name: str) -> None:
        key = _key(entry, name)
        if table := self._load(entry.get(key)):
            column = _as_column(table, name)
            entry[key] = self._by_item(column.labels, column.values[:, 0])

    def _fill_categories(self, entry: Entry, name: str) -> None:
        key = _key(entry, name)
        if options := _reference(entry.get(key)):
            file = options.pop("file")
            for option in options:
                choice(option, "key for a file of categories:", ("column", "header"))
            count = None if self.items is None else len(self.items)
            table = load_classes(self._path(file), count, **options)
            if count is None and table.names is None and "header" not in options:
                raise InputError(f"The first line of {file} could be a header. Say so with the key header.")
            self.notes += [f"{file}: {note}" for note in table.notes]
            categories = table.values
            if categories.dtype.kind != "U":  # the keys of a spec's limits are always text
                categories = np.char.mod("%.15g", categories)
            entry[key] = self._by_item(table.labels, categories)

    def _fill_rows(self, entry: Entry, name: str, row_names: tuple[str, ...]) -> None:
        """Fill in the matrix ``name``, and the vectors ``row_names``, which run along its rows."""
        key = _key(entry, name)
        rows = []
        if matrix := self._load(entry.get(key)):
            if matrix.values.shape[1] == 1:  # one row, saved as a column
                matrix = as_problems(matrix)
            entry[key] = self._by_item(matrix.names, matrix.values)
            rows = row_labels(matrix)
            if name == "A" and matrix.labels and not has_repeats(matrix.labels):
                entry[key] = self._with_row_labels(entry[key], matrix.labels)
        for row_name in row_names:
            key = _key(entry, row_name)
            given = entry.get(key)
            table = self._load(given)
            if table is None and rows and isinstance(given, dict):
                table = NumberTable(floats(given, row_name)[None], names=tuple(given))
            if table is not None:
                column = _as_column(table, row_name)
                order = order_by_labels("row", rows, row_labels(column), row_name) if rows else None
                entry[key] = in_order(column.values[:, 0], order)

    def _fill_square(self, entry: Entry, name: str) -> None:
        """Fill in a matrix that has a row and a column for each item."""
        key = _key(entry, name)
        if table := self._load(entry.get(key)):
            if table.values.shape[0] != table.values.shape[1]:
                raise InputError(f"{name} must be square, got shape {table.values.shape}.")
            self._adopt(table.names or table.labels)
            columns = column_labels(table) or row_labels(table)
            rows = [table.labels] if table.labels else columns
            values = in_order(table.values, self._item_order(rows, name))
            entry[key] = in_order(values.T, self._item_order(columns, name)).T

    def _adopt(self, labels: Labels | None) -> None:
        if self.items is None:
            self.items = labels

    def _item_order(self, labels: list[Labels], name: str) -> Array | None:
        if self.items is None:
            return None
        return order_by_labels("item", [tuple(map(str, self.items))], labels, name)

    def _by_item(self, labels: Labels | None, values: Array) -> Array | dict[Hashable, Array]:
        """``values``, with ``labels`` along the last axis, as `from_spec` takes them."""
        self._adopt(labels)
        if labels is None or self.items is None:
            return values
        spelt = respelt(labels, self.items)
        if spelt == self.items or (counts(labels) and set(spelt).isdisjoint(self.items)):
            return values
        return dict(zip(distinct(spelt), values.T, strict=True))

    def _with_row_labels(self, matrix: Array | dict[Hashable, Array], labels: Labels) -> object:
        """``matrix`` as columns by item, the first of which names the rows for the solution's report."""
        if isinstance(matrix, dict):
            columns = matrix
        elif self.items is not None and len(self.items) == matrix.shape[1]:
            columns = dict(zip(self.items, matrix.T, strict=True))
        else:
            return matrix
        first = next(iter(columns))
        return columns | {first: dict(zip(labels, columns[first], strict=True))}

    def _load(self, value: object) -> NumberTable | None:
        """The table that ``value`` names, if it names one."""
        options = _reference(value)
        if options is None:
            return None
        file = options.pop("file")
        chosen = options.pop("columns", None)
        unwanted = options.pop("without", None)
        transpose = options.pop("transpose", False)
        try:
            table = load_table(self._path(file), **options)
        except AmbiguousLayoutError as error:
            example = f'{{ file = "{file}", index = true }}'
            raise InputError(f"{error} In a spec, such options are keys, as in {example}.") from None
        self.notes += [f"{file}: {note}" for note in table.notes]
        if chosen is not None or unwanted is not None:
            table = _with_columns(table, chosen, unwanted)
        if not isinstance(transpose, bool):
            raise InputError(f"transpose must be true or false, got {transpose!r}.")
        return table.transposed() if transpose else table

    def _path(self, file: str) -> Path:
        path = self.folder / file
        inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.folder))
        if not inside:  # a spec may come from someone else, and an error quotes the file
            raise InputError(f"The spec names {file}, but its tables must be in its own folder or below.")
        if not os.path.isfile(path):
            raise InputError(f"The spec names {file}, but there is no file {path}.")
        self.files.append(path)
        return path


def _key(entry: Entry, name: str) -> str:
    """``name`` in the letter case that ``entry`` gives it."""
    return next((key for key in entry if key.casefold() == name.casefold()), name)


def _reference(value: object) -> Entry | None:
    """The options of a value that names a file, as "x.csv" and ``{file = "x.csv"}`` do."""
    options = dict(value) if isinstance(value, Mapping) and "file" in value else {"file": value}
    file = options["file"]
    is_file_name = isinstance(file, str) and file.isprintable() and Path(file).suffix[1:].isalpha()
    return options if is_file_name else None


def _items_of(spec: Entry) -> Names | None:
    names = spec.get(_key(spec, "names"))
    losses = spec.get(_key(spec, "losses"))
    if isinstance(names, list) and all(isinstance(name, Hashable) for name in names):
        return tuple(names)
    return tuple(losses) if isinstance(losses, dict) and not _reference(losses) else None


def _as_column(table: NumberTable, name: str) -> NumberTable:
    if min(table.values.shape) > 1:
        raise InputError(
            f"{name} needs one column, got shape {table.values.shape}. Choose one with the key columns."
        )
    return table if table.values.shape[1] == 1 else table.transposed()


def _with_columns(table: NumberTable, chosen: object, unwanted: object) -> NumberTable:
    """``table`` with the ``chosen`` columns, or all, and without the ``unwanted`` ones."""
    axis = Axis("column", table.values.shape[1], table.names)
    kept = np.arange(axis.count) if chosen is None else axis.select(chosen, "columns")
    if unwanted is not None:
        kept = kept[~np.isin(kept, axis.select(unwanted, "without"))]
    if not len(kept):
        raise InputError("The keys columns and without leave no column of the table.")
    names = None if table.names is None else tuple(table.names[j] for j in kept)
    return replace(table, values=table.values[:, kept], names=names)
