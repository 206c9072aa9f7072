"""Make a solve, with the formula for its gradient, an operation that PyTorch's transforms pass through."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack

from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import Array


class NoDerivativeError(UpcvxError, NotImplementedError):
    """PyTorch asked for a derivative or a transform that this solve does not have."""


class Rule(ABC):
    """A solve. Its inputs have one number of dimensions: those of a batch, and last that of the items."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return _Solve.apply(self, *inputs)

    @abstractmethod
    def solve(self, *inputs: Tensor) -> Tensor:
        """The result, which autograd does not look into."""

    @abstractmethod
    def pull_back(self, result: Tensor, gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        """The gradient in each input. For a second derivative, autograd follows these steps."""

    def mapped(self, *inputs: Tensor) -> Tensor:
        """The result under ``vmap``, whose dimension comes first."""
        return self(*inputs)


@dataclass
class InNumpy(Rule):
    """A step of a backward pass that runs on arrays, and so cannot be differentiated again.

    PyTorch's ``once_differentiable`` would treat it as a constant whenever the incoming gradient is one.
    """

    function: Callable[..., Array]

    def solve(self, *inputs: Tensor) -> Tensor:
        with np.errstate(all="ignore"):  # a gradient scaler sends infinities on purpose
            arrays = np.broadcast_arrays(*(tensor.numpy(force=True) for tensor in inputs))
            return like(self.function(*arrays), inputs[0])

    def pull_back(self, result: Tensor, gradient: Tensor, *inputs: Tensor) -> NoReturn:
        raise NoDerivativeError(
            "Under a WeightProblem or a paradigm of your own, the weights have no second derivatives and "
            "no forward mode. The built-in paradigms alone have both."
        )


def like(values: Array, tensor: Tensor) -> Tensor:
    """A copy of ``values`` in the dtype and on the device of ``tensor``."""
    return torch.tensor(np.asarray(values, order="C"), dtype=tensor.dtype, device=tensor.device)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(rule: Rule, *inputs: Tensor) -> Tensor:
        return rule.solve(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.rule, *tensors = inputs
        ctx.save_for_backward(output, *tensors)
        ctx.save_for_forward(output, *tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        result, *inputs = ctx.saved_tensors
        return None, *ctx.rule.pull_back(result, gradient, *inputs)

    @staticmethod
    def jvp(ctx: Any, _: None, *moves: Tensor) -> Tensor:
        """Pulling back is linear in the gradient, so its own gradient is the forward derivative."""
        # PyTorch would take this result for a constant of an outer forward pass, and has no public test.
        if sum(level.key() == TransformType.Jvp for level in get_interpreter_stack() or ()) > 1:
            raise NoDerivativeError("Forward mode cannot be nested. Use jacrev for one of the derivatives.")
        result, *inputs = ctx.saved_tensors

        def along_moves(gradient: Tensor) -> Tensor:
            pulled = ctx.rule.pull_back(result, gradient, *inputs)
            return sum((each * move).sum() for each, move in zip(pulled, moves, strict=True))

        return torch.func.grad(along_moves)(torch.ones_like(result))

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], rule: Rule, *inputs: Tensor) -> tuple[Tensor, int]:
        batched = (
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(inputs, dims[1:], strict=True)
        )
        return rule.mapped(*batched), 0


# PyTorch asks for it in every call, which would take as long as a small solve.
_Solve.forward.__signature__ = inspect.signature(_Solve.forward)  # type: ignore[attr-defined]
