import numpy as np
import pytest
import scipy.sparse as sp

import upcvx as up
from upcvx.models import (
    CalibratedMultiTaskRegressor,
    FuzzyCMeans,
    MultiGraphPropagation,
    MultiViewSpectralClustering,
    MultiViewSpectralEmbedding,
)
from upcvx.models.graph.neighbors import exact_pairs


def ones(*shape):
    return np.broadcast_to(1.0, shape)


def distinct(n, width):
    return np.broadcast_to(np.arange(n, dtype=float)[:, None], (n, width))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (MultiViewSpectralClustering(2), [[ones(500_001, 1)]], "500,001 samples"),
        (MultiViewSpectralClustering(2), [[ones(250_001, 1)] * 4], "25,000,100 links"),
        (MultiViewSpectralClustering(2, n_neighbors=2501), [[ones(10_000, 1)]], "25,010,000 links"),
        (MultiViewSpectralEmbedding(1001), [[ones(10_000, 1)]], "10,010,000 scores"),
        (MultiGraphPropagation(), [[ones(10_010, 1)], np.arange(10_010) % 1001], "10,020,010 scores"),
        (MultiViewSpectralEmbedding(), [[ones(1000, 50_001)] * 2], "100,002,000 entries"),
        (MultiViewSpectralEmbedding(scaling="samples"), [[sp.eye_array(10_001)]], "100,020,001 entries"),
        (MultiViewSpectralEmbedding(affinity="precomputed"), [[ones(10_001, 10_001)]], "100,020,001 entries"),
        (MultiViewSpectralEmbedding(), [[sp.eye_array(60_000)] * 2], "7,200,000,000 pairs"),
        (MultiViewSpectralEmbedding(exact_neighbors=True), [[distinct(80_000, 7)]], "6,400,000,000 pairs"),
        (FuzzyCMeans(2), [ones(200_001, 1000)], "200,001,000 entries.*Dask"),
        (FuzzyCMeans(1000), [ones(200_001, 1)], "200,001,000 memberships.*Dask"),
        (CalibratedMultiTaskRegressor(), [ones(2, 20_000), ones(2, 6000)], "120,052,000 entries"),
        (
            CalibratedMultiTaskRegressor(),
            [[ones(1000, 1000)] + [ones(1, 1000)] * 119, [ones(1000)] + [ones(1)] * 119],
            "120,121,119 entries",
        ),
    ],
)
def test_input_past_a_limit_is_refused(model, data, message):
    with pytest.raises(up.InputError, match=message):
        model.fit(*data)


def test_pairs_count_by_the_width_of_their_products():
    thirty_full = sp.hstack([sp.csr_array(np.ones((100, 30))), sp.csr_array((100, 10_000))], format="csr")
    assert exact_pairs(thirty_full, 100, exact=False) == 2 * 100**2
    assert exact_pairs(distinct(100, 750), 100, exact=True) == 3 * 100**2
    assert exact_pairs(distinct(100, 750), 100, exact=False) == 0
    assert exact_pairs(distinct(100, 3), 100, exact=True) == 0


def test_repeats_do_not_count_as_pairs():
    groups = np.arange(80_000) % 100
    one_hot = sp.csr_array((np.ones(80_000), (np.arange(80_000), groups)))
    assert MultiViewSpectralEmbedding().fit([one_hot]).embedding_.shape == (80_000, 2)
