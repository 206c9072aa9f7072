"""How well the estimators do on real data, with default settings and shuffled samples."""

import numpy as np
import scipy.sparse as sp
from scipy.io import loadmat
from sklearn.cluster import SpectralClustering
from sklearn.linear_model import RidgeCV
from sklearn.metrics import normalized_mutual_info_score
from sklearn.semi_supervised import LabelSpreading

import upcvx as up
from upcvx import models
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
SEEDS = 5


def _joined(views):
    """Each view scaled as upcvx scales it, then to the same total size."""
    scaled = [scaler_for(view.astype(float), "auto")(view) for view in views]
    dense = [view.toarray() if sp.issparse(view) else view for view in scaled]
    return np.hstack([view / np.linalg.norm(view) for view in dense])


def _table(data, methods):
    """``methods[name](views, labels, seed)`` gives a score, on clean views and with shuffled copies added."""
    scores = np.zeros((len(FILES), len(methods), 2))
    for row, name in zip(scores, FILES, strict=True):
        loaded = up.io.load_views(data / name)
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(loaded.labels))
            clean = [view[order] for view in loaded.views]
            noisy = clean + [view[rng.permutation(len(order))] for view in clean]
            row += [
                [method(views, loaded.labels[order], seed) / SEEDS for views in (clean, noisy)]
                for method in methods.values()
            ]
    for name, row in zip((*FILES, "**mean**"), (*scores, scores.mean(axis=0)), strict=True):
        yield {"file": name} | {
            method: "{:.3f} / {:.3f}".format(*pair) for method, pair in zip(methods, row, strict=True)
        }


def clustering(data, only):
    def ours(paradigm):
        return lambda views, y, seed: normalized_mutual_info_score(
            y,
            models.MultiViewSpectralClustering(len(set(y)), paradigm=paradigm, random_state=seed).fit_predict(
                views
            ),
        )

    def joined(views, y, seed):
        model = SpectralClustering(
            len(set(y)), affinity="nearest_neighbors", n_neighbors=20, random_state=seed
        )
        return normalized_mutual_info_score(y, model.fit_predict(_joined(views)))

    return _table(
        data,
        {
            "default": ours(None),
            "equal weights": ours(up.RootLoss(1)),
            "AMGL": ours(up.RootLoss(0.5)),
            "scikit-learn, joined": joined,
        },
    )


def propagation(data, only):
    def accuracy(model, prepare=list):
        def score(views, y, seed):
            rng, partial = np.random.default_rng(seed), np.full(len(y), -1)
            for label in np.unique(y):
                members = rng.permutation(np.flatnonzero(y == label))
                partial[members[: max(1, round(len(members) / 10))]] = label
            return (model.fit(prepare(views), partial).transduction_ == y)[partial == -1].mean()

        return score

    return _table(
        data,
        {
            "default": accuracy(models.MultiGraphPropagation()),
            "equal weights": accuracy(models.MultiGraphPropagation(paradigm=up.RootLoss(1), balanced=True)),
            "AMGL": accuracy(models.MultiGraphPropagation(paradigm=up.RootLoss(0.5))),
            "`LabelSpreading`, joined": accuracy(
                LabelSpreading("knn", n_neighbors=20, alpha=0.8, max_iter=200), _joined
            ),
        },
    )


def school(data, only):
    content = loadmat(data / "school.mat")
    X, y = (
        [m.astype(float) for m in content["X"].ravel()],
        [v.astype(float).ravel() for v in content["Y"].ravel()],
    )
    spread, alphas = np.vstack(X).std(axis=0), np.logspace(-2, 4, 13)
    X = [m / np.where(spread > 0, spread, 1.0) for m in X]

    def calibrated(**options):
        return lambda X, y, new: models.CalibratedMultiTaskRegressor(**options).fit(X, y).predict(new)

    def pooled(X, y, new):
        return list(map(RidgeCV(alphas).fit(np.vstack(X), np.concatenate(y)).predict, new))

    methods = {
        "calibrated, default penalty": calibrated(),
        "ridge for each task": lambda X, y, new: [
            RidgeCV(alphas).fit(*task).predict(m) for *task, m in zip(X, y, new, strict=True)
        ],
        "pooled ridge": pooled,
    }
    for name, method in methods.items():
        errors = []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            train = [rng.permutation(len(v)) < 0.7 * len(v) for v in y]
            (fit_X, new_X), (fit_y, new_y) = (
                [[a[mask == side] for a, mask in zip(arrays, train, strict=True)] for side in (True, False)]
                for arrays in (X, y)
            )
            errors.append(
                np.sqrt(np.mean((np.concatenate(method(fit_X, fit_y, new_X)) - np.concatenate(new_y)) ** 2))
            )
        yield {
            "method": name,
            "test RMSE": f"{np.mean(errors):.2f}",
            "spread over splits": f"{np.std(errors):.2f}",
        }
