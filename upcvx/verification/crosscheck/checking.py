"""Run a solver, or read its outputs, and report on them."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, Array, floats, number
from upcvx.base.labels import Axis, labels_of
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.problem.data import DomainName
from upcvx.verification.closed_forms import in_lemma_2_cells
from upcvx.verification.crosscheck import given, scales
from upcvx.verification.crosscheck.assignment import Assignment, Returns
from upcvx.verification.crosscheck.diagnosis import diagnose
from upcvx.verification.crosscheck.families import FAMILY_NAMES, draw_families
from upcvx.verification.crosscheck.referee import Referee
from upcvx.verification.crosscheck.results import (
    CHANGED_INPUT,
    Counterexample,
    CrosscheckReport,
    FamilyResult,
)
from upcvx.verification.crosscheck.shrinking import shrink
from upcvx.verification.crosscheck.trials import Output, Trial, Unjudged, Verdict
from upcvx.verification.report import Skipped

TOLERANCE = 1e-6  # loose enough for an iterative solver, and far below what any slip costs
OWN_LOSSES = "your_losses"
QUOTED_CHARACTERS = 100  # of a solver's exception


def crosscheck(
    solver: Callable[[Array], ArrayLike],
    paradigm: Paradigm | WeightProblem,
    *,
    seed: int = 0,
    returns: Returns = "weights",
    domain: DomainName | None = None,
    families: Sequence[str] | None = None,
    losses: ArrayLike | None = None,
    tol: float = TOLERANCE,
) -> CrosscheckReport:
    """Run ``solver(losses) -> weights`` over seeded families of losses, and judge each output.

    An exception, NaN, a wrong shape or a changed input is a finding, not a crash.

    Args:
        solver: Takes a one-dimensional float64 array. A Series or dict that it returns is matched
            to the items by label.
        paradigm: What it claims to solve. A `WeightProblem` is a template: its losses vary, and
            everything else stays.
        seed: Of the families.
        returns: "weights", or "coefficients", which are judged up to scale.
        domain: "orthant" if the weights need not sum to 1.
        families: Names from `loss_families`; the default is all of them.
        losses: Your own loss vector, or several, to try as well.
        tol: The error allowed in a weight, relative to the total, or on the orthant to the largest
            weight. None may be off by over ``10 * tol`` of itself or of the mean weight, whichever is more.

    >>> crosscheck(lambda f: np.exp(-f) / np.exp(-f).sum(), up.Entropy(1.0)).diagnosis[:55]
    'The solver returned NaN or inf, most likely by overflow'
    """
    if not callable(solver):
        raise InputError(f"solver must be a function from losses to weights, got {solver!r}.")
    assignment = Assignment.of(paradigm, returns, domain)
    tol = number(tol, "tol", above=0)
    passed = [] if losses is None else given.loss_vectors(assignment, losses)
    own = [*passed, assignment.model.losses] if assignment.is_template else passed
    drawn = draw_families(assignment, seed, families)
    call = partial(_call, solver, assignment)
    with np.errstate(all="ignore"):
        own_outputs = [call(row) for row in own]
        outputs = [call(row) for cases in drawn.values() for row in cases]
        strict = Referee(assignment, tol=tol, precision=_precision([*outputs, *own_outputs]))
        referee = _for_drawn_losses(strict)
        judged = iter(referee.judge(outputs))
        verdicts = {name: [next(judged) for _ in cases] for name, cases in drawn.items()}
        verdicts[OWN_LOSSES] = strict.judge(own_outputs)
        for row, verdict in enumerate(verdicts[OWN_LOSSES][: len(passed)]):
            _require_verdict(verdict, f"Row {row} of losses")
        unused = [name for name in families or () if name in drawn and not drawn[name]]
        return _report(assignment, verdicts, lambda row: referee.judge([call(row)])[0], unused)


def crosscheck_outputs(
    losses: ArrayLike,
    outputs: ArrayLike,
    paradigm: Paradigm | WeightProblem,
    *,
    returns: Returns = "weights",
    domain: DomainName | None = None,
    rounding: ArrayLike = 0.0,
    labels: Sequence[str] | None = None,
    tol: float = TOLERANCE,
) -> CrosscheckReport:
    """`crosscheck` for outputs computed elsewhere, one row for each row of ``losses``.

    Rows and columns that carry labels are matched by label.

    Args:
        losses: Rows by items.
        outputs: The solver's weights or coefficients for them.
        paradigm: As in `crosscheck`, like ``returns``, ``domain`` and ``tol``.
        rounding: How far each output may have been rounded when it was written down.
        labels: One for each row. Rows with the same label are reported together. A row that can get no
            verdict is an error, unless its label is the name of a family.

    >>> crosscheck_outputs([[3, 4]], [[0.57, 0.43]], up.ExponentialDecay(2), rounding=0.005).ok
    True
    """
    assignment = Assignment.of(paradigm, returns, domain)
    tol = number(tol, "tol", above=0)
    table = given.LossTable.of(assignment, losses)
    values = table.align(outputs, returns)
    roundings = table.rounding(rounding, outputs)
    if not (roundings[np.isfinite(values)] >= 0).all():  # a NaN has no digits, and is a finding
        raise InputError("rounding must be at least 0.")
    names = table.row_names(labels)
    read = [
        Output(losses=row, values=row_values, rounding=row_rounding)
        for row, row_values, row_rounding in zip(table.losses, values, roundings, strict=True)
    ]
    verdicts = defaultdict(list)
    with np.errstate(all="ignore"):
        referee = Referee(assignment, tol=tol, precision=_precision(read))
        if set(names) <= set(FAMILY_NAMES):
            referee = _for_drawn_losses(referee)
        for row, (name, verdict) in enumerate(zip(names, referee.judge(read), strict=True)):
            if name not in FAMILY_NAMES:  # ours may hold losses that do not suit the problem
                _require_verdict(verdict, f"Row {table.rows.label(row)}")
            verdicts[name].append(verdict)
        return _report(assignment, verdicts, run=None)


def _call(solver: Callable[[Array], ArrayLike], assignment: Assignment, losses: Array) -> Output:
    handed = losses.copy()
    signals: set[str] = set()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="call", call=lambda signal, flag: signals.add(signal)),
        ):
            returned = solver(handed)
    except Exception as error:
        fault = f"raised {type(error).__name__}: {str(error)[:QUOTED_CHARACTERS]}"
        if isinstance(error, OverflowError):
            signals.add("overflow")
        return Output(losses, np.full_like(losses, np.nan), fault, frozenset(signals))
    values, fault = _read(returned, assignment.items(len(losses)))
    if not fault and not np.array_equal(handed, losses):
        fault = CHANGED_INPUT
    return Output(losses, values, fault, frozenset(signals))


def _read(returned: ArrayLike | None, items: Axis) -> tuple[Array, str]:
    """What a solver returned, in the order of the items; or NaN, and what is wrong with it."""
    nothing = np.full(items.count, np.nan)
    if returned is None:
        return nothing, "returned None"
    try:
        shape = floats(returned, "its output").shape
        if shape != (items.count,) and (labels_of(returned) is None or len(shape) != 1):
            return nothing, f"returned shape {shape} for losses of shape {(items.count,)}"
        return items.align(returned, "its output"), ""
    except InputError as error:
        return nothing, f"returned no usable weights: {error}"


def _precision(outputs: Sequence[Output]) -> float:
    """That of float32, if every output fits one and some need all its digits."""
    values = np.concatenate([[0.0], *(output.values for output in outputs)])
    values = values[np.isfinite(values)]
    is_single = (values == values.astype(np.float32)).all() and (values != values.astype(np.float16)).any()
    return float(np.finfo(np.float32).eps) if is_single else EPS


def _for_drawn_losses(referee: Referee) -> Referee:
    """Huge losses take all weights on the orthant to nearly 0, where ordinary ones should set the unit."""
    assignment = referee.assignment
    is_scale_free = in_lemma_2_cells(assignment.paradigm)  # those weights have no unit of their own
    if assignment.total is not None or is_scale_free:
        return referee
    return replace(referee, least_unit=min(scales.orthant_reach(assignment), 1.0))


def _require_verdict(verdict: Verdict, what: str) -> None:
    if isinstance(verdict, Unjudged):
        raise InputError(f"{what} cannot be judged, because {verdict.reason}.")


def _report(
    assignment: Assignment,
    verdicts: Mapping[str, Sequence[Verdict]],
    run: Callable[[Array], Verdict] | None,
    unused: Sequence[str] = (),
) -> CrosscheckReport:
    skipped = [Skipped(name, "yours", "all, because it does not apply to this problem") for name in unused]
    results = []
    failures: list[Trial] = []
    passes: list[Trial] = []
    for name, group in verdicts.items():
        trials = [verdict for verdict in group if isinstance(verdict, Trial)]
        for reason, count in Counter(case.reason for case in group if isinstance(case, Unjudged)).items():
            skipped.append(Skipped(name, "yours", f"{count} of its cases, because {reason}"))
        if trials:
            results.append(FamilyResult.of(name, trials))
        failures += sorted((trial for trial in trials if not trial.ok), key=lambda trial: -trial.error)
        passes += [trial for trial in trials if trial.ok and not trial.has_other_optima]
    if not results:
        cause = f"Not judged in {skipped[0].name}: {skipped[0].reason}" if skipped else "No losses were given"
        raise InputError(f"There is nothing to check. {cause}.")
    report = CrosscheckReport(
        subject=str(assignment), ok=not failures, families=tuple(results), skipped=tuple(skipped)
    )
    if report.ok:
        return report
    example = failures[0] if run is None else shrink(failures, run, resizable=not assignment.is_template)
    return replace(
        report,
        counterexample=Counterexample.of(example, assignment.returns),
        diagnosis=diagnose(assignment, failures, passes, example),
    )
