"""Run a solver through CVXPY, at tight tolerances and with none of CVXPY's warnings."""

from collections.abc import Mapping
from functools import cache

import cvxpy as cp
import numpy as np

from upcvx.base.cvxpy_internals import solve_quietly
from upcvx.base.errors import InputError

PREFERRED = ("CLARABEL", "SCS", "ECOS")
TIGHT: dict[str, dict[str, float]] = {
    "CLARABEL": {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 20_000},
    "ECOS": {"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-11},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}
TIME_OPTIONS = {
    "CLARABEL": "time_limit",
    "SCS": "time_limit_secs",
    "OSQP": "time_limit",
    "HIGHS": "time_limit",
}
SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)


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


def run(
    problem: cp.Problem, solver: str, options: Mapping[str, object] | None = None, seconds: float = np.inf
) -> str:
    """Solve and return the status. Hold `exclusive` around it."""
    settings: dict[str, object] = dict(TIGHT.get(solver, {}))
    if seconds < np.inf and solver in TIME_OPTIONS:
        settings[TIME_OPTIONS[solver]] = seconds
    try:
        return solve_quietly(problem, solver, settings | dict(options or {}))
    except cp.SolverError as error:
        if options and "failed" not in str(error) and "cannot solve" not in str(error):
            raise _rejected(solver, options, error) from error
        return cp.SOLVER_ERROR if "failed" in str(error) else "unsupported"
    except Exception as error:  # each solver's interface has error types of its own
        if options:
            raise _rejected(solver, options, error) from error
        return cp.SOLVER_ERROR


def _rejected(solver: str, options: Mapping[str, object], error: Exception) -> InputError:
    return InputError(f"{solver} rejects the options {dict(options)}: {error}")
