"""Take a common level out of a function's data, which a fixed total makes irrelevant.

Series near one large level, such as populations, differ in their last digits. Left in, that level would
set the units and the rounding noise, and hide those differences.
"""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.functions import Function, Mixed, Quadratic, Term

LEVEL_SHARE = 0.9  # of a matrix's squared size; a smaller level costs less than a digit


@dataclass(frozen=True, eq=False)
class Centring:
    """A function as it was written, and another that equals it wherever the weights have their total."""

    written: Function
    centred: Function

    @classmethod
    def of(cls, function: Function, total: float | None) -> "Centring":
        replacements = [None if total is None else _centred(term, total) for term in function.terms]
        if not any(replacements):
            return cls(function, function)
        kept = tuple(term for term, new in zip(function.terms, replacements, strict=True) if new is None)
        return cls(function, sum(filter(None, replacements), replace(function, terms=kept)))

    def lost_slope(self, weights: Array) -> float:
        """What centring took from the slope in every weight, and so from the price of the total."""
        if self.centred is self.written:
            return 0.0
        return float(np.mean(_slopes(self.written, weights) - _slopes(self.centred, weights)))


def _slopes(function: Function, weights: Array) -> Array:
    coupled = (
        term.expand(weights).gradient for term in function.terms if isinstance(term, Mixed | Quadratic)
    )
    return sum(coupled, np.zeros(len(weights))) + function.linear


def _centred(term: Term, total: float) -> Function | None:
    if not isinstance(term, Mixed | Quadratic) or not isinstance(term.matrix, np.ndarray):
        return None
    matrix = term.matrix
    n = matrix.shape[1]
    levels = matrix @ np.full(n, 1 / n)
    if not n * (levels @ levels) > LEVEL_SHARE * np.einsum("ij,ij->", matrix, matrix):
        return None
    if isinstance(term, Mixed):
        offsets = term.offsets + total * levels
        return Function((replace(term, matrix=matrix - levels[:, None], offsets=offsets),))
    level = float(levels.mean())
    return Function(
        terms=(replace(term, matrix=matrix - levels[:, None] - (levels - level)),),
        linear=2 * term.scale * total * (levels - level),
        constant=term.scale * total**2 * level,
    )
