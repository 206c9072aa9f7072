"""What `Paradigm.weights`, `value` and `coefficients` do with a tensor."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from upcvx.base.batch import apply
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.paradigms import Paradigm
from upcvx.torch.bridge import Solved, differentiable, real_tensor

Losses: TypeAlias = Tensor | Sequence[Tensor | float] | Mapping[Hashable, Tensor | float]
PerItem: TypeAlias = Tensor | dict[Hashable, Tensor]


def solved_weights(paradigm: Paradigm, losses: Array, axis: int) -> Solved:
    found = paradigm.weights(losses, axis)

    def pull_back(gradient: Array) -> list[Array]:
        # This is jacobian_product without its alignment of labels, which costs more than a small batch.
        product = partial(paradigm.derivative_of_columns, transpose=True)
        return [apply(product, losses, axis, found, gradient)]

    return Solved(found, pull_back)


@torch.compiler.disable
def weights(paradigm: Paradigm, losses: Losses, axis: int = -1) -> PerItem:
    """The weights, with gradients.

    >>> losses = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
    >>> up.Unified(lam=1, q=2).weights(losses)[0].backward()
    >>> losses.grad.abs()
    tensor([0.2500, 0.2500, 0.0000])
    """
    found = differentiable(lambda array: solved_weights(paradigm, array, axis), _stacked(losses))
    return _keyed_like(losses, found)


@torch.compiler.disable
def coefficients(paradigm: Paradigm, losses: Losses, axis: int = -1, normalize: bool = False) -> PerItem:
    """The coefficients, with gradients."""

    def solve(array: Array) -> Solved:
        def pull_back(gradient: Array) -> list[Array]:
            return [paradigm.coefficients_product(array, gradient, axis, normalize=normalize)]

        return Solved(paradigm.coefficients(array, axis, normalize=normalize), pull_back)

    return _keyed_like(losses, differentiable(solve, _stacked(losses)))


@torch.compiler.disable
def value(paradigm: Paradigm, losses: Losses, axis: int = -1) -> Tensor:
    """The value, with gradients."""

    def solve(array: Array) -> Solved:
        def pull_back(gradient: Array) -> list[Array]:
            slopes = paradigm.value_gradient(array, axis)
            incoming = np.expand_dims(gradient, axis)
            # A problem that the objective does not use gets 0, even where its slope is infinite.
            return [np.where(incoming == 0, 0.0, incoming * slopes)]

        return Solved(paradigm.value(array, axis), pull_back)

    return differentiable(solve, _stacked(losses))


def _stacked(losses: Losses) -> Tensor:
    """As for arrays, a list runs along the first dimension, and the keys of a dict along the last."""
    if isinstance(losses, Mapping):
        return _stacked(list(losses.values())).movedim(0, -1)
    if not isinstance(losses, Sequence):
        return real_tensor(losses)
    first = real_tensor(next(entry for entry in losses if isinstance(entry, Tensor)))
    entries = [entry if isinstance(entry, Tensor) else first.new_tensor(entry) for entry in losses]
    shapes = {tuple(entry.shape) for entry in entries}
    if len(shapes) > 1:
        raise InputError(f"The tensors among the losses must have one shape, got {sorted(shapes)}.")
    return real_tensor(torch.stack(entries))


def _keyed_like(losses: Losses, result: Tensor) -> PerItem:
    return dict(zip(losses, result.unbind(-1), strict=True)) if isinstance(losses, Mapping) else result
