"""Problems with coupled parts: exact, certified, and the same in any units."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq, nnls
from scipy.special import entr, softmax

import upcvx as up
from coupled_cases import NAMED, problem_of
from coupled_family import draw
from oracle import DATA, cases, needs_data

COUPLED = cases("coupled")
RNG = np.random.default_rng(0)
N = 7
F, BASE = RNG.uniform(0.1, 1, N), RNG.dirichlet(np.full(N, 3))
X, Y, V = RNG.normal(size=(9, N)), 0.3 * RNG.normal(size=9), RNG.normal(size=(N, 3))


def assert_exact(solution, weights):
    error = abs(solution.weights - weights).max()
    certificate = solution.certificate
    assert (certificate.level, certificate.unique) == ("kkt", True)
    assert error <= min(1e-12, certificate.error_bound)
    assert np.array_equal(solution.weights == 0, np.equal(weights, 0))


@pytest.mark.parametrize("solver", ["CLARABEL", "analytic"])
def test_reference_cases_typed_in_cvxpy(solver):
    bounds = []
    for case in COUPLED:
        solution = problem_of(case).solve(solver, fallback=False)
        assert_exact(solution, case["weights"])
        bounds.append(solution.certificate.error_bound)
    assert np.quantile(bounds, 0.95) < 1e-4


def test_reference_cases_through_named_parts():
    for case in COUPLED:
        if any(part["kind"] in NAMED for part in case["parts"]):
            assert_exact(problem_of(case, named=True).solve(), case["weights"])


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
def test_other_solvers_are_polished_too(solver):
    for case in COUPLED[::12]:
        assert_exact(problem_of(case).solve(solver, fallback=False, verbose=False), case["weights"])


@given(st.sampled_from(COUPLED), st.floats(-12, 12), st.floats(-12, 12))
def test_units_change_nothing(case, objective_decades, limit_decades):
    problem = problem_of(case, unit=10**objective_decades, limit_unit=10**limit_decades)
    assert_exact(problem.solve(), case["weights"])


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_random_feasible_problems_are_solved(first_seed):
    for seed in range(first_seed, first_seed + 30):
        made = draw(seed, largest=150)
        solution = made.problem.solve()
        for function, limit in made.limits:
            assert function(cp.Constant(solution.weights)).value <= limit + 1e-9 * (abs(limit) + 1e-3)
        assert up.certify(made.problem, made.inside).violation < 1e-9


def information(a):
    return V.T @ cp.diag(a) @ V


PENALTIES = {
    "log det": lambda a: -cp.log_det(information(a)),
    "top eigenvalue": lambda a: cp.lambda_max(information(a)),
    "geometric mean": lambda a: -cp.geo_mean(a),
    "3-norm": lambda a: cp.pnorm(a - BASE, 3),
    "soft maximum": lambda a: cp.log_sum_exp(X @ a),
    "norm at its apex": lambda a: 3 * cp.norm(a[:3]),
    "norm": lambda a: cp.norm(X @ a - Y),
    "squared norm": lambda a: cp.norm(X @ a - Y) ** 2,
    "hinge": lambda a: cp.sum(cp.pos(a - 0.2)) + cp.sum(cp.neg(a[:2] - 0.3)),
    "root": lambda a: -cp.sum(cp.sqrt(a + 0.1)) - cp.sum(cp.log1p(2 * a)),
    "divergences": lambda a: cp.sum(cp.kl_div(a, BASE) + cp.kl_div(2 * BASE, a)) / 3,
    "some entropy": lambda a: -cp.sum(cp.entr(a[1:4])) + cp.rel_entr(0.3, a[0]),
    "shifted form": lambda a: cp.quad_form(a - BASE, X.T @ X) + cp.quad_form(V.T @ a + 1, np.diag([1, 2, 0])),
    "ratio": lambda a: cp.quad_over_lin(X @ a - Y, a[0] + 0.5) + cp.sum_squares(a[1:] - a[:-1]) / 2,
    "cube": lambda a: BASE @ (a + 0.1) ** 3 + cp.abs(0.5 - 2 * a[2]),
}


def by_hand(penalty, *limits):
    a = cp.Variable(N, nonneg=True)
    objective = F @ a + 0.3 * cp.sum_squares(a) + penalty(a)
    problem = cp.Problem(cp.Minimize(objective), [cp.sum(a) == 1, *(limit(a) for limit in limits)])
    with warnings.catch_warnings(action="ignore"):
        problem.solve("SCS", eps=1e-10)
    return a.value, problem.value


@pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
def test_atoms_against_cvxpy_by_hand(penalty):
    problem = up.WeightProblem(F, up.Unified(0.3, 2)).penalize(penalty)
    solution = problem.solve(fallback=False)
    weights, value = by_hand(penalty)
    assert solution.certificate.level == "kkt"
    assert_allclose(solution.weights, weights, atol=1e-6)
    assert solution.value == pytest.approx(value, abs=1e-7)
    exported, exported_weights = problem.to_cvxpy()
    with warnings.catch_warnings(action="ignore"):
        exported.solve("SCS", eps=1e-9)
    assert_allclose(exported_weights.value, weights, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["log det", "geometric mean", "soft maximum", "norm at its apex", "shifted form"]
)
def test_derivatives_against_finite_differences(name):
    problem = up.WeightProblem(F, up.Unified(0.3, 2)).penalize(PENALTIES[name])
    direction = np.cos(np.arange(N))
    above, below = (problem.with_losses(F + step * direction).solve().weights for step in (1e-6, -1e-6))
    solution = pickle.loads(pickle.dumps(problem.solve()))
    assert_allclose(solution.jacobian_product(direction), (above - below) / 2e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("limit", "at"),
    [
        (lambda a, b: 3 * cp.norm(a - BASE) <= b, 0.3),
        (lambda a, b: b >= cp.sum_largest(a, 2), 0.5),
        (lambda a, b: cp.NonNeg(b + cp.sum(cp.entr(a))), -1.8),
        (lambda a, b: cp.NonNeg(b - cp.max(a)), 0.23),
        (lambda a, b: 1e6 * cp.norm1(a - BASE) <= b, 2e5),
        (lambda a, b: cp.abs(a - BASE) <= b, 0.05),
    ],
)
def test_shadow_prices_against_finite_differences(limit, at):
    def solved(b):
        return up.WeightProblem(F, up.Unified(0.3, 2)).subject_to(lambda a: limit(a, b), name="limit").solve()

    step = 1e-6 * abs(at)
    slope = (solved(at + step).value - solved(at - step).value) / (2 * step)
    assert slope < 0
    assert abs(np.sum(solved(at).shadow_prices["limit"])) == pytest.approx(-slope, rel=1e-6)


def test_an_optimum_that_is_not_unique_says_so():
    twins = np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    solution = up.WeightProblem.over(3).least_squares(twins, [0.6, 0.4]).solve()
    assert (solution.certificate.unique, solution.certificate.error_bound) == (False, 1.0)
    assert_allclose(twins @ solution.weights, [0.6, 0.4], atol=1e-12)


def test_twins_at_the_edge_are_not_called_unique():
    twins = np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    problem = up.WeightProblem.over(3).least_squares(twins, [0.6, 0.4])
    assert problem.solve(start=[0.6, 0.0, 0.4]).certificate.unique is not True


def exact_least_squares(donors, target):
    """On the simplex, a homogeneous non-negative fit has the same direction."""
    weights = nnls(
        np.vstack([donors - target[:, None], np.ones(donors.shape[1])]), np.eye(len(target) + 1)[-1]
    )[0]
    return weights / weights.sum()


def test_a_wide_fit_with_no_penalty_has_a_proved_bound():
    rng = np.random.default_rng(1)
    donors = 100 + rng.normal(size=(12, 30)).cumsum(axis=0)
    target = 100 + 2 * rng.normal(size=12).cumsum()
    solution = up.WeightProblem.over(30).least_squares(donors, target).solve()
    error = abs(solution.weights - exact_least_squares(donors, target)).max()
    assert error < 1e-10
    assert error <= solution.certificate.error_bound < 1e-3


@needs_data
def test_synthetic_california():
    table = pd.read_csv(DATA / "california_prop99.csv", sep=";")
    sales = table.pivot(index="Year", columns="State", values="PacksPerCapita").loc[:1988]
    target = sales.pop("California")
    problem = up.WeightProblem.over(sales.columns)
    exact = exact_least_squares(sales.to_numpy(), target.to_numpy())
    for built in (
        problem.least_squares(sales, target),
        problem.penalize(lambda a: cp.sum_squares(sales @ a - target)),
    ):
        solution = built.solve()
        assert_allclose(solution.weights, exact, rtol=0, atol=1e-10)
        assert solution["Utah"] == pytest.approx(0.393908023, abs=1e-9)


def test_an_entropy_floor_gives_a_softmax():
    f = np.array([1, 2, 4, 8, 160.0])
    exact = softmax(-f / brentq(lambda t: entr(softmax(-f / t)).sum() - 0.7, 0.05, 50, xtol=1e-15))
    problem = up.WeightProblem(f).subject_to(lambda a: cp.sum(cp.entr(a)) >= 0.7)
    for solver in ("CLARABEL", "analytic"):
        assert_allclose(problem.solve(solver, fallback=False).weights, exact, rtol=1e-10)


@pytest.mark.parametrize("paradigm", [None, up.Entropy(0.3)], ids=repr)
def test_a_large_kl_ball_is_right_relative_to_its_weights(paradigm):
    f = np.random.default_rng(0).normal(size=30_000)
    temperature = brentq(lambda t: np.log(len(f)) - entr(softmax(-f / t)).sum() - 0.2, 0.5, 9, xtol=1e-15)
    solution = up.WeightProblem(f, paradigm).divergence(at_most=0.2).solve()
    assert_allclose(solution.weights, softmax(-f / temperature), rtol=1e-10)
    assert solution.certificate.relative_error < 1e-10


def test_large_sparse_parts_stay_sparse():
    n = 4000
    f = np.random.default_rng(0).normal(size=n)
    differences = sp.diags_array([1.0, -1.0], offsets=[0, 1], shape=(n - 1, n), format="csr")
    solution = up.WeightProblem(f / n, up.Unified(4, 2)).least_squares(differences, np.zeros(n - 1)).solve()
    # No bound is active, so the optimum solves one linear system.
    solve = sp.linalg.factorized(sp.csc_array(8 * sp.eye_array(n) + 2 * differences.T @ differences))
    tilted, flat = solve(-f / n), solve(np.ones(n))
    assert_allclose(solution.weights, tilted + flat * (1 - tilted.sum()) / flat.sum(), rtol=1e-10)


def test_many_kinks_with_no_curvature():
    n = 600
    rng = np.random.default_rng(0)
    f, last = rng.normal(size=n), rng.dirichlet(np.ones(n))
    # An item is sold if the best one is cheaper by more than the cost of selling and buying.
    exact = np.where(f > f.min() + 2 * 1.5, 0.0, last)
    exact[f.argmin()] += 1 - exact.sum()
    weights = up.WeightProblem(f).turnover(last, cost=1.5).solve("analytic", fallback=False).weights
    assert_allclose(weights, exact, rtol=1e-13)


def test_parameters_count_at_their_present_values():
    scale, cap = cp.Parameter(nonneg=True, value=1e9), cp.Parameter(value=0.6)
    problem = up.WeightProblem([1, 2, 4], up.Unified())
    for limit in (lambda a: scale * a[0] <= cap * scale, lambda a: scale * cp.max(a) <= cap * scale):
        built = problem.subject_to(limit)
        for scale.value, cap.value in ((1e9, 0.6), (1e-9, 0.7), (1.0, 0.55)):
            assert_allclose(built.solve().weights, [cap.value, 1 - cap.value, 0], atol=1e-14)


def test_the_users_own_variables_get_their_values():
    level = cp.Variable(nonneg=True)
    problem = up.WeightProblem([1, 2, 4], up.Unified()).subject_to(lambda a: a <= level)
    solution = problem.penalize(lambda a: level**2 / 3).solve()
    assert_allclose([*solution.weights, level.value], [9 / 14, 5 / 14, 0, 9 / 14], atol=1e-13)


def test_risk_parity_on_the_orthant():
    covariance = 1e-4 * X.T @ X
    weights = (
        up.WeightProblem.over(N, up.LogBarrier(1), domain="orthant").quadratic(covariance).solve().weights
    )
    assert_allclose(weights * (covariance @ weights), 0.5, rtol=1e-12)


def test_a_penalty_with_a_kink_is_counted_once():
    paradigm = up.Custom(lambda a: cp.abs(a - 0.2) + a**2)
    solution = up.WeightProblem(F, paradigm).solve()
    weights = solution.weights
    assert solution.value == pytest.approx(F @ weights + abs(weights - 0.2).sum() + weights @ weights)
    assert_allclose(weights, paradigm.weights(F), atol=1e-13)


def test_a_start_gives_the_same_answer_in_fewer_steps(capsys):
    def solved(losses, start):
        problem = up.WeightProblem(losses).least_squares(X, Y).effective_size(at_least=5)
        solution = problem.solve(start=start, progress=True)
        return solution, capsys.readouterr().err.count("step")

    first, _ = solved(F, None)
    cold, cold_steps = solved(F + 0.01 * BASE, None)
    warm, warm_steps = solved(F + 0.01 * BASE, first)
    assert_allclose(warm.weights, cold.weights, atol=1e-14)
    assert warm_steps < cold_steps


@pytest.mark.parametrize("level", [1e2, 1e6, 1e9])
def test_a_common_level_hides_no_difference(level):
    errors = (np.random.default_rng(0).normal(size=(120, 3)) * [1, 1.5, 2] * 1024).round() / 1024
    exact = np.linalg.solve(errors.T @ errors, np.ones(3))
    series, problem = level + errors, up.WeightProblem.over(3)
    for built in (
        problem.least_squares(series, np.full(120, level)),
        problem.penalize(lambda a: cp.sum_squares(series @ a - level)),
        problem.quadratic(level + errors.T @ errors),
    ):
        assert_exact(built.solve(), exact / exact.sum())


def test_the_price_of_the_total_includes_a_common_level():
    def solved(total):
        problem = up.WeightProblem(F, up.Unified(1, 2), total=total).least_squares(X + 30, Y + 30)
        problem = problem.quadratic(X.T @ X + 500)
        return problem.subject_to(lambda a: cp.sum_squares((V.T + 20) @ a - 20) <= 0.02, name="ball").solve()

    assert solved(1).shadow_prices["ball"] < 0
    slope = (solved(1 + 1e-7).value - solved(1 - 1e-7).value) / 2e-7
    assert solved(1).shadow_prices["sum"] == pytest.approx(slope, rel=1e-7)


@pytest.mark.parametrize("level", [1e4, 1e6])
def test_series_of_different_sizes_that_share_a_trend(level):
    rng = np.random.default_rng(0)
    trend = level * np.linspace(1, 2, 20)
    series = np.outer(trend, rng.uniform(0.2, 3, 30)) + rng.normal(size=(20, 30))
    target = trend + 2 * rng.normal(size=20)
    solution = up.WeightProblem.over(30).least_squares(series, target).solve()
    error = abs(solution.weights - exact_least_squares(series, target)).max()
    assert (solution.certificate.level, solution.unique) == ("kkt", True)
    assert error < min(1e-8, 10 * solution.certificate.error)


def test_a_start_does_not_hold_a_norm_at_its_apex():
    problem = up.WeightProblem([3, 3, 0], up.Unified(1, 2)).penalize(lambda a: 2**0.5 * cp.norm(a[:2]))
    at_the_apex = problem.solve()
    assert at_the_apex.weights.tolist() == [0, 0, 1]
    # With equal first weights the norm adds 1 to their losses, and then all three tie.
    assert_allclose(problem.with_losses([0, 0, 1]).solve(start=at_the_apex).weights, 1 / 3, rtol=1e-12)


@pytest.mark.parametrize("paradigm", [up.Entropy(1), up.Unified(1, 1.2)], ids=repr)
def test_penalties_near_the_entropy_on_the_orthant(paradigm):
    weights = up.WeightProblem(-F, paradigm, "orthant").quadratic(np.eye(N)).solve().weights
    slopes = np.log(weights) + 1 if paradigm == up.Entropy(1) else 1.2 * weights**0.2
    assert_allclose(slopes + 2 * weights, F, rtol=1e-12)
