"""Each way of storing the rows gives the same products, within the rounding that it states."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from upcvx.canonical.operators import Dense, Sparse, WithOnes
from upcvx.penalties.separable import only, pairwise_error, pairwise_sum


@pytest.mark.parametrize("density", [0.05, 0.9], ids=["by pairs", "by SciPy"])
@pytest.mark.parametrize("problems", [1, 3])
def test_products_match_plain_numpy(density, problems):
    rng = np.random.default_rng(0)
    matrix = rng.uniform(-1, 1, (24, 9000)) * (rng.random((24, 9000)) < density)
    matrix[3] = 0
    weights, multipliers = rng.random((9000, problems)), rng.normal(size=(24, problems))
    with_ones = np.vstack([np.ones(9000), matrix])
    gram = np.stack([(with_ones * scales) @ with_ones.T for scales in weights.T], axis=-1)
    stack = np.repeat(matrix[..., None], problems, axis=2)
    for stored in (
        Dense(matrix),
        Dense(np.asfortranarray(matrix)),
        Dense(stack),
        Sparse(sp.csr_array(matrix)),
    ):
        assert_allclose(stored.times(weights), matrix @ weights, atol=1e-11)
        assert_allclose(stored.products(weights, multipliers).values, matrix @ weights, atol=1e-11)
        assert_allclose(stored.costs(multipliers), matrix.T @ multipliers, atol=1e-13)
        assert_allclose(stored.gram(weights, None), gram, atol=1e-9)
        assert_allclose(WithOnes(stored).gram(weights, None)[1:, 1:], gram, atol=1e-9)


@pytest.mark.parametrize("store", [Dense, lambda matrix: Sparse(sp.csr_array(matrix))])
def test_stated_rounding_holds_where_a_running_sum_drifts(store):
    weights = np.full((300_000, 1), 0.1)
    multipliers = np.array([[0.1], [-0.3]])
    matrix = np.ones((2, len(weights))) * [[1], [1 / 3]]
    products = store(matrix).products(weights, multipliers)
    exact = len(weights) * Fraction(0.1)
    assert abs(Fraction(products.values[0, 0]) - exact) <= products.errors[0, 0] < 1e-14 * exact
    assert abs(np.cumsum(weights)[-1] - exact) > 100 * products.errors[0, 0]
    cost = Fraction(0.1) - Fraction(0.3) * Fraction(1 / 3)
    assert abs(Fraction(store(matrix).costs(multipliers)[0, 0]) - cost) <= products.cost_errors[0, 0] < 1e-15


@pytest.mark.parametrize("order", "CF")
def test_sums_are_pairwise_in_any_layout(order):
    values = np.full((200_000, 2), 0.1, order=order)
    exact = math.fsum(values[:, 0])
    assert (abs(pairwise_sum(values) - exact) <= pairwise_error(len(values)) * exact).all()


def test_only_drops_what_a_product_would_not():
    values = np.array([np.inf, np.nan, -2.0, np.inf])
    assert only(values, np.array([False, False, True, True])).tolist() == [0, 0, -2, np.inf]
