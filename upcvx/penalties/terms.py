"""Convex functions that the terms of a coupled part need. Most of them take negative levels too."""

import math
from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.custom.atoms import Exp, Logistic, XExp
from upcvx.penalties.custom.formula import Level
from upcvx.penalties.custom.penalty import FormulaPenalty
from upcvx.penalties.power import Power


@dataclass(frozen=True)
class Square(Power):
    """``x**2 / 2``."""

    q: float = 2.0

    @property
    def interval(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def value(self, levels: Array) -> Array:
        return levels * levels / 2

    def slope(self, levels: Array) -> Array:
        return levels

    def slope_error(self, levels: Array) -> Array:
        return np.zeros(levels.shape)

    def curvature(self, levels: Array) -> Array:
        return np.ones(levels.shape)


class LineFormula(FormulaPenalty):
    """A formula that is not cut off at 0."""

    interval = (-math.inf, math.inf)


SQUARE = Square()
EXP = LineFormula(Exp(Level()))
XEXP = FormulaPenalty(XExp(Level()))
LOGISTIC = LineFormula(Logistic(Level()))
