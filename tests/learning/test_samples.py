"""A loss for each sample, as one vector expression."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import softmax

import upcvx as up
from upcvx.learning.convex.model import CvxpyModel
from upcvx.learning.convex.terms import Squares

GROUPS = sp.csr_array(np.arange(60) // np.array([[20], [55], [1]]) == np.array([[1], [0], [7]]), dtype=float)


def regression(samples, features=3):
    rng = np.random.default_rng(samples)
    X = rng.normal(size=(samples, features))
    return X, X.sum(axis=1) + rng.standard_t(2, samples)


def matrix(r):
    return cp.reshape(r, (4, 15), order="C")


SQUARES = {
    "square": cp.square,
    "scaled": lambda r: cp.multiply(np.arange(60.0), r**2) / 4,
    "shifted": lambda r: cp.abs(r) ** 2 + 2,
    "broadcast": lambda r: cp.square(r) + cp.square(r[0]),
    "row sums": lambda r: cp.sum(cp.square(matrix(r)), axis=1),
    "column means": lambda r: cp.mean(cp.square(matrix(r)), axis=0),
    "sum_squares by row": lambda r: cp.sum_squares(matrix(r), axis=1),
    "norms by column": lambda r: cp.norm(matrix(r), axis=0) ** 2,
    "uneven groups": lambda r: GROUPS @ cp.square(r),
    "stacked": lambda r: cp.hstack([cp.quad_over_lin(r, 5), 3 * cp.norm2(r) ** 2 + 2, r[:4] ** 2, 1.5]),
    "squared hinge": lambda r: cp.square(cp.pos(r)),
    "mixed list": lambda r: [cp.norm1(r) ** 2 + cp.sum_squares(r), 2 * cp.square(cp.norm_inf(r))],
}


@pytest.mark.parametrize("name", SQUARES)
def test_the_roots_of_recognised_squares_give_cvxpys_values(name):
    X, y = regression(60)
    w, b = cp.Variable(3, value=np.array([1.0, -2.0, 0.5])), cp.Variable(value=0.3)
    losses = SQUARES[name](X @ w + b - y)
    expected = cp.hstack(losses).value if isinstance(losses, list) else losses.value
    model = CvxpyModel(losses, None)
    for terms, roots in model.losses.by_length(np.full(model.count, 4.0)):
        assert_allclose(
            4 * (roots.value.reshape(len(terms), -1) ** 2).sum(axis=1), expected[terms], atol=1e-12
        )
    assert_allclose(model.losses.values(np.append(w.value, b.value)), expected, atol=1e-12)


@pytest.mark.parametrize(
    "make", [lambda r: cp.square(r) - 1, lambda r: cp.square(r) + r, cp.abs, lambda r: r**4, cp.huber]
)
def test_other_losses_are_not_taken_for_squares(make):
    assert not isinstance(CvxpyModel(make(cp.Variable(3)), None).losses, Squares)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_roots_of_squares_are_least_absolute_deviations(unit):
    X, y = regression(300)
    # The dual linear program, whose multipliers are the coefficients.
    expected = linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1))
    w = cp.Variable(3)
    result = up.minimize(up.RootLoss(0.5), cp.square(X @ w - unit * y))
    assert (result.is_global, result.n_iter) == (True, 1)
    assert result.value / unit == pytest.approx(-expected.fun, rel=1e-9)
    assert_allclose(w.value / unit, -expected.eqlin.marginals, atol=1e-6)


@pytest.mark.parametrize("name", ["row sums", "uneven groups", "shifted", "mixed list"])
@pytest.mark.parametrize("paradigm", [up.RootLoss(0.7), up.Unified(500, -1)], ids=repr)
def test_a_convex_form_ends_where_rounds_of_cvxpys_own_fits_stand_still(name, paradigm):
    X, y = regression(60)
    w = cp.Variable(3)
    losses = SQUARES[name](X @ w - y)
    result = up.minimize(paradigm, losses, constraints=[w[0] <= 0.5])
    vector = cp.hstack(losses) if isinstance(losses, list) else losses
    refitted = cp.Problem(cp.Minimize(result.coefficients @ vector), [w[0] <= 0.5]).solve(cp.CLARABEL)
    assert result.is_global
    assert result.coefficients @ result.losses == pytest.approx(refitted, rel=1e-7)


@pytest.mark.parametrize("nonneg", [False, True])
def test_many_squares_under_entropy_are_reweighted_least_squares_in_linear_memory(nonneg):
    X, y = regression(5_000)
    expected = np.linalg.lstsq(X, y)[0]
    for _ in range(60):
        roots = np.sqrt(softmax(-((X @ expected - y) ** 2) / 4))
        expected = np.linalg.lstsq(X * roots[:, None], y * roots)[0]
    w = cp.Variable(3, nonneg=nonneg)
    tracemalloc.start()
    up.minimize(up.Entropy(4), cp.square(X @ w - y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(w.value, expected, atol=1e-5)
    assert peak < len(X) ** 2  # an eighth of one square matrix


def test_a_vector_that_is_no_square_gives_what_its_entries_give():
    X, y = regression(120)
    w = cp.Variable(3)
    result = up.minimize(up.Entropy(5), cp.huber(X @ w - y), 0.1 * cp.norm1(w), tol=1e-6)
    by_entry = result.weights @ cp.hstack(
        [cp.huber(row @ w - target) for row, target in zip(X, y, strict=True)]
    )
    cp.Problem(cp.Minimize(by_entry + 0.1 * cp.norm1(w))).solve(cp.CLARABEL)
    assert_allclose(result.x, w.value, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "kind", "cause"),
    [
        (cp.sqrt, up.NonConvexError, "losses"),
        (lambda w: cp.square(w - np.array([0, np.nan])), up.InputError, "NaN"),
        (lambda w: cp.square(cp.vstack([w, w])), up.InputError, "CVXPY vector"),
    ],
)
def test_a_bad_vector_is_refused(make, kind, cause):
    with pytest.raises(kind, match=cause):
        up.minimize(up.Entropy(1), make(cp.Variable(2)))
