"""A second, plain way from a problem to its canonical form.

It shares no code with the lowering, on purpose: a slip in either makes their answers differ.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical import functions
from upcvx.canonical.coupled import Coupled, Limit
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.canonical.rows import Rows
from upcvx.paradigms import Paradigm
from upcvx.penalties.power import Power
from upcvx.problem import parts
from upcvx.problem.builder import WeightProblem
from upcvx.verification import as_written


def restated(problem: WeightProblem, lowered: Form) -> Form:
    """The form of ``problem``. Only the CVXPY parts, which the user wrote, are taken from ``lowered``.

    Raises `InputError`, with the reason, where there is no such form.
    """
    objective = _objective(problem)
    lower, upper = as_written.bounds_of(problem)
    if objective.strength:
        start, end = objective.penalty.interval
        scales = np.exp(objective.log_w[:, 0])
        present = as_written.present_items(problem)
        lower = np.where(present, np.maximum(lower, start * scales), 0.0)
        upper = np.minimum(upper, end * scales)
    for part in problem.parts:
        if isinstance(part, parts.Divergence):
            upper = np.where(as_written.base_of(problem, part) > 0, upper, 0.0)
        elif isinstance(part, parts.Cost) and getattr(part.term, "tilt", None) is not None:
            tilt = part.strength * problem.total * part.term.tilt
            objective = replace(objective, costs=objective.costs + tilt[:, None])
    domain = Domain(lower=lower[:, None], upper=upper[:, None], total=problem.total)
    return Form(objective, domain, _rows(problem), _coupled(problem, lowered.coupled))


def _objective(problem: WeightProblem) -> Objective:
    paradigm = problem.paradigm
    present = as_written.present_items(problem)
    losses = np.where(present, problem.losses, np.inf)
    if paradigm.decay == np.inf:
        return Objective(costs=losses[:, None], strength=0.0, penalty=Power(2.0))
    if paradigm.decay is not None and not losses.all():
        raise InputError("under constraints the formula needs positive losses")
    if paradigm.decay is not None and paradigm.has_weight_variable:
        return _decay_objective(losses, gamma=paradigm.parameters["gamma"])
    penalised = paradigm.as_unified(losses)
    strength, penalty = penalised.strength_and_penalty
    if not strength and problem.total is None:  # a linear penalty is a cost; on the simplex, a constant
        losses = losses + _linear_slope(penalised)
    log_prior = None
    if not paradigm.is_penalised and problem.total != 1:  # a total multiplies its weights
        log_prior = np.full((len(losses), 1), np.log(problem.total or 1.0))
    if problem.prior_weights is not None:
        prior = np.where(present, problem.prior_weights, 0.0)
        log_prior = np.log(np.where(present, present.sum() * prior / prior.sum(), 1.0))[:, None]
    return Objective(costs=losses[:, None], strength=strength, penalty=penalty, log_prior=log_prior)


def _linear_slope(paradigm: Paradigm) -> float:
    at_zero, at_one = (paradigm.penalty(cp.Constant([weight])).value for weight in (0.0, 1.0))
    return float(at_one - at_zero)


def _decay_objective(losses: Array, gamma: float) -> Objective:
    """``sum(f * b**gamma)``, as the smallest loss times ``sum(w * (b / w)**gamma)``."""
    present = losses < np.inf
    log_scales = np.log(losses / losses.min()) / (1 - gamma)
    return Objective(
        costs=np.where(present, 0.0, np.inf)[:, None],
        strength=gamma * (gamma - 1) * losses.min(),
        penalty=Power(gamma),
        log_prior=np.where(present, log_scales, 0.0)[:, None],
    )


def _rows(problem: WeightProblem) -> Rows:
    matrices = [sp.csr_array((0, problem.items.count))]
    limits = [np.zeros(0)]
    equal = [np.zeros(0, dtype=bool)]
    for part in problem.parts:
        if not isinstance(part, parts.Rows):
            continue
        given = part.matrix
        sizes = as_written.row_sizes(given)
        matrix = sp.csr_array(sp.diags_array(1 / sizes) @ given)
        is_equation = part.at_least == part.at_most
        has_cap = part.at_most < np.inf
        has_floor = (part.at_least > -np.inf) & ~is_equation
        matrices += [matrix[has_cap], -matrix[has_floor]]
        limits += [(part.at_most / sizes)[has_cap], -(part.at_least / sizes)[has_floor]]
        equal += [is_equation[has_cap], is_equation[has_floor]]
    stacked = sp.vstack(matrices, format="csr")
    is_sparse = any(sp.issparse(part.scaled) for part in problem.parts if isinstance(part, parts.Rows))
    return Rows(
        matrix=stacked if is_sparse else stacked.toarray(),
        equal=np.concatenate(equal),
        limits=np.concatenate(limits)[:, None],
    )


def _coupled(problem: WeightProblem, lowered: Coupled | None) -> Coupled | None:
    named = [part for part in problem.parts if isinstance(part, parts.NamedLimit)]
    limits = tuple(_limit(problem, part) for part in named if part.level < np.inf)
    if len(limits) > len(lowered.limits if lowered else ()):
        raise InputError("a limit leaves only one point, which the constraints check")
    if lowered is None:
        return None
    costs = [part for part in problem.parts if isinstance(part, parts.Cost) and np.any(part.strength)]
    return Coupled(penalties=tuple(map(_penalty, costs)), limits=limits, typed=lowered.typed)


def _penalty(cost: parts.Cost) -> functions.Function:
    term = cost.term
    if isinstance(term, parts.LeastSquares):
        return functions.least_squares(term.matrix, term.target, cost.strength)
    if isinstance(term, parts.Quadratic):
        return functions.quadratic(term.matrix, cost.strength)
    count = len(term.previous)  # the sales that follow add a constant
    return functions.distance(
        term.previous, cost.strength[:count] if np.ndim(cost.strength) else cost.strength
    )


def _limit(problem: WeightProblem, part: parts.NamedLimit) -> Limit:
    level = float(part.level)
    if isinstance(part, parts.Turnover):
        return Limit(functions.distance(part.distance.previous), level - part.distance.sold.sum())
    if isinstance(part, parts.Divergence):
        divergence = functions.relative_entropy if part.kind == "kl" else functions.chi_square
        return Limit(divergence(as_written.base_of(problem, part)), level)
    squares = functions.least_squares(None, np.zeros(problem.items.count))
    return Limit(squares, (problem.total or 1.0) ** 2 / level)
