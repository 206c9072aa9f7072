"""A program as a CVXPY problem, for any solver that CVXPY has."""

from collections.abc import Mapping
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.functions import Function, Itemwise, Mixed, Quadratic, Square, tilt_of
from upcvx.penalties.power import Power
from upcvx.solvers.conic import running
from upcvx.solvers.coupled.cones import Cone
from upcvx.solvers.coupled.program import Point, Program, Raw

WITHOUT_POWER_CONES = ("ECOS", "ECOS_BB", "CPLEX", "GUROBI", "CVXOPT", "SCIP", "XPRESS", "NAG", "QOCO")


@dataclass(frozen=True, eq=False)
class Model:
    """A CVXPY problem in variables near 1, with the handles that reading its solution needs."""

    problem: cp.Problem
    x: cp.Expression
    priced: list[tuple[Array, cp.Constraint]]  # constraints, each with the rows that it states
    link: cp.Constraint | None  # whose multipliers are the cones' duals
    exponents: list[float]  # of the powers in the objective, as the cones hold them
    shift: float  # what was added to every weight's cost

    @classmethod
    def of(cls, program: Program, solver: str | None = None) -> "Model":
        """With exact power cones if ``solver`` has them."""
        n, typical = program.items, program.typical
        scaled = weights = cp.Variable(n, nonneg=True, name="scaled_weights")
        if program.width > n:
            scaled = cp.hstack([weights, cp.Variable(program.width - n)])
        writer = _Writer(weights, typical, exact=str(solver).upper() not in WITHOUT_POWER_CONES)
        shift = _cancelling_cost(program)
        costs = program.costs + shift * (np.arange(program.width) < n)
        objective = costs @ scaled + writer.function(program.objective)
        exponents = list(writer.exponents)
        if program.curvature is not None:
            objective += writer.quadratic(program.curvature, scaled)

        limits = program.limits / typical
        is_linear = np.ones(len(limits), dtype=bool)
        priced = []
        for row, curve in program.curves:
            is_linear[row] = False
            rows = np.array([row])
            priced.append((rows, program.rows[rows] @ scaled + writer.function(curve) <= limits[rows]))
        if len(rows := np.flatnonzero(program.equal)):
            priced.append((rows, program.rows[rows] @ scaled == limits[rows]))
        if len(rows := np.flatnonzero(is_linear & ~program.equal)):
            priced.append((rows, program.rows[rows] @ scaled <= limits[rows]))
        constraints = [constraint for _, constraint in priced]
        lower, upper = program.plain_bounds()
        if len(floored := np.flatnonzero(lower > 0)):
            constraints.append(weights[floored] >= lower[floored] / typical)
        if len(capped := np.flatnonzero(upper < np.inf)):
            constraints.append(weights[capped] <= upper[capped] / typical)
        link = None
        if (cones := program.cones) is not None:
            entries = cp.Variable(len(cones.offset))
            link = entries == cones.matrix @ scaled + cones.offset / typical
            constraints.append(link)
            for cone, start in zip(cones.cones, cones.starts, strict=True):
                constraints.append(_membership(cone, entries[start : start + cone.size]))
        return cls(
            problem=cp.Problem(cp.Minimize(objective), constraints),
            x=typical * scaled,
            priced=priced,
            link=link,
            exponents=exponents,
            shift=shift,
        )


def _cancelling_cost(program: Program) -> float:
    """Near q = 0 a power is mostly a constant, which loosens a solver's relative gap. This cancels it."""
    if program.total is None or not program.is_strictly_convex:
        return 0.0
    own = program.objective.terms[0]
    if (
        not isinstance(own, Itemwise)
        or not isinstance(own.penalty, Power)
        or not 0 < abs(own.penalty.q) <= 0.5
    ):
        return 0.0
    return -own.value(np.full(program.items, program.typical)) / program.total


class _Writer:
    """Writes functions of ``typical * weights`` as CVXPY expressions, divided by ``typical``."""

    def __init__(self, weights: cp.Variable, typical: float, exact: bool) -> None:
        self.weights = weights
        self.typical = typical
        self.exact = exact
        self.exponents: list[float] = []

    def function(self, function: Function) -> cp.Expression:
        pieces = [
            self.quadratic(term, self.weights) if isinstance(term, Quadratic) else self._smooth(term)
            for term in function.terms
        ]
        pieces += [
            cp.sum(cp.multiply(kink.scales, cp.abs(self.weights - kink.centre / self.typical)))
            for kink in function.kinks
        ]
        return sum(pieces, cp.Constant(0.0))

    def quadratic(self, term: Quadratic, variables: cp.Expression) -> cp.Expression:
        return cp.quad_form(variables, term.matrix * (term.scale * self.typical), assume_PSD=True)

    def _smooth(self, term: Itemwise | Mixed) -> cp.Expression:
        if isinstance(term, Mixed):
            levels = (term.matrix * self.typical) @ self.weights + term.offsets
        elif isinstance(term.penalty, Square):
            squares = cp.square(self.weights)
            self.exponents.append(2.0)
            zero = np.zeros(self.weights.size)
            value = term.diagonal(zero) * (self.typical / 2) @ squares + term.gradient(zero) @ self.weights
            return value + term.value(zero) / self.typical
        elif np.all(term.gains == 1 / self.typical) and not np.any(term.offsets):
            levels = self.weights
        else:
            levels = cp.multiply(term.gains * self.typical, self.weights) + term.offsets
        scales = np.broadcast_to(term.scales / self.typical, levels.shape)
        penalty = term.penalty
        if not isinstance(penalty, Power):
            return scales @ penalty.expression(levels)
        if self.exact or penalty.q in (0, 1):
            self.exponents.append(penalty.q)
            return scales @ penalty.expression(levels)
        rounded = cp.power(levels, penalty.q)
        self.exponents.append(float(rounded.p_used))
        return scales @ (rounded / (penalty.q * (penalty.q - 1)) + tilt_of(penalty) * levels)


def _membership(cone: Cone, entries: cp.Expression) -> cp.Constraint:
    if cone.kind == "second order":
        return cp.SOC(entries[0], entries[1:])
    if cone.kind == "exponential":
        return cp.ExpCone(*entries)
    if cone.kind == "power" and cone.size == 3:
        return cp.PowCone3D(*entries, cone.exponents[0])
    if cone.kind == "power":
        return cp.PowConeND(entries[:-1], entries[-1], np.array(cone.exponents))
    return cp.reshape(cone.unpacking @ entries, (cone.order, cone.order), order="C") >> 0


def solve(program: Program, solver: str, options: Mapping[str, object], watch: Watch) -> Raw:
    with running.exclusive():
        try:
            model = Model.of(program, solver)
        except (ValueError, ZeroDivisionError):  # CVXPY has no fraction for an exponent, or data overflow
            return Raw("unsupported")
        exponent = model.exponents[0] if program.is_strictly_convex and model.exponents else None
        if not model.problem.is_dcp():
            return Raw("unsupported", exponent)
        watch.check()
        status = running.run(model.problem, solver, options, watch.remaining)
        if status not in running.SOLVED:
            return Raw(status, exponent)
        multipliers = np.zeros(len(program.limits))
        for rows, constraint in model.priced:
            if constraint.dual_value is not None:  # a solver of integer programs gives none
                multipliers[rows] = constraint.dual_value
        multipliers[:1] += model.shift
        duals = np.zeros(0) if model.link is None else model.link.dual_value
        return Raw(status, exponent, Point(model.x.value, multipliers), duals)
