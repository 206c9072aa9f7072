import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import upcvx as up
from oracle import cases, error
from strategies import SMOOTH, built_backwards, exact_pair
from upcvx.penalties import roots
from upcvx.penalties.power import Power
from upcvx.penalties.roots import bisection, newton
from upcvx.penalties.roots.prepared import Prepared
from upcvx.penalties.separable import Separable

PARADIGMS = {name: up.Custom(function) for name, (function, _, _) in SMOOTH.items()}


def arguments(name, costs, log_prior=None, lower=0.0, upper=np.inf, total=1.0, factor=1.0):
    strength, penalty = PARADIGMS[name].strength_and_penalty
    return penalty, Separable(np.array(costs, dtype=float), factor * strength, log_prior, lower, upper, total)


def by_bisection(*problem):
    with np.errstate(all="ignore"):
        return bisection.solve(Prepared.of(*problem)).reshape(problem[1].costs.shape)


def test_reference_cases_are_solved_and_proved():
    for case in cases("separable"):
        upper = case["upper"] or np.inf
        problem = arguments(case["penalty"], case["losses"], None, 0, upper, case["total"], case["strength"])
        weights = roots.minimise(*problem)
        assert abs(weights - case["weights"]).max() <= roots.error_bound(*problem, weights) < 1e-11
        assert_array_equal(weights == 0, np.equal(case["weights"], 0))


@given(st.sampled_from(list(SMOOTH)), st.floats(-6, 3), st.sampled_from([0, -7, 1e6]))
def test_two_items_match_mpmath(name, digits, offset):
    costs = [offset, offset + 10**digits]
    problem = arguments(name, costs)
    exact = exact_pair(name, costs)
    for weights in (roots.minimise(*problem), by_bisection(*problem)):
        assert error(weights, exact) <= roots.error_bound(*problem, weights) < 1e-11


@given(st.sampled_from(list(SMOOTH)), st.integers(0, 1000), st.floats(-14, -1), st.booleans())
def test_the_bound_holds_for_wrong_weights(name, seed, digits, has_total):
    rng = np.random.default_rng(seed)
    log_prior = rng.uniform(-0.3, 0.3, 4)
    optimum = rng.uniform(0.3, 0.6, 4)
    costs = built_backwards(name, optimum, prior=[mp.exp(log) for log in log_prior])
    problem = arguments(name, costs, log_prior, total=optimum.sum() if has_total else None)
    assert_allclose(roots.minimise(*problem), optimum, rtol=0, atol=1e-12)
    noise = 10**digits * rng.uniform(-1, 1, 4) * (rng.random(4) < 0.7)
    bound = roots.error_bound(*problem, optimum + noise)
    assert abs(noise).max() <= bound + 1e-15  # the costs were rounded
    assert bound < 1e-11 + 1e5 * abs(noise).max()


@pytest.mark.parametrize("name", SMOOTH)
def test_both_searches_agree_under_bounds_priors_and_absent_items(name):
    rng = np.random.default_rng(0)
    costs = rng.normal(size=(8, 30)) * np.geomspace(1e-4, 1e3, 30)
    costs[0, ::2] = np.inf
    lower = rng.uniform(0, 0.1, costs.shape)
    problem = arguments(name, costs, rng.uniform(-0.5, 0.5, costs.shape), lower, 0.5, total=2.0)
    weights = roots.minimise(*problem)
    assert_allclose(weights, by_bisection(*problem), rtol=0, atol=1e-11)
    assert roots.error_bound(*problem, weights).max() < 1e-10
    assert not weights[0, ::2].any()


@pytest.mark.parametrize("spread", [0.1, 5, 1000])
def test_newton_alone_settles_fermi_dirac_weights(spread):
    costs = spread * np.random.default_rng(0).normal(size=(10, 4000))
    problem = arguments("fermi_dirac", costs)
    with np.errstate(all="ignore"):
        weights, unsettled = newton.solve(Prepared.of(*problem))
    low = costs.min(axis=0) - 40
    high = costs.max(axis=0) + 40
    for _ in range(70):
        middle = (low + high) / 2
        too_large = expit(middle - costs).sum(axis=0) > 1
        low = np.where(too_large, low, middle)
        high = np.where(too_large, middle, high)
    assert not len(unsettled)
    assert_allclose(weights, expit(low - costs), rtol=0, atol=1e-12)
    assert_allclose(roots.minimise(*problem), weights, rtol=0, atol=1e-12)
    assert roots.error_bound(*problem, weights).max() < 1e-11


def test_near_ties_where_the_penalty_is_flat():
    # The two small weights differ in their slopes by 1e-25, beside a multiplier of 22.
    optimum = np.array([1 - 3e-3, 1e-3, 2e-3])
    costs = built_backwards("flat_at_zero", optimum)
    assert_allclose(roots.minimise(*arguments("flat_at_zero", costs)), optimum, rtol=0, atol=1e-13)


def test_many_small_weights_are_proved_relative_to_their_size():
    costs = np.random.default_rng(0).normal(size=100_000)
    problem = (Power(1.0), Separable(costs, 1.0, None, 0.0, np.inf, 1.0))
    weights = roots.minimise(*problem)
    assert_allclose(weights, np.exp(-costs) / np.exp(-costs).sum(), rtol=1e-11)
    assert roots.error_bound(*problem, weights) < 1e-8 * weights.mean()


def test_a_term_that_keeps_falling_has_an_infinite_weight():
    # The slope 1 - 1/sqrt(a) never reaches 1.
    assert_allclose(roots.minimise(*arguments("hellinger", [1, -1, -2], total=None)), [0.25, np.inf, np.inf])


@pytest.mark.parametrize("noise", [[4, 0, 0, 0, 0], [4, -1, -1, -1, -1], [1, 1, 1, 1, -4], [0, 0, 0, 0, -4]])
def test_the_bound_counts_the_pivots_own_error(noise):
    # Under a ridge every item responds alike, and the first is the pivot.
    optimum = np.array([0.3, 0.25, 0.2, 0.15, 0.1])
    weights = optimum + 1e-3 * np.array(noise)
    assert roots.error_bound(Power(2.0), Separable(-optimum, 1.0, None, 0.0, np.inf, 1.0), weights) >= 4e-3


def test_the_bound_counts_every_item_that_a_sensitive_pivot_makes_up_for():
    optimum = np.array([0.01, 0.33, 0.33, 0.33])
    problem = arguments("flat_at_zero", built_backwards("flat_at_zero", optimum))
    assert roots.error_bound(*problem, optimum + 1e-6 * np.array([3, -1, -1, -1])) >= 3e-6
    assert roots.error_bound(*problem, optimum + 1e-6 * np.array([3, 0, 0, 0])) >= 3e-6


def test_the_bound_counts_the_rounding_of_the_slope():
    # The slope 2 * (a + 1e9) moves in steps of 2e-7, and the optimum is 0.25.
    strength, penalty = up.Custom(lambda a: cp.square(a + 1e9)).strength_and_penalty
    problem = (penalty, Separable(np.array([-2e9 - 0.5]), strength, None, 0.0, np.inf, None))
    assert 1e-7 < roots.error_bound(*problem, np.array([0.25])) < 1e-4
    assert roots.error_bound(*problem, np.array([0.25 + 7e-8])) > 2e-7


def test_weights_held_at_their_bounds_are_proved():
    problem = arguments("exponential", [0, 0.1, 50], upper=0.5)
    assert roots.error_bound(*problem, np.array([0.5, 0.5, 0])) < 1e-14
    assert roots.error_bound(*problem, np.array([0.5, 0, 0.5])) >= 0.5


@pytest.mark.parametrize(
    "function", [lambda a: cp.abs(a - 0.2) + a**2, lambda a: cp.huber(a, 0.3), lambda a: cp.pos(a - 0.3)]
)
def test_kinks_and_flat_stretches_match_clarabel(function):
    batch = np.random.default_rng(0).normal(size=(12, 5))
    for losses, weights in zip(batch, up.Custom(function).weights(batch), strict=True):
        a = cp.Variable(5, nonneg=True)
        cp.Problem(cp.Minimize(losses @ a + cp.sum(function(a))), [cp.sum(a) == 1]).solve("CLARABEL")
        assert_allclose(weights, a.value, atol=1e-5)
    assert_allclose(up.Custom(function).weights([0, 0, 9]), [0.5, 0.5, 0], atol=1e-15)
