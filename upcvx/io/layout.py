"""The first rows of a table, from which its layout is judged, and the options that overrule them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice, pairwise
from typing import TypedDict

from upcvx.base.errors import InputError
from upcvx.base.inputs import choice, integer
from upcvx.io.cells import (
    Row,
    are_ids,
    counts,
    is_number,
    is_whole,
    offset_of,
    rows_of,
    separator_of,
    to_number,
)

SAMPLE_ROWS = 1_000
SAMPLE_CELLS = 100_000  # a wide table is judged by fewer rows
MAX_TITLE_LINES = 1_000
DWARFING_RATIO = 100  # years and ids stand this far above losses; another row of losses seldom does
YEAR = re.compile(r"(19|20)\d\d")


class Layout(TypedDict, total=False):
    """The options that settle how a table is read. One that is left out, or None, is judged from the file."""

    header: bool | None
    index: bool | None
    decimal: str | None  # "point" or "comma"
    skip_lines: int


def check_layout(layout: Layout) -> None:
    for option, value in layout.items():
        choice(option, "option", list(Layout.__annotations__))
        if option in ("header", "index") and not isinstance(value, bool | None):
            raise InputError(f"{option} must be true or false, got {value!r}.")
    if layout.get("decimal") is not None:
        choice(layout["decimal"], "decimal mark", ("point", "comma"))


class AmbiguousLayoutError(InputError):
    """A table can be read in two ways, and an option of `Layout` settles which."""


@dataclass
class Sample:
    """The lines ``above`` a table's numbers, and the first ``rows`` from there on."""

    text: str
    separator: str
    above: list[Row]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)  # what the user should know of how it was read

    @property
    def width(self) -> int:
        """The first row's, or a longer header's if any row is as long: a last column may be half empty."""
        width = len(self.rows[0].cells)
        named = len(self.above[-1].cells) if self.above else 0
        return named if named > width and any(len(row.cells) == named for row in self.rows) else width

    def column(self, position: int) -> list[str]:
        return [row.cells[position] if position < len(row.cells) else "" for row in self.rows]

    def numbers_from(self, row: int, column: int) -> list[str]:
        """Some of the numbers from a ``row`` down and from a ``column`` to the right."""
        cells = (cell for below in self.rows[row:] for cell in below.cells[column:])
        return list(filter(is_number, islice(cells, SAMPLE_CELLS)))

    def starts_with_quote(self) -> bool:
        return self.text.startswith('"', offset_of(self.text, self.rows[0].line))


def take_sample(text: str, layout: Layout) -> Sample:
    separator = separator_of(text, layout.get("decimal"))
    first_line = integer(layout.get("skip_lines", 0), "skip_lines", least=0) + 1
    rows = rows_of(text, separator, start=offset_of(text, first_line), first_line=first_line)
    above = _up_to_numbers(rows)
    if not above:
        raise InputError("it is empty.")
    if not above[-1].has_number:
        raise InputError(f"it holds no numbers, or only ones with units, down to {above[-1]}.")
    sample = Sample(text=text, separator=separator, above=above, rows=[above.pop()])
    while above and above[-1].is_comment and _is_like(above[-1], sample.rows[0]):
        sample.rows.insert(0, above.pop())  # such as "# edges,0.9", which is an item
    room = min(SAMPLE_ROWS, max(2, SAMPLE_CELLS // sample.width))
    for row in rows:
        if not row.is_comment:
            sample.rows.append(row)
        if len(sample.rows) >= room:
            break
    return sample


def _up_to_numbers(rows: Iterator[Row]) -> list[Row]:
    """The rows down to the first that holds a number and is no comment."""
    taken = []
    for row in rows:
        taken.append(row)
        if (row.has_number and not row.is_comment) or len(taken) > MAX_TITLE_LINES:
            break
    return taken


def _is_like(row: Row, other: Row) -> bool:
    """Whether two rows have their numbers in the same columns."""
    return len(row.cells) == len(other.cells) and all(
        is_number(cell) == is_number(twin) for cell, twin in zip(row.cells, other.cells, strict=True)
    )


def skipped_note(rows: Sequence[Row]) -> str:
    return f"skipped {rows[0]}" if len(rows) == 1 else f"skipped {rows[0]} and {len(rows) - 1:,} more"


class Likeness(Enum):
    """How much a line or a column of numbers looks like labels."""

    NONE = auto()
    WEAK = auto()  # it is read as numbers, with a note
    STRONG = auto()  # the user must say


def likeness_to_labels(cells: Sequence[str], others: Sequence[str]) -> Likeness:
    """Judge the line or column ``cells`` beside the table's ``others`` numbers."""
    if not cells or not others or not are_ids(cells):
        return Likeness.NONE
    numbers = [float(cell) for cell in cells]
    is_long = len(cells) > 2
    counts_from_zero = cells[0] == "0" and counts(cells)
    are_years = len(cells) > 1 and all(map(YEAR.fullmatch, cells))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    if (counts_from_zero and is_long) or (are_years and steps == {1}) or _dwarf(numbers, others):
        return Likeness.STRONG
    if all(map(is_whole, others)):
        return Likeness.WEAK if counts_from_zero else Likeness.NONE
    climbs_evenly = is_long and len(steps) == 1 and min(steps) > 0
    if counts_from_zero or climbs_evenly:
        return Likeness.STRONG
    return Likeness.NONE if any(map(is_whole, others)) else Likeness.WEAK


def _dwarf(numbers: list[float], others: Sequence[str]) -> bool:
    ceiling = min(numbers) / DWARFING_RATIO
    return ceiling > 1 and all(abs(to_number(cell) or 0.0) < ceiling for cell in others)
