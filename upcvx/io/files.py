"""Reading a file within a size limit."""

import math
import os
import sys
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import IO, TypeAlias

from upcvx.base.errors import InputError, MissingExtraError, UpcvxError

PathLike: TypeAlias = str | os.PathLike[str]

STANDARD_INPUT = "-"
MAX_TEXT_BYTES = 250_000_000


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
    except (InputError, MissingExtraError) as error:
        raise type(error)(f"Cannot read {name}: {error}") from None


@contextmanager
def parsing(kind: str, *, needs: str | None = None) -> Iterator[None]:
    """Libraries raise errors of many kinds on a damaged file. One that it ``needs`` may be missing."""
    if needs and find_spec(needs) is None:
        raise MissingExtraError(f"a {kind} needs {needs}. Run: pip install {needs}")
    try:
        yield
    except (UpcvxError, MemoryError, FileNotFoundError):
        raise
    except Exception as error:
        advice = " upcvx never unpickles; save each array under its own key." * ("pickle" in str(error))
        raise InputError(f"it is not a readable {kind}: {str(error).strip().rstrip('.')}.{advice}") from None


def check_size(size: int, limit: int, unit: str = "bytes") -> None:
    if size > limit:
        raise InputError(f"it exceeds the limit of {limit:,} {unit}.")


def check_unzipped_size(file: PathLike | IO[bytes], limit: int) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()), limit, "bytes, once unpacked")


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
