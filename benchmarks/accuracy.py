"""Errors on the reference cases of the test suite."""

import warnings
from collections import Counter, defaultdict

import cvxpy as cp
import numpy as np

import coupled_cases
import coupled_family
import upcvx as up
from benchmarks.solving import typed_into_cvxpy
from oracle import cases
from strategies import SMOOTH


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


def _by_hand(case):
    """A case of coupled.jsonl as a user of CVXPY would type it."""
    f = np.array(case["losses"])
    a = cp.Variable(len(f), nonneg=True)
    objective = f @ a + (case["lam"] * cp.sum(cp.power(a, case["q"], approx=False)) if case["lam"] else 0)
    constraints = [cp.sum(a) == 1, a <= (case["upper"] or 1)]
    for kind, data in coupled_cases.parts_of(case):
        if kind in coupled_cases.PENALTIES:
            objective += coupled_cases.PENALTIES[kind](a, **data)
        else:
            limit = data.pop("limit")
            constraints.append(coupled_cases.LIMITED[kind](a, **data) <= limit)
    return _conic(cp.Problem(cp.Minimize(objective), constraints), a, None)


def _separable(case):
    paradigm = up.Custom(lambda a: case["strength"] * SMOOTH[case["penalty"]][0](a))
    domain = {"domain": "orthant"} if case["total"] is None else {"total": case["total"]}
    return up.WeightProblem(case["losses"], paradigm, **domain).bounds(upper=case["upper"]).solve().weights


ROUTES = {
    "simplex": {
        "typed into CVXPY, default solver": lambda case: _conic(
            *typed_into_cvxpy(np.array(case["losses"]), case["lam"], case["q"]), None
        ),
        "`to_cvxpy`, then plain Clarabel": lambda case: _conic(*_problem(case).to_cvxpy(), "CLARABEL"),
        "`paradigm.weights`": lambda case: _problem(case).paradigm.weights(case["losses"]),
        "`solve`": lambda case: _problem(case).solve().weights,
    },
    "constrained": {"`solve`": lambda case: _problem(case).solve().weights},
    "separable": {"`Custom` and `solve`": _separable},
    "coupled": {
        "typed into CVXPY, default solver": _by_hand,
        "`penalize` and `subject_to`": lambda case: coupled_cases.problem_of(case).solve().weights,
        "named parts, if any": lambda case: coupled_cases.problem_of(case, named=True).solve().weights,
    },
}


def solving(data, only):
    for kind, routes in ROUTES.items():
        for name, route in routes.items():
            errors = np.array([abs(route(case) - np.array(case["weights"])).max() for case in cases(kind)])
            yield {
                "cases": f"{len(errors)} {kind}",
                "route": name,
                "errors above 1e-8": (errors > 1e-8).sum(),
                "above 1e-3": (errors > 1e-3).sum(),
                "median error": f"{np.median(errors):.0e}",
                "worst error": f"{errors.max():.0e}".replace("inf", "no answer"),
            }


def robustness(data, only):
    outcomes = Counter()
    for seed in range(1000):
        try:
            certificate = coupled_family.draw(seed).problem.solve().certificate
        except up.UpcvxError:
            outcomes["errors"] += 1
        else:
            outcomes[certificate.level if certificate.unique else "not unique"] += 1
    yield {
        "problems": outcomes.total(),
        "each weight certified": outcomes["kkt"] + outcomes["enclosure"],
        "optimum not known to be unique": outcomes["not unique"],
        "unique, but certified by the gap alone": outcomes["gap"],
        "errors": outcomes["errors"],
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
