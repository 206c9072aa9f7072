import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

import upcvx as up
from strategies import PARADIGMS
from upcvx.models import MultiViewSpectralClustering, MultiViewSpectralEmbedding
from upcvx.models.graph import neighbors

dropping = pytest.mark.filterwarnings("ignore:Dropped view")


def blobs(n=90, spread=3.0, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    return [spread * np.eye(3, width)[y] + rng.normal(size=(n, width)) for width in (3, 4, 8)], y


def embed(graphs, k, **options):
    return MultiViewSpectralEmbedding(k, affinity="precomputed", **options).fit(graphs)


def path(n):
    return sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n))


@pytest.mark.parametrize("paradigm", [None, *PARADIGMS], ids=repr)
def test_every_paradigm_clusters(paradigm):
    views, y = blobs(spread=6)
    model = MultiViewSpectralClustering(3, paradigm=paradigm, random_state=0).fit(views)
    assert adjusted_rand_score(y, model.labels_) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(views), model.labels_)
    new, truth = blobs(spread=6, seed=1)
    assert adjusted_rand_score(truth, model.predict(new)) > 0.9


@pytest.mark.parametrize("n", [60, 600])
@pytest.mark.parametrize("kind", ["unnormalized", "normalized"])
def test_the_embedding_is_a_fixed_point_by_dense_algebra(n, kind):
    model = MultiViewSpectralEmbedding(3, paradigm=up.ExponentialDecay(3), laplacian=kind, tol=1e-8).fit(
        blobs(n, 2)[0]
    )
    F, laplacians = (
        model.embedding_,
        [laplacian(graph.toarray(), normed=kind == "normalized") for graph in model.affinities_],
    )
    losses = np.array([np.trace(F.T @ L @ F) for L in laplacians])
    assert_allclose(model.weights_, losses**-0.5 / (losses**-0.5).sum())
    vectors = np.linalg.eigh(np.tensordot(model.weights_**3, laplacians, 1))[1][:, :3]
    assert_allclose(F @ F.T, vectors @ vectors.T, atol=1e-6)
    assert (np.diff(model.history_) <= 0).all()


def test_the_adaptive_graph():
    X = np.random.default_rng(0).integers(0, 200, (30, 8)).astype(np.uint8)
    squares = cdist(X, X, "sqeuclidean") + np.diag(np.full(30, np.inf))
    links = np.maximum(np.sort(squares)[:, 5:6] - squares, 0)
    links /= links.sum(axis=1, keepdims=True)
    (graph,) = MultiViewSpectralEmbedding(n_neighbors=5, scaling="none").fit([X]).affinities_
    assert_allclose(graph.toarray(), (links + links.T) / 2, atol=1e-9)


@pytest.mark.parametrize("paradigm", [up.RootLoss(0.5), up.ExponentialDecay(10)], ids=repr)
def test_unified_at_lam_prime_gives_the_same_embedding(paradigm):
    views = blobs(spread=2)[0]
    named = MultiViewSpectralEmbedding(3, paradigm=paradigm, tol=1e-9).fit(views)
    unified = MultiViewSpectralEmbedding(3, paradigm=paradigm.as_unified(named.losses_), tol=1e-9).fit(views)
    assert_allclose(unified.embedding_, named.embedding_, atol=1e-6)


def test_the_gaussian_graph():
    (graph,) = (
        MultiViewSpectralEmbedding(affinity="gaussian", n_neighbors=2)
        .fit([np.array([[0.0], [1], [3], [7]])])
        .affinities_
    )
    near, far = np.exp(-(np.array([4 / 6, 1]) ** 2))  # the last point's neighbours, in units of the second
    assert_allclose(graph.toarray()[3], np.array([0, far, near, 0]) / (near + far) / 2)


@dropping
def test_new_samples_ignore_a_view_of_no_weight():
    views, new = blobs()[0], blobs(seed=1)[0]
    noise = np.random.default_rng(0).normal(size=(3, 90, 2))
    model = MultiViewSpectralEmbedding(3).fit([*views, noise[0]])
    assert_allclose(model.transform([*new, noise[1]]), model.transform([*new, noise[2]]))


def test_a_long_path():
    F = embed([path(3000)], 3).embedding_
    assert_allclose(
        np.diag(F.T @ (laplacian(path(3000)) @ F)), 2 - 2 * np.cos(np.pi * np.arange(3) / 3000), atol=1e-13
    )


def test_repeated_eigenvalues():
    cube = sp.csr_array([[0.0]])
    for _ in range(9):
        cube = sp.kronsum(cube, path(2))
    for graph, k, trace in ((cube, 10, 18), (sp.block_diag([path(500)] * 2), 4, 4 - 4 * np.cos(np.pi / 500))):
        model = embed([graph, 2 * graph], k, paradigm=up.RootLoss(0.5))
        assert model.losses_[0] == pytest.approx(trace)
        assert_allclose(model.embedding_.T @ model.embedding_, np.eye(k), atol=1e-8)


@pytest.mark.parametrize("graph", [sp.block_diag([path(2)] * 3), np.zeros((6, 6))])
def test_more_components_than_clusters(graph):
    with pytest.warns(UserWarning, match="outnumber"):
        one, other = [
            MultiViewSpectralClustering(2, affinity="precomputed", random_state=0).fit([graph])
            for _ in range(2)
        ]
    assert_array_equal(one.embedding_, other.embedding_)
    assert one.losses_.tolist() == [0]
    assert not graph.sum() or (one.labels_[::2] == one.labels_[1::2]).all()


@dropping
def test_the_default_drops_a_shuffled_view_and_a_cap_holds():
    views, _ = blobs()
    views.append(blobs(spread=20)[0][0][np.random.default_rng(0).permutation(90)])
    assert MultiViewSpectralEmbedding(3).fit(views).weights_[3] == 0
    assert (
        MultiViewSpectralEmbedding(3, paradigm=up.RootLoss(0.5), max_weight=0.26).fit(views).weights_.max()
        == 0.26
    )


@pytest.mark.parametrize("affinity", ["adaptive", "gaussian"])
def test_missing_samples_duplicates_and_sparse_counts(affinity):
    views, y = blobs(120, 6)
    views[0][:40], views[1][30:70] = np.nan, np.nan
    counts = np.random.default_rng(0).poisson(np.repeat(np.eye(3), 20, axis=1)[y] * 0.5)
    counts[::10] = 0
    views[2:] = [sp.csr_array(counts), np.eye(3, dtype=int)[y]]
    model = MultiViewSpectralClustering(3, affinity=affinity, random_state=0).fit(views)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert not model.affinities_[0][:40].nnz
    assert_array_equal(model.predict([view[35:38] for view in views]), model.labels_[35:38])


def test_identical_samples_make_no_hubs():
    X = np.vstack([np.zeros((200, 2)), 5 + np.random.default_rng(0).normal(size=(20, 2))])
    assert MultiViewSpectralEmbedding(2, n_neighbors=5).fit([X]).affinities_[0].sum(axis=1).max() < 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the import of Faiss 1.10
def test_approximate_neighbours_find_nearly_the_same_graph(monkeypatch):
    monkeypatch.setattr(neighbors, "APPROXIMATE_ABOVE", 1000)
    view = blobs(3000)[0][2]
    rough, exact = (
        MultiViewSpectralEmbedding(3, exact_neighbors=flag).fit([view]).affinities_[0]
        for flag in (False, True)
    )
    assert 0 < abs(rough - exact).sum() < 0.1 * exact.sum()


def test_column_groups_in_a_grid_search():
    views, y = blobs(spread=5)
    frame = pd.DataFrame(np.hstack(views[:2]), columns=list("abcdefg"))
    model = MultiViewSpectralClustering(views={"left": ["a", "b", "c"], "right": slice(3, 7)}, random_state=0)
    search = GridSearchCV(model, {"n_clusters": [2, 3]}, scoring="adjusted_rand_score", cv=2).fit(frame, y)
    assert search.best_params_ == {"n_clusters": 3}
    assert_allclose(search.best_estimator_.weights_, MultiViewSpectralClustering(3).fit(views[:2]).weights_)


@pytest.mark.parametrize(
    ("views", "options", "cause"),
    [
        (
            [np.ones((4, 4)), np.outer([-3, -2, 1, 2], [-3, -2, 1, 2])],
            {"affinity": "precomputed"},
            "View 1 has 8 negative",
        ),
        ([np.ones((4, 3))], {"affinity": "precomputed"}, "square"),
        ([np.ones((4, 3)), np.ones((5, 3))], {}, "same samples"),
        ([np.array([[1, np.nan], [1, 2], [3, 4]])], {}, "part of row 0"),
        ([np.array([[np.nan], [1], [3], [4]])], {}, "Sample 0 is missing"),
        ([np.eye(4)] * 2, {"max_weight": 0.3}, "below 1/2"),
        ([np.eye(4)], {"affinity": "gausian"}, "Did you mean 'gaussian'"),
    ],
)
def test_bad_input(views, options, cause):
    with pytest.raises(up.InputError, match=cause):
        MultiViewSpectralClustering(2, **options).fit(views)


@pytest.mark.parametrize("gamma", [2e-4, 2e-3, 4e-2])
def test_a_gaussian_kernel_is_clustered_as_well_as_by_scikit_learn(gamma):
    X, truth = make_blobs(300, 12, centers=3, cluster_std=5, random_state=0)
    kernel = rbf_kernel(X, gamma=gamma)
    model = MultiViewSpectralClustering(3, affinity="precomputed", random_state=0).fit([kernel])
    peer = SpectralClustering(3, affinity="precomputed", random_state=0).fit(kernel)
    assert adjusted_rand_score(truth, model.labels_) > adjusted_rand_score(truth, peer.labels_) - 0.03
    assert (model.predict([kernel]) == model.labels_).mean() > 0.95
