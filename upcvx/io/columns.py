"""Which columns of a table hold numbers, and which label its rows."""

import re
from collections.abc import Iterable
from itertools import compress, takewhile

from upcvx.base.errors import InputError
from upcvx.io.body import Columns
from upcvx.io.cells import DATE, INDEX_NAME, are_ids, glimpse, is_number, is_row_count, is_whole, is_word
from upcvx.io.layout import AmbiguousLayoutError, Layout, Likeness, Sample, likeness_to_labels

R_INDEX_NAME = "X"  # read.csv gives it to an unnamed index
COUNTER_NAME = re.compile(
    r"(.*[ _.])?(id|idx|no)\.?|run|round|epoch|step|iter(ation)?|fold|seed|trial|sample|year|day|date",
    re.IGNORECASE,
)
# Text with a letter before any digit, and no fraction.
PLAIN_WORDS = re.compile(r"(?!.*\d[.,]\d)\W*[^\W\d].*", re.DOTALL)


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
    if len(filled) == 1 and not wanted:
        return Columns(width=width, numbers=filled, keys=[], blank=blank)

    text = _text_columns(sample, filled, doubtful, has_header=names is not None)
    named_as_index = compress(range(width), map(INDEX_NAME.fullmatch, titles))
    indices = [j for j in named_as_index if _can_be_index(sample.column(j))]
    if wanted is False:
        text = _without(text, [first])
        indices = []
    elif wanted or (first not in text + indices and _is_index(sample, names, first, has_text=bool(text))):
        indices.insert(0, first)
    if names is not None and titles[first] == "" and first in text + indices:
        indices += _unnamed_levels(sample, names, _without(filled, text + indices))
    numbers = _without(filled, text + indices)
    if not numbers:
        raise InputError("it has no column of numbers beside its index.")

    complete_text = [j for j in text if all(sample.column(j))]
    keys = list(dict.fromkeys(complete_text[:1] + indices[:1]))
    if wanted and not is_row_count(sample.column(first)):
        keys = [first]
    # The output shows the labels of several rows, so those that stand first need no note.
    leads_rows = len(sample.rows) > 1 and min(keys[:1], default=width) < numbers[0]
    shown = keys[:1] if wanted or leads_rows or len(numbers) == 1 else []
    for j in _without(sorted({*text, *indices}), shown):
        if not is_row_count(sample.column(j)):
            sample.notes.append(f"did not take {_described(sample, names, j)} as numbers")
    for j in _without(_possible_labels(sample, titles, numbers), [first]):
        sample.notes.append(
            f"took {_described(sample, names, j)} as numbers; remove it if it labels the rows"
        )
    return Columns(width=width, numbers=numbers, keys=keys, blank=blank)


def _unnamed_levels(sample: Sample, names: list[str], numbers: list[int]) -> list[int]:
    """Further levels of an index, as pandas writes them: unnamed columns before all the named ones."""
    unnamed = list(takewhile(lambda j: not names[j] and _can_be_index(sample.column(j)), numbers))
    return unnamed if len(unnamed) < len(numbers) else []


def _possible_labels(sample: Sample, titles: list[str], numbers: list[int]) -> list[int]:
    """Columns of whole numbers that are named like counters, or that stand before nothing but fractions."""
    if len(numbers) < 2:
        return []
    suspects = [j for j in numbers if COUNTER_NAME.fullmatch(titles[j])]
    others = sample.numbers_from(row=0, column=numbers[1])
    if numbers[0] not in suspects and len(sample.rows) > 1 and not any(map(is_whole, others)):
        suspects.insert(0, numbers[0])
    return [j for j in suspects if all(map(is_whole, sample.column(j)))]


def _text_columns(sample: Sample, filled: list[int], doubtful: list[int], *, has_header: bool) -> list[int]:
    """Those of the ``doubtful`` columns, which start with no number, that hold text."""
    first_number = min(_without(filled, doubtful), default=filled[-1])
    # With one row or no header, a word among the numbers is more likely a slip than a column of text.
    stands_anywhere = len(filled) == 2 or (has_header and len(sample.rows) > 1)
    candidates = [j for j in doubtful if stands_anywhere or j == filled[0]]
    return [j for j in candidates if _is_text(sample.column(j), after_numbers=j > first_number)]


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
