"""Custom penalties, other domains and named parts, each against a search that knows only the objective."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import upcvx as up

POINTS = np.array([0.0, 0.4, 1.0, 1.3, 9.0])


def by_alternate(paradigm, weight_model):
    return up.alternate(
        paradigm,
        lambda c, x: c @ POINTS / c.sum(),
        lambda x: (POINTS - x) ** 2,
        0.6,
        weight_model=weight_model,
    )


def by_minimize(paradigm, weight_model):
    x = cp.Variable()
    return up.minimize(paradigm, [cp.square(x - t) for t in POINTS], weight_model=weight_model, x0=0.6)


def box(problem):
    return problem.with_domain("orthant").bounds(upper=1)


def lowest(objective):
    return minimize_scalar(objective, bounds=(0.2, 1.2), options={"xatol": 1e-10})


both = pytest.mark.parametrize("learn", [by_alternate, by_minimize])


@both
@pytest.mark.parametrize("weight_model", [None, lambda problem: problem.bounds(upper=0.26)])
def test_custom_agrees_with_unified(learn, weight_model):
    result = learn(up.Custom(lambda a: 3 * a**1.5), weight_model)
    expected = learn(up.Unified(3, 1.5), weight_model)
    assert_allclose(result.weights, expected.weights, atol=1e-8)
    assert result.value == pytest.approx(expected.value)


@both
@pytest.mark.parametrize("weight_model", [box, lambda problem: box(up.WeightProblem(problem.losses - 2))])
def test_hard_self_paced_learning_fits_the_easy_samples(learn, weight_model):
    result = learn(up.Custom(lambda a: -2 * a), weight_model)
    assert_allclose(result.weights, [1, 1, 1, 1, 0], atol=1e-8)
    assert result.x == pytest.approx(POINTS[:4].mean())


@both
def test_soft_self_paced_learning(learn):
    result = learn(up.Custom(lambda a: 4 * (a**2 / 2 - a)), box)
    best = lowest(lambda x: -2 * (np.maximum(1 - (POINTS - x) ** 2 / 4, 0) ** 2).sum())
    assert_allclose([result.x, result.value], [best.x, best.fun], atol=1e-6)


@both
def test_a_pace_that_admits_no_sample_warns(learn):
    with pytest.warns(up.ConvergenceWarning, match="Every weight is 0"):
        result = learn(up.Custom(lambda a: -0.001 * a), box)
    assert (result.weights.any(), result.converged) == (False, False)


@both
def test_a_total_of_k_is_trimmed_least_squares(learn):
    result = learn(None, lambda problem: problem.with_domain("simplex", total=3).bounds(upper=1))
    assert result.x == pytest.approx(POINTS[:3].mean())
    assert result.value == pytest.approx(3 * POINTS[:3].var())


@both
def test_a_named_part(learn):
    def ridge(problem):
        return problem.quadratic(np.eye(5), strength=2)

    result = learn(up.Unified(1, 2), ridge)
    best = lowest(lambda x: up.Unified(3, 2).value((POINTS - x) ** 2))
    assert_allclose([result.x, result.value], [best.x, best.fun], atol=1e-6)
