"""The table files that a spec names in place of bulky data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import distinct
from upcvx.base.labels import Axis
from upcvx.io.cells import counts
from upcvx.io.classes import load_classes
from upcvx.io.files import PathLike
from upcvx.io.layout import AmbiguousLayoutError
from upcvx.io.matching import in_order, order_by_labels, respelt, row_labels
from upcvx.io.tables import Labels, NumberTable, as_problems, load_table

LIMITS = ("at_most", "at_least", "exactly")

# For each part with a matrix: its key, and the keys that have one entry for each of its rows.
MATRICES = {"least_squares": ("X", ("y",)), "quadratic": ("Q", ()), "linear": ("A", LIMITS)}
# For each part, the keys that have one number for each item.
VECTORS = {"bounds": ("lower", "upper"), "turnover": ("previous", "cost"), "divergence": ("base",)}
CATEGORIES = ("group_by", "categories")


def key_in(table: object, name: str) -> str | None:
    """How ``table`` spells the key ``name``, if it is a table and has it."""
    keys = table if isinstance(table, Mapping) else ()
    return next((key for key in keys if key.casefold() == name.casefold()), None)


def _reference(value: object) -> dict[str, Any] | None:
    """The options of a value that names a file, as "x.csv" and ``{file = "x.csv"}`` do."""
    if isinstance(value, str) and Path(value).suffix[1:].isalpha():
        return {"file": value}
    if isinstance(value, dict) and isinstance(value.get("file"), str) and _reference(value["file"]):
        return dict(value)
    return None


class SpecTables:
    """Puts the data of each file that ``spec`` names in place of the name, with its labels aligned."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        self.folder = folder
        self.spec = spec
        self.files: list[PathLike] = []
        self.notes: list[str] = []
        self.items: Labels | None = None
        for name in ("names", "items", "losses"):
            named = spec.get(key_in(spec, name) or name)
            kind = dict if name == "losses" else list
            if self.items is None and isinstance(named, kind) and not _reference(named):
                self.items = tuple(named)

    def adopt(self, labels: Labels | None) -> None:
        """Name the items by ``labels``, unless they have names."""
        if self.items is None:
            self.items = labels

    def take_losses(self) -> NumberTable | None:
        key = key_in(self.spec, "losses")
        table = self._load(self.spec[key]) if key else None
        return None if table is None else as_problems(table)

    def filled_in(self) -> dict[str, Any]:
        for part, (matrix_key, row_keys) in MATRICES.items():
            for entry in self._entries(part):
                self._fill_matrix(entry, matrix_key, row_keys)
        for part, keys in VECTORS.items():
            for entry in self._entries(part):
                for key in keys:
                    self._fill_vector(entry, key)
        self._fill_vector(self.spec, "prior")
        for entry in self._entries(CATEGORIES[0]):
            self._fill_categories(entry, CATEGORIES[1])
        losses = self.spec.get(key_in(self.spec, "losses") or "losses")
        if self.items is not None and not isinstance(losses, dict) and not key_in(self.spec, "names"):
            self.spec["names"] = self.items
        return self.spec

    def _entries(self, part: str) -> list[Any]:
        entries = self.spec.get(key_in(self.spec, part) or part, [])
        return entries if isinstance(entries, list) else [entries]

    def _path(self, name: str) -> Path:
        path = self.folder / name
        if not path.resolve().is_relative_to(self.folder.resolve()):  # a spec may come from someone else
            raise InputError(f"The spec names {name}, but its tables must be in its own folder or below.")
        if not path.is_file():
            raise InputError(f"The spec names {name}, but there is no file {path}.")
        self.files.append(path)
        return path

    def _load(self, value: object) -> NumberTable | None:
        """The table that ``value`` names, if it names one."""
        options = _reference(value)
        if options is None:
            return None
        name = options.pop("file")
        chosen = options.pop("columns", None)
        unwanted = options.pop("without", None)
        try:
            table = load_table(self._path(name), **options)
        except AmbiguousLayoutError as error:
            raise InputError(
                f'{error} In a spec, options are keys: {{ file = "{name}", index = true }}.'
            ) from None
        self.notes += [f"{name}: {note}" for note in table.notes]
        if chosen is None and unwanted is None:
            return table
        return _with_columns(table, chosen, unwanted)

    def _by_item(self, labels: Labels | None, values: Any) -> Any:
        """``values``, with an entry for each of ``labels`` along its last axis, as `from_spec` takes them."""
        self.adopt(labels)
        if labels is None or self.items is None:
            return values
        spelt = respelt(labels, self.items)
        if spelt == self.items or (counts(labels) and set(spelt).isdisjoint(self.items)):
            return values
        return dict(zip(distinct(spelt), values.T, strict=True))

    def _fill_vector(self, entry: Any, name: str) -> None:
        key = key_in(entry, name)
        if key and (table := self._load(entry[key])):
            vector = _as_vector(table, name)
            entry[key] = self._by_item(vector.labels, vector.values)

    def _fill_categories(self, entry: Any, name: str) -> None:
        key = key_in(entry, name)
        if key and isinstance(entry[key], str) and _reference(entry[key]):
            table = load_classes(self._path(entry[key]), None if self.items is None else len(self.items))
            self.notes += [f"{entry[key]}: {note}" for note in table.notes]
            entry[key] = self._by_item(table.labels, table.values)

    def _fill_matrix(self, entry: Any, name: str, row_keys: tuple[str, ...]) -> None:
        key = key_in(entry, name)
        matrix = self._load(entry[key]) if key else None
        if matrix is not None and name == "A" and matrix.values.shape[1] == 1:
            matrix = as_problems(matrix)  # one row, saved as a column
        rows = [] if matrix is None else row_labels(matrix)
        if matrix is not None:
            entry[key] = self._square(matrix) if name == "Q" else self._by_item(matrix.names, matrix.values)
        for row_key in filter(None, (key_in(entry, row_name) for row_name in row_keys)):
            table = self._load(entry[row_key])
            if table is None and rows and isinstance(entry[row_key], dict):
                table = NumberTable(
                    np.array([*entry[row_key].values()])[:, None], labels=tuple(entry[row_key])
                )
            if table is not None:
                vector = _as_vector(table, row_key)
                order = order_by_labels("row", rows, row_labels(vector), row_key) if rows else None
                entry[row_key] = in_order(vector.values, order)

    def _square(self, table: NumberTable) -> Any:
        """A matrix with both its rows and its columns in the order of the items."""
        columns = table.names or table.labels
        self.adopt(columns)
        if columns is None or self.items is None:
            return table.values
        items = [tuple(map(str, self.items))]
        column_order = order_by_labels("item", items, [columns], "Q")
        row_order = order_by_labels("item", [columns], row_labels(table), "The first column of Q")
        if table.values.shape[0] != table.values.shape[1]:
            raise InputError(f"Q must be square, got shape {table.values.shape}.")
        symmetric = in_order(table.values, row_order)
        return in_order(in_order(symmetric, column_order).T, column_order).T


def _as_vector(table: NumberTable, name: str) -> NumberTable:
    """A table of one row or one column, with its values flat and labelled as rows."""
    if min(table.values.shape) > 1:
        raise InputError(
            f"{name} needs one row or column, got shape {table.values.shape}. Choose with columns."
        )
    column = table if table.values.shape[1] == 1 else table.transposed()
    return replace(column, values=column.values[:, 0])


def _with_columns(table: NumberTable, chosen: Any, unwanted: Any) -> NumberTable:
    """``table`` with the ``chosen`` columns, or all, and without the ``unwanted`` ones."""
    axis = Axis("column", table.values.shape[1], table.names)

    def positions(keys: Any) -> list[int]:
        return [axis.position(key) for key in (keys if isinstance(keys, list) else [keys])]

    dropped = set() if unwanted is None else set(positions(unwanted))
    kept = [j for j in (range(axis.count) if chosen is None else positions(chosen)) if j not in dropped]
    if not kept:
        raise InputError("The keys columns and without leave no column of the table.")
    names = None if table.names is None else tuple(table.names[j] for j in kept)
    return replace(table, values=table.values[:, kept], names=names)
