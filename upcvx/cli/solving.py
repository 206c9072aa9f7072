"""The command that solves weight problems."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from upcvx.base.inputs import Array
from upcvx.base.results import MAX_SHOWN_ROWS, LazyRows, Table, plain
from upcvx.cli.inputs import NEGATIVE_NUMBERS, Job, SizeLimit, load_job
from upcvx.cli.options import force_option, json_option, layout_options, paradigm_options
from upcvx.cli.output import MAX_PRINTED_ROWS, show_json, show_text
from upcvx.io.saving import check_target, write_csv

if TYPE_CHECKING:
    from upcvx import Paradigm, Solution, Solutions
    from upcvx.io.sheets import Layout

BATCH_LIMIT = SizeLimit(rows=10_000_000, losses=60_000_000, advice="Split the file.")
# JSON holds each number as an object and again as text.
JSON_LIMIT = SizeLimit(rows=2_000_000, losses=20_000_000, advice="Use --output in place of --json.")


@click.command(context_settings=NEGATIVE_NUMBERS)
@click.argument("losses", nargs=-1, required=True)
@paradigm_options
@click.option("--lower", type=float, help="A lower bound on each weight.")
@click.option("--upper", type=float, help="An upper bound on each weight.")
@click.option("--total", type=float, help="The sum of the weights (default 1).")
@click.option("--solver", default="analytic", help="The solver to try first (default analytic).")
@click.option("--tol", type=float, default=1e-8, help="The largest error of a weight (default 1e-8).")
@click.option("--time-limit", type=float, help="Give up after solving for this many seconds.")
@click.option("--progress", is_flag=True, help="Show the steps of a long solve on standard error.")
@layout_options
@click.option("--output", "-o", help="Also save the weights to this CSV file.")
@force_option
@json_option
def solve(
    losses: tuple[str, ...],
    paradigm: Paradigm | None,
    lower: float | None,
    upper: float | None,
    total: float | None,
    solver: str,
    tol: float,
    time_limit: float | None,
    progress: bool,
    layout: Layout,
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Print the certified weights a for the losses f.

    LOSSES are numbers, a table, or - for standard input. A TOML or JSON spec may stand
    beside them or in their place.
    """
    job = load_job(losses, paradigm, layout, total=total)
    job.check_size(JSON_LIMIT if as_json else BATCH_LIMIT)
    if output:
        check_target(output, job.files, overwrite=force)
    problem = job.problem.bounds(lower=lower, upper=upper)
    result: Solution | Solutions
    if job.is_batch:
        rows = job.losses.values
        result = problem.solve_many(rows, solver=solver, tol=tol, time_limit=time_limit, progress=progress)
    else:
        result = problem.solve(solver, tol=tol, time_limit=time_limit, progress=progress)
    if output:
        _save(output, result.weights, job)
    if as_json:
        show_json({"paradigm": plain(problem.paradigm), **result.to_dict(), "labels": job.losses.labels})
    else:
        show_text(_table(result, job).text(MAX_SHOWN_ROWS if output else MAX_PRINTED_ROWS))


def _save(path: str, weights: Array, job: Job) -> None:
    """One problem gets a row for each item, and a batch a row for each problem."""
    names = job.problem.names
    positions = range(weights.shape[-1])
    if job.is_batch:
        write_csv(path, ["row", *(names or map("item {}".format, positions))], weights, job.losses.labels)
    else:
        write_csv(path, ["item", "weight"], weights[:, None], names or positions)


def _table(result: Solution | Solutions, job: Job) -> Table:
    from upcvx.problem.data import NO_PENALTY

    table = result.table()
    rows = table.rows
    if job.is_batch and (labels := job.losses.labels):
        rows = LazyRows(len(rows), lambda row: [labels[row], *table.rows[row][1:]])
    paradigm = job.problem.paradigm
    title = table.title if paradigm is NO_PENALTY else f"Weights under {paradigm}"
    return replace(table, title=title, rows=rows)
