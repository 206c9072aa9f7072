"""Limits on each item's total over a batch, against CVXPY, Sinkhorn's method and exact examples."""

import pickle
from dataclasses import replace

import cvxpy as cp
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

import upcvx as up
from oracle import convex_lam, error, exact_under_rows

RNG = np.random.default_rng(0)
LOSSES = RNG.random((12, 4)) + np.array([0.0, 0.2, 0.4, 0.6])
ROW = np.array([1.0, -1.0, 0.5, 0.0])


def by_cvxpy(objective, constraints):
    a = cp.Variable(LOSSES.shape, nonneg=True)
    problem = cp.Problem(cp.Minimize(objective(a)), [a.sum(axis=1) == 1, *constraints(a)])
    problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return a.value, problem.value


def linear(a):
    return cp.sum(cp.multiply(LOSSES, a))


OBJECTIVES = {
    "q = 2": (up.Unified(0.2, 2), lambda a: linear(a) + 0.2 * cp.sum_squares(a)),
    "q = 3": (up.Unified(0.5, 3), lambda a: linear(a) + 0.5 * cp.sum(cp.power(a, 3, approx=False))),
    "entropy": (up.Entropy(0.2), lambda a: linear(a) - 0.2 * cp.sum(cp.entr(a))),
    "custom": (up.Custom(lambda a: cp.exp(a)), lambda a: linear(a) + cp.sum(cp.exp(a))),
    "fuzzy": (up.ExponentialDecay(2), lambda a: cp.sum(cp.multiply(LOSSES, a**2))),
}


@pytest.mark.parametrize("has_limits", [False, True])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_optimum_matches_cvxpy(name, has_limits):
    paradigm, objective = OBJECTIVES[name]
    model = up.WeightProblem.over(4, paradigm).across_rows(at_least=2.2, at_most=3.4)
    if has_limits:
        model = model.bounds(upper=0.6).linear(ROW, at_most=0.3)

    def constraints(a):
        own = [a <= 0.6, a @ ROW <= 0.3] if has_limits else []
        return [a.sum(axis=0) >= 2.2, a.sum(axis=0) <= 3.4, *own]

    weights, value = by_cvxpy(objective, constraints)
    solutions = model.solve_many(LOSSES)
    assert solutions.item_prices.any()
    assert_allclose(solutions.weights, weights, atol=2e-5)
    assert solutions.value.sum() == pytest.approx(value, abs=1e-8)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([-1.0, 0.5, 1.5, 2.0, 3.0]), st.sampled_from([1e-3, 1.0, 1e6]))
def test_the_bound_holds_against_the_batch_as_one_long_problem(seed, q, total):
    rng = np.random.default_rng(seed)
    losses, lam = rng.random((3, 3)), convex_lam(0.3 * total ** (1 - q), q)
    caps = total * np.array([0.7, 1.3, 3.0])
    model = up.WeightProblem.over(3, up.Unified(lam, q), total=total).bounds(upper=0.6 * total)
    solutions = model.across_rows(at_most=caps).solve_many(losses)
    matrix = np.vstack([np.kron(np.eye(3), np.ones(3)), np.tile(np.eye(3), 3)])
    limits = np.append(np.full(3, total), caps)
    weights = solutions.weights.ravel()
    guess = np.where(abs(weights / total - 0.6) < 1e-12, 0.6 * total, weights)
    # The oracle takes a limit for tight within 1e-12, so it is told which have a price.
    equal = np.append([True] * 3, solutions.item_prices != 0)
    exact = exact_under_rows(
        losses.ravel(), lam, q, matrix[equal], limits[equal], equal[equal], guess, 0, 0.6 * total
    )
    assume(exact is not None)
    assert (matrix @ weights <= limits * (1 + 1e-12)).all()
    assert (solutions.item_prices <= 0).all()
    assert error(weights, exact) <= solutions.certificate.error_bound.max() < 1e-10 * total


def sinkhorn(losses, temperature, totals):
    with mp.workdps(40):
        kernel = np.vectorize(lambda loss: mp.exp(-mp.mpf(loss) / temperature))(losses)
        for _ in range(300):
            kernel *= totals / kernel.sum(axis=0)
            kernel /= kernel.sum(axis=1, keepdims=True)
        return kernel


@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_bound_is_true_under_masks(offset):
    losses = np.where(np.eye(12, 4) > 0, np.inf, LOSSES + offset)
    totals = np.array([1.0, 2.0, 4.0, 5.0])
    solutions = up.WeightProblem.over(4, up.Entropy(0.5)).across_rows(exactly=totals).solve_many(losses)
    errors = abs(solutions.weights - sinkhorn(losses, 0.5, totals)).max(axis=1)
    assert solutions.certificate.level == "enclosure"
    assert (errors <= solutions.certificate.error_bound).all()
    assert solutions.certificate.error_bound.max() < 1e-11


@pytest.mark.parametrize("has_row", [False, True])
def test_weights_that_miss_a_limit_are_not_certified(has_row):
    model = up.WeightProblem.over(4, up.Entropy(0.5)).across_rows(at_most=3.2)
    model = model.linear(ROW, at_most=0.3) if has_row else model
    optimum = model.solve_many(LOSSES).pieces[0].solved.optimum
    with np.errstate(all="ignore"):  # at higher prices each row is optimal and the limits hold, with room
        overpriced = replace(optimum, point=optimum.dual.at(optimum.point.multipliers * (1 + 1e-5)))
        certificate = overpriced.certificate(1e-8)
    errors = abs(overpriced.point.weights - optimum.point.weights).max(axis=0)
    assert not certificate
    assert (errors <= certificate.error_bound).all()
    assert errors.max() <= 1.1 * certificate.error.max()
    values = [optimum.dual.form.objective.value(each.point.weights).sum() for each in (overpriced, optimum)]
    assert 0 < values[0] - values[1] <= certificate.gap[0]


def test_weights_that_meet_every_total_by_a_detour_are_not_certified():
    model = up.WeightProblem.over(4, up.Entropy(0.5)).across_rows(exactly=3)
    optimum = model.solve_many(LOSSES).pieces[0].solved.optimum
    weights = optimum.point.weights.copy()
    weights[:2, :2] += 5e-8 * np.array([[1, -1], [-1, 1]])
    with np.errstate(all="ignore"):
        certificate = replace(optimum, point=replace(optimum.point, weights=weights)).certificate(1e-8)
    assert not certificate
    assert certificate.error_bound[0] >= 5e-8


def test_a_price_that_shuts_an_item_out_is_not_certified():
    model = up.WeightProblem.over(4, up.Unified(0.2, 2)).across_rows(at_most={0: 3})
    optimum = model.solve_many(LOSSES).pieces[0].solved.optimum
    with np.errstate(all="ignore"):  # no small change of this price moves a weight
        assert not replace(optimum, point=optimum.dual.at(np.full((1, 1), 9.0))).certificate(1e-8)


@pytest.mark.parametrize("name", ["q = 2", "entropy", "fuzzy"])
@pytest.mark.parametrize("has_row", [False, True])
@pytest.mark.parametrize("limits", [{"exactly": 3}, {"at_most": 3.3}], ids=str)
def test_the_derivative_matches_finite_differences(name, has_row, limits):
    model = up.WeightProblem.over(4, OBJECTIVES[name][0]).across_rows(**limits)
    model = model.linear(ROW, at_most=0.3) if has_row else model
    v, u = np.random.default_rng(1).normal(size=(2, *LOSSES.shape))
    solutions = model.solve_many(LOSSES)
    above, below = (model.solve_many(LOSSES + step * v).weights for step in (1e-6, -1e-6))
    change = (above - below) / 2e-6
    assert_allclose(solutions.jacobian_product(v), change, atol=1e-6)
    assert np.vdot(solutions.jacobian_product(u, transpose=True), v) == pytest.approx(
        np.vdot(u, change), 1e-5
    )


@pytest.mark.parametrize("name", ["q = 2", "fuzzy"])
@pytest.mark.parametrize("caps", [[3.3, 9, 9, 9], [3, 3, 3, 3]], ids=["one binds", "no room"])
def test_a_price_is_the_slope_of_the_value(name, caps):
    def solved(rise):
        model = up.WeightProblem.over(4, OBJECTIVES[name][0])
        return model.across_rows(at_most=caps + rise * np.eye(4)[0]).solve_many(LOSSES)

    slope = (solved(1e-6).value.sum() - solved(0).value.sum()) / 1e-6
    assert solved(0).item_prices[0] == pytest.approx(slope, rel=1e-4)


def test_labels_and_a_pickle():
    losses = pd.DataFrame([[0.0, 1.0], [0.0, 1.0]], ["x", "y"], ["a", "b"])
    model = up.WeightProblem.over(["b", "a"], up.Unified(1, 2)).across_rows(at_most={"a": 1.2})
    solutions = pickle.loads(pickle.dumps(model.solve_many(losses)))
    assert_allclose(solutions.to_frame()["a"], 0.6)
    assert_allclose(solutions.to_dict()["item_prices"], [0, -0.6])  # the marginals are 1.2 and 1.8


@pytest.mark.parametrize("paradigm", [up.Unified(1e-4, 2), up.Entropy(1e-3)], ids=repr)
def test_a_weak_penalty_gives_the_best_assignment(paradigm):
    losses = np.random.default_rng(2).random((8, 8))
    weights = up.WeightProblem.over(8, paradigm).across_rows(exactly=1).solve_many(losses).weights
    assert weights.argmax(axis=1).tolist() == linear_sum_assignment(losses)[1].tolist()


def test_many_blocks_and_a_limit_that_is_rounded():
    losses = np.random.default_rng(3).random((50_000, 3)) + np.array([0, 0.1, 0.5])
    model = up.WeightProblem.over(3, up.Entropy(0.05))
    for limit in (50_000 / 3, np.float32(50_000 / 3)):
        solutions = model.across_rows(at_most=limit).solve_many(losses)
        assert_allclose(solutions.weights.sum(axis=0), 50_000 / 3, rtol=1e-6)
        assert_allclose(
            solutions.weights, up.Entropy(0.05).weights(losses - solutions.item_prices), atol=1e-12
        )


def test_an_item_that_is_shut_gets_exactly_nothing():
    model = up.WeightProblem.over(4, up.Entropy(0.2))
    shut = model.across_rows(at_most=[0, 4, 4, 4.5]).solve_many(LOSSES)
    absent = model.across_rows(at_most=[9, 4, 4, 4.5]).solve_many(LOSSES + np.array([np.inf, 0, 0, 0]))
    assert not shut.weights[:, 0].any()
    assert_allclose(shut.weights, absent.weights, atol=1e-12)
    assert_allclose(shut.item_prices, [-np.inf, *absent.item_prices[1:]], atol=1e-9)


def test_the_orthant():
    model = up.WeightProblem.over(2, up.LogBarrier(1), domain="orthant").across_rows(at_most=[4, 9])
    assert_allclose(model.solve_many([[-1, 1], [-1, 2]]).weights, [[2, 1], [2, 0.5]], rtol=1e-12)
    uncapped = up.WeightProblem.over(["a", "b"], up.LogBarrier(1), domain="orthant")
    with pytest.raises(up.UnboundedError, match="item 'b' grow"):
        uncapped.across_rows(at_most={"a": 4}).solve_many([[-1, -1], [-1, 2]])


@pytest.mark.parametrize(
    ("limits", "items", "shortfall"),
    [
        ({"at_most": 2.5}, "abcd", 2),
        ({"exactly": 3 + 1e-6}, "abcd", 4e-6),
        ({"at_least": {"d": 7}}, "d", 1),
        ({"at_most": {"a": 1, "b": 1, "c": 3, "d": 9}}, "abc", 1),
        ({"at_least": {"b": 3}, "at_most": {"b": 2}}, "b", 1),
    ],
    ids=str,
)
def test_limits_that_cannot_be_met_are_named(limits, items, shortfall):
    losses = LOSSES.copy()
    losses[:6, 3] = np.inf
    with pytest.raises(up.InfeasibleError, match="across_rows") as caught:
        up.WeightProblem.over(list("abcd"), up.Entropy(0.1)).across_rows(**limits).solve_many(losses)
    assert caught.value.rows == {"across_rows": tuple(items)}
    assert caught.value.shortfall == pytest.approx(shortfall)


def test_limits_that_conflict_with_each_row_s_own():
    model = up.WeightProblem.over(4, up.Entropy(0.1)).group([0, 1], at_most=0.4)
    with pytest.raises(up.InfeasibleError, match="own limits"):
        model.across_rows(exactly=3).solve_many(LOSSES)


def test_a_bad_row_is_named():
    model = up.WeightProblem.over(2, up.Entropy()).across_rows(at_most=5)
    with pytest.raises(up.InputError, match="Row 1"):
        model.solve_many([[0, 1], [np.nan, 1]])
    with pytest.raises(up.InfeasibleError, match="Row 1"):
        model.bounds(upper=0.6).solve_many([[0, 1], [np.inf, 1]])


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (up.WeightProblem.over(4), {}, "strictly convex"),
        (up.WeightProblem.over(4, up.RootLoss(0.5)), {}, "fixed penalty"),
        (up.WeightProblem.over(4, up.Entropy()).effective_size(at_least=2), {}, "effective"),
        (up.WeightProblem.over(4, up.Entropy()), {"on_error": "nan"}, "together"),
        (up.WeightProblem.over(4, up.Entropy()), {"solver": "SCS"}, "analytic"),
    ],
)
def test_what_is_not_supported_is_refused(model, options, reason):
    with pytest.raises(up.InputError, match=reason):
        model.across_rows(at_most=4).solve_many(LOSSES, **options)
