"""Make a NumPy solve, with its derivative, an operation that autograd can pass through."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from upcvx.base.errors import InputError, UpcvxError
from upcvx.base.inputs import Array

PullBack: TypeAlias = Callable[[Array], Sequence[ArrayLike]]


class Solved(NamedTuple):
    """A result, and the map from a gradient in it to the gradients in the inputs of the solve."""

    result: ArrayLike
    pull_back: PullBack


Solve: TypeAlias = Callable[..., Solved]


def real_tensor(losses: object) -> Tensor:
    """``losses`` as a floating-point tensor. Integers get PyTorch's default dtype."""
    if not isinstance(losses, Tensor):
        raise InputError(f"losses must be a tensor, got {type(losses).__name__}.")
    if losses.is_complex() or losses.layout != torch.strided or losses.is_meta:
        raise InputError(
            f"losses must be a dense tensor of real numbers, got {losses.dtype}, {losses.layout}, "
            f"on {losses.device}."
        )
    return losses if losses.is_floating_point() else losses.to(torch.get_default_dtype())


def differentiable(solve: Solve, losses: Tensor, *parameters: Tensor) -> Tensor:
    """``solve`` on the arrays of these tensors. The result has the dtype and the device of ``losses``."""
    return _Solve.apply(solve, losses, *parameters)


def _array(tensor: Tensor) -> Array:
    """NumPy has no bfloat16, and float32 holds every half-precision number exactly."""
    if tensor.dtype not in (torch.float32, torch.float64):
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _like(values: ArrayLike, tensor: Tensor) -> Tensor:
    array = np.asarray(values)
    if not array.flags.writeable:  # PyTorch can share only memory that may be written to
        array = array.copy()
    return torch.from_numpy(array).to(tensor.device, tensor.dtype)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solve: Solve, *inputs: Tensor) -> Tensor:
        solved = solve(*map(_array, inputs))
        result = _like(solved.result, inputs[0])
        ctx.pull_back = solved.pull_back
        # The arrays share memory with these tensors, so autograd must notice a change in place.
        ctx.save_for_backward(result, *inputs)
        return result

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pull = _PullBack.apply if torch.is_grad_enabled() else _pulled_back
        return None, *pull(ctx.pull_back, gradient, *ctx.saved_tensors[1:])


def _pulled_back(pull_back: PullBack, gradient: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    with np.errstate(all="ignore"):  # a gradient scaler sends infinities on purpose
        return tuple(map(_like, pull_back(_array(gradient)), inputs))


class _PullBack(torch.autograd.Function):
    """A first derivative that refuses a second.

    PyTorch's ``once_differentiable`` would treat it as a constant whenever the incoming gradient is one.
    """

    @staticmethod
    def forward(ctx: Any, pull_back: PullBack, gradient: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _pulled_back(pull_back, gradient, *inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NoSecondDerivativeError(
            "upcvx has no second derivatives. For that of value, differentiate coefficients, its gradient."
        )


class NoSecondDerivativeError(UpcvxError, NotImplementedError):
    """Autograd tried to differentiate a derivative of upcvx."""
