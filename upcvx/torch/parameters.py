"""Parameters of a paradigm that a layer learns, and that no step can take out of their convex cell."""

import math
import struct
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from upcvx.base.errors import InputError
from upcvx.paradigms import Paradigm
from upcvx.paradigms.tensors.rules import widest
from upcvx.paradigms.unified import PowerPenalised

MAX_FACTOR = 1e12  # by which a strength may move from its start; its gradients then stay within float32
MIN_MARGIN = 1e-6  # of q from 0 and 1, where the weights already equal those of the limit to six digits
MAX_MARGIN = 30.0  # and away from them; a**q of a weight of 1e-6 then stays well within float64


class Learnt(nn.Module):
    """A number that starts at ``start`` and moves by an unconstrained ``step``, which starts at 0.

    So it starts exactly, whatever the dtype of the module, and weight decay pulls it to its start.
    """

    def __init__(self) -> None:
        super().__init__()
        self.start = math.nan
        self.step = nn.Parameter(torch.zeros(()))

    def move_to(self, value: float) -> None:
        """Start again from ``value``, unless it is the present one."""
        if math.isnan(self.start) or value != self().item():
            self.start = value
            nn.init.zeros_(self.step)

    def get_extra_state(self) -> Tensor:
        """The bytes of the start, which survive a cast of the whole state to half precision."""
        return torch.tensor(list(struct.pack("<d", self.start)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        if state.ndim == 0:  # version 0.2.0 stored the number itself
            self.start = float(state)
        else:
            (self.start,) = struct.unpack("<d", bytes(map(round, state.tolist())))

    def factor(self, least: float, most: float) -> Tensor:
        """``exp(step)``, kept to a range that always includes 1."""
        step = self.step.to(widest(self.step.device))
        return step.clamp(math.log(min(least, 1.0)), math.log(max(most, 1.0))).exp()


class Strength(Learnt):
    """lam, or a temperature, which keeps its sign."""

    def forward(self) -> Tensor:
        return self.start * self.factor(1 / MAX_FACTOR, MAX_FACTOR)


class Exponent(Learnt):
    """q, which stays below 0, between 0 and 1, or above 1."""

    def forward(self) -> Tensor:
        if self.start in (0, 1):
            raise InputError(f"The state has rounded q to {self.start:g}. Load it in its own precision.")
        if 0 < self.start < 1:
            odds = self.start / (1 - self.start)
            moved = odds * self.factor(MIN_MARGIN / odds, 1 / (MIN_MARGIN * odds))
            return moved / (1 + moved)
        border = 1.0 if self.start > 1 else 0.0
        margin = abs(self.start - border)
        return border + (self.start - border) * self.factor(MIN_MARGIN / margin, MAX_MARGIN / margin)


def check_learnable(paradigm: Paradigm, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(paradigm, PowerPenalised):
            raise InputError(f"A layer of {paradigm} cannot learn {name!r}. Use Unified to learn lam and q.")
        if name not in paradigm.parameters:
            learnable = " and ".join(paradigm.parameters)
            raise InputError(f"A layer of {paradigm} cannot learn {name!r}. It can learn {learnable}.")
        if paradigm.power[0] == 0:
            raise InputError(
                f"{paradigm} is linear, and lies in no convex cell to learn in. Start from a lam that is not "
                "0 and a q that is neither 0 nor 1."
            )
