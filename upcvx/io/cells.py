"""What a cell of a table holds, and what a line or a column of them looks like."""

import re
from collections.abc import Collection, Iterable
from typing import TypeAlias

Labels: TypeAlias = tuple[str, ...]

MISSING = re.compile(r"|n/?a|nan|null|<na>|\#(n/a|\w+[!?]|div/0!)", re.IGNORECASE)
KINDS = re.compile(
    rf"""  (?P<whole>    -?\d+ )
        | (?P<fraction> [-+\u2212]? (\d+([.,]\d*)? | [.,]\d+) (e[-+\u2212]?\d+)? )
        | (?P<infinite> [-+\u2212]? (?-i: [iI]nf(inity)? ) )                     # INF may be a ticker
        | (?P<gap>      [-+]?inf | none | - | \? | {MISSING.pattern} )
        | (?P<date>     \d+ (?P<mark>[-/.:]) \d+ (?P=mark) \d+ .* | \d{{4}}-\d\d )
        | (?P<spoilt>   \W*\d+[.,]\d.* | (tensor|array|np\.\w+)\(.* )            # 0.4ms, 1.234,5
        | (?P<unit>     [^\w\#]*\d[\d\s']*+ ([^\W\d_]* | [^\w+] | /\d+ | ±.*) )  # 4ms, $4, 5%, 2/5
        | (?P<word>     .* )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
NUMBERS = {"whole", "fraction", "infinite"}
INDEX_NAME = re.compile(r"#|index|id|row|item|name|unnamed: 0(\.\d+)?|\.\.\.1", re.IGNORECASE)
YEARS = range(1900, 2100)
DWARFING_RATIO = 100  # ids stand this far above losses; other losses seldom do
MANY_IDS = 30  # so many measurements in whole numbers are seldom all different


def kind(cell: str) -> str:
    """The name of the first group of `KINDS` that ``cell`` fits."""
    return KINDS.fullmatch(cell).lastgroup  # type: ignore[union-attr, return-value]


def kinds(cells: Iterable[str]) -> set[str]:
    return set(map(kind, cells))


def is_number(cell: str) -> bool:
    return kind(cell) in NUMBERS


def is_text(cells: Collection[str]) -> bool:
    """Whether a column has words or dates, and no number."""
    return not any(map(is_number, cells)) and any(kind(cell) in ("word", "date") for cell in cells)


def has_repeats(cells: Collection[str]) -> bool:
    return len(set(cells)) < len(cells)


def are_ids(cells: Collection[str]) -> bool:
    """Whether ``cells`` are whole numbers, each different."""
    return all(kind(cell) == "whole" for cell in cells) and not has_repeats(cells)


def counts(cells: Collection[str]) -> bool:
    """Whether ``cells`` only count from 0 or 1, bare or after one prefix, as 0, 1, 2 and V1, V2, V3 do."""
    first = re.fullmatch(r"(\D*)([01])", next(iter(cells)))
    return bool(first and all(cell == f"{first[1]}{n}" for n, cell in enumerate(cells, int(first[2]))))


def could_label(cells: Collection[str], others: Iterable[str]) -> bool:
    """Whether a line or column of numbers could be labels: whole, distinct and unlike the ``others``."""
    if not len(cells) or not are_ids(cells) or not (numbers := list(filter(is_number, others))):
        return False
    largest = max(abs(to_float(number.replace(",", "."))) for number in numbers)
    if min(map(float, cells)) > DWARFING_RATIO * max(largest, 1):
        return True
    from_zero = "0" in cells and counts(cells)
    if "fraction" in kinds(numbers):
        return len(cells) > 1 or from_zero
    are_years = len(cells) > 1 and all(float(cell) in YEARS for cell in cells)
    return are_years or len(cells) >= MANY_IDS or (from_zero and len(cells) > 2)


def to_float(cell: str, decimal: str = ".") -> float:
    """The number in ``cell``. Marks of thousands, which ``float`` might misread, raise ValueError."""
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.replace("\N{MINUS SIGN}", "-").replace(decimal, "."))
