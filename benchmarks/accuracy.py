"""Errors on the reference cases of the test suite."""

import warnings
from collections import Counter, defaultdict

import cvxpy as cp
import numpy as np

import coupled_cases
import differential
import upcvx as up
from oracle import cases
from strategies import SMOOTH

SEEDS = 500
VERIFIED_EVERY = 5  # each case takes a dozen conic solves
KNOWN = {
    "built": "the only optimum",
    "tied": "one of many optima",
    "cvxpy": "plain CVXPY's value",
    "infeasible": "it is infeasible",
    "unbounded": "it is unbounded",
}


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


def _typed(case):
    """A case of simplex.jsonl as a user of CVXPY would type it."""
    f = np.array(case["losses"])
    a = cp.Variable(len(f), nonneg=True)
    objective = f @ a + case["lam"] * cp.sum(cp.power(a, case["q"]))
    return _conic(cp.Problem(cp.Minimize(objective), [cp.sum(a) == 1]), a, None)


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
        "typed into CVXPY, default solver": _typed,
        "`paradigm.weights`": lambda case: _problem(case).paradigm.weights(case["losses"]),
        "`solve`": lambda case: _problem(case).solve().weights,
    },
    "constrained": {"`solve`": lambda case: _problem(case).solve().weights},
    "separable": {"`Custom` and `solve`": _separable},
    "coupled": {
        "typed into CVXPY, default solver": _by_hand,
        "`penalize` and `subject_to`": lambda case: coupled_cases.problem_of(case).solve().weights,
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
    """The seeded problems of the differential test, by what is known of their answers."""
    counts = defaultdict(Counter)
    for seed in range(SEEDS):
        made = differential.case(seed)
        outcome = differential.referee(made, with_certify=False)
        level = outcome.solution.certificate.level if outcome.solution else None
        counts[made.family].update(["problems", outcome.verdict, level])
    for family, known in KNOWN.items():
        count = counts[family]
        yield {
            "what is known": known,
            "problems": count["problems"],
            "right": count["right"],
            "by the gap alone": count["gap"],
            "wrong": count["wrong"] + count["understated"],
            "errors": count["error"],
        }


def raw_solvers(data, only):
    by_family = defaultdict(list)
    for case in cases("simplex")[::VERIFIED_EVERY]:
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
