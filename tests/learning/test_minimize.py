import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brute, fmin

import upcvx as up
from oracle import sources
from strategies import FIXED_OBJECTIVE

DATA = sources(features=2)
TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def squares(w, data=DATA):
    return [cp.sum_squares(X @ w - y) for X, y in data]


def searched(objective):
    return brute(
        objective,
        [(-2, 2)] * 2,
        Ns=25,
        finish=lambda f, x, args: fmin(f, x, xtol=1e-10, ftol=1e-14, disp=False, full_output=True),
    )


@pytest.mark.parametrize("paradigm", FIXED_OBJECTIVE, ids=repr)
@pytest.mark.parametrize("l1", [0, 0.05])
def test_matches_a_brute_force_search(paradigm, l1):
    w = cp.Variable(2)
    result = up.minimize(paradigm, squares(w), l1 * cp.norm1(w) if l1 else None, n_starts=4)
    expected = searched(
        lambda x: paradigm.value([((X @ x - y) ** 2).sum() for X, y in DATA]) + l1 * abs(x).sum()
    )
    assert_allclose(w.value, expected, atol=1e-5)
    assert_allclose(result.x, w.value)
    assert result.converged
    assert result.stationarity < 1e-4


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_example_4_in_its_three_forms():
    data, W = sources(features=4), cp.Variable((4, 4))
    residuals = [X @ W[t] - y for t, (X, y) in enumerate(data)]
    regularizer = 0.8 * cp.sum(cp.norm(W, axis=0)) + 0.1 * cp.sum_squares(W)
    objective = sum(map(cp.norm, residuals)) + regularizer
    optimum = cp.Problem(cp.Minimize(objective)).solve(**TIGHT)
    expected, lam = W.value, sum(1 / cp.norm(r).value for r in residuals) ** -2
    losses = [cp.sum_squares(r) for r in residuals]
    for paradigm, factor in ((up.RootLoss(0.5), 1), (up.Unified(lam, -1), 2 * np.sqrt(lam))):
        result = up.minimize(paradigm, losses, factor * regularizer)
        assert_allclose(objective.value, optimum, rtol=1e-9)
        assert_allclose(W.value, expected, atol=1e-4)  # about the root of the error of a conic fit
        assert result.is_global
    up.minimize(up.Unified(lam, -1), losses, regularizer)  # as the paper prints it
    assert abs(W.value - expected).max() > 0.01


@pytest.mark.parametrize(
    ("paradigm", "loss", "is_global"),
    [
        (up.RootLoss(0.7), cp.sum_squares, True),
        (up.RootLoss(0.5), lambda r: cp.norm1(r) ** 2, True),
        (up.RootLoss(1), cp.norm1, True),
        (up.Unified(5, -2), cp.sum_squares, True),
        (up.RootLoss(0.4), cp.sum_squares, False),
        (up.RootLoss(0.5), cp.norm1, False),
        (up.Unified(1e-3, -1), cp.sum_squares, False),
        (up.Unified(5, -0.5), cp.sum_squares, False),
        (up.ExponentialDecay(2), cp.sum_squares, False),
    ],
)
def test_is_global_only_where_convex(paradigm, loss, is_global):
    w = cp.Variable(2)
    result = up.minimize(paradigm, [loss(X @ w - y) for X, y in DATA])
    assert (result.is_global, result.n_iter == 1) == (is_global, is_global)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("paradigm", [up.RootLoss(0.5), up.ExponentialDecay(1000)], ids=repr)
@pytest.mark.parametrize(("data_unit", "w_unit"), [(1e-8, 1), (1e8, 1), (1, 1e-8), (1, 1e8)])
def test_units_do_not_change_the_answer(loss, paradigm, data_unit, w_unit):
    def solved(u, v):
        w = cp.Variable(2)
        up.minimize(paradigm, [loss(u * X @ w - u * v * y) for X, y in DATA], constraints=[w >= -0.05 * v])
        return w.value / v

    assert_allclose(solved(data_unit, w_unit), solved(1, 1), atol=1e-5)


def test_a_semidefinite_quadratic_is_accepted():
    x, laplacian = cp.Variable(3), np.array([[1, -1, 0], [-1, 2, -1], [0, -1, 1]])
    up.minimize(up.Unified(), [cp.quad_form(x, laplacian) + cp.sum_squares(x - [1, 0, 0])])
    assert_allclose(x.value, [0.625, 0.25, 0.125], atol=1e-7)


@pytest.mark.parametrize(
    "paradigm", [up.RootLoss(0.3), up.RootLoss(0.5), up.LogLoss(), up.ExponentialDecay(2)], ids=repr
)
def test_losses_that_reach_zero(paradigm):
    w = cp.Variable(2)
    result = up.minimize(paradigm, squares(w, [(X, X @ [1, 2]) for X, _ in DATA]), constraints=[w >= 0])
    assert_allclose(w.value, [1, 2], atol=1e-6)
    assert np.isfinite(result.weights).all()


def test_the_x_step_is_compiled_once(monkeypatch):
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    compiled, apply = [], SolvingChain.apply
    monkeypatch.setattr(
        SolvingChain, "apply", lambda *args, **kwargs: compiled.append(1) or apply(*args, **kwargs)
    )
    w = cp.Variable(2)
    assert up.minimize(up.LogLoss(), squares(w), cp.norm1(w)).n_iter > 3
    assert len(compiled) == 1


def test_several_variables_names_caps_and_workers():
    w, b = cp.Variable(2, name="w"), cp.Variable(name="b")
    losses = {f"s{i}": cp.sum(cp.huber(X @ w + b - y - 5)) for i, (X, y) in enumerate(DATA)}
    result = up.minimize(
        up.Entropy(1),
        losses,
        weight_model=lambda p: p.bounds(lower={"s3": 0.01}),
        x0={w: [0, 0], b: 0},
        n_starts=2,
        n_jobs=2,
    )
    assert (result.x["b"], result.weights[3]) == (pytest.approx(5, abs=0.1), 0.01)
    assert b.value == result.x["b"]


def test_errors_name_the_part():
    w = cp.Variable(2)
    for arguments, kind, cause in (
        (([cp.norm1(w), cp.sqrt(w[0])],), up.NonConvexError, r"losses\[1\]"),
        ((squares(w), -cp.norm1(w)), up.NonConvexError, "regularizer"),
        ((squares(w), None, [w >= 0, cp.norm2(w) == 1]), up.NonConvexError, r"constraints\[1\]"),
        (
            (squares(w), None, [w[0] >= 1, w[1] >= 0, w[0] <= 0]),
            up.InfeasibleError,
            r"constraints\[0\][^[]*\[0\]\) together with constraints\[2\]",
        ),
        (([w[0], w[1]],), up.UnboundedError, "without limit"),
        (([],), up.InputError, "empty"),
    ):
        with pytest.raises(kind, match=cause):
            up.minimize(up.Unified(), *arguments)


@pytest.mark.parametrize(("factor", "is_global"), [(0.9, False), (1.1, True)])
def test_unified_is_global_from_lam_prime_on(factor, is_global):
    # At x = 0 both losses are 1 and both weights 1/2, so lam' = f * a**(1 - q) / |q| = 1/16 at q = -2.
    x = cp.Variable()
    result = up.minimize(up.Unified(factor / 16, -2), [cp.square(x - 1), cp.square(x + 1)], None, [x == 0])
    assert result.is_global == is_global
