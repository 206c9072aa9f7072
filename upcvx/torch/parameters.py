"""Parameters of a paradigm that a layer learns, and that no step can take out of their convex cell."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from upcvx.base.errors import InputError
from upcvx.paradigms import Paradigm

MAX_FACTOR = 1e12  # by which a strength may move from its start; its gradients then stay within float32
MIN_MARGIN = 1e-6  # of q from 0 and 1, where the weights already equal those of the limit to six digits
MAX_MARGIN = 30.0  # and away from them; a**q of a weight of 1e-6 then stays well within float64


class Learnt(nn.Module):
    """A number that starts at ``start`` and moves by an unconstrained ``step``, which starts at 0.

    So it starts exactly, whatever the dtype of the module, and weight decay pulls it to its start.
    """

    def __init__(self, start: float) -> None:
        super().__init__()
        self.start = start
        self.step = nn.Parameter(torch.zeros(()))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.start, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.start = float(state)

    def factor(self, least: float, most: float) -> Tensor:
        """``exp(step)``, kept to a range that always includes 1."""
        step = self.step.cpu().double()
        return step.clamp(math.log(min(least, 1.0)), math.log(max(most, 1.0))).exp()


class Strength(Learnt):
    """lam, or a temperature, which keeps its sign."""

    def forward(self) -> Tensor:
        return self.start * self.factor(1 / MAX_FACTOR, MAX_FACTOR)


class Exponent(Learnt):
    """q, which stays below 0, between 0 and 1, or above 1."""

    def forward(self) -> Tensor:
        if 0 < self.start < 1:
            odds = self.start / (1 - self.start)
            moved = odds * self.factor(MIN_MARGIN / odds, 1 / (MIN_MARGIN * odds))
            return moved / (1 + moved)
        border = 1.0 if self.start > 1 else 0.0
        margin = abs(self.start - border)
        return border + (self.start - border) * self.factor(MIN_MARGIN / margin, MAX_MARGIN / margin)


def learnt_parameters(paradigm: Paradigm, names: str | Iterable[str]) -> nn.ModuleDict:
    """A module for each parameter of ``paradigm`` in ``names``."""
    learnt = nn.ModuleDict()
    for name in [names] if isinstance(names, str) else names:
        learnable = _learnable(paradigm)
        if name not in learnable:
            offer = "Use Unified to learn lam and q."
            if learnable:
                offer = f"It can learn {' and '.join(learnable)}."
            raise InputError(f"A layer of {paradigm} cannot learn {name!r}. {offer}")
        kind = Exponent if name == "q" else Strength
        learnt[name] = kind(getattr(paradigm, name))
    return learnt


def _learnable(paradigm: Paradigm) -> list[str]:
    if paradigm.power is not None and paradigm.power[0] == 0:
        raise InputError(
            f"{paradigm} is linear, and lies in no convex cell to learn in. Start from a lam that is not 0 "
            "and a q that is neither 0 nor 1."
        )
    return list(paradigm.slope_derivatives(np.ones(1)))
