"""A paradigm's hooks as rules for autograd, and the operator that stands for them in a compiled graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.types import Number

from upcvx.base.batch import LONG_ROW, apply, chunks
from upcvx.base.errors import SolveError
from upcvx.base.inputs import Array
from upcvx.paradigms.hooks import ARRAY_API_KINDS, Hooks
from upcvx.paradigms.tensors.autograd import InNumpy, Rule, like

WEIGHTS = "solve_columns"
VALUE = "value_of_columns"
COEFFICIENTS = "coefficients_of_columns"
SHARES = "shares_of_columns"

PER_THREAD = 2**17  # entries in one step on the CPU; with fewer, starting each operation takes over
PER_DEVICE = 2**25  # and on an accelerator, where each temporary then takes 256 MB


@torch.compiler.assume_constant_result
def widest(device: torch.device) -> torch.dtype:
    """The dtype to solve in."""
    try:
        return torch.empty(0, dtype=torch.float64, device=device).dtype
    except TypeError:  # as on Apple's GPUs
        return torch.float32


def suits_numpy(losses: Tensor) -> bool:
    """NumPy reads a CPU tensor in place, and runs the kernels more quickly than one thread of PyTorch."""
    return losses.is_cpu and (torch.get_num_threads() == 1 or losses.numel() < PER_THREAD)


@dataclass
class OnDevice(Rule):
    """One ``hook`` of a paradigm that uses the array API. Inputs after the losses are its last parameters."""

    kind: str
    hook: str
    numbers: Sequence[Number]

    def solve(self, *inputs: Tensor) -> Tensor:
        return solve(self.kind, self.hook, self.numbers, inputs)

    def pull_back(self, result: Tensor, gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        losses, *tuning = (tensor.movedim(-1, 0) for tensor in inputs)
        paradigm = _made(self.kind, self.numbers, tuning)
        weights = (result if self.hook == WEIGHTS else replace(self, hook=WEIGHTS)(*inputs)).movedim(-1, 0)
        if self.hook != VALUE:
            in_losses = _product(paradigm, self.hook)(losses, weights, gradient.movedim(-1, 0))
            in_tuning = paradigm.weights_gradients(weights, in_losses) if tuning else []
        else:
            if paradigm.is_penalised:
                slopes = weights
            elif paradigm.has_fixed_objective:
                slopes = replace(self, hook=COEFFICIENTS)(*inputs).movedim(-1, 0)
            else:
                slopes = paradigm.gradient_of_columns(losses)
            in_losses = times(slopes, gradient)
            in_tuning = paradigm.value_gradients(weights, gradient) if tuning else []
        return [each.movedim(0, -1) for each in (in_losses, *in_tuning)]


@dataclass
class ThroughCpu(Rule):
    """One ``hook`` of a paradigm that is written for NumPy alone."""

    paradigm: Hooks
    hook: str

    def solve(self, *inputs: Tensor) -> Tensor:
        (losses,) = inputs
        kernel = partial(_checked, self.paradigm, self.hook)
        return like(apply(kernel, losses.numpy(force=True), -1, reduces=self.hook == VALUE), losses)

    def pull_back(self, result: Tensor, gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        (losses,) = inputs
        if self.hook == VALUE and self.paradigm.has_fixed_objective:
            return [times(replace(self, hook=COEFFICIENTS)(losses), gradient[..., None])]
        if self.hook == VALUE:
            return [times(_in_numpy(self.paradigm.gradient_of_columns, losses), gradient[..., None])]
        weights = result if self.hook == WEIGHTS else replace(self, hook=WEIGHTS)(losses)
        return [_in_numpy(_product(self.paradigm, self.hook), losses, weights, gradient)]


def times(slopes: Tensor, gradient: Tensor) -> Tensor:
    """A problem that the objective does not use gets 0, even where its slope is infinite."""
    return slopes.masked_fill(slopes.isinf() & (gradient == 0), 0.0) * gradient


@torch.library.custom_op("upcvx::solve", mutates_args=())
def solve(kind: str, hook: str, numbers: Sequence[Number], inputs: Sequence[Tensor]) -> Tensor:
    """The iterations stop when they have converged, which no graph can express. So they are one operator."""

    def kernel(columns: Any, *tuning: Any) -> Any:
        return _checked(_made(kind, numbers, tuning), hook, columns)

    losses = inputs[0]
    if not losses.numel():
        return _empty_result(kind, hook, numbers, inputs)
    tables = [tensor.expand(*losses.shape[:-1], -1) for tensor in inputs]
    if suits_numpy(losses):
        first, *others = (table.numpy(force=True) for table in tables)
        return torch.from_numpy(np.asarray(apply(kernel, first, -1, *others, reduces=hook == VALUE)))
    result = _empty_result(kind, hook, numbers, inputs)
    tables = [table.reshape(-1, table.shape[-1]) for table in tables]
    found = result.view(-1) if hook == VALUE else result.view(tables[0].shape)
    entries = PER_THREAD * torch.get_num_threads() if losses.is_cpu else PER_DEVICE
    for rows in chunks(*tables[0].shape, entries):
        found[rows] = kernel(*(_as_columns(table[rows]) for table in tables)).t()
    if widest(losses.device) == torch.float32 and result.isnan().any():
        raise SolveError(f"The losses or the parameters are beyond the range of float32 on {losses.device}.")
    return result


@solve.register_fake
def _empty_result(kind: str, hook: str, numbers: Sequence[Number], inputs: Sequence[Tensor]) -> Tensor:
    return inputs[0].new_empty(inputs[0].shape[:-1] if hook == VALUE else inputs[0].shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rule = OnDevice(*inputs[:-1])
    ctx.save_for_backward(output, *inputs[-1])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    result, *inputs = ctx.saved_tensors
    return None, None, None if ctx.rule.numbers else [], ctx.rule.pull_back(result, gradient, *inputs)


solve.register_autograd(_backward, setup_context=_save)  # an exported graph holds the bare operator


def _as_columns(rows: Tensor) -> Tensor:
    columns = rows.T.contiguous() if rows.shape[1] < LONG_ROW else rows.T
    return columns.to(widest(rows.device))


def _made(kind: str, numbers: Sequence[Number], tuning: Sequence[Any]) -> Any:
    return ARRAY_API_KINDS[kind](*numbers, *tuning) if tuning else _remembered(kind, *numbers)


@lru_cache
def _remembered(kind: str, *numbers: Number) -> Hooks:
    return ARRAY_API_KINDS[kind](*numbers)


def _checked(paradigm: Hooks, hook: str, losses: Array) -> Array:
    paradigm.check_columns(losses)
    return getattr(paradigm, hook)(losses)


def _product(paradigm: Hooks, hook: str) -> Callable[..., Any]:
    """The hook that takes the losses, the weights and a gradient in the result of ``hook``."""
    if hook == WEIGHTS:
        return partial(paradigm.derivative_of_columns, transpose=True)
    return paradigm.shares_gradient if hook == SHARES else paradigm.coefficients_gradient


def _in_numpy(hook: Callable[..., Array], *inputs: Tensor) -> Tensor:
    return InNumpy(lambda losses, *others: apply(hook, losses, -1, *others))(*inputs)
