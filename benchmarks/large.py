"""A million weights, or thousands of rows, beside the specialists. Our time includes the certificate."""

from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import upcvx as up
from benchmarks.solving import exact
from benchmarks.timing import compare, table
from oracle import error

ITEMS = 1_000_000
PEER_TOLERANCE = 1e-12  # of a row, for the loop written here
MAX_PEER_STEPS = 1000


def _miss(matrix, targets):
    """How far some weights are from the rows' targets."""
    return lambda weights: f"{abs(matrix @ np.ravel(weights) - targets).max():.0e}"


def _balanced(paradigm, matrix, targets):
    return up.WeightProblem.over(matrix.shape[1], paradigm).linear(matrix, exactly=targets).solve().weights


def _calibrated(matrix, targets):
    import empirical_calibration

    objective = empirical_calibration.Objective.QUADRATIC
    return empirical_calibration.calibrate(matrix.T, targets[None], objective=objective)[0]


def _pooled(matrix, targets):
    from entropy_pooling import ep

    items = matrix.shape[1]
    return ep(
        np.full((items, 1), 1 / items), np.vstack([np.ones(items), matrix]), np.append(1.0, targets)[:, None]
    )


def balancing(_):
    """Normal covariates, whose means move by about one standard deviation in all."""
    for items, count in ((ITEMS, 10), (ITEMS // 10, 100)):
        matrix = np.random.default_rng(0).normal(size=(count, items))
        targets = np.full(count, 1 / np.sqrt(count))
        jobs = [
            ("entropy", up.Entropy(), "entropy-pooling", _pooled),
            ("chi-square", up.Unified(1, 2), "empirical_calibration", _calibrated),
        ]
        for kind, paradigm, name, peer in jobs:
            yield compare(
                f"{kind} balancing, {items:,} x {count}",
                partial(_balanced, paradigm, matrix, targets),
                {name: partial(peer, matrix, targets)},
                _miss(matrix, targets),
                "miss",
            )


def survey(items, questions=5, categories=100):
    """Each item's category for each question, the sparse dummies, and target shares.

    As in real surveys the answers are related: each leans on one trait of the respondent.
    """
    rng = np.random.default_rng(0)
    scores = rng.normal(size=items) + rng.normal(size=(questions, items))
    answers = scores.argsort(axis=1).argsort(axis=1) * categories // items
    rows = answers + categories * np.arange(questions)[:, None]
    dummies = sp.csr_array((np.ones(rows.size), (rows.ravel(), np.tile(np.arange(items), questions))))
    return answers, dummies, rng.dirichlet(np.full(categories, 20.0), questions)


def _proportional_fitting(answers, shares):
    weights = np.full(answers.shape[1], 1 / answers.shape[1])
    for _ in range(MAX_PEER_STEPS):
        miss = 0.0
        for answer, share in zip(answers, shares, strict=True):
            sums = np.bincount(answer, weights)
            miss = max(miss, abs(sums - share).max())
            weights *= (share / sums)[answer]
        if miss < PEER_TOLERANCE:
            break
    return weights


def raking(_):
    answers, dummies, shares = survey(ITEMS)
    ours = partial(_balanced, up.Entropy(), dummies, shares.ravel())
    peers = {"proportional fitting": partial(_proportional_fitting, answers, shares)}
    yield compare(f"raking, {ITEMS:,} x 500 dummies", ours, peers, _miss(dummies, shares.ravel()), "miss")


def many_rows(_):
    for count in (500, 5000):
        rng = np.random.default_rng(0)
        matrix = rng.random((count, 50))
        losses = rng.random(50)
        limits = matrix.mean(axis=1) + 0.01

        def ours(matrix=matrix, losses=losses, limits=limits):
            return up.WeightProblem(losses, up.Unified(1, 2)).linear(matrix, at_most=limits).solve().weights

        def typed(matrix=matrix, losses=losses, limits=limits):
            a = cp.Variable(50, nonneg=True)
            objective = cp.Minimize(losses @ a + cp.sum_squares(a))
            cp.Problem(objective, [cp.sum(a) == 1, matrix @ a <= limits]).solve("CLARABEL")
            return a.value

        right = exact(losses, up.Unified(1, 2), matrix, limits)

        def off(weights, right=right):
            return f"{error(weights, right):.0e}"

        yield compare(f"50 items, {count:,} limits", ours, {"CVXPY": typed}, off, "error")


rows = table(balancing, raking, many_rows)
