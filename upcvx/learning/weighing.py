"""The first half of a round: from losses to weights, and to the coefficients of the next fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array, Names
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem

WeightModel: TypeAlias = Callable[[WeightProblem], WeightProblem]

STIFFEST = 1e12  # times the largest finite coefficient stands in for an infinite one
FLOAT_RANGE = (1e-290, 1e290)  # leaves a fit room to multiply the coefficients by its data


@dataclass(frozen=True, eq=False)
class Weighing:
    """The ``value`` is summed over the rows of a matrix of losses."""

    weights: Array
    coefficients: Array
    value: float


def weigh(
    paradigm: Paradigm,
    losses: Array,
    *,
    names: Names | None,
    weight_model: WeightModel | None,
    has_regularizer: bool,
) -> Weighing:
    """Solve the weight problem of ``losses``, or of each of its rows."""
    if weight_model is None:
        weights = paradigm.weights(losses)
        values = paradigm.value(losses)
    else:
        problem = _built(weight_model, paradigm, losses, names)
        solution = problem.solve("analytic") if losses.ndim == 1 else problem.solve_many(losses)
        weights = solution.weights
        values = solution.value
    with np.errstate(all="ignore"):
        coefficients = _coefficients(
            paradigm,
            losses,
            weights,
            is_constrained=weight_model is not None,
            has_regularizer=has_regularizer,
        )
    return Weighing(weights=weights, coefficients=coefficients, value=float(np.sum(values)))


def _built(
    weight_model: WeightModel, paradigm: Paradigm, losses: Array, names: Names | None
) -> WeightProblem:
    plain = WeightProblem(np.atleast_2d(losses)[0], paradigm, names=names)
    problem = weight_model(plain)
    if not isinstance(problem, WeightProblem):
        raise InputError(f"weight_model must return the WeightProblem that it builds, got {problem!r}.")
    # Another penalty may stand in wherever the coefficients are proportional to the weights.
    may_stand_in = problem.paradigm.is_penalised and not (paradigm.decay and paradigm.has_weight_variable)
    if problem.paradigm != paradigm and not may_stand_in:
        raise InputError(f"weight_model must keep the paradigm {paradigm}, got {problem.paradigm}.")
    is_reordered = names is not None and problem.names not in (None, names)
    if is_reordered or problem.losses.shape != plain.losses.shape:
        raise InputError("weight_model must keep the items of the problem that it gets, in their order.")
    if losses.ndim == 2 and not np.array_equal(problem.losses, plain.losses):
        raise InputError(
            "With a matrix of losses, weight_model serves every row, so it must keep the losses."
        )
    return problem


def _coefficients(
    paradigm: Paradigm, losses: Array, weights: Array, *, is_constrained: bool, has_regularizer: bool
) -> Array:
    """The gradient of the value in the losses, rescaled only where no fit can tell."""
    if paradigm.decay is None:  # the objective is sum(weights * losses) plus a penalty
        return weights
    if paradigm.has_weight_variable:
        gradient = paradigm.coefficients_at(weights.T).T
    else:
        gradient = _capped(paradigm.coefficients(losses))
        if is_constrained:
            gradient = weights * gradient.sum(axis=-1, keepdims=True)
    is_in_range = FLOAT_RANGE[0] < gradient.sum() < FLOAT_RANGE[1]
    if has_regularizer and not is_in_range:
        raise SolveError(
            f"The coefficients of {paradigm} are beyond the range of floats, so the losses cannot be "
            "weighed against a regularizer. Use LogLoss(), the limit of a large gamma."
        )
    if has_regularizer or (losses.ndim == 2 and is_in_range):
        return gradient
    if paradigm.has_weight_variable:
        return paradigm.shares_at(weights.ravel()).reshape(weights.shape)
    return gradient / gradient.sum()


def _capped(gradient: Array) -> Array:
    """An infinite coefficient, which a zero loss has, would drown the other losses."""
    is_finite = gradient < np.inf
    largest = gradient[is_finite].max(initial=0.0) or 1.0
    return np.where(is_finite, gradient, STIFFEST * largest)
