"""The layer."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from upcvx.base.errors import InputError
from upcvx.paradigms import Paradigm, Unified
from upcvx.paradigms.base import require_paradigm
from upcvx.paradigms.tensors.calls import is_on_device, items_last, on_device, real_tensor, restored, solved
from upcvx.paradigms.tensors.rules import VALUE, WEIGHTS, widest
from upcvx.problem import varying
from upcvx.problem.builder import WeightProblem
from upcvx.torch.constrained import Constrained, check_prior_gradient
from upcvx.torch.parameters import Exponent, Strength, check_learnable
from upcvx.torch.tuned import aligned, parameters_of


class WeightLayer(nn.Module):
    """Turn losses into weights, as a softmax turns scores into them; a low loss gets a high weight.

    Args:
        problem_or_paradigm: A paradigm, or a `WeightProblem` whose own losses the input replaces.
        learn: The paradigm's parameters to train: "lam" and "q" of `Unified`, the "temperature" of
            `Entropy`, or the "strength" of `LogBarrier`. Each is a step on a logarithmic scale that
            starts at 0, so weight decay pulls it to its start, and none leaves its convex cell. A
            strength stays within a factor of 1e12 of its start, and q between 1e-6 and 30 from its border.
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
        if not isinstance(problem_or_paradigm, WeightProblem | Paradigm):
            raise InputError(f"WeightLayer needs a paradigm or a WeightProblem, got {problem_or_paradigm!r}.")
        self.dim = dim
        names = [learn] if isinstance(learn, str) else learn
        self.learnt = nn.ModuleDict({name: Exponent() if name == "q" else Strength() for name in names})
        if isinstance(problem_or_paradigm, Paradigm):
            self._problem: WeightProblem | None = None
            self.paradigm = problem_or_paradigm
        else:
            self._problem = problem_or_paradigm
            self.paradigm = problem_or_paradigm.paradigm

    @property
    def paradigm(self) -> Paradigm:
        """The paradigm, with the present values of the learnt parameters.

        Assign another to anneal. The constraints stay, and a learnt parameter goes on from its new value.
        """
        return _with(self._start, {name: parameter().item() for name, parameter in self.learnt.items()})

    @paradigm.setter
    def paradigm(self, paradigm: Paradigm) -> None:
        check_learnable(require_paradigm(paradigm), self.learnt)
        if self._problem is not None:
            self._problem = self._problem.with_paradigm(paradigm)
        for name, parameter in self.learnt.items():
            parameter.move_to(getattr(paradigm, name))
        self._start = _with(paradigm, {name: parameter.start for name, parameter in self.learnt.items()})

    def extra_repr(self) -> str:
        return f"{self._problem or self._start!r}, dim={self.dim}"

    def forward(self, losses: Tensor, dim: int | None = None, *, prior: Tensor | None = None) -> Tensor:
        """The weights, in the shape and dtype of ``losses``. A loss of +inf masks its item.

        A penalised paradigm pulls them towards ``prior``, in place of equal weights or the problem's own
        prior. It has one entry per item or broadcasts to the losses, and is normalised; 0 masks an item.
        """
        return self._call(WEIGHTS, losses, dim, prior)

    def value(self, losses: Tensor, dim: int | None = None, *, prior: Tensor | None = None) -> Tensor:
        """The least objective of each problem, under the constraints and with any penalties."""
        return self._call(VALUE, losses, dim, prior)

    def _call(self, hook: str, losses: Tensor, dim: int | None, prior: Tensor | None) -> Tensor:
        losses = real_tensor(losses)
        dim = self.dim if dim is None else dim
        moved = items_last(losses, dim)
        if prior is not None:
            if not self._start.is_penalised:
                raise InputError(f"{self._start} takes no prior. Use a penalised paradigm, such as Unified.")
            prior = _aligned_prior(real_tensor(prior, "prior"), losses, dim)
        is_plain = self._problem is None or not losses.numel()
        is_tuned = prior is not None or len(self.learnt) > 0
        # Compiled, the numbers travel as tensors, so that annealing does not ask for a graph at each step.
        if is_plain and (is_tuned or torch.compiler.is_compiling()) and _is_strict_power(self._start):
            numbers, inputs = self._tuned(moved, prior)
            result = on_device(hook, "Tuned", numbers, *inputs)
        elif is_plain and not (is_tuned and losses.numel()):
            result = solved(self._start, hook, moved)
        else:
            result = self._constrained(hook, moved, prior, dim)
        return restored(result, losses, dim)

    @torch.compiler.disable
    def _constrained(self, hook: str, losses: Tensor, prior: Tensor | None, dim: int) -> Tensor:
        problem = self._problem or WeightProblem.over(losses.shape[-1], self._start)
        paradigm = self.paradigm
        if losses.shape[-1] != problem.items.count:
            raise InputError(
                f"losses has {losses.shape[-1]} entries along dim {dim}, but the problem has "
                f"{problem.items.count} items."
            )
        if hook == VALUE and not (paradigm.has_weight_variable and paradigm.has_fixed_objective):
            raise InputError(
                f"Under constraints {paradigm} minimises no fixed objective, so its value is no training "
                "loss. Use a penalised paradigm, or ExponentialDecay."
            )
        if self.learnt:
            problem = problem.with_paradigm(paradigm)
        if prior is not None and prior.requires_grad:
            check_prior_gradient(problem)
        if prior is None and self.learnt and problem.prior_weights is not None:
            own = losses.new_tensor(varying.entries(problem.prior_weights), dtype=widest(losses.device))
            prior = own.reshape(losses.shape) if own.ndim > 1 else own
        numbers, inputs = self._tuned(losses, prior) if self.learnt or prior is not None else ([], [losses])
        return Constrained(problem, hook, numbers, has_prior=prior is not None)(*inputs)

    def _tuned(self, losses: Tensor, prior: Tensor | None) -> tuple[list[float], list[Tensor]]:
        """The numbers and the inputs of a rule. A parameter's gradient mostly cancels, so they are wide."""
        losses = losses.to(widest(losses.device))
        log_prior = None
        if prior is not None:
            losses = torch.where((prior == 0) & losses.isfinite(), math.inf, losses)
            log_prior = _log_prior(prior, present=losses != math.inf)
        if self._start.power is None:
            return [], [losses, log_prior]
        strength, q = self._start.power
        one = losses.new_ones((1,) * losses.ndim)
        values = {name: aligned(parameter(), losses, -1) for name, parameter in self.learnt.items()}
        if isinstance(self._start, Unified) and strength:
            q = values.get("q", one * q if torch.compiler.is_compiling() else q)
            strength = values.get("lam", one * self._start.lam) * q * (q - 1)
        else:
            strength = next(iter(values.values()), one * strength)
        numbers, tuning = parameters_of(q, strength, log_prior)
        return numbers, [losses, *tuning]


def _with(paradigm: Any, values: dict[str, float]) -> Paradigm:
    return replace(paradigm, **values) if values else paradigm


def _is_strict_power(paradigm: Paradigm) -> bool:
    return is_on_device(paradigm) and paradigm.power is not None and paradigm.power[0] > 0


def _aligned_prior(prior: Tensor, losses: Tensor, dim: int) -> Tensor:
    """One dimension alone is the items'."""
    is_per_item = prior.ndim == 1
    wanted = (losses.shape[dim],) if is_per_item else losses.shape
    sizes = zip(prior.shape[::-1], wanted[::-1], strict=False)
    if prior.ndim > losses.ndim or any(size not in (1, full) for size, full in sizes):
        raise InputError(f"prior has shape {tuple(prior.shape)}, but the losses have {tuple(losses.shape)}.")
    return aligned(prior, losses, -1 if is_per_item else dim)


def _log_prior(prior: Tensor, present: Tensor) -> Tensor:
    """The prior has mean 1 over the items present. An entry that is not allowed comes out as not finite."""
    mean = torch.where(present, prior.abs(), 0.0).sum(-1, keepdim=True) / present.sum(-1, keepdim=True)
    return (torch.where(present, prior, mean) / mean).log()
