"""A start for the dual ascent from a primal-dual interior-point method.

With more rows than items, or a penalty far weaker than the costs, the dual has so many kinks that
Newton's method meets them one at a time. This method passes them all by, in a system of one unknown
for each item.
"""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.separable import Levels

MAX_ITEMS = 1000  # a step takes the cube of this
MAX_STEPS = 60
ACCURACY = 1e-11  # of the complementarity: active and slack rows then differ by orders of magnitude
TO_THE_BOUNDARY = 0.995
RIDGE = 1e-13  # lets dependent equations through


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise ``objective`` with ``inequalities @ a <= limits`` and ``equations @ a = targets``."""

    objective: Objective
    has_total: bool
    inequalities: Array  # the rows, then the floors, then the caps
    limits: Array
    equations: Array  # the rows, then the total
    targets: Array

    def gradient(self, weights: Array) -> Array:
        objective = self.objective
        levels = Levels(weights, objective.log_prior)
        pivot = levels.at(weights.argmax(axis=0)) if self.has_total else None
        return objective.costs + objective.penalty.marginals(levels, objective.strength, pivot)[0]


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point, or a step from one."""

    weights: Array
    slacks: Array
    prices: Array  # of the inequalities
    equation_prices: Array

    def plus(self, step: "Iterate", share: float) -> "Iterate":
        return Iterate(**{name: value + share * getattr(step, name) for name, value in vars(self).items()})

    def longest_share(self, step: "Iterate") -> float:
        """How much of ``step`` keeps the slacks and the prices positive, up to all of it."""
        return 1 / max(1.0, -(step.slacks / self.slacks).min(), -(step.prices / self.prices).min())

    @property
    def complementarity(self) -> float:
        return float(np.vdot(self.slacks, self.prices)) / len(self.slacks)


def interior_multipliers(form: Form, watch: Watch) -> Array:
    """Near-optimal multipliers of a single problem's rows, exactly 0 on those that look slack."""
    program, weights = _program(form)
    mass = weights.sum()
    unit = (abs(program.gradient(weights)) + weights / program.objective.sensitivities(weights)).mean()
    slacks = program.limits - program.inequalities @ weights
    row_count = np.count_nonzero(~form.rows.equal)
    slacks[:row_count] = np.maximum(slacks[:row_count], mass / len(weights))
    point = Iterate(
        weights=weights,
        slacks=slacks,
        prices=unit * (mass / len(weights)) / slacks,
        equation_prices=np.zeros_like(program.targets),
    )
    previous = point
    with contextlib.suppress(np.linalg.LinAlgError):  # the last point is still a start
        for count in range(1, MAX_STEPS + 1):
            residual = point.complementarity / (unit * mass)
            watch.step("interior point", count, residual)
            following = _advance(program, point)
            if not np.isfinite(following.prices).all():
                break
            previous = point
            point = following
            if residual < ACCURACY:
                break
    # An active row's slack falls faster than its price, in any units.
    is_active = point.slacks / previous.slacks < point.prices / previous.prices
    multipliers = np.zeros_like(form.rows.limits)
    multipliers[~form.rows.equal] = np.where(is_active, point.prices, 0.0)[:row_count]
    multipliers[form.rows.equal] = point.equation_prices[: np.count_nonzero(form.rows.equal)]
    return multipliers


def _program(form: Form) -> tuple[Program, Array]:
    """The program on the items that can move, and weights strictly within their bounds."""
    domain = form.domain
    movable = np.flatnonzero(domain.lower < domain.upper)
    fixed = domain.lower.copy()
    fixed[movable] = 0.0
    matrix = form.rows.take_items(movable, form.rows.limits).as_array()
    limits = form.rows.limits - form.rows.times(fixed)
    equal = form.rows.equal
    lower = domain.lower[movable]
    upper = domain.upper[movable]
    capped = upper[:, 0] < (domain.total or np.inf)
    identity = np.eye(len(movable))
    objective = form.objective.take_items(movable)
    equations = matrix[equal]
    targets = limits[equal]
    if domain.total is not None:
        objective = replace(objective, costs=objective.centred_costs)
        equations = np.vstack([equations, np.ones(len(movable))])
        targets = np.vstack([targets, [domain.total - fixed.sum()]])
    program = Program(
        objective=objective,
        has_total=domain.has_total,
        inequalities=np.vstack([matrix[~equal], -identity, identity[capped]]),
        limits=np.vstack([limits[~equal], -lower, upper[capped]]),
        equations=equations,
        targets=targets,
    )
    return program, lower + np.minimum((upper - lower) / 2, (domain.total or 1.0) / len(movable))


def _advance(program: Program, point: Iterate) -> Iterate:
    """One step of Mehrotra's predictor-corrector method."""
    inequalities = program.inequalities
    equations = program.equations
    items = len(point.weights)
    ratios = point.prices / point.slacks
    scaled = inequalities * np.sqrt(ratios)
    hessian = scaled.T @ scaled + np.diagflat(1 / program.objective.sensitivities(point.weights))
    ridge = np.diagflat(RIDGE * (equations * equations) @ (1 / hessian.diagonal()))
    matrix = np.block([[hessian, equations.T], [equations, -ridge]])
    gradient = program.gradient(point.weights) + equations.T @ point.equation_prices
    excess = inequalities @ point.weights + point.slacks - program.limits
    missing = program.targets - equations @ point.weights

    def step_towards(products: Array | float) -> Iterate:
        """The Newton step after which each slack times its price is ``products``."""
        pull = products / point.slacks + ratios * excess
        solution = np.linalg.solve(matrix, np.vstack([-gradient - inequalities.T @ pull, missing]))
        change = inequalities @ solution[:items]
        return Iterate(
            weights=solution[:items],
            slacks=-excess - change,
            prices=pull + ratios * change - point.prices,
            equation_prices=solution[items:],
        )

    predictor = step_towards(0.0)
    reachable = point.plus(predictor, point.longest_share(predictor)).complementarity
    target = reachable * (reachable / point.complementarity) ** 2
    corrector = step_towards(target - predictor.slacks * predictor.prices)
    return point.plus(corrector, TO_THE_BOUNDARY * point.longest_share(corrector))
