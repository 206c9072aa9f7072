"""The rows of a table below its header, read a block at a time so that memory stays near the file's size."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from itertools import chain

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.io.cells import SEPARATORS, Row, for_float, glimpse, is_number, rows_of

BLOCK_CHARACTERS = 250_000
FLOAT_DIGITS = 15  # a float holds this many, so more tell nothing further about rounding
EMPTY_LINE = re.compile(rf'\n[ "{SEPARATORS}]*(\n|\Z)')
LENIENT = Context(traps=[])  # an absurd exponent gives NaN
TITLE_ADVICE = "To pass over titles that hold numbers, use --skip-lines."


@dataclass(frozen=True)
class Columns:
    """What each column of a table holds, by position."""

    width: int
    numbers: list[int]
    keys: list[int]  # these label the rows
    blank: list[int]

    @cached_property
    def others(self) -> list[int]:
        return sorted(set(range(self.width)).difference(self.numbers))

    def fit(self, row: Row) -> bool:
        """Whether ``row`` has a number in each column of numbers."""
        cells = row.cells
        return self.numbers[-1] < len(cells) <= self.width and all(is_number(cells[j]) for j in self.numbers)


@dataclass(frozen=True, eq=False)
class Block:
    values: Array
    keys: list[tuple[str, ...]]  # the cells of each column that labels the rows
    comments: list[Row]


@dataclass(frozen=True, eq=False)
class Body:
    """The part of ``text`` from offset ``start``, which is on line ``first_line``."""

    text: str
    start: int
    first_line: int
    has_header: bool
    separator: str
    decimal: str  # "point" or "comma"
    columns: Columns

    def read(self) -> Block:
        blocks = [self._read_piece(text, first_line) for text, first_line in self._pieces()]
        values = np.concatenate([block.values for block in blocks])
        if not values.size:
            raise InputError("it holds no numbers outside its comments.")
        keys_by_column = zip(*(block.keys for block in blocks), strict=True)
        return Block(
            values=values,
            keys=[tuple(chain.from_iterable(pieces)) for pieces in keys_by_column],
            comments=[row for block in blocks for row in block.comments],
        )

    def first_empty_line(self) -> int | None:
        """The first line among the rows that is empty, as a spreadsheet saves a row of missing numbers."""
        end = len(self.text.rstrip(" \n" + SEPARATORS))
        found = EMPTY_LINE.search(self.text, self.start, end)
        return None if found is None else self.text.count("\n", 0, found.start()) + 2

    def precision(self) -> tuple[int, int]:
        """The most decimal places, and the most significant digits, that any number shows."""
        places = 0
        digits = 1
        for text, first_line in self._pieces():
            rows, _ = self._split(text, first_line)
            for cell in set(self._number_cells(rows)):
                number = Decimal(for_float(self._with_points(cell)), context=LENIENT)
                if number.is_finite():
                    written = number.as_tuple()
                    places = max(places, -int(written.exponent))
                    digits = max(digits, len(written.digits))
            if min(places, digits) >= FLOAT_DIGITS:
                break
        return places, digits

    def _pieces(self) -> Iterator[tuple[str, int]]:
        """Runs of whole rows, each with the number of its first line."""
        start = self.start
        line = self.first_line
        while start < len(self.text):
            end = self._line_end(start + BLOCK_CHARACTERS)
            quotes = self.text.count('"', start, end)
            while quotes % 2 and end < len(self.text):  # a quoted cell may hold line breaks
                further = self._line_end(end)
                quotes += self.text.count('"', end, further)
                end = further
            piece = self.text[start:end]
            yield piece, line
            line += piece.count("\n")
            start = end

    def _line_end(self, offset: int) -> int:
        return self.text.find("\n", offset) + 1 or len(self.text)

    def _with_points(self, text: str) -> str:
        """``text`` with decimal points. Beside decimal commas a point marks thousands, so it is spoilt."""
        return text.replace(".", "!").replace(",", ".") if self.decimal == "comma" else text

    def _read_piece(self, text: str, first_line: int) -> Block:
        try:
            return self._read_regular(text)
        except ValueError:
            return self._read_by_cell(text, first_line)

    def _read_regular(self, text: str) -> Block:
        """NumPy's parser is much faster than `_read_by_cell`, but raises ValueError on anything odd."""
        columns = self.columns
        if self.separator == "," and self.decimal == "comma":
            raise ValueError("the decimal marks are also separators")
        text = text.replace(self.separator + "\n", "\n")
        table = self._parse(self._with_points(text), converters=dict.fromkeys(columns.others, len))
        if table.shape[1] != columns.width or table[:, columns.blank].any():
            raise ValueError("the columns are not the table's")
        keys = self._parse(text, usecols=columns.keys, dtype=object).T.tolist() if columns.keys else []
        return Block(
            values=table[:, columns.numbers] if columns.others else table,
            keys=[tuple(map(str.strip, cells)) for cells in keys],
            comments=[],
        )

    def _parse(self, text: str, **options: object) -> Array:
        if not text.strip():
            raise ValueError("there are no rows")
        return np.loadtxt(  # type: ignore[call-overload]
            io.StringIO(text),
            delimiter=None if self.separator == " " else self.separator,
            quotechar='"' if '"' in text else None,
            comments=None,
            ndmin=2,
            **options,
        )

    def _read_by_cell(self, text: str, first_line: int) -> Block:
        rows, comments = self._split(text, first_line)
        cells = self._number_cells(rows)
        spelt = for_float(self._with_points("\0".join(cells))).split("\0") if cells else []
        try:
            values = np.array(spelt, dtype=float)
        except ValueError:
            raise next(self._faults(rows)) from None
        return Block(
            values=values.reshape(len(rows), len(self.columns.numbers)),
            keys=[tuple(row.cells[j] for row in rows) for j in self.columns.keys],
            comments=comments,
        )

    def _split(self, text: str, first_line: int) -> tuple[list[Row], list[Row]]:
        """The rows of data, filled out to the table's width, and the comments."""
        columns = self.columns
        rows = []
        comments = []
        for row in rows_of(text, self.separator, first_line=first_line):
            if row.is_comment and not columns.fit(row):
                comments.append(row)
                continue
            is_short = len(row.cells) <= columns.numbers[-1] and not self.has_header
            if is_short or len(row.cells) > columns.width:
                raise InputError(
                    f"line {row.line} has {len(row.cells)} cells, but the table has {columns.width} columns. "
                    "Rows must be equally long, with inf for an absent item and no thousands separators. "
                    + TITLE_ADVICE
                )
            row.cells.extend([""] * (columns.width - len(row.cells)))
            for j in columns.blank:
                if row.cells[j]:
                    raise InputError(f"line {row.line} holds {row.cells[j]!r} in the empty column {j + 1}.")
            rows.append(row)
        return rows, comments

    def _number_cells(self, rows: list[Row]) -> list[str]:
        return [row.cells[j] for row in rows for j in self.columns.numbers]

    def _faults(self, rows: list[Row]) -> Iterator[InputError]:
        """An error for each cell that should be a number and is not."""
        for row in rows:
            for j in self.columns.numbers:
                cell = row.cells[j]
                try:
                    float(for_float(self._with_points(cell)))
                except ValueError:
                    advice = self._advice(row, j)
                    yield InputError(f"line {row.line}, column {j + 1} holds {cell!r}, {advice}")

    def _advice(self, row: Row, column: int) -> str:
        if is_number(row.cells[column].replace(".", "").replace(",", "")):
            return (
                f"which mixes marks with the decimal {self.decimal}. Use no thousands separators and "
                "one decimal mark, which --decimal names."
            )
        advice = ["which is not a number."]
        if not row.has_number:
            advice.append(f"Remove the line if it is a footer or a row of units ({glimpse(row.cells)}).")
        advice.append("Write plain numbers, with inf for an absent item.")
        if row.line == self.first_line:
            advice.append("If the line is the header, pass --header.")
        if column == 0:
            advice.append("If the column labels the rows, pass --index.")
        if row.line == self.first_line or not self.has_header:
            advice.append(TITLE_ADVICE)
        return " ".join(advice)
