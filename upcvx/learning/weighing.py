"""The first half of a round: from losses to weights, and to the coefficients of the next fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.learning.point import Layout
from upcvx.paradigms import Paradigm

if TYPE_CHECKING:
    from upcvx.problem.builder import WeightProblem

WeightModel: TypeAlias = Callable[["WeightProblem"], "WeightProblem"]

STIFFEST = 1e12  # times the largest finite coefficient stands in for an infinite one
FLOAT_RANGE = (1e-290, 1e290)  # leaves a fit room to multiply the coefficients by its data


class Weighing(NamedTuple):
    """The ``value`` is summed over the rows of a matrix of losses."""

    weights: Array
    coefficients: Array
    value: float


def solved(problem: "WeightProblem", losses: Array) -> tuple[Array, float]:
    """The weights of ``problem`` for a vector of ``losses``, or for each of their rows; and its value."""
    solution = (
        problem.with_losses(losses).solve("analytic") if losses.ndim == 1 else problem.solve_many(losses)
    )
    return solution.weights, float(np.sum(solution.value))


def weight_problem(
    paradigm: Paradigm, losses: Array, layout: Layout, weight_model: WeightModel | None, keeps_losses: bool
) -> "WeightProblem":
    """What ``weight_model`` makes of the problem of ``losses``, or of their first row."""
    from upcvx.problem.builder import WeightProblem  # with the solvers, which plain weights do not need

    names = layout.items.names
    plain = WeightProblem(np.atleast_2d(losses)[0], paradigm, names=names)
    problem = plain if weight_model is None else weight_model(plain)
    if not isinstance(problem, WeightProblem):
        raise InputError(f"weight_model must return the WeightProblem that it builds, got {problem!r}.")
    # Another penalty may stand in wherever the coefficients are proportional to the weights.
    may_stand_in = problem.paradigm.is_penalised and not (paradigm.decay and paradigm.has_weight_variable)
    if problem.paradigm != paradigm and not may_stand_in:
        raise InputError(f"weight_model must keep the paradigm {paradigm}, got {problem.paradigm}.")
    is_reordered = names is not None and problem.names not in (None, names)
    if is_reordered or problem.losses.shape != plain.losses.shape:
        raise InputError("weight_model must keep the items of the problem that it gets, in their order.")
    if keeps_losses and not np.array_equal(problem.losses, plain.losses):
        raise InputError(
            "weight_model must keep the losses where it serves every row of a matrix, or the worst case."
        )
    return problem if layout.rows is None or layout.rows.labels is None else problem.along(layout.rows)


def coefficients_of(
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
