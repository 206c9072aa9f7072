"""Name the slip behind a wrong solver: replay known mistakes, and see which gives its output."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import EPS, Array
from upcvx.base.means import power_of_log
from upcvx.paradigms import ExponentialDecay, RootLoss, Unified
from upcvx.paradigms.power import PowerLaw, inverse_powers
from upcvx.paradigms.unified import Penalized
from upcvx.penalties.power.simplex import simplex_weights
from upcvx.problem.builder import has_orthant
from upcvx.verification import closed_forms
from upcvx.verification.referee import Referee, Trial

Solver: TypeAlias = Callable[[Array], Array]
Slip: TypeAlias = tuple[str, Solver]
EPSILONS = (*10.0 ** -np.arange(1, 21), EPS, float(np.finfo(np.float32).eps))


def diagnose(referee: Referee, failures: Sequence[Trial], counterexample: Trial) -> str:
    """One or two sentences on what is wrong. Failures on ordinary losses come first."""
    evidence = [trial for trial in failures if not trial.fault and trial.got is not None][:10]
    for text, solver in _slips(referee, evidence) if evidence else ():
        if all(_reproduces(solver, trial) for trial in evidence):
            return text
    small_only = bool(evidence) and all(trial.losses.min() < 1e-3 for trial in evidence)
    if small_only and isinstance(referee.paradigm, PowerLaw):  # where scale changes no weight
        return (
            "It is wrong only on small losses, as when an epsilon in a root or a denominator distorts them."
        )
    fault = counterexample.fault
    broke_down = counterexample.got is not None and not counterexample.got.any()
    if broke_down or any(word in fault for word in ("NaN", "Overflow", "ZeroDivision", "FloatingPoint")):
        if all((trial.losses == 0).any() for trial in failures):
            cause = " at a zero loss: it divides by zero. Zero losses share all the weight."
        elif all(np.ptp(trial.losses) == 0 for trial in failures):
            cause = " when all losses are equal."
        else:
            cause = (
                ", most likely by overflow or underflow. Shift or scale by the smallest loss, or use "
                "logarithms."
            )
        return f"The solver {fault or 'returned only zeros'}{cause}"
    return f"The solver {fault}." if fault else _failed_condition(referee, counterexample)


def _reproduces(solver: Solver, trial: Trial) -> bool:
    try:
        distance = abs(solver(trial.losses) - trial.got).max() / max(1.0, trial.expected.max())
    except UpcvxError:
        return False
    return bool(distance <= min(10 * trial.tolerance, trial.error / 10))


def _unit_sum(values: Array) -> Array:
    return values / values.sum()


def _slips(referee: Referee, evidence: list[Trial]) -> Iterator[Slip]:
    def right(losses: Array, **changes: Any) -> Array:
        return replace(referee, **changes).answers(losses[None])[0]

    paradigm = referee.paradigm
    if referee.template is not None:
        yield from _constraint_slips(referee, lambda f: right(f, template=None))
    if referee.returns == "weights":
        text = (
            "It returns the coefficients (what multiplies each loss), not the weights. If that is "
            "meant, pass returns='coefficients'."
        )
        yield text, lambda f: right(f, returns="coefficients")
        yield text, paradigm.coefficients
    else:
        yield (
            "It returns the weights, not the coefficients that multiply each loss.",
            lambda f: right(f, returns="weights"),
        )
    if isinstance(paradigm, Unified) and has_orthant(paradigm):
        yield from _lemma_2_slips(paradigm)
    if isinstance(paradigm, Penalized) and paradigm.power[0]:
        yield from _penalty_slips(referee, paradigm, evidence, right)
        yield "It favours large losses: the sign of the losses is flipped.", lambda f: right(-f)
    if isinstance(paradigm, PowerLaw):
        yield from _power_slips(paradigm, evidence)
    yield (
        "It returns the weights in order of loss, not in the order of the items.",
        lambda f: right(np.sort(f)),
    )
    advice = "which distorts small losses. Handle zero losses exactly, and scale the rest by the smallest."
    for eps in EPSILONS:
        yield f"It adds an epsilon of {eps:.3g} to the losses, {advice}", _then(partial(np.add, eps), right)
        yield (
            f"It floors the losses at an epsilon of {eps:.3g}, {advice}",
            _then(partial(np.maximum, eps), right),
        )


def _then(first: Solver, second: Solver) -> Solver:
    return lambda losses: second(first(losses))


def _lemma_2_slips(paradigm: Unified) -> Iterator[Slip]:
    def lemma(losses: Array) -> Array:
        return closed_forms.orthant_solution(losses, paradigm.lam, paradigm.q)[0]

    yield (
        "It normalises Lemma 2's weights. That solves the simplex problem only at lam' (Theorem 5); "
        "solve for the multiplier of sum(a) = 1.",
        _then(lemma, _unit_sum),
    )
    yield (
        "It returns Lemma 2's weights, which hold on the orthant. If that is meant, pass domain='orthant'.",
        lemma,
    )


def _constraint_slips(referee: Referee, free: Solver) -> Iterator[Slip]:
    def clipped(losses: Array) -> Array:
        return np.clip(free(losses), *closed_forms.bounds_of(referee.problem(losses)))

    yield "It ignores the template's constraints and prior.", free
    advice = "The free weights must be solved again once others are at their bounds."
    yield f"It clips the weights to their bounds once. {advice}", clipped
    yield (
        f"It clips the weights to their bounds once and renormalises. {advice}",
        lambda f: _unit_sum(clipped(f)),
    )


def _penalty_slips(
    referee: Referee, paradigm: Penalized, evidence: list[Trial], right: Callable[..., Array]
) -> Iterator[Slip]:
    m, q = paradigm.power
    if q == 2:

        def clipped(losses: Array) -> Array:
            return np.maximum(1 / len(losses) - (losses - losses.mean()) / m, 0.0)

        def solved_twice(losses: Array) -> Array:
            return (
                np.maximum(1 / (kept := clipped(losses) > 0).sum() - (losses - losses[kept].mean()) / m, 0.0)
                * kept
            )

        text = (
            "It clips negative weights once. The multiplier must be found again on the smaller "
            "support (Theorem 6)."
        )
        for base in (clipped, solved_twice):
            yield from ((text, base), (text, _then(base, _unit_sum)))
    name = "lam" if isinstance(paradigm, Unified) else next(iter(vars(paradigm)))
    for factor in (factor for factor in _implied_factors(m, q, evidence, referee.domain) if factor > 0):
        yield (
            f"It solves the problem with {name} off by a factor of {factor:.4g}.",
            _then(partial(np.multiply, 1 / factor), right),
        )
    if isinstance(paradigm, Unified):
        others = {"gamma = 1/q": 1 / q, "p = q/(q-1)": q / (q - 1), "q + 1": q + 1, "q - 1": q - 1, "-q": -q}
        for label, other in (pair for pair in others.items() if pair[1] not in (0, 1)):
            text = f"It confuses gamma, p and q: it uses the exponent {label} = {other:.4g} in place of q."
            for curvature in (abs(paradigm.lam * other * (other - 1)), abs(paradigm.lam * q * (other - 1))):
                yield text, partial(simplex_weights, curvature=curvature, q=other)


def _implied_factors(m: float, q: float, evidence: list[Trial], domain: str) -> Iterator[float]:
    """The factors on lam at which two weights of an output have equal marginal costs."""
    for trial in evidence[:4]:
        got: Any = trial.got
        inside = np.flatnonzero(got > 1e-6 * got.max())
        if domain == "orthant":
            yield float((got.max() / trial.expected.max()) ** (1 - q))
        elif len(inside) > 1:
            top, low = inside[got[inside].argmax()], inside[got[inside].argmin()]
            rise = m * np.diff(power_of_log(np.log(got[[low, top]]), q - 1))
            yield float((trial.losses[low] - trial.losses[top]) / rise[0])
    yield from (2.0, 0.5)


def _power_slips(paradigm: PowerLaw, evidence: list[Trial]) -> Iterator[Slip]:
    losses, got = evidence[0].losses, np.asarray(evidence[0].got)
    best, worst = losses.argmin(), losses.argmax()
    power = float(np.log(got[worst] / got[best]) / np.log(losses[worst] / losses[best]))
    if not np.isfinite(power) or abs(power + paradigm.decay) < 1e-4:
        yield (
            "Its weights are in the right proportions, but it does not normalise them to sum to 1.",
            lambda f: f**-paradigm.decay,
        )
        return
    formula = {ExponentialDecay: "1/(1-gamma)", RootLoss: "p-1"}.get(type(paradigm), "-1")
    text = (
        f"It confuses gamma, p and q, or slips in the exponent: its output goes as f**{power:.4g}, "
        f"where the weights go as f**({formula}) = f**{-paradigm.decay:.4g}."
    )
    yield text, lambda f: inverse_powers(f, -power) if power < 0 else _unit_sum(f**power)


def _failed_condition(referee: Referee, trial: Trial) -> str:
    got: Any = trial.got
    problem = referee.problem(trial.losses)
    if referee.returns == "weights":
        breaches = closed_forms.breaches(problem, got)
        name, breach = max(breaches.items(), key=lambda entry: entry[1])
        if breach > trial.tolerance * max(1.0, trial.expected.max()):
            return f"Feasibility fails: its weights break {name} by {breach:.3g}."
    item = int(abs(got - trial.expected).argmax())
    dropped = np.flatnonzero((got <= 0) & (trial.expected > trial.tolerance))
    if len(dropped):
        item, condition = (
            dropped[0],
            "Complementary slackness fails: an item with weight 0 has a marginal cost below the others'",
        )
    else:
        condition = (
            "Stationarity fails: the items with weight have unequal marginal costs, so moving "
            "weight between them lowers the objective"
        )
    return (
        f"{condition}. Item {problem.items.label(item)} gets {got[item]:.6g}, and should get "
        f"{trial.expected[item]:.6g}."
    )
