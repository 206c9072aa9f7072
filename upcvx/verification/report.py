"""The report of a verifier."""

from dataclasses import dataclass

from upcvx.base.results import Result, Table


@dataclass(frozen=True)
class Check(Result):
    """One comparison. It is ``ok`` if ``error`` is within ``tolerance``."""

    name: str
    solver: str
    error: float
    tolerance: float
    ok: bool
    note: str = ""

    @classmethod
    def of(cls, name: str, solver: str, error: float, tolerance: float, note: str = "") -> "Check":
        return cls(name, solver, float(error), float(tolerance), bool(error <= tolerance), note)


@dataclass(frozen=True)
class Skipped(Result):
    """A check that does not apply, and why."""

    name: str
    solver: str
    reason: str


@dataclass(frozen=True)
class Report(Result):
    """``ok`` if there are checks and every one passed."""

    subject: str
    ok: bool
    checks: tuple[Check, ...]
    skipped: tuple[Skipped, ...] = ()

    @classmethod
    def of(cls, subject: str, outcomes: list[Check | Skipped]) -> "Report":
        checks = tuple(outcome for outcome in outcomes if isinstance(outcome, Check))
        skipped = tuple(outcome for outcome in outcomes if isinstance(outcome, Skipped))
        return cls(subject, bool(checks) and all(check.ok for check in checks), checks, skipped)

    def __bool__(self) -> bool:
        return self.ok

    def table(self) -> Table:
        rows = [
            (c.name, c.solver, f"{c.error:.1e}", f"{c.tolerance:.1e}", "ok" if c.ok else "FAILED", c.note)
            for c in self.checks
        ]
        rows += [(skip.name, skip.solver, "", "", "not applicable", skip.reason) for skip in self.skipped]
        verdict = f"{sum(check.ok for check in self.checks)} of {len(self.checks)} checks passed"
        return Table(
            f"{self.subject}: {verdict}", ("check", "solver", "error", "tolerance", "result", "note"), rows
        )
