"""Errors on the reference cases of the test suite."""

import json
import warnings
from collections import defaultdict
from pathlib import Path

import cvxpy as cp
import numpy as np

import upcvx as up
from benchmarks.solving import typed_into_cvxpy


def cases(kind):
    lines = (Path(__file__).parents[1] / "tests" / "cases" / f"{kind}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def _problem(case):
    problem = up.WeightProblem(case["losses"], up.Unified(case["lam"], case["q"]))
    return problem.linear(case["A"], at_most=case["b"]) if "A" in case else problem


def _conic(problem, weights, solver):
    try:
        with warnings.catch_warnings(action="ignore"):
            problem.solve(solver=solver)
    except cp.SolverError:
        return np.inf
    return np.inf if weights.value is None else weights.value


def solving(data, only):
    routes = {
        "typed into CVXPY, default solver": lambda c: _conic(
            *typed_into_cvxpy(np.array(c["losses"]), c["lam"], c["q"]), None
        ),
        "`to_cvxpy`, then plain Clarabel": lambda c: _conic(*_problem(c).to_cvxpy(), "CLARABEL"),
        "`paradigm.weights`": lambda c: _problem(c).paradigm.weights(c["losses"]),
        "`solve`": lambda c: _problem(c).solve().weights,
    }
    for name, route, kind in [
        *((*pair, "simplex") for pair in routes.items()),
        ("`solve`", routes["`solve`"], "constrained"),
    ]:
        errors = np.array([abs(route(case) - np.array(case["weights"])).max() for case in cases(kind)])
        yield {
            "cases": f"{len(errors)} {kind}",
            "route": name,
            "errors above 1e-3": (errors > 1e-3).sum(),
            "median error": f"{np.median(errors):.0e}",
            "worst error": f"{errors.max():.0e}".replace("inf", "no answer"),
        }


def raw_solvers(data, only):
    by_family = defaultdict(list)
    for case in cases("simplex"):
        by_family[case["family"]].append(up.verify(_problem(case)))
    for family, reports in by_family.items():
        row = {
            "cases": family,
            "`verify` passes": f"{sum(report.ok for report in reports)} of {len(reports)}",
        }
        for solver in ("CLARABEL", "SCS", "ECOS"):
            errors = [check.error for report in reports for check in report.checks if check.solver == solver]
            row[f"{solver}: median, worst"] = (
                f"{np.median(errors):.0e}, {max(errors):.0e}" if errors else "not installed"
            )
        yield row
