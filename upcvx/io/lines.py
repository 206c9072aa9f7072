"""The lines of delimited text: their separator, and which of them are titles, the header and data."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from upcvx.base.containers import listed
from upcvx.base.errors import InputError
from upcvx.io.cells import INDEX_NAME, are_ids, could_label, counts, is_number, is_text, kind, kinds
from upcvx.io.files import check_size

SEPARATORS = ";\t|,"  # in order of preference: a comma may also be a decimal mark
JUDGED_CHARACTERS = 200_000  # the separator is judged by the start of the text
JUDGED_LINES = 200
MAX_COLUMNS = 5_000_000  # while it is read, a line takes some 200 bytes a cell
WHOLE_OR_COMMA = re.compile(r"-?\d+(,\d+([eE][-+]?\d+)?)?")


class AmbiguousLayoutError(InputError):
    """A table can be read in two ways, and an option settles which."""


class Row(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]

    def __str__(self) -> str:
        return f"line {self.line} ({listed(cell[:40] for cell in self.cells)})"


def rows_of(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not blank, without padding or trailing empty cells."""

    def lines() -> Iterator[str]:
        for found in re.finditer(r".*\n|.+", text):
            check_size(found[0].count(separator) + 1, MAX_COLUMNS, "cells in a line")
            yield found[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    line = 1
    for padded in reader:
        cells = list(map(str.strip, padded))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)
        line = reader.line_num + 1


def separator_of(text: str, decimal: str | None, notes: list[str]) -> str:
    """The first separator that most lines of numbers hold. One column with decimal commas gets a tab."""
    unquoted = re.sub(r'"[^"]*"', "x", text[:JUDGED_CHARACTERS])
    lines = [line.strip(" ") for line in unquoted.split("\n")[:JUDGED_LINES]]
    filled = [line for line in lines if line.strip(" " + SEPARATORS) and not line.startswith("# ")]
    numeric = [line for line in filled if any(map(is_number, re.split(f"[ {SEPARATORS}]", line)))]
    allowed = ";\t|" if decimal == "comma" and '"' not in text else SEPARATORS
    for data in (numeric or filled, numeric[len(numeric) // 2 :]):  # the first may be titles
        if decimal is None and all(map(WHOLE_OR_COMMA.fullmatch, data)) and _has_decimal_commas(lines, notes):
            return "\t"
        for separator in allowed:
            if 2 * sum(separator in line for line in data) > len(data):
                return separator
        if data and (numeric or '"' in text) and all(" " in line for line in data):
            return " "
    return "\t" if decimal == "comma" else ","


def _has_decimal_commas(lines: list[str], notes: list[str]) -> bool:
    """Whether lines such as 3,4 hold one number each, and not two whole ones."""
    places = [place for place, line in enumerate(lines) if WHOLE_OR_COMMA.fullmatch(line)]
    pairs = [lines[place].split(",") for place in places if "," in lines[place]]
    if not pairs or len(places) == 1:
        return False
    above = lines[places[0] - 1] if places[0] and not lines[places[0] - 1].startswith("# ") else ""
    are_alike = all(len(left) == len(right) and "0" not in (left[0], right[0]) for left, right in pairs)
    if "," in above:
        return False
    if above and not (are_alike and " " in above):  # one heading, unless its words could be a title
        return True
    doubt = f"{','.join(pairs[0])!r} could be two numbers, or one with a decimal comma"
    if above or len(pairs) < len(places) or not are_alike:
        raise AmbiguousLayoutError(f"{doubt}. Pass --decimal point or --decimal comma.")
    notes.append(f"{doubt}. It was read as two; otherwise pass --decimal comma")
    return False


def without_comments(text: str, separator: str) -> str:
    """``text`` with its comments and trailing separators gone. All lines keep their numbers."""
    if any(end in text for end in (f"{separator}\n", " \n")):
        text = "\n".join(line.rstrip(" " + separator) for line in text.split("\n"))
    text = _header_uncommented(text, separator)
    # "# edges,0.9" is an item, though "# 3,4" is a row that has been put out of use.
    is_no_item = "" if separator == " " else rf"(?![^-\d].*[{separator}] *+[-+.,\de]++(?:\n|\Z))"
    comment = rf'#+(?: {is_no_item}(?:[^"\n]|"[^"\n]*")*+)?'  # a lone quote ends a cell of several lines
    return re.sub(rf'\n(?:{comment}|(?:""[{separator}]?)++)(?=\n|\Z)', "\n", "\n" + text)[1:]


def _header_uncommented(text: str, separator: str) -> str:
    """numpy.savetxt writes its header as a comment, directly above the numbers."""
    found = re.match(rf"(?:(?:#.*|[^\d{separator}\n]*)\n){{0,{JUDGED_LINES}}}# (.*)\n+([^#\n].*)", text)
    if found is None:
        return text
    names, cells = (re.split(f" *[{separator}] *", line.strip()) for line in found.groups())
    is_header = len(names) == len(cells) and any(map(is_number, cells)) and not any(map(is_number, names))
    return text[: found.start(1) - len("# ")] + text[found.start(1) :] if is_header else text


def take_header(rows: list[Row], wanted: bool | None, index: bool | None, *, is_spaced: bool) -> Row | None:
    """Remove from ``rows`` any titles and any header, and return the header."""
    first = next((place for place, row in enumerate(rows) if any(map(is_number, row.cells))), len(rows))
    data = rows[first:]
    width = len(data[0].cells) if data else max(len(row.cells) for row in rows)

    def likelihood(place: int) -> tuple[bool, int, bool, bool]:
        """A header is as wide as the table, has few gaps, and is not set apart from what follows."""
        cells = rows[place].cells
        is_nearest = place == first - 1 and bool(data) and len(cells) < max(width, 2) and is_text(cells)
        is_joined = place + 1 < len(rows) and rows[place + 1].line == rows[place].line + 1
        return len(cells) == width, sum(map(bool, cells[1:])), is_nearest, is_joined

    if first:
        del rows[: max(range(first), key=likelihood)]
        top = rows[0]
        is_short = len(top.cells) == width - 1 and wanted is not False
        if is_short and (_has_bare_index(top, data) if index is None else index):
            return Row(top.line, ["", *rows.pop(0).cells])
        if len(top.cells) != width and (is_spaced or sum(map(bool, top.cells)) == 1):
            rows[:] = data
    is_header = _is_header(rows[0], rows[1:], index) if wanted is None else wanted
    return rows.pop(0) if is_header else None


def _column(rows: list[Row], position: int) -> list[str]:
    return [row.cells[position] for row in rows if position < len(row.cells)]


def _has_bare_index(top: Row, data: list[Row]) -> bool:
    """Whether the rows start with labels, to which R gives no heading in the line ``top``."""
    labels = _column(data, 0)
    if not are_ids(labels):
        return is_text(labels) and all(labels) and len(top.cells) > 1
    is_count = len(labels) > 1 and counts(labels)
    if not is_count and data[0].line == top.line + 1:  # an empty line sets a title apart
        raise AmbiguousLayoutError(f"{top} is one name short. Pass --index, or --no-header for a title.")
    return is_count


def _is_header(row: Row, below: list[Row], index: bool | None) -> bool:
    """Whether ``row`` has text above numbers, or numbers that can only be names."""
    corner, *names = row.cells
    labels = _column(below, 0)
    numbers = sum(map(is_number, row.cells))
    texts = (j for j, cell in enumerate(row.cells) if kind(cell) in ("word", "date", "unit"))
    words = list(islice((j for j in texts if any(map(is_number, _column(below, j)))), numbers + 1))
    is_over_dates = kind(corner) == "word" and kinds(labels) == {"date"}
    has_labels = all(names) and not kinds(labels) & {"fraction", "gap"}  # or the empty corner is a gap
    is_over_labels = corner == "" and (has_labels or not numbers)
    is_over_ids = INDEX_NAME.fullmatch(corner) and are_ids(names)
    if len(words) > numbers or (below and (is_over_dates or is_over_labels or is_over_ids)):
        return True
    start = 1 if index or not is_number(corner) else 0
    others = [cell for lower in below for cell in lower.cells[start:]]
    are_names = could_label(row.cells[start:], others)
    # pandas writes the float 1 as 1.0, so its default header is the only line of whole numbers.
    is_from_pandas = corner == "0" and len(names) > 1 and counts(row.cells) and "whole" not in kinds(others)
    if are_names and (is_from_pandas or words == [0]):
        return True
    if are_names or words or (below and not numbers and kinds(row.cells) != {"gap"}):
        raise AmbiguousLayoutError(
            f"{row} could be a header or data. Pass --header or --no-header, or --skip-lines for a title."
        )
    return False
