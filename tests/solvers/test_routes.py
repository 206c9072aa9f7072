import _thread
import copy
import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from oracle import cases
from upcvx.solvers.conic import cones
from upcvx.solvers.rows import uncoupled

SMALL = up.WeightProblem([1, 2, 4], up.Unified(1, 2))
needs_ecos = pytest.mark.skipif("ECOS" not in cp.installed_solvers(), reason="ECOS is not installed")


def problem_of(case):
    return up.WeightProblem(case["losses"], up.Unified(case["lam"], case["q"]))


def test_solve_on_the_simplex_cases():
    for case in cases("simplex"):
        solution = problem_of(case).solve()
        assert abs(solution.weights - case["weights"]).max() <= solution.certificate.error_bound < 1e-12


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore::RuntimeWarning")
def test_the_conic_form_is_sound_without_any_fallback():
    def is_near(case):
        problem, weights = problem_of(case).to_cvxpy()
        try:
            problem.solve(solver="CLARABEL")
        except cp.SolverError:
            return False
        return weights.value is not None and abs(weights.value - case["weights"]).max() < 1e-3

    assert np.mean([is_near(case) for case in cases("simplex")]) >= 0.98


@pytest.mark.parametrize("route", ["linear", "subject_to", "analytic"])
def test_constrained_cases(route):
    for case in cases("constrained"):
        A, b, problem = np.array(case["A"]), case["b"], problem_of(case)
        problem = (
            problem.subject_to(lambda a, A=A, b=b: A @ a <= b)
            if route == "subject_to"
            else problem.linear(A, at_most=b)
        )
        solution = problem.solve("analytic", fallback=False) if route == "analytic" else problem.solve()
        assert solution.certificate.level == "kkt"
        assert abs(solution.weights - case["weights"]).max() <= min(1e-11, solution.certificate.error_bound)


@pytest.mark.parametrize("solver", ["CLARABEL", "scs", pytest.param("ECOS", marks=needs_ecos), "OSQP"])
def test_a_named_solver_stands_alone(solver):
    solution = SMALL.solve(solver, fallback=False)
    (attempt,) = solution.attempts
    assert (solution.solver, attempt.polished) == (solver.upper(), True)
    assert_allclose(solution.weights, [0.75, 0.25, 0], rtol=1e-15)
    assert attempt.raw_error < 1e-5


@needs_ecos
def test_ecos_reports_the_exponent_it_used():
    problem = up.WeightProblem([0, 1], up.Unified(1e4, 1.0001))
    first, last = problem.solve("ECOS").attempts
    assert (first.exponent, first.accepted, last.solver) == (1.0, False, "analytic")
    assert first.raw_error == pytest.approx(0.268945, abs=1e-5)


def test_a_far_answer_is_never_polished_into_a_right_one():
    problem = up.WeightProblem([1, 2, 4], up.Unified(-1, 0.3))
    with pytest.raises(up.SolveError, match="SCS") as caught:
        problem.solve("SCS", fallback=False, max_iters=2)
    assert not pickle.loads(pickle.dumps(caught.value)).attempts[0].accepted


def test_options_last_for_one_call():
    with pytest.raises(up.SolveError, match="user_limit"):
        SMALL.solve("CLARABEL", fallback=False, max_iter=2)
    assert SMALL.solve("CLARABEL", fallback=False).weights.tolist() == [0.75, 0.25, 0]
    with pytest.raises(up.InputError, match="max_itr"):
        SMALL.solve(max_itr=2)


def test_solvers_that_are_missing_or_unsuited():
    with pytest.raises(up.InputError, match=r"'MOSSEK' is not installed.*CLARABEL"):
        SMALL.solve("MOSSEK")
    attempts = up.WeightProblem([1, 2], up.Unified(1, 1.5)).solve("OSQP").attempts
    assert [(a.solver, a.status) for a in attempts] == [("OSQP", "unsupported"), ("analytic", "optimal")]


@pytest.mark.parametrize("solver", [None, "SCS"])
def test_threads(solver):
    shared = SMALL.penalize(lambda a: cp.sum_squares(a))

    def work(t):
        return up.WeightProblem([0, t], up.Unified()).solve(solver).weights, shared.solve(solver).weights

    times = [0, 0.5, 1, 1.5] * 8
    with ThreadPoolExecutor(4) as pool:
        for t, (own, common) in zip(times, pool.map(work, times), strict=True):
            assert_allclose(own, [0.5 + t / 4, 0.5 - t / 4], atol=1e-14)
            assert_allclose(common, [0.625, 0.375, 0], atol=1e-7)


def test_a_solved_problem_pickles():
    problem = SMALL.subject_to(lambda a: cp.max(a) <= 0.6)
    problem.solve()
    for twin in (pickle.loads(pickle.dumps(problem)), copy.deepcopy(problem)):
        assert_allclose(twin.solve().weights, [0.6, 0.4, 0], atol=1e-8)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_memory_is_linear_in_the_items(solver):
    tracemalloc.start()
    solution = up.WeightProblem(np.ones(30_000), up.Unified()).solve(solver)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(solution.weights, 1 / 30_000)
    assert solution.value == pytest.approx(1 + 1 / 30_000)
    assert peak < 100e6


@pytest.mark.parametrize(
    "paradigm",
    [up.Unified(0, 2), up.Unified(1e-9, 2), up.Unified(1e-9, 4), up.ExponentialDecay(1.00001)],
    ids=repr,
)
def test_many_items_at_their_caps(paradigm):
    losses = 1.0 + np.random.default_rng(0).permutation(2000)
    weights = up.WeightProblem(losses, paradigm).bounds(upper=1 / 500.5).solve().weights
    assert_allclose(weights, np.clip(501.5 - losses, 0, 1) / 500.5, atol=1e-12)


def test_a_nearly_linear_problem_under_rows():
    problem = up.WeightProblem(np.arange(20.0), up.Unified(1e-6, 1.5)).linear(np.eye(20), at_most=0.075)
    assert_allclose(
        problem.solve("analytic", fallback=False).weights, [0.075] * 13 + [0.025] + [0] * 6, atol=1e-12
    )


def test_the_named_route_is_the_one_whose_numbers_are_returned(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("the analytic route ran")

    monkeypatch.setattr(uncoupled, "solve", refuse)
    for case in cases("simplex"):
        if case["family"] == "ordinary":
            assert problem_of(case).solve().solver == "CLARABEL"


def slow_problem():
    X = np.random.default_rng(0).normal(size=(1500, 700))
    return up.WeightProblem.over(700).penalize(lambda a: cp.sum_squares(X @ a - 1) + cp.norm1(X @ a))


@pytest.mark.parametrize("solver", [None, "SCS"])
def test_the_time_limit_bounds_the_chain(solver):
    with pytest.raises(up.SolveError, match=r"time_limit=0\.3"):
        slow_problem().solve(solver, time_limit=0.3)


def test_ctrl_c_stops_the_chain(monkeypatch):
    solver = cones.ConeData.arrays

    def interrupted(*arguments):
        _thread.interrupt_main()
        return solver(*arguments)

    monkeypatch.setattr(cones.ConeData, "arrays", interrupted)
    with pytest.raises(KeyboardInterrupt):
        slow_problem().solve("CLARABEL")


def test_a_solve_leaves_the_warning_filters_alone(monkeypatch):
    problem = SMALL.penalize(lambda a: cp.sum_largest(a, 2))
    problem.solve("SCS")
    monkeypatch.setattr(warnings, "filterwarnings", None)
    assert problem.with_losses([2, 1, 4]).solve("SCS", max_iters=3).weights.tolist() == pytest.approx(
        [0.25, 0.75, 0]
    )
