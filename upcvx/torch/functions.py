"""What `Paradigm.weights`, `value` and `coefficients` do with a tensor."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from upcvx.base.batch import apply
from upcvx.base.inputs import Array
from upcvx.paradigms import Paradigm
from upcvx.torch.bridge import Solved, differentiable, real_tensor


def solved_weights(paradigm: Paradigm, losses: Array, axis: int) -> Solved:
    found = paradigm.weights(losses, axis)

    def pull_back(gradient: Array) -> list[Array]:
        # This is jacobian_product without its alignment of labels, which costs more than a small batch.
        product = partial(paradigm.derivative_of_columns, transpose=True)
        return [apply(product, losses, axis, found, gradient)]

    return Solved(found, pull_back)


@torch.compiler.disable
def weights(paradigm: Paradigm, losses: Tensor, axis: int = -1) -> Tensor:
    """The weights, with gradients.

    >>> losses = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
    >>> up.Unified(lam=1, q=2).weights(losses)[0].backward()
    >>> losses.grad.abs()
    tensor([0.2500, 0.2500, 0.0000])
    """
    return differentiable(lambda array: solved_weights(paradigm, array, axis), real_tensor(losses))


@torch.compiler.disable
def coefficients(paradigm: Paradigm, losses: Tensor, axis: int = -1, normalize: bool = False) -> Tensor:
    """The coefficients, with gradients."""

    def solve(array: Array) -> Solved:
        def pull_back(gradient: Array) -> list[Array]:
            return [paradigm.coefficients_product(array, gradient, axis, normalize=normalize)]

        return Solved(paradigm.coefficients(array, axis, normalize=normalize), pull_back)

    return differentiable(solve, real_tensor(losses))


@torch.compiler.disable
def value(paradigm: Paradigm, losses: Tensor, axis: int = -1) -> Tensor:
    """The value, with gradients."""

    def solve(array: Array) -> Solved:
        def pull_back(gradient: Array) -> list[Array]:
            slopes = paradigm.value_gradient(array, axis)
            incoming = np.expand_dims(gradient, axis)
            # A problem that the objective does not use gets 0, even where its slope is infinite.
            return [np.where(incoming == 0, 0.0, incoming * slopes)]

        return Solved(paradigm.value(array, axis), pull_back)

    return differentiable(solve, real_tensor(losses))
