"""Learning against the worst case. Expected values come from duals derived by hand, or are exact."""

import warnings
from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize as scipy_minimize
from sklearn.linear_model import LinearRegression, Ridge

import upcvx as up

N = 40
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3))
Y = X.sum(axis=1) + RNG.standard_t(4, N)
PRIOR = RNG.dirichlet(np.full(N, 5))
HALF = np.arange(N) < N // 2


def kl_ball(f, t):
    level, above, u = cp.Variable(), cp.Variable(N), cp.Variable(N)
    return t + 0.2 * level, [f - t <= above, cp.ExpCone(above, level * np.ones(N), u), PRIOR @ u <= level]


def turnover(f, t):
    price = cp.Variable(N)
    return t + PRIOR @ price, [f - price <= t, cp.abs(price) <= 2]


def group(f, t):
    price = cp.Variable(nonneg=True)
    return t + 0.1 * price, [f - price * HALF <= t]


def ball(f, t):
    price = cp.Variable(N)
    return t + PRIOR @ price + 0.1 * cp.norm2(price), [f - price <= t]


def moments(f, t):
    price = cp.Variable((3, 3), PSD=True)
    return t + 0.6 * cp.trace(price), [f - cp.diag(X @ price @ X.T) <= t]


# The paradigm, the weight model, and the dual in the losses f and the multiplier t of the sum.
CASES = {
    "maximum": (None, None, lambda f, t: (cp.max(f), [])),
    "CVaR": (None, lambda p: p.bounds(upper=1 / 8), lambda f, t: (t + cp.sum(cp.pos(f - t)) / 8, [])),
    "top 5": (
        None,
        lambda p: p.with_domain(total=5).bounds(upper=1),
        lambda f, t: (cp.sum_largest(f, 5), []),
    ),
    "KL ball": (None, lambda p: p.divergence(0.2, base=PRIOR), kl_ball),
    "chi-square ball": (
        None,
        lambda p: p.divergence(0.5, "chi2"),
        lambda f, t: (t + np.sqrt(1.5 / N) * cp.norm2(cp.pos(f - t)), []),
    ),
    "soft maximum": (up.Entropy(2), None, lambda f, t: (2 * cp.log_sum_exp(f / 2), [])),
    "prior": (
        up.Entropy(2),
        lambda p: p.prior(PRIOR),
        lambda f, t: (2 * cp.log_sum_exp(f / 2 + np.log(N * PRIOR)), []),
    ),
    "squares": (up.Unified(9, 2), None, lambda f, t: (t + cp.sum_squares(cp.pos(f - t)) / 36, [])),
    "cubes": (up.Unified(100 / 3, 3), None, lambda f, t: (t + cp.sum(cp.pos(f - t) ** 1.5) / 15, [])),
    "roots": (up.Unified(-2, 0.5), None, lambda f, t: (t + cp.sum(cp.inv_pos(t - f)), [])),
    "inverses": (up.Unified(0.01, -1), None, lambda f, t: (t - 0.2 * cp.sum(cp.sqrt(t - f)), [])),
    "barrier": (up.LogBarrier(1), None, lambda f, t: (t - cp.sum(cp.log(t - f)) - N, [])),
    "binary entropy": (
        up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a)),
        None,
        lambda f, t: (t + cp.sum(cp.logistic(f - t)), []),
    ),
    "kinked": (
        up.Custom(lambda a: 3 * cp.pos(a - 0.1)),
        None,
        lambda f, t: (t + 0.1 * cp.sum(cp.pos(f - t)), [f - t <= 3]),
    ),
    "box": (
        up.Custom(lambda a: 2 * a),
        lambda p: p.with_domain("orthant").bounds(upper=1),
        lambda f, t: (cp.sum(cp.pos(f - 2)), []),
    ),
    "orthant": (up.Unified(1, 2), lambda p: p.with_domain("orthant"), lambda f, t: (cp.sum(f**2) / 4, [])),
    "group": (None, lambda p: p.group(HALF, at_most=0.1), group),
    "turnover": (None, lambda p: p.turnover(PRIOR, cost=2), turnover),
    "typed ball": (None, lambda p: p.subject_to(lambda a: cp.norm2(a - PRIOR) <= 0.1), ball),
    "typed penalty": (
        None,
        lambda p: p.penalize(lambda a: 9 * cp.sum_squares(a)),
        lambda f, t: (t + cp.sum_squares(cp.pos(f - t)) / 36, []),
    ),
    "semidefinite": (
        None,
        lambda p: p.subject_to(lambda a: X.T @ cp.diag(a) @ X << 0.6 * np.eye(3)),
        moments,
    ),
}


def both_signs(residuals):
    return cp.hstack([residuals[HALF], -residuals[HALF]])


@cache
def optimum(case, loss=cp.square, ridge=0.0):
    w = cp.Variable(3)
    value, constraints = CASES[case][2](loss(X @ w - Y), cp.Variable())
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(cp.Minimize(value + ridge * cp.sum_squares(w)), constraints).solve(cp.CLARABEL)


def fit(coefficients, _, y=Y):
    roots = np.sqrt(coefficients)
    return np.linalg.lstsq(X * roots[:, None], y * roots)[0]


def squares(w):
    return (X @ w - Y) ** 2


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("loss", "ridge"), [(cp.square, 0.0), (cp.abs, 0.1)])
def test_minimize_agrees_with_the_dual(case, loss, ridge):
    paradigm, rules, _ = CASES[case]
    w = cp.Variable(3)
    regularizer = ridge * cp.sum_squares(w) if ridge else None
    result = up.minimize(paradigm, loss(X @ w - Y), regularizer, worst_case=True, weight_model=rules)
    assert result.value == pytest.approx(optimum(case, loss, ridge), rel=1e-6)
    assert result.gap < 1e-6 * abs(result.value)
    assert result.is_global
    assert result.n_iter <= 3  # the conic answer stands


@pytest.mark.parametrize("case", [case for case in CASES if case != "semidefinite"])
def test_alternate_agrees_with_the_dual_and_its_weights_balance(case):
    paradigm, rules, _ = CASES[case]
    result = up.alternate(paradigm, fit, squares, n_losses=N, worst_case=True, weight_model=rules)
    assert result.value == pytest.approx(optimum(case), rel=1e-6)
    assert result.gap < 1e-7 * abs(result.value)
    assert result.is_global
    assert_allclose(fit(result.weights, None), result.x, atol=1e-4)


@pytest.mark.parametrize("case", ["CVaR", "soft maximum", "typed ball"])
def test_the_gap_brackets_the_optimum_after_every_round(case):
    paradigm, rules, _ = CASES[case]
    seen = []
    up.alternate(
        paradigm, fit, squares, np.zeros(3), worst_case=True, weight_model=rules, callback=seen.append
    )
    assert seen[0].gap > 0.01
    for result in seen:
        assert result.value - result.gap - 1e-6 <= optimum(case) <= result.value + 1e-6


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("loss", [cp.square, cp.abs])
def test_units_do_not_change_the_answer(unit, loss):
    w = cp.Variable(3)
    result = up.minimize(None, loss(X @ w - unit * Y), worst_case=True, weight_model=CASES["CVaR"][1])
    assert result.value / loss(unit).value == pytest.approx(optimum("CVaR", loss), rel=1e-6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-50, 50), min_size=1, max_size=6), st.sampled_from([1e-5, 1.0, 1e5]))
def test_the_minimax_point_is_the_midrange(points, unit):
    points = unit * np.array(points)
    x = cp.Variable()
    for result in (
        up.minimize(None, cp.square(x - points), worst_case=True),
        up.alternate(None, lambda c, _: c @ points, lambda x: (points - x) ** 2, 0.0, worst_case=True),
    ):
        assert result.x == pytest.approx((points.min() + points.max()) / 2, abs=1e-4 * unit)
        assert result.is_global


def test_the_weights_are_those_that_balance_and_not_the_worst_at_x_alone():
    # The slopes at the tie are 1 and -2, which the weights 2/3 and 1/3 cancel.
    x = cp.Variable()
    result = up.minimize(None, {"up": x, "down": 3 - 2 * x, "idle": x - 5}, worst_case=True)
    assert (result.x, result.value) == (pytest.approx(1), pytest.approx(1))
    assert_allclose(result.to_series()[["up", "down", "idle"]], [2 / 3, 1 / 3, 0], atol=1e-7)
    assert result.gap < 1e-7


@pytest.mark.parametrize("case", ["maximum", "soft maximum", "KL ball", "chi-square ball"])
def test_affine_losses_need_no_constraints(case):
    paradigm, rules, _ = CASES[case]
    w = cp.Variable(3)
    result = up.minimize(paradigm, both_signs(X @ w - Y), worst_case=True, weight_model=rules)
    assert result.value == pytest.approx(optimum(case, both_signs), rel=1e-6)
    assert result.is_global


def test_a_geometric_mean_among_the_rules():
    # With a[0] * a[1] * a[2] >= 1/54 and two equal losses, the worst weights are (1/6, 1/6, 2/3).
    x = cp.Variable()
    result = up.minimize(
        None,
        cp.square(x) + np.array([0.0, 0.0, 3.0]),
        worst_case=True,
        weight_model=lambda p: p.subject_to(lambda a: cp.geo_mean(a) >= 54 ** (-1 / 3)),
    )
    assert (result.value, result.n_iter) == (pytest.approx(2, rel=1e-7), 1)


def test_data_without_noise_are_fitted_exactly():
    w, exact = cp.Variable(3), X.sum(axis=1)
    for result in (
        up.minimize(None, cp.square(X @ w - exact), worst_case=True),
        up.minimize(None, cp.abs(X @ w - exact), worst_case=True),
        up.alternate(
            None, lambda c, x: fit(c, x, exact), lambda w: (X @ w - exact) ** 2, n_losses=N, worst_case=True
        ),
    ):
        assert_allclose(result.x, 1, atol=1e-6)


def test_an_estimator_with_labelled_groups_and_a_regularizer():
    groups = np.array(list("abcd"))[np.arange(N) % 4]

    def ridge(coefficients, _):
        by_sample = coefficients[np.searchsorted(list("abcd"), groups)] / 10
        return Ridge(0.1, fit_intercept=False).fit(X, Y, by_sample)

    result = up.alternate(
        None,
        ridge,
        lambda model: pd.Series(squares(model.coef_)).groupby(groups).mean()[::-1],
        names=list("abcd"),
        regularizer=lambda model: 0.1 * model.coef_ @ model.coef_,
        worst_case=True,
    )
    w = cp.Variable(3)
    worst = cp.maximum(*(cp.sum_squares(X[groups == g] @ w - Y[groups == g]) / 10 for g in "abcd"))
    expected = cp.Problem(cp.Minimize(worst + 0.1 * cp.sum_squares(w))).solve(cp.CLARABEL)
    assert result.value == pytest.approx(expected, rel=1e-7)


def test_each_row_of_a_matrix_has_its_own_worst_case():
    w = cp.Variable(3)
    rows = cp.reshape(cp.square(X @ w - Y), (10, 4), order="C")
    for paradigm, worst in ((None, cp.max(rows, axis=1)), (up.Entropy(1), cp.log_sum_exp(rows, axis=1))):
        result = up.alternate(
            paradigm,
            lambda c, x: fit(c.ravel(), x),
            lambda w: squares(w).reshape(10, 4),
            n_losses=(10, 4),
            worst_case=True,
        )
        assert result.value == pytest.approx(cp.Problem(cp.Minimize(cp.sum(worst))).solve(), rel=1e-6)


@pytest.mark.parametrize("paradigm", [up.Entropy(1), up.Unified(1, 2)], ids=repr)
def test_the_worst_case_keeps_to_limits_across_rows(paradigm):
    result = up.alternate(
        paradigm,
        lambda c, x: fit(c.ravel(), x),
        lambda w: squares(w).reshape(10, 4),
        n_losses=(10, 4),
        worst_case=True,
        weight_model=lambda p: p.across_rows(at_most=2.6),
    )
    w, prices, t = cp.Variable(3), cp.Variable((1, 4), nonneg=True), cp.Variable((10, 1))
    rows = cp.reshape(cp.square(X @ w - Y), (10, 4), order="C") - prices
    if paradigm == up.Entropy(1):
        worst = cp.sum(cp.log_sum_exp(rows, axis=1))
    else:
        worst = cp.sum(t) + cp.sum_squares(cp.pos(rows - t)) / 4
    expected = cp.Problem(cp.Minimize(worst + 2.6 * cp.sum(prices))).solve(cp.CLARABEL)
    assert prices.value.max() > 0.01
    assert result.value == pytest.approx(expected, rel=1e-6)


def test_a_numerical_fit_closes_the_gap_to_its_own_accuracy():
    def numerical(c, w):
        return scipy_minimize(lambda w: c @ squares(w), w).x

    result = up.alternate(
        None, numerical, squares, np.zeros(3), worst_case=True, weight_model=CASES["CVaR"][1]
    )
    assert result.value == pytest.approx(optimum("CVaR"), rel=1e-5)


def test_a_fit_of_one_small_step_does_not_pass_for_converged():
    def step(c, w):
        return w - 0.01 * X.T @ (c * (X @ w - Y))

    with pytest.warns(up.ConvergenceWarning):
        result = up.alternate(None, step, squares, np.zeros(3), worst_case=True, max_iter=30)
    assert not result.is_global


def test_a_fit_with_a_hidden_penalty_is_found_out():
    def shrunk(c, _):
        return Ridge(5.0, fit_intercept=False).fit(X, Y, c)

    start = LinearRegression(fit_intercept=False).fit(X, Y)
    with pytest.warns(up.ConvergenceWarning, match="regularizer"):
        result = up.alternate(
            up.Entropy(9), shrunk, lambda model: squares(model.coef_), start, worst_case=True
        )
    assert (result.is_global, result.gap) == (False, np.inf)


def test_a_fit_that_jumps_leaves_an_honest_gap():
    # A weighted median is always one of the points, but the optimum, 5, lies between them.
    points = np.array([0.0, 1.0, 10.0])
    with pytest.warns(up.ConvergenceWarning, match="several minimisers"):
        result = up.alternate(
            None,
            lambda c, _: points[np.searchsorted(np.cumsum(c), 0.5)],
            lambda x: abs(points - x),
            n_losses=3,
            worst_case=True,
        )
    assert not result.is_global
    assert result.value - result.gap <= 5 < result.value


@pytest.mark.parametrize(
    "paradigm", [up.RootLoss(0.5), up.LogLoss(), up.ExponentialDecay(2), up.KSparse(2)], ids=repr
)
def test_a_paradigm_without_a_penalty_is_refused(paradigm):
    with pytest.raises(up.InputError, match="needs a fixed penalty"):
        up.alternate(paradigm, fit, squares, n_losses=N, worst_case=True)
    with pytest.raises(up.InputError, match="needs a fixed penalty"):
        up.minimize(paradigm, cp.square(cp.Variable(2)), worst_case=True)


@pytest.mark.parametrize(
    ("make", "rules", "kind", "cause"),
    [
        (lambda x: (x,), None, up.UnboundedError, "without limit"),
        (lambda x: (x**2, None, [x >= 1, x <= 0]), None, up.InfeasibleError, r"constraints\[1\]"),
        (lambda x: (x**2,), lambda p: p.bounds(upper=0.4), up.InfeasibleError, "upper bounds"),
        (
            lambda x: (x**2,),
            lambda p: p.group([0], at_least=0.6).group([1], at_least=0.6),
            up.InfeasibleError,
            "group",
        ),
        (lambda x: (x**2,), lambda p: p.with_losses(2 * p.losses), up.InputError, "keep the losses"),
    ],
)
def test_errors_name_their_cause(make, rules, kind, cause):
    with pytest.raises(kind, match=cause):
        up.minimize(None, *make(cp.Variable(2)), worst_case=True, weight_model=rules)


def test_an_infinite_loss_is_refused():
    with pytest.raises(up.InputError, match="finite"):
        up.alternate(None, lambda c, x: x, lambda x: [1, np.inf], 0.0, worst_case=True)
