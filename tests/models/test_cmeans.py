import dask.array as da
import numpy as np
import pytest
import skfuzzy
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import upcvx as up
from strategies import PARADIGMS
from upcvx.models import FuzzyCMeans
from upcvx.models.cmeans.points import Points

X, LABELS = make_blobs(300, 2, centers=[[0, 0], [6, 0], [0, 7]], random_state=0)
START = np.array([[1.0, 1], [2, 0], [0, 3]])
cut_short = pytest.mark.filterwarnings("ignore:No convergence")


@cut_short
@pytest.mark.parametrize("gamma", [2, 1.5, 3.3])
def test_matches_scikit_fuzzy(gamma):
    paradigm = up.ExponentialDecay(gamma)
    centres, memberships, *_ = skfuzzy.cmeans(
        X.T, 3, gamma, 0, 5, init=paradigm.weights(cdist(X, START, "sqeuclidean")).T
    )
    model = FuzzyCMeans(3, paradigm=paradigm, init=START, max_iter=5, tol=0).fit(X)
    assert_allclose(model.cluster_centers_, centres, atol=1e-11)
    assert_allclose(model.predict_proba(X), memberships.T, atol=1e-11)


def test_matches_k_means_with_sample_weights():
    weights = np.random.default_rng(0).random(300)
    ours = FuzzyCMeans(3, paradigm=up.ExponentialDecay(1), init=START).fit(X + 0.0, sample_weight=weights)
    theirs = KMeans(3, init=START, n_init=1, tol=0).fit(X, sample_weight=weights)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert (ours.labels_ == theirs.labels_).all()
    assert ours.objective_ == pytest.approx(theirs.inertia_) == -ours.score(X, sample_weight=weights)


def test_gamma_2_is_k_harmonic_means():
    model = FuzzyCMeans(3, init=START).fit(X)
    assert model.objective_ == pytest.approx(
        (1 / (1 / cdist(X, model.cluster_centers_, "sqeuclidean")).sum(axis=1)).sum()
    )


@cut_short
def test_corrected_regfcm_gives_the_c_means_iterates():
    gamma, centres = 2.5, START
    for _ in range(3):
        squares = cdist(X, centres, "sqeuclidean")
        lams = -gamma * (squares ** (1 / (1 - gamma))).sum(axis=1) ** (1 - gamma)
        weights = (squares / abs(lams[:, None] / gamma)) ** (1 / (1 / gamma - 1))  # Lemma 2
        centres = weights.T @ X / weights.sum(axis=0)[:, None]
    assert_allclose(
        FuzzyCMeans(3, paradigm=up.ExponentialDecay(gamma), init=START, max_iter=3).fit(X).cluster_centers_,
        centres,
    )


def test_caution_regfcm_as_printed_is_unbounded():
    values = [
        up.WeightProblem([gap, 1], up.Unified(-1, 0.5), "orthant").solve().value for gap in (1e-3, 1e-9)
    ]
    assert_allclose(values, [-250.25, -2.5e8 - 0.25])


@pytest.mark.parametrize("paradigm", [p for p in PARADIGMS if p.has_weight_variable], ids=repr)
def test_every_paradigm_reaches_a_fixed_point(paradigm):
    model = FuzzyCMeans(3, paradigm=paradigm, n_init=2, random_state=0).fit(X + 1e7)
    coefficients = paradigm.coefficients(model.transform(X + 1e7) ** 2)
    assert_allclose(
        model.cluster_centers_ - 1e7, coefficients.T @ X / coefficients.sum(axis=0)[:, None], atol=1e-4
    )
    assert adjusted_rand_score(LABELS, model.labels_) > (0.9 if paradigm.has_fixed_objective else 0.6)


@cut_short
def test_an_empty_cluster_keeps_its_centre():
    model = FuzzyCMeans(3, paradigm=up.Unified(1, 2), init=[[0], [1], [100]], max_iter=1).fit([[0], [1]])
    assert_allclose(model.cluster_centers_.ravel(), [0.25, 0.75, 100])


def test_says_when_centres_collapse():
    points, classes = make_blobs(200, 100, centers=3, cluster_std=15, random_state=0)
    with pytest.warns(up.ConvergenceWarning, match="collapsed.*Use a sharper"):
        FuzzyCMeans(3, paradigm=up.ExponentialDecay(2), random_state=0).fit(points)
    with pytest.warns(up.ConvergenceWarning, match="collapsed.*was used"):
        model = FuzzyCMeans(3, random_state=0).fit(points)
    assert model.paradigm_.gamma < 2
    assert adjusted_rand_score(classes, model.labels_) > 0.9


def test_refuses_paradigms_that_merge_all_centres():
    with pytest.raises(up.InputError, match="merge all centres"):
        FuzzyCMeans(3, paradigm=up.LogLoss()).fit(X)


def test_a_small_far_cluster_is_not_missed():
    rng = np.random.default_rng(0)
    points = np.vstack(
        [rng.normal(size=(30_000, 2)), 8 + rng.normal(size=(30_000, 2)), [[-900, 0], [-902, 0]]]
    )
    for seed in range(3):
        model = FuzzyCMeans(3, paradigm=up.ExponentialDecay(1), random_state=seed).fit(points)
        assert model.cluster_centers_.min() == pytest.approx(-901)


def test_the_sample_for_the_starts_stands_for_all_points():
    points = np.random.default_rng(0).standard_t(3, (20_000, 2))
    sample, weights = Points(points, None).sample(4096, np.random.RandomState(0))
    assert np.average((sample**2).sum(axis=1), weights=weights) == pytest.approx(
        points.var(0).sum(), rel=0.05
    )


def test_dask_weights_and_unknown_chunks():
    weights = np.random.default_rng(0).random(300)
    expected = FuzzyCMeans(3, random_state=0).fit(X[X[:, 0] < 6], sample_weight=weights[X[:, 0] < 6])
    lazy = da.from_array(X, (70, 2))
    kept = lazy[:, 0] < 6
    for points in (lazy[kept], X[X[:, 0] < 6]):
        model = FuzzyCMeans(3, random_state=0).fit(points, sample_weight=da.from_array(weights, 70)[kept])
        assert_allclose(model.cluster_centers_, expected.cluster_centers_)
