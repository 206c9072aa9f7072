"""Results go to standard output; notes, warnings and errors go to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TextIO

import click

from upcvx.base.results import FORMAT_VERSION, Result, printable
from upcvx.cli.status import Status

MAX_PRINTED_ROWS = 10_000


def show_text(text: str) -> None:
    try:
        click.echo(text)
    except BrokenPipeError:  # Click would exit with 1, which here is a verdict
        discard(sys.stdout)
        raise click.exceptions.Exit(Status.PIPE_CLOSED) from None


def show_json(data: Mapping[str, object]) -> None:
    """Print ``data``, which `plain` has made fit for strict JSON."""
    show_text(json.dumps({"format_version": FORMAT_VERSION, **data}, allow_nan=False))


def show(result: Result, as_json: bool) -> None:
    """Print the table of ``result``, or its fields as strict JSON."""
    if as_json:
        show_json(result.to_dict())
    else:
        show_text(result.table().text(MAX_PRINTED_ROWS))


def say(kind: str, message: object) -> None:
    """Print one line on standard error, if that can be written to."""
    try:
        click.echo(f"{kind}: {printable(' '.join(str(message).split()))}", err=True)
    except OSError:
        discard(sys.stderr)


def say_notes(notes: Iterable[str], source: str | None = None) -> None:
    for note in notes:
        say("note", note if source is None else f"{source}: {note}")


def discard(stream: TextIO) -> None:
    """Point a stream that failed at nothing, or Python would fail again when it flushes it at exit."""
    with suppress(OSError), open(os.devnull, "w") as nothing:
        os.dup2(nothing.fileno(), stream.fileno())
