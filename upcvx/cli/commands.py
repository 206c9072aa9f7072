"""The ``upcvx`` command, which holds the others."""

import click

from upcvx import __version__
from upcvx.cli.checking import check, families, verify
from upcvx.cli.clustering import cluster, reproduce
from upcvx.cli.output import show_text
from upcvx.cli.solving import solve


@click.group(
    commands=[check, solve, verify, families, cluster, reproduce],
    context_settings={"help_option_names": ["-h", "--help"]},
    invoke_without_command=True,
)
@click.version_option(__version__, prog_name="upcvx")
@click.pass_context
def commands(context: click.Context) -> None:
    """Certified weights for views, tasks and experts."""
    if context.invoked_subcommand is None:
        show_text(context.get_help())
