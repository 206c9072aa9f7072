"""The worst case of a CVXPY model as one conic problem, by the dual of its weight problem.

With the weights a among its unknowns v, a weight problem is to minimise ``v'Pv/2 + c'v - t'a`` with
``b - Av`` in a cone. By duality its negative is the least ``w'Pw/2 + b'z`` with z in the dual cone, where
``Pw + A'z + c`` is t in the places of a, and 0 elsewhere. The multipliers of ``losses <= t`` are the weights.

``cvxpy.suppfunc`` does the same, but makes one constraint for each cone, and a cone of each quadratic.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.cvxpy_internals import ConeDims, cone_data
from upcvx.base.errors import UpcvxError
from upcvx.base.inputs import EPS, Array, number
from upcvx.learning.alternation import equal_coefficients
from upcvx.learning.convex.model import CvxpyModel
from upcvx.learning.convex.rescaled import QUICK
from upcvx.learning.convex.terms import Residuals
from upcvx.learning.learner import Learner, Settings, Start
from upcvx.learning.point import Layout
from upcvx.learning.result import JointResult
from upcvx.learning.rounds import INEXACT
from upcvx.learning.weighing import weight_problem
from upcvx.learning.worst_case import Adversary
from upcvx.problem.builder import WeightProblem

CLOSED = 1e-6  # a relative gap that conic fits cannot close further, where losses have kinks
RESOLUTION = 1e-4  # of the terms at x = 0; in smaller losses the noise of a quick fit is over NOISY_GAP


def against_the_worst(model: CvxpyModel, learner: Learner, settings: Settings) -> JointResult[Any]:
    """One round checks the conic answer by its gap, and further rounds improve on it if they have to."""
    if model.solver is None:  # with direct fits, rounds are a quicker fallback than other solvers
        model.routes = [QUICK] if model.is_least_squares else [QUICK, *model.routes]
    # Affine losses have a best fit only at weights that balance exactly, and rounding leaves none that do.
    # Such fits stay near x. The problem is convex, so a gap that closes there leaves nothing to gain beyond.
    fit = partial(model.fit, stays_near=not all(block.is_nonneg() for block in model.blocks))
    least_size = (EPS if isinstance(model.losses, Residuals) else RESOLUTION) * model.sizes_at_zero.max()
    adversary = Adversary(**vars(replace(learner, fit=fit)), least_size=least_size)
    settings["tol"] = max(number(settings["tol"], "tol"), INEXACT if model.is_least_squares else CLOSED)
    return adversary.best_of([_conic_start(model, learner)], None, **settings)


def _conic_start(model: CvxpyModel, learner: Learner) -> Start:
    """x and its weights, to a solver's accuracy; or else equal weights."""
    equal = equal_coefficients((model.count,))
    unit = model.size(equal, model.fit(equal, None) if model.is_least_squares else None)
    costs = np.full(model.count, unit)  # without any, a barrier on the orthant would have no minimum
    inner = weight_problem(
        learner.paradigm, costs, Layout(model.items), learner.weight_model, keeps_losses=True
    )
    with model.unknowns.borrowed():
        order, losses = model.losses.over(unit)
        t, value, constraints = _dual(inner, order, unit)
        balance = losses <= (t - 1 if inner.total is None else t)  # under a total, equal costs cancel
        try:
            x, multipliers = model.solve(model.problem(value, 1 / unit, [balance, *constraints]))
        except UpcvxError:  # rounds reach the same optimum, or raise the error that is due
            return Start(coefficients=equal)
    return Start(x, np.ravel(multipliers[balance.id])[np.argsort(order)])


def _dual(
    problem: WeightProblem, order: Array, unit: float
) -> tuple[cp.Expression, cp.Expression, list[cp.Constraint]]:
    """t in that ``order`` and the dual objective, both over ``unit``; and the dual constraints."""
    inner, weights = problem.to_cvxpy()
    marker = cp.Variable()
    if not inner.objective.expr.is_zero():  # it is scaled, and the cost of a marker shows by how much
        inner, weights = problem.penalize(lambda _: marker).to_cvxpy()
    n = weights.size
    a = cp.Variable(n)
    data, columns = cone_data(cp.Problem(inner.objective, [weights == a, *inner.constraints]), True)
    marked = [columns[marker.id]] if marker.id in columns else []
    scale = unit * data["c"][marked].prod()
    rows, limits, dims = sp.csr_array(data["A"]), data["b"], data["dims"]

    # The rows weights == a only show which unknown each weight is a multiple of.
    own = columns[a.id] + np.arange(n)
    ties = sp.find(rows[:, own].T)[1]
    _, places, gains = sp.find(rows[ties[order]].maximum(0))
    others = np.delete(np.arange(rows.shape[1]), [*places, *marked, *own])
    # The rows a >= 0 need no multipliers: they are what makes an inequality of losses <= t.
    is_floor = (np.diff(rows.indptr) == 1) & (rows[:, places].sum(axis=1) < 0) & (limits == 0)
    is_floor[: dims.zero] = is_floor[dims.zero + dims.nonneg :] = False
    kept = np.setdiff1d(np.flatnonzero(~is_floor), ties)

    # z holds w too, at its end: each further node of an expression costs CVXPY a millisecond.
    quadratic = data.get("P", sp.csc_array((rows.shape[1],) * 2)) / scale
    curved = np.flatnonzero(quadratic.diagonal())
    z = cp.Variable(len(kept) + len(curved))
    slopes = sp.hstack([rows[kept].T, quadratic[:, curved]], format="csr")
    costs = data["c"] / scale
    value = np.pad(limits[kept], (0, len(curved))) @ z
    if len(curved):
        value += cp.quad_form(z[len(kept) :], quadratic[curved][:, curved] / 2, assume_PSD=True)
    constraints = list(_dual_cones(z, dims, dims.zero - n, dims.nonneg - is_floor.sum()))
    if len(others):
        constraints.append(slopes[others] @ z == -costs[others])
    return (slopes[places] / gains[:, None]) @ z + costs[places] / gains, value, constraints


def _dual_cones(z: cp.Variable, dims: ConeDims, start: int, nonneg: int) -> Iterator[cp.Constraint]:
    """The constraints on the multipliers of Clarabel's rows, of which those before ``start`` are free."""

    def take(size: int, cones: int = 1) -> Array:
        """The places of the next cones, each in a column."""
        nonlocal start
        start += size * cones
        return np.arange(start - size * cones, start).reshape(cones, size).T

    if nonneg:
        yield z[take(nonneg).ravel()] >= 0
    for size, run in groupby(dims.soc):
        places = take(size, len(list(run)))
        yield cp.SOC(z[places[0]], z[places[1:]])
    for order in dims.psd:  # a triangle, times the root of 2 off the diagonal
        places = np.zeros((order, order), dtype=int)
        places[np.tril_indices(order)] = take(order * (order + 1) // 2).ravel()
        yield cp.multiply(np.where(np.eye(order), 2**0.5, 1), z[np.maximum(places, places.T)]) >> 0
    if dims.exp:
        u, v, w = (z[places] for places in take(3, dims.exp))
        yield cp.ExpCone(u - v, -u, w)
    if dims.p3d:
        u, v, w = (z[places] for places in take(3, len(dims.p3d)))
        exponents = np.array(dims.p3d)
        yield cp.PowCone3D(u / exponents, v / (1 - exponents), w, exponents)
    for exponents in map(np.array, dims.pnd):
        places = take(len(exponents) + 1).ravel()
        yield cp.PowConeND(z[places[:-1]] / exponents, z[places[-1]], exponents)
