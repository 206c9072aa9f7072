"""`minimize` on a loss for each sample and against the worst case, beside CVXPY on forms derived by hand."""

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import upcvx as up
from benchmarks.timing import compare, table

TAIL = 0.2  # the share of the samples whose mean is the CVaR
RADIUS = 0.2
TEMPERATURE = 5.0


def regression(samples, features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(samples, features))
    return X, X.sum(axis=1) + rng.standard_t(4, samples), cp.Variable(features)


def by_cvxpy(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)


def digits(value):
    return f"{value:.9g}"


def roots(_):
    for samples, p in ((600, 0.5), (6000, 0.5), (2000, 0.75)):
        X, y, w = regression(samples, 10)

        def ours(X=X, y=y, w=w, p=p):
            return up.minimize(up.RootLoss(p), cp.square(X @ w - y)).value

        def by_hand(X=X, y=y, w=w, p=p):
            return by_cvxpy(cp.norm1(X @ w - y) if p == 0.5 else cp.sum(cp.abs(X @ w - y) ** (2 * p)))

        job = f"`RootLoss({p})` on {samples:,} squared residuals in 10 unknowns"
        yield compare(job, ours, {"CVXPY, by hand": by_hand}, digits, "objective")


def entropy(_):
    X, y, w = regression(10_000, 20)

    def objective(v):
        residuals = X @ v - y
        levels = -(residuals**2) / TEMPERATURE
        return -TEMPERATURE * logsumexp(levels), 2 * X.T @ (softmax(levels) * residuals)

    def by_hand():
        start = np.linalg.lstsq(X, y)[0]
        return minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-14).fun

    yield compare(
        f"`Entropy({TEMPERATURE:g})` on 10,000 squared residuals in 20 unknowns",
        lambda: up.minimize(up.Entropy(TEMPERATURE), cp.square(X @ w - y)).value,
        {"SciPy L-BFGS, gradient by hand": by_hand},
        digits,
        "objective",
    )


def cvar(losses, t):
    return by_cvxpy(t + cp.mean(cp.pos(losses - t)) / TAIL)


def kl_ball(losses, t):
    level, above, terms = cp.Variable(), cp.Variable(losses.size), cp.Variable(losses.size)
    cone = cp.ExpCone(above, level * np.ones(losses.size), terms)
    return by_cvxpy(t + RADIUS * level, [losses - t <= above, cone, cp.mean(terms) <= level])


def chi_square_ball(losses, t):
    return by_cvxpy(t + np.sqrt((1 + RADIUS) / losses.size) * cp.norm2(cp.pos(losses - t)))


def soft_maximum(losses, _):
    return by_cvxpy(TEMPERATURE * cp.log_sum_exp(losses / TEMPERATURE))


WORST_CASES = {
    "CVaR": (None, lambda problem: problem.bounds(upper=1 / (TAIL * len(problem.losses))), cvar),
    "KL ball": (None, lambda problem: problem.divergence(RADIUS), kl_ball),
    "chi-square ball": (None, lambda problem: problem.divergence(RADIUS, "chi2"), chi_square_ball),
    "soft maximum": (up.Entropy(TEMPERATURE), None, soft_maximum),
}


def worst_case(_):
    X, y, w = regression(1000, 10)
    for kind, loss in (("squared", cp.square), ("absolute", cp.abs)):
        for name, (paradigm, rules, dual) in WORST_CASES.items():

            def ours(paradigm=paradigm, rules=rules, loss=loss):
                return up.minimize(paradigm, loss(X @ w - y), worst_case=True, weight_model=rules).value

            def by_hand(dual=dual, loss=loss):
                return dual(loss(X @ w - y), cp.Variable())

            job = f"worst case, {name}, 1,000 {kind} residuals in 10 unknowns"
            yield compare(job, ours, {"CVXPY, dual by hand": by_hand}, digits, "objective")


rows = table(roots, entropy, worst_case)
