import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.io import loadmat

import upcvx as up
from oracle import DATA, needs_data
from strategies import PARADIGMS
from upcvx.models import CalibratedMultiTaskRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def tasks(sizes=(30, 50, 20), features=12, seed=0, noise=(0.1, 1, 3)):
    rng = np.random.default_rng(seed)
    X = [rng.normal(size=(size, features)) for size in sizes]
    return X, [
        m[:, :3] @ rng.uniform(2, 4, 3) + 5 + level * rng.normal(size=len(m))
        for m, level in zip(X, noise, strict=True)
    ]


def convex_optimum(X, y, l1, l2, intercept=True):
    W, b = cp.Variable((len(X), X[0].shape[1])), cp.Variable(len(X))
    fit = sum(cp.norm(m @ W[t] + intercept * b[t] - y[t]) for t, m in enumerate(X))
    return cp.Problem(cp.Minimize(fit + l1 * cp.sum(cp.norm(W, axis=0)) + l2 / 2 * cp.sum_squares(W))).solve(
        "CLARABEL"
    )


def objective(model, X, y):
    fit = sum(np.linalg.norm(p - v) for p, v in zip(model.predict(X), y, strict=True))
    return fit + model.l1_ * np.linalg.norm(model.coef_, axis=0).sum() + model.l2 / 2 * (model.coef_**2).sum()


@given(
    st.tuples(*[st.integers(1, 25)] * 3),
    st.integers(3, 20),
    st.sampled_from([0, 0.01, 0.5, 3, 100]),
    st.sampled_from([0, 0.3]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_objective_matches_cvxpy(sizes, features, l1, l2, intercept, seed):
    X, y = tasks(sizes, features, seed)
    if seed % 2:  # dependent and badly scaled features
        X = [np.column_stack([m, m[:, 0], 100 * m[:, 1] + m[:, 2], 0 * m[:, 0]]) for m in X]
    model = CalibratedMultiTaskRegressor(l1, l2, fit_intercept=intercept).fit(X, y)
    assert objective(model, X, y) == pytest.approx(
        convex_optimum(X, y, l1, l2, intercept), rel=1e-6, abs=1e-7
    )
    assert model.dual_gap_ <= 1e-8


@pytest.mark.parametrize("paradigm", [p for p in PARADIGMS if not p.explain().sparse], ids=repr)
def test_matches_minimize(paradigm):
    X, y = tasks(features=5, noise=(0.3, 0.4, 0.5))
    y = [(v - 5) / 3 for v in y]
    model, W = (
        CalibratedMultiTaskRegressor(0.5, 0.1, paradigm=paradigm, fit_intercept=False).fit(X, y),
        cp.Variable((3, 5)),
    )
    losses = [cp.sum_squares(m @ W[t] - y[t]) for t, m in enumerate(X)]
    result = up.minimize(
        paradigm, losses, 0.5 * cp.sum(cp.norm(W, axis=0)) + 0.05 * cp.sum_squares(W), x0={W: model.coef_}
    )
    assert_allclose(model.coef_, W.value, atol=1e-4)
    assert_allclose(model.weights_, result.weights, atol=1e-4)


@pytest.mark.parametrize("paradigm", [up.Unified(50, 2), up.KSparse(2), up.LogLoss()], ids=repr)
def test_sparse_paradigms_caps_and_the_default_penalty(paradigm):
    X, y = tasks(noise=(1, 1.2, 1.4))
    model = CalibratedMultiTaskRegressor(paradigm=paradigm, max_weight=0.4).fit(X, y)
    assert model.weights_.max() <= 0.4
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_default_penalty_finds_the_support_at_any_noise_level(unit):
    X, y = tasks((80, 100, 90), 200)
    model = CalibratedMultiTaskRegressor().fit(X, [unit * v for v in y])
    assert np.flatnonzero(model.coef_.any(axis=0)).tolist() == [0, 1, 2]
    assert (np.diff(model.weights_) < 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_wide_tasks_that_are_fitted_exactly(seed):
    X, y = tasks((5, 12, 30), 80, seed)
    X = [np.cumsum(m, axis=1) for m in X]
    model = CalibratedMultiTaskRegressor(0.1).fit(X, y)
    assert objective(model, X, y) == pytest.approx(convex_optimum(X, y, 0.1, 0), rel=1e-6)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("l1", "l2"), [(1e-6, 0), (1e-4, 1e-4), (0, 1e-4)])
def test_a_tiny_penalty_picks_the_cheapest_exact_fit(l1, l2, shared):
    X, y = tasks((8, 8, 8), 30)
    X = [np.cumsum(X[0 if shared else t], axis=1) for t in range(3)]
    model = CalibratedMultiTaskRegressor(l1, l2).fit(*((X[0], np.transpose(y)) if shared else (X, y)))
    W, b = cp.Variable((3, 30)), cp.Variable(3)
    cost = (l1 * cp.sum(cp.norm(W, axis=0)) + l2 / 2 * cp.sum_squares(W)) / (l1 + l2)
    least = cp.Problem(cp.Minimize(cost), [X[t] @ W[t] + b[t] == y[t] for t in range(3)]).solve("CLARABEL")
    assert objective(model, X, y) == pytest.approx((l1 + l2) * least, rel=1e-6)


def test_one_matrix_with_many_targets():
    (X, *_), y = tasks((30, 30, 30))
    shared, listed = (
        CalibratedMultiTaskRegressor(1.0).fit(X, np.transpose(y)),
        CalibratedMultiTaskRegressor(1.0).fit([X] * 3, y),
    )
    assert_allclose(shared.predict(X).T, listed.predict([X] * 3), atol=1e-6)


def test_bad_input():
    X, y = tasks()
    for arguments, cause in (
        ((X, y[:2]), "3 tasks"),
        ((X, y[::-1]), "Task 0"),
        (([X[0], X[1][:, :2]], y[:2]), "same features"),
    ):
        with pytest.raises(up.InputError, match=cause):
            CalibratedMultiTaskRegressor().fit(*arguments)


@needs_data
@pytest.mark.parametrize(("l1", "l2"), [(None, 0), (1.0, 0.1), (0.1, 0)])
def test_school(l1, l2):
    content = loadmat(DATA / "school.mat")
    X, y = list(content["X"].ravel()), [v.ravel() for v in content["Y"].ravel()]
    model = CalibratedMultiTaskRegressor(l1, l2).fit(X, y)
    assert objective(model, X, y) == pytest.approx(
        convex_optimum([m.astype(float) for m in X], [v.astype(float) for v in y], model.l1_, l2), rel=1e-6
    )


@pytest.mark.parametrize(("rows", "l1", "l2"), [(40, 1.0, 0), (8, 0.5, 0), (40, 0, 0.3), (8, 0.1, 0.3)])
def test_tasks_that_share_a_matrix_match_cvxpy(rows, l1, l2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 25))
    Y = X[:, :3] @ rng.normal(size=(3, 4)) + rng.normal(size=(rows, 4))
    model = CalibratedMultiTaskRegressor(l1, l2).fit(X, Y)
    assert objective(model, [X] * 4, Y.T) == pytest.approx(convex_optimum([X] * 4, Y.T, l1, l2), rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_faint_noise_does_not_stall_the_gap(seed):
    X, y = tasks((60, 60, 60), 30, seed, noise=(1e-6,) * 3)
    assert CalibratedMultiTaskRegressor(0.1).fit(X, y).dual_gap_ <= 1e-8


def test_says_when_the_log_loss_leaves_no_feature():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(20, 100, 200))
    y = [m[:, :10] @ rng.normal(size=10) + rng.normal(size=100) for m in X]
    with pytest.warns(up.ConvergenceWarning, match="no feature was left.*keeps 10"):
        CalibratedMultiTaskRegressor(paradigm=up.LogLoss()).fit(X, y)


def test_constant_features_do_not_shrink_the_default_penalty():
    X, y = tasks((80, 100, 90), 40)
    padded = [np.column_stack([m, np.full((len(m), 60), 0.1 * t + 0.1)]) for t, m in enumerate(X)]
    assert np.flatnonzero(CalibratedMultiTaskRegressor().fit(padded, y).coef_.any(axis=0)).tolist() == [
        0,
        1,
        2,
    ]
