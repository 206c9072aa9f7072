import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import normalized_mutual_info_score

import upcvx as up
from oracle import DATA, needs_data
from upcvx.models import MultiViewSpectralClustering, paper

pytestmark = needs_data


def test_the_papers_tables():
    data = up.io.load_views(DATA / "MSRCv1.mat")
    found = paper.reproduce(data.views, data.labels, seeds=2)
    for name, tolerance in (("lam_prime", 1e-4), ("table2_nmi", 0.02), ("table3_nmi", 0.02)):
        assert_allclose(getattr(found, name), paper.PAPER[name], rtol=0, atol=tolerance)


@pytest.mark.filterwarnings("ignore:Dropped view")
def test_default_clustering_with_and_without_noise_views():
    scores, rng = [], np.random.default_rng(11)
    for path in sorted(set(DATA.iterdir()) - {DATA / "school.mat", DATA / "california_prop99.csv"}):
        data = up.io.load_views(path)
        order = rng.permutation(len(data.labels))
        clean = [view[order] for view in data.views]
        noisy = clean + [view[rng.permutation(len(order))] for view in clean]
        models = (
            MultiViewSpectralClustering(len(set(data.labels)), paradigm=p, random_state=0)
            for p in (None, None, up.RootLoss(1))
        )
        scores.append(
            [
                normalized_mutual_info_score(data.labels[order], m.fit_predict(v))
                for m, v in zip(models, (clean, noisy, clean), strict=True)
            ]
        )
    default, with_noise, equal = np.transpose(scores)
    assert default.mean() >= 0.78
    assert with_noise.mean() >= 0.77
    assert (default >= equal - 0.05).all()
