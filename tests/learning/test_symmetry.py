"""A symmetric start is a fixed point of the rounds even where it is a maximum."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import upcvx as up

ENDS = np.array([-1.0, 1.0])
PARADIGMS = [
    up.LogLoss(),
    up.RootLoss(0.3),
    up.ExponentialDecay(1),
    up.ExponentialDecay(2),
    up.Unified(0.5, 2),
    up.Unified(0, 2),
    up.Entropy(1),
    up.Entropy(1.9),  # at 2 the maximum turns into a minimum
]


def losses(x):
    return (ENDS - x) ** 2 + 0.01


def mean(coefficients, x):
    return coefficients @ ENDS


def lowest(paradigm):
    return minimize_scalar(lambda x: paradigm.value(losses(x)), bounds=(0, 1.5), options={"xatol": 1e-10}).x


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
@pytest.mark.parametrize("constrained", [False, True])
def test_minimize_leaves_a_maximum(paradigm, constrained):
    x = cp.Variable()
    result = up.minimize(paradigm, [cp.square(x - end) + 0.01 for end in ENDS], None, [x <= 9] * constrained)
    assert abs(result.x) == pytest.approx(lowest(paradigm), abs=1e-5)
    assert result.converged


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
@pytest.mark.parametrize("weight_model", [None, lambda problem: problem.bounds(upper=1)])
def test_alternate_leaves_a_maximum(paradigm, weight_model):
    result = up.alternate(paradigm, mean, losses, 0.0, weight_model=weight_model)
    assert abs(result.x) == pytest.approx(lowest(paradigm), abs=1e-5)


def test_the_logarithm_decides_where_the_value_underflows():
    result = up.alternate(up.ExponentialDecay(2000), mean, losses, 0.0)
    assert abs(result.x) == pytest.approx(np.sqrt(0.99), abs=1e-4)  # the minimum of the sum of logs


def test_a_start_at_a_maximum_is_left_without_equal_losses():
    scales = np.array([1, 5])
    result = up.alternate(
        up.LogLoss(), lambda c, x: mean(c * scales, x) / (c @ scales), lambda x: scales * losses(x), 0.0
    )
    assert abs(result.x) == pytest.approx(np.sqrt(0.99))


def test_a_saddle_that_takes_many_rounds_to_reach_is_left():
    points = np.array([[-1, 0], [1, 0], [0, 1.5]])

    def distances(x):
        return ((points - x) ** 2).sum(axis=1) + np.array([0, 0, 1])

    result = up.alternate(up.Entropy(1), lambda c, x: c @ points, distances, np.array([0, 0.1]))
    assert abs(result.x[0]) > 0.9


def test_a_symmetric_minimum_is_kept():
    result = up.alternate(up.Entropy(5), mean, losses, 0.0)
    assert (result.x, result.n_iter, result.converged) == (0.0, 1, True)
