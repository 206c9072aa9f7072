"""Which line of a table, if any, names its columns."""

import re

from upcvx.base.errors import InputError
from upcvx.io.cells import COMMENT, INDEX_NAME, MISSING, Row, are_ids, counts, is_number, is_whole, is_word
from upcvx.io.layout import AmbiguousLayoutError, Layout, Likeness, Sample, likeness_to_labels

FRACTION = re.compile(r"\W*\d+[.,]\d")


def take_header(sample: Sample, layout: Layout) -> list[str] | None:
    """Remove the header from ``sample``, and return one name for each column; None if there is none."""
    wanted = layout.get("header")
    if wanted is False:
        return None
    if sample.above:
        if wanted is None and _is_spoilt_data(sample):
            sample.rows.insert(0, sample.above.pop())  # so that the reader names the cell at fault
            return take_header(sample, layout)
        names = _names_in(sample.above[-1], sample, layout)
        if names is not None:
            sample.above.pop()
            return names
    if not (wanted or _numbers_are_names(sample)):
        return None
    row = sample.rows.pop(0)
    if not sample.rows:
        raise InputError(f"it holds no numbers below its header, {row}.")
    names = _names_in(row, sample, layout)
    if names is None:
        raise _misfit(row, sample)
    return names


def _is_spoilt_data(sample: Sample) -> bool:
    """Whether the line just above the numbers is data, although it holds none."""
    row = sample.above[-1]
    width = sample.width
    if row.is_comment or row.has_number:
        return False
    has_spoilt_cell = any(map(MISSING.fullmatch, row.cells)) or any(map(FRACTION.match, row.cells))
    if len(row.cells) == width and has_spoilt_cell:
        return True
    if len(sample.above) < 2 or width == 1:
        return False
    upper = sample.above[-2]
    if upper.is_comment or upper.line != row.line - 1 or len(upper.cells) != width:
        return False
    if len(row.cells) == 1 or FRACTION.search(row.cells[-1]):
        return True
    if _filled(upper) >= _filled(row):
        raise AmbiguousLayoutError(
            f"{upper} and {row} could both be the header. Pass --header if the second is; if it is a "
            "row of units or of data without numbers, remove or mend it."
        )
    return False


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _names_in(row: Row, sample: Sample, layout: Layout) -> list[str] | None:
    """One name for each column, or None if ``row`` is only a title or a comment."""
    names = list(row.cells)
    width = sample.width
    if row.is_comment:  # as numpy.savetxt writes a header
        if row.has_number:
            return None
        if sample.separator != " ":
            names[0] = COMMENT.sub("", names[0]).strip()
        elif len(names) == width + 1:
            del names[0]
    if len(names) == width:
        return names
    if len(names) == width - 1 and not row.is_comment and _has_unnamed_index(row, sample, layout):
        return ["", *names]
    if len(names) == 1 or sample.separator == " " or names[0].startswith("#") or row.is_comment:
        return None
    raise _misfit(row, sample)


def _has_unnamed_index(row: Row, sample: Sample, layout: Layout) -> bool:
    """Whether the header ``row`` is one name short because, as in R, it gives the row labels none."""
    if (index := layout.get("index")) is not None:
        return index
    first = sample.column(0)
    if is_word(first[0]):
        return len(row.cells) > 1 or sample.starts_with_quote()
    if not are_ids(first):
        return False
    if (first != ["1"] and counts(first)) or sample.starts_with_quote():  # a lone 1 may well be a loss
        return True
    if sample.rows[0].line > row.line + 1:  # a blank line sets a title apart
        return False
    raise AmbiguousLayoutError(
        f"{row} is one name short, so the first column could be an index. Pass --index if it is, or "
        "--no-header if that line is a title."
    )


def _misfit(row: Row, sample: Sample) -> InputError:
    below = sample.rows[0]
    return InputError(
        f"the header, {row}, has {len(row.cells)} names, but {below} has {len(below.cells)} cells. "
        "If the first is a title, pass --skip-lines; if a number holds a comma, remove or quote it."
    )


def _numbers_are_names(sample: Sample) -> bool:
    """Whether the first line that holds numbers is the header, as pandas' 0, 1, 2 or a line of years is."""
    if len(sample.rows) < 2:
        return False
    first = sample.rows[0]
    start = 0 if is_number(first.cells[0]) else 1
    cells = first.cells[start:]
    counts_from_zero = cells[:1] == ["0"] and counts(cells)
    as_header = f"took {first} as the header; pass --no-header if it holds numbers"
    if _stands_over_an_index(sample):
        if not counts_from_zero:
            sample.notes.append(as_header)
        return True
    others = sample.numbers_from(row=1, column=start)
    likeness = likeness_to_labels(cells, others)
    if likeness is Likeness.STRONG:
        # pandas writes the float 1 as 1.0, so its header is the only line of whole numbers.
        is_from_pandas = counts_from_zero and len(cells) > 2 and not any(map(is_whole, others))
        if not is_from_pandas:
            raise AmbiguousLayoutError(f"{first} could be a header or numbers. Pass --header or --no-header.")
        sample.notes.append(as_header)
        return True
    if likeness is Likeness.WEAK:
        sample.notes.append(f"took {first} as numbers; pass --header if it names the columns")
    return False


def _stands_over_an_index(sample: Sample) -> bool:
    """Whether the first cell is empty or names an index, and labels follow below it."""
    corner, *labels = sample.column(0)
    names = sample.rows[0].cells[1:]
    if INDEX_NAME.fullmatch(corner):
        return are_ids(names)
    # Above fractions, an empty corner is a missing number.
    return corner == "" and all(names) and all(is_whole(label) or is_word(label) for label in labels)
