"""The layer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_shape
from upcvx.paradigms import Paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.torch.bridge import Solved, differentiable, real_tensor
from upcvx.torch.functions import solved_weights
from upcvx.torch.parameters import learnt_parameters


class WeightLayer(nn.Module):
    """Turn losses into weights, as a softmax turns scores into them; a low loss gets a high weight.

    Args:
        problem_or_paradigm: A paradigm, or a `WeightProblem` whose own losses the input replaces.
        learn: The paradigm's parameters to train, such as ``("lam", "q")``. They never leave the
            convex cell that they start in, and `paradigm` shows their present values.
        dim: The dimension of the items. All others are batch dimensions.

    >>> gate = WeightLayer(up.WeightProblem([0, 0, 0], up.Unified(lam=1, q=2)).bounds(upper=0.6))
    >>> gate(torch.tensor([[1.0, 2.0, 4.0], [3.0, torch.inf, 3.0]]))
    tensor([[0.6000, 0.4000, 0.0000],
            [0.5000, 0.0000, 0.5000]])
    """

    def __init__(
        self, problem_or_paradigm: WeightProblem | Paradigm, learn: str | Iterable[str] = (), dim: int = -1
    ) -> None:
        super().__init__()
        if isinstance(problem_or_paradigm, WeightProblem):
            self._problem: WeightProblem | None = problem_or_paradigm
            self._start = problem_or_paradigm.paradigm
        elif isinstance(problem_or_paradigm, Paradigm):
            self._problem = None
            self._start = problem_or_paradigm
        else:
            raise InputError(f"WeightLayer needs a paradigm or a WeightProblem, got {problem_or_paradigm!r}.")
        self.dim = dim
        self.learnt = learnt_parameters(self._start, learn)

    @property
    def paradigm(self) -> Paradigm:
        """The paradigm, with the present values of the learnt parameters."""
        return self._paradigm_at({name: parameter().item() for name, parameter in self.learnt.items()})

    def extra_repr(self) -> str:
        return f"{self._problem or self._start!r}, dim={self.dim}"

    @torch.compiler.disable
    def forward(self, losses: Tensor, dim: int | None = None) -> Tensor:
        """The weights, in the shape and dtype of ``losses``. A loss of +inf masks its item."""
        losses = real_tensor(losses)
        axis = self.dim if dim is None else dim
        check_shape(tuple(losses.shape), axis)
        parameters = [parameter() for parameter in self.learnt.values()]
        return differentiable(lambda array, *values: self._solve(array, axis, values), losses, *parameters)

    def _paradigm_at(self, values: Mapping[str, float]) -> Paradigm:
        return replace(self._start, **values) if values else self._start  # type: ignore[type-var]

    def _solve(self, losses: Array, axis: int, values: tuple[Array, ...]) -> Solved:
        if not values:
            return self._weights(self._start, losses, axis)
        paradigm = self._paradigm_at(dict(zip(self.learnt, map(float, values), strict=True)))
        # The gradient in a parameter is a sum whose terms mostly cancel, which float32 cannot carry.
        solved = self._weights(paradigm, losses.astype(float, copy=False), axis)

        def pull_back(gradient: Array) -> list[Array]:
            # A parameter moves the weights as the change that it makes in the penalty's slope would,
            # if that were added to the losses.
            in_losses = np.asarray(solved.pull_back(gradient)[0])
            slopes = paradigm.slope_derivatives(self._levels(np.asarray(solved.result), losses, axis))
            moves = in_losses != 0
            return [in_losses, *(np.sum(in_losses * slopes[name], where=moves) for name in self.learnt)]

        return Solved(solved.result, pull_back)

    def _weights(self, paradigm: Paradigm, losses: Array, axis: int) -> Solved:
        if self._problem is None or not losses.size:
            return solved_weights(paradigm, losses, axis)
        problem = self._problem.with_paradigm(paradigm) if self.learnt else self._problem
        if losses.shape[axis] != problem.items.count:
            raise InputError(
                f"losses has {losses.shape[axis]} entries along dim {axis}, but the problem has "
                f"{problem.items.count} items."
            )
        solutions = problem.solve_many(_as_rows(losses, axis))

        def pull_back(gradient: Array) -> list[Array]:
            if not np.isfinite(gradient).all():
                return [np.full(losses.shape, np.nan)]
            rows = solutions.jacobian_product(_as_rows(gradient, axis), transpose=True)
            return [_from_rows(rows, losses.shape, axis)]

        return Solved(_from_rows(solutions.weights, losses.shape, axis), pull_back)

    def _levels(self, weights: Array, losses: Array, axis: int) -> Array:
        """What the penalty acts on: each weight over its prior, which has mean 1 over the items present."""
        if self._problem is None or self._problem.prior_weights is None:
            return weights
        prior = np.where(_as_rows(losses, axis) < np.inf, self._problem.prior_weights, 0.0)
        present = prior > 0
        prior /= prior.mean(axis=1, keepdims=True, where=present)
        levels = np.divide(_as_rows(weights, axis), prior, out=np.zeros_like(prior), where=present)
        return _from_rows(levels, losses.shape, axis)


def _as_rows(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def _from_rows(rows: Array, shape: tuple[int, ...], axis: int) -> Array:
    batch = np.delete(shape, axis)
    return np.moveaxis(rows.reshape(*batch, shape[axis]), -1, axis)
