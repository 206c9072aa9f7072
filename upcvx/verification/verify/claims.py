"""What the closed forms say about a problem, and about the paper's problems on its losses."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.paradigms import Paradigm, Unified
from upcvx.paradigms.power import named_paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.verification import as_written, closed_forms
from upcvx.verification.reference import Reference
from upcvx.verification.report import Check, Finding, Skipped
from upcvx.verification.units import error_units
from upcvx.verification.verify.objective import objective_checks
from upcvx.verification.verify.restating import restated

PAPER_CLAIMS = ("Lemma 2", "Lemma 6", "Theorem 5")
WIDEST_WEIGHT = 1e150  # a solver squares the weights, which then leave the range of floats


@dataclass(frozen=True, eq=False)
class Claim:
    """The optimal ``weights`` of a problem, and perhaps its ``value``.

    If other weights may be optimal too, ``reference`` judges them by their objective.
    """

    name: str
    problem: WeightProblem
    weights: Array
    value: float | None = None
    reference: Reference | None = None

    def errors(self, weights: Array, tol: float) -> dict[str, float]:
        """By name, how far ``weights`` are from each thing claimed."""
        size = self.problem.total or self.weights.max() or 1.0
        found = {}
        if self.reference is not None:
            found[f"{self.name} value"] = self.reference.error(weights, tol)
        else:
            # A conic solver's errors follow the largest weight, as they would on the simplex.
            units = error_units(self.weights, total=size) if self.weights.any() else size
            name = self.name if self.value is None else f"{self.name} weights"
            found[name] = (abs(weights - self.weights) / units).max()
        if self.value is not None:
            value = self.problem.to_form().objective.value(weights[:, None]).item()
            found[f"{self.name} value"] = abs(value / self.value - 1)
        if self.problem.parts:
            found["constraints"] = np.max(list(as_written.breaches(self.problem, weights).values())) / size
        return found


def own_claims(solved: Reference) -> Iterator[Claim | Finding]:
    """The solution of the user's problem, found without its lowering."""
    problem = solved.problem
    name = f"{problem.domain} solution"
    yield from objective_checks(problem, solved.weights)
    is_plain = not problem.parts and problem.prior_weights is None and problem.total == 1
    if is_plain and solved.certificate.level != "gap":
        yield Claim(name, problem, problem.paradigm.weights(problem.losses))
        return
    try:
        yield _claim_of(name, Reference.solve_form(problem, restated(problem, solved.form)))
    except InputError as error:
        yield Skipped(name, "all", str(error))
        yield _claim_of("certified solution", solved)
    except SolveError:
        reason = "none could be certified from the inputs"
        if any(getattr(part, "rounding", 0.0) for part in problem.parts):
            yield Skipped(name, "all", f"{reason}, whose float32 limits may need the room that solve gives")
        else:
            yield Check.of(name, "closed form", np.inf, 0.0, reason)
        yield _claim_of("certified solution", solved)


def _claim_of(name: str, reference: Reference) -> Claim:
    is_zero = reference.least_size and reference.weights.max() <= reference.certificate.error_bound
    return Claim(
        name=name,
        problem=reference.problem,
        weights=np.zeros_like(reference.weights) if is_zero else reference.weights,
        reference=None if reference.pins_weights else reference,
    )


def paper_claims(problem: WeightProblem) -> Iterator[Claim | Skipped]:
    """Lemma 2, Lemma 6 and Theorem 5, on the problem's losses and exponent alone."""
    losses = problem.losses[problem.losses < np.inf]
    try:
        lam, q = _lam_and_q(problem.paradigm, losses)
    except InputError as error:
        yield from (Skipped(name, "all", str(error)) for name in PAPER_CLAIMS)
        return

    weights, value = closed_forms.orthant_solution(losses, lam, q)
    if 1 / WIDEST_WEIGHT < weights.max() < WIDEST_WEIGHT:
        yield Claim("Lemma 2", WeightProblem(losses, Unified(lam, q), "orthant"), weights, value)
    else:
        yield Skipped("Lemma 2", "all", "its weights are beyond the range of floats")

    named = named_paradigm(q)
    if q < 0:
        yield Skipped("Lemma 6", "all", "holds for 0 < q < 1 only")
    else:
        least = float(named.value(losses)) or None  # it underflows for a large gamma
        yield Claim("Lemma 6", WeightProblem(losses, named), named.weights(losses), least)

    at_lam_prime = named.as_unified(losses)
    weights = closed_forms.orthant_solution(losses, *closed_forms.lam_and_q(at_lam_prime))[0]
    yield Claim("Theorem 5", WeightProblem(losses, at_lam_prime), weights)


def _lam_and_q(paradigm: Paradigm, losses: Array) -> tuple[float, float]:
    """Those that the paper's claims are about, or an `InputError` that says why there are none."""
    if losses.min() <= 0:
        raise InputError("needs positive losses")
    unified = paradigm.as_unified(losses)
    if not closed_forms.in_lemma_2_cells(unified):
        raise InputError("holds in the ED and pRL cells only (q < 1; see docs/theory.md)")
    return closed_forms.lam_and_q(unified)
