"""From the tensors that users pass to a rule's inputs, and back."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from upcvx.base.errors import InputError
from upcvx.base.inputs import check_shape
from upcvx.paradigms.hooks import ARRAY_API_KINDS, Hooks
from upcvx.paradigms.tensors.rules import VALUE, OnDevice, ThroughCpu


def call(paradigm: Hooks, hook: str, losses: Any, dim: int) -> Tensor | dict[Hashable, Tensor]:
    """``hook`` for a tensor, or for a list or a dict of them."""
    stacked = _stacked(losses)
    result = restored(solved(paradigm, hook, items_last(stacked, dim)), stacked, dim)
    if isinstance(losses, Mapping) and hook != VALUE:
        return dict(zip(losses, result.unbind(-1), strict=True))
    return result


def is_on_device(paradigm: Hooks) -> bool:
    return ARRAY_API_KINDS.get(type(paradigm).__name__) is type(paradigm)


def solved(paradigm: Hooks, hook: str, losses: Tensor) -> Tensor:
    if is_on_device(paradigm):
        return on_device(hook, type(paradigm).__name__, constants(*vars(paradigm).values()), losses)
    return _through_cpu(paradigm, hook, losses)


def constants(*numbers: float) -> list[float]:
    """A paradigm's formulas branch on its numbers, so the compiler must not make symbols of them."""
    return [guard_scalar(number) for number in numbers]


@torch.compiler.allow_in_graph
def on_device(hook: str, kind: str, numbers: list[float], *inputs: Tensor) -> Tensor:
    """The compiler does not read this, but traces its tensors. So it takes only tensors, text and numbers."""
    return OnDevice(hook, kind, numbers)(*inputs)


@torch.compiler.disable
def _through_cpu(paradigm: Hooks, hook: str, losses: Tensor) -> Tensor:
    return ThroughCpu(hook, paradigm)(losses)


def real_tensor(values: object, name: str = "losses") -> Tensor:
    """``values`` as a floating-point tensor. Integers get PyTorch's default dtype."""
    if not isinstance(values, Tensor):
        raise InputError(f"{name} must be a tensor, got {type(values).__name__}.")
    if values.is_complex() or values.layout != torch.strided:
        raise InputError(
            f"{name} must be a dense tensor of real numbers, got {values.dtype}, {values.layout}."
        )
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


def items_last(losses: Tensor, dim: int) -> Tensor:
    """``losses`` as a rule takes them. float32 holds every half-precision number exactly."""
    check_shape(tuple(losses.shape), dim)
    moved = losses if dim in (-1, losses.ndim - 1) else losses.movedim(dim, -1)
    return moved.float() if moved.itemsize < 4 else moved


def restored(result: Tensor, losses: Tensor, dim: int) -> Tensor:
    """A rule's ``result`` in the dtype and the order of ``losses``, and contiguous, as a softmax is."""
    if result.ndim == losses.ndim and dim not in (-1, losses.ndim - 1):
        result = result.movedim(-1, dim)
    return result.to(losses.dtype).contiguous()


def _stacked(losses: Any) -> Tensor:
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
