"""Which columns of a table hold numbers, which label its rows, and what its decimal mark is."""

import re
from collections.abc import Iterable
from itertools import compress

from upcvx.base.errors import InputError
from upcvx.io.body import Columns
from upcvx.io.cells import DATE, INDEX_NAME, are_ids, glimpse, is_number, is_row_count, is_whole, is_word
from upcvx.io.layout import AmbiguousLayoutError, Layout, Likeness, Sample, likeness_to_labels

R_INDEX_NAME = "X"  # read.csv gives it to an unnamed index
COUNTER_NAME = re.compile(
    r"(.*[ _.])?(id|idx|no)\.?|run|round|epoch|step|iter(ation)?|fold|seed|trial|sample|year|day|date",
    re.IGNORECASE,
)
PLAIN_WORDS = re.compile(
    r"(?!.*\d[.,]\d)\W*[^\W\d].*", re.DOTALL
)  # a letter before any digit, and no fraction
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def sort_columns(sample: Sample, names: list[str] | None, layout: Layout) -> Columns:
    """Give each column its part. One that is neither labels, text nor empty must hold numbers."""
    width = len(names) if names else sample.width
    titles = names or [""] * width
    top = sample.rows[0].cells
    doubtful = [j for j in range(width) if j >= len(top) or not is_number(top[j])]
    blank = [j for j in doubtful if not titles[j] and not any(sample.column(j))]
    filled = _without(range(width), blank)
    first = filled[0]
    wanted = layout.get("index")
    if len(filled) == 1:
        if wanted:
            raise InputError("it has no column of numbers beside its index.")
        return Columns(width=width, numbers=filled, keys=[], blank=blank)

    # With one row or no header, a word among the numbers is more likely a slip than a column of text.
    text_stands_anywhere = len(filled) == 2 or (names is not None and len(sample.rows) > 1)
    first_number = min(_without(filled, doubtful), default=width)
    text = [
        j
        for j in doubtful
        if (text_stands_anywhere or j == first) and _is_text(sample.column(j), after_numbers=j > first_number)
    ]
    named_as_index = compress(range(width), map(INDEX_NAME.fullmatch, titles))
    indices = [j for j in named_as_index if _can_be_index(sample.column(j))]
    if wanted is False:
        text = _without(text, [first])
        indices = []
    elif wanted or (first not in text + indices and _is_index(sample, names, first, has_text=bool(text))):
        indices.insert(0, first)
    numbers = _without(filled, text + indices)
    if not numbers:
        raise InputError("it has no column of numbers beside its index.")

    labels = [j for j in text if all(sample.column(j))]
    keys = list(dict.fromkeys(labels[:1] + indices[:1]))
    if wanted and not is_row_count(sample.column(first)):
        keys = [first]
    is_expected = wanted or len(numbers) == 1 or (len(sample.rows) > 1 and keys and keys[0] < numbers[0])
    shown = keys[:1] if is_expected else []
    for j in _without(sorted({*text, *indices}), shown):
        if not is_row_count(sample.column(j)):
            sample.notes.append(f"did not take {_described(sample, titles, j)} as numbers")
    return Columns(width=width, numbers=numbers, keys=keys, blank=blank)


def _without(columns: Iterable[int], unwanted: Iterable[int]) -> list[int]:
    dropped = set(unwanted)
    return [j for j in columns if j not in dropped]


def _described(sample: Sample, names: list[str] | None, column: int) -> str:
    name = names[column] if names else ""
    return f"column {name or column + 1!r} ({glimpse(sample.column(column))})"


def _is_text(cells: list[str], *, after_numbers: bool) -> bool:
    if any(map(is_number, cells)):
        return False
    words = [cell for cell in cells if is_word(cell)]
    if after_numbers:  # "about 0.4" is then a spoilt number, though "gpt-3.5" is a fine label before them
        words = [word for word in words if DATE.fullmatch(word) or PLAIN_WORDS.fullmatch(word)]
    return bool(words)


def _can_be_index(cells: list[str]) -> bool:
    return all(map(is_whole, cells)) or not all(map(is_number, cells))


def _is_index(sample: Sample, names: list[str] | None, first: int, *, has_text: bool) -> bool:
    """Whether the ``first`` column, which has no usual name and is not plain text, labels the rows."""
    cells = sample.column(first)
    name = None if names is None else names[first]
    if name == "" and _can_be_index(cells):
        return True
    is_count = len(cells) > 1 and is_row_count(cells)
    if is_count and (name == R_INDEX_NAME or (has_text and len(cells) > 2)):
        return True
    others = sample.numbers_from(row=0, column=first + 1)
    likeness = likeness_to_labels(cells, others) if len(cells) > 1 else Likeness.NONE
    described = _described(sample, names, first)
    if likeness is Likeness.STRONG or name == "" or (are_ids(cells) and COUNTER_NAME.fullmatch(name or "")):
        raise AmbiguousLayoutError(f"{described} could be an index or numbers. Pass --index or --no-index.")
    if likeness is Likeness.WEAK:
        sample.notes.append(f"took {described} as numbers; pass --index if it labels the rows")
    return False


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
    cells = [row.cells[j] for row in sample.rows for j in columns.numbers if j < len(row.cells)]
    usual, unusual = (",", ".") if sample.separator == ";" else (".", ",")
    marked = [cell for cell in cells if unusual in cell and is_number(cell)]
    mark = usual
    if marked and not any(usual in cell and is_number(cell) for cell in cells):
        if all(map(THOUSANDS.fullmatch, marked)):
            raise AmbiguousLayoutError(
                f"{marked[0]!r} could hold a decimal mark or a thousands separator. Pass --decimal "
                f"{'point' if unusual == '.' else 'comma'} if it is the first, or save the file without them."
            )
        mark = unusual
    return "point" if mark == "." else "comma"
