"""Tables of numbers as people save them: with titles, headers, index columns and any separator."""

import re
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, distinct
from upcvx.io.cells import MISSING, TO_POINTS, Row, check_decimal_marks, separator_of, split, to_number
from upcvx.io.files import PathLike, read_text

INDEX_NAMES = ("", "#", "index", "id", "row", "unnamed: 0", "...1")
TOTALS = ("total", "totals", "sum", "grand total", "mean", "average")
QUANTITY = re.compile(r"[^\w]*\d[\d.,\s']*(%|[^\w\s]|\s[^\W\d]{1,3})?")  # 5%, $1.20, 1 234, 3 kg
COARSEST_ROUNDING = 0.005


@dataclass(frozen=True, eq=False)
class NumberTable:
    """A matrix of ``values``, with the ``names`` of its columns and ``labels`` of its rows, if any."""

    values: Array
    names: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None
    cells: list[str] = field(default_factory=list, repr=False)

    def rounding(self) -> Array:
        """How far each value may have been rounded, by the most digits that any cell shows."""
        written = [
            d.as_tuple() for cell in self.cells if (d := Decimal(cell.translate(TO_POINTS))).is_finite() and d
        ]
        decimals = max((-int(number.exponent) for number in written), default=0)
        digits = max((len(number.digits) for number in written), default=1)
        with np.errstate(all="ignore"):
            last_place = np.maximum(-decimals, np.floor(np.log10(abs(self.values))) + 1 - digits)
            return np.fmin(0.5 * 10.0**last_place, COARSEST_ROUNDING * np.maximum(1.0, abs(self.values)))


def load_table(path: PathLike) -> NumberTable:
    """Read a CSV file of numbers. Where its layout is ambiguous, the error says how to settle it."""
    text = read_text(path)
    try:
        separator = separator_of(text)
        return _parse(split(text, separator), separator)
    except InputError as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None


def load_losses(path: PathLike) -> NumberTable:
    """Read losses or weights: a column per item and a row per problem, or one problem in a column."""
    table = load_table(path)
    if table.values.shape[1] == 1:
        table = replace(table, values=table.values.T, names=table.labels, labels=None)
    if table.names:
        distinct(table.names)
    return table


def _is_data(row: Row) -> bool:
    return any(to_number(cell) is not None for cell in row.cells) and not row.cells[0].startswith("# ")


def _split_head(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """The last row above the numbers, and the rows from there on."""
    start = next((index for index, row in enumerate(rows) if _is_data(row)), None)
    if start is None:
        raise InputError(
            f"it holds no numbers; its last line is {rows[-1].cells[:4]}" if rows else "it is empty"
        )
    first, after = rows[start].cells, rows[start + 1 :]
    counts_from_zero = [cell for cell in first if cell] == [
        str(i) for i in range(len(first) - (not first[0]))
    ]
    if after and counts_from_zero and not first[0]:  # pandas' default header, over its index
        return rows[start], after
    if after and counts_from_zero and len(first) > 2 and not all(cell.isdigit() for cell in after[0].cells):
        raise InputError(
            f"line {rows[start].line} (0, 1, 2, ...) could be a header or numbers. Give the columns names"
        )
    # A first row of data whose numbers are spoilt must not pass for the header.
    while start and _is_spoilt(rows[start - 1], rows[start - 2] if start > 1 else None, len(first)):
        start -= 1
    return (rows[start - 1] if start else None), [
        row for row in rows[start:] if not row.cells[0].startswith("# ")
    ]


def _is_spoilt(row: Row, above: Row | None, width: int) -> bool:
    """Whether a row with no numbers is data all the same."""
    if len(row.cells) == width and any(MISSING.fullmatch(cell) for cell in row.cells if cell):
        return True
    under_a_header = above is not None and len(above.cells) == width > 1 and above.line == row.line - 1
    return under_a_header and (len(row.cells) == 1 or any(re.search(r"\d\W\d", cell) for cell in row.cells))


def _parse(rows: list[Row], separator: str) -> NumberTable:
    head, body = _split_head(rows)
    width = max(len(row.cells) for row in body)
    for row in body:
        if len(row.cells) != len(body[0].cells) and (head is None or len(head.cells) != width):
            raise InputError(
                f"line {row.line} has {len(row.cells)} cells, but line {body[0].line} has "
                f"{len(body[0].cells)}. Rows must be equally long, with inf for an absent item"
            )
        row.cells.extend([""] * (width - len(row.cells)))
    columns = dict(enumerate(zip(*(row.cells for row in body), strict=True)))
    names = _header(head, columns, separator)
    columns = {j: cells for j, cells in columns.items() if any(cells) or (names and names[j])}
    first = next(iter(columns))
    if len(columns) > 1 and _is_index(columns, names[first] if names else None):
        del columns[first]
    labels = _take_text(columns, anywhere=len(columns) == 2 or (names is not None and len(body) > 1))
    cells = [cell for column in columns.values() for cell in column]
    try:
        values = np.array("\0".join(cells).translate(TO_POINTS).split("\0"), dtype=float)
    except ValueError:
        index = next(index for index, cell in enumerate(cells) if to_number(cell) is None)
        line, column = body[index % len(body)].line, list(columns)[index // len(body)] + 1
        raise InputError(
            f"line {line}, column {column} holds {cells[index]!r}, which is not a number"
        ) from None
    check_decimal_marks(cells, separator)
    kept = tuple(names[j] or f"column {j + 1}" for j in columns) if names else None
    return NumberTable(values.reshape(len(columns), -1).T, kept, labels, cells)


def _header(head: Row | None, columns: dict[int, tuple[str, ...]], separator: str) -> list[str] | None:
    """One name per column, or None if the row above the numbers is only a title."""
    names, width = head.cells if head else [], len(columns)
    if (
        separator == ","
        and len(names) < width
        and width % 2 == 0
        and all("".join(cells).lstrip("-").isdigit() for cells in columns.values())
    ):
        leading_zero = any(re.match(r"0\d", cell) for cell in columns[1])
        if leading_zero or 2 * len(names) == width:
            raise InputError(
                f"'{columns[0][0]},{columns[1][0]}' could be two numbers or one with a decimal comma. Use "
                "decimal points, or name each column"
            )
    if head is None or len(names) == width:
        return [name.removeprefix("# ") for name in names] or None
    if len(names) == width - 1 and (
        to_number(columns[0][0]) is None or _counts(columns[0])
    ):  # R names no index
        return ["", *names]
    if len(names) > 1 and separator != " " and not names[0].startswith("#"):
        raise InputError(
            f"the header on line {head.line} has {len(names)} names, but the rows have {width} cells"
        )
    return None


def _counts(cells: tuple[str, ...]) -> bool:
    return cells[0] in ("0", "1") and all(
        cell == str(count) for count, cell in enumerate(cells, int(cells[0]))
    )


def _is_index(columns: dict[int, tuple[str, ...]], name: str | None) -> bool:
    first, *others = columns.values()
    if not all(cell.isdigit() for cell in first):
        return False
    if name is not None and (
        name.casefold() in INDEX_NAMES or (name == "X" and len(first) > 1 and _counts(first))
    ):
        return True
    if len(first) > 2 and _counts(first) and not all(cell.isdigit() for column in others for cell in column):
        if any(to_number(column[0]) is None for column in others):
            return True
        raise InputError(
            "the first column counts the rows, so it could be an index or numbers. Name it 'index', or "
            "write its numbers as 1.0, 2.0, ..."
        )
    return False


def _take_text(columns: dict[int, tuple[str, ...]], *, anywhere: bool) -> tuple[str, ...] | None:
    """Remove the columns of text, and return the first that labels every row."""
    labels = None
    for j in list(columns)[: None if anywhere else 1]:
        filled = [cell for cell in columns[j] if cell]
        is_text = all(
            to_number(cell) is None and not MISSING.fullmatch(cell) and not QUANTITY.fullmatch(cell)
            for cell in filled
        )
        if filled and is_text and len(columns) > 1:
            cells = columns.pop(j)
            labels = labels or (cells if all(cells) else None)
    if labels and len(labels) > 1 and labels[-1].casefold() in TOTALS:
        raise InputError(f"its last row, {labels[-1]!r}, looks like a summary. Remove or rename it")
    return labels
