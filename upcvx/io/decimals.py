"""Whether the commas and points of a table mark its decimals."""

import re
from itertools import islice

from upcvx.io.body import Columns
from upcvx.io.cells import is_number, is_whole
from upcvx.io.layout import SAMPLE_CELLS, AmbiguousLayoutError, Sample

MARKS = {"point": ".", "comma": ","}
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def check_commas(sample: Sample) -> None:
    """Refuse a table whose commas could separate its columns or mark its decimals."""
    width = max(len(row.cells) for row in sample.rows)
    if sample.separator != "," or width % 2 or sample.starts_with_quote():
        return
    if sample.above and len(sample.above[-1].cells) >= sample.width > 1:
        return
    pairs = [row.cells for row in sample.rows if len(row.cells) > 1]
    if not all(is_whole(cells[0]) and all(map(str.isdecimal, cells[1::2])) for cells in pairs):
        return
    is_one_column = width == 2 and len(sample.rows) > 1
    if is_one_column or any(re.match(r"0\d", cells[1]) for cells in pairs):
        raise AmbiguousLayoutError(
            f"'{pairs[0][0]},{pairs[0][1]}' could be two numbers or one with a decimal comma. Pass "
            "--decimal point or --decimal comma."
        )


def decimal_mark(sample: Sample, columns: Columns) -> str:
    """Whether the numbers have a decimal "point" or "comma"."""
    sampled = (row.cells[j] for row in sample.rows for j in columns.numbers if j < len(row.cells))
    cells = list(filter(is_number, islice(sampled, SAMPLE_CELLS)))
    shown = {name: [cell for cell in cells if mark in cell] for name, mark in MARKS.items()}
    usual, unusual = ("comma", "point") if sample.separator == ";" else ("point", "comma")
    if shown[usual] or not shown[unusual]:
        return usual
    if all(map(THOUSANDS.fullmatch, shown[unusual])):
        raise AmbiguousLayoutError(
            f"{shown[unusual][0]!r} could hold a decimal mark or a thousands separator. Pass --decimal "
            f"{unusual} if it is the first, or save the file without them."
        )
    return unusual
