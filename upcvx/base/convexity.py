"""Table 1 of the paper: which (lam, q) make the weight problem convex."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import number
from upcvx.base.results import Result, Table

CONVEX_RULE = "Use lam < 0 when 0 < q < 1, and lam > 0 when q > 1 or q < 0."
CELLS = {
    "NR": "norm regularisation: weights can be exactly 0",
    "ED": "exponential decay: every weight is positive",
    "pRL": "p-th root loss: every weight is positive",
    "linear": "a border of Table 1: all weight goes to the smallest loss",
    "non-convex": "the penalty is concave, so it drives the weights to a corner",
}


@dataclass(frozen=True)
class Witness(Result):
    """A chord that lies below the penalty, which a convex function never allows.

    ``excess`` is the penalty at ``midpoint`` minus its mean at ``left`` and ``right``.
    """

    left: tuple[float, float]
    right: tuple[float, float]
    midpoint: tuple[float, float]
    excess: float


@dataclass(frozen=True)
class Verdict(Result):
    """Where a (lam, q) lies in Table 1. ``suggestions`` holds convex (lam, q) pairs."""

    lam: float
    q: float
    convex: bool
    cell: str
    witness: Witness | None = None
    suggestions: tuple[tuple[float, float], ...] = ()

    def __bool__(self) -> bool:
        return self.convex

    def reasons(self) -> list[str]:
        """Sentences that explain the verdict."""
        if self.witness is None:
            return [f"Cell {self.cell}, {CELLS[self.cell]}."]
        choices = " or ".join(f"(lam={lam:.12g}, q={q:.12g})" for lam, q in self.suggestions)
        return [
            f"Its curvature lam*q*(q-1) is negative: {CELLS[self.cell]}.",
            f"At weights (1/2, 1/2) it lies {self.witness.excess:.3g} above the chord "
            "from (1/4, 3/4) to (3/4, 1/4).",
            CONVEX_RULE,
            f"The nearest convex choices are {choices}.",
        ]

    def table(self) -> Table:
        state = "convex" if self.convex else "not convex"
        return Table(f"lam={self.lam}, q={self.q} is {state}.", notes=self.reasons())


def classify(lam: float, q: float) -> Verdict:
    """Say whether ``sum(a*f + lam * a**q)`` is convex in the weights ``a``.

    Signs alone decide, so the answer is exact however close to a border.

    >>> classify(-1, 0.5).cell
    'ED'
    >>> classify(1, 0.9999).convex
    False
    """
    lam, q = number(lam, "lam"), number(q, "q")
    if lam == 0 or q in (0, 1):
        return Verdict(lam, q, True, "linear")
    if (lam < 0) == (0 < q < 1):
        return Verdict(lam, q, True, "NR" if q > 1 else "ED" if q > 0 else "pRL")
    suggestions = ((-lam, q), (lam, _across_the_border(q)))
    return Verdict(lam, q, False, "non-convex", _witness(lam, q), suggestions)


def _across_the_border(q: float) -> float:
    """The mirror image of q in the nearest border, kept inside the neighbouring cell."""
    if q > 0.5:
        return max(2 - q, 0.5) if q > 1 else max(2 - q, float(np.nextafter(1, 2)))
    return min(-q, 0.5)


def _witness(lam: float, q: float) -> Witness:
    # Taking out the nearest border's linear part leaves nothing to cancel near q = 0 or 1.
    border = 1.0 if q > 0.5 else 0.0
    points = np.array([0.5, 0.25, 0.75])
    with np.errstate(all="ignore"):
        curved = points**q if abs(q) > 2 else points**border * np.expm1((q - border) * np.log(points))
        excess = lam * ((curved[0] - curved[2]) + curved[0] - curved[1])
    return Witness((0.25, 0.75), (0.75, 0.25), (0.5, 0.5), float(np.nan_to_num(excess, nan=np.inf)))
