import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

import upcvx as up
from upcvx.models import FuzzyCMeans
from upcvx.models.cmeans import centres

X = make_blobs(6000, 4, centers=5, random_state=0)[0]
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 3,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_paradigms_stay_lazy():
    def never(block):
        raise AssertionError("computed")

    lazy = da.ones((6, 4), chunks=2).map_blocks(never, meta=np.empty((0, 0)))
    assert (up.Unified().weights(lazy).shape, up.Unified().value(lazy, axis=0).shape) == ((6, 4), (4,))


@pytest.mark.parametrize("axis", [0, -1])
def test_paradigms_on_a_cluster(client, axis):
    paradigm, losses = up.Unified(1, 1.5), X.astype(np.float32)
    for method in (paradigm.weights, paradigm.value, paradigm.coefficients):
        lazy = method(da.from_array(losses, chunks=(1000, 3)), axis=axis)
        assert lazy.dtype == np.float32
        assert_allclose(lazy.compute(), method(losses, axis=axis), atol=1e-6)


def test_joblib_spreads_rows_and_starts(client):
    problem = up.WeightProblem(X[0], up.Entropy(1)).group([0, 1], at_most=0.4)
    rows = np.tile(X, (4, 1))
    with joblib.parallel_config(backend="dask"):
        spread, model = (
            problem.solve_many(rows, n_jobs=-1),
            FuzzyCMeans(5, n_init=3, random_state=0, n_jobs=-1).fit(X),
        )
        swept = up.sweep(lambda paradigm: paradigm.value([1, 2, 4]), [1], [0.5, 2], n_jobs=-1)
    assert swept == {(1, 2): pytest.approx(15 / 8)}
    assert_allclose(spread.weights, problem.solve_many(rows).weights)
    assert_allclose(model.cluster_centers_, FuzzyCMeans(5, n_init=3, random_state=0).fit(X).cluster_centers_)


def test_c_means_survives_the_loss_of_a_worker(client, monkeypatch):
    weights = np.random.default_rng(0).random(len(X))
    expected = FuzzyCMeans(5, random_state=0, tol=1e-3).fit(X, sample_weight=weights)
    lazy, rounds, of = da.from_array(X, chunks=(700, 3)).persist(), [], centres.Centres.of

    def interrupted(*args):
        rounds.append(1)
        if len(rounds) == 3:  # the worker's chunks go with it
            holder = next(address for address, keys in client.has_what().items() if keys)
            worker = next(w for w in client.cluster.workers.values() if w.worker_address == holder)
            client.cluster.sync(worker.close)
        return of(*args)

    monkeypatch.setattr(centres.Centres, "of", interrupted)
    with monkeypatch.context() as patch:
        patch.setattr(da.Array, "__array__", lambda *args, **kwargs: pytest.fail("gathered"))
        model = FuzzyCMeans(5, random_state=0, tol=1e-3).fit(lazy, sample_weight=da.from_array(weights, 1000))
    assert len(client.nthreads()) == 2
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert isinstance(model.labels_, da.Array)
    assert (model.labels_.compute() == expected.labels_).all()
    assert_allclose(model.predict_proba(lazy).compute(), expected.predict_proba(X), atol=1e-9)


def test_chunks_of_unknown_size_along_the_items():
    losses = da.from_array(np.array([1.0, -1, 2, 4]), chunks=2)
    assert_allclose(up.Unified().weights(losses[losses > 0]).compute(), [0.75, 0.25, 0])
