"""The commands on weight problems: check, solve, verify and families."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

import upcvx
from upcvx.base.errors import InputError, unknown
from upcvx.cli.common import force_option, json_option, paradigm_options, required, show, show_json
from upcvx.io.files import check_target, write_csv

if TYPE_CHECKING:  # the rest loads on first use, so that `check` starts quickly
    from upcvx import Paradigm, Report, WeightProblem
    from upcvx.io import NumberTable

MAX_PRINTED_ROWS = 10_000
NEGATIVE_NUMBERS = {"ignore_unknown_options": True}  # so that -1 is a loss, not an option


def _numbers(words: tuple[str, ...]) -> list[float] | None:
    """The losses typed on the command line, or None if the one word there is a file."""
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            if word.startswith("-"):
                known = [
                    name for option in click.get_current_context().command.params for name in option.opts
                ]
                raise unknown("option", word, known) from None
            if len(words) > 1 and not any(other.startswith("--") for other in words):
                raise InputError(
                    f"{word!r} is not a number. Give numbers separated by spaces, or one file."
                ) from None
    return numbers if len(numbers) == len(words) else None


def _load(
    words: tuple[str, ...], paradigm: Paradigm | None, **limits: Any
) -> tuple[WeightProblem, NumberTable]:
    """The problem, and the rows of losses to put into it."""
    numbers = _numbers(words)
    if numbers is None and Path(words[0]).suffix.lower() in (".toml", ".json"):
        problem = upcvx.io.load_spec(words[0], paradigm)
        return problem.bounds(**limits), upcvx.io.NumberTable(problem.losses[None], problem.names)  # type: ignore[arg-type]
    table = upcvx.io.load_losses(words[0]) if numbers is None else upcvx.io.NumberTable(np.array([numbers]))
    first = table.values[0] if len(table.values) == 1 else np.ones(table.values.shape[1])
    return upcvx.WeightProblem(first, required(paradigm), names=table.names).bounds(**limits), table


@click.command()
@click.option("--lam", type=float, required=True, help="The strength of the penalty.")
@click.option("--q", type=float, required=True, help="Its exponent.")
@json_option
def check(lam: float, q: float, as_json: bool) -> int:
    """Say whether (lam, q) is convex; exit 1 if not."""
    verdict = upcvx.classify(lam, q)
    show(verdict, as_json)
    return int(not verdict.convex)


@click.command(context_settings=NEGATIVE_NUMBERS)
@click.argument("losses", nargs=-1, required=True)
@paradigm_options
@click.option("--lower", type=float, help="A lower bound on each weight.")
@click.option("--upper", type=float, help="An upper bound on each weight.")
@click.option(
    "--solver", default="analytic", help="The solver to try first, such as CLARABEL (default analytic)."
)
@click.option("--tol", type=float, default=1e-8, help="The largest error of a weight (default 1e-8).")
@click.option("--output", "-o", help="Also save the weights to this CSV file.")
@force_option
@json_option
def solve(
    losses: tuple[str, ...],
    paradigm: Paradigm | None,
    solver: str,
    tol: float,
    output: str | None,
    force: bool,
    as_json: bool,
    **limits: Any,
) -> None:
    """Print certified weights. LOSSES are numbers, a CSV file, or a TOML or JSON spec."""
    problem, table = _load(losses, paradigm, **limits)
    if output:
        check_target(output, losses, overwrite=force)
    result = (
        problem.solve(solver, tol=tol)
        if len(table.values) == 1
        else problem.solve_many(table.values, solver=solver, tol=tol)
    )
    if output:
        header = [str(name) for name in problem.names or (f"item {i}" for i in range(len(problem.losses)))]
        write_csv(output, _labelled([header, *np.atleast_2d(result.weights).tolist()], table.labels))
    if as_json:
        return show_json({"paradigm": problem.paradigm, **vars(result), "labels": table.labels})
    shown = replace(result.table(), title=f"Weights under {problem.paradigm}")
    if table.labels and len(table.labels) > 1:
        shown = replace(
            shown, rows=[[label, *row[1:]] for label, row in zip(table.labels, shown.rows, strict=True)]
        )
    return click.echo(shown.text(MAX_PRINTED_ROWS))


def _labelled(rows: list[Any], labels: tuple[str, ...] | None) -> list[Any]:
    return [[label, *row] for label, row in zip(("row", *labels), rows, strict=True)] if labels else rows


@click.command(context_settings=NEGATIVE_NUMBERS)
@click.argument("losses", nargs=-1, required=True)
@paradigm_options
@click.option("--weights", help="A CSV file of your own weights to judge, in place of the conic solvers.")
@click.option("--coefficients", is_flag=True, help="That file holds coefficients, which count up to scale.")
@click.option("--orthant", is_flag=True, help="Drop sum(a) = 1, as Lemma 2 does.")
@click.option("--solver", "solvers", multiple=True, help="A solver to check; repeat for more (default all).")
@json_option
def verify(
    losses: tuple[str, ...],
    paradigm: Paradigm | None,
    weights: str | None,
    coefficients: bool,
    orthant: bool,
    solvers: tuple[str, ...],
    as_json: bool,
) -> int:
    """Check the conic solvers, or your weights, against the closed forms; exit 1 on a mismatch."""
    problem, table = _load(losses, paradigm)
    problem = replace(problem, domain="orthant") if orthant else problem
    report: Any
    if weights is not None:
        theirs = _aligned(upcvx.io.load_losses(weights), table)
        plain = not problem.parts and problem.prior_weights is None
        report = upcvx.crosscheck_outputs(
            table.values,
            theirs.values,
            problem.paradigm if plain else problem,
            domain=problem.domain,
            returns="coefficients" if coefficients else "weights",
            rounding=theirs.rounding(),
            labels=table.labels,
        )
    elif coefficients:
        raise InputError("--coefficients describes the file given with --weights.")
    else:
        report = _worst([upcvx.verify(replace(problem, losses=row), solvers or None) for row in table.values])
    show(report, as_json)
    return int(not report.ok)


def _aligned(weights: NumberTable, losses: NumberTable) -> NumberTable:
    """The weights in the losses' order of items, if both files use the same names."""
    ours, theirs = ([str(name).casefold() for name in table.names or ()] for table in (losses, weights))
    if not set(ours) & set(theirs) or ours == theirs:
        return weights
    if sorted(ours) != sorted(set(theirs)):
        raise InputError(
            f"The losses are for {', '.join(ours)}, but the weights are for {', '.join(theirs)}."
        )
    return replace(weights, values=weights.values[:, [theirs.index(name) for name in ours]])


def _worst(reports: list[Report]) -> Report:
    """One report for many rows, with the worst row of each check."""
    if len(reports) == 1:
        return reports[0]
    checks = [
        replace(check, note=f"row {row}, {check.note}")
        for row, report in enumerate(reports)
        for check in report.checks
    ]
    worst: dict[Any, Any] = dict.fromkeys((check.name, check.solver) for check in checks)
    worst |= {
        (check.name, check.solver): check
        for check in sorted(checks, key=lambda check: (not check.ok, check.error))
    }
    skipped: dict[Any, None] = dict.fromkeys(skip for report in reports for skip in report.skipped)
    return upcvx.Report.of(f"{reports[0].subject}, worst of {len(reports)} rows", [*worst.values(), *skipped])


@click.command()
@click.argument("output")
@paradigm_options
@click.option("--items", type=int, default=5, help="The number of losses in each row (default 5).")
@click.option("--seed", type=int, default=0, help="Of the families (default 0).")
@force_option
def families(output: str, paradigm: Paradigm | None, items: int, seed: int, force: bool) -> None:
    """Write test losses to the CSV file OUTPUT, for a solver in another language."""
    check_target(output, overwrite=force)
    made = upcvx.loss_families(required(paradigm), seed, n_items=items)
    rows = [[name, *row.tolist()] for name, group in made.items() for row in group]
    write_csv(output, [["family", *(f"f{i + 1}" for i in range(items))], *rows])
    click.echo(
        f"Wrote {len(rows)} rows. Save one row of weights for each, then run upcvx verify with --weights."
    )
