"""Reading within a size limit, and writing whole or not at all."""

import csv
import os
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from upcvx.base.errors import InputError
from upcvx.base.results import printable

PathLike: TypeAlias = str | os.PathLike[str]
MAX_TEXT_BYTES = 250_000_000


def existing(path: PathLike, limit: int) -> Path:
    """``path``, if it is a file of at most ``limit`` bytes."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"There is no file {path}.")
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size / 1e6:,.0f} MB; the limit is {limit / 1e6:,.0f} MB.")
    return path


def read_text(path: PathLike) -> str:
    """The text of a UTF-8 file, with each accent spelt one way."""
    try:
        return unicodedata.normalize("NFC", existing(path, MAX_TEXT_BYTES).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it with the encoding UTF-8 (in Excel, as CSV UTF-8)."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def check_target(path: PathLike, inputs: Iterable[PathLike] = (), *, overwrite: bool = False) -> None:
    """Refuse an output that would destroy something, before any work is done."""
    path = Path(path)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"Cannot write {path}: it must be a file in a folder that exists.")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input. Choose another name for the output.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace it.")


@contextmanager
def written_whole(path: PathLike) -> Iterator[Path]:
    """A scratch file to write, which becomes ``path`` only if nothing goes wrong."""
    path = Path(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".upcvx-") as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_csv(path: PathLike, rows: Iterable[Sequence[object]]) -> None:
    """Numbers keep every digit, and text that a spreadsheet would run gets a leading apostrophe."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    with written_whole(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([cell(value) for value in row] for row in rows)
