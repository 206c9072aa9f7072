"""The command line: how a run ends, whatever goes wrong."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from upcvx.base.errors import SolveError, UpcvxError
from upcvx.cli.status import Status


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command. Errors and warnings take one line each."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is spelt out
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(args)
    except KeyboardInterrupt:
        status = Status.INTERRUPTED
    sys.exit(int(status))


def _run(args: Sequence[str] | None) -> int:
    # These imports take most of a short run, so they too stand where Ctrl-C is caught.
    import click

    from upcvx.cli.commands import commands
    from upcvx.cli.output import discard, say

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say("warning", message)
            return commands.main(args, "upcvx", standalone_mode=False) or Status.SUCCESS
    except click.Abort:
        return Status.INTERRUPTED
    except click.ClickException as error:
        say("error", error.format_message())
    except SolveError as error:
        say("error", error)
        return Status.NOT_CERTIFIED
    except UpcvxError as error:
        say("error", error)
    except MemoryError:
        say("error", "There is not enough memory for this input.")
    except OSError as error:  # files report their own errors, so this is standard output's
        discard(sys.stdout)
        say("error", f"Cannot write the output: {error.strerror or error}.")
    return Status.BAD_INPUT
