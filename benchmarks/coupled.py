"""Problems with coupled parts beside CVXPY by hand, with the faster of Clarabel and OSQP."""

from functools import partial

import cvxpy as cp
import numpy as np

import upcvx as up
from benchmarks.timing import compare, table

SIZES = (10, 40, 200)
SOLVERS = ("CLARABEL", "OSQP")
LAM, COST, STEPS = 0.05, 0.01, 30


def _history(n, rows):
    """Returns of n correlated assets, and those of a target that some of them explain."""
    rng = np.random.default_rng(n)
    X = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, n)) / 2 + rng.normal(size=(rows, n))
    y = X @ rng.dirichlet(np.full(n, 0.3)) + 0.3 * rng.normal(size=rows)
    return X / (2 * n) ** 0.5, y / (2 * n) ** 0.5, 0.02 * rng.normal(size=(STEPS, n))


def _by_hand(n, f, X, y, last):
    a = cp.Variable(n, nonneg=True)
    objective = f @ a + LAM * cp.sum_squares(a) + cp.sum_squares(X @ a - y) + COST * cp.norm1(a - last)
    return cp.Problem(cp.Minimize(objective), [cp.sum(a) == 1]), a


def _solved(solver, problem, a):
    problem.solve(solver=solver)
    return a.value


def _typed(f, X, y, last):
    problem = up.WeightProblem(f, up.Unified(LAM, 2))
    return problem.penalize(lambda a: cp.sum_squares(X @ a - y) + COST * cp.norm1(a - last))


def _named(f, X, y, last):
    return up.WeightProblem(f, up.Unified(LAM, 2)).least_squares(X, y).turnover(last, cost=COST)


def _error(*data):
    """Of the first weights, by their certificate, whoever computed them."""
    return lambda weights: f"{up.certify(_named(*data), np.atleast_2d(weights)[0]).error:.0e}"


def _first_solve(n):
    X, y, losses = _history(n, 2 * n)
    data = losses[0], X, y, np.full(n, 1 / n)
    peers = {f"CVXPY, {s}": lambda s=s: _solved(s, *_by_hand(n, *data)) for s in SOLVERS}
    for kind, build in (("CVXPY expressions", _typed), ("named parts", _named)):
        job = f"first solve, {kind}, {n} items"
        yield compare(job, lambda build=build: build(*data).solve().weights, peers, _error(*data), "error")


def _again(n):
    X, y, losses = _history(n, 2 * n)
    last = np.full(n, 1 / n)
    losses = losses[0] + losses / 5
    f = cp.Parameter(n, value=losses[0])
    by_hand = {solver: _by_hand(n, f, X, y, last) for solver in SOLVERS}

    def resolve(solver):
        return [_solved(solver, *by_hand[solver]) for f.value in losses]

    peers = {f"CVXPY Parameters, {solver}": partial(resolve, solver) for solver in SOLVERS}
    model = _typed(losses[0], X, y, last)
    varying = _typed(np.zeros(n), X, y, last).penalize(lambda a: f @ a)
    jobs = {
        "`solve_many`": lambda: model.solve_many(losses).weights,
        "a changed Parameter": lambda: [varying.solve().weights for f.value in losses],
    }
    for name, ours in jobs.items():
        job = f"{name}, CVXPY expressions, {n} items"
        yield compare(job, ours, peers, _error(losses[0], X, y, last), "error", (STEPS, STEPS))


def _backtest(n):
    window = 2 * n
    X, y, _ = _history(n, window + STEPS)
    f, equal = np.zeros(n), np.full(n, 1 / n)
    parameters = cp.Parameter((window, n)), cp.Parameter(window), cp.Parameter(n)
    by_hand = {solver: _by_hand(n, f, *parameters) for solver in SOLVERS}

    def rolled(step):
        held = [equal]
        for day in range(STEPS):
            held.append(step(X[day : day + window], y[day : day + window], held[-1]))
        return held[1:]

    def theirs(solver, *data):
        for parameter, value in zip(parameters, data, strict=True):
            parameter.value = value
        return _solved(solver, *by_hand[solver])

    def ours():
        solutions = [None]

        def step(*data):
            solutions.append(_named(f, *data).solve(start=solutions[-1]))
            return solutions[-1].weights

        return rolled(step)

    peers = {f"CVXPY Parameters, {s}": partial(rolled, partial(theirs, s)) for s in SOLVERS}
    job = f"a rolling backtest, named parts and `start=`, {n} items"
    return compare(job, ours, peers, _error(f, X[:window], y[:window], equal), "error", (STEPS, STEPS))


def first_solve(_):
    for n in SIZES:
        yield from _first_solve(n)


def again(_):
    for n in SIZES:
        yield from _again(n)


def backtest(_):
    yield from map(_backtest, SIZES)


rows = table(first_solve, again, backtest)
