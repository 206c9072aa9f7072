"""The power family with tensors for its strength, its exponent and its prior, and gradients in each."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from upcvx.base.arrays import namespace, varies
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.paradigms import Unified
from upcvx.paradigms.changes import penalised_change
from upcvx.paradigms.hooks import uses_array_api
from upcvx.paradigms.tensors.calls import constants, items_last, on_device, real_tensor, restored
from upcvx.paradigms.tensors.rules import WEIGHTS, widest
from upcvx.paradigms.unified import PowerPenalised
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import simplex_weights


def unified_weights(losses: Tensor, lam: Tensor | float, q: Tensor | float, dim: int = -1) -> Tensor:
    """The weights of ``Unified(lam, q)`` along ``dim``, with gradients in the losses, in lam and in q.

    Args:
        losses: A loss of +inf masks its item.
        lam: A number, or a tensor that broadcasts against the losses and has size 1 along ``dim``.
            For losses of shape (batch, heads, queries, keys), (heads, 1, 1) gives each head its own.
        q: Likewise. A pair that is not convex raises `NonConvexError`.
        dim: The dimension of the items.

    >>> unified_weights(torch.tensor([1.0, 2.0, 4.0]), lam=torch.tensor([[1.0], [2.0]]), q=2)
    tensor([[0.7500, 0.2500, 0.0000],
            [0.6250, 0.3750, 0.0000]])
    """
    losses = real_tensor(losses)
    moved = items_last(losses, dim)
    if not isinstance(lam, Tensor) and not isinstance(q, Tensor):
        numbers = constants(number(lam, "lam"), number(q, "q"))
        return restored(on_device(WEIGHTS, "Unified", numbers, moved), losses, dim)
    dim = dim % losses.ndim - losses.ndim  # counted from the last, as in broadcasting
    lams, qs = _per_problem(lam, "lam", losses, dim), _per_problem(q, "q", losses, dim)
    losses = torch.broadcast_tensors(losses, lams, qs)[0]
    lams, qs = (aligned(each, losses, dim) for each in (lams, qs))
    strength = lams * qs * (qs - 1)
    if isinstance(q, Tensor):
        q = torch.where(strength == 0, 2.0, qs)  # a linear problem has no exponent
    numbers, tuning = parameters_of(q, strength, None)
    weights = on_device(WEIGHTS, "Tuned", numbers, items_last(losses, dim).to(strength.dtype), *tuning)
    return restored(weights, losses, dim)


def parameters_of(
    q: Tensor | float, strength: Tensor, log_prior: Tensor | None
) -> tuple[list[float], list[Tensor]]:
    """The arguments of `Tuned`: those that are numbers, and then those that are tensors."""
    tensors = [each for each in (q, strength, log_prior) if isinstance(each, Tensor)]
    return [] if isinstance(q, Tensor) else constants(float(q)), tensors


def aligned(values: Tensor, losses: Tensor, dim: int) -> Tensor:
    """``values``, which broadcast against ``losses``, as a rule takes them."""
    values = values.to(losses.device, widest(losses.device))
    return values.reshape((1,) * (losses.ndim - values.ndim) + values.shape).movedim(dim, -1)


def _per_problem(given: Tensor | float, name: str, losses: Tensor, dim: int) -> Tensor:
    if not isinstance(given, Tensor):
        return torch.full((), number(given, name), dtype=widest(losses.device), device=losses.device)
    sizes = zip(given.shape[::-1], losses.shape[::-1], strict=False)
    if (given.ndim >= -dim and given.shape[dim] != 1) or any(a != b and 1 not in (a, b) for a, b in sizes):
        raise InputError(
            f"{name} has shape {tuple(given.shape)}. It must broadcast against the losses, of shape "
            f"{tuple(losses.shape)}, and have size 1 along dim {dim}, where the items are."
        )
    return real_tensor(given, name)


@uses_array_api
@dataclass(frozen=True)
class Tuned(PowerPenalised):
    """The penalty ``strength * w * Power(q)(a / w)``. The arrays broadcast against the losses."""

    q: Any  # a number, or an array
    strength: Any
    log_prior: Any = None

    @property
    def power(self) -> tuple[Any, Any]:
        return self.strength, self.q

    def explain(self) -> NoReturn:
        raise NotImplementedError("Users never hold this paradigm.")

    def check_columns(self, losses: Array) -> None:
        xp = namespace(losses)
        if self.log_prior is not None and not xp.all(xp.isfinite(self.log_prior)):
            raise InputError("A prior needs finite entries >= 0, and a positive one for some finite loss.")
        if not xp.all(xp.isfinite(self.strength)):
            raise InputError("lam and q must be finite, and so must lam * q * (q - 1).")
        if xp.any(is_concave := self.strength < 0):
            q = float(self.q[is_concave][0] if varies(self.q) else self.q)
            Unified(float(self.strength[is_concave][0]) / (q * (q - 1)), q)  # says why it is refused
        super().check_columns(losses)

    def solve_columns(self, losses: Array) -> Array:
        q = self.q[0] if varies(self.q) else self.q
        return simplex_weights(losses, self.strength[0], q, self.log_prior)

    def derivative_of_columns(
        self, losses: Array, weights: Array, direction: Array, transpose: bool = False
    ) -> Array:
        return penalised_change(weights, direction, self.strength, self.q, self.log_prior)

    def gradients(self, hook: str, weights: Tensor, incoming: Tensor) -> list[Tensor]:
        """The gradient in each tensor, from that in the value; or for the weights, from that in the losses.

        A parameter moves the value only through the penalty. It moves the weights as its change in the
        penalty's slope would, if that were added to the losses.
        """
        q = self.q
        levels, inside = self._levels(weights)
        incoming = incoming * inside
        slopes = Power(q).slope(levels)
        in_strength = incoming * (slopes if hook == WEIGHTS else self._terms(levels))
        gradients = [in_strength.sum_to_size(self.strength.shape)]
        if varies(q):
            log_rates = levels.log() - 1 / (q - 1) - (0 if hook == WEIGHTS else 1 / q)
            gradients.insert(0, (self.strength * in_strength * log_rates).sum_to_size(q.shape))
        if self.log_prior is not None and hook == WEIGHTS:
            gradients.append(-self.strength * incoming * levels ** (q - 1))
        elif self.log_prior is not None:
            gradients.append(self.strength * (in_strength - incoming * weights * slopes))
        return gradients

    def _penalty_at(self, losses: Array, weights: Array) -> Array:
        levels, inside = self._levels(weights)
        return self.strength[0] * namespace(losses).sum(self._terms(levels) * inside, axis=0)

    def _levels(self, weights: Any) -> tuple[Any, Any]:
        """``a / w`` where a weight is positive, and else 1; and which are positive."""
        xp = namespace(weights)
        inside = weights >= xp.finfo(weights.dtype).smallest_normal
        levels = weights if self.log_prior is None else weights * xp.exp(-self.log_prior)
        return xp.where(inside, levels, 1.0), inside

    def _terms(self, levels: Any) -> Any:
        terms = Power(self.q).value(levels)
        return terms if self.log_prior is None else terms * namespace(levels).exp(self.log_prior)
