"""The commands that give a verdict, and the test losses for one of them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import click
import numpy as np

import upcvx
from upcvx.base.errors import InputError
from upcvx.cli.inputs import NEGATIVE_NUMBERS, Job, SizeLimit, load_job
from upcvx.cli.options import (
    by_position_option,
    force_option,
    json_option,
    layout_options,
    paradigm_options,
    required,
)
from upcvx.cli.output import say_notes, show, show_text
from upcvx.cli.status import Status
from upcvx.io.files import STANDARD_INPUT
from upcvx.io.saving import check_target, write_csv

if TYPE_CHECKING:
    from upcvx import CrosscheckReport, Paradigm, Report
    from upcvx.io.sheets import Layout
    from upcvx.verification.report import Check

WEIGHTS_LIMIT = SizeLimit(rows=1_200_000, losses=12_000_000, advice="Split the files.")
# Each row takes a dozen conic solves.
SOLVERS_LIMIT = SizeLimit(rows=1_000, losses=10_000, advice="Check the solvers on fewer.")


@click.command()
@click.option("--lam", type=float, required=True, help="The strength of the penalty lam * a**q.")
@click.option("--q", type=float, required=True, help="Its exponent.")
@json_option
def check(lam: float, q: float, as_json: bool) -> Status:
    """Say whether (lam, q) is convex; exit 1 if not."""
    verdict = upcvx.classify(lam, q)
    show(verdict, as_json)
    return Status.of_verdict(verdict.convex)


@click.command(context_settings=NEGATIVE_NUMBERS)
@click.argument("losses", nargs=-1, required=True)
@paradigm_options
@click.option("--total", type=float, help="The sum of the weights (default 1).")
@click.option("--orthant", is_flag=True, help="Leave the sum of the weights free.")
@click.option("--weights", help="A file of your own weights to judge, in place of the conic solvers.")
@click.option("--coefficients", is_flag=True, help="That file holds coefficients, which count up to scale.")
@by_position_option
@click.option("--solver", "solvers", multiple=True, help="A solver to check; repeat for more (default all).")
@layout_options
@json_option
def verify(
    losses: tuple[str, ...],
    paradigm: Paradigm | None,
    total: float | None,
    orthant: bool,
    weights: str | None,
    coefficients: bool,
    by_position: bool,
    solvers: tuple[str, ...],
    layout: Layout,
    as_json: bool,
) -> Status:
    """Check the conic solvers, or your weights, against the closed forms; exit 1 on a mismatch.

    LOSSES are as for solve.
    """
    if weights is None and (coefficients or by_position):
        raise InputError("--coefficients and --by-position describe the file given with --weights.")
    if weights is not None and solvers:
        raise InputError("--weights is judged in place of the solvers, so it takes no --solver.")
    if weights == STANDARD_INPUT and STANDARD_INPUT in losses:
        raise InputError("Standard input can hold the losses or the weights, but not both.")
    job = load_job(losses, paradigm, layout, total=total, domain="orthant" if orthant else None)
    report: Report | CrosscheckReport
    if weights is None:
        report = _verify_solvers(job, solvers)
    else:
        report = _verify_weights(job, weights, coefficients=coefficients, by_position=by_position)
    show(report, as_json)
    return Status.of_verdict(report.ok)


def _verify_weights(job: Job, path: str, *, coefficients: bool, by_position: bool) -> CrosscheckReport:
    job.check_size(WEIGHTS_LIMIT)
    weights = upcvx.io.load_weights(path, job.losses, by_position=by_position)
    say_notes(weights.notes, path)
    problem = job.problem
    is_plain = not problem.parts and problem.prior_weights is None and problem.total in (None, 1)
    return upcvx.crosscheck_outputs(
        job.losses.values,
        weights.values,
        problem.paradigm if is_plain else problem,
        domain=problem.domain,
        returns="coefficients" if coefficients else "weights",
        rounding=weights.rounding(),
        labels=job.losses.labels,
    )


def _verify_solvers(job: Job, solvers: tuple[str, ...]) -> Report:
    """One report for all the rows, with the worst row of each check."""
    rows = job.losses.values
    if not job.is_batch:
        return upcvx.verify(job.problem, solvers or None)
    job.check_size(SOLVERS_LIMIT)
    reports = [upcvx.verify(job.problem.with_losses(row), solvers or None) for row in rows]
    worst: dict[tuple[str, str], Check] = {}
    for row, report in enumerate(reports):
        for found in report.checks:
            key = (found.name, found.solver)
            if key not in worst or _badness(found) >= _badness(worst[key]):
                worst[key] = replace(found, note=f"row {row}, {found.note}")
    skipped = dict.fromkeys(skip for report in reports for skip in report.skipped)
    return upcvx.Report.of(f"{reports[0].subject}, worst of {len(rows)} rows", [*worst.values(), *skipped])


def _badness(found: Check) -> tuple[bool, float]:
    return not found.ok, found.error


@click.command()
@click.argument("output")
@paradigm_options
@click.option("--items", type=int, default=5, help="The number of losses in each row (default 5).")
@click.option("--seed", type=int, default=0, help="Of the families (default 0).")
@click.option("--orthant", is_flag=True, help="Draw losses for weights whose sum is free.")
@force_option
def families(
    output: str, paradigm: Paradigm | None, items: int, seed: int, orthant: bool, force: bool
) -> None:
    """Write test losses to the CSV file OUTPUT, for a solver in another language."""
    check_target(output, overwrite=force)
    made = upcvx.loss_families(required(paradigm), seed, n_items=items, domain="orthant" if orthant else None)
    labels = [name for name, rows in made.items() for _ in rows]
    names = [f"f{position + 1}" for position in range(items)]
    write_csv(output, ["family", *names], np.concatenate(list(made.values())), labels)
    show_text(
        f"Wrote {len(labels)} rows. Save one row of weights for each, then run upcvx verify with --weights."
    )
