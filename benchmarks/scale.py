"""Time and peak memory at one size and at ten times that."""

from functools import partial

import upcvx as up
from benchmarks import large, problems
from benchmarks.timing import growth
from upcvx import models


def weights(q, items, size):
    return partial(up.Unified(1, q).weights, problems.losses((size, items)))


def one_problem(size):
    problem = up.WeightProblem(problems.losses(size), up.Unified(-1e-3, 0.5))
    return problem.bounds(upper=2 / size).group(range(size // 10), at_least=0.15).solve


def cvar(size):
    return up.WeightProblem(problems.losses(size)).bounds(upper=20 / size).solve


def _meet(matrix, targets):
    return up.WeightProblem.over(matrix.shape[1], up.Entropy()).linear(matrix, exactly=targets).solve()


def balancing(size):
    return partial(_meet, problems.losses((10, size)), 0.3)


def raking(size):
    _, dummies, shares = large.survey(size)
    return partial(_meet, dummies, shares.ravel())


def solve_many(size):
    return partial(problems.rows_model(1.5)[0].solve_many, problems.losses((size, 10)))


def minimize(size):
    return partial(problems.regression, problems.sources(8, size, 20), 5.0 * size)


def multitask(size):
    X, y, l1 = problems.tasks(20, 100, size)
    return partial(models.CalibratedMultiTaskRegressor(l1).fit, X, y)


def cmeans(size):
    return partial(
        models.FuzzyCMeans(10, max_iter=20, tol=0, random_state=0).fit, problems.blobs(size, 16, 10, 1.0)[0]
    )


def clustering(size):
    return partial(models.MultiViewSpectralClustering(10, random_state=0).fit, problems.views(size)[0])


JOBS = {
    "`weights`, n x 10, q = 1.3": (partial(weights, 1.3, 10), 100_000),
    "`weights`, n x 1000, q = 2": (partial(weights, 2.0, 1000), 1000),
    "`solve`, n items with bounds and a group": (one_problem, 1_000_000),
    "`solve`, n items under caps with no penalty": (cvar, 1_000_000),
    "entropy balancing, n x 10 (80 bytes of input an item)": (balancing, 1_000_000),
    "raking, n x 500 dummies (80 bytes of input an item)": (raking, 200_000),
    "`solve_many`, n rows": (solve_many, 20_000),
    "`minimize`, 8 sources of n x 20": (minimize, 200),
    "multi-task, 20 x 100 x n": (multitask, 200),
    "c-means, n x 16, 20 rounds": (cmeans, 50_000),
    "clustering, n samples in 3 views": (clustering, 4_000),
}

rows = growth(JOBS)
