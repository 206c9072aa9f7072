import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from strategies import SMOOTH
from upcvx.penalties.custom.penalty import FormulaPenalty

LEVELS = np.array([1e-12, 1e-3, 0.07, 0.13, 0.21, 1 / 3, 0.5, 0.9, 1 - 1e-9])


def whole(function):
    return FormulaPenalty(up.Custom(function).formula)


@pytest.mark.parametrize("name", SMOOTH)
class TestEverySmoothPenalty:
    def test_values_are_those_of_cvxpy(self, name):
        function = SMOOTH[name][0]
        expected = function(cp.Constant(LEVELS)).value
        assert_allclose(whole(function).value(LEVELS), expected, rtol=1e-12, atol=1e-15)
        variable = cp.Variable(len(LEVELS), value=LEVELS)
        assert whole(function).expression(variable).is_convex()
        assert_allclose(whole(function).expression(variable).value, expected, rtol=1e-12, atol=1e-15)

    def test_the_slope_is_within_its_stated_error(self, name):
        function, slope, _ = SMOOTH[name]
        penalty = whole(function)
        with mp.workdps(40):
            errors = [abs(slope(mp.mpf(x)) - y) for x, y in zip(LEVELS, penalty.slope(LEVELS), strict=True)]
        assert (errors <= penalty.slope_error(LEVELS)).all()
        assert (penalty.slope_error(LEVELS[2:-1]) < 1e-13 * (1 + abs(penalty.slope(LEVELS[2:-1])))).all()

    def test_the_curvature_lies_between_tight_bounds(self, name):
        function, slope, _ = SMOOTH[name]
        penalty = whole(function)
        levels = LEVELS[1:-1]
        with mp.workdps(40):
            exact = np.array([float(mp.diff(slope, mp.mpf(x))) for x in levels])
        assert_allclose(penalty.curvature(levels), exact, rtol=1e-12)
        near = (levels * (1 - 1e-7), levels * (1 + 1e-7))
        assert_allclose(penalty.least_curvature(*near), exact, rtol=1e-4)
        assert_allclose(penalty.greatest_curvature(*near), exact, rtol=1e-4)
        assert penalty.least_curvature(levels[0], levels[-1]) <= exact.min()
        assert penalty.greatest_curvature(levels[0], levels[-1]) >= exact.max()

    def test_it_is_regular_on_its_interval(self, name):
        function, _, end = SMOOTH[name]
        assert whole(function).is_regular
        assert whole(function).interval == (0, end)
        assert not np.isnan(whole(function).slope(np.array([0, float(end)]))).any()


@pytest.mark.parametrize(
    "function",
    [
        lambda a: cp.abs(a - 0.2) + a**2,
        lambda a: cp.huber(a, 0.1),
        lambda a: cp.square(cp.pos(a - 0.3)),
        lambda a: cp.maximum(a**2, 0.5 * a),
        lambda a: -cp.minimum(cp.sqrt(a), 0.5),
        lambda a: cp.rel_entr(a, 2 * a),
    ],
)
def test_kinks_and_flat_stretches_are_not_regular(function):
    assert not whole(function).is_regular
    assert_allclose(whole(function).value(LEVELS), function(cp.Constant(LEVELS)).value, atol=1e-15)


def test_the_least_curvature_may_lie_between_the_ends():
    assert whole(lambda a: (a - 0.2) ** 4).least_curvature(np.array(0.1), np.array(0.4)) == 0


def test_a_kink_at_a_weight_of_zero_is_none():
    assert up.Custom(lambda a: cp.abs(a) + cp.pos(a) ** 1.5) == up.Custom(lambda a: a + a**1.5)
    assert up.classify_penalty(lambda a: -cp.abs(a), (-1, 1)).convex is False


def test_the_value_is_infinite_outside_the_interval():
    penalty = whole(lambda a: -cp.sqrt(a - 0.125) - cp.entr(3 - 4 * a))
    assert penalty.interval == (0.125, 0.75)
    assert np.isinf(penalty.value(np.array([0.1, 0.125, 0.75, 0.8]))).tolist() == [True, False, False, True]


def test_a_rounded_exponent_counts_in_the_slope_error():
    penalty = whole(lambda a: a - a**0.1)
    with mp.workdps(40):
        exact = 1 - mp.mpf(0.1) * mp.mpf(1e-300) ** (mp.mpf(0.1) - 1)
        assert abs(exact - float(penalty.slope(np.array(1e-300)))) <= penalty.slope_error(np.array(1e-300))
