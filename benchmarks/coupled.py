"""One model solved again and again, beside CVXPY with Parameters and the faster of Clarabel and OSQP."""

from functools import partial

import cvxpy as cp
import numpy as np

import upcvx as up
from benchmarks.timing import compare, table

SIZES = (10, 40, 200)
SOLVERS = ("CLARABEL", "OSQP")
LAM, COST, STEPS = 0.05, 0.01, 20


def _history(n, rows):
    """Returns of n correlated assets, those of a target that some of them explain, and losses."""
    rng = np.random.default_rng(n)
    X = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, n)) / 2 + rng.normal(size=(rows, n))
    y = X @ rng.dirichlet(np.full(n, 0.3)) + 0.3 * rng.normal(size=rows)
    return X / (2 * n) ** 0.5, y / (2 * n) ** 0.5, 0.02 * rng.normal(size=(STEPS, n))


def _by_hand(f, X, y, last):
    a = cp.Variable(f.size, nonneg=True)
    objective = f @ a + LAM * cp.sum_squares(a) + cp.sum_squares(X @ a - y) + COST * cp.norm1(a - last)
    return cp.Problem(cp.Minimize(objective), [cp.sum(a) == 1]), a


def _solved(problem, a, solver, **options):
    problem.solve(solver=solver, **options)
    return a.value


def _error(*data):
    """Of the first weights, against OSQP run to 1e-12 and then polished."""
    exact = _solved(*_by_hand(*data), "OSQP", eps_abs=1e-12, eps_rel=1e-12, polishing=True, max_iter=10**6)
    return lambda weights: f"{abs(weights[0] - exact).max():.0e}"


def _changed_losses(n):
    X, y, losses = _history(n, 2 * n)
    last = np.full(n, 1 / n)
    losses = losses[0] + losses / 5
    f = cp.Parameter(n, value=losses[0])

    def resolve(by_hand, solver):
        return [_solved(*by_hand, solver) for f.value in losses]

    peers = {f"CVXPY, {solver}": partial(resolve, _by_hand(f, X, y, last), solver) for solver in SOLVERS}
    model = up.WeightProblem.over(n, up.Unified(LAM, 2))
    model = model.penalize(lambda a: cp.sum_squares(X @ a - y) + COST * cp.norm1(a - last))
    varying = model.penalize(lambda a: f @ a)
    jobs = {
        "a changed Parameter": lambda: [varying.solve().weights for f.value in losses],
        f"a row of `solve_many` on {STEPS} rows": lambda: model.solve_many(losses).weights,
    }
    error = _error(losses[0], X, y, last)
    for name, ours in jobs.items():
        yield compare(f"{name}, {n} items", ours, peers, error, "error", (STEPS, STEPS))


def _backtest(n):
    window = 2 * n
    X, y, _ = _history(n, window + STEPS)
    f, equal = np.zeros(n), np.full(n, 1 / n)
    days = [(X[day : day + window], y[day : day + window]) for day in range(STEPS)]
    returns, target, last = cp.Parameter((window, n)), cp.Parameter(window), cp.Parameter(n)

    def theirs(by_hand, solver):
        held = [equal]
        for returns.value, target.value in days:
            last.value = held[-1]
            held.append(_solved(*by_hand, solver))
        return held[1:]

    def ours():
        held, solution = [equal], None
        for day in days:
            problem = up.WeightProblem(f, up.Unified(LAM, 2)).least_squares(*day).turnover(held[-1], COST)
            solution = problem.solve(start=solution)
            held.append(solution.weights)
        return held[1:]

    peers = {
        f"CVXPY, {solver}": partial(theirs, _by_hand(f, returns, target, last), solver) for solver in SOLVERS
    }
    job = f"a backtest step, named parts and `start=`, {n} items"
    return compare(job, ours, peers, _error(f, *days[0], equal), "error", (STEPS, STEPS))


def parameter(_):
    for n in SIZES:
        yield from _changed_losses(n)


def backtest(_):
    yield from map(_backtest, SIZES)


rows = table(parameter, backtest)
