"""Reading within a size limit, and writing whole or not at all."""

import csv
import math
import os
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from upcvx.base.errors import InputError
from upcvx.base.results import printable

PathLike: TypeAlias = str | os.PathLike[str]

STANDARD_INPUT = "-"
MAX_TEXT_BYTES = 250_000_000
FORMULA_STARTS = ("=", "+", "-", "@")
OTHER_FORMATS = {  # by their first bytes
    b"PK\x03\x04": "a workbook or another zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1\x15": "a Parquet file",
    b"MATLAB 5.0 MAT": "a MATLAB file",
    b"MATLAB 7.3 MAT": "a MATLAB file",
}


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Put the file's name into whatever goes wrong while it is read."""
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {name}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
    except InputError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"its data exceed the limit of {limit / 1e6:,.0f} MB.")


def read_bytes(path: PathLike) -> bytes:
    """The content of a file, a pipe or, for "-", standard input."""
    if path != STANDARD_INPUT:
        check_size(os.stat(path).st_size, MAX_TEXT_BYTES)
        with open(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    elif sys.stdin is None:
        raise InputError("it is closed.")
    else:
        content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    check_size(len(content), MAX_TEXT_BYTES)  # a pipe shows its size only now
    return content


def to_text(content: bytes) -> str:
    """UTF-8, UTF-16 or Windows-1252 text, with one kind of line end and each accent spelt one way."""
    from charset_normalizer import from_bytes

    for signature, kind in OTHER_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"it is {kind}, not text. Save the table as CSV.")
    # A table has too few words for statistics of language, so they are off: valid UTF-8 is always UTF-8.
    decoded = from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if decoded is None:
        raise InputError("its encoding is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text = str(decoded)
    if "\0" in text:
        raise InputError("it holds NUL bytes, so it is not plain text. Save it as UTF-8, without them.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def check_target(path: PathLike, inputs: Iterable[PathLike] = (), *, overwrite: bool = False) -> None:
    """Refuse an output that would destroy something, before any work is done."""
    target = Path(path)
    with _writing(path):
        exists = target.exists()
        if path == STANDARD_INPUT or not target.parent.is_dir() or (exists and not target.is_file()):
            raise InputError(f"Cannot write {path}: it must be an ordinary file in a folder that exists.")
        if exists and any(os.path.exists(source) and target.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input. Choose another name for the output.")
    if exists and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace it.")


@contextmanager
def written_whole(path: PathLike) -> Iterator[Path]:
    """A scratch file to write, which becomes ``path`` only if nothing goes wrong."""
    target = Path(os.path.realpath(path))  # a link stays a link
    with _writing(path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".upcvx-") as folder:
        scratch = Path(folder, Path(path).name)
        yield scratch
        scratch.replace(target)


def as_cell(label: object) -> str:
    """``label`` as text that neither a terminal nor a spreadsheet would run."""
    text = printable(label)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def write_csv(
    path: PathLike,
    names: Iterable[object],
    rows: Iterable[Sequence[float]],
    labels: Iterable[object] | None = None,
    label_name: str = "row",
) -> None:
    """Save numbers with every digit, under their ``names`` and beside any ``labels`` of their rows."""
    header = [as_cell(name) for name in names]
    with written_whole(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if labels is None:
            writer.writerow(header)
            writer.writerows(rows)
        else:
            writer.writerow([label_name, *header])
            writer.writerows([as_cell(label), *row] for label, row in zip(labels, rows, strict=True))
