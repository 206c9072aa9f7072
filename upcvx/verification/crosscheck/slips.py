"""Known mistakes, each as a solver that makes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.paradigms import Unified
from upcvx.paradigms.power import inverse_powers
from upcvx.verification import as_written, closed_forms
from upcvx.verification.crosscheck.assignment import Assignment
from upcvx.verification.crosscheck.trials import Trial

Solver: TypeAlias = Callable[[Array], Array]
Slip: TypeAlias = tuple[str, Solver]  # with its description

EPSILONS = (*10.0 ** -np.arange(1, 21), EPS, float(np.finfo(np.float32).eps))
CLEARLY_POSITIVE = 1e-6  # of the top weight; a smaller one may be a zero that a solver only approached
FITTED_FAILURES = 4  # each suggests a factor, whose replay costs a solve for every case
SAME_EXPONENT = 1e-4  # closer than the four digits that a diagnosis prints


def known_slips(assignment: Assignment, evidence: Sequence[Trial]) -> Iterator[Slip]:
    """The slips that a solver can make. Some are fitted to its wrong outputs, the ``evidence``."""
    paradigm = assignment.paradigm
    if assignment.is_template:
        yield from _template_slips(assignment)
    yield from _coefficient_slips(assignment)
    if closed_forms.in_lemma_2_cells(paradigm):
        yield from _lemma_2_slips(*closed_forms.lam_and_q(paradigm))
    if paradigm.power is not None and paradigm.power[0] and paradigm.power[1] == 2:
        yield from _clipping_slips(paradigm.power[0])
    if closed_forms.is_strictly_penalised(paradigm):
        yield from _strength_slips(assignment, evidence)
        yield from _penalty_exponent_slips(assignment)
    if paradigm.is_penalised:
        yield (
            "It favours large losses: the sign of the losses is flipped.",
            _then(np.negative, assignment.answer),
        )
    if paradigm.decay is not None:
        yield from _decay_slips(paradigm.decay, evidence)
    yield (
        "It returns the weights in order of loss, not in the order of the items.",
        _then(np.sort, assignment.answer),
    )
    if any(
        trial.losses.min() > 0 for trial in evidence
    ):  # at zero losses alone, any rule can look like these
        yield from _epsilon_slips(assignment)


def _then(first: Solver, second: Solver) -> Solver:
    return lambda losses: second(first(losses))


def _unit_sum(values: Array) -> Array:
    return values / values.sum()


def _has_spare_evidence(evidence: Sequence[Trial]) -> bool:
    """Whether a slip with a fitted number can fail to fit. Any one ratio of weights can be matched."""
    return sum(int(np.count_nonzero(trial.got)) - 1 for trial in evidence) > 1


def _template_slips(assignment: Assignment) -> Iterator[Slip]:
    model = assignment.model
    free = assignment.with_model(parts=(), prior_weights=None).answer

    def clipped(losses: Array) -> Array:
        return np.clip(free(losses), *as_written.bounds_of(assignment.problem(losses)))

    if len(model.parts) + (model.prior_weights is not None) > 1:
        yield "It ignores the template's constraints, penalties and prior.", free
    for part in model.parts:
        others = tuple(other for other in model.parts if other is not part)
        yield f"It ignores the template's {part}.", assignment.with_model(parts=others).answer
    if model.prior_weights is not None:
        without_prior = assignment.with_model(prior_weights=None)
        yield "It ignores the template's prior.", without_prior.answer
    advice = "The free weights must be solved again once others are at their bounds."
    yield f"It clips the weights to their bounds once. {advice}", clipped
    yield (f"It clips the weights to their bounds once and renormalises. {advice}", _then(clipped, _unit_sum))
    yield (
        "It ignores the losses that it is given, and solves the template as it stands. To judge the "
        "weights of one problem, use certify.",
        lambda losses: assignment.answer(model.losses),
    )


def _coefficient_slips(assignment: Assignment) -> Iterator[Slip]:
    if assignment.returns == "coefficients":
        description = "It returns the weights, not the coefficients that multiply each loss."
        yield description, replace(assignment, returns="weights").answer
    elif not assignment.paradigm.is_penalised:
        description = (
            "It returns the coefficients (what multiplies each loss), not the weights. If that is meant, "
            "pass returns='coefficients'."
        )
        yield description, replace(assignment, returns="coefficients").answer
        yield description, assignment.paradigm.coefficients


def _lemma_2_slips(lam: float, q: float) -> Iterator[Slip]:
    def lemma(losses: Array) -> Array:
        return closed_forms.orthant_solution(losses, lam, q)[0]

    yield (
        "It normalises Lemma 2's weights, which hold without sum(a) = 1. That is right at one lam only "
        "(Theorem 5 in docs/theory.md); solve for the multiplier of the sum.",
        _then(lemma, _unit_sum),
    )
    yield (
        "It returns Lemma 2's weights, which hold on the orthant. If that is meant, pass domain='orthant'.",
        lemma,
    )


def _clipping_slips(curvature: float) -> Iterator[Slip]:
    def solved_on(support: Array, losses: Array) -> Array:
        weights = 1 / support.sum() - (losses - losses[support].mean()) / curvature
        return np.where(support, np.maximum(weights, 0.0), 0.0)

    def clipped(losses: Array) -> Array:
        return solved_on(losses < np.inf, losses)

    def solved_twice(losses: Array) -> Array:
        return solved_on(clipped(losses) > 0, losses)

    description = (
        "It clips negative weights once. The multiplier must be found again on the smaller support "
        "(Theorem 6)."
    )
    for solver in (clipped, solved_twice):
        yield description, solver
        yield description, _then(solver, _unit_sum)


def _strength_slips(assignment: Assignment, evidence: Sequence[Trial]) -> Iterator[Slip]:
    name = next(iter(assignment.paradigm.parameters), "the penalty")
    fitted = []
    if _has_spare_evidence(evidence):
        fitted = [_implied_factor(assignment, trial) for trial in evidence[:FITTED_FAILURES]]
    for factor in (*fitted, 2.0, 0.5):
        if 0 < factor < np.inf:
            yield (
                f"It solves the problem with {name} off by a factor of {factor:.4g}.",
                _then(partial(np.multiply, 1 / factor), assignment.answer),
            )


def _implied_factor(assignment: Assignment, trial: Trial) -> float:
    """The factor on the penalty at which the smallest positive weight of an output is optimal."""
    strength, penalty = assignment.paradigm.strength_and_penalty
    got = trial.got
    smallest = np.where(got > CLEARLY_POSITIVE * got.max(), got, np.inf).argmin()
    items = [smallest, got.argmax()]
    losses = trial.losses[items]
    slopes = strength * penalty.slope(got[items])
    if assignment.total is None:
        return float(-losses[0] / slopes[0])
    return float((losses[0] - losses[1]) / (slopes[1] - slopes[0]))


def _penalty_exponent_slips(assignment: Assignment) -> Iterator[Slip]:
    if assignment.paradigm.power is None or assignment.paradigm.power[1] in (0, 1):
        return
    lam, q = closed_forms.lam_and_q(assignment.paradigm)
    mistaken = {"gamma = 1/q": 1 / q, "p = q/(q-1)": q / (q - 1), "q + 1": q + 1, "q - 1": q - 1, "-q": -q}
    for label, other in mistaken.items():
        if other in (0, 1):
            continue
        description = f"It confuses gamma, p and q: it uses the exponent {label} = {other:.4g} in place of q."
        sign = np.sign(other * (other - 1))
        # The mistaken exponent may or may not have entered the factor lam * q as well.
        for size in (abs(lam), abs(lam * q / other)):
            yield description, Unified(sign * size, other).weights


def _decay_slips(decay: float, evidence: Sequence[Trial]) -> Iterator[Slip]:
    yield (
        "Its weights are in the right proportions, but it does not normalise them to sum to 1.",
        lambda losses: losses**-decay,
    )
    losses = evidence[0].losses
    got = evidence[0].got
    best = losses.argmin()
    worst = losses.argmax()
    power = float(np.log(got[worst] / got[best]) / np.log(losses[worst] / losses[best]))
    if _has_spare_evidence(evidence) and np.isfinite(power) and abs(power + decay) > SAME_EXPONENT:
        yield (
            f"It confuses gamma, p and q, or slips in the exponent: its output goes as f**{power:.4g}, "
            f"where the weights go as f**{-decay:.4g}.",
            lambda f: inverse_powers(f, -power) if power < 0 else _unit_sum(f**power),
        )


def _epsilon_slips(assignment: Assignment) -> Iterator[Slip]:
    advice = "which distorts small losses. Handle zero losses exactly, and scale the rest by the smallest."
    for epsilon in EPSILONS:
        yield (
            f"It adds an epsilon of {epsilon:.3g} to the losses, {advice}",
            _then(partial(np.add, epsilon), assignment.answer),
        )
        yield (
            f"It floors the losses at an epsilon of {epsilon:.3g}, {advice}",
            _then(partial(np.maximum, epsilon), assignment.answer),
        )
