"""Worst-case weights with no penalty, for one large problem or many small ones. Errors are from SciPy."""

from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq, linprog

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table

RADIUS = 0.3
GROUPS, GROUP_CAP = 4, 0.3
PEER_ROWS = 20  # CVXPY solves one row at a time, so a few show its rate
TYPED = {
    "kl": lambda a: cp.sum(cp.rel_entr(a, 1 / a.size)) <= RADIUS,
    "chi2": lambda a: a.size * cp.sum_squares(a - 1 / a.size) <= RADIUS,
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


def _by_hand(f, limit):
    """A function that solves the problem in CVXPY, with its default solver."""
    a = cp.Variable(f.size, nonneg=True)
    problem = cp.Problem(cp.Minimize(f @ a), [cp.sum(a) == 1, limit(a)])

    def solve():
        try:
            problem.solve()
        except cp.SolverError:
            return np.full(f.size, np.nan)
        return a.value

    return solve


def _relative_error(exact):
    """Over the mean weight. Of a batch, the first rows count."""
    return lambda a: f"{abs(a[: len(exact)] - exact).max() / exact.mean():.0e}".replace("nan", "no answer")


def _ball(kind, n, peer):
    f = problems.losses(n)
    peers = {
        "CVXPY": lambda: _by_hand(f, TYPED[kind])(),
        "scalar root search": partial(_root_search, kind, f),
    }
    return compare(
        f"`divergence`, {kind}, {n:,} items",
        lambda: up.WeightProblem(f).divergence(at_most=RADIUS, kind=kind).solve().weights,
        {peer: peers[peer]},
        _relative_error(_root_search(kind, f)),
        "relative error",
    )


def divergence(_):
    for kind in TYPED:
        yield _ball(kind, 2000, "CVXPY")
        yield _ball(kind, 1_000_000, "scalar root search")


def _batches(count, n):
    losses, f, model = problems.losses((count, n)), cp.Parameter(n), up.WeightProblem.over(n)
    categories = np.arange(n) % GROUPS
    members = (categories == np.arange(GROUPS)[:, None]).astype(float)
    size = n / (1 + RADIUS)  # the same set as the chi-square ball

    def by_simplex(f):
        return linprog(f, members, np.full(GROUPS, GROUP_CAP), np.ones((1, n)), [1], method="highs-ds").x

    def resolve(solve):
        return np.array([solve() for f.value in losses[:PEER_ROWS]])

    jobs = {
        "a KL ball": (model.divergence(RADIUS), TYPED["kl"], partial(_root_search, "kl")),
        "an effective size": (
            model.effective_size(size),
            lambda a: cp.sum_squares(a) <= 1 / size,
            partial(_root_search, "chi2"),
        ),
        "groups": (
            model.group_by(categories, at_most=GROUP_CAP),
            lambda a: members @ a <= GROUP_CAP,
            by_simplex,
        ),
    }
    for name, (ours, limit, exact) in jobs.items():
        yield compare(
            f"a row of `solve_many` on {count:,} x {n}, {name}",
            lambda ours=ours: ours.solve_many(losses).weights,
            {"CVXPY with a Parameter": partial(resolve, _by_hand(f, limit))},
            _relative_error(np.array([exact(row) for row in losses[:PEER_ROWS]])),
            "relative error",
            (count, PEER_ROWS),
        )


def solve_many(_):
    yield from _batches(256, 16)
    yield from _batches(1000, 100)


rows = table(divergence, solve_many)
