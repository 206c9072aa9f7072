"""Output files, which are written whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.results import printable
from upcvx.io.files import STANDARD_INPUT, PathLike

FORMULA_STARTS = ("=", "+", "-", "@")
NEEDS_QUOTES = re.compile(r'[,;|"]')  # each could be taken for a separator
BLOCK_SIZE = 100_000  # of the numbers that are Python objects at one time
NOT_CSV = (".xlsx", ".xls", ".parquet")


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
    if target.suffix.lower() in NOT_CSV:
        raise InputError(f"Cannot write {path}: tables are saved as CSV, so end the name with .csv.")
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


def write_csv(
    path: PathLike, header: Sequence[object], values: Array, labels: Iterable[object] | None
) -> None:
    """Save rows of numbers with every digit. The first of ``header`` stands above any ``labels``."""
    blocks = np.array_split(values, 1 + values.size // BLOCK_SIZE)
    numbers = chain.from_iterable(map(repr, block.ravel().tolist()) for block in blocks)
    columns = [numbers] * values.shape[1]  # each takes the next number in turn
    rows = zip(*columns, strict=True) if labels is None else zip(map(_quoted, labels), *columns, strict=True)
    names = map(_quoted, header[1:] if labels is None else header)
    with written_whole(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        file.writelines(",".join(cells) + "\n" for cells in chain([names], rows))


def as_cell(label: object) -> str:
    """``label`` as text that neither a terminal nor a spreadsheet would run."""
    text = printable(label)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def _quoted(label: object) -> str:
    if (text := str(label)).isalnum():  # as most are, and it is quick to tell
        return text
    text = as_cell(label)
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text
