"""A program as a CVXPY problem, for any solver that CVXPY has."""

from collections.abc import Mapping

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.penalties.power import Power
from upcvx.penalties.terms import SQUARE
from upcvx.solvers.conic import running
from upcvx.solvers.conic.entries import compressed
from upcvx.solvers.conic.scaled import Raw, Scaled
from upcvx.solvers.conic.threads import interruptibly
from upcvx.solvers.cvxpy_lock import exclusive
from upcvx.solvers.program.own import Centred
from upcvx.solvers.program.program import OBJECTIVE, Curve

WITHOUT_POWER_CONES = ("ECOS", "ECOS_BB", "CPLEX", "GUROBI", "CVXOPT", "SCIP", "XPRESS", "NAG", "QOCO")


class Model:
    """A CVXPY problem in variables near 1, with exact power cones if ``solver`` has them."""

    def __init__(self, scaled: Scaled, solver: str | None = None) -> None:
        self.scaled = scaled
        program = scaled.program
        items, width, count = program.items, len(scaled.kept), len(scaled.offsets)
        self.exact = str(solver).upper() not in WITHOUT_POWER_CONES
        self.exponents: list[float] = []  # of the powers, as the cones hold them
        self.constraints: list[cp.Constraint] = []
        self.y = cp.Variable(items, nonneg=True, name="scaled_weights")
        self.weights = cp.multiply(scaled.units[:items], self.y)
        if width > items:
            self.y = cp.hstack([self.y, cp.Variable(width - items)])
        self.shift = _cancelling_cost(scaled)
        costs = scaled.costs.copy()
        costs[:items] += self.shift * scaled.units[:items]
        objective = costs @ self.y
        owned = []
        for curve in scaled.curves:
            scales, values = self._values(curve)
            if curve.owners is None:
                objective += scales @ values
            else:
                places = curve.owners[: len(scales)], np.arange(len(scales))
                owned.append((sp.csr_array((scales, places), shape=(count, len(scales))), values))
        for form in scaled.forms:
            value = cp.quad_form(self.y[form.at] - form.centre, form.matrix, assume_PSD=True)
            if form.owner == OBJECTIVE:
                objective += value
            else:
                owned.append(
                    (sp.csr_array(([1.0], ([form.owner], [0])), shape=(count, 1)), cp.hstack([value]))
                )
        self._add_rows(owned)
        floors = np.flatnonzero(scaled.lower > np.where(np.arange(width) < items, 0.0, -np.inf))
        if len(floors):
            self.constraints.append(self.y[floors] >= scaled.lower[floors])
        if len(caps := np.flatnonzero(scaled.upper < np.inf)):
            self.constraints.append(self.y[caps] <= scaled.upper[caps])
        self.problem = cp.Problem(cp.Minimize(objective), self.constraints)

    def _add_rows(self, owned: list[tuple[sp.csr_array, cp.Expression]]) -> None:
        scaled = self.scaled
        matrix = compressed(scaled.entries, (len(scaled.offsets), len(scaled.kept))).tocsr()
        self.priced: list[tuple[Array | slice, cp.Constraint]] = []

        def level(rows: Array | slice) -> cp.Expression:
            return matrix[rows] @ self.y + scaled.offsets[rows]

        if len(rows := np.flatnonzero(scaled.is_equation)):
            self.priced.append((rows, level(rows) == 0))
        if len(rows := np.flatnonzero(scaled.is_limit)):
            self.priced.append(
                (rows, sum((scales[rows] @ values for scales, values in owned), level(rows)) <= 0)
            )
        for cone in scaled.program.cones:
            triangle = cp.Variable(cone.rows.stop - cone.rows.start)
            self.priced.append((cone.rows, level(cone.rows) == triangle))
            self.constraints.append(cp.reshape(cone.unpacking @ triangle, (cone.order,) * 2, order="C") >> 0)
        self.constraints += [constraint for _, constraint in self.priced]

    def _values(self, curve: Curve) -> tuple[Array, cp.Expression]:
        """Scales and values whose products add up to the curve's entries."""
        is_whole = np.array_equal(np.asarray(curve.at), np.arange(self.y.size))
        levels = self.y if is_whole else self.y[curve.at]
        if np.any(curve.gains != 1) or np.any(curve.offsets):
            levels = cp.multiply(curve.gains, levels) + curve.offsets
        has_one_owner = curve.owners is not None and not np.ptp(curve.owners)
        if curve.penalty == SQUARE and curve.divisors is None and has_one_owner:  # one cone in place of many
            return np.full(1, 0.5), cp.hstack([cp.sum_squares(cp.multiply(np.sqrt(curve.scales), levels))])
        return curve.scales, self._penalty(curve, levels)

    def _penalty(self, curve: Curve, levels: cp.Expression) -> cp.Expression:
        penalty = curve.penalty
        if not isinstance(penalty, Power):
            return penalty.expression(levels)
        q = penalty.q
        if curve.divisors is not None:
            return self._perspective(q, levels, self.y[curve.divisors])
        if self.exact or q in (0, 1):
            self.exponents.append(q)
            return penalty.expression(levels)
        rounded = cp.power(levels, q)
        self.exponents.append(float(rounded.p_used))
        return rounded / (q * (q - 1)) + (penalty.tilt * levels if isinstance(penalty, Centred) else 0.0)

    def _perspective(self, q: float, levels: cp.Expression, t: cp.Expression) -> cp.Expression:
        if q in (0, 1):
            return cp.rel_entr(levels, t) if q else cp.rel_entr(t, levels)
        powers = cp.Variable(levels.size)  # t * (levels / t)**q, or beyond it on the convex side
        if q == 2:
            cone = cp.SOC(powers + t, cp.vstack([2 * levels, powers - t]), axis=0)
        elif q > 1:
            cone = cp.PowCone3D(powers, t, levels, 1 / q)
        else:
            cone = (
                cp.PowCone3D(levels, t, powers, q) if q > 0 else cp.PowCone3D(powers, levels, t, 1 / (1 - q))
            )
        self.constraints.append(cone)
        return powers / (q * (q - 1))

    def raw(self, status: str, exponent: float | None) -> Raw:
        scaled = self.scaled
        duals = np.zeros(len(scaled.offsets))
        for rows, constraint in self.priced:
            if constraint.dual_value is not None:  # a solver of integer programs gives none
                duals[rows] = constraint.dual_value
        duals[:1] += self.shift / scaled.factors[:1]
        return scaled.raw(status, self.y.value, duals, exponent)


def _cancelling_cost(scaled: Scaled) -> float:
    """Near q = 0 a power is mostly a constant, which loosens a solver's relative gap. This cancels it."""
    total, own = scaled.program.total, scaled.program.own_curve
    if (
        total is None
        or own is None
        or not isinstance(own.penalty, Power)
        or not 0 < abs(own.penalty.q) <= 0.5
    ):
        return 0.0
    curve = scaled.curves[0]
    return -float(curve.scales @ curve.penalty.value(np.asarray(curve.gains))) / total


def solve(scaled: Scaled, solver: str, options: Mapping[str, object], watch: Watch) -> Raw:
    with exclusive():
        try:
            model = Model(scaled, solver)
        except (ValueError, ZeroDivisionError):  # CVXPY has no fraction for an exponent, or data overflow
            return Raw("unsupported")
        own = scaled.program.own_curve
        exponent = model.exponents[0] if own is not None and isinstance(own.penalty, Power) else None
        if not model.problem.is_dcp():
            return Raw("unsupported", exponent)
        watch.check()
        status = interruptibly(lambda _: running.run(model.problem, solver, options, watch.remaining), watch)
        status = status or cp.SOLVER_ERROR
        return model.raw(status, exponent) if status in running.SOLVED else Raw(status, exponent)
