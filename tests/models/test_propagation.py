import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import laplacian
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestCentroid

import upcvx as up
from strategies import PARADIGMS
from upcvx.models import MultiGraphPropagation

PAIRS = sp.csr_array(np.kron(np.eye(3), [[0, 1], [1, 0]]))


def test_samples_that_no_label_reaches():
    model = MultiGraphPropagation(
        affinity="precomputed", paradigm=up.NormRegularization(), label_weight=12**-0.5
    ).fit([PAIRS], [7, -1, 9, -1, -1, -1])
    assert_allclose(model.scores_ * 3, [[2, 0], [1, 0], [0, 2], [0, 1], [0, 0], [0, 0]])
    for fitted in (model, model.set_params(label_weight=None).fit([PAIRS], [7, -1, 9, -1, -1, -1])):
        assert_allclose(fitted.label_distributions_, [[1, 0], [1, 0], [0, 1], [0, 1], [0.5, 0.5], [0.5, 0.5]])
        assert fitted.unreached_.tolist() == [False] * 4 + [True] * 2
        assert fitted.transduction_.tolist() == [7, 7, 9, 9, -1, -1]


def test_clamped_labels_on_a_path_are_linear():
    y = np.full(2001, -1, dtype=object)
    y[0], y[-1] = "left", "right"
    model = MultiGraphPropagation(affinity="precomputed").fit(
        [sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(2001, 2001))], y
    )
    assert_allclose(model.label_distributions_[:, 1], np.linspace(0, 1, 2001), atol=1e-9)
    assert model.transduction_[5] == "left"


def test_balancing_keeps_a_large_class_from_flooding():
    star = np.zeros((6, 6))
    star[5, :5] = 1
    for balanced, share in ((False, 1 / 5), (True, 1 / 3)):
        model = MultiGraphPropagation(affinity="precomputed", balanced=balanced).fit(
            [star], [0, 0, 0, 0, 1, -1]
        )
        assert model.label_distributions_[5, 1] == pytest.approx(share)


def data(n, seed=0):
    X, y = make_blobs(n, 12, centers=3, cluster_std=5, random_state=seed)
    return X, y, np.where(np.arange(n) % 5, -1, y)


@pytest.mark.parametrize(
    ("paradigm", "label_weight"),
    [(up.RootLoss(0.5), None), (up.NormRegularization(0.3, 2), 0.05)],
    ids=["AMGL", "SMGI"],
)
def test_the_papers_models_match_minimize(paradigm, label_weight):
    X, _, y = data(25)
    model = MultiGraphPropagation(paradigm=paradigm, label_weight=label_weight, n_neighbors=4, tol=1e-9).fit(
        np.hsplit(X, 3), y
    )
    F, Y, losses = cp.Variable((25, 3)), np.eye(4)[y][:, :3], []
    for graph in model.affinities_:
        edges, size = (
            sp.triu(graph, format="coo"),
            np.linalg.norm(laplacian(graph.toarray())) if label_weight else 1,
        )
        losses.append(
            cp.sum_squares(cp.multiply(np.sqrt(edges.data)[:, None], F[edges.row] - F[edges.col])) / size
        )
    up.minimize(
        paradigm,
        losses,
        *((label_weight * cp.sum_squares(F - Y),) if label_weight else (None, [F[y >= 0] == Y[y >= 0]])),
    )
    assert_allclose(model.scores_, F.value, atol=1e-5)


@pytest.mark.parametrize("paradigm", [None, *PARADIGMS], ids=repr)
def test_every_paradigm_labels(paradigm):
    X, truth, y = data(150)
    assert (
        MultiGraphPropagation(paradigm=paradigm).fit(np.hsplit(X, 2), y).transduction_ == truth
    ).mean() > 0.85


def test_a_large_graph_is_harmonic():
    X, _, y = data(3000)
    model = MultiGraphPropagation().fit(X, y)
    assert abs(laplacian(model.affinities_[0]) @ model.scores_)[y < 0].max() < 1e-8


def test_cross_validation_scores_labelled_samples():
    X, _, y = data(300)
    assert cross_val_score(MultiGraphPropagation(views=[slice(0, 6), slice(6, 12)]), X, y, cv=3).mean() > 0.9


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([-1] * 6, "no labelled"),
        ([0, 1], "2 sample"),
        ([0.5] * 6, "continuous"),
        (np.array(["a", 1] * 3, dtype=object), "all text"),
    ],
)
def test_bad_labels(y, cause):
    with pytest.raises(up.InputError, match=cause):
        MultiGraphPropagation(affinity="precomputed").fit([PAIRS], y)


def test_score_leaves_out_unlabelled_samples_among_text_labels():
    X, classes = make_blobs(90, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    y = np.where(np.arange(90) < 30, np.array(["ash", "elm", "oak"])[classes], "-1")
    assert MultiGraphPropagation().fit([X], y).score([X], y) == 1.0


@pytest.mark.parametrize("label_weight", [None, 1.0])
@pytest.mark.parametrize("gamma", [1e-5, 1e-3])
@pytest.mark.parametrize("n_labelled", [40, 300])
def test_a_dense_flat_graph_does_not_give_every_sample_the_commonest_label(gamma, n_labelled, label_weight):
    # A wide Gaussian kernel is nearly linear in the squared distance, so it should match nearest centroids.
    X, truth = make_blobs([180, 130, 90], 12, cluster_std=5, random_state=0)
    y = np.where(np.arange(300) < n_labelled, truth[:300], -1)
    kernel = rbf_kernel(X, X[:300], gamma=gamma)
    model = MultiGraphPropagation(affinity="precomputed", label_weight=label_weight).fit([kernel[:300]], y)
    found = np.concatenate([model.transduction_, model.predict([kernel[300:]])])
    peer = NearestCentroid().fit(X[:n_labelled], truth[:n_labelled])
    unseen = slice(n_labelled, None)
    assert (found == truth)[unseen].mean() > peer.score(X[unseen], truth[unseen]) - 0.05
