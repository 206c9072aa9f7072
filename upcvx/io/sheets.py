"""The cells of a CSV file, a workbook or a Parquet file, before any column has been given its part."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypedDict

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, integer
from upcvx.io.cells import Labels, are_ids, is_number, to_float
from upcvx.io.files import MAX_TEXT_BYTES, check_size, check_unzipped_size, parsing, to_text
from upcvx.io.lines import AmbiguousLayoutError, Row, rows_of, separator_of, take_header, without_comments

SAMPLE_ROWS = 1_000
SAMPLE_CELLS = 100_000  # a wide table is judged by fewer rows,
LEAST_ROWS = 20  # but by no fewer than these, of which some may be titles
MAX_CELLS = MAX_TEXT_BYTES // 2  # as many as the largest text file can fill
WORKBOOKS = {b"PK\x03\x04": "openpyxl", b"\xd0\xcf\x11\xe0": "xlrd"}  # the engine, by the first bytes
MARKS = {"point": ".", "comma": ","}
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
PADDED = re.compile(r"0\d")
NUMBER_ADVICE = (
    "Write plain numbers, with one decimal mark (--decimal) and inf for an absent item. Pass --index if "
    "the column labels the rows, --without to leave it out, or --skip-lines to pass over titles."
)


class Layout(TypedDict, total=False):
    """The options that settle how a table is read. `load_table` describes them."""

    header: bool | None
    index: bool | None
    totals: bool | None
    decimal: str | None
    skip_lines: int
    sheet: str | None
    columns: Sequence[str | int] | None
    without: Sequence[str | int] | None


@dataclass(frozen=True, eq=False)
class Sheet:
    """Rows of ``cells`` under ``titles``, which are empty if there is no header."""

    titles: list[str]
    sample: Array  # the first rows as text, by which the columns are judged
    cells: Any  # a frame or an array
    decimal: str = "."
    notes: tuple[str, ...] = ()
    rows: Callable[[], Iterator[Row]] | None = None  # reads the cells again, as they are written
    _texts: dict[int, Labels] = field(default_factory=dict, init=False)

    def texts(self, column: int) -> Labels:
        if column not in self._texts:
            cells = np.asarray(self.cells.take([column], axis=1)).ravel().tolist()
            self._texts[column] = tuple(map(str.strip, map(str, cells)))
        return self._texts[column]

    def numbers(self, columns: Sequence[int]) -> Array:
        cells = np.asarray(self.cells.take(columns, axis=1))
        if cells.dtype.kind in "biuf":
            return cells.astype(float, copy=False)
        values = []
        try:
            for cell in cells.flat:
                values.append(cell if isinstance(cell, int | float) else to_float(str(cell), self.decimal))
        except ValueError:
            row, position = divmod(len(values), len(columns))
            raise self.fault(row, columns[position], f"is not a number. {NUMBER_ADVICE}") from None
        return np.array(values, dtype=float).reshape(cells.shape)

    def fault(self, row: int, column: int, cause: str) -> InputError:
        where = f"line {next(islice(self.rows(), row, None)).line}" if self.rows else f"row {row + 1}"
        return InputError(
            f"{where}, column {column + 1} holds {self.texts(column)[row][:40]!r}, which {cause}"
        )


def check_layout(layout: Layout) -> None:
    for option, value in layout.items():
        choice(option, "option", list(Layout.__annotations__))
        if option in ("header", "index", "totals") and not isinstance(value, bool | None):
            raise InputError(f"{option} must be true or false, got {value!r}.")


def parse_sheet(content: bytes, layout: Layout) -> Sheet:
    check_layout(layout)
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        with parsing("NumPy file"):
            return _from_npy(content)
    if content.startswith(b"PAR1\x15"):
        with parsing("Parquet file", needs="pyarrow"):
            return _from_parquet(content)
    if engine := WORKBOOKS.get(content[:4]):
        with parsing("workbook", needs=engine):
            return _from_workbook(content, engine, layout)
    with parsing("table"):
        return _from_text(to_text(content), layout)


def _from_npy(content: bytes) -> Sheet:
    array = np.load(io.BytesIO(content), allow_pickle=False)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(f"it holds {array.dtype} of shape {array.shape}, not a vector or matrix of numbers.")
    cells = array.reshape(len(array), -1)
    return Sheet([""] * cells.shape[1], np.empty((0, cells.shape[1]), dtype=object), cells)


def _from_parquet(content: bytes) -> Sheet:
    import pandas as pd
    from pyarrow.parquet import read_metadata

    size = read_metadata(io.BytesIO(content))
    check_size(size.num_rows * size.num_columns, MAX_CELLS, "cells")
    frame = pd.read_parquet(io.BytesIO(content))
    if frame.empty:
        raise InputError("it is empty.")
    is_bare = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    titles = [""] * (0 if is_bare else frame.index.nlevels) + [str(name) for name in frame.columns]
    frame = frame.reset_index(drop=is_bare, allow_duplicates=True).set_axis(range(len(titles)), axis=1)
    for j, column in frame.items():
        if column.hasnans or column.dtype.kind == "M":
            frame[j] = column.astype(str).where(column.notna(), "")
    return Sheet(titles, frame.head(SAMPLE_ROWS).astype(str).to_numpy(object), frame)


def _from_workbook(content: bytes, engine: str, layout: Layout) -> Sheet:
    """A sheet has titles and gaps as a CSV file does, so it is read as one."""
    import pandas as pd

    check_unzipped_size(io.BytesIO(content), MAX_TEXT_BYTES)
    with pd.ExcelFile(io.BytesIO(content), engine=engine) as book:
        first, *others = book.sheet_names
        name = choice(layout.get("sheet") or first, "sheet", book.sheet_names)
        frame = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
    text = frame.to_csv(header=False, index=False).replace(" 00:00:00", "")
    sheet = _from_text(to_text(text.encode()), layout, ",")
    if others and not layout.get("sheet"):
        return replace(sheet, notes=(*sheet.notes, f"read the sheet {first!r}; --sheet chooses another"))
    return sheet


def _from_text(text: str, layout: Layout, separator: str | None = None) -> Sheet:
    notes: list[str] = []
    decimal = layout.get("decimal")
    text = _from_line(text, integer(layout.get("skip_lines", 0), "skip_lines", least=0) + 1)
    separator = separator or separator_of(text, decimal, notes)
    text = without_comments(text, separator).rstrip(" \n" + separator)
    remaining = rows_of(text, separator)
    head = list(islice(remaining, LEAST_ROWS))
    if not head:
        raise InputError("it is empty.")
    room = SAMPLE_CELLS // max(len(row.cells) for row in head)
    rows = head + list(islice(remaining, min(SAMPLE_ROWS, room)))
    header = take_header(rows, layout.get("header"), layout.get("index"), is_spaced=separator == " ")
    if not rows:
        raise InputError(f"it holds no numbers below its header, {header}.")
    if titles_above := [row for row in head if row.line < (header or rows[0]).line]:
        notes.append(f"skipped {titles_above[0]}" + (" and other titles" if titles_above[1:] else ""))
    body = _from_line(text, rows[0].line)
    if (gap := body.find("\n\n", rows[0].line)) >= 0:
        line = body.count("\n", 0, gap) + 2
        notes.append(f"skipped line {line}, which is empty or a comment, and any others like it")
    width = len((header or rows[0]).cells)
    if longer := next((row for row in rows if len(row.cells) > width), None):
        raise InputError(
            f"{longer} has {len(longer.cells)} cells, but the table has {width} columns. Write numbers "
            "without thousands separators. To pass over titles, use --skip-lines."
        )
    check_size(body.count("\n") * width, MAX_CELLS, "cells")
    sample = np.array([row.cells + [""] * (width - len(row.cells)) for row in rows], dtype=object)
    mark = MARKS[choice(decimal, "decimal mark", list(MARKS))] if decimal else _mark(sample, separator)
    # Importing pandas takes longer than the rest of a small job, and it is slow on a few very long rows.
    cells = sample if next(remaining, None) is None else _frame(body, sample, separator, mark)
    titles = header.cells if header else [""] * width
    return Sheet(titles, sample, cells, mark, tuple(notes), partial(rows_of, body, separator))


def _from_line(text: str, line: int) -> str:
    """``text`` with the lines above ``line`` emptied, so that the others keep their numbers."""
    parts = text.split("\n", min(line - 1, len(text)))
    return "\n" * (len(parts) - 1) + "".join(parts[line - 1 :])


def _mark(sample: Array, separator: str) -> str:
    """The decimal mark that the numbers show, or else the one that is usual beside ``separator``."""
    usual, unusual = ("comma", "point") if separator == ";" else ("point", "comma")
    if any(MARKS[usual] in cell and is_number(cell) for cell in sample.flat):
        return MARKS[usual]
    shown = [cell for cell in sample.flat if MARKS[unusual] in cell and is_number(cell)]
    if shown and all(map(THOUSANDS.fullmatch, shown)):
        raise AmbiguousLayoutError(
            f"{shown[0]!r} could hold a decimal mark or a thousands separator. Pass --decimal {unusual} if "
            "it is the first, or save the file without them."
        )
    return MARKS[unusual if shown else usual]


def _frame(body: str, sample: Array, separator: str, decimal: str) -> Any:
    """All the rows. Words and codes stay as they are written, so that True is not 1, and 007 is not 7."""
    import pandas as pd

    def is_written(column: int) -> bool:
        cells = sample[:, column]
        is_code = cells[0].isdecimal() and (any(map(PADDED.match, cells)) or (column == 0 and are_ids(cells)))
        return is_code or not is_number(cells[0])

    columns = range(sample.shape[1])
    is_exact = np.lib.NumpyVersion(pd.__version__) >= "3.1.0"  # before that, the last digit could be off
    return pd.read_csv(
        io.BytesIO(body.encode()),
        sep=separator,
        decimal=decimal,
        names=columns,
        dtype=dict.fromkeys(filter(is_written, columns), object),
        na_filter=False,
        skipinitialspace=True,
        low_memory=False,  # otherwise a column can be of one type above and another below
        **({} if is_exact else {"float_precision": "round_trip"}),
    )
