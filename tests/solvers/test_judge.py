"""The verdict is about the problem that the user wrote. Each optimum comes from its conditions, by hand."""

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

import upcvx as up
from coupled_cases import problem_of
from oracle import cases

RIDGE = up.Unified(lam=0.5, q=2)  # its slope is the weight
BEST = np.array([0.1, 0.2, 0.25, 0.45])


def built(slopes=0.0, best=BEST):
    """The problem under `RIDGE` whose optimum is ``best``, once parts with these ``slopes`` are added."""
    return up.WeightProblem(1 - best - slopes, RIDGE)


def assert_found(problem, best):
    solution = problem.solve()
    error = abs(solution.weights - best).max()
    assert error <= 1e-9 * np.sum(best)
    assert np.isfinite(solution.value)
    assert solution.unique is not False
    return solution


@pytest.mark.parametrize("total", [1e-6, 1, 1e12])
def test_floors_above_an_equal_share(total):
    floors, shares = total * np.array([0.05, 0.6, 0.0, 0.1]), np.array([0.4, 0.1, 0.3, 0.2])
    problem = up.WeightProblem.over(4, total=total).penalize(lambda a: -shares @ cp.log(a - floors))
    demand = floors + shares * (total - floors.sum())
    elsewhere = total * np.array([0.1, 0.7, 0.05, 0.15])
    assert assert_found(problem, demand).unique
    assert_allclose(problem.solve(start=elsewhere).weights, demand, rtol=1e-9)
    assert not up.certify(problem, elsewhere).ok
    assert up.verify(problem, ["CLARABEL", "analytic"] if total == 1 else "analytic").ok


def test_a_limit_with_a_pole_near_equal_weights_holds():
    floors = np.array([0, 0, 0, 0.4])
    limit = np.sum(1 / (BEST - floors))
    problem = built(-0.001 / (BEST - floors) ** 2).subject_to(
        lambda a: cp.sum(cp.inv_pos(a - floors)) <= limit
    )
    assert_found(problem, BEST)


def test_logit_calibration():
    rng = np.random.default_rng(0)
    design = rng.lognormal(6, 0.5, 600)
    A = np.vstack([code == np.arange(4)[:, None] for code in rng.integers(4, size=(2, 600))]).astype(float)
    best = design * (0.5 + 1.5 * expit(rng.normal(0, 0.5, 8) @ A + np.log(0.5)))
    problem = up.WeightProblem.over(600, domain="orthant").linear(A, exactly=A @ best)
    problem = problem.penalize(
        lambda a: cp.sum(cp.rel_entr(a - design / 2, design / 2) + cp.rel_entr(2 * design - a, design))
    )
    assert_allclose(problem.solve().weights, best, rtol=1e-8)


@pytest.mark.parametrize("total", [1e-6, 1e9, 1e12])
def test_norms_at_any_total(total):
    index = BEST[::-1]
    losses = -(BEST - index) / np.linalg.norm(BEST - index) - 2 * BEST / np.linalg.norm(BEST)
    problem = up.WeightProblem(losses, total=total)
    assert_found(problem.penalize(lambda a: cp.norm(a - total * index) + 2 * cp.norm(a)), total * BEST)


@pytest.mark.parametrize("least", [1e-5, 1e-9])
@pytest.mark.parametrize("q", [2, 6])
def test_a_slack_limit_moves_nothing_under_a_skewed_prior(least, q):
    prior = np.array([least, 0.5, 0.3, 0.2 - least])
    best = np.array([least, 0.45, 0.3, 0.25 - least])
    problem = up.WeightProblem(-q * (best / (4 * prior)) ** (q - 1), up.Unified(1, q)).prior(prior)
    for limited in (problem.turnover(0.25, at_most=1.9), problem.effective_size(1.5)):
        assert_found(limited, best)


@pytest.mark.parametrize("none", [1e9, np.inf])
def test_caps_that_stand_for_none(none):
    caps = np.array([none, none, none, 0.4])
    slopes = np.array([0, 0, 0, 0.3])

    def excess(a):
        return cp.sum(cp.pos(a - caps))

    assert_found(built(slopes).subject_to(lambda a: excess(a) <= 0.05), BEST)
    assert_found(built(slopes).penalize(lambda a: 0.3 * excess(a)), BEST)


def test_an_idle_penalty_of_1e9_changes_nothing():
    for soft in (cp.pos, lambda x: cp.square(cp.pos(x))):
        assert_found(built().penalize(lambda a, soft=soft: 1e9 * soft(a[0] + a[1] - 0.35)), BEST)


def test_a_huge_loss_on_the_simplex_is_not_unbounded():
    best = np.array([0.6, 0.0, 0.1, 0.3])
    slopes = 0.3 * best / np.linalg.norm(best) - [0, 1e12, 0, 0]
    assert_found(built(slopes, best).penalize(lambda a: 0.3 * cp.norm(a)), best)


def test_the_value_at_the_edge_of_a_domain():
    problem = built([0, 0, 0, -0.2]).penalize(lambda a: (a[3] - 0.45) ** 1.5)
    assert assert_found(problem, BEST).value == pytest.approx(problem.losses @ BEST + BEST @ BEST / 2)
    assert_found(problem.bounds(upper=0.45), BEST)


def test_a_domain_may_be_what_binds():
    assert_found(built([0, 0, -0.2, -0.2]).subject_to(lambda a: cp.sqrt(a[2] + a[3] - 0.7) >= -1), BEST)


@pytest.mark.parametrize("share", [0.5, 0.999, 1.001, 2])
@pytest.mark.parametrize("held", [BEST, np.array([0.5, 0.2, 0.3, 0])], ids=["inside", "with a zero"])
def test_a_norm_holds_the_weights_at_its_tip_only_while_it_is_strong_enough(share, held):
    pull = np.array([-0.06, 0.02, 0.01, 0.03])
    strength = share * np.linalg.norm(pull)
    problem = built(pull, held).penalize(lambda a: strength * cp.norm(a - held))
    assert_found(problem, held + max(1 - share, 0) * pull)


@pytest.mark.parametrize("gain", [cp.log, cp.sqrt, lambda a: -cp.inv_pos(a)], ids=["log", "sqrt", "inverse"])
def test_a_weight_that_runs_away_is_no_answer(gain):
    problem = up.WeightProblem([0, 1, 2], domain="orthant").penalize(lambda a: -cp.sum(gain(a)))
    with pytest.raises((up.UnboundedError, up.SolveError)):
        problem.solve()


@pytest.mark.parametrize("misfit", [cp.norm, cp.norm1, cp.max])
def test_a_ray_that_leads_down_is_unbounded(misfit):
    X = np.array([[1.0, -1, 0], [0, 1, -1], [0.1, 0, 0]])
    with pytest.raises(up.UnboundedError):
        up.WeightProblem([-1, 0.2, 0.3], domain="orthant").penalize(lambda a: misfit(X @ a - 1)).solve()


def test_a_log_of_zero_is_not_blamed_on_the_tolerance():
    chances = np.array([[0.5, 0.1], [0.0, 0.0]])
    with pytest.raises(up.InfeasibleError):
        up.WeightProblem.over(2).penalize(lambda a: -cp.sum(cp.log(chances @ a))).solve()


def exactly(hessian, slopes):
    """The minimiser of a quadratic whose weights sum to 1, from mpmath matrices."""
    count = len(slopes)
    system = mp.ones(count + 1)
    system[:count, :count], system[count, count] = hessian, 0
    return np.array(mp.lu_solve(system, [*(-slopes), 1]).tolist(), dtype=float)[:count, 0]


def test_a_ridge_that_only_breaks_ties():
    rng = np.random.default_rng(0)
    donors = 100 + 20 * rng.normal(size=12) + 3 * rng.normal(size=(3, 12))
    treated, lam = donors @ rng.dirichlet(np.full(12, 20.0)), 1e-10
    with mp.workdps(60):
        X, y = mp.matrix(donors.tolist()), mp.matrix(treated.tolist())
        best = exactly(X.T * X + lam * mp.eye(12), -X.T * y)
    assert best.min() > 0
    problem = up.WeightProblem.over(12, up.Unified(lam, 2)).least_squares(donors, treated)
    assert_allclose(problem.solve().weights, best, rtol=0, atol=1e-8)


def test_a_definite_form_of_series_that_share_a_trend_is_solved_or_refused():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 5)) + 1e6 * np.outer(np.linspace(1, 2, 30), rng.uniform(0.5, 2, 5))
    Q, losses = X.T @ X, -2 * X.T @ (X @ np.full(5, 0.2) + 0.1 * rng.normal(size=30))
    with mp.workdps(60):
        best = exactly(2 * mp.matrix(Q.tolist()), mp.matrix(losses.tolist()))
    try:
        solution = up.WeightProblem(losses).quadratic(Q).solve()
    except up.SolveError as error:
        solution = str(error)
    if isinstance(solution, str):
        assert "least_squares" in solution
    else:
        assert_allclose(solution.weights, best, rtol=0, atol=1e-6)
        assert solution.unique is not False


def test_the_bound_is_of_first_order_and_never_understated():
    bounds = []
    for case in cases("coupled"):
        solution = problem_of(case).solve()
        bounds.append(solution.certificate.error_bound)
        # The stored optimum is that of data which were then rounded.
        assert abs(solution.weights - case["weights"]).max() <= bounds[-1] + 1e-14
    assert np.count_nonzero(np.less(bounds, 1e-10)) >= 190


@pytest.mark.parametrize("radius", [0.01, 0.1, 0.4])
def test_the_bound_holds_against_an_exact_optimum(radius):
    losses = np.array([0.3, 0.1, 0.35, 0.2])
    problem = up.WeightProblem(losses).subject_to(lambda a: cp.norm(a - 0.25) <= radius / 2)
    solution = problem.solve()
    with mp.workdps(60):
        slopes = mp.matrix(losses.tolist()) - mp.fsum(losses) / 4
        best = 0.25 - slopes * (radius / 2) / mp.norm(slopes)
        error = mp.norm(mp.matrix(solution.weights.tolist()) - best, mp.inf)
    assert error <= solution.certificate.error_bound < 1e-12


def test_an_answer_does_not_depend_on_earlier_solves():
    losses = cp.Parameter(4)

    def model():
        return up.WeightProblem.over(4).penalize(lambda a: losses @ a + 0.1 * cp.pos(cp.max(a) - 0.7))

    used, tied = model(), [0.0, 0.0, 0.0, 1.0]
    losses.value = np.array(tied)
    afresh = model().solve()
    assert afresh.unique is False
    for earlier in ([0, 1, 1, 1], [1, 0.5, 0, 1]):
        losses.value = np.array(earlier, dtype=float)
        used.solve()
        losses.value = np.array(tied)
        assert_allclose(used.solve().weights, afresh.weights, rtol=0, atol=1e-12)


def test_an_error_carries_the_best_point():
    problem = up.WeightProblem([0, 0.5]).penalize(lambda a: cp.sum(cp.exp(a)))
    first = brentq(lambda x: np.exp(x) - np.exp(1 - x) - 0.5, 0, 1, xtol=1e-15)
    with pytest.raises(up.SolveError) as caught:
        problem.solve(tol=1e-40)
    assert_allclose(caught.value.weights, [first, 1 - first], rtol=0, atol=1e-9)
    assert not caught.value.certificate.ok
