"""Ordinary typed problems get answers, in memory that follows their size."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import upcvx as up

rng = np.random.default_rng(0)
LOSSES = rng.random(8)
X, POSITIVE, POINTS = rng.normal(size=(30, 8)), rng.random((30, 8)), rng.normal(size=(8, 3))
INSIDE = rng.dirichlet(np.ones(8))
Y = X @ INSIDE + 0.1 * rng.normal(size=30)
HELD = np.array([0.3, 0.2, 0.1, 0.25, 0.15, 0, 0, 0])
CAPS = np.array([0.05, *[np.inf] * 7])
DISTANCES = abs(np.subtract.outer(np.arange(8.0), np.arange(8.0)))
level = cp.Variable()
plan = cp.Variable((8, 8), nonneg=True)


def blocks(vector, rows):
    return cp.reshape(vector, (rows, -1), order="F")


def information(a):
    return POINTS.T @ cp.diag(a) @ POINTS


# Each gives a penalty, or a penalty and constraints.
TYPED = {
    "no trade under a norm": lambda a: 5 * cp.norm(a - HELD),
    "no trade under a spread and impact": lambda a: cp.sum(2 * cp.abs(a - HELD) + cp.abs(a - HELD) ** 1.5),
    "a group lasso that drops a group": lambda a: 0.1 * cp.sum(cp.norm(blocks(a, 2), axis=0)),
    "a norm of excesses": lambda a: 9 * cp.norm(cp.pos(a - 0.2)),
    "an exact fit": lambda a: cp.norm1(X @ a - X @ INSIDE),
    "an intercept": lambda a: cp.norm_inf(X @ a + level - Y),
    "a maximum along an axis": lambda a: cp.sum(cp.max(blocks(X @ a - Y, 5), axis=0)),
    "a maximum of three": lambda a: cp.sum(cp.maximum(X @ a - Y, 2 * (Y - X @ a) - 0.1, 0.05)),
    "all differences": lambda a: 0.1 * cp.sum(cp.abs(a[:, None] - a[None, :])),
    "a running maximum": lambda a: cp.max(cp.cummax(X @ a) - X @ a),
    "a fractional tail": lambda a: cp.cvar(X @ a, 0.88),
    "the log of a minimum": lambda a: -cp.log(cp.min(POSITIVE @ a)),
    "empty counts": lambda a: -HELD @ cp.log(a),
    "a masked root": lambda a: -cp.sum(cp.sqrt(cp.multiply(HELD > 0, a))),
    "a divergence from sparse weights": lambda a: cp.sum(cp.kl_div(HELD, a)),
    "a cold entropy": lambda a: -1e-3 * cp.sum(cp.entr(a)),
    "the least eigenvalue": lambda a: -0.1 * cp.lambda_min(information(a)),
    "the trace of an inverse": lambda a: cp.tr_inv(information(a)),
    "a nuclear norm": lambda a: cp.normNuc(blocks(a, 2)),
    "limits of inf": lambda a: (cp.sum_squares(a), [cp.abs(a - 0.125) <= CAPS, cp.cumsum(a) <= 2 * CAPS]),
    "a ball of no radius": lambda a: (cp.sum(a), [cp.norm(a - INSIDE) <= 0]),
    "the same limit twice": lambda a: (cp.sum(a), [cp.norm(a) <= 0.5, cp.sum_squares(a) <= 0.25]),
    "a limit on each row": lambda a: (cp.sum(a), [cp.exp(X @ a - Y) <= 1.5 + POSITIVE @ a]),
    "a slack limit with a variable": lambda a: (cp.norm(a), [level + cp.sum(cp.pos(X @ a - level)) <= 50]),
    "a transport plan": lambda a: (
        0.05 * cp.sum(cp.multiply(DISTANCES, plan)),
        [cp.sum(plan, axis=1) == a, cp.sum(plan, axis=0) == INSIDE],
    ),
    "a matrix inequality": lambda a: (-level, [information(a) >> level * np.eye(3)]),
}


def parts_of(typed, a):
    made = typed(a)
    return made if isinstance(made, tuple) else (made, [])


@pytest.mark.parametrize("lam", [0, 0.05])
@pytest.mark.parametrize("name", TYPED)
def test_the_value_is_that_of_plain_cvxpy(name, lam):
    a = cp.Variable(8, nonneg=True)
    penalty, constraints = parts_of(TYPED[name], a)
    objective = cp.Minimize(LOSSES @ a + lam * cp.sum_squares(a) + penalty)
    plain = cp.Problem(objective, [cp.sum(a) == 1, *constraints]).solve("CLARABEL", canon_backend="SCIPY")
    problem = up.WeightProblem(LOSSES, up.Unified(lam, 2)).penalize(lambda a: parts_of(TYPED[name], a)[0])
    solution = problem.subject_to(lambda a: parts_of(TYPED[name], a)[1]).solve()
    assert solution.value == pytest.approx(plain, abs=1e-6)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (20, 80), (100, 500)])
def test_a_d_optimal_design_in_raw_units(low, high):
    V = np.vander(np.linspace(low, high, 21), 3)
    weights = up.WeightProblem.over(21).penalize(lambda a: -cp.log_det(V.T @ cp.diag(a) @ V)).solve().weights
    assert_allclose(weights, np.isin(np.arange(21), [0, 10, 20]) / 3, rtol=0, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-160, 1e-300])
def test_the_scale_of_a_samples_probabilities_changes_nothing(unit):
    chances = np.array([[1.0, 0], [1, 0], [1, 0], [0, 1]]) * np.array([1, unit, 1, unit])[:, None]
    solution = up.WeightProblem.over(2).penalize(lambda a: -cp.sum(cp.log(chances @ a))).solve()
    assert_allclose(solution.weights, [0.75, 0.25], rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_spread_and_market_impact_give_each_weight(seed):
    rng = np.random.default_rng(seed)
    covariance = np.cov(0.01 * rng.normal(size=400) + 0.015 * rng.normal(size=(15, 400)))
    best = rng.dirichlet(np.full(15, 3.0))
    held = np.where(rng.random(15) < 0.4, best, 1 / 15)
    trades = best - held
    signs = np.where(trades == 0, rng.uniform(-0.9, 0.9, 15), np.sign(trades))
    losses = -6 * covariance @ best - signs * (2e-4 + 3e-3 * abs(trades) ** 0.5)
    problem = up.WeightProblem(losses).quadratic(covariance, 3)
    solution = problem.penalize(
        lambda a: 2e-4 * cp.norm1(a - held) + 2e-3 * cp.sum(cp.abs(a - held) ** 1.5)
    ).solve()
    assert_allclose(solution.weights, best, rtol=0, atol=1e-10)
    assert (solution.certificate.level, solution.unique) == ("kkt", True)


def test_a_total_variation_ball_on_losses_of_many_sizes():
    losses = np.exp(np.random.default_rng(0).normal(-12, 5, 200))
    worst = (np.sort(losses)[40:].sum() + 40 * losses.max()) / 200  # a fifth moves from the least to the top
    assert up.WeightProblem(-losses).turnover(1 / 200, at_most=0.4).solve().value == pytest.approx(-worst)


@pytest.mark.parametrize(
    "penalty",
    [
        lambda a: cp.norm(a - 1 / a.size),
        lambda a: cp.log_sum_exp(a.size * a),
        lambda a: cp.sum_largest(a, 10),
        lambda a: cp.square(cp.norm1(a - 1 / a.size)),
        lambda a: cp.tv(a),
    ],
    ids=["norm", "log_sum_exp", "sum_largest", "a squared sum", "tv"],
)
def test_memory_is_linear_in_the_items(penalty):
    def peak(count):
        problem = up.WeightProblem(np.random.default_rng(0).random(count), up.Unified(count, 2))
        tracemalloc.start()
        try:
            problem.penalize(penalty).solve()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(20)  # loads the libraries
    assert peak(4000) < 8 * peak(1000)
