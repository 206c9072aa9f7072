"""From delimited text to cells, and from cells to numbers."""

import csv
import io
import re
from dataclasses import dataclass

from upcvx.base.errors import InputError

MISSING = re.compile(
    r"n/?a|null|none|-|\?|#[A-Z/0]+[!?]?", re.IGNORECASE
)  # the last are errors in spreadsheets
THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}") for mark in ",."}
TO_POINTS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-", "_": "!"})  # float() would skip underscores


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def to_number(cell: str) -> float | None:
    """The number in ``cell``, with a decimal point or comma; None if there is none."""
    try:
        return float(cell.translate(TO_POINTS))
    except ValueError:
        return None


def separator_of(text: str) -> str:
    """The first separator that most of the last lines hold; titles at the top do not count."""
    lines = [re.sub(r'"[^"]*"', "x", line).strip(" ") for line in text[-1_000_000:].splitlines()[-200:]]
    lines = [line for line in lines if line.strip(" \t;,|") and not line.startswith("#")]
    lines = [
        line for line in lines if any(to_number(cell) is not None for cell in re.split(r"[;\t|, ]", line))
    ] or lines
    for mark in ";\t|,":
        if 2 * sum(mark in line for line in lines) > len(lines):
            return mark
    return " " if lines and all(" " in line for line in lines[len(lines) // 2 :]) else ","


def split(text: str, separator: str) -> list[Row]:
    """The rows that are not blank, without padding or trailing empty cells."""
    if "\0" in text:
        raise InputError(
            "it holds NUL bytes, so it is binary or UTF-16. Save it as CSV with the encoding UTF-8"
        )
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None
    return rows


def check_decimal_marks(cells: list[str], separator: str) -> None:
    """Refuse numbers in which a comma or a point could be marking thousands."""
    joined = "".join(cells)
    with_comma = [cell for cell in cells if "," in cell] if "," in joined else []
    if with_comma and "." in joined:
        with_point = next(cell for cell in cells if "." in cell)
        raise InputError(
            f"it mixes {with_comma[0]!r} with {with_point!r}. Use one decimal mark, and no thousands "
            "separators"
        )
    mark = "." if separator == ";" else ","  # the one that is unusual for decimals in such a file
    marked = [cell for cell in cells if mark in cell] if mark in joined else []
    if marked and all(THOUSANDS[mark].fullmatch(cell) for cell in marked):
        raise InputError(
            f"{marked[0]!r} could hold a decimal mark or a thousands separator. Save it with commas "
            "between columns and decimal points"
        )
