"""What every result shares: a table for people, and a dict for JSON."""

import dataclasses
import html
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

FORMAT_VERSION = 1  # of spec files and JSON output
MAX_SHOWN_ROWS = 60


def printable(text: object) -> str:
    """``text`` with control characters spelt out, so that a name cannot steer a terminal."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return "" if value is None else printable(value)


@dataclasses.dataclass(frozen=True)
class LazyRows(Sequence[Any]):
    """The rows of a long table, of which only those shown are ever made."""

    length: int
    make: Callable[[int], Sequence[object]]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(self.length)[index]
        return [self.make(row) for row in chosen] if isinstance(chosen, range) else self.make(chosen)


@dataclasses.dataclass(frozen=True)
class Table:
    """A title, rows under a header, and lines of notes."""

    title: str
    header: Sequence[object] = ()
    rows: Sequence[Sequence[object]] = ()
    notes: Sequence[str] = ()

    def _grid(self, style: str, limit: int | None) -> str:
        if not self.rows:
            return ""
        from tabulate import tabulate

        cells = [[_cell(value) for value in row] for row in self.rows[:limit]]
        if len(cells) < len(self.rows):
            cells.append([f"... {len(self.rows) - len(cells):,} more"])
        header = [printable(name) for name in self.header]
        return tabulate(cells, header, tablefmt=style, disable_numparse=True)

    def text(self, limit: int | None = MAX_SHOWN_ROWS) -> str:
        notes = "\n".join(map(printable, self.notes))
        return "\n\n".join(filter(None, [printable(self.title), self._grid("simple", limit), notes]))

    def html(self) -> str:
        notes = html.escape("\n".join(map(printable, self.notes)))
        return (
            f"<div><p><b>{html.escape(printable(self.title))}</b></p>"
            f"{self._grid('html', MAX_SHOWN_ROWS)}<pre>{notes}</pre></div>"
        )


def plain(value: Any) -> Any:
    """``value`` as strict JSON data: NaN becomes None, and infinities become text."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype.kind == "f" and np.isfinite(value).all()
        return value.tolist() if is_finite else plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        is_plain = {str, int, bool}.issuperset(map(type, value))
        return list(value) if is_plain else [plain(entry) for entry in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, str | int | float) else str(value)


class Result:
    """Base of the frozen dataclasses that upcvx returns."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "table" in vars(cls):  # at a prompt, its table reads better than its fields
            cls.__repr__ = Result.__str__  # type: ignore[assignment]

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def to_dict(self) -> dict[str, Any]:
        """The fields as data that ``json.dumps`` writes as strict JSON."""
        return {name: plain(value) for name, value in vars(self).items()}

    def table(self) -> Table:
        """The table that ``print`` and notebooks show."""
        return Table(type(self).__name__, rows=list(vars(self).items()))

    def __str__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()
