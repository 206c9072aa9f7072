"""The options and the output that the commands share."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from upcvx.base.errors import InputError
from upcvx.base.results import FORMAT_VERSION, Result, plain

if TYPE_CHECKING:
    from upcvx import Paradigm

PARAMETERS = {
    "lam": "Unified: the strength of the penalty.",
    "q": "Unified or KSparse: the exponent (default 2).",
    "gamma": "ExponentialDecay: the exponent.",
    "p": "RootLoss: the exponent.",
    "k": "KSparse: the number of weights to keep.",
    "temperature": "Entropy: the temperature.",
    "strength": "LogBarrier: the strength.",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
force_option = click.option("--force", is_flag=True, help="Replace output files that exist.")


def paradigm_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the paradigms' options, and hand the command a ``paradigm``, or None if none is used."""

    @functools.wraps(command)
    def with_paradigm(log_loss: bool, **options: Any) -> Any:
        from upcvx.problem.spec import paradigm_from

        spec = {name: value for name in PARAMETERS if (value := options.pop(name)) is not None}
        if log_loss:
            spec["name"] = "LogLoss"
        return command(paradigm=paradigm_from(spec) if spec else None, **options)

    decorated = click.option("--log-loss", is_flag=True, help="LogLoss, which has no parameter.")(
        with_paradigm
    )
    for name, text in reversed(PARAMETERS.items()):
        decorated = click.option(f"--{name}", type=int if name == "k" else float, help=text)(decorated)
    return decorated


def required(paradigm: "Paradigm | None") -> "Paradigm":
    if paradigm is None:
        raise InputError(
            "Name a paradigm: --lam and --q, --gamma, --p, --k, --temperature, --strength or --log-loss."
        )
    return paradigm


def show_json(data: Mapping[str, Any]) -> None:
    click.echo(json.dumps({"format_version": FORMAT_VERSION, **plain(data)}, allow_nan=False))


def show(result: Result, as_json: bool) -> None:
    """Print the whole table of ``result``, or its fields as strict JSON."""
    if as_json:
        show_json(vars(result))
    else:
        click.echo(result.table().text(None))
