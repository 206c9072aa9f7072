import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upcvx as up


@given(
    st.lists(st.floats(1e-300, 1e300), min_size=1, max_size=5),
    st.one_of(st.floats(-1e4, 1e4), st.sampled_from([0, 1e-12, -1e-12, 1e-320])),
)
def test_power_mean_matches_mpmath_without_overflow(values, order):
    with mp.workdps(400):
        logs = [mp.log(value) for value in values]
        exact = mp.exp(
            mp.log(sum(mp.exp(order * x) for x in logs) / len(logs)) / order
            if order
            else sum(logs) / len(logs)
        )
    assert up.power_mean(values, order) == pytest.approx(float(exact), rel=1e-11, abs=0)


def test_zeros_infinite_orders_and_axes():
    values = np.array([[0.0, 4.0], [1.0, 9.0]])
    for order, expected in {-np.inf: [0, 1], -1: [0, 1.8], 0: [0, 3], 0.5: [1, 4], np.inf: [4, 9]}.items():
        np.testing.assert_allclose(up.power_mean(values, order), expected)
        np.testing.assert_allclose(up.power_mean(values.T, order, axis=0), expected)


def test_negative_values_are_refused():
    with pytest.raises(up.InputError, match=">= 0"):
        up.power_mean([1, -1], 2)


@pytest.mark.parametrize(
    "forms",
    [
        {"gamma": 4, "q": 0.25, "order": -1 / 3},
        {"p": 0.75, "q": -3, "order": 0.75},
        {"q": 0, "order": 0},
        {"gamma": 1, "q": 1, "order": -np.inf},
    ],
)
def test_exponents_convert_every_way(forms):
    for name, value in forms.items():
        converted = vars(up.exponents(**{name: value}))
        assert {key: entry for key, entry in converted.items() if entry is not None} == pytest.approx(forms)


@pytest.mark.parametrize("given", [{}, {"p": 0.5, "q": -1}, {"q": 2}, {"gamma": 0.5}, {"p": 0}])
def test_exponents_without_other_forms(given):
    with pytest.raises(up.InputError):
        up.exponents(**given)
