"""The graphs of the views: no order, unit, repeat or gap in the samples may decide the clusters."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import upcvx as up
from upcvx.models import FuzzyCMeans, MultiGraphPropagation, MultiViewSpectralClustering
from upcvx.models.graph.neighbors import Neighbors

pytestmark = pytest.mark.filterwarnings("ignore:Dropped view", "ignore:The weighted graph")

CLASSES = np.arange(90) % 3


def view(signal, seed=0, classes=CLASSES):
    return signal * np.eye(3)[classes] + np.random.default_rng(seed).normal(size=(len(classes), 3))


def cluster(views, k=3, **options):
    return MultiViewSpectralClustering(k, n_init=2, random_state=0, **options).fit(views)


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from(["adaptive", "gaussian", "precomputed"]))
def test_reordering_the_samples_changes_nothing(seed, affinity):
    rng = np.random.default_rng(seed)
    views = [view(2, seed).round(), view(1, seed + 1).round()]  # full of ties and repeats
    order = rng.permutation(90)
    if affinity == "precomputed":
        views = [1.0 * (rng.random((90, 90)) < 0.2) for _ in views]
        reordered = [graph[order][:, order] for graph in views]
    else:
        views[0][rng.random(90) < 0.2] = np.nan
        reordered = [matrix[order] for matrix in views]
    one, other = (cluster(X, 4, affinity=affinity) for X in (views, reordered))
    assert_array_equal(one.labels_[order], other.labels_)
    assert_array_equal(one.embedding_[order], other.embedding_)
    y = np.where(rng.random(90) < 0.3, CLASSES, -1)
    scores = MultiGraphPropagation(affinity=affinity).fit(views, y).scores_
    assert_array_equal(
        scores[order], MultiGraphPropagation(affinity=affinity).fit(reordered, y[order]).scores_
    )


@pytest.mark.parametrize("n", [200, 6000])
def test_c_means_starts_depend_on_no_order_or_unit(n):
    rng = np.random.default_rng(0)
    X = rng.integers(30, size=(n, 3))
    one, other = (
        FuzzyCMeans(7, tol=0.1, random_state=0).fit(Z) for Z in (X, 1e-9 * rng.permutation(X)[:, ::-1])
    )
    assert_allclose(one.cluster_centers_, 1e9 * other.cluster_centers_[:, ::-1])


@pytest.mark.parametrize("copies", [30, np.where(np.arange(90) % 10, 1, 40)], ids=["all", "some"])
def test_repeated_samples_count_once(copies):
    views = [view(4), view(4, 1)]
    rows = np.repeat(np.arange(90), copies)
    model = cluster([matrix[rows] for matrix in views])
    assert adjusted_rand_score(cluster(views).labels_[rows], model.labels_) == 1
    assert_allclose(model.embedding_.T @ model.embedding_, np.eye(3), atol=1e-12)


def test_a_far_point_that_is_repeated_often_is_a_cluster():
    X = np.vstack([view(0), np.full((200, 3), 9.0)])
    assert adjusted_rand_score(X[:, 0] == 9, cluster([X], 2).labels_) == 1


def test_samples_that_coincide_in_one_view_link_by_the_formula():
    # Points 0, 1 and 3 with one neighbour: from 0 the gaps are 9 for its copy and 8 for the point 1.
    X = np.array([[0.0], [0], [1], [3]])
    graph = cluster([X, np.eye(4)], 2, n_neighbors=1, scaling="none", max_weight=0.5).affinities_[0]
    links = np.array([[0, 9 / 17, 8 / 17, 0], [9 / 17, 0, 8 / 17, 0], [0.5, 0.5, 0, 0], [0, 0, 1, 0]])
    assert_allclose(graph.toarray(), (links + links.T) / 2)


def test_a_sample_keeps_its_degree_however_many_views_it_lacks():
    views = [view(3, seed) for seed in range(4)]
    for matrix in views[1:]:
        matrix[:9] = np.nan
    degrees = sum(cluster(views).affinities_).sum(axis=1)
    assert degrees[:9].mean() > 0.45 * degrees[9:].mean()  # it would be a quarter


def test_a_dropped_view_still_places_the_samples_that_only_it_has():
    good = [view(6), view(6, 1)]
    noise = view(0, 2)
    for matrix in good:
        matrix[:5] = np.nan
    model = cluster([*good, noise])
    assert model.dropped_views_ == [2]
    assert adjusted_rand_score(CLASSES[5:], model.labels_[5:]) == 1


@pytest.mark.parametrize("whole", [False, True])
def test_the_units_of_a_column_change_no_graph(whole):
    rng = np.random.default_rng(0)
    sparse = (rng.random((90, 40)) < 0.2) * (rng.integers(1, 4, (90, 40)) if whole else rng.random((90, 40)))
    for X in (sparse, view(2)):
        units = 10.0 ** rng.integers(-150, 150, X.shape[1])
        assert_allclose(*(cluster([Z]).affinities_[0].toarray() for Z in (X, X * units)), atol=1e-9)


def test_counts_get_scikit_learns_tf_idf():
    counts = np.random.default_rng(0).poisson(0.25, (90, 200))
    expected = cluster([TfidfTransformer().fit_transform(counts)], scaling="none").affinities_[0]
    for X in (counts, sp.csr_matrix(counts)):
        assert_allclose(cluster([X]).affinities_[0].toarray(), expected.toarray(), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_noise_is_no_feature_but_a_small_range_is(dtype):
    jitter = 1 + np.finfo(dtype).eps * np.random.default_rng(0).integers(-2, 3, (90, 2))
    X = view(2).astype(dtype)
    noisy = np.column_stack([X, jitter.astype(dtype)])
    assert_allclose(*(cluster([Z]).affinities_[0].toarray() for Z in (X, noisy)), atol=1e-9)
    assert adjusted_rand_score(CLASSES, cluster([(10**7 + CLASSES[:, None]).astype(dtype)]).labels_) == 1


@pytest.mark.parametrize("fill", [0.01, 0.25])
def test_sparse_neighbours_are_exact_at_any_fill(fill):
    rng = np.random.default_rng(0)
    X = rng.random((150, 400)) * (rng.random((150, 400)) < np.where(np.arange(400) < 5, 0.9, fill))
    search = Neighbors(sp.csr_array(X), exact=False)
    squares, _ = search(sp.csr_array(X[:40]), 6)
    assert_allclose(squares * search.unit**2, np.sort(cdist(X[:40], X, "sqeuclidean"))[:, :6], atol=1e-9)


def test_no_precomputed_graph_prevails_by_its_units():
    graphs = [np.exp(-cdist(X, X)) for X in (view(2), view(2, 1))]
    one, other = (cluster([graphs[0], unit * graphs[1]], affinity="precomputed") for unit in (1, 1e6))
    assert_allclose(one.embedding_, other.embedding_, atol=1e-6)


def test_a_filled_in_mean_does_not_soak_up_links():
    X = np.random.default_rng(0).normal(size=(90, 20))
    X[:30] = 0.0
    graph = cluster([X, view(3)], paradigm=up.RootLoss(1)).affinities_[0]
    assert graph[30:][:, :30].sum() < 0.3 * graph[30:].sum()
