"""Shadow prices and the derivative of the weights, against finite differences."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from strategies import PARADIGMS

F = np.array([0.3, 0.5, 0.9, 0.4, 0.7])
SHARES = np.array([0.05, 0.1, 0.4, 0.15, 0.3])
STEP = 1e-5


def slope(function, at):
    return (function(at + STEP) - function(at - STEP)) / (2 * STEP)


def typed(write):
    return lambda p, v: p.subject_to(lambda a: write(a, v), name="it")


LIMITS = {
    "at_most": (lambda p, v: p.group([0, 3], at_most=v, name="it"), 0.3),
    "at_least": (lambda p, v: p.linear([0, 0, 70, 0, 0], at_least=70 * v, name="it"), 0.4, 70),
    "exactly": (lambda p, v: p.group([2], exactly=v, name="it"), 0.4),
    "both": (lambda p, v: p.group([2], at_least=v, at_most=0.9, name="it"), 0.4),
    "group_by": (lambda p, v: p.group_by(list("xyzxy"), at_most=v, name="it"), 0.36),
    "x <= v": (typed(lambda a, v: a[0] <= v), 0.1),
    "v >= x": (typed(lambda a, v: v >= a[0]), 0.1),
    "x >= v": (typed(lambda a, v: a[2] >= v), 0.4),
    "v <= x": (typed(lambda a, v: v <= a[2]), 0.4),
    "Constant <= x": (typed(lambda a, v: cp.Constant(v) <= a[2]), 0.4),
    "-x <= v": (typed(lambda a, v: -a[2] <= v), -0.4),
    "x == v": (typed(lambda a, v: a[2] == v), 0.4),
    "Constant == x": (typed(lambda a, v: cp.Constant(v) == a[2]), 0.4),
    "x >= y + v": (typed(lambda a, v: a[2] >= a[0] + v), 0.0),
    "y <= x + v": (typed(lambda a, v: a[0] <= a[2] + v), 0.0),
    "vector >= v": (typed(lambda a, v: a >= v), 0.19),
    "NonNeg": (typed(lambda a, v: cp.NonNeg(a[2] - v)), 0.4),
    "Zero": (typed(lambda a, v: cp.Zero(a[2] - v)), 0.4),
    "x >= Parameter": (typed(lambda a, v: a[2] >= cp.Parameter(value=v)), 0.4),
    "Parameter <= x": (typed(lambda a, v: cp.Parameter(value=v) <= a[2]), 0.4),
    "Parameter == x": (typed(lambda a, v: cp.Parameter(value=v) == a[2]), 0.4),
    "x == Parameter": (typed(lambda a, v: a[2] == cp.Parameter(value=v)), 0.4),
    "convex <= v": (typed(lambda a, v: cp.norm2(a) <= v), 0.452),
    "concave >= v": (typed(lambda a, v: cp.sum(cp.entr(a)) >= v), 1.6),
    "concave >= convex + v": (typed(lambda a, v: cp.sqrt(a[2]) >= cp.square(a[0]) + v), 0.6),
    "NonNeg concave": (typed(lambda a, v: cp.NonNeg(cp.sqrt(a[2]) - v)), 0.6),
    "turnover": (lambda p, v: p.turnover(SHARES, at_most=v, name="it"), 0.2),
    "kl": (lambda p, v: p.divergence(v, base=SHARES, name="it"), 0.05),
    "chi2": (lambda p, v: p.divergence(v, "chi2", name="it"), 0.02),
    "effective_size": (lambda p, v: p.effective_size(v, name="it"), 4.9),
    "strength": (lambda p, v: p.least_squares(np.eye(5), SHARES, v, name="it"), 2.0),
    "cost": (lambda p, v: p.turnover(SHARES, v, name="it"), 0.05),
}


@pytest.mark.parametrize("paradigm", [up.Entropy(0.3), up.ExponentialDecay(2)], ids=repr)
@pytest.mark.parametrize("way", LIMITS)
def test_every_way_of_writing_a_limit_has_its_price(way, paradigm):
    build, at, *unit = LIMITS[way]
    problem = up.WeightProblem(F, paradigm)
    expected = slope(lambda v: build(problem, v).solve("analytic").value, at) / np.prod(unit)
    assert abs(expected) > 1e-5
    assert np.sum(build(problem, at).solve().shadow_prices["it"]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda p: p.bounds(upper=0.6).prior(SHARES),
        lambda p: p.effective_size(4.9),
        lambda p: p.divergence(0.02),
        lambda p: p.divergence(0.02, "chi2"),
    ],
)
def test_the_price_of_the_total(build):
    def solved(total):
        return build(up.WeightProblem(F, up.Unified(0.3, 2), total=total)).solve()

    assert solved(2.0).shadow_prices["sum"] == pytest.approx(slope(lambda t: solved(t).value, 2.0), rel=1e-6)


def test_bounds_beside_a_named_part_have_their_prices():
    def solved(cap):
        return up.WeightProblem(F).quadratic(np.eye(5), 0.3).bounds(upper={0: cap}).bounds(upper=0.9).solve()

    prices = solved(0.3).shadow_prices
    assert_allclose(prices["upper bounds"], [slope(lambda v: solved(v).value, 0.3), 0, 0, 0, 0])
    assert not prices["upper bounds #2"].any()


MODELS = {
    "bounds": lambda p: p.bounds(upper=0.24),
    "rows": lambda p: p.group([2, 4], at_least=0.45).bounds(lower=0.01),
    "named": lambda p: p.turnover(SHARES, cost=0.002).divergence(0.02, "chi2"),
    "typed": lambda p: p.subject_to(lambda a: cp.norm2(a) <= 0.45),
}


@pytest.mark.parametrize("paradigm", [*PARADIGMS, up.Custom(lambda a: cp.exp(2 * a))], ids=repr)
@pytest.mark.parametrize("model", MODELS)
def test_the_derivative_of_the_weights(model, paradigm):
    problem = MODELS[model](up.WeightProblem(F, paradigm))
    u, v = np.random.default_rng(0).normal(size=(2, 5))
    expected = slope(lambda t: problem.with_losses(F + t * v).solve("analytic").weights, 0.0)
    solution = pickle.loads(pickle.dumps(problem.solve()))
    assert_allclose(solution.jacobian_product(v), expected, atol=1e-6)
    assert solution.jacobian_product(u, transpose=True) @ v == pytest.approx(u @ expected, abs=1e-6)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("model", ["rows", "named"])
def test_a_batch_has_the_derivatives_of_its_rows(model, transpose):
    losses = pd.DataFrame([F, F[::-1], F * np.nan, [*F[:4], np.inf]], list("wxyz"), list("abcde"))
    directions = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 5)), losses.index, losses.columns)
    problem = MODELS[model](up.WeightProblem.over(losses.columns, up.ExponentialDecay(2)))
    solutions = pickle.loads(pickle.dumps(problem.solve_many(losses, on_error="nan")))
    found = solutions.jacobian_product(directions.iloc[::-1, ::-1], transpose)
    for row in "wxz":
        single = problem.with_losses(losses.loc[row]).solve()
        expected = single.jacobian_product(directions.loc[row][::-1], transpose)
        pd.testing.assert_series_equal(found.loc[row], expected, check_names=False, atol=1e-10)
    assert found.loc["y"].isna().all()
    assert found.loc["z", "e"] == 0
