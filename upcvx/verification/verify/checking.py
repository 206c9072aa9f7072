"""Run the solvers on each claim."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import number
from upcvx.canonical.form import Form
from upcvx.penalties.power import Power
from upcvx.problem.builder import WeightProblem
from upcvx.solvers.routes import ANALYTIC
from upcvx.verification.reference import Reference
from upcvx.verification.report import Check, Finding, Report, Skipped

if TYPE_CHECKING:
    from upcvx.verification.verify.claims import Claim

TOLERANCE = 5e-4  # docs/verification.md gives what sound solvers reach
CERTIFIED_TOLERANCE = 1e-6  # for upcvx's own answer: it and the closed form are each certified to 1e-8
MAX_EXPONENT_SHIFT = 1e-3  # a solver that rounds q by more is solving another problem
ERROR_PER_SHIFT = 10  # a weight moves by about the shift times the logarithm of its size
UNSEEN_SHIFT = 1e-15  # from rounding alone, and not worth a note
SCS_UP_TO = 300  # items by default; it can spend a quarter of a minute on 1,000


def verify(problem: WeightProblem, solvers: Sequence[str] | None = None, *, tol: float = TOLERANCE) -> Report:
    """Set the raw output of each solver beside the closed forms, with no polish and no fallback.

    The problem itself is compared with a solution worked out from its inputs. Lemma 2, Lemma 6 and
    Theorem 5 are checked on its losses and exponent alone. A conic solver that admits to an inexact
    answer is excused if another one confirms the closed form.

    Args:
        problem: The problem to check.
        solvers: Names in CVXPY, or "analytic". The default is "analytic" and those of Clarabel, SCS
            and ECOS that are installed; SCS only up to 300 items.
        tol: The largest error of a weight, or relative error of a value, that passes.

    >>> verify(up.WeightProblem([1, 2, 4], up.ExponentialDecay(2))).ok
    True
    """
    from upcvx.verification.verify.claims import own_claims, paper_claims  # these import CVXPY

    if not isinstance(problem, WeightProblem):
        raise InputError(f"verify takes a WeightProblem, got {problem!r}.")
    problem = problem.alone()
    names = _solver_names(solvers)
    tol = number(tol, "tol", above=0)
    findings: list[Finding] = []
    if solvers is None and "SCS" in names and problem.items.count > SCS_UP_TO:
        names.remove("SCS")
        findings.append(
            Skipped("all", "SCS", f"it is slow above {SCS_UP_TO} items; name it in solvers to run it")
        )
    with np.errstate(all="ignore"):
        solved = Reference.solve(problem)
        for claim in [*own_claims(solved), *paper_claims(problem)]:
            if isinstance(claim, Check | Skipped):
                findings.append(claim)
                continue
            findings += _conic_findings(claim, [name for name in names if name != ANALYTIC], tol)
            if ANALYTIC in names:
                findings += _certified_findings(claim, solved, min(tol, CERTIFIED_TOLERANCE))
    return Report.of(f"{problem.paradigm} on {problem.items.count} losses", findings)


def _solver_names(solvers: Sequence[str] | None) -> list[str]:
    from upcvx.solvers.conic.running import default_solvers, solver_name

    if solvers is None:
        return [*default_solvers(), ANALYTIC]
    asked = [solvers] if isinstance(solvers, str) else list(solvers)
    if not asked:
        raise InputError("solvers is empty. Name at least one, or pass None for all of them.")
    return [ANALYTIC if str(name).lower() == ANALYTIC else solver_name(name) for name in asked]


def _certified_findings(claim: "Claim", solved: Reference, tol: float) -> Sequence[Finding]:
    """On upcvx's own answer. That to the user's problem is ``solved`` already."""
    if claim.problem is not solved.problem:
        try:
            solved = Reference.solve(claim.problem)
        except SolveError:
            return [Skipped(claim.name, ANALYTIC, "it gave no certified answer")]
    note = solved.certificate.summary()
    errors = claim.errors(solved.weights, tol)
    return [Check.of(name, ANALYTIC, error, tol, note) for name, error in errors.items()]


def _conic_findings(claim: "Claim", solvers: list[str], tol: float) -> list[Finding]:
    if not solvers:
        return []
    findings = [finding for solver in solvers for finding in _run(claim, solver, tol)]
    checks = [finding for finding in findings if isinstance(finding, Check)]
    if not checks:
        return [*findings, Check.of(claim.name, "all", np.inf, tol, "no solver gave an answer")]
    at_fault = {check.solver for check in checks if not check.ok}
    if all(check.solver in at_fault for check in checks):
        return findings
    return [_excused(finding) for finding in findings]


def _excused(finding: Finding) -> Finding:
    """A miss that the solver admitted to is set aside, once another has confirmed the whole claim."""
    if isinstance(finding, Skipped) or finding.ok or "inaccurate" not in finding.note:
        return finding
    return Skipped(finding.name, finding.solver, f"off by {finding.error:.1e}, as it admits ({finding.note})")


def _run(claim: "Claim", solver: str, tol: float) -> Iterator[Finding]:
    from upcvx.solvers import raw

    form = claim.problem.to_form()
    answer = raw.solve(form, solver)
    shift = _exponent_shift(form, answer.exponent)
    if shift > MAX_EXPONENT_SHIFT:
        yield Skipped(claim.name, solver, f"it has no power cones, and would round q to {answer.exponent:g}")
    elif answer.weights is None:
        yield Skipped(claim.name, solver, f"it gave no answer ({answer.status})")
    else:
        tol += ERROR_PER_SHIFT * shift
        note = f"exponent {answer.exponent!r}, {answer.status}" if shift > UNSEEN_SHIFT else answer.status
        for name, error in claim.errors(answer.weights[:, 0], tol).items():
            yield Check.of(name, solver, error, tol, note)


def _exponent_shift(form: Form, exponent: float | None) -> float:
    """How far a solver's exponent is from q, relative to the distance of q from 0 and 1."""
    penalty = form.objective.penalty
    if exponent is None or not isinstance(penalty, Power) or exponent == penalty.q:
        return 0.0
    return abs(exponent - penalty.q) / min(abs(penalty.q), abs(penalty.q - 1))
