"""Solve a user's CVXPY problem, whose variables and constraints may each be in any units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.solvers.conic.running import SOLVED, TIGHT, default_solvers

RESCALABLE = ("CLARABEL", "SCS")  # they share one layout of cone data
SHORT_STEP = 0.9  # of the way to a cone's edge; nearer, Clarabel stalls on many exponential or power cones
MAX_PARAMETERS = 100  # entries; the memory that CVXPY needs to reuse a compilation grows with their square
SWEEPS = 30  # of the balancing; the scales need only be right within a factor of a few
FAR = 1e3  # times the other entries of the right-hand side; a limit so far out is taken for a loose one
NOISE = 1e-14  # of the largest entry of the right-hand side; smaller ones say nothing about units

# Tight tolerances are often out of reach. These make "inaccurate" mean CVXPY's default accuracy.
ACCEPTABLE: dict[str, dict[str, Any]] = {
    "CLARABEL": {"reduced_tol_gap_abs": 1e-8, "reduced_tol_gap_rel": 1e-8, "reduced_tol_feas": 1e-8},
    "ECOS": {"abstol_inacc": 1e-8, "reltol_inacc": 1e-8, "feastol_inacc": 1e-8},
}
# The other solvers call any answer inaccurate when their steps run out, and get a second, looser try.
LOOSE: dict[str, dict[str, Any]] = {"SCS": {"eps_abs": 1e-7, "eps_rel": 1e-7}}


@dataclass(frozen=True)
class Route:
    """One way to put a problem to a solver."""

    solver: str
    options: Mapping[str, Any]
    is_balanced: bool

    def __str__(self) -> str:
        return f"{self.solver}, rescaled" if self.is_balanced else self.solver


# Where a gap checks the answer, the last digits are not worth their steps.
_ENOUGH = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9}
QUICK = Route(cp.CLARABEL, _ENOUGH | ACCEPTABLE[cp.CLARABEL], is_balanced=True)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The values of the variables and the multipliers of the constraints, by their ids."""

    status: str
    values: Mapping[int, Array] = field(default_factory=dict)
    multipliers: Mapping[int, Array] = field(default_factory=dict)
    unit: float = 1.0  # the typical size of the solver's unknowns


def routes(solver: str | None) -> Iterator[Route]:
    """The routes to try in turn. The last for each solver is the problem as CVXPY would pose it."""
    for name in [solver] if solver else default_solvers():
        tight = {**TIGHT.get(name, {}), **ACCEPTABLE.get(name, {})}
        if name in RESCALABLE:
            yield Route(name, tight, is_balanced=True)
        yield Route(name, tight, is_balanced=False)
        if name in TIGHT:
            yield Route(name, LOOSE.get(name, {}), is_balanced=False)


def solve(problem: cp.Problem, route: Route) -> Outcome:
    """Hold `exclusive` around it. It leaves the values of variables and constraints alone."""
    afresh = sum(each.size for each in problem.parameters()) > MAX_PARAMETERS or not problem.is_dpp()
    try:
        data, chain, inverses = problem.get_problem_data(route.solver, ignore_dpp=afresh, solver_opts={})
        units = rows = np.ones(1)
        if route.is_balanced:
            data, units, rows = _balanced(data)
        options = dict(route.options)
        if route.solver == cp.CLARABEL and (data["dims"].exp or data["dims"].p3d):
            options["max_step_fraction"] = SHORT_STEP
        raw = chain.solve_via_data(problem, data, solver_opts=options)
    except Exception as error:  # what CVXPY cannot compile or solve, it refuses with errors of many kinds
        return Outcome(f"{cp.SOLVER_ERROR} ({type(error).__name__}: {str(error)[:200]})")
    solution = chain.solver.invert(raw, inverses[-1])
    trusts_inaccurate = any(option in route.options for option in ACCEPTABLE.get(route.solver, ()))
    if solution.status not in (SOLVED if trusts_inaccurate else (cp.OPTIMAL,)):
        return Outcome(str(solution.status))
    # The units must be back before the other reductions clip a variable to its bounds.
    solution.primal_vars = {key: units * np.asarray(value) for key, value in solution.primal_vars.items()}
    start = 0
    for key, multiplier in solution.dual_vars.items() if route.is_balanced else ():  # in the rows' order
        solution.dual_vars[key] = multiplier * rows[start : start + np.size(multiplier)].squeeze()
        start += np.size(multiplier)
    for reduction, inverse in zip(chain.reductions[-2::-1], inverses[-2::-1], strict=True):
        solution = reduction.invert(solution, inverse)
    return Outcome(cp.OPTIMAL, solution.primal_vars, solution.dual_vars, unit=float(np.median(units)))


def _balanced(data: dict[str, Any]) -> tuple[dict[str, Any], Array, Array]:
    """The same cone program with entries of A and b near 1, its unknowns' units and its rows' factors."""
    dims = data["dims"]
    cones = _cone_of_each_row(dims, len(data["b"]))
    # A limit that 0 meets may be as loose as the user likes. Its size must set no unit and no tolerance.
    b = data["b"]
    is_met = (b > 0) & (cones >= dims.zero) & (cones < dims.zero + dims.nonneg)
    is_loose = is_met & (b > FAR * (abs(b[~is_met]).max(initial=0.0) or np.inf))
    b = np.where(is_loose | (abs(b) <= NOISE * abs(b[~is_loose]).max(initial=0.0)), 0.0, b)
    entries = sp.hstack([data["A"], sp.csc_array(b[:, None])], format="csc")
    entries.eliminate_zeros()
    cone_logs, column_logs = _log_scales(entries, cones)
    rows = np.exp(cone_logs[cones] + column_logs[-1])
    rows[is_loose] = np.minimum(rows[is_loose], 1 / data["b"][is_loose])
    units = np.exp(column_logs[:-1] - column_logs[-1])
    scaled = {"A": _scaled(data["A"], rows, units), "b": rows * data["b"], "c": units * data["c"]}
    if "P" in data:
        scaled["P"] = _scaled(data["P"], units, units)
    return data | scaled, units, rows


def _scaled(matrix: sp.sparray, rows: Array, columns: Array) -> sp.csc_array:
    scaled = sp.csc_array(matrix, copy=True)
    scaled.data *= rows[scaled.indices] * np.repeat(columns, np.diff(scaled.indptr))
    return scaled


def _cone_of_each_row(dims: Any, count: int) -> Array:
    """A cone looks alike at every scale, but only if all its rows are scaled together."""
    sizes = [1] * (dims.zero + dims.nonneg) + list(dims.soc)
    sizes.append(count - sum(sizes))  # the semidefinite, exponential and power cones share one scale
    return np.repeat(np.arange(len(sizes)), sizes)


def _log_scales(entries: sp.csc_array, cones: Array) -> tuple[Array, Array]:
    """Logs of scales for the cones and the columns that bring the logs of the entries nearest to 0.

    This is Curtis and Reid's least-squares scaling, so it undoes any change of units.
    """
    shape = (cones.max(initial=0) + 1, entries.shape[1])
    places = (cones[entries.indices], entries.indptr)
    counts = sp.csc_array((np.ones(entries.nnz), *places), shape=shape)
    logs = sp.csc_array((np.log(abs(entries.data)), *places), shape=shape)
    cone_sums = logs.sum(axis=1)
    column_sums = logs.sum(axis=0)
    cone_counts = np.maximum(counts.sum(axis=1), 1)
    column_counts = np.maximum(counts.sum(axis=0), 1)
    transposed = counts.T
    column_logs = np.zeros(shape[1])
    for _ in range(SWEEPS):
        cone_logs = -(cone_sums + counts @ column_logs) / cone_counts
        column_logs = -(column_sums + transposed @ cone_logs) / column_counts
    return cone_logs, column_logs
