"""A seeded family of feasible problems with coupled parts, and each one's objective and limits in NumPy."""

from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

import upcvx as up
from oracle import convex_lam


@dataclass
class Draw:
    """``inside`` is a feasible point. Each penalty and limit is a function of a CVXPY expression."""

    problem: up.WeightProblem
    inside: np.ndarray
    kinds: list = field(default_factory=list)
    penalties: list = field(default_factory=list)
    limits: list = field(default_factory=list)


def _paradigm(rng, unit, n):
    strength = unit * 10 ** rng.uniform(-3, 1)
    q = rng.choice([2.0, 1.5, rng.uniform(1.05, 4), rng.uniform(0.05, 0.95), -rng.uniform(0.05, 3)])
    unified = up.Unified(convex_lam(strength * n ** (q - 1) / abs(q * (q - 1)), q), q)
    choices = [
        *[up.Unified(0, 2), unified] * 3,
        up.Entropy(strength),
        up.LogBarrier(strength / n),
        up.NormRegularization(strength * n, 2),
        up.ExponentialDecay(rng.uniform(1.1, 5)),
        up.RootLoss(rng.uniform(0.1, 0.9)),
        up.LogLoss(),
        up.KSparse(int(rng.integers(1, n))),
        up.Custom(lambda a: strength * (cp.square(a) - cp.entr(a) - cp.entr(1 - a))),
    ]
    return choices[rng.integers(len(choices))]


def _matrix(rng, rows, n):
    """Often of low rank, with repeated columns, or far from centred."""
    X = rng.normal(size=(rows, n)) + rng.choice([0, 0, 10]) * rng.normal(size=(rows, 1))
    if rng.random() < 0.2:
        X[:, 1] = X[:, 0]
    return X


def _functions(rng, n, inside):
    """Convex functions of the weights by name, each with a rough size."""
    rows = int(rng.choice([2, max(2, n // 2), 2 * n])) if n <= 60 else int(rng.choice([5, 40]))
    X = _matrix(rng, rows, n)
    y = X @ rng.dirichlet(np.full(n, 0.2)) + rng.choice([0, 0.1, 1]) * rng.normal(size=rows)
    Q = X.T @ X / rows + rng.choice([0, 0.1]) * np.eye(n)
    last = rng.dirichlet(np.ones(n)) * (rng.random(n) < rng.choice([0.5, 1]))
    base = rng.dirichlet(np.full(n, 5.0))
    P, g, k = rng.uniform(0.05, 1, (rows, n)), rng.uniform(0.1, 1, n), int(rng.integers(1, n))
    half = np.arange(n) < n // 2
    return {
        "least squares": lambda a: cp.sum_squares(X @ a - y) / rows,
        "quadratic": lambda a: cp.quad_form(a, cp.psd_wrap(Q)),
        "turnover": lambda a: cp.norm1(a - last),
        "kl": lambda a: cp.sum(cp.rel_entr(a, base)),
        "chi2": lambda a: cp.sum(cp.square(a - base) / base),
        "squares": lambda a: n * cp.sum_squares(a),
        "entropy": lambda a: -cp.sum(cp.entr(a)),
        "log score": lambda a: -cp.sum(cp.log(P @ a)) / rows,
        "inverse": lambda a: g @ cp.inv_pos(a) / n**2,
        "huber": lambda a: cp.sum(cp.huber(X @ a - y, 0.3)) / rows,
        "largest": lambda a: cp.sum_largest(a, k),
        "norm": lambda a: cp.norm2(X @ a - y) / rows**0.5,
        "absolute errors": lambda a: cp.norm1(X @ a - y) / rows,
        "worst error": lambda a: cp.norm_inf(X @ a - y),
        "group lasso": lambda a: cp.norm2(a[half]) + cp.norm2(a[~half]),
        "soft maximum": lambda a: cp.log_sum_exp(X @ a),
    }


def draw(seed, largest=500):
    rng = np.random.default_rng(seed)
    n = int(np.exp(rng.uniform(np.log(3), np.log(largest + 1))))
    unit = 10.0 ** rng.choice([0, 0, rng.uniform(-9, 9)])
    losses = unit * [rng.uniform(0.1, 1, n), np.ones(n), rng.integers(1, 4, n)][rng.choice([0, 0, 1, 2])]
    paradigm = _paradigm(rng, unit, n)
    inside = rng.dirichlet(np.full(n, 3.0))
    made = Draw(up.WeightProblem(losses, paradigm), inside)
    if rng.random() < 0.3:
        made.problem = made.problem.bounds(upper=min(1.0, inside.max() * rng.choice([1.2, 2])))
    if rng.random() < 0.3:
        group = np.flatnonzero(np.arange(n) % 2)
        side = str(rng.choice(["at_most", "at_least", "exactly"]))
        made.problem = made.problem.group(group, **{side: inside[group].sum()})
    functions = _functions(rng, n, inside)
    for kind in rng.choice(list(functions), rng.integers(1, 4), replace=False):
        function = functions[kind]
        if rng.random() < 0.5:
            strength = unit * 10 ** rng.uniform(-2, 2)
            made.penalties.append(lambda a, f=function, s=strength: s * f(a))
            made.problem = made.problem.penalize(made.penalties[-1])
            made.kinds.append(str(kind))
        else:
            reached = float(function(cp.Constant(inside)).value)
            limit = reached + rng.choice([0, 0.01, 0.3]) * abs(reached)
            scale = 10.0 ** rng.choice([0, 0, rng.uniform(-9, 9)])
            made.limits.append((function, limit))
            made.problem = made.problem.subject_to(lambda a, f=function, b=limit, s=scale: s * f(a) <= s * b)
            made.kinds.append(f"{kind} limit")
    return made
