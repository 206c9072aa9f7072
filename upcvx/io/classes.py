"""The true class of each sample, from an array or from a text file."""

import re
import unicodedata
from operator import itemgetter
from pathlib import Path

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice
from upcvx.io.arrays import Matrix
from upcvx.io.cells import counts, glimpse, has_repeats, is_number, rows_of, separator_of, to_number
from upcvx.io.files import read_bytes, reading, to_text
from upcvx.io.tables import Labels, NumberTable

CLASS_NAME = re.compile(
    r"(y|gt|gnd|truth|ground_?truth|(true_?|class_?)?labels?|class(es|id)?|targets?|y_?true)(\[\d+\])?",
    re.IGNORECASE,
)
MAX_LINES = 10_000_000  # each takes some 300 bytes while it is read
OTHER_HEADERS = ("x", "cluster")  # as R and upcvx cluster name a column of classes
MAX_ONE_HOT_CLASSES = 1_000  # a wider sparse matrix is a view, and too large to make dense


def as_classes(array: Matrix) -> Array | None:
    """A vector of classes from a vector or a one-hot matrix; None if ``array`` is neither."""
    if not isinstance(array, np.ndarray):
        if min(array.shape) > MAX_ONE_HOT_CLASSES:
            return None
        array = array.toarray()
    array = np.squeeze(array)
    if array.ndim == 1:
        is_whole = array.dtype.kind in "ub" or (array.dtype.kind == "f" and _are_whole(array))
        return array.astype(int) if is_whole else array
    if array.ndim == 2 and np.isin(array, (-1, 0, 1)).all():
        for axis in (1, 0):
            if ((array == 1).sum(axis=axis) == 1).all():
                return array.argmax(axis=axis)
    return None


def _are_whole(array: Array) -> bool:
    return bool(np.isfinite(array).all() and (array == array.round()).all())


def is_class_file(path: Path) -> bool:
    """Whether a text file has a usual name for classes, and no fractions, as a view named y.csv has."""
    if not CLASS_NAME.fullmatch(path.stem):
        return False
    with reading(path):
        last = map(to_number, {row[-1] for row in _read_rows(path)})
    return all(number is None or number.is_integer() for number in last)


def load_classes(
    path: Path, count: int | None, *, column: str | None = None, header: bool | None = None
) -> NumberTable:
    """The classes of ``count`` samples in a text file, labelled by any other column that tells them apart.

    They are in the ``column`` of that name, or one with a usual name, or else the last that repeats itself.
    """
    with reading(path):
        rows = _read_rows(path)
        head = [] if header is False else _head(rows, count)
        if not head and (header or column):
            head = rows[:1]
        columns = _columns(rows[len(head) :])
        notes = [f"skipped the lines above its header, from {glimpse(head[0])} on"] if len(head) > 1 else []
        names = head[-1] if head else ()
        if (decoded := _from_one_hot(columns)) is not None:
            return NumberTable(decoded, names=names or None, notes=tuple(notes))
        candidates = _candidates(columns, names, column)
        classes = candidates[-1]
        if len(candidates) > 1:
            notes.append(f"took the last of {len(candidates)} possible columns ({glimpse(classes)})")
        keys = sorted(
            (cells for cells in columns if cells is not classes and not has_repeats(cells)), key=counts
        )
        return NumberTable(
            values=_values(classes),
            names=names or None,
            labels=keys[0] if keys else None,
            row_index=keys[-1] if len(keys) > 1 else None,
            notes=tuple(notes),
        )


def _from_one_hot(columns: list[Labels]) -> Array | None:
    if len(columns) < 2 or not all(to_number(cell) in (0, 1) for cells in columns for cell in cells):
        return None
    marks = np.array([_values(cells) for cells in columns])
    return marks.argmax(axis=0) if (marks.sum(axis=0) == 1).all() else None


def _candidates(columns: list[Labels], names: Labels, wanted: str | None) -> list[Labels]:
    """The columns that could hold the classes."""
    by_name = dict(zip(reversed(names), reversed(columns), strict=False))  # R gives an index no name
    if wanted is not None:
        return [by_name[choice(wanted, "column", list(by_name))]]
    named = [cells for name, cells in by_name.items() if CLASS_NAME.fullmatch(name)]
    return named or list(filter(has_repeats, columns)) or columns[-1:]


def _read_rows(path: Path) -> list[Labels]:
    """The cells of each row, as plain tuples, which the garbage collector need not visit."""
    text = to_text(read_bytes(path))
    if text.count("\n") > MAX_LINES:
        raise InputError(f"it exceeds the limit of {MAX_LINES:,} lines.")
    separator = separator_of(text)
    rows = [tuple(row.cells) for row in rows_of(text, separator)]
    if separator == " " and '"' not in text and not all(is_number(row[0]) for row in rows[1:]):
        rows = [tuple(row.cells) for row in rows_of(text, ",")]  # the name of a class may hold spaces
    return [(cell,) for cell in rows[0]] if len(rows) == 1 else rows


def _head(rows: list[Labels], count: int | None) -> list[Labels]:
    """The titles and the header: the lines beyond ``count`` that are no classes, or a plain header."""
    if len(rows) < 2:
        return []
    last_cells = [row[-1] for row in rows]
    surplus = max(0, len(rows) - count) if count else 0
    names = last_cells[:surplus]
    below = set(last_cells[max(1, surplus) :])
    is_from_pandas = names == ["0"]
    if names and (is_from_pandas or not any(name in below or is_number(name) for name in names)):
        return rows[:surplus]
    first = rows[0]
    has_usual_name = any(CLASS_NAME.fullmatch(name) or name in OTHER_HEADERS for name in first)
    is_only_text = not is_number(first[-1]) and all(map(is_number, below))
    is_header = not first[0] or is_only_text or (has_usual_name and first[-1] not in below)
    return rows[:1] if is_header else []


def _columns(rows: list[Labels]) -> list[Labels]:
    if not rows:
        raise InputError("it is empty.")
    width = len(rows[0])
    for row in rows:
        if len(row) != width:
            raise InputError(f"the lines ({glimpse(rows[0])}) and ({glimpse(row)}) differ in length.")
    return [tuple(map(itemgetter(j), rows)) for j in range(width)]


def _values(cells: Labels) -> Array:
    """Numbers if they all are, and otherwise text."""
    numbers = {cell: to_number(cell) for cell in dict.fromkeys(cells)}
    if None not in numbers.values():
        return np.array([numbers[cell] for cell in cells])
    spellings: dict[str, str] = {}
    for cell in numbers:
        key = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        other = spellings.setdefault(key, cell)
        if other != cell and len(key) > 1:  # A and a may well be two classes
            raise InputError(f"{other!r} and {cell!r} could be one class or two. Spell them alike, or apart.")
    return np.array(cells)
