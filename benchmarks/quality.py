"""How well the estimators do on real data, with default settings and shuffled samples."""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.cluster import SpectralClustering
from sklearn.linear_model import RidgeCV
from sklearn.metrics import normalized_mutual_info_score, root_mean_squared_error
from sklearn.semi_supervised import LabelSpreading

import upcvx as up
from upcvx import models
from upcvx.base.containers import dense
from upcvx.models.graph.scaling import scaler_for

FILES = (
    "100Leaves.mat",
    "3-sources.mat",
    "BBCSport.mat",
    "MSRCv1.mat",
    "MSRCV1_6view_v73.mat",
    "WebKB.mat",
    "mfeat.npz",
)
SEEDS = 3
SPLITS = 5
PEER_NEIGHBORS = 20
MISSING_SHARE = 0.3
TRAINING_SHARE = 0.7
ALPHAS = np.logspace(-2, 4, 13)


def _joined(views):
    """Each view scaled as upcvx scales it, then to the same total size."""
    scaled = []
    for view in views:
        scaler = scaler_for(view, "auto")
        points = dense(scaler(view))
        scaled.append(points if scaler.unit_rows else points - points.mean(axis=0))
    return np.hstack([view / np.linalg.norm(view) for view in scaled])


def _as_given(views, k, rng):
    return views


def _with_bad_views(views, k, rng):
    """A shuffled copy of each view, and one view with ``k`` clear but irrelevant clusters."""
    n = views[0].shape[0]
    irrelevant = 8 * np.eye(k)[rng.integers(k, size=n)] + rng.normal(size=(n, k))
    return [*views, *(view[rng.permutation(n)] for view in views), irrelevant]


def _with_gaps(views, k, rng):
    """Samples are missing from each view at random, but each keeps at least one view."""
    missing = rng.random((len(views), views[0].shape[0])) < MISSING_SHARE
    lost = np.flatnonzero(missing.all(axis=0))
    missing[rng.integers(len(views), size=len(lost)), lost] = False
    return [np.where(gaps[:, None], np.nan, dense(view)) for view, gaps in zip(views, missing, strict=True)]


CLEAN_AND_BAD = {"as given": _as_given, "with bad views": _with_bad_views}


def _table(data, methods, conditions):
    """``methods[name](views, labels, seed)`` gives a score. A row has its mean under each condition."""
    scores = np.zeros((len(FILES), len(methods), len(conditions)))
    for row, name in zip(scores, FILES, strict=True):
        loaded = up.io.load_views(data / name)
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(loaded.labels))
            clean = [view[order].astype(float) for view in loaded.views]
            inputs = [condition(clean, len(set(loaded.labels)), rng) for condition in conditions.values()]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Dropped view")
                for cell, method in zip(row, methods.values(), strict=True):
                    cell += [method(views, loaded.labels[order], seed) / SEEDS for views in inputs]
        print(name, *row.round(3).tolist(), file=sys.stderr)
    behind = (scores.max(axis=1, keepdims=True) - scores).max(axis=2)
    for method, means, gaps in zip(methods, scores.mean(axis=0), behind.T, strict=True):
        yield {
            "method": method,
            **{condition: f"{mean:.3f}" for condition, mean in zip(conditions, means, strict=True)},
            "furthest behind the best": f"{gaps.max():.3f}, on {Path(FILES[gaps.argmax()]).stem}",
        }


def _our_nmi(views, y, seed, paradigm=None):
    model = models.MultiViewSpectralClustering(len(set(y)), paradigm=paradigm, random_state=seed)
    return normalized_mutual_info_score(y, model.fit_predict(views))


def _joined_nmi(views, y, seed):
    model = SpectralClustering(
        len(set(y)), affinity="nearest_neighbors", n_neighbors=PEER_NEIGHBORS, random_state=seed
    )
    return normalized_mutual_info_score(y, model.fit_predict(_joined(views)))


def clustering(data, only):
    methods = {
        "default": _our_nmi,
        "equal weights": partial(_our_nmi, paradigm=up.RootLoss(1)),
        "AMGL": partial(_our_nmi, paradigm=up.RootLoss(0.5)),
        "scikit-learn, joined": _joined_nmi,
    }
    return _table(data, methods, CLEAN_AND_BAD)


def missing(data, only):
    def after_filling(views, y, seed):
        filled = [np.where(np.isnan(view), np.nanmean(view, axis=0), view) for view in views]
        return _our_nmi(filled, y, seed)

    return _table(
        data, {"rows of NaN": _our_nmi, "means filled in": after_filling}, {"30% missing": _with_gaps}
    )


def _accuracy(views, y, seed, model, prepare=list):
    """On the unlabelled samples, with a tenth of each class labelled."""
    rng = np.random.default_rng(seed)
    some = np.full(len(y), -1)
    for label in np.unique(y):
        members = rng.permutation(np.flatnonzero(y == label))
        some[members[: max(1, round(len(members) / 10))]] = label
    return (model.fit(prepare(views), some).transduction_ == y)[some == -1].mean()


def propagation(data, only):
    ours = models.MultiGraphPropagation
    peer = LabelSpreading("knn", n_neighbors=PEER_NEIGHBORS, alpha=0.8, max_iter=200)
    methods = {
        "default": partial(_accuracy, model=ours()),
        "equal weights": partial(_accuracy, model=ours(paradigm=up.RootLoss(1), balanced=True)),
        "AMGL": partial(_accuracy, model=ours(paradigm=up.RootLoss(0.5))),
        "`LabelSpreading`, joined": partial(_accuracy, model=peer, prepare=_joined),
    }
    return _table(data, methods, CLEAN_AND_BAD)


def _calibrated(X, y, new):
    return models.CalibratedMultiTaskRegressor().fit(X, y).predict(new)


def _ridge_for_each(X, y, new):
    tasks = zip(X, y, new, strict=True)
    return [RidgeCV(ALPHAS).fit(matrix, target).predict(later) for matrix, target, later in tasks]


def _pooled_ridge(X, y, new):
    model = RidgeCV(ALPHAS).fit(np.vstack(X), np.concatenate(y))
    return [model.predict(matrix) for matrix in new]


def _test_error(method, X, y, seed):
    rng = np.random.default_rng(seed)
    train = [rng.permutation(len(target)) < TRAINING_SHARE * len(target) for target in y]
    test = [~mask for mask in train]

    def rows(arrays, masks):
        return [array[mask] for array, mask in zip(arrays, masks, strict=True)]

    predicted = method(rows(X, train), rows(y, train), rows(X, test))
    return root_mean_squared_error(np.concatenate(rows(y, test)), np.concatenate(predicted))


def school(data, only):
    content = loadmat(data / "school.mat")
    X = [matrix.astype(float) for matrix in content["X"].ravel()]
    y = [target.astype(float).ravel() for target in content["Y"].ravel()]
    deviations = np.vstack(X).std(axis=0)
    X = [matrix / np.where(deviations > 0, deviations, 1.0) for matrix in X]
    methods = {
        "calibrated, default penalty": _calibrated,
        "ridge for each task": _ridge_for_each,
        "pooled ridge": _pooled_ridge,
    }
    for name, method in methods.items():
        errors = [_test_error(method, X, y, seed) for seed in range(SPLITS)]
        yield {
            "method": name,
            "test RMSE": f"{np.mean(errors):.2f}",
            "spread over splits": f"{np.std(errors):.2f}",
        }
