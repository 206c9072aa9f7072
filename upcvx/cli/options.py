"""The options that several commands share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import click

from upcvx.base.errors import InputError
from upcvx.paradigms import BUILT_IN, PARAMETERS, Paradigm

Command: TypeAlias = Callable[..., Any]

LAYOUT_OPTIONS = ("header", "index", "totals", "decimal", "skip_lines", "sheet", "columns", "without")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
force_option = click.option("--force", is_flag=True, help="Replace output files that exist.")
quiet_option = click.option("--quiet", is_flag=True, help="Show no progress bars.")
by_position_option = click.option(
    "--by-position", is_flag=True, help="Pair the files by position, whatever their labels say."
)


def paradigm_options(command: Command) -> Command:
    """Add the paradigms' options, and hand the command a ``paradigm``, or None if none is used."""

    @click.option("--log-loss", is_flag=True, help="LogLoss, which has no parameter.")
    @functools.wraps(command)
    def with_paradigm(log_loss: bool, **arguments: Any) -> Any:
        from upcvx.problem.spec import paradigm_from

        spec = _take_used(arguments, PARAMETERS)
        if log_loss:
            spec["name"] = "LogLoss"
        return command(paradigm=paradigm_from(spec) if spec else None, **arguments)

    for name, kind in reversed(PARAMETERS.items()):
        click.option(f"--{name}", type=kind, help=_parameter_help(name))(with_paradigm)
    return with_paradigm


def _parameter_help(name: str) -> str:
    """The paradigm that an option chooses, and what the number means there."""
    kind = next(kind for kind in BUILT_IN if name in kind().parameters)
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    (meaning,) = (field.metadata["meaning"] for field in fields if field.name == name)
    return f"{kind.__name__}: {meaning}."


def layout_options(command: Command) -> Command:
    """Add the options that settle how a table is read, and hand the command a ``layout``."""

    @click.option("--header/--no-header", default=None, help="Whether a line of a table names its columns.")
    @click.option("--index/--no-index", default=None, help="Whether its first column labels its rows.")
    @click.option("--totals/--no-totals", default=None, help="Whether a last row or column is a total.")
    @click.option("--decimal", type=click.Choice(["point", "comma"]), help="Its decimal mark.")
    @click.option("--skip-lines", type=click.IntRange(min=0), help="The lines to pass over at its top.")
    @click.option("--sheet", help="The sheet of a workbook (default the first).")
    @click.option("--column", "columns", multiple=True, help="The only column to read; repeat for more.")
    @click.option("--without", multiple=True, help="A column to leave out; repeat for more.")
    @functools.wraps(command)
    def with_layout(**arguments: Any) -> Any:
        return command(layout=_take_used(arguments, LAYOUT_OPTIONS), **arguments)

    return with_layout


def _take_used(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove ``names`` from ``arguments``, and return those that the user gave."""
    return {name: value for name in names if (value := arguments.pop(name)) not in (None, ())}


def required(paradigm: Paradigm | None) -> Paradigm:
    if paradigm is None:
        options = ", ".join(f"--{name}" for name in PARAMETERS)
        raise InputError(f"Name a paradigm with {options} or --log-loss. --help says what each means.")
    return paradigm
