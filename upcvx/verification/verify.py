"""Each conic solver's raw output beside the closed forms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.paradigms import ExponentialDecay, RootLoss, Unified
from upcvx.paradigms.power import named_paradigm
from upcvx.problem import diagnosis
from upcvx.problem.builder import WeightProblem, has_orthant
from upcvx.problem.parts import Convex, Rows
from upcvx.verification import closed_forms
from upcvx.verification.report import Check, Report, Skipped

TOLERANCE = 5e-4  # docs/verification.md gives what sound solvers reach


@dataclass(frozen=True, eq=False)
class Claim:
    """What a closed form says about a problem: its ``weights`` and perhaps its ``value``."""

    name: str
    problem: WeightProblem
    weights: Array | None
    value: float | None = None


def verify(problem: WeightProblem, solvers: Sequence[str] | None = None, *, tol: float = TOLERANCE) -> Report:
    """Set the raw output of each solver beside the closed forms, with no polish and no fallback.

    The problem itself is compared with its analytic solution. Lemma 2, Lemma 6 and Theorem 5 are
    checked on its losses and exponent alone. A solver that admits to an inexact answer is excused
    if another one confirms the closed form.

    Args:
        problem: The problem to check.
        solvers: Names in CVXPY. The default is those of Clarabel, SCS and ECOS that are installed.
        tol: The largest error of a weight, or relative error of a value, that passes.

    >>> verify(up.WeightProblem([1, 2, 4], up.ExponentialDecay(2))).ok
    True
    """
    from upcvx.solvers.conic import running as conic

    if not isinstance(problem, WeightProblem):
        raise InputError(f"verify takes a WeightProblem, got {problem!r}.")
    solvers = [solvers] if isinstance(solvers, str) else solvers
    names = conic.default_solvers() if solvers is None else [conic.solver_name(name) for name in solvers]
    tol, outcomes = number(tol, "tol", above=0), list[Check | Skipped]()
    with np.errstate(all="ignore"):
        diagnosis.screen(problem, problem._lowered().form)
        for claim in [*_own_claims(problem), *_paper_claims(problem)]:
            outcomes += _judge(claim, names, tol) if isinstance(claim, Claim) else [claim]
    return Report.of(f"{problem.paradigm} on {len(problem.losses)} losses", outcomes)


def _own_claims(problem: WeightProblem) -> Iterator[Claim | Check | Skipped]:
    name, paradigm = f"{problem.domain} solution", problem.paradigm
    has_rows = any(isinstance(part, Rows) for part in problem.parts)
    reason = None
    if any(isinstance(part, Convex) for part in problem.parts):
        reason = "general convex parts have no closed form"
    elif problem.parts and (
        paradigm == RootLoss(1) or (paradigm.needs_nonnegative and not problem.losses.all())
    ):
        reason = "under constraints the formula needs positive losses and p < 1"
    form = problem._lowered().form
    if form.is_linear and form.coupled is None and np.isfinite(form.objective.offset).all():
        # It can have many solutions, but only one value.
        plain = not problem.parts and problem.prior_weights is None
        yield Claim(
            name, problem, None, paradigm.value(problem.losses) if plain else problem.solve("analytic").value
        )
        return
    if reason:
        yield Skipped(name, "all", reason)
        yield Claim("certified solution", problem, None if form.is_linear else problem.solve().weights)
        return
    prices = problem.solve("analytic").shadow_prices if has_rows else {}
    weights = closed_forms.constrained_solution(problem, prices)
    yield Claim(name, problem, weights)
    if has_rows:
        # The multipliers came through the lowering, so they count only if the user's rows agree.
        unmet = [*closed_forms.breaches(problem, weights).values(), _priced_slack(problem, weights, prices)]
        yield Check.of(
            "optimality of the multipliers", "closed form", max(unmet) / max(1.0, weights.max()), 1e-6
        )


def _priced_slack(problem: WeightProblem, weights: Array, prices: dict[str, Any]) -> float:
    """The largest distance of a priced row from the limit that the sign of its price points to."""
    slacks = [0.0]
    for part in problem.parts:
        if isinstance(part, Rows):
            price = np.atleast_1d(prices[part.name])
            slack = abs(part.matrix @ weights - np.where(price < 0, part.at_most, part.at_least))
            slacks += list((slack / abs(part.matrix).max(axis=1))[price != 0])
    return max(slacks)


def _paper_claims(problem: WeightProblem) -> Iterator[Claim | Skipped]:
    losses, unified = problem.losses[problem.losses < np.inf], problem.paradigm
    reason = "needs positive losses" if losses.min() <= 0 else None
    if not reason and isinstance(unified, ExponentialDecay | RootLoss):
        try:
            unified = unified.as_unified(losses)
        except InputError as error:
            reason = str(error)
    if not reason and not has_orthant(unified):
        reason = "holds in the ED and pRL cells only"
    if reason or not isinstance(unified, Unified):
        yield from (Skipped(name, "all", str(reason)) for name in ("Lemma 2", "Lemma 6", "Theorem 5"))
        return
    lam, q = unified.lam, unified.q
    weights, value = closed_forms.orthant_solution(losses, lam, q)
    if 1e-150 < weights.max() < 1e150:
        yield Claim("Lemma 2", WeightProblem(losses, unified, "orthant"), weights, value)
    else:
        yield Skipped("Lemma 2", "all", "its weights are beyond the range of floats")
    named = named_paradigm(q)
    if q < 0:
        yield Skipped("Lemma 6", "all", "holds in the ED cell only")
    else:
        yield Claim(
            "Lemma 6", WeightProblem(losses, named), named.weights(losses), named.value(losses) or None
        )
    at_lam_prime: Any = named.as_unified(losses)
    yield Claim(
        "Theorem 5",
        WeightProblem(losses, at_lam_prime),
        closed_forms.orthant_solution(losses, at_lam_prime.lam, q)[0],
    )


def _judge(claim: Claim, solvers: list[str], tol: float) -> list[Check | Skipped]:
    outcomes = [outcome for solver in solvers for outcome in _run(claim, solver, tol)]
    confirmed = {outcome.name for outcome in outcomes if isinstance(outcome, Check) and outcome.ok}
    if not any(isinstance(outcome, Check) for outcome in outcomes):
        return [*outcomes, Check.of(claim.name, "all", np.inf, tol, "no solver gave an answer")]
    return [
        Skipped(outcome.name, outcome.solver, f"off by {outcome.error:.1e}, as it admits ({outcome.note})")
        if isinstance(outcome, Check)
        and not outcome.ok
        and "inaccurate" in outcome.note
        and outcome.name in confirmed
        else outcome
        for outcome in outcomes
    ]


def _run(claim: Claim, solver: str, tol: float) -> Iterator[Check | Skipped]:
    from upcvx.solvers.conic import running as conic

    form = claim.problem._lowered().form
    raw, q = conic.solve(form, solver), form.objective.q
    rounding = 0.0 if raw.exponent in (None, q) else abs((raw.exponent or 0.0) - q) / min(abs(q), abs(q - 1))
    if rounding > 1e-3:
        yield Skipped(
            claim.name, solver, f"it has no power cones, and would round q={q:g} to {raw.exponent:g}"
        )
        return
    if raw.weights is None:
        yield Skipped(claim.name, solver, f"it gave no answer ({raw.status})")
        return
    weights, tol = raw.weights[:, 0], tol + 10 * rounding
    note = ", ".join([f"exponent {raw.exponent!r}"] * (rounding > 1e-15) + [raw.status])
    size = 1.0 if form.domain.has_total else weights.max()
    errors = {}
    if claim.weights is not None:
        errors[claim.name + " weights" * (claim.value is not None)] = (
            abs(weights - claim.weights).max() / size
        )
    if claim.value is not None:
        losses = claim.problem.losses[claim.problem.losses < np.inf]
        unit = (np.ptp(losses) or abs(losses[0]) or 1.0) if form.is_linear else abs(claim.value)
        errors[f"{claim.name} value"] = abs(form.objective.value(raw.weights).item() - claim.value) / unit
    if claim.problem.parts:
        errors["constraints"] = max(closed_forms.breaches(claim.problem, weights).values()) / size
    yield from (Check.of(name, solver, error, tol, note) for name, error in errors.items())
