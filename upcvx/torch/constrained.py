"""A `WeightProblem` as a rule for autograd. `solve_many` finds and certifies each answer, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np
from torch import Tensor

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.paradigms.tensors.autograd import InNumpy, NoDerivativeError, Rule, like
from upcvx.paradigms.tensors.rules import VALUE, WEIGHTS
from upcvx.problem.builder import WeightProblem
from upcvx.problem.parts import Divergence
from upcvx.problem.solution import Solutions
from upcvx.torch.tuned import Tuned


@dataclass
class Constrained(Rule):
    """The weights or the value of one batch. Any inputs after the losses are those of `Tuned`."""

    problem: WeightProblem
    hook: str
    numbers: Sequence[float]
    has_prior: bool  # whether the last input is the logarithm of a prior
    found: list[Solutions] = field(default_factory=list)  # shared with the rule for the other hook

    def solve(self, *inputs: Tensor) -> Tensor:
        losses = inputs[0]
        if not self.found:
            problem = self.problem
            if self.has_prior:
                prior = np.exp(_rows(inputs[-1].numpy(force=True)))
                problem = problem.prior(prior[0] if (prior == prior[0]).all() else prior)
            self.found.append(problem.solve_many(_rows(losses.numpy(force=True))))
        if self.hook == VALUE:
            return like(self.found[0].value.reshape(losses.shape[:-1]), losses)
        return like(self.found[0].weights.reshape(losses.shape), losses)

    def pull_back(self, result: Tensor, gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        losses, *tuning = inputs
        if self.hook == WEIGHTS:
            in_losses = InNumpy(self._weight_change)(losses, gradient, *tuning)
            return [in_losses, *self._in_tuning(result, in_losses, inputs)]
        of_weights = replace(self, hook=WEIGHTS)
        weights = of_weights(*inputs)
        gradient = gradient[..., None]
        slopes = self.problem.paradigm.coefficients_at(weights)
        gradients = [gradient * slopes, *self._in_tuning(weights, gradient, inputs)]
        prices = self.found[0].item_prices
        if prices is None:
            return gradients
        # Only the sum of the values is least. One row's also moves with what it takes of each item.
        traded = of_weights.pull_back(weights, gradient * like(prices, losses), *inputs)
        return [own + change for own, change in zip(gradients, traded, strict=True)]

    def mapped(self, *inputs: Tensor) -> NoReturn:
        raise NoDerivativeError("vmap cannot map a WeightProblem. Give the losses a batch dimension instead.")

    def _weight_change(self, losses: Array, gradient: Array, *_: Array) -> Array:
        """``jacrev`` brings a stack of gradients."""
        solutions = self.found[0]
        if not np.isfinite(gradient).all():
            return np.full(gradient.shape, np.nan)
        stack = gradient.reshape(-1, *solutions.weights.shape).astype(float)
        return np.reshape([solutions.weight_change(each, transpose=True) for each in stack], gradient.shape)

    def _in_tuning(self, weights: Tensor, incoming: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """``incoming`` is the gradient in the value, or for the weights the one that reached the losses."""
        if len(inputs) == 1:
            return []
        if self.problem.paradigm.power is None:
            return [incoming * InNumpy(self._prior_change)(weights, *inputs)]
        return Tuned(*self.numbers, *inputs[1:]).gradients(self.hook, weights, incoming)

    def _prior_change(self, weights: Array, losses: Array, log_prior: Array) -> Array:
        """For any penalty, the derivative in ``log_prior`` of each term, or of its slope."""
        strength, penalty = self.problem.paradigm.strength_and_penalty
        prior = np.exp(log_prior)
        levels = weights / prior
        if self.hook == WEIGHTS:
            return np.where(weights > 0, -strength * levels * penalty.curvature(levels), 0.0)
        tangents = np.where(weights > 0, weights * penalty.slope(levels), 0.0)
        return np.where(losses < np.inf, strength * (prior * penalty.value(levels) - tangents), 0.0)


def check_prior_gradient(problem: WeightProblem) -> None:
    """The gradient in a prior allows for its place in the penalty's slope, and for no limit that it sets."""
    penalty = problem.paradigm.strength_and_penalty[1]
    ends = np.array([end for end in penalty.interval if 0 < end < np.inf])
    with np.errstate(all="ignore"):
        if not penalty.is_regular or np.isfinite(penalty.slope(ends)).any():
            raise InputError(f"{problem.paradigm} has a kink or a flat stretch, so a prior gets no gradient.")
    if any(isinstance(part, Divergence) and part.base is None for part in problem.parts):
        raise InputError("A prior gets no gradient while a divergence is measured from it. Give that a base.")


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])
