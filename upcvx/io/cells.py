"""From delimited text to rows of cells, and what a cell holds."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from upcvx.base.errors import InputError

SEPARATORS = ";\t|,"  # in order of preference: a comma may also be a decimal mark
TAIL_CHARACTERS = 100_000  # the separator is judged by the end of a file, where there are no titles
TAIL_LINES = 200
MAX_COLUMNS = 5_000_000  # while it is read, a line takes some 400 bytes a cell
GLIMPSED_CELLS = 3
GLIMPSED_CHARACTERS = 40

LINE = re.compile(r".*\n|.+")
NUMBER_START = re.compile(r"\W*(\d|inf|nan)", re.IGNORECASE)  # a quick test, for a million names
COMMENT = re.compile(r"#+(\s|$)")
INDEX_NAME = re.compile(r"#|index|id|row|item|name|unnamed: 0(\.\d+)?|\.\.\.1", re.IGNORECASE)
MISSING = re.compile(r"n/?a|null|none|-|\?|#[A-Z/0]+[!?]?", re.IGNORECASE)  # the last as in #DIV/0!
SPOILT_NUMBER = re.compile(
    r"""  \W* \d+ [.,] \d .*                           # 0.4ms, 4.0D-01, 0.4 ± 0.1
        | \W* \d [\d\s']* ( [^\d_]* | /\d+ | \s*±.* )  # 4ms, $4, 2/5, 4 ± 1
        | ( tensor | array | np\.\w+ ) \( .*           # as Python prints one
    """,
    re.IGNORECASE | re.VERBOSE,
)
DATE = re.compile(r"\d+([-/.:])\d+\1\d+.*")


class Row(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return COMMENT.match(self.cells[0]) is not None

    @property
    def has_number(self) -> bool:
        return any(map(is_number, filter(NUMBER_START.match, self.cells)))

    def __str__(self) -> str:
        return f"line {self.line} ({glimpse(self.cells)})"


def glimpse(cells: Sequence[str]) -> str:
    """The first few of ``cells``, for a message."""
    shown = ", ".join(repr(cell[:GLIMPSED_CHARACTERS]) for cell in cells[:GLIMPSED_CELLS])
    return f"{shown}, ..." if len(cells) > GLIMPSED_CELLS else shown


def for_float(text: str) -> str:
    """``text`` with a typeset minus as ``float`` wants it, and without the underscores that it would skip."""
    return text.replace("\N{MINUS SIGN}", "-").replace("_", "!")


def to_number(cell: str) -> float | None:
    """The number in ``cell``, with a decimal point or comma; None if there is none."""
    try:
        return float(for_float(cell).replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return to_number(cell) is not None


def is_whole(cell: str) -> bool:
    """Whether ``cell`` is written as a whole number, as 3 is and 3.0 is not."""
    return cell.removeprefix("-").isdecimal()


def is_word(cell: str) -> bool:
    """Whether ``cell`` is text, and not a number, a spoilt number or a mark for a missing one."""
    if not cell or is_number(cell) or MISSING.fullmatch(cell):
        return False
    return DATE.fullmatch(cell) is not None or SPOILT_NUMBER.fullmatch(cell) is None


def has_repeats(cells: Sequence[str]) -> bool:
    return len(set(cells)) < len(cells)


def are_ids(cells: Sequence[str]) -> bool:
    """Whether ``cells`` are whole numbers, each different."""
    return all(map(is_whole, cells)) and not has_repeats(cells)


def counts(cells: Sequence[str]) -> bool:
    """Whether ``cells`` only count from 0 or 1, bare or after one prefix, as 0, 1, 2 and V1, V2, V3 do."""
    first = re.fullmatch(r"(\D*)([01])", cells[0])
    if first is None:
        return False
    prefix, start = first.groups()
    return all(cell == f"{prefix}{count}" for count, cell in enumerate(cells, int(start)))


def is_row_count(cells: Sequence[str]) -> bool:
    """Whether ``cells`` are a default index, as pandas' 0, 1, 2 and R's 1, 2, 3 are."""
    return is_whole(cells[0]) and counts(cells)


def separator_of(text: str, decimal: str | None = None) -> str:
    """The first separator that most of the last lines hold; " " stands for any run of spaces."""
    tail = text[-TAIL_CHARACTERS:].split("\n")[-TAIL_LINES:]
    unquoted = [re.sub(r'"[^"]*"', "x", line).strip(" ") for line in tail]
    filled = [line for line in unquoted if line.strip(" " + SEPARATORS)]
    lines = [line for line in filled if not line.startswith("#")] or filled
    lines = [line for line in lines if any(map(is_number, re.split(f"[ {SEPARATORS}]", line)))] or lines
    for separator in SEPARATORS:
        if 2 * sum(separator in line for line in lines) > len(lines):
            is_decimal_mark = (
                separator == "," and decimal == "comma" and not any('"' in line for line in tail)
            )
            if not is_decimal_mark:
                return separator
    if lines and all(" " in line for line in lines[len(lines) // 2 :]):
        return " "
    return ";" if decimal == "comma" else ","  # one column


def offset_of(text: str, line: int) -> int:
    """Where a line of ``text`` starts."""
    for number, found in enumerate(LINE.finditer(text), 1):
        if number == line:
            return found.start()
    return len(text)


def _lines(text: str, separator: str, start: int) -> Iterator[str]:
    for found in LINE.finditer(text, start):
        line = found.group()
        if len(line) > MAX_COLUMNS and line.count(separator) >= MAX_COLUMNS:
            raise InputError(
                f"a line exceeds the limit of {MAX_COLUMNS:,} cells. Save it as a column or as .npy."
            )
        yield line


def rows_of(text: str, separator: str, *, start: int = 0, first_line: int = 1) -> Iterator[Row]:
    """The rows from offset ``start`` on that are not blank, without padding or trailing empty cells."""
    reader = csv.reader(_lines(text, separator, start), delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for padded in reader:
            cells = list(map(str.strip, padded))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"line {line} has an unclosed quote or an overlong cell ({error}).") from None
