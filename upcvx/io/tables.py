"""Tables of numbers: which columns hold them, and which label the rows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Unpack

import numpy as np

from upcvx.base.containers import listed
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, distinct
from upcvx.base.labels import Axis
from upcvx.io.cells import INDEX_NAME, Labels, are_ids, could_label, counts, has_repeats, is_text, kinds
from upcvx.io.files import PathLike, read_bytes, reading
from upcvx.io.lines import AmbiguousLayoutError, Row
from upcvx.io.sheets import Layout, Sheet, parse_sheet

COUNTER_NAME = re.compile(
    r"(.*[ _.])?(id|idx|no)\.?|run|round|epoch|step|iter(ation)?|fold|seed|trial|sample|year|day|date",
    re.IGNORECASE,
)
TOTAL_NAMES = (
    "total",
    "totals",
    "grand total",
    "sum",
    "mean",
    "average",
    "all",
    "overall",
    "gesamt",
    "summe",
    "",
)
SUM_ROUNDING = 1e-9  # of a sum that a program wrote out in full
TOTAL_ROUNDING = 0.05  # how far a row named Total or Mean may be off, as a share of the numbers' size
LEAST_ADDENDS = 4  # fewer numbers add up to the next by chance, as 1, 2 and 3 do
DIGITS = re.compile(r"[-+\u2212]?(\d*+)[.,]?(\d*+)(?:e([-+]?\d{1,4}))?", re.IGNORECASE)
FLOAT_DIGITS = 15  # a float holds this many, so more tell nothing further about rounding
COARSEST_ROUNDING = 0.005  # two decimals; fewer digits are too few to excuse an error


@dataclass(frozen=True, eq=False)
class NumberTable:
    """A matrix of numbers from a file.

    Attributes:
        values: The numbers.
        names: The names of the columns, if there is a header.
        labels: The labels of the rows, if they have any other than a default index.
        notes: What was skipped, and each reading that was open to doubt.
    """

    values: Array
    names: Labels | None = None
    labels: Labels | None = None
    notes: tuple[str, ...] = ()
    # All that can pair the rows, or the columns, with those of another file: the labels, and any index.
    row_keys: tuple[Labels, ...] = field(default=(), repr=False)
    column_keys: tuple[Labels, ...] = field(default=(), repr=False)
    source: tuple[Callable[[], Iterator[Row]], list[int]] | None = field(default=None, repr=False)

    def transposed(self) -> "NumberTable":
        return NumberTable(
            self.values.T, self.labels, self.names, self.notes, self.column_keys, self.row_keys, self.source
        )

    def take(self, rows: Array) -> "NumberTable":
        """The ``rows`` at these positions, with their labels."""

        def taken(labels: Labels) -> Labels:
            return tuple(map(labels.__getitem__, rows.tolist()))

        labels = self.labels and taken(self.labels)
        keys = tuple(map(taken, self.row_keys))
        return replace(self, values=self.values[rows], labels=labels, row_keys=keys)

    def model_losses(self) -> Array:
        """The losses to build a problem on. A batch gets ones, so that a bad row is later named."""
        return self.values[0] if len(self.values) == 1 else np.ones(self.values.shape[1])

    def rounding(self) -> Array:
        """How far each value may have been rounded, by the most digits that any cell shows."""
        if self.source is None:
            return np.zeros(self.values.shape)
        rows, columns = self.source
        places = 0
        digits = 1
        for row in rows():
            for shown in filter(None, (DIGITS.fullmatch(row.cells[j]) for j in columns)):
                whole, decimals, exponent = shown.groups("0")
                places = max(places, len(decimals) - int(exponent))
                digits = max(digits, len((whole + decimals).lstrip("0")))
            if min(places, digits) >= FLOAT_DIGITS:
                break
        size = np.nan_to_num(abs(self.values))
        with np.errstate(all="ignore"):
            last_place = np.maximum(-places, np.floor(np.log10(size)) + 1 - digits)
            return np.fmin(0.5 * 10.0**last_place, COARSEST_ROUNDING * np.maximum(1.0, size))


def load_table(path: PathLike, **layout: Unpack[Layout]) -> NumberTable:
    """Read the numbers in a CSV, Excel, Parquet or ``.npy`` file; the path "-" is standard input.

    Where the layout is ambiguous, the error names the keyword that settles it.

    Keyword Args:
        header: Whether a line names the columns.
        index: Whether the first column labels the rows.
        totals: Whether a last row or column that sums the others is a total, to be left out.
        decimal: The decimal mark, "point" or "comma".
        skip_lines: The number of lines to pass over at the top.
        sheet: The name of a workbook's sheet. The default is the first.
        columns: The columns to read, by name or by position among those of numbers. The default is all.
        without: The columns to leave out.
    """
    with reading(path):
        return to_table(parse_sheet(read_bytes(path), layout), layout)


def load_losses(path: PathLike, **layout: Unpack[Layout]) -> NumberTable:
    """`load_table` for a column per item and a row per problem, or one problem in a single column."""
    with reading(path):
        return as_problems(to_table(parse_sheet(read_bytes(path), layout), layout, "loss"))


def to_table(sheet: Sheet, layout: Layout, heading: str | None = None) -> NumberTable:
    """The numbers of ``sheet``. If it has a column under ``heading``, they are that column alone."""
    titles = sheet.titles
    columns = layout.get("columns")
    without = layout.get("without")
    lone = _lone_column(sheet, heading) if columns is None and layout.get("index") is not False else None
    keys, others = key_columns(sheet, layout, lone)
    for name in names_in(columns) if any(titles) else ():
        choice(name, "column", titles)  # suggests among all, also those taken for labels
    axis = Axis("column", len(others), tuple(titles[j] for j in others) if any(titles) else None)
    kept = axis.select(slice(None) if columns is None else columns, "columns")
    unwanted = axis.select([] if without is None else without, "without")
    numbers = [others[place] for place in kept[~np.isin(kept, unwanted)]]
    if lone in numbers:
        numbers = [lone]
    if not numbers:
        raise InputError("it holds no numbers beside its labels.")
    names = tuple(titles[j] or f"column {j + 1}" for j in numbers) if any(titles) else None
    doubts = _doubts(sheet, keys, numbers) if columns is None and without is None else ()
    table = replace(
        labelled(sheet, sheet.numbers(numbers), keys, layout, picked=columns is not None),
        names=names,
        column_keys=(names,) if names else (),
        notes=(*sheet.notes, *doubts),
        source=(sheet.rows, numbers) if sheet.rows else None,
    )
    table = _without_total(table, layout, "row", unnamed=heading == "loss")
    if heading == "loss":  # of other tables, the last row or column may sum the rest by right
        table = _without_total(table.transposed(), layout, "column", unnamed=True).transposed()
    return table


def _lone_column(sheet: Sheet, heading: str | None) -> int | None:
    """The column that is one problem. Above a single row, the headings are the names of items."""
    if heading is None or len(sheet.sample) < 2 or len(sheet.titles) < 2:
        return None
    folded = [title.casefold() for title in sheet.titles]
    allowed = (heading, "loss", "weight") if len(folded) == 2 else (heading,)
    return next((folded.index(name) for name in allowed if name in folded), None)


def key_columns(sheet: Sheet, layout: Layout, lone: int | None) -> tuple[list[int], list[int]]:
    """The columns that label the rows, and the others that are not empty."""
    sample = sheet.sample
    titles = sheet.titles
    if not len(sample):  # a NumPy file
        return [], list(range(len(titles)))
    filled = [j for j, title in enumerate(titles) if title or sample[0, j] or any(sheet.texts(j))]
    named = {*names_in(layout.get("columns")), *names_in(layout.get("without"))}
    free = [j for j in filled if j != lone and titles[j] not in named]
    if len(filled) == 1 or not free:
        return [], filled
    first = filled[0] if lone is None else free[0]
    # With one row or no header, a word among the numbers is more likely a slip than a column of text.
    stands_anywhere = len(filled) == 2 or (any(titles) and len(sample) > 1)
    keys = {j for j in (free if stands_anywhere else [first]) if is_text(sample[:, j])}
    named_as_index = [j for j in free if INDEX_NAME.fullmatch(titles[j])]
    keys |= {j for j in named_as_index if kinds(sample[:, j]) - {"whole"} != {"fraction"}}
    keys |= set(takewhile(lambda j: any(titles) and not titles[j], free))
    is_picked = lone is not None or bool(names_in(layout.get("columns")))
    if is_picked and _is_default_index(sheet, first):  # the file's own first column comes next
        keys |= {j for j in free[1:2] if are_ids(sample[:, j])}
    index = layout.get("index")
    if index is None and first in free:
        index = first in keys or lone is not None or _is_index(sheet, first, is_picked, bool(keys))
    keys = keys | {first} if index and first in free else keys - {first}
    return sorted(keys), [j for j in filled if j not in keys]


def names_in(chosen: object) -> list[str]:
    """The names among the columns that an option gives, which may also be positions."""
    several = chosen if isinstance(chosen, list | tuple) else [chosen]
    return [name for name in several if isinstance(name, str)]


def _is_default_index(sheet: Sheet, column: int) -> bool:
    """Whether pandas or R has numbered the rows there."""
    cells = sheet.sample[:, column]
    is_count = cells[0].isdecimal() and counts(cells)
    return is_count and sheet.rows is not None and sheet.titles[column] in ("", "X", "Unnamed: 0", "...1")


def _is_index(sheet: Sheet, first: int, is_picked: bool, has_labels: bool) -> bool:
    """Whether the ``first`` column, which is neither text nor named as an index, labels the rows."""
    cells = sheet.sample[:, first].tolist()
    title = sheet.titles[first]
    if not are_ids(cells):
        return False
    is_count = len(cells) > 2 and counts(cells)
    if is_picked or (is_count and has_labels) or (title and _is_default_index(sheet, first)):
        return True
    others = sheet.sample[:, first + 1 :].flat
    if COUNTER_NAME.fullmatch(title) or (len(cells) > 1 and could_label(cells, others)):
        column = f"column {title or first + 1!r} ({listed(cells)})"
        raise AmbiguousLayoutError(f"{column} could be labels or numbers. Pass --index or --no-index.")
    return False


def labelled(sheet: Sheet, values: Array, keys: list[int], layout: Layout, *, picked: bool) -> NumberTable:
    """``values`` with the most telling of the columns ``keys`` as their labels, and the next as an index.

    Where the values were ``picked`` from a survey, text that repeats is one more answer, and no label.
    """
    sample = sheet.sample
    defaults = [j for j in keys if _is_default_index(sheet, j)]
    told = keys[:1] if layout.get("index") else []

    def weakness(column: int) -> tuple[bool, bool]:
        cells = sample[:, column]
        return has_repeats(cells), column in defaults or (not told and counts(cells))

    complete = [j for j in keys if all(sample[:, j]) or (j == keys[0] and any(sample[:, j]))]
    texts = {j: sheet.texts(j) for j in sorted(complete, key=weakness)[:2]}
    usable = [
        cells
        for j, cells in texts.items()
        if not (j in defaults and counts(cells)) and not (picked and j not in told and has_repeats(cells))
    ]
    return NumberTable(values, labels=next(iter(usable), None), row_keys=tuple(texts.values()))


def _doubts(sheet: Sheet, keys: list[int], numbers: list[int]) -> Iterator[str]:
    """Notes on the columns that were left out, and on later ones that could be labels too."""
    sample = sheet.sample
    counters = [j for j in keys if counts(sample[:, j])]
    # The output shows the labels of one problem's items, and those that lead several rows.
    is_shown = len(numbers) == 1 or (len(sample) > 1 and min(keys, default=0) < numbers[0])
    used = {*numbers, *counters, *[j for j in keys if j not in counters][:is_shown]}
    if unread := [title for j, title in enumerate(sheet.titles) if title and j not in used]:
        yield f"did not take {listed(unread)} as numbers"
    suspects = {j for j in numbers if COUNTER_NAME.fullmatch(sheet.titles[j])}
    if len(sample) > 1 and could_label(sample[:, numbers[0]], sample[:, numbers[1:]].flat):
        suspects.add(numbers[0])
    if titles := [sheet.titles[j] or j + 1 for j in sorted(suspects) if j and len(numbers) > 1]:
        yield f"took column {listed(titles)} as numbers; --without leaves a column out"


def _ends_with_total(table: NumberTable, *, unnamed: bool) -> bool:
    """Whether the last row is named Total, is about the sum or mean that it is named, or is an exact sum."""
    others = table.values[:-1]
    last = table.values[-1]
    name = table.labels[-1].casefold() if table.labels else None
    if len(others) < 2:
        return False
    with np.errstate(all="ignore"):  # an infinite loss gives NaN, which is near nothing
        total = others.sum(axis=0)
        size = abs(others).sum(axis=0) + np.finfo(float).tiny
        sum_error, mean_error = (np.max(abs(scale * last - total) / size) for scale in (1, len(others)))
    if name in TOTAL_NAMES:
        return "total" in name or bool(min(sum_error, mean_error) < TOTAL_ROUNDING)
    return bool(unnamed and others.size >= LEAST_ADDENDS and last.any() and sum_error < SUM_ROUNDING)


def _without_total(table: NumberTable, layout: Layout, line: str, *, unnamed: bool) -> NumberTable:
    if layout.get("totals") is False or not _ends_with_total(table, unnamed=unnamed):
        return table
    if not layout.get("totals"):
        raise AmbiguousLayoutError(
            f"its last {line} looks like a summary that sums up the others. Pass --totals to leave it out, "
            "or --no-totals to keep it."
        )
    return table.take(np.arange(len(table.values) - 1))


def as_problems(table: NumberTable) -> NumberTable:
    """``table`` with a row for each problem."""
    if table.values.shape[1] == 1:
        table = replace(table.transposed(), labels=None)
    distinct(table.names or ())
    return table
