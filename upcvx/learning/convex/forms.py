"""The two families whose joint problem in x and the weights is convex, for losses that are squares.

`RootLoss` with p >= 1/2 is a sum of powers of norms. `Unified` with q <= -1 is convex in x and
``s = 1 / (n * a)``, once ``sum(a) = 1`` is relaxed to ``sum(a) <= 1``.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import Array
from upcvx.learning.alternation import equal_coefficients
from upcvx.learning.convex.model import CvxpyModel
from upcvx.paradigms import Paradigm

# A relaxed sum of weights this near 1 changes the value in its ninth digit, which a conic fit may miss too.
TIGHT_SUM = 1 - 3e-5


@dataclass(frozen=True, eq=False)
class ConvexForm:
    """The paradigm's value of the losses, with its rough size and the constraints that it needs."""

    value: cp.Expression
    size: float
    constraints: list[cp.Constraint]


def minimizer(model: CvxpyModel, paradigm: Paradigm) -> Array | None:
    """The x that minimises the convex form of the joint problem, if it has one."""
    p = _root(paradigm)
    inverse = _inverse(paradigm)
    if p == 1:
        return model.fit(np.ones(model.count), None)
    if (p is None and inverse is None) or not model.has_square_losses:
        return None
    units = np.where(model.sizes_at_zero > 0, model.sizes_at_zero, 1.0)[: model.count]
    with model.unknowns.borrowed():
        roots = [model.root(index, np.sqrt(unit)) for index, unit in enumerate(units)]
        form = _inverse_form(roots, units, *inverse) if inverse else _root_form(roots, units, p or 1.0)
        objective = cp.Minimize((form.value + model.regularizer) / form.size)
        try:
            return model.solve(cp.Problem(objective, model.constraints + form.constraints))
        except UpcvxError:  # rounds reach the same optimum, or raise the error that is due
            return model.fit(equal_coefficients((model.count,)), None)


def is_exact(paradigm: Paradigm, losses: Array) -> bool:
    """Whether the convex form is the problem itself: for `Unified`, if the relaxed sum is tight."""
    inverse = _inverse(paradigm)
    if inverse is None:
        return True
    lam, q = inverse
    with np.errstate(all="ignore"):
        free_weights = (losses / abs(lam * q)) ** (1 / (q - 1))  # Lemma 2
    return bool(free_weights.sum() >= TIGHT_SUM)


def _root(paradigm: Paradigm) -> float | None:
    """p, if the value is ``sum(losses**p)`` with p >= 1/2."""
    if paradigm.has_weight_variable or paradigm.decay is None or paradigm.decay > 0.5:
        return None
    return 1 - paradigm.decay


def _inverse(paradigm: Paradigm) -> tuple[float, float] | None:
    """lam and q, if the penalty is ``lam * a**q`` with q <= -1."""
    if paradigm.power is None:
        return None
    curvature, q = paradigm.power
    return (curvature / (q * (q - 1)), q) if q <= -1 else None


def _root_form(roots: list[cp.Expression], units: Array, p: float) -> ConvexForm:
    norms = cp.hstack([cp.norm2(root) for root in roots])
    powers = norms if p == 0.5 else cp.power(norms, 2 * p, approx=False)
    sizes = units**p
    return ConvexForm(value=sizes @ powers, size=sizes.sum(), constraints=[])


def _inverse_form(roots: list[cp.Expression], units: Array, lam: float, q: float) -> ConvexForm:
    n = len(units)
    s = cp.Variable(n, nonneg=True)
    weighted = sum(units[i] / n * cp.quad_over_lin(root, s[i]) for i, root in enumerate(roots))
    powers = s if q == -1 else cp.power(s, -q, approx=False)
    return ConvexForm(
        value=weighted + lam * n**-q * cp.sum(powers),
        size=units.mean() + lam * n ** (1 - q),
        constraints=[cp.sum(cp.inv_pos(s)) <= n],
    )
