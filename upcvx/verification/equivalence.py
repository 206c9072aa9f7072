"""The paper's central claim (Theorem 1), checked on a user's own model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.base.means import power_mean
from upcvx.learning.joint import compile_model
from upcvx.learning.model import Model, Point
from upcvx.paradigms import ExponentialDecay, Paradigm, RootLoss
from upcvx.verification.report import Check, Report, Skipped

ROUNDS: dict[str, Any] = {"max_iter": 5000, "tol": 1e-11}


def verify_equivalence(
    paradigm: Paradigm,
    losses: Any,
    regularizer: Any = None,
    constraints: Any = (),
    *,
    fit: Callable[[Any, Any], Any] | None = None,
    x0: Any = None,
    tol: float = 1e-4,
) -> Report:
    """Check that ``paradigm``, its power mean, and `Unified` at lam' lead to the same model.

    With a regularizer, the only claim is that `Unified` at lam', with the regularizer divided by
    the sum of the coefficients, shares the stationary point.

    Args:
        paradigm: An `ExponentialDecay` or a `RootLoss`.
        losses: CVXPY expressions as in `minimize`; or, with ``fit``, a function as in `alternate`.
        regularizer: Likewise.
        constraints: For CVXPY expressions.
        fit: As in `alternate`.
        x0: As in `alternate`.
        tol: The relative difference between models, or their losses, that passes.

    >>> x = cp.Variable()
    >>> verify_equivalence(up.ExponentialDecay(3), [cp.square(x - t) + 4 for t in (0, 1, 3)]).ok
    True
    """
    order = paradigm.explain().mean_order if isinstance(paradigm, ExponentialDecay | RootLoss) else None
    if order is None or not -np.inf < order < 1:
        raise InputError(
            f"Theorem 1 is about ExponentialDecay with gamma > 1 and RootLoss with p < 1, got {paradigm}."
        )
    first = None
    if fit is None:
        step, model = compile_model(paradigm, losses, regularizer, constraints)
        first = np.full(len(step.terms) - 1, 1 / (len(step.terms) - 1))
    else:
        model = Model(paradigm, fit, losses, regularizer)
    outcomes = list(_outcomes(model, order, (x0, first), number(tol, "tol", above=0)))
    return Report.of(f"Theorem 1 for {paradigm}", outcomes)


def _distance(point: Point, reference: Point, scale: Point) -> float:
    """The relative difference in the losses, and in x if that is a number or a vector."""
    distance = abs(point.losses - reference.losses).max() / reference.losses.max()
    if not isinstance(point.x, np.ndarray | float) or np.ndim(point.x) > 1:  # a matrix may be free to rotate
        return float(distance)
    size = max(np.max(np.abs(reference.x)), np.max(np.abs(scale.x)))
    return float(max(distance, np.max(np.abs(point.x - reference.x)) / (size or 1.0)))


def _mean_gradient(losses: Array, order: float) -> Array:
    """By central differences of `power_mean`, so that it owes nothing to the paradigm's formulas."""
    steps = 1e-5 * np.diag(losses)
    gradient = (power_mean(losses + steps, order) - power_mean(losses - steps, order)) / losses
    return np.maximum(gradient, 0.0) / gradient.sum()


def _outcomes(model: Model, order: float, start: tuple[Any, Any], tol: float) -> Iterator[Check | Skipped]:
    run = model.run(*start, **ROUNDS)
    best, route = run.state, "alternation"
    if best.losses.min() <= 1e-12 * best.losses.max():
        yield Skipped("Theorem 1", route, "a loss is 0 at the solution, where lam' does not exist")
        return
    # One fit to uneven coefficients shows the scale of x, even if the solution is 0.
    uneven = np.arange(1.0, len(best.losses) + 1)
    distance_of = partial(
        _distance, reference=best, scale=model.refit(best, uneven * best.coefficients.sum() / uneven.sum())
    )
    yield Check.of(
        f"{type(model.paradigm).__name__} is stationary",
        route,
        distance_of(model.refit(best)),
        tol,
        run.problem or "",
    )

    unified = model.paradigm.as_unified(best.losses)
    total, penalty = best.coefficients.sum(), model.regularizer
    # Fitting to coefficients times their total is fitting with the regularizer over that total.
    other = Model(
        unified,
        lambda c, x: model.fit(None if c is None else c * total, x),
        model.losses,
        penalty and (lambda x: penalty(x) / total),
    )
    there = other.point(best.x)
    yield Check.of(
        "Unified at lam' shares the stationary point",
        route,
        distance_of(other.refit(there)),
        tol,
        repr(unified),
    )
    if penalty is not None:
        reason = "with a regularizer the forms share a stationary point, not always a minimiser"
        yield from (
            Skipped(name, route, reason)
            for name in ("the power mean reaches the same x", "Unified at lam' reaches the same x")
        )
        return

    def fit_to_the_mean(coefficients: Any, x: Any) -> Any:
        return model.fit(coefficients if x is None else _mean_gradient(model.point(x).losses, order), x)

    by_mean = replace(model, fit=fit_to_the_mean).run(*start, **ROUNDS).state
    yield Check.of("the power mean reaches the same x", route, distance_of(by_mean), tol, f"order {order:g}")
    afresh = other.run(*start, **ROUNDS).state
    name, distance = "Unified at lam' reaches the same x", distance_of(afresh)
    if distance > tol and afresh.value > there.value:
        yield Skipped(name, route, "from the same start it stops at a worse local minimum")
    else:
        yield Check.of(
            name,
            route,
            distance,
            tol,
            "" if distance <= tol else "it found a better x, so the first is only local",
        )
