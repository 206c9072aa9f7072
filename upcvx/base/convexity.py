"""Which (lam, q) make the weight problem convex, and what to tell users when DCP has no proof."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from upcvx.base.errors import NonConvexError
from upcvx.base.inputs import number
from upcvx.base.results import Result, Table

if TYPE_CHECKING:
    import cvxpy as cp

Point = TypeVar("Point")

CONVEX_RULE = "Use lam < 0 when 0 < q < 1, and lam > 0 when q > 1 or q < 0."
CELLS = {
    "NR": "norm regularisation: weights can be exactly 0",
    "ED": "exponential decay: every weight is positive",
    "pRL": "p-th root loss: every weight is positive",
    "linear": "a border of Table 1: all weight goes to the smallest loss",
    "non-convex": "the penalty is concave, so it drives the weights to a corner",
}
# What DCP cannot judge, by the class of the outer atom and of one below it, and a form that it can.
REWRITES = {
    ("multiply", "log"): "x*log(x) as -cp.entr(x), and x*log(x/y) as cp.rel_entr(x, y)",
    ("multiply", "exp"): "x*exp(x) as cp.xexp(x)",
    ("multiply", None): "x*x as cp.square(x), and x*sqrt(x) as cp.power(x, 1.5)",
    ("MulExpression", "log"): "x @ log(x) as -cp.sum(cp.entr(x)), and x @ log(x/y) with cp.rel_entr(x, y)",
    ("MulExpression", None): "x @ x as cp.sum_squares(x), and x @ Q @ x as cp.quad_form(x, Q)",
    ("DivExpression", None): "1/x as cp.inv_pos(x), and x**2/y as cp.quad_over_lin(x, y)",
    ("log", "exp"): "log(1 + exp(x)) as cp.logistic(x), and log(sum(exp(x))) as cp.log_sum_exp(x)",
    ("Power", "Power"): (
        "the root of a sum of squares as a cp.norm; entry by entry, sqrt(1 + x**2) is "
        "cp.norm(cp.vstack([x, np.ones(x.shape)]), axis=0)"
    ),
    ("Power", "quad_over_lin"): "the root of a sum of squares as a cp.norm",
    ("Power", "QuadForm"): "sqrt(x @ Q @ x) as cp.norm(L.T @ x), where L @ L.T is Q",
}
SHOWN_CHARACTERS = 200  # of an expression in a message


@dataclass(frozen=True)
class Witness(Generic[Point], Result):
    """A chord that lies below the penalty, which a convex function never allows.

    ``excess`` is the penalty at ``midpoint`` minus its mean at ``left`` and ``right``.
    """

    left: Point
    right: Point
    midpoint: Point
    excess: float


@dataclass(frozen=True)
class Verdict(Result):
    """Where a (lam, q) lies in Table 1. ``suggestions`` holds convex (lam, q) pairs."""

    lam: float
    q: float
    convex: bool
    cell: str
    witness: Witness[tuple[float, float]] | None = None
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
    lam = number(lam, "lam")
    q = number(q, "q")
    if lam == 0 or q in (0, 1):
        return Verdict(lam, q, convex=True, cell="linear")
    if (lam < 0) == (0 < q < 1):
        return Verdict(lam, q, convex=True, cell=_convex_cell(q))
    suggestions = ((-lam, q), (lam, _across_the_border(q)))
    return Verdict(lam, q, convex=False, cell="non-convex", witness=_witness(lam, q), suggestions=suggestions)


def unproved(item: "cp.Expression | cp.Constraint", what: str) -> NonConvexError:
    """The refusal of an expression or constraint that DCP does not accept. ``what`` names it."""
    import cvxpy as cp

    if isinstance(item, cp.Expression) and item.is_concave():
        return NonConvexError(f"{what} is concave, and must be convex: {_shown(item)}.")
    return NonConvexError(f"{what} may be convex, but DCP cannot prove it. {how_to_write(item)}")


def how_to_write(item: "cp.Expression | cp.Constraint") -> str:
    """Sentences on the innermost piece that DCP cannot judge, and on a form of it that it can."""
    import cvxpy as cp

    for piece in item.args:
        if not piece.is_dcp():
            return how_to_write(piece)
    if isinstance(item, cp.Constraint):
        return f"Write {_shown(item)} as convex <= concave, or as affine == affine."
    below = set().union(*map(_kinds_within, item.args))
    for (outer, inner), rewrite in REWRITES.items():
        if _kind(item) == outer and (inner is None or inner in below):
            return f"It has no rule for {_shown(item)}. Write {rewrite}."
    return f"It has no rule for {_shown(item)}. Build it from convex atoms that keep to the rules of DCP."


def _kind(node: "cp.Expression") -> str:
    return type(node).__name__.removesuffix("Approx")


def _kinds_within(node: "cp.Expression") -> set[str]:
    return {_kind(node)}.union(*map(_kinds_within, node.args))


def _shown(item: object) -> str:
    return " ".join(str(item).replace("PowerApprox", "Power").split())[:SHOWN_CHARACTERS]


def _convex_cell(q: float) -> str:
    if q > 1:
        return "NR"
    return "ED" if q > 0 else "pRL"


def _across_the_border(q: float) -> float:
    """The mirror image of q in the nearest border, kept inside the neighbouring cell."""
    if q > 1:
        return max(2 - q, 0.5)
    if q > 0.5:
        return max(2 - q, float(np.nextafter(1, 2)))
    return min(-q, 0.5)


def _witness(lam: float, q: float) -> Witness[tuple[float, float]]:
    # Taking out the nearest border's linear part leaves nothing to cancel near q = 0 or 1.
    border = 1.0 if q > 0.5 else 0.0
    points = np.array([0.5, 0.25, 0.75])
    with np.errstate(all="ignore"):
        curved = points**q if abs(q) > 2 else points**border * np.expm1((q - border) * np.log(points))
        excess = lam * ((curved[0] - curved[2]) + curved[0] - curved[1])
    excess = float(np.nan_to_num(excess, nan=np.inf))
    return Witness(left=(0.25, 0.75), right=(0.75, 0.25), midpoint=(0.5, 0.5), excess=excess)
