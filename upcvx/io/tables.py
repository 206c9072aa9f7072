"""Tables of numbers as people save them: with titles, headers, index columns and any separator."""

import io
from dataclasses import dataclass, field, replace
from typing import Unpack

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, distinct
from upcvx.io.body import Body
from upcvx.io.cells import is_row_count, offset_of
from upcvx.io.columns import sort_columns
from upcvx.io.decimals import check_commas, decimal_mark
from upcvx.io.files import PathLike, read_bytes, reading, to_text
from upcvx.io.header import take_header
from upcvx.io.layout import Layout, check_layout, skipped_note, take_sample

Labels = tuple[str, ...]

SUMMARY_LABELS = ("total", "totals", "sum", "grand total", "mean", "average")
COARSEST_ROUNDING = 0.005  # two decimals; fewer digits are too few to excuse an error


@dataclass(frozen=True, eq=False)
class NumberTable:
    """A matrix of numbers from a file.

    Attributes:
        values: The numbers.
        names: The names of the columns, if there is a header.
        labels: The labels of the rows, if they have any other than a count.
        notes: What was skipped, and each reading that was open to doubt.
    """

    values: Array
    names: Labels | None = None
    labels: Labels | None = None
    notes: tuple[str, ...] = ()
    # An index beside the labels, or one that only counts, is not shown but can still pair two files.
    row_index: Labels | None = field(default=None, repr=False)
    column_index: Labels | None = field(default=None, repr=False)
    source: Body | None = field(default=None, repr=False)

    def transposed(self) -> "NumberTable":
        return replace(
            self,
            values=self.values.T,
            names=self.labels,
            labels=self.names,
            row_index=self.column_index,
            column_index=self.row_index,
        )

    def rounding(self) -> Array:
        """How far each value may have been rounded, by the most digits that any cell shows."""
        if self.source is None:
            return np.zeros(self.values.shape)
        places, digits = self.source.precision()
        size = abs(self.values)
        with np.errstate(all="ignore"):
            last_place = np.maximum(-places, np.floor(np.log10(size)) + 1 - digits)
            return np.fmin(0.5 * 10.0**last_place, COARSEST_ROUNDING * np.maximum(1.0, size))


def load_table(path: PathLike, **layout: Unpack[Layout]) -> NumberTable:
    """Read a CSV or ``.npy`` file of numbers; the path "-" is standard input.

    Where the layout is ambiguous, the error names the keyword that settles it.

    Keyword Args:
        header: Whether a line names the columns.
        index: Whether the first column labels the rows.
        decimal: The decimal mark, "point" or "comma".
        skip_lines: The number of lines to pass over at the top.
    """
    with reading(path):
        return parse_table(read_bytes(path), layout)


def load_losses(path: PathLike, **layout: Unpack[Layout]) -> NumberTable:
    """`load_table` for a column per item and a row per problem, or one problem in a single column."""
    with reading(path):
        return as_problems(parse_table(read_bytes(path), layout))


def as_problems(table: NumberTable) -> NumberTable:
    """``table`` with a row for each problem."""
    if table.values.shape[1] == 1:
        table = replace(table.transposed(), labels=None)
    elif table.names and _ends_with_summary(table.names, table.values):
        raise InputError(f"its last column, {table.names[-1]!r}, sums up the others. Remove or rename it.")
    if table.names:
        distinct(table.names)
    return table


def model_losses(table: NumberTable) -> Array:
    """The losses to build a problem on. A batch gets ones, so that a bad row is later named."""
    return table.values[0] if len(table.values) == 1 else np.ones(table.values.shape[1])


def _ends_with_summary(names: Labels, values: Array) -> bool:
    if len(names) < 3 or names[-1].casefold() not in SUMMARY_LABELS:
        return False
    with np.errstate(all="ignore"):
        total = values[:, :-1].sum(axis=1)
    mean = total / (len(names) - 1)
    return any(
        np.allclose(values[:, -1], summary, rtol=COARSEST_ROUNDING, atol=0) for summary in (total, mean)
    )


def parse_table(content: bytes, layout: Layout) -> NumberTable:
    check_layout(layout)
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _parse_npy(content)
    return _parse_text(to_text(content), layout)


def _parse_npy(content: bytes) -> NumberTable:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InputError(f"it is damaged, or holds objects, which upcvx never unpickles ({error}).") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(f"it holds {array.dtype} of shape {array.shape}, not a vector or matrix of numbers.")
    return NumberTable(array.astype(float, copy=False).reshape(len(array), -1))


def _parse_text(text: str, layout: Layout) -> NumberTable:
    sample = take_sample(text, layout)
    decimal = layout.get("decimal")
    if decimal is None:
        check_commas(sample)
    names = take_header(sample, layout)
    columns = sort_columns(sample, names, layout)
    body = Body(
        text=text,
        start=offset_of(text, sample.rows[0].line),
        first_line=sample.rows[0].line,
        has_header=names is not None,
        separator=sample.separator,
        decimal=decimal or decimal_mark(sample, columns),
        columns=columns,
    )
    content = body.read()
    keys = content.keys
    has_labels = bool(keys) and not is_row_count(keys[0])
    labels = keys.pop(0) if has_labels else None
    if labels and len(labels) > 1 and labels[-1].casefold() in SUMMARY_LABELS and not layout.get("index"):
        raise InputError(
            f"its last row, {labels[-1]!r}, looks like a summary. Remove it, or pass --index to keep it."
        )
    skipped = sample.above + content.comments
    if skipped:
        sample.notes.insert(0, skipped_note(skipped))
    if empty_line := body.first_empty_line():
        sample.notes.append(f"skipped line {empty_line}, which is empty, and any others like it")
    return NumberTable(
        values=content.values,
        names=None if names is None else tuple(names[j] or f"column {j + 1}" for j in columns.numbers),
        labels=labels,
        notes=tuple(sample.notes),
        row_index=keys[0] if keys else None,
        source=body,
    )
