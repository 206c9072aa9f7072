"""The parts of the cases in coupled.jsonl, typed in CVXPY and, where one exists, as a named part."""

import cvxpy as cp
import numpy as np

import upcvx as up

PENALTIES = {
    "least_squares": lambda a, X, y: cp.sum_squares(X @ a - y),
    "quadratic": lambda a, Q: cp.quad_form(a, Q),
    "turnover": lambda a, last, cost: cost * cp.norm1(a - last),
    "log_score": lambda a, P, scale: -scale * cp.sum(cp.log(P @ a)),
    "huber": lambda a, X, y, M: cp.sum(cp.huber(X @ a - y, M)),
    "inverse": lambda a, g: g @ cp.inv_pos(a),
}
LIMITED = {
    "variance_cap": lambda a, Q: cp.quad_form(a, Q),
    "ball": lambda a, centre: cp.norm2(a - centre),
    "kl_ball": lambda a, base: cp.sum(cp.rel_entr(a, base)),
    "largest": lambda a, k: cp.sum_largest(a, k),
}
NAMED = {
    "least_squares": lambda problem, X, y: problem.least_squares(X, y),
    "quadratic": lambda problem, Q: problem.quadratic(Q),
    "turnover": lambda problem, last, cost: problem.turnover(last, cost=cost),
    "kl_ball": lambda problem, base, limit: problem.divergence(at_most=limit, kind="kl", base=base),
}


def parts_of(case):
    for part in case["parts"]:
        data = {name: np.array(value) if isinstance(value, list) else value for name, value in part.items()}
        yield data.pop("kind"), data


def problem_of(case, named=False, unit=1.0, limit_unit=1.0):
    """With the objective times ``unit``, and both sides of each limit times ``limit_unit``."""
    paradigm = up.Unified(unit * case["lam"], case["q"]) if case["lam"] else None
    problem = up.WeightProblem(unit * np.array(case["losses"]), paradigm).bounds(upper=case["upper"])
    for kind, data in parts_of(case):
        if named and kind in NAMED:
            problem = NAMED[kind](problem, **data)
        elif kind in PENALTIES:
            problem = problem.penalize(lambda a, kind=kind, data=data: unit * PENALTIES[kind](a, **data))
        else:
            limit = limit_unit * data.pop("limit")
            problem = problem.subject_to(
                lambda a, kind=kind, data=data, limit=limit: limit_unit * LIMITED[kind](a, **data) <= limit
            )
    return problem
