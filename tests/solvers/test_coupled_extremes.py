"""Coupled problems at the edges: far levels, weights on the verge of 0, and limits that just conflict."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import upcvx as up
from upcvx.solvers.conic import direct

SERIES = np.round(1024 * np.random.default_rng(0).normal(size=(120, 3))) / 1024


@pytest.mark.parametrize("level", [1e3, 1e6, 1e8])
def test_a_series_at_another_level_does_not_hide_the_others(level):
    X = np.column_stack([level + SERIES, 2 * level + SERIES[:, 0]])
    shares = nnls(np.vstack([X - level, np.ones(4)]), np.append(np.zeros(120), 1))[0]
    solution = up.WeightProblem.over(4).least_squares(X, np.full(120, level)).solve()
    assert_allclose(solution.weights, shares / shares.sum(), rtol=0, atol=1e-13)


def test_twins_beside_a_far_series_are_not_called_unique():
    X = 1e4 + np.column_stack([SERIES, SERIES, 1e4 + SERIES[:, 0]])
    assert up.WeightProblem.over(7).least_squares(X, np.full(120, 1e4)).solve().unique is False


@pytest.mark.parametrize(("k", "q"), [(4, 3), (2, 1.5), (3, 2)])
def test_a_weight_at_the_edge_of_the_support_is_exactly_zero(k, q):
    weights = up.WeightProblem([0.3, 1, 1.1, 2.5, 4], up.KSparse(k, q)).solve().weights
    assert np.count_nonzero(weights) == k


@pytest.mark.parametrize("kind", ["kl", "chi2"])
@pytest.mark.parametrize("as_caps", [False, True])
def test_a_large_ball_is_refuted_without_a_conic_solver(monkeypatch, kind, as_caps):
    # Moving a half's share from 0.5 to 0.75 takes at least this divergence.
    least = {"kl": 0.75 * np.log(1.5) + 0.25 * np.log(0.5), "chi2": 0.25}[kind]
    n = 2_000
    is_first = np.arange(n) < n / 2
    problem = up.WeightProblem(np.random.default_rng(0).normal(size=n))
    if as_caps:
        problem = problem.bounds(upper=np.where(is_first, 1.0, 0.5 / n))
    else:
        problem = problem.linear(is_first.astype(float), at_least=0.75)
    monkeypatch.delattr(direct, "solve")
    assert problem.divergence(at_most=1.001 * least, kind=kind).solve().certificate
    with pytest.raises(up.InfeasibleError, match="divergence"):
        problem.divergence(at_most=0.999 * least, kind=kind).solve()


def test_minimum_variance_with_turnover_among_many_assets():
    # The interior-point method's system has a dense block within a sparse matrix.
    rng = np.random.default_rng(0)
    n = 150
    returns = (rng.normal(size=(2 * n, 1)) + rng.normal(size=(2 * n, n))) * rng.uniform(0.004, 0.02, n)
    problem = up.WeightProblem.over(n).quadratic(np.cov(returns.T)).bounds(upper=0.05)
    problem = problem.turnover(np.full(n, 1 / n), at_most=0.8)
    alone = problem.solve("analytic", fallback=False)
    assert_allclose(alone.weights, problem.solve("CLARABEL").weights, rtol=0, atol=1e-12)


@pytest.mark.parametrize("limit", [lambda a: cp.sum_squares(a) <= 0.25, lambda a: cp.norm(a) <= 0.5])
def test_a_limit_that_leaves_one_point_certifies_no_other(limit):
    try:
        weights = up.WeightProblem([1, 2, 3, 4], up.Unified(4, 2)).subject_to(limit).solve().weights
    except up.SolveError as error:
        assert_allclose(error.weights, 0.25, atol=1e-3)
    else:
        assert_allclose(weights, 0.25, rtol=0, atol=1e-8)


def test_a_tie_in_a_batch_does_not_follow_the_row_before():
    model = up.WeightProblem.over(4).penalize(lambda a: cp.square(a[2] - 0.1) + cp.square(a[3]))
    for before in np.eye(4)[:2]:
        assert_allclose(model.solve_many([before, np.zeros(4)]).weights[1], [0.45, 0.45, 0.1, 0], atol=1e-6)
