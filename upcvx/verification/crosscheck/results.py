"""What `crosscheck` reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from upcvx.base.inputs import Array
from upcvx.base.results import Result, Table
from upcvx.verification.crosscheck.trials import Trial
from upcvx.verification.report import Skipped

CHANGED_INPUT = "changed its input"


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
    def of(cls, name: str, trials: Sequence[Trial]) -> Self:
        failures = [trial for trial in trials if not trial.ok]
        worst = max(failures or trials, key=lambda trial: trial.error)
        return cls(
            name=name,
            cases=len(trials),
            failures=len(failures),
            error=worst.error,
            tolerance=worst.tolerance,
            ok=not failures,
            faults=tuple(dict.fromkeys(trial.fault for trial in failures if trial.fault)),
        )


@dataclass(frozen=True, eq=False)
class Counterexample(Result):
    """Losses on which a solver is wrong. ``code`` is a test to paste, which calls ``solver``."""

    losses: Array
    expected: Array
    got: Array | None
    code: str

    @classmethod
    def of(cls, trial: Trial, returns: str) -> Self:
        losses = str(trial.losses.tolist()).replace("inf", "np.inf")
        expected = _to_digits(trial.expected, 12)
        lines = [f"losses = np.array({losses})", "got = np.asarray(solver(losses))"]
        if trial.fault == CHANGED_INPUT:
            lines.append(f"assert losses.tolist() == {losses}")
        if returns == "coefficients":
            lines.append("got = got / got.sum()")
        lines.append(f"assert got.shape == {trial.expected.shape}")
        if trial.has_other_optima:
            lines.append("# Other weights may be optimal too, but this solver's are not.")
        atol = trial.tolerance * trial.unit
        lines.append(f"np.testing.assert_allclose(got, {expected}, rtol=0, atol={atol:.2g})")
        got = trial.got if trial.output.fault in ("", CHANGED_INPUT) else None
        return cls(losses=trial.losses, expected=trial.expected, got=got, code="\n".join(lines))

    def __str__(self) -> str:
        return self.code


@dataclass(frozen=True, eq=False)
class CrosscheckReport(Result):
    """Where a solver is right, family by family.

    Attributes:
        subject: What the solver was asked for.
        ok: Whether it was right on every case that was judged.
        families: The result on each family.
        counterexample: Simple losses on which it is wrong, unless it is ``ok``.
        diagnosis: What is wrong, or what was seen, unless it is ``ok``.
        skipped: The families and cases that were not judged, and why.
    """

    subject: str
    ok: bool
    families: tuple[FamilyResult, ...]
    counterexample: Counterexample | None = None
    diagnosis: str | None = None
    skipped: tuple[Skipped, ...] = ()

    def __bool__(self) -> bool:
        return self.ok

    def table(self) -> Table:
        header = ["family", "right", "worst error", "tolerance", "result"]
        rows = [_row(family) for family in self.families]
        notes = [f"Not judged in {skip.name}: {skip.reason}" for skip in self.skipped]
        if self.counterexample is not None:
            notes += [f"Diagnosis: {self.diagnosis}", "", "Counterexample:"]
            notes += self.counterexample.code.splitlines()
            if self.counterexample.got is not None:
                notes.append(f"# got {_to_digits(self.counterexample.got, 6)}")
        verdict = "passed" if self.ok else "FAILED"
        return Table(title=f"{self.subject}: {verdict}", header=header, rows=rows, notes=notes)


def _row(family: FamilyResult) -> list[str]:
    return [
        family.name,
        f"{family.cases - family.failures}/{family.cases}",
        f"{family.error:.1e}",
        f"{family.tolerance:.1e}",
        "ok" if family.ok else ": ".join(["FAILED", *family.faults[:1]]),
    ]


def _to_digits(values: Array, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]
