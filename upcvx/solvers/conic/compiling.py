"""Typed parts that need CVXPY's compiler: their cone data, with auxiliary variables in natural units."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from upcvx.base.cvxpy_internals import ConeDims, cone_data
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Placement
from upcvx.solvers.coupled.cones import Cone, Cones

MAX_REUSED_PARAMETERS = 3_000  # entries; CVXPY's memory for reuse grows with their square


@dataclass(frozen=True, eq=False)
class Compiled:
    """Minimise ``costs @ x + x @ curvature @ x`` under ``rows @ x <= limits`` and the cones.

    x holds the weights and then the auxiliary variables. The first ``equations`` rows are equations.
    """

    costs: Array
    curvature: sp.csr_array | None
    rows: sp.csr_array
    limits: Array
    equations: int
    cones: Cones | None
    placements: list[Placement | None]  # None for a constraint that has no limit, such as a cone
    own_variables: list[tuple[cp.Variable, Array, Array]]  # each with its positions in x, and their units

    def variation(self, typical: float) -> float:
        """How much the objective's slopes vary as the variables move by ``typical``."""
        bend = 0.0 if self.curvature is None else 2 * self.curvature.max() * typical
        return float(abs(self.costs).max() + bend)


class Compiler:
    """One CVXPY problem for all such parts. A later call only fills in its Parameters again."""

    def __init__(
        self, weights: cp.Variable, penalties: list[cp.Expression], constraints: list[cp.Constraint]
    ) -> None:
        self._weights = weights
        # A variable added to each limit shows which rows of the cone data belong to it.
        self._shifts = [cp.Variable(c.shape) if _has_limit(c) else None for c in constraints]
        shifted = [_shifted(c, shift) for c, shift in zip(constraints, self._shifts, strict=True)]
        # CVXPY replaces a variable that has attributes, so a plain copy carries its value.
        own = {v.id: v for part in [*penalties, *constraints] for v in part.variables() if v.id != weights.id}
        self._copies = [(v, cp.Variable(v.shape)) for v in own.values() if v.is_real()]
        links = [copy == variable for variable, copy in self._copies]
        self._problem = cp.Problem(cp.Minimize(sum(penalties)), shifted + links)

    def compile(self) -> Compiled:
        problem = self._problem
        entries = sum(parameter.size for parameter in problem.parameters())
        afresh = entries > 0 and (entries > MAX_REUSED_PARAMETERS or not problem.is_dpp())
        try:
            data, first_columns = cone_data(problem, ignore_dpp=afresh)
        except (cp.SolverError, cp.DCPError, ValueError) as error:
            raise InputError(f"CVXPY cannot compile the parts of this problem: {error}") from error

        def columns_of(variable: cp.Variable) -> Array:
            return first_columns[variable.id] + np.arange(variable.size)

        n, width = self._weights.size, len(data["c"])
        # The position in x of each of CVXPY's columns; -1 for the shifts, which are 0.
        positions = np.full(width, n)
        if self._weights.id in first_columns:
            positions[columns_of(self._weights)] = np.arange(n)
        for shift in filter(lambda shift: shift is not None, self._shifts):
            positions[columns_of(shift)] = -1
        is_auxiliary = positions == n
        positions[is_auxiliary] = n + np.arange(is_auxiliary.sum())
        kept = positions >= 0

        dims, limits = data["dims"], data["b"]
        linear = dims.zero + dims.nonneg
        cones = _cones(dims)
        matrix = sp.coo_array(data["A"])
        matrix.eliminate_zeros()
        row, column = matrix.coords
        used = kept[column]
        sizes = [1] * linear + [cone.size for cone in cones]
        groups = np.repeat(np.arange(len(sizes)), sizes)
        group_units, units = _natural_units(
            groups=groups[row[used]],
            columns=positions[column[used]],
            magnitudes=abs(matrix.data[used]),
            constants=np.bincount(groups[linear:], abs(limits[linear:]), minlength=len(sizes)),
            known=np.arange(n + is_auxiliary.sum()) < n,
        )
        values = matrix.data / group_units[groups[row]]
        places = row[used], positions[column[used]]
        whole = sp.csr_array((values[used] * units[places[1]], places), shape=(len(limits), len(units)))
        limits = limits / group_units[groups]

        costs = np.zeros(len(units))
        costs[positions[kept]] = data["c"][kept]
        curvature = None
        if data.get("P") is not None and data["P"].nnz:
            square = sp.coo_array(data["P"])
            i, j = positions[square.coords[0]], positions[square.coords[1]]
            curvature = sp.csr_array((square.data * units[i] * units[j] / 2, (i, j)), shape=(len(units),) * 2)

        row_of_column, rate_of_column = np.zeros(width, dtype=int), np.zeros(width)
        row_of_column[column] = row
        rate_of_column[column] = -values
        return Compiled(
            costs=costs * units,
            curvature=curvature,
            rows=whole[:linear],
            limits=limits[:linear],
            equations=dims.zero,
            cones=Cones(-whole[linear:], limits[linear:], cones) if cones else None,
            placements=[
                None if s is None else Placement(row_of_column[columns_of(s)], rate_of_column[columns_of(s)])
                for s in self._shifts
            ],
            own_variables=[
                (variable, positions[columns_of(copy)], units[positions[columns_of(copy)]])
                for variable, copy in self._copies
            ],
        )


def _has_limit(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, Equality | Inequality | NonNeg | Zero) and constraint.expr.is_real()


def _shifted(constraint: cp.Constraint, shift: cp.Variable | None) -> cp.Constraint:
    if shift is None:
        return constraint
    if isinstance(constraint, Equality | Zero):
        return constraint.expr == shift
    return constraint.expr >= shift if isinstance(constraint, NonNeg) else constraint.expr <= shift


def _cones(dims: ConeDims) -> tuple[Cone, ...]:
    """In the order of CVXPY's data for Clarabel."""
    return (
        *(Cone("second order", size) for size in dims.soc),
        *(Cone("semidefinite", order * (order + 1) // 2) for order in dims.psd),
        *[Cone("exponential", 3)] * dims.exp,
        *(Cone("power", 3, (p, 1 - p)) for p in dims.p3d),
        *(Cone("power", len(shares) + 1, tuple(shares)) for shares in dims.pnd),
    )


def _natural_units(
    groups: Array, columns: Array, magnitudes: Array, constants: Array, known: Array
) -> tuple[Array, Array]:
    """A unit for each row or cone, and for each variable, that makes their entries near 1.

    Units spread outwards from the weights: a row is as large as its known variables and a cone's
    constants make it, and an unknown variable is as large as it must be to balance its rows.
    """
    units = np.where(known, 1.0, 0.0)
    while True:
        group_units = np.zeros(len(constants))
        np.maximum.at(group_units, groups, magnitudes * units[columns])
        group_units = np.where(group_units > 0, np.maximum(group_units, constants), 0.0)
        telling = (units[columns] == 0) & (group_units[groups] > 0)
        if not telling.any():
            break
        logs = np.log2(group_units[groups[telling]] / magnitudes[telling])
        counts = np.bincount(columns[telling], minlength=len(units))
        means = np.bincount(columns[telling], logs, minlength=len(units)) / np.maximum(counts, 1)
        units = np.where(counts > 0, np.exp2(np.rint(means)), units)
    units[units == 0] = 1.0
    np.maximum.at(group_units, groups, magnitudes * units[columns])
    return np.where(group_units > 0, group_units, 1.0), units
