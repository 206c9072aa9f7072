"""The conic route: one solver's raw answer, through CVXPY."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.solvers.conic.cones import Model, Scaled, build, with_general_parts

PREFERRED = ("CLARABEL", "SCS", "ECOS")
WITHOUT_POWER_CONES = ("ECOS", "ECOS_BB", "CPLEX", "GUROBI", "CVXOPT", "SCIP", "XPRESS", "NAG")
TIGHT: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 20_000},
    "ECOS": {"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-11},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}
SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)

_lock = threading.RLock()


@contextmanager
def exclusive() -> Iterator[None]:
    """Hold while using CVXPY objects, which threads cannot share.

    It also drops CVXPY's advice on accuracy and speed, which the certificates supersede.
    """
    with _lock, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings(
            "ignore", message=".*(inaccurate|approximat|infeasible or unbounded|DPP|backend)"
        )
        warnings.filterwarnings("ignore", message=r"\s*The problem is either")
        yield


@cache
def installed() -> tuple[str, ...]:
    return tuple(cp.installed_solvers())


def default_solvers() -> list[str]:
    return [name for name in PREFERRED if name in installed()]


def solver_name(solver: str) -> str:
    """CVXPY's name for ``solver``, if it is installed."""
    if str(solver).upper() not in installed():
        raise InputError(f"Solver {solver!r} is not installed. Available: {', '.join(installed())}.")
    return solver.upper()


def run(problem: cp.Problem, solver: str, options: Mapping[str, Any] | None = None) -> str:
    """Solve at tight tolerances and return the status. Hold `exclusive` around it."""
    settings = {**TIGHT.get(solver, {}), **(options or {})}
    try:
        # A warm start would keep the options of an earlier call in force.
        problem.solve(solver=solver, warm_start=False, **settings)
    except cp.SolverError as error:
        return cp.SOLVER_ERROR if "failed" in str(error) else "unsupported"
    except (TypeError, ValueError) as error:
        if options:
            raise InputError(f"{solver} rejects the options {dict(options)}: {error}") from error
        return cp.SOLVER_ERROR
    return str(problem.status)


def run_rescaled(problem: cp.Problem, solver: str) -> str:
    """`run` for a user's model, whose variables may be in any units. It sets no dual values.

    Cones look alike at every scale, so dividing the right-hand side divides the solution.
    """
    if solver not in ("CLARABEL", "SCS"):
        return run(problem, solver)
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
        row_sizes = abs(data["A"]).max(axis=1).toarray().ravel() if len(data["b"]) else data["b"]
        distances = abs(data["b"]) / row_sizes
        distances = distances[(distances > 0) & (distances < np.inf)]
        unit = float(np.median(distances)) if len(distances) else 1.0
        scaled = {
            name: data[name] * unit**power for name, power in (("b", -1), ("c", 1), ("P", 2)) if name in data
        }
        solution = chain.invert(
            chain.solve_via_data(problem, data | scaled, solver_opts=dict(TIGHT[solver])), inverse
        )
    except cp.SolverError:
        return cp.SOLVER_ERROR
    for variable in problem.variables() if solution.status in SOLVED else ():
        variable.save_value(unit * solution.primal_vars[variable.id])
    return str(solution.status)


@dataclass(frozen=True, eq=False)
class Raw:
    """A solver's answer as it came, in the units of the canonical form."""

    status: str
    exponent: float | None = None
    weights: Array | None = None
    multipliers: Array = field(default_factory=lambda: np.zeros((0, 1)))
    prices: Array = field(default_factory=lambda: np.zeros((0, 1)))  # stand in for the general parts
    duals: tuple[Any, ...] = ()  # of the general constraints


def to_model(form: Form, solver: str | None = None) -> tuple[Scaled, Model]:
    """A new model of a single problem, with exact power cones if ``solver`` has them."""
    scaled, exact = Scaled.of(form), str(solver).upper() not in WITHOUT_POWER_CONES
    model = build(scaled.structure, scaled.data, exact=exact)
    return scaled, model if form.coupled is None else with_general_parts(model, scaled, form)


def solve(form: Form, solver: str, options: Mapping[str, Any] | None = None) -> Raw:
    """Give the single problem of ``form`` to ``solver``."""
    with exclusive():
        try:
            scaled, model = to_model(form, solver)
        except (ValueError, ZeroDivisionError):  # CVXPY has no fraction for q, or the data overflow
            return Raw("unsupported")
        status = run(model.problem, solver, options) if model.problem.is_dcp() else "unsupported"
        if status not in SOLVED:
            return Raw(status, model.exponent)
        raw = read(
            form,
            scaled,
            status,
            model.exponent,
            model.b.value,
            {name: part.dual_value for name, part in model.constraints.items()},
        )
        general = form.coupled.typed.constraints if form.coupled else ()
        return replace(
            raw, duals=tuple(_rescaled(part.dual_value, scaled.objective_unit) for part in general)
        )


def read(
    form: Form, scaled: Scaled, status: str, exponent: float | None, b: Array, duals: Mapping[str, Any]
) -> Raw:
    """A solution of the scaled problem, in the units of ``form``."""
    multipliers = np.zeros(len(form.rows))
    multipliers[~form.rows.equal] = np.maximum(duals.get("rows", 0.0), 0.0)
    multipliers[form.rows.equal] = duals.get("equations", 0.0)
    prices = np.reshape(duals.get("link", []), (-1, 1)) * scaled.objective_unit
    return Raw(
        status,
        exponent,
        scaled.weights(b)[:, None],
        multipliers[:, None] * scaled.objective_unit / scaled.unit,
        prices,
    )


def _rescaled(dual: Any, unit: float) -> Any:
    return None if dual is None or isinstance(dual, list) else np.asarray(dual) * unit
