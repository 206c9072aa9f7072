"""A paradigm's hooks as rules for autograd, and the operator that stands for them in a compiled graph."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.types import Number

from upcvx.base.batch import apply, chunks
from upcvx.base.errors import SolveError
from upcvx.paradigms.hooks import ARRAY_API_KINDS, Hooks
from upcvx.paradigms.tensors.autograd import InNumpy, Rule, like

WEIGHTS = "solve_columns"
VALUE = "value_of_columns"
COEFFICIENTS = "coefficients_of_columns"
GRADIENTS = {
    WEIGHTS: "weights_gradient",
    COEFFICIENTS: "coefficients_gradient",
    "shares_of_columns": "shares_gradient",
}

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
class _OfHook(Rule):
    """One ``hook`` of a paradigm. Any inputs after the losses are the paradigm's last parameters."""

    hook: str

    @abstractmethod
    def paradigm_at(self, tuning: Sequence[Tensor]) -> Any: ...

    @abstractmethod
    def run(self, hook: str, tuning: Sequence[Tensor], *arguments: Tensor) -> Tensor:
        """A hook that has a number for each item, as a step of the backward pass."""

    def pull_back(self, result: Tensor, gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        losses, *tuning = inputs
        paradigm = self.paradigm_at(tuning)
        if self.hook != VALUE:
            weights = result if self.hook == WEIGHTS else replace(self, hook=WEIGHTS)(*inputs)
            in_losses = self.run(GRADIENTS[self.hook], tuning, losses, weights, gradient)
            return [in_losses, *(paradigm.gradients(WEIGHTS, weights, in_losses) if tuning else ())]
        if paradigm.has_fixed_objective:
            slopes = replace(self, hook=COEFFICIENTS)(*inputs)
        else:
            slopes = self.run("gradient_of_columns", tuning, losses)
        gradient = gradient[..., None]
        # A problem that the objective does not use gets 0, even where its slope is infinite.
        in_losses = slopes.masked_fill(slopes.isinf() & (gradient == 0), 0.0) * gradient
        return [in_losses, *(paradigm.gradients(VALUE, slopes, gradient) if tuning else ())]


@dataclass
class OnDevice(_OfHook):
    """For a paradigm that uses the array API."""

    kind: str
    numbers: Sequence[Number]

    def solve(self, *inputs: Tensor) -> Tensor:
        return solve(self.hook, self.kind, self.numbers, inputs)

    def paradigm_at(self, tuning: Sequence[Tensor]) -> Any:
        return _made(self.kind, *self.numbers, *tuning) if tuning else _remembered(self.kind, *self.numbers)

    def run(self, hook: str, tuning: Sequence[Tensor], *arguments: Tensor) -> Tensor:
        paradigm = self.paradigm_at([tensor.movedim(-1, 0) for tensor in tuning])
        return getattr(paradigm, hook)(*(tensor.movedim(-1, 0) for tensor in arguments)).movedim(0, -1)


@dataclass
class ThroughCpu(_OfHook):
    """For a paradigm that is written for NumPy alone."""

    paradigm: Hooks

    def solve(self, *inputs: Tensor) -> Tensor:
        (losses,) = inputs
        kernel = partial(self.paradigm.checked, self.hook)
        return like(apply(kernel, losses.numpy(force=True), -1, reduces=self.hook == VALUE), losses)

    def paradigm_at(self, tuning: Sequence[Tensor]) -> Hooks:
        return self.paradigm

    def run(self, hook: str, tuning: Sequence[Tensor], *arguments: Tensor) -> Tensor:
        kernel = getattr(self.paradigm, hook)
        return InNumpy(lambda losses, *others: apply(kernel, losses, -1, *others))(*arguments)


@torch.library.custom_op("upcvx::solve", mutates_args=())
def solve(hook: str, kind: str, numbers: Sequence[Number], inputs: Sequence[Tensor]) -> Tensor:
    """The iterations stop when they have converged, which no graph can express. So they are one operator."""

    def kernel(columns: Any, *tuning: Any) -> Any:
        return OnDevice(hook, kind, numbers).paradigm_at(tuning).checked(hook, columns)

    losses = inputs[0]
    if not losses.numel():
        return _empty_result(hook, kind, numbers, inputs)
    tables = [tensor.expand(*losses.shape[:-1], -1) for tensor in inputs]
    if suits_numpy(losses):
        first, *others = (table.numpy(force=True) for table in tables)
        return torch.from_numpy(np.asarray(apply(kernel, first, -1, *others, reduces=hook == VALUE)))
    dtype = widest(losses.device)
    result = _empty_result(hook, kind, numbers, inputs)
    tables = [table.reshape(-1, table.shape[-1]) for table in tables]
    found = result.view(-1) if hook == VALUE else result.view(tables[0].shape)
    entries = PER_THREAD * torch.get_num_threads() if losses.is_cpu else PER_DEVICE
    for rows in chunks(len(found), losses.shape[-1], entries):
        found[rows] = kernel(*(table[rows].to(dtype).T for table in tables)).t()
    if dtype == torch.float32 and result.isnan().any():
        raise SolveError(f"The losses or the parameters are beyond the range of float32 on {losses.device}.")
    return result


@solve.register_fake
def _empty_result(hook: str, kind: str, numbers: Sequence[Number], inputs: Sequence[Tensor]) -> Tensor:
    return inputs[0].new_empty(inputs[0].shape[:-1] if hook == VALUE else inputs[0].shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rule = OnDevice(*inputs[:-1])
    ctx.save_for_backward(output, *inputs[-1])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    result, *inputs = ctx.saved_tensors
    return None, None, None if ctx.rule.numbers else [], ctx.rule.pull_back(result, gradient, *inputs)


solve.register_autograd(_backward, setup_context=_save)  # an exported graph holds the bare operator


def _made(kind: str, *parameters: Any) -> Hooks:
    return ARRAY_API_KINDS[kind](*parameters)


_remembered = lru_cache(_made)
