"""Take a common level out of a function's data, which a fixed total makes irrelevant.

Series near one large level, such as populations, differ in their last digits. Left in, that level would
set the units and the rounding noise, and hide those differences. So would a single series at another
level, so an item that fits a target far worse than the best ones has no say in the level or the units.
"""

from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.domain import Domain
from upcvx.canonical.functions import Function, Mixed, Quadratic, Term
from upcvx.solvers.coupled.program import TINY

LEVEL_SHARE = 0.9  # of a matrix's squared size; a smaller level costs less than a digit
OUTLYING = 1e4  # times the best items' squared error; a nearer item costs the others at most four digits


@dataclass(frozen=True, eq=False)
class Centring:
    """A function as it was written, and another that equals it wherever the weights have their total."""

    written: Function
    centred: Function
    outliers: Array | None = None  # a mask of the items, if there are any

    @classmethod
    def of(cls, function: Function, domain: Domain) -> "Centring":
        total = domain.total
        terms = [term for term in function.terms if _is_dense(term)]
        if total is None or not terms:
            return cls(function, function)
        outliers = _outliers(terms, domain, total)
        replacements = [_centred(term, total, outliers) for term in function.terms]
        if not any(replacements):
            return cls(function, function, outliers)
        kept = tuple(term for term, new in zip(function.terms, replacements, strict=True) if new is None)
        return cls(function, sum(filter(None, replacements), replace(function, terms=kept)), outliers)

    def without_outliers(self, weights: Array) -> Array:
        """``weights`` with the outliers' share moved to the other items."""
        if self.outliers is None:
            return weights
        others = np.where(self.outliers, TINY, weights)
        return others * (weights.sum() / others.sum())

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


def _is_dense(term: Term) -> TypeGuard[Mixed | Quadratic]:
    return isinstance(term, Mixed | Quadratic) and isinstance(term.matrix, np.ndarray)


def _outliers(terms: list[Mixed | Quadratic], domain: Domain, total: float) -> Array | None:
    """The items whose squared error, on their own, dwarfs that of the best few that can hold the total."""
    fits = [term for term in terms if isinstance(term, Mixed) and term.is_quadratic]
    caps = domain.upper[:, 0]
    errors = np.zeros(len(caps))
    for fit in fits:
        errors += fit.at_vertices(total)
    if not errors.max() > OUTLYING * errors.min():
        return None
    order = np.argsort(errors)
    order = order[caps[order] > 0]
    enough = np.searchsorted(np.cumsum(caps[order]), total)
    # One item may fit exactly, so the second has a say too.
    best = errors[order[: max(enough + 1, 2)]].max(initial=0.0)
    outliers = (errors > OUTLYING * best) & (domain.lower[:, 0] == 0)
    return outliers if best > 0 and outliers.any() else None


def _centred(term: Term, total: float, outliers: Array | None) -> Function | None:
    if not _is_dense(term):
        return None
    matrix = term.matrix
    usual = matrix if outliers is None else matrix[:, ~outliers]
    n = usual.shape[1]
    levels = usual @ np.full(n, 1 / n)
    if not n * (levels @ levels) > LEVEL_SHARE * np.einsum("ij,ij->", usual, usual):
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
