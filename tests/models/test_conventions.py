import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import estimator_checks_generator

import upcvx as up
from upcvx import models

EXEMPT = {
    "MultiGraphPropagation": {
        "check_classifiers_classes": "-1 marks an unlabelled sample, as in LabelSpreading"
    }
}


CHECKS = [
    pytest.param(estimator, check, id=f"{name}-{getattr(check, 'func', check).__name__}")
    for name in models.__all__
    for estimator, check in estimator_checks_generator(
        getattr(models, name)(), expected_failed_checks=EXEMPT.get(name), mark="skip"
    )
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


X, Y = make_blobs(60, 4, centers=3, random_state=0)


def test_a_grid_search_over_the_paradigms_parameters():
    model = models.FuzzyCMeans(3, paradigm=up.Unified(1, 2), random_state=0)
    grid = [{"paradigm__lam": [1.0, 4.0]}, {"paradigm__lam": [-1.0], "paradigm__q": [0.5]}]
    search = GridSearchCV(model, grid, cv=2).fit(X)
    assert search.best_estimator_.paradigm == up.Unified(-1, 0.5)  # its penalty is negative
    assert model.get_params()["paradigm__lam"] == 1
    assert models.FuzzyCMeans().set_params(paradigm__gamma=1.5).paradigm == up.ExponentialDecay(1.5)
    with pytest.raises(up.InputError, match="Did you mean 'lam'"):
        model.set_params(paradigm__lamb=2)
    with pytest.raises(up.InputError, match="needs a paradigm"):
        models.MultiGraphPropagation().set_params(paradigm__lam=2)


def test_parameters_that_the_paradigm_refuses_fail_only_at_fit():
    model = models.FuzzyCMeans(3, paradigm=up.Unified(1, 2)).set_params(paradigm__lam=-1)
    assert clone(model).get_params()["paradigm__lam"] == -1
    with pytest.raises(up.NonConvexError, match="lam=-1"):
        clone(model).fit(X)
    assert model.set_params(paradigm__q=0.5).paradigm == up.Unified(-1, 0.5)


def test_cross_validation_splits_a_precomputed_affinity_both_ways():
    model = models.MultiGraphPropagation(affinity="precomputed")
    assert cross_val_score(model, rbf_kernel(X, gamma=0.1), Y, cv=2, error_score="raise").min() > 0.9


@pytest.mark.parametrize(
    ("model", "target", "learned"),
    [
        (models.FuzzyCMeans(3, random_state=0), None, "cluster_centers_"),
        (models.MultiViewSpectralEmbedding(4, views=[[0, 1], [2, 3]], max_weight=0.6), None, "weights_"),
        (models.MultiViewSpectralClustering(4, views=[[0, 1], [2, 3]], n_init=1), None, "weights_"),
        (models.MultiGraphPropagation(views=[[0, 1], [2, 3]], label_weight=0.1), Y, "scores_"),
        (models.CalibratedMultiTaskRegressor(), np.sin(X[:, :2]) + X[:, 2:], "coef_"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_custom_penalty_gives_what_unified_does(model, target, learned):
    custom, unified = (
        clone(model.set_params(paradigm=paradigm)).fit(X, target)
        for paradigm in (up.Custom(lambda a: 30 * a**1.5), up.Unified(30, 1.5))
    )
    assert_allclose(
        getattr(pickle.loads(pickle.dumps(custom)), learned), getattr(unified, learned), atol=1e-5
    )


def test_without_scikit_learn_the_import_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import upcvx.models"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingExtraError" in error
    assert "[models]" in error
