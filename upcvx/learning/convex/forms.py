"""The two families whose joint problem in x and the weights is convex, for losses that are squares.

`RootLoss` with p >= 1/2 is a sum of powers of norms. `Unified` with q <= -1 is convex in x and
``s = 1 / (n * a)``, once ``sum(a) = 1`` is relaxed to ``sum(a) <= 1``.
"""

from typing import TypeAlias

import cvxpy as cp
import numpy as np

from upcvx.base.errors import UpcvxError
from upcvx.base.exact import as_typed
from upcvx.base.inputs import Array
from upcvx.learning.alternation import equal_coefficients
from upcvx.learning.convex.model import CvxpyModel
from upcvx.learning.convex.terms import Squares
from upcvx.paradigms import Paradigm

Groups: TypeAlias = list[tuple[Array, cp.Expression]]  # as `Squares.by_length` gives them
ConvexForm: TypeAlias = tuple[cp.Expression, float, list[cp.Constraint]]  # a value, its size, its constraints

# A relaxed sum of weights this near 1 changes the value in its ninth digit, which a conic fit may miss too.
TIGHT_SUM = 1 - 3e-5


def minimizer(model: CvxpyModel, paradigm: Paradigm) -> Array | None:
    """The x that minimises the convex form of the joint problem, if it has one."""
    p = _root(paradigm)
    inverse = _inverse(paradigm)
    if p == 1:
        return model.fit(np.ones(model.count), None)
    if (p is None and inverse is None) or not isinstance(model.losses, Squares):
        return None
    sizes = model.sizes_at_zero[: model.count]
    units = sizes + (np.median(sizes) or sizes.max() or 1.0)  # one sample's loss may be near 0 by chance
    with model.unknowns.borrowed():
        groups = list(model.losses.by_length(units))
        value, size, constraints = (
            _inverse_form(groups, units, *inverse) if inverse else _root_form(groups, units, p or 1.0)
        )
        try:
            return model.solve(model.problem(value / size, 1 / size, constraints))[0]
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


def _root_form(groups: Groups, units: Array, p: float) -> ConvexForm:
    sizes = units**p
    value = cp.Constant(0.0)
    for items, roots in groups:
        norms = cp.abs(roots) if roots.ndim == 1 else cp.norm2(roots, axis=1)
        value += sizes[items] @ (norms if p == 0.5 else as_typed(norms ** (2 * p)))
    return value, sizes.sum(), []


def _inverse_form(groups: Groups, units: Array, lam: float, q: float) -> ConvexForm:
    n = len(units)
    s = cp.Variable(n)
    ratios = cp.Variable(n)  # each loss, in its unit, over s
    constraints = [cp.sum(cp.inv_pos(s)) <= n]
    for items, typed in groups:
        roots = typed if typed.is_affine() else cp.Variable(typed.shape)
        if roots is not typed:
            constraints.append(typed <= roots)
        legs = cp.vstack([2 * roots.T, ratios[items] - s[items]])
        constraints.append(cp.SOC(ratios[items] + s[items], legs))
    powers = s if q == -1 else cp.power(s, -q, approx=False)
    value = units / n @ ratios + lam * n**-q * cp.sum(powers)
    return value, units.mean() + lam * n ** (1 - q), constraints
