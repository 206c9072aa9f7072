"""Worst-case weights within a ball, beside a scalar root search and beside CVXPY."""

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table

RADIUS = 0.3
TYPED = {
    "kl": lambda a: cp.sum(cp.rel_entr(a, 1 / a.size)),
    "chi2": lambda a: a.size * cp.sum_squares(a - 1 / a.size),
}


def _root_search(kind, f):
    """Brent's method on the one scalar that fixes the weights."""
    gaps, n = f - f.min(), len(f)

    def weights(level):
        shares = np.exp(-gaps / level) if kind == "kl" else np.maximum(level - gaps, 0.0)
        return shares / shares.sum()

    def excess(log_level):
        a = weights(np.exp(log_level))
        if kind == "kl":
            return np.log(n * a.max()) - a @ gaps / np.exp(log_level) - RADIUS
        return n * (a @ a) - 1 - RADIUS

    return weights(np.exp(brentq(excess, -5, 10, xtol=1e-14)))


def _by_hand(objective, limit, n):
    a = cp.Variable(n, nonneg=True)
    try:
        cp.Problem(cp.Minimize(objective(a)), [cp.sum(a) == 1, limit(a)]).solve(solver="CLARABEL")
    except cp.SolverError:
        return np.full(n, np.nan)
    return a.value


def _relative_error(exact):
    return lambda a: f"{abs(a - exact).max() / exact.mean():.0e}".replace("nan", "no answer")


def _ball(kind, n):
    f = problems.losses(n)
    error = _relative_error(_root_search(kind, f))

    def limit(a):
        return TYPED[kind](a) <= RADIUS

    yield compare(
        f"`divergence`, {kind}, {n:,} items",
        lambda: up.WeightProblem(f).divergence(at_most=RADIUS, kind=kind).solve().weights,
        {"scalar root search": lambda: _root_search(kind, f)},
        error,
        "relative error",
    )
    if n <= 100_000:
        yield compare(
            f"the same typed in CVXPY, {kind}, {n:,} items",
            lambda: up.WeightProblem(f).subject_to(limit).solve().weights,
            {"CVXPY": lambda: _by_hand(lambda a: f @ a, limit, n)},
            error,
            "relative error",
        )


def divergence(_):
    for kind in TYPED:
        for n in (2_000, 50_000, 1_000_000):
            yield from _ball(kind, n)


def norm(_):
    n = 16_000
    Z = problems.losses((10, n)) + 0.2

    def limit(a):
        return cp.norm(Z @ a) <= 0.1

    def ours():
        return up.WeightProblem.over(n, up.Entropy(1)).subject_to(limit).solve().weights

    yield compare(
        "`norm(Z @ a) <= r` under entropy, 10 x 16,000",
        ours,
        {"CVXPY": lambda: _by_hand(lambda a: -cp.sum(cp.entr(a)), limit, n)},
        lambda a: f"{np.linalg.norm(Z @ a) - 0.1:.0e}".replace("nan", "no answer"),
        "norm minus r",
    )


rows = table(divergence, norm)
