import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import upcvx as up

BASE = up.WeightProblem({"a": 0.1, "b": 0.5, "c": 0.9, "d": 0.3}, up.Unified(0.3, 2))
PROBLEMS = [
    BASE,
    BASE.group(["a", "d"], at_most=0.5),
    BASE.group(["a", "d"], at_least=0.99).with_paradigm(up.Entropy()),
    BASE.turnover(0.25, cost=0.1),
    BASE.quadratic(np.eye(4)),
    BASE.effective_size(3.5),
    BASE.turnover(0.25, at_most=0.2),
    BASE.subject_to(lambda a: cp.sum_largest(a, 2) <= 0.6),
    BASE.subject_to(lambda a: cp.pnorm(a, 3) <= 0.45),
    BASE.with_domain(total=50).divergence(0.01),
    up.WeightProblem({"d": 1, "x": 2, "a": 0}, up.Entropy()).effective_size(2.9),
    up.WeightProblem([3, 1], up.Entropy()).group([0], exactly=0.5),
]


def test_a_start_from_any_problem_changes_no_answer():
    solutions = [problem.solve() for problem in PROBLEMS]
    for problem, expected in zip(PROBLEMS, solutions, strict=True):
        for start in (*solutions, -expected.weights):
            assert_allclose(problem.solve(start=start).weights, expected.weights, atol=1e-8)


def test_the_time_limit_and_progress_reach_the_solver(capsys):
    with pytest.raises(up.SolveError, match="time_limit"):
        PROBLEMS[1].solve(time_limit=1e-9)
    PROBLEMS[1].solve("analytic", progress=True)
    assert "residual" in capsys.readouterr().err


def test_unchanged_parts_are_lowered_to_the_same_objects():
    problem = PROBLEMS[7].divergence(0.3).group(["a"], at_most=0.5)
    first, second = problem.to_form(), problem.with_losses([4, 3, 2, 1]).to_form()
    assert first.coupled is second.coupled
    assert first.rows is second.rows
    absent = problem.with_losses([4, 3, 2, np.inf]).to_form()
    assert absent.coupled is not first.coupled
    assert absent.coupled.typed is first.coupled.typed


def test_unpickled_variables_share_no_id_with_others():
    slack = cp.Variable(4)
    problem = BASE.subject_to(lambda a: slack >= a - 0.25).penalize(lambda a: cp.sum(cp.pos(slack)))
    expected = problem.solve().weights
    loaded = pickle.loads(pickle.dumps(problem))  # its copy of slack is another variable now
    assert_allclose(loaded.subject_to(lambda a: slack == 5).solve().weights, expected, atol=1e-8)


def test_typed_exponents_and_small_quadratic_forms_are_kept():
    shares = np.array([0.0004, 0.3, 0.3, 0.3996])
    solution = up.WeightProblem.over(4).penalize(lambda a: -cp.geo_mean(a, shares)).solve()
    assert_allclose(solution.weights, shares, atol=1e-8)
    tiny = BASE.subject_to(lambda a: cp.quad_form(a, 1e-12 * np.eye(4)) <= 1e-12 / 3.5)
    assert tiny.solve().effective_size == pytest.approx(3.5)
