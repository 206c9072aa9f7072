"""The class or the category of each row of a table. None may be missing."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from upcvx.base.containers import dense, is_sparse
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice
from upcvx.io.arrays import Matrix
from upcvx.io.cells import MISSING, NUMBERS, has_repeats, is_number, kinds
from upcvx.io.files import read_bytes, reading
from upcvx.io.sheets import Layout, Sheet, parse_sheet
from upcvx.io.tables import NumberTable, key_columns, labelled

CLASS_NAME = re.compile(
    r"(y|gt|gnd|truth|ground_?truth|(true_?|class_?)?labels?|class(es|id)?|targets?|y_?true)(\[\d+\])?",
    re.IGNORECASE,
)
MAX_ONE_HOT_CLASSES = 1_000  # a wider sparse matrix is a view, and too large to make dense


def as_classes(array: Matrix) -> Array | None:
    """A vector of classes from a vector or a one-hot matrix; None if ``array`` is neither."""
    if is_sparse(array) and min(array.shape) > MAX_ONE_HOT_CLASSES:
        return None
    array = np.squeeze(dense(array))
    if array.ndim == 1:
        is_whole = array.dtype.kind in "ubf" and np.isfinite(array).all() and (array % 1 == 0).all()
        return array.astype(int) if is_whole else array
    if array.ndim == 2 and np.isin(array, (-1, 0, 1)).all():
        for axis in (1, 0):
            if ((array == 1).sum(axis=axis) == 1).all():
                return array.argmax(axis=axis)
    return None


def is_class_file(path: Path) -> bool:
    """Whether a table has a usual name for classes, and no fractions, as a view named y.csv has."""
    if not CLASS_NAME.fullmatch(path.stem):
        return False
    with reading(path):
        last = parse_sheet(read_bytes(path), {"header": False, "decimal": "point"}).sample[:, -1]
    return not any(re.search(r"[.,]0*[1-9]", cell) for cell in last if is_number(cell))


def load_classes(path: Path, count: int) -> NumberTable:
    """The classes of ``count`` samples, in a column, a row or a one-hot table."""
    with reading(path):
        content = read_bytes(path)
        sheet = parse_sheet(content, header_of_classes(content, count))
        width = len(sheet.titles)
        if width > 1 and (len(sheet.sample) == 1 or set(sheet.sample.flat) <= {"0", "1", "0.0", "1.0"}):
            table = NumberTable(np.column_stack([sheet.texts(j) for j in range(width)]))
        else:
            table = classes_in(sheet, {})
    with suppress(ValueError):
        table = replace(table, values=table.values.astype(float))
    classes = as_classes(table.values)
    return table if classes is None else replace(table, values=classes)


def header_of_classes(content: bytes, count: int) -> Layout:
    """Text cannot tell a header from classes, but its usual names can, or a known ``count`` of rows."""
    bare: Layout = {"header": False, "decimal": "point"}
    sheet = parse_sheet(content, bare)
    if not sheet.rows or len(sheet.sample) < 2:
        return bare if sheet.rows else {"header": True}
    surplus = max(len(sheet.cells) - (count or len(sheet.cells)), 0)
    above = sheet.sample[: surplus or 1, -1].tolist()
    below = set(sheet.sample[surplus or 1 :, -1])
    first = sheet.sample[0]
    is_usual = any(CLASS_NAME.fullmatch(name) or name in ("x", "cluster") for name in first)  # R's and ours
    are_names = below.isdisjoint(above) and not kinds(above) & NUMBERS
    is_from_pandas = surplus and above == ["0"]
    if not first[0] or is_from_pandas or (are_names and (surplus or is_usual or kinds(below) <= NUMBERS)):
        line = next(islice(sheet.rows(), len(above) - 1, None)).line
        return bare | {"header": True, "skip_lines": line - 1}
    return bare


def classes_in(sheet: Sheet, layout: Layout, column: str | None = None) -> NumberTable:
    """The text of ``column``, or of the one with a usual name, or else of the last that repeats itself."""
    titles = sheet.titles
    columns = range(len(titles))
    usual = [j for j in columns if CLASS_NAME.fullmatch(titles[j])]
    candidates = usual or [j for j in columns if has_repeats(sheet.sample[:, j])] or [columns[-1]]
    if column is not None:
        candidates = [titles.index(choice(column, "column", titles))]
    chosen = candidates[-1]
    cells = sheet.texts(chosen)
    spellings: dict[str, str] = {}
    for cell in dict.fromkeys(cells):
        if MISSING.fullmatch(cell):
            raise sheet.fault(cells.index(cell), chosen, "is missing. Remove the row, or give it a category.")
        key = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        if spellings.setdefault(key, cell) != cell and len(key) > 1:  # A and a may well be two classes
            raise InputError(f"{spellings[key]!r} and {cell!r} could be one class or two. Spell them alike.")
    keys, _ = key_columns(sheet, layout, chosen)
    keys = [j for j in keys if "fraction" not in kinds(sheet.sample[:, j])]
    notes = [f"took the last of {len(candidates)} possible columns"] * (len(candidates) > 1)
    return replace(labelled(sheet, np.array(cells), keys, layout, picked=True), notes=(*sheet.notes, *notes))
