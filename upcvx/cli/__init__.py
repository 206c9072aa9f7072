"""The command line. Exit status: 0 fine, 1 a negative verdict, 2 bad input, 3 no certified answer."""

import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from upcvx import __version__
from upcvx.base.errors import SolveError, UpcvxError
from upcvx.base.results import printable
from upcvx.cli import clustering, weights


@click.group(context_settings={"help_option_names": ["-h", "--help"]}, invoke_without_command=True)
@click.version_option(__version__, prog_name="upcvx")
@click.pass_context
def upcvx(context: click.Context) -> None:
    """Certified weights for views, tasks and experts."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


for command in (
    weights.check,
    weights.solve,
    weights.verify,
    weights.families,
    clustering.cluster,
    clustering.reproduce,
):
    upcvx.add_command(command)


def _say(kind: str, message: object) -> None:
    click.echo(f"{kind}: {printable(' '.join(str(message).split()))}", err=True)


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command. Errors and warnings take one line each."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _say("warning", message)
        try:
            sys.exit(upcvx.main(args, "upcvx", standalone_mode=False) or 0)
        except (click.ClickException, UpcvxError) as error:
            _say("error", error.format_message() if isinstance(error, click.ClickException) else error)
            sys.exit(3 if isinstance(error, SolveError) else 2)
        except click.Abort:
            sys.exit(130)
