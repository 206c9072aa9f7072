import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LinearRegression

import upcvx as up
from oracle import sources
from strategies import FIXED_OBJECTIVE

POINTS, FLOORS = np.array([0.0, 1.0, 1.5, 6.0]), np.array([1.0, 2.0, 1.5, 1.0])


def losses(x):
    return (POINTS - x) ** 2 + FLOORS


def mean(coefficients, x):
    return coefficients @ POINTS / coefficients.sum()


def brute_force(objective):
    grid = np.linspace(-1, 7, 801)
    best = grid[np.argmin([objective(x) for x in grid])]
    return minimize_scalar(objective, bounds=(best - 0.01, best + 0.01), options={"xatol": 1e-11}).x


@pytest.mark.filterwarnings("ignore:No convergence")
@pytest.mark.parametrize("paradigm", FIXED_OBJECTIVE, ids=repr)
@given(st.lists(st.floats(-5, 5), min_size=2, max_size=5), st.floats(-9, 9), st.sampled_from([0.0, 0.3]))
def test_the_objective_never_rises(paradigm, points, x0, ridge):
    points, seen = np.array(points), []

    def distances(x):
        return (points - x) ** 2 + 0.1

    result = up.alternate(
        paradigm,
        lambda c, x: c @ points / (c.sum() + ridge),
        distances,
        x0,
        max_iter=8,
        regularizer=(lambda x: ridge * x * x) if ridge else None,
        callback=lambda so_far: seen.append(so_far.x),
    )
    values = [paradigm.value(distances(x)) + ridge * x * x for x in (x0, *seen)]
    assert np.diff(values).max() <= 1e-12 * abs(values[0]) + 1e-14
    assert_allclose(result.history, values, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("paradigm", FIXED_OBJECTIVE, ids=repr)
def test_matches_a_brute_force_search(paradigm):
    result = up.alternate(paradigm, mean, losses, starts=list(POINTS))
    assert result.value == pytest.approx(
        paradigm.value(losses(brute_force(lambda x: paradigm.value(losses(x))))), rel=1e-10
    )
    assert (result.converged, result.is_global) == (True, False)


@pytest.mark.parametrize(
    ("paradigm", "order"), [(up.ExponentialDecay(3), -0.5), (up.RootLoss(0.4), 0.4)], ids=repr
)
def test_theorems_1_to_4_one_minimiser_for_every_form(paradigm, order):
    x = up.alternate(paradigm, mean, losses, n_losses=4).x
    unified = paradigm.as_unified(losses(x))
    forms = [
        lambda x: np.mean(losses(x) ** order) ** (1 / order),
        lambda x: unified.value(losses(x)),
        lambda x: (
            np.sign(order) * (losses(x) ** (unified.q / (unified.q - 1))).sum()
        ),  # on the orthant, at any lam
    ]
    assert_allclose([brute_force(form) for form in forms], x, atol=1e-6)
    assert abs(brute_force(lambda x: up.Unified(20 * unified.lam, unified.q).value(losses(x))) - x) > 0.1


@pytest.mark.parametrize("paradigm", [up.ExponentialDecay(1000), up.RootLoss(1e-3), up.LogLoss()], ids=repr)
def test_corollaries_1_to_3_the_limit_is_the_sum_of_logs(paradigm):
    x = up.alternate(paradigm, mean, losses, n_losses=4, n_starts=3).x
    assert x == pytest.approx(brute_force(lambda x: np.log(losses(x)).sum()), abs=2e-3)
    assert abs(x - POINTS.mean()) > 0.5


def test_caution_a_regularizer_must_be_rescaled():
    paradigm = up.RootLoss(0.5)
    x = up.alternate(
        paradigm, lambda c, x: c @ POINTS / (c.sum() + 1), losses, 1.0, regularizer=lambda x: x * x
    ).x
    assert x == pytest.approx(brute_force(lambda x: np.sqrt(losses(x)).sum() + x * x), abs=1e-6)
    unified, total = paradigm.as_unified(losses(x)), paradigm.coefficients(losses(x)).sum()
    assert brute_force(lambda x: unified.value(losses(x)) + x * x / total) == pytest.approx(x, abs=1e-6)
    assert abs(brute_force(lambda x: unified.value(losses(x)) + x * x) - x) > 0.05


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_stop_does_not_depend_on_units(unit):
    plain, scaled = (
        up.alternate(up.ExponentialDecay(2), mean, lambda x, u=u: u * losses(x), 3.0) for u in (1, unit)
    )
    assert (scaled.n_iter, scaled.x) == (plain.n_iter, pytest.approx(plain.x, rel=1e-12))


@pytest.mark.parametrize("x0", [0.0, 1e-17, 100.0, 2.0])
def test_a_zero_loss_traps_x_only_at_a_minimum(x0):
    points = np.array([0.0, 1, 2, 3, 100])
    assert up.alternate(
        up.RootLoss(0.5), lambda c, x: c @ points, lambda x: (points - x) ** 2, x0
    ).x == pytest.approx(2, abs=1e-8)


def test_zero_and_underflow_give_an_answer_or_an_error():
    result = up.alternate(up.LogLoss(), mean, lambda x: (POINTS - x) ** 2, 1.0)
    assert (result.x, result.value, result.weights.tolist()) == (1.0, -np.inf, [0, 1, 0, 0])
    with pytest.raises(up.SolveError, match="LogLoss"):
        up.alternate(up.ExponentialDecay(1000), mean, losses, 1.0, regularizer=abs)


def test_warns_when_rounds_run_out_or_the_fit_does_harm():
    with pytest.warns(up.ConvergenceWarning, match="max_iter=2"):
        assert not up.alternate(up.RootLoss(), mean, losses, 5.0, max_iter=2).converged
    with pytest.warns(up.ConvergenceWarning, match="fit raised the objective in round 1"):
        result = up.alternate(up.RootLoss(), lambda c, x: x + 3, losses, 2.0)
    assert (result.x, result.converged) == (2.0, False)


@pytest.mark.parametrize(
    "paradigm", [up.Unified(1, 2), up.ExponentialDecay(2), up.RootLoss(0.5), up.KSparse(3)], ids=repr
)
def test_constrained_weights_are_a_fixed_point(paradigm):
    result = up.alternate(paradigm, mean, losses, 1.0, weight_model=lambda problem: problem.bounds(lower=0.2))
    assert result.weights.min() == 0.2
    assert result.x == pytest.approx(mean(result.weights ** getattr(paradigm, "gamma", 1), None), abs=1e-7)


def test_k_sparse_renews_its_lam():
    result = up.alternate(up.KSparse(2), mean, losses, 1.0)
    assert np.count_nonzero(result.weights) == 2
    assert result.x == pytest.approx(up.KSparse(2).weights(losses(result.x)) @ POINTS)


def test_an_estimator_refitted_in_place(capsys):
    data, model = sources(), LinearRegression()
    X, y = (np.concatenate(part) for part in zip(*data, strict=True))
    result = up.alternate(
        up.LogLoss(),
        lambda c, _: model.fit(X, y, None if c is None else np.repeat(c, 25)),
        lambda fitted: {
            f"source {i}": np.mean((fitted.predict(A) - b) ** 2) for i, (A, b) in enumerate(data)
        },
        progress=True,
    )
    assert (np.diff(result.weights) < 0).all()
    assert result.names[3] == "source 3"
    assert "rounds" in capsys.readouterr().err


def test_starts_in_parallel_and_a_callback_that_stops():
    assert up.alternate(up.ExponentialDecay(1.5), mean, losses, 6.0, starts=[0.5], n_jobs=2).x < 2
    assert (
        up.alternate(up.RootLoss(), mean, losses, 5.0, callback=lambda result: result.n_iter == 2).n_iter == 2
    )


def test_without_a_start():
    with pytest.raises(up.InputError, match="n_losses"):
        up.alternate(up.RootLoss(), mean, losses)


def test_a_callback_stops_the_run_after_the_first_fit():
    result = up.alternate(up.RootLoss(), mean, losses, n_losses=4, callback=lambda result: True)
    assert (result.n_iter, result.x, result.converged) == (1, POINTS.mean(), False)


def test_a_slack_weight_model_keeps_the_balance_against_a_regularizer():
    result = up.alternate(
        up.RootLoss(0.5),
        lambda c, x: c @ POINTS / (c.sum() + 1),
        losses,
        1.0,
        regularizer=lambda x: x * x,
        weight_model=lambda problem: problem.bounds(upper=0.99),
    )
    assert result.x == pytest.approx(brute_force(lambda x: np.sqrt(losses(x)).sum() + x * x), abs=1e-6)
