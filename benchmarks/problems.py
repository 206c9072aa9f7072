"""The seeded inputs that the speed and scale tables share."""

import cvxpy as cp
import numpy as np

import upcvx as up


def losses(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def rows_model(q, n=10, k=3):
    """Rows that equal weights meet with a little slack, so that most loss vectors make some bind."""
    A = np.random.default_rng(1).normal(size=(k, n))
    b = A.mean(axis=1) + 0.05
    return up.WeightProblem(np.ones(n), up.Unified(-1.0 if 0 < q < 1 else 1.0, q)).linear(A, at_most=b), A, b


def sources(count, samples, features):
    rng = np.random.default_rng(2)
    w = rng.normal(size=features)
    matrices = rng.normal(size=(count, samples, features))
    return [
        (X, X @ w + noise * rng.normal(size=samples))
        for X, noise in zip(matrices, np.geomspace(0.3, 3, count), strict=True)
    ]


def regression(data, lam):
    w = cp.Variable(data[0][0].shape[1])
    up.minimize(up.Unified(lam, 2), [cp.sum_squares(X @ w - y) for X, y in data])
    return w.value


def tasks(count, samples, features):
    rng = np.random.default_rng(3)
    X, W = rng.normal(size=(count, samples, features)), np.zeros((count, features))
    W[:, :10] = rng.normal(size=(count, 10))
    y = np.einsum("tnd,td->tn", X, W) + np.geomspace(0.1, 2, count)[:, None] * rng.normal(
        size=(count, samples)
    )
    return list(X), list(y), np.sqrt(count) + np.sqrt(np.log(features))


def blobs(samples, features, clusters, spread, seed=4):
    """Points and their classes, which are the same for every seed."""
    labels, rng = np.random.default_rng(0).integers(clusters, size=samples), np.random.default_rng(seed)
    return spread * rng.normal(size=(clusters, features))[labels] + rng.normal(
        size=(samples, features)
    ), labels


def views(samples):
    made = [blobs(samples, 16, 10, 1.0, seed) for seed in (5, 6, 7)]
    return [points for points, _ in made], made[0][1]
