"""Which views the default keeps."""

from itertools import permutations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import upcvx as up
from upcvx.models import MultiGraphPropagation, MultiViewSpectralClustering
from upcvx.models.graph import mantel

CLASSES = np.arange(240) % 3
pytestmark = pytest.mark.filterwarnings("ignore:Dropped view")


def view(signal, seed, classes=CLASSES):
    return signal * np.eye(3)[classes] + np.random.default_rng(seed).normal(size=(len(classes), 3))


def twins(matrix):
    return [matrix, matrix + 0.3 * view(0, 99)]


def test_mantels_moments_are_those_of_all_shuffles():
    rng = np.random.default_rng(0)
    A, B = (upper + upper.T for upper in np.triu(rng.random((2, 6, 6)) ** 4, 1))
    rows, others = rng.random((2, 6, 2))
    products = others @ others.T * (1 - np.eye(6))
    for one, other, score in (
        (A, B, mantel.shared_links(sp.csr_array(A), sp.csr_array(B))),
        (A, rows @ rows.T, mantel.links_within_clusters(sp.csr_array(A), rows)),
        (products, rows @ rows.T, mantel.shared_clusters(others, rows)),
    ):
        overlaps = [(one * other[np.ix_(order, order)]).sum() for order in permutations(range(6))]
        assert score == pytest.approx((overlaps[0] - np.mean(overlaps)) / np.std(overlaps))


@pytest.mark.parametrize(
    "others",
    [[view(0, 1)], [view(0, 1), view(0, 2)], [np.ones((240, 2)), np.ones((240, 3))]],
    ids=["noise", "more noise", "constant"],
)
def test_clear_clusters_decide_where_no_views_agree(others):
    model = MultiViewSpectralClustering(3, n_init=2, random_state=0).fit([*others, view(6, 0)])
    assert adjusted_rand_score(CLASSES, model.labels_) > 0.98


PAPERS = np.arange(600) % 4


def noisy(signal, width, seed):
    return signal * np.eye(4, width)[PAPERS] + np.random.default_rng(seed).normal(size=(600, width))


def citations(within, seed):
    """Each paper cites two or so, and the share ``within`` of them in its own field."""
    odds = (1 - within) + 4 * within * (PAPERS[:, None] == PAPERS)
    return sp.csr_array(1.0 * (np.random.default_rng(seed).random((600, 600)) < odds / 300))


CITES = citations(0.8, 0)
RANDOM_CITES = citations(0, 0)
SITE = 8 * np.eye(4)[np.arange(600) // 150] + noisy(0, 4, 9)
ISLANDS = noisy(0, 30, 9) + 40 * np.eye(600, 30).repeat(10, axis=0)[:600] * (np.arange(600) < 30)[:, None]


def nmi(views, paradigm=None):
    model = MultiViewSpectralClustering(4, paradigm=paradigm, n_init=3, random_state=0)
    return normalized_mutual_info_score(PAPERS, model.fit_predict(views))


@pytest.mark.parametrize(
    "views",
    [
        [noisy(2.5, 20, 1), CITES, CITES.T, CITES + CITES.T],
        [noisy(4, 20, 1), RANDOM_CITES, RANDOM_CITES + RANDOM_CITES.T],
        [noisy(7, 4, 1), noisy(0, 40, 2), noisy(0, 40, 2) + 0.3 * noisy(0, 40, 3)],
        [noisy(3, 8, 1), ISLANDS],
        [noisy(7, 4, 1), noisy(1, 4, 2), noisy(1, 4, 3)],
        [noisy(1.1, 10, seed) for seed in range(12)],
    ],
    ids=["citations", "random citations", "noise that agrees", "islands", "one strong", "many weak"],
)
def test_the_default_is_not_far_behind_equal_weights(views):
    equal = nmi(views, up.RootLoss(1))
    assert equal > 0.25
    assert nmi(views) > equal - 0.1


@pytest.mark.parametrize(
    "views",
    [[noisy(2.5, 20, 1), noisy(2.5, 20, 2)], [noisy(2.5, 20, 1), CITES + CITES.T]],
    ids=["weak", "citations"],
)
def test_clear_but_irrelevant_clusters_do_not_push_out_views_that_agree(views):
    assert nmi([*views, SITE]) == pytest.approx(nmi(views), abs=0.05)
    assert nmi(views) > 0.5


def test_a_view_that_matches_the_labels_is_not_outvoted():
    views = [view(6, 0), *twins(view(0, 1))]
    assert MultiViewSpectralClustering(3, n_init=1).fit(views).dropped_views_ == [0]
    assert MultiGraphPropagation().fit(views, np.where(np.arange(240) % 10, -1, CLASSES)).dropped_views_ == []


def test_a_view_without_clear_clusters_stays_if_weak_twins_follow_it():
    model = MultiViewSpectralClustering(3, n_init=1).fit([view(1.8, 0), *twins(view(0.8, 1))])
    assert model.dropped_views_ == []


def test_a_dropped_view_is_reported():
    views = {"shape": view(3, 0), "colour": view(3, 1), "mixed up": view(20, 2)[np.argsort(view(0, 3)[:, 0])]}
    with pytest.warns(UserWarning, match="Dropped view.*'mixed up'") as caught:
        model = MultiViewSpectralClustering(3, n_init=1).fit(views)
    assert caught[0].filename == __file__
    assert model.dropped_views_ == ["mixed up"]
    assert (model.weights_[2], model.losses_[2]) == (0, np.inf)


def test_shared_gaps_are_no_agreement():
    views = [view(3, 0), view(3, 1), view(0, 2), view(0, 3)]
    views[2][:160] = views[3][:160] = np.nan
    assert MultiViewSpectralClustering(3, n_init=1).fit(views).dropped_views_ == [2, 3]


def test_clear_clusters_that_are_not_the_classes_push_nothing_out():
    batches = view(20, 5, np.arange(240) // 80)
    model = MultiGraphPropagation().fit(
        [*twins(view(1.5, 0)), batches], np.where(np.arange(240) % 4, -1, CLASSES)
    )
    assert model.dropped_views_ == [2]


@pytest.mark.parametrize("width", [1, 2])
def test_a_line_or_a_round_cloud_has_no_clear_clusters(width):
    for seed in range(4):
        views = [*twins(view(1, 9)), view(0, seed)[:, :width]]
        assert MultiViewSpectralClustering(width + 1, n_init=1).fit(views).dropped_views_ == [2]
