"""Cross-check a solver that someone else wrote."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, Array, floats, vector
from upcvx.base.results import Result, Table
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.verification.families import FAMILIES, loss_families
from upcvx.verification.referee import Referee, Trial
from upcvx.verification.shrinking import shrink
from upcvx.verification.slips import diagnose

TOLERANCE = 1e-6


@dataclass(frozen=True)
class FamilyResult(Result):
    """How a solver did on one family. ``error`` and ``tolerance`` are those of its worst case."""

    name: str
    cases: int
    failures: int
    error: float
    tolerance: float
    ok: bool
    faults: tuple[str, ...]

    @classmethod
    def of(cls, name: str, trials: Sequence[Trial]) -> "FamilyResult":
        worst = max(trials, key=lambda trial: (not trial.ok, trial.error))
        failures = sum(not trial.ok for trial in trials)
        faults = tuple(dict.fromkeys(trial.fault for trial in trials if trial.fault))
        return cls(name, len(trials), failures, worst.error, worst.tolerance, not failures, faults)


@dataclass(frozen=True, eq=False)
class Counterexample(Result):
    """Losses on which a solver is wrong. ``code`` is a test to paste, which calls ``solver``."""

    losses: Array
    expected: Array
    got: Array | None
    code: str

    @classmethod
    def of(cls, trial: Trial, referee: Referee) -> "Counterexample":
        size = trial.expected.max() if referee.domain == "orthant" else 1.0
        lines = [
            f"losses = np.array({trial.losses.tolist()})".replace("inf", "np.inf"),
            "got = np.asarray(solver(losses))",
        ]
        if "changed" in trial.fault:
            lines.append(f"assert losses.tolist() == {trial.losses.tolist()}")
        if referee.returns == "coefficients":
            lines.append("got = got / got.sum()")
        expected = [float(f"{weight:.12g}") for weight in trial.expected]
        lines.append(f"assert got.shape == {trial.expected.shape}")
        lines.append(
            f"np.testing.assert_allclose(got, {expected}, rtol=0, atol={trial.tolerance * size:.2g})"
        )
        return cls(trial.losses, trial.expected, trial.got, "\n".join(lines))

    def __str__(self) -> str:
        return self.code


@dataclass(frozen=True, eq=False)
class CrosscheckReport(Result):
    """Where a solver is right, family by family; if not ``ok``, a counterexample and a diagnosis."""

    subject: str
    ok: bool
    families: tuple[FamilyResult, ...]
    counterexample: Counterexample | None = None
    diagnosis: str | None = None

    def __bool__(self) -> bool:
        return self.ok

    def table(self) -> Table:
        rows = [
            (
                f.name,
                f"{f.cases - f.failures}/{f.cases}",
                f"{f.error:.1e}",
                f"{f.tolerance:.1e}",
                "ok" if f.ok else "FAILED",
                *f.faults[:1],
            )
            for f in self.families
        ]
        notes = []
        if self.counterexample is not None:
            got = self.counterexample.got
            notes = [
                f"Diagnosis: {self.diagnosis}",
                "",
                "Counterexample:",
                *self.counterexample.code.splitlines(),
            ]
            notes += [] if got is None else [f"# got {[float(f'{weight:.6g}') for weight in got]}"]
        header = ("family", "right", "worst error", "tolerance", "result", "finding")
        return Table(
            f"{self.subject}: {'passed' if self.ok else 'FAILED'}",
            header[: max(map(len, rows))],
            [(*row, "")[: max(map(len, rows))] for row in rows],
            notes,
        )


def crosscheck(
    solver: Callable[[Array], Any],
    paradigm: Paradigm | WeightProblem,
    *,
    seed: int = 0,
    returns: str = "weights",
    domain: str | None = None,
    families: Sequence[str] | None = None,
    losses: Any = None,
    tol: float = TOLERANCE,
) -> CrosscheckReport:
    """Run ``solver(losses) -> weights`` over seeded families of losses, and judge each output.

    An exception, NaN, a wrong shape or a changed input is a finding, not a crash.

    Args:
        solver: Takes a one-dimensional float64 array.
        paradigm: What it claims to solve. A `WeightProblem` is a template for its constraints.
        seed: Of the families.
        returns: "weights", or "coefficients", which are judged up to scale.
        domain: "orthant" if it returns Lemma 2's unnormalised weights.
        families: Names from `loss_families`; the default is all of them.
        losses: Your own loss vector, or several, to try as well.
        tol: The error allowed on top of the problem's conditioning at the solver's precision.

    >>> crosscheck(lambda f: np.exp(-f) / np.exp(-f).sum(), up.Entropy(1.0)).diagnosis[:55]
    'The solver returned NaN or inf, most likely by overflow'
    """
    if not callable(solver):
        raise InputError(f"solver must be a function from losses to weights, got {solver!r}.")
    referee = Referee.of(paradigm, returns, domain, tol)
    template = referee.template
    inputs = loss_families(referee.paradigm, seed, families, template.items.count if template else None)
    own = [] if template is None else [template.losses]
    if losses is not None:
        own += [referee.problem(row).losses for row in _vectors(losses)]
    if own:
        inputs["your_losses"] = own
    with np.errstate(all="ignore"):
        outputs = {name: [(row, *_call(solver, row)) for row in rows] for name, rows in inputs.items()}
        referee = replace(
            referee, precision=_precision([got for rows in outputs.values() for _, got, _ in rows])
        )
        trials = {name: [referee.judge(*output) for output in rows] for name, rows in outputs.items()}
        return _report(referee, trials, lambda row: referee.judge(row, *_call(solver, row)))


def crosscheck_outputs(
    losses: Any,
    outputs: Any,
    paradigm: Paradigm | WeightProblem,
    *,
    returns: str = "weights",
    domain: str | None = None,
    rounding: Any = 0.0,
    labels: Sequence[str] | None = None,
    tol: float = TOLERANCE,
) -> CrosscheckReport:
    """`crosscheck` for outputs computed elsewhere, one row for each row of ``losses``.

    ``rounding`` is how far each output may have been rounded, and ``labels`` group the rows.
    """
    referee = Referee.of(paradigm, returns, domain, tol)
    rows, outputs = (
        np.atleast_2d(floats(losses, "losses")).astype(float),
        np.atleast_2d(floats(outputs, "outputs")),
    )
    if rows.shape != outputs.shape:
        raise InputError(f"The losses have shape {rows.shape}, but the {returns} have {outputs.shape}.")
    trials = defaultdict(list)
    with np.errstate(all="ignore"):
        for index, slack in enumerate(np.broadcast_to(rounding, rows.shape).max(axis=1)):
            trial = referee.judge(
                referee.problem(rows[index]).losses, outputs[index].astype(float), rounding=slack
            )
            label = labels[index] if labels else f"row {index}"
            if trial is None and label not in FAMILIES:  # ours may hold losses that do not suit the problem
                raise InputError(
                    f"Row {index} has no answer to compare with, or none that its digits determine."
                )
            trials[label].append(trial)
        return _report(referee, trials, None)


def _vectors(losses: Any) -> list[Array]:
    if isinstance(losses, list | tuple) and len(losses) and np.ndim(losses[0]):
        return [vector(row) for row in losses]
    return [vector(row) for row in np.atleast_2d(floats(losses, "losses"))]


def _call(solver: Callable[[Array], Any], losses: Array) -> tuple[Array | None, str]:
    """The solver's output, and any fault other than its accuracy."""
    given = losses.copy()
    try:
        with warnings.catch_warnings(action="ignore"):
            output = solver(given)
        if output is None:
            return None, "returned None"
        got = floats(output, "its output").astype(float)
    except Exception as error:
        return None, f"raised {type(error).__name__}: {str(error)[:100]}"
    if got.shape != losses.shape:
        return None, f"returned shape {got.shape} for losses of shape {losses.shape}"
    return got, "" if np.array_equal(given, losses) else "changed its input"


def _precision(outputs: list[Array | None]) -> float:
    """That of float32, if every output fits one and some need all its digits."""
    values = np.concatenate([[0.0], *(got[np.isfinite(got)] for got in outputs if got is not None)])
    single = (values == values.astype(np.float32)).all() and (values != values.astype(np.float16)).any()
    return float(np.finfo(np.float32).eps) if single else EPS


def _report(
    referee: Referee,
    trials: Mapping[str, Sequence[Trial | None]],
    run: Callable[[Array], Trial | None] | None,
) -> CrosscheckReport:
    judged = {name: kept for name, group in trials.items() if (kept := [trial for trial in group if trial])}
    if not judged:
        raise InputError("There is nothing to check: no losses were given, or none has a solution.")
    results = tuple(FamilyResult.of(name, group) for name, group in judged.items())
    subject = f"The {referee.returns} of {referee.template or referee.paradigm}"
    failures = [
        trial for group in judged.values() for trial in sorted(group, key=lambda t: -t.error) if not trial.ok
    ]
    if not failures:
        return CrosscheckReport(subject, True, results)
    simplest = shrink(failures, run, resizable=referee.template is None) if run else failures[0]
    return CrosscheckReport(
        subject, False, results, Counterexample.of(simplest, referee), diagnose(referee, failures, simplest)
    )
