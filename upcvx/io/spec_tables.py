"""The table files that a spec names in place of bulky data."""

import os
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.containers import listed
from upcvx.base.errors import InputError
from upcvx.base.inputs import distinct, floats
from upcvx.io.cells import Labels, has_repeats
from upcvx.io.classes import classes_in, header_of_classes
from upcvx.io.files import PathLike, read_bytes, reading
from upcvx.io.matching import aligned, order_of, respelt
from upcvx.io.sheets import Layout, Sheet, check_layout, parse_sheet
from upcvx.io.tables import NumberTable, as_problems, names_in, to_table
from upcvx.problem.spec import STEPS

Entry: TypeAlias = dict[str, Any]  # a spec, or one of the tables of keys in it

SIDES = ("at_most", "at_least", "exactly")
# For each part, the keys that hold one number for each item.
VECTORS = {"bounds": ("lower", "upper"), "turnover": ("previous", "cost"), "divergence": ("base",)}
WEIGHTS = ("prior", "previous", "base")  # those that a column headed weight can fill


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
        self._sheets: dict[str, Sheet] = {}  # a survey is parsed once, however often it is named
        entries = [spec, *(entry for step in STEPS for entry in spec[step])]
        references = [_reference(value) for entry in entries for value in entry.values()]
        self._indexed = {options["file"] for options in references if options.get("index")}

    def fill_losses(self, rows: NumberTable | None) -> NumberTable | None:
        """Return ``rows`` of losses, or else the spec's own table of them, in the order of the items."""
        if own := self._load(self.spec.get("losses"), "loss"):
            own = as_problems(own)
            self.items = self.items or own.names
        rows = rows or own
        if rows is not None:
            rows = self._by_items(rows.transposed(), "The table of losses").transposed()
            self.spec["losses"] = rows.model_losses()
        return rows

    def fill_parts(self) -> None:
        for entry in self.spec["least_squares"]:
            self._fill_rows(entry, "X", ("y",))
        for entry in self.spec["quadratic"]:
            self._fill_square(entry, "Q")
        for entry in self.spec["linear"]:
            self._fill_rows(entry, "A", SIDES)
        for entry in self.spec["group_by"]:
            self._fill_categories(entry)
        vectors = [(entry, key) for part in VECTORS for entry in self.spec[part] for key in VECTORS[part]]
        for entry, key in [*vectors, (self.spec, "prior")]:
            if table := self._load(entry.get(key), "weight" if key in WEIGHTS else None):
                entry[key] = self._by_name(_as_column(table, key), key)
        if self.items is not None:
            self.spec.setdefault("names", self.items)

    def _fill_categories(self, entry: Entry) -> None:
        known: Labels = ()
        if options := _reference(entry["categories"]):
            column = options.pop("column", None)
            is_named = column is not None
            if not is_named and "header" not in options:
                options |= self._header_of_categories(options["file"])
            table = self._read(options, partial(classes_in, column=column), is_named=is_named)
            spellings, codes = np.unique(table.values, return_inverse=True)
            known = _as_categories(spellings.tolist())
            entry["categories"] = self._by_name(replace(table, values=np.array(known)[codes]), "categories")
        for side in SIDES:
            if options := _reference(entry.get(side)):
                margins = _as_column(self._read({"index": True} | options, to_table), side)
                if not margins.row_keys:
                    raise InputError(f"{options['file']} needs a category and a number in each row.")
                labels = respelt(_as_categories(margins.row_keys[0]), known)
                entry[side] = dict(zip(distinct(labels), margins.values.tolist(), strict=True))
                if side == "exactly" and (free := sorted(set(known).difference(labels))):
                    self.notes.append(f"{options['file']}: it has no {listed(free)}, which get what is left")

    def _header_of_categories(self, file: str) -> Layout:
        with reading(file):
            layout = header_of_classes(read_bytes(self._path(file)), len(self.items or ()))
        if not self.items and not layout["header"]:
            raise InputError(f"The first line of {file} could be a header. Say so with the key header.")
        return layout

    def _fill_rows(self, entry: Entry, key: str, row_keys: tuple[str, ...]) -> None:
        """Fill in the matrix ``key``, and the vectors ``row_keys``, which run along its rows."""
        rows: Sequence[Labels] = ()
        if matrix := self._load(entry[key]):
            if matrix.values.shape[1] == 1:  # one row, saved as a column
                matrix = as_problems(matrix)
            rows = matrix.row_keys
            entry[key] = self._by_name(matrix.transposed(), key)
            if key == "A" and matrix.labels and not has_repeats(matrix.labels):
                entry[key] = self._framed(entry[key], matrix.labels)
        for row_key in row_keys:
            given = entry.get(row_key)
            table = self._load(given)
            if table is None and rows and isinstance(given, dict):
                table = NumberTable(floats(given, row_key)[:, None], row_keys=(tuple(given),))
            if table is not None:
                column = _as_column(table, row_key)
                entry[row_key] = (aligned(column, rows, "row", row_key) if rows else column).values

    def _fill_square(self, entry: Entry, key: str) -> None:
        """Fill in a matrix that has a row and a column for each item. The labels of either serve both."""
        if table := self._load(entry[key]):
            if table.values.shape[0] != table.values.shape[1]:
                raise InputError(f"{key} must be square, got shape {table.values.shape}.")
            rows = (table.labels,) if table.labels else table.column_keys
            table = replace(table, column_keys=table.column_keys or table.row_keys, row_keys=rows)
            self.items = self.items or table.names or table.labels
            entry[key] = self._by_items(self._by_items(table.transposed(), key).transposed(), key).values

    def _by_items(self, table: NumberTable, key: str) -> NumberTable:
        """``table``, which has a row for each item, in their order."""
        self.items = self.items or table.labels
        return aligned(table, [tuple(map(str, self.items))], "item", key) if self.items else table

    def _by_name(self, table: NumberTable, key: str) -> Any:
        """The rows of ``table``, for some or all of the items, as the columns that `from_spec` takes."""
        self.items = self.items or table.labels
        if not self.items or table.labels in (None, self.items):
            return table.values.T
        order = order_of([tuple(map(str, self.items))], table.row_keys, "item", key, partial=True)
        if order is None:
            return table.values.T
        if order.min() >= 0:
            return table.values[order].T
        return {item: table.values[row] for item, row in zip(self.items, order, strict=True) if row >= 0}

    def _framed(self, matrix: Any, labels: Labels) -> Any:
        """``matrix`` with the labels by which a solution reports on its rows."""
        import pandas as pd

        has_all_items = not isinstance(matrix, dict) and matrix.shape[1] == len(self.items or ())
        return pd.DataFrame(matrix, index=labels, columns=self.items if has_all_items else None)

    def _load(self, value: object, heading: str | None = None) -> NumberTable | None:
        options = _reference(value)
        return self._read(options, partial(to_table, heading=heading)) if options else None

    def _read(
        self, options: Entry, make: Callable[..., NumberTable], *, is_named: bool = False
    ) -> NumberTable:
        """What ``make`` finds in the file that ``options`` name, perhaps in a column that ``is_named``."""
        layout: Any = dict(options)
        file = layout.pop("file")
        transpose = layout.pop("transpose", False)
        if not isinstance(transpose, bool):
            raise InputError(f"transpose must be true or false, got {transpose!r}.")
        check_layout(layout)
        if is_named or names_in(layout.get("columns")):
            layout.setdefault("header", True)
            layout.setdefault("index", file in self._indexed or None)
        path = self._path(file)
        key = repr([file, *map(layout.get, ("header", "index", "decimal", "skip_lines", "sheet"))])
        try:
            with reading(path):
                if key not in self._sheets:
                    self._sheets[key] = parse_sheet(read_bytes(path), layout)
                table = make(self._sheets[key], layout)
        except InputError as error:
            if option := re.search(" --(header|index|totals)", str(error)):
                example = f'{{ file = "{file}", {option[1]} = true }}'
                raise InputError(f"{error} In a spec, options are keys, as in {example}.") from None
            raise
        self.notes += [f"{file}: {note}" for note in table.notes]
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


def _reference(value: object) -> Entry:
    """The options of a value that names a file, as "x.csv" and ``{file = "x.csv"}`` do; or else none."""
    options = dict(value) if isinstance(value, dict) and "file" in value else {"file": value}
    file = options["file"]
    is_file_name = isinstance(file, str) and file.isprintable() and Path(file).suffix[1:].isalpha()
    return options if is_file_name else {}


def _as_categories(cells: Sequence[str]) -> Labels:
    """pandas may write the category 2 as 2.0."""
    return tuple(re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell) for cell in cells)


def _items_of(spec: Entry) -> tuple[Hashable, ...] | None:
    names = spec.get("names")
    losses = spec.get("losses")
    if isinstance(names, list) and all(isinstance(name, Hashable) for name in names):
        return tuple(names)
    return tuple(losses) if isinstance(losses, dict) and not _reference(losses) else None


def _as_column(table: NumberTable, key: str) -> NumberTable:
    """``table`` with a vector of values, whether the file has them in a row or in a column."""
    if min(table.values.shape) > 1:
        raise InputError(f"{key} needs one column, but has several. Choose one with the key columns.")
    column = table if table.values.shape[1] == 1 else table.transposed()
    return replace(column, values=column.values[:, 0])
