"""Which views the default keeps."""

from itertools import permutations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

from upcvx.models import MultiGraphPropagation, MultiViewSpectralClustering
from upcvx.models.graph import mantel, multigraph

CLASSES = np.arange(240) % 3
pytestmark = pytest.mark.filterwarnings("ignore:Dropped view")


def view(signal, seed, classes=CLASSES):
    return signal * np.eye(3)[classes] + np.random.default_rng(seed).normal(size=(len(classes), 3))


def twins(matrix):
    return [matrix, matrix + 0.3 * view(0, 99)]


def test_mantels_moments_are_those_of_all_shuffles():
    rng = np.random.default_rng(0)
    A, B = (upper + upper.T for upper in np.triu(rng.random((2, 6, 6)) ** 4, 1))
    rows = rng.random((6, 2))
    for other, found in (
        (B, mantel.shared_links(sp.csr_array(A), sp.csr_array(B))),
        (rows @ rows.T, mantel.links_within_clusters(sp.csr_array(A), rows)),
    ):
        overlaps = [(A * other[np.ix_(order, order)]).sum() for order in permutations(range(6))]
        assert found.score == pytest.approx((overlaps[0] - np.mean(overlaps)) / np.std(overlaps))
        assert found.lift == pytest.approx(overlaps[0] / np.mean(overlaps))


@pytest.mark.parametrize(
    "others",
    [
        [view(1, 1)],
        [view(0, 1), view(0, 2)],
        twins(view(0, 1)),
        twins(view(1, 1)),
        [view(0.7, seed) for seed in range(1, 5)],
        [np.ones((240, 2)), np.ones((240, 3))],
    ],
    ids=["weak", "noise", "noise that agrees", "weak twins", "many weak", "constant"],
)
def test_weak_views_neither_push_out_nor_blur_a_strong_one(others):
    model = MultiViewSpectralClustering(3, n_init=2, random_state=0).fit([*others, view(6, 0)])
    assert adjusted_rand_score(CLASSES, model.labels_) > 0.98


def test_a_view_without_clear_clusters_stays_if_weak_twins_follow_it():
    model = MultiViewSpectralClustering(3, n_init=1).fit([view(1.8, 0), *twins(view(0.8, 1))])
    assert model.dropped_views_ == []


@pytest.mark.parametrize("size", [2000, 100])
def test_a_dropped_view_is_reported(size, monkeypatch):
    monkeypatch.setattr(multigraph, "EXCERPT_SIZE", size)
    monkeypatch.setattr(multigraph, "EXCERPT_PER_GROUP", 1)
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
