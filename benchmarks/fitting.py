"""Learning a model with its weights."""

from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.cluster import SpectralClustering
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import scale
from sklearn.semi_supervised import LabelSpreading

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table
from upcvx import models


def minimize(_):
    import dbcp

    for count, samples, features in ((4, 30, 5), (8, 200, 20)):
        data, lam = problems.sources(count, samples, features), 5.0 * samples

        def biconvex(data=data, lam=lam, count=count, features=features):
            w, a = cp.Variable(features), cp.Variable(count, nonneg=True)
            w.value, a.value = np.zeros(features), np.full(count, 1 / count)
            objective = sum(
                a[i] * cp.sum_squares(X @ w - y) for i, (X, y) in enumerate(data)
            ) + lam * cp.sum_squares(a)
            dbcp.BiconvexProblem(cp.Minimize(objective), [w], [a], [cp.sum(a) == 1]).solve(solver="CLARABEL")
            return w.value

        def objective(w, data=data, lam=lam):
            return f"{up.Unified(lam, 2).value([((X @ w - y) ** 2).sum() for X, y in data]):.10g}"

        job = f"`minimize`, regression on {count} sources of {samples} x {features}"
        yield compare(
            job, partial(problems.regression, data, lam), {"dbcp": biconvex}, objective, "objective"
        )


def multitask(_):
    for shape in ((20, 100, 200), (8, 300, 60)):
        X, y, l1 = problems.tasks(*shape)

        def conic(X=X, y=y, l1=l1):
            W = cp.Variable((len(X), X[0].shape[1]))
            fit = sum(cp.norm(X[t] @ W[t] - y[t]) for t in range(len(X)))
            cp.Problem(cp.Minimize(fit + l1 * cp.sum(cp.norm(W, axis=0)))).solve(solver="SCS")
            return W.value

        def objective(W, X=X, y=y, l1=l1):
            fit = sum(np.linalg.norm(X[t] @ W[t] - y[t]) for t in range(len(X)))
            return f"{fit + l1 * np.linalg.norm(W, axis=0).sum():.10g}"

        model = models.CalibratedMultiTaskRegressor(l1, fit_intercept=False)
        job = f"multi-task, {' x '.join(map(str, shape))}, gap 1e-8"
        yield compare(
            job,
            lambda model=model, X=X, y=y: model.fit(X, y).coef_,
            {"CVXPY with SCS": conic},
            objective,
            "objective",
        )


def cmeans(_):
    import fcmeans
    import skfuzzy

    X, rounds = problems.blobs(100_000, 16, 10, 1.0)[0], 20
    for gamma in (2.0, 1.3):
        paradigm = up.ExponentialDecay(gamma)
        model = models.FuzzyCMeans(10, paradigm=paradigm, max_iter=rounds, tol=0, random_state=0)

        def other(gamma=gamma):
            peer = fcmeans.FCM(n_clusters=10, m=gamma, max_iter=rounds, error=1e-9, random_state=0)
            peer.fit(X)
            return peer.centers

        peers = {
            "scikit-fuzzy": lambda gamma=gamma: skfuzzy.cmeans(X.T, 10, gamma, 0, rounds, seed=0)[0],
            "fuzzy-c-means": other,
        }
        yield compare(
            f"c-means, 100000 x 16, 10 centres, gamma = {gamma:g}, a round",
            lambda model=model: model.fit(X).cluster_centers_,
            peers,
            lambda centres, paradigm=paradigm: (
                f"{paradigm.value(((X[:, None] - centres) ** 2).sum(axis=2)).sum():.6g}"
            ),
            "objective",
            (rounds, rounds),
        )


def _nmi(truth):
    return lambda labels: f"{normalized_mutual_info_score(truth, labels):.3f}"


def mfeat(data):
    from mvlearn.cluster import MultiviewCoRegSpectralClustering
    from polyview.cluster import MultiViewCoRegSpectralClustering

    loaded = up.io.load_views(data / "mfeat.npz")
    scaled = [scale(view.astype(float)) for view in loaded.views]
    kinds = {"polyview": MultiViewCoRegSpectralClustering, "mvlearn": MultiviewCoRegSpectralClustering}
    peers = {
        name: partial(kind(n_clusters=10, random_state=0).fit_predict, scaled) for name, kind in kinds.items()
    }
    ours = partial(models.MultiViewSpectralClustering(10, random_state=0).fit_predict, loaded.views)
    yield compare("clustering mfeat", ours, peers, _nmi(loaded.labels), "NMI")


def clustering(_):
    for samples in (1000, 30_000):
        views, labels = problems.views(samples)
        peer = SpectralClustering(10, affinity="nearest_neighbors", eigen_solver="lobpcg", random_state=0)
        yield compare(
            f"clustering {samples} samples, 3 views of 16",
            partial(models.MultiViewSpectralClustering(10, random_state=0).fit_predict, views),
            {"scikit-learn, views joined": partial(peer.fit_predict, np.hstack(views))},
            _nmi(labels),
            "NMI",
        )


def propagation(_):
    views, labels = problems.views(10_000)
    some = np.where(np.arange(len(labels)) % 20, -1, labels)
    yield compare(
        "propagation, 10000 samples, 3 views of 16",
        partial(models.MultiGraphPropagation().fit, views, some),
        {
            "`LabelSpreading`, views joined": partial(
                LabelSpreading("knn", n_neighbors=20).fit, np.hstack(views), some
            )
        },
        lambda model: f"{(model.transduction_ == labels).mean():.3f}",
        "accuracy",
    )


rows = table(minimize, multitask, cmeans, mfeat, clustering, propagation)
