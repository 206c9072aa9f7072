"""The certificate of a program judges the point that it is given, not the solver that found it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upcvx as up
from coupled_cases import problem_of
from oracle import cases
from upcvx.solvers.conic import direct
from upcvx.solvers.coupled import certificate
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.program import Point

WITHOUT_LIMITS = [
    case
    for case in cases("coupled")
    if all(part["kind"] in ("least_squares", "quadratic", "turnover", "log_score") for part in case["parts"])
]


def judged(problem, weights):
    optimum = problem.solve().solved.answer.optimum
    with np.errstate(all="ignore"):
        point = Point(optimum.program.clipped(weights), optimum.point.multipliers)
        return certificate.of_point(Conditions.at(optimum.program, point), 1e-8), optimum.unit


@given(st.sampled_from(WITHOUT_LIMITS), st.sampled_from([1e-12, 1e-9, 1e-6, 1e-3, 0.3]))
def test_bounds_hold_away_from_the_optimum(case, share):
    exact = np.array(case["weights"])
    weights = exact + share * (1 / len(exact) - exact)
    verdict, _ = judged(problem_of(case), weights)
    assert abs(weights - exact).max() <= verdict.error_bound
    assert share < 1e-2 or not verdict.ok


@pytest.mark.parametrize("move", [1e-7, 1e-4, 1e-2])
@pytest.mark.parametrize("lam", [0, 1])
def test_the_gap_and_the_bound_of_an_exact_example(move, lam):
    # The objective is (1 + lam) * |a|^2, so the excess is that times 2 * move^2.
    problem = up.WeightProblem([0, 0], up.Unified(lam, 2)).quadratic(np.eye(2))
    verdict, unit = judged(problem, np.array([0.5 + move, 0.5 - move]))
    assert (1 + lam) * 2 * move**2 <= verdict.gap * unit <= 5 * (1 + lam) * move
    assert move <= verdict.error_bound <= 5 * move**0.5


def test_a_solver_that_ignores_a_penalty_is_caught(monkeypatch):
    solve = direct.solve

    def ignorant(program, *arguments):
        return solve(
            replace(program, objective=replace(program.objective, terms=program.objective.terms[:1])),
            *arguments,
        )

    monkeypatch.setattr(direct, "solve", ignorant)
    with pytest.raises(up.SolveError):
        up.WeightProblem([1, 2, 4], up.Unified()).penalize(lambda a: a[0] ** 2).solve(fallback=False)


@pytest.mark.parametrize("slack", [1e-6, 0.1])
def test_a_stationary_point_short_of_its_priced_limit(slack):
    # The objective is 2 * |a|^2, and the optimum is (0.3, 0.7).
    problem = up.WeightProblem([0, 0], up.Unified(1, 2)).quadratic(np.eye(2)).group([0], at_most=0.3)
    optimum = problem.solve().solved.answer.optimum
    weights = np.array([0.3 - slack, 0.7 + slack])
    multipliers = np.linalg.solve(optimum.program.rows.T, -4 * weights / optimum.unit)
    with np.errstate(all="ignore"):
        verdict = certificate.of_point(Conditions.at(optimum.program, Point(weights, multipliers)), 1e-8)
    assert verdict.gap * optimum.unit >= 2 * (weights @ weights - 0.58)
    assert slack <= verdict.error_bound
