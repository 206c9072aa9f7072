import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import upcvx as up

PLACES = pd.Series({"a": 0.0, "b": 1.0, "c": 1.5, "d": 6.0})
POINTS = np.random.default_rng(0).normal(size=(30, 2)) + np.repeat([[0, 0], [5, 0], [0, 5]], 10, axis=0)
CENTRES = POINTS[[0, 10, 20]] + 0.5


def mean(coefficients, x):
    return coefficients @ PLACES.to_numpy()


def distances(centres):
    return ((POINTS[:, None] - centres) ** 2).sum(axis=2)


def means(coefficients, centres):
    return coefficients.T @ POINTS / coefficients.sum(axis=0)[:, None]


@pytest.mark.parametrize("kind", [dict, pd.Series])
@pytest.mark.parametrize("names", [None, list(PLACES.index)])
@given(st.integers(0, 1000))
def test_the_order_of_labelled_losses_does_not_matter(kind, names, seed):
    rng = np.random.default_rng(seed)
    orders = [] if names else [np.arange(4)]

    def shuffled(x):
        return kind(((PLACES - x) ** 2 + 1).iloc[orders.pop() if orders else rng.permutation(4)])

    options = {"x0": 3.0, "starts": [0.5], "n_starts": 2, "tol": 1e-3}
    result = up.alternate(up.LogLoss(), mean, shuffled, names=names, **options)
    expected = up.alternate(up.LogLoss(), mean, lambda x: (PLACES.to_numpy() - x) ** 2 + 1, **options)
    assert result.names == ("a", "b", "c", "d")
    assert_allclose(result.weights, expected.weights, rtol=1e-12)


@pytest.mark.parametrize(
    ("later", "message"),
    [({"a": 1, "z": 2}, "'z'"), ({"a": 1}, "'b'"), ([1, 2, 3], "3"), (1.0, "shape"), ([[1, 2]], "shape")],
)
def test_losses_that_change_their_items_are_refused(later, message):
    with pytest.raises(up.InputError, match=message):
        up.alternate(up.LogLoss(), lambda c, x: 1, lambda x: later if x else {"a": 1, "b": 2}, 0)


def test_names_alone_start_from_equal_coefficients_and_label_the_result():
    result = up.alternate(up.RootLoss(1), mean, lambda x: ((PLACES - x) ** 2)[::-1], names=PLACES.index)
    assert result.x == PLACES.mean()
    assert list(result.to_series().items()) == [(name, 0.25) for name in PLACES.index]


def test_a_matrix_of_losses_is_fuzzy_c_means():
    skfuzzy = pytest.importorskip("skfuzzy")
    paradigm = up.ExponentialDecay(2.5)
    first = paradigm.weights(distances(CENTRES)).T
    centres, memberships, _, _, values, *_ = skfuzzy.cmeans(POINTS.T, 3, 2.5, 1e-12, 500, init=first)
    result = up.alternate(paradigm, means, distances, CENTRES)
    assert_allclose(result.x, centres, atol=1e-7)
    assert_allclose(result.weights, memberships.T, atol=1e-7)
    assert_allclose(result.coefficients, memberships.T**2.5, atol=1e-7)
    assert result.value == pytest.approx(values[-1])


@pytest.mark.parametrize("n_starts", [1, 2])
def test_centres_that_start_as_one_come_apart(n_starts):
    result = up.alternate(up.ExponentialDecay(2), means, distances, n_losses=(30, 3), n_starts=n_starts)
    assert result.value == pytest.approx(
        up.alternate(up.ExponentialDecay(2), means, distances, CENTRES).value
    )


@pytest.mark.parametrize("paradigm", [up.RootLoss(0.5), up.LogLoss(), up.ExponentialDecay(900)], ids=repr)
def test_the_rows_keep_their_relative_scale(paradigm):
    targets = np.array([[0.0, 1.0, 3.0], [2.0, 9.0, 4.0]])

    def losses(x):
        return (targets - x) ** 2 + 4

    x = up.alternate(paradigm, lambda c, x: (c * targets).sum() / c.sum(), losses, 2.0).x
    if paradigm.has_weight_variable:  # the values underflow; they tend to the geometric means
        values = [np.exp(np.log(losses(x + step)).mean(axis=1)).sum() for step in (-0.01, 0, 0.01)]
    else:
        values = [paradigm.value(losses(x + step)).sum() for step in (-1e-4, 0, 1e-4)]
    assert np.argmin(values) == 1


def test_each_row_obeys_the_weight_model():
    result = up.alternate(
        up.Unified(1, 2), means, distances, CENTRES, weight_model=lambda p: p.bounds(upper=0.7)
    )
    nearest_first = np.take_along_axis(result.weights, distances(result.x).argsort(axis=1), axis=1)
    assert_allclose(nearest_first[:, 0], 0.7)
    assert_allclose(result.x, means(result.weights, None), atol=1e-7)
    assert result.value == pytest.approx((result.weights * result.losses + result.weights**2).sum())


def test_a_frame_is_aligned_on_both_axes():
    rows = [f"p{index}" for index in range(30)]
    rng = np.random.default_rng(0)

    def frame(centres):
        table = pd.DataFrame(distances(centres), rows, ["x", "y", "z"])
        return (
            table if np.array_equal(centres, CENTRES) else table.iloc[rng.permutation(30), rng.permutation(3)]
        )

    result = up.alternate(up.Entropy(1), means, frame, CENTRES)
    assert_allclose(result.weights, up.alternate(up.Entropy(1), means, distances, CENTRES).weights)
    assert (result.names, result.row_names) == (("x", "y", "z"), tuple(rows))
    assert "p29" in str(result)
    assert result.to_frame().loc["p29", "y"] == result.weights[29, 1]


def test_adaptive_neighbours_keep_k_edges_and_no_loops():
    def between(scale):
        return scale * ((POINTS[:, None] - POINTS) ** 2).sum(axis=2) + np.diag(np.full(30, np.inf))

    graph = up.alternate(up.KSparse(4), lambda c, scale: scale, between, 1.0).weights
    assert (np.count_nonzero(graph, axis=1) == 4).all()
    assert not graph.diagonal().any()


def test_a_weight_model_that_would_mislead_the_fit_is_refused():
    for other, message in (
        (lambda p: up.WeightProblem(p.losses[::-1], p.paradigm, names=p.names[::-1]), "order"),
        (lambda p: up.WeightProblem(p.losses, up.Entropy()), "paradigm"),
        (lambda p: None, "must return"),
    ):
        with pytest.raises(up.InputError, match=message):
            up.alternate(up.ExponentialDecay(), mean, lambda x: (PLACES - x) ** 2, 1.0, weight_model=other)
    with pytest.raises(up.InputError, match="every row"):
        up.alternate(
            up.Unified(), means, distances, CENTRES, weight_model=lambda p: p.with_losses(p.losses + 1)
        )


def test_a_prior_for_each_row_is_matched_with_the_rows_of_the_losses_by_label():
    losses = pd.DataFrame(0.0, index=["p", "q"], columns=["a", "b"])
    prior = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], index=["q", "p"], columns=["a", "b"])
    result = up.alternate(
        up.Entropy(1), lambda c, x: x, lambda x: losses, 0.0, weight_model=lambda p: p.prior(prior)
    )
    assert_allclose(result.to_frame().loc[["q", "p"]], prior)
    assert result.to_series()["p", "b"] == pytest.approx(0.8)


@pytest.mark.parametrize("paradigm", [up.Entropy(2), up.Unified(5, 2), up.ExponentialDecay(2)], ids=repr)
def test_limits_across_rows_give_clusters_of_the_sizes_asked_for(paradigm):
    points = np.random.default_rng(0).normal(size=30) + np.repeat([0, 4], [22, 8])
    result = up.alternate(
        paradigm,
        lambda c, _: points @ c / c.sum(axis=0),
        lambda centres: pd.DataFrame((points[:, None] - centres) ** 2, columns=["low", "high"]),
        np.array([-1.0, 3.0]),
        weight_model=lambda p: p.across_rows(exactly={"high": 16, "low": 14}),
    )
    a = cp.Variable((30, 2), nonneg=True)
    if paradigm.is_penalised:
        objective = cp.vdot(result.losses, a) + paradigm.penalty(a)
    else:
        objective = cp.vdot(result.losses, a**2)
    optimum = cp.Problem(cp.Minimize(objective), [a.sum(axis=1) == 1, a.sum(axis=0) == [14, 16]]).solve(
        cp.CLARABEL
    )
    assert result.converged
    assert result.value == pytest.approx(optimum, rel=1e-6)
    assert_allclose(result.weights, a.value, atol=1e-3)
    assert_allclose(result.x, points @ result.coefficients / result.coefficients.sum(axis=0), atol=1e-7)
    assert (np.diff(result.history) <= 0).all()
