"""The report of `verify` and `verify_equivalence`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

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
    def of(cls, name: str, solver: str, error: float, tolerance: float, note: str = "") -> Self:
        return cls(
            name=name,
            solver=solver,
            error=float(error),
            tolerance=float(tolerance),
            ok=bool(error <= tolerance),
            note=note,
        )


@dataclass(frozen=True)
class Skipped(Result):
    """A check that was not made, and why."""

    name: str
    solver: str
    reason: str


Finding: TypeAlias = Check | Skipped


@dataclass(frozen=True)
class Report(Result):
    """``ok`` if there are checks and every one passed."""

    subject: str
    ok: bool
    checks: tuple[Check, ...]
    skipped: tuple[Skipped, ...] = ()

    @classmethod
    def of(cls, subject: str, findings: Sequence[Finding]) -> Self:
        checks = tuple(finding for finding in findings if isinstance(finding, Check))
        return cls(
            subject=subject,
            ok=bool(checks) and all(check.ok for check in checks),
            checks=checks,
            skipped=tuple(finding for finding in findings if isinstance(finding, Skipped)),
        )

    def __bool__(self) -> bool:
        return self.ok

    def table(self) -> Table:
        rows = [_row(check) for check in self.checks]
        rows += [(skip.name, skip.solver, "", "", "not applicable", skip.reason) for skip in self.skipped]
        passed = sum(check.ok for check in self.checks)
        return Table(
            title=f"{self.subject}: {passed} of {len(self.checks)} checks passed",
            header=("check", "solver", "error", "tolerance", "result", "note"),
            rows=rows,
        )


def _row(check: Check) -> tuple[str, ...]:
    result = "ok" if check.ok else "FAILED"
    return (check.name, check.solver, f"{check.error:.1e}", f"{check.tolerance:.1e}", result, check.note)
