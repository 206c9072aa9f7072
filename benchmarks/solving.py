"""Problems with bounds and rows, one at a time and in batches, and the time to start."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table
from oracle import error, exact_under_rows

CHECKED_ROWS = 5  # of a batch, against mpmath
ROOM = 1e-6  # a limit with more is left out of the check, which is slow
PEER_ROWS = 100  # that CVXPY solves, since it takes them one at a time


def typed_into_cvxpy(f, lam, q, A, b):
    a = cp.Variable(f.shape, nonneg=True)
    constraints = [cp.sum(a) == 1] + ([A @ a <= b] if len(b) else [])
    return cp.Problem(cp.Minimize(f @ a + lam * cp.sum(cp.power(a, q))), constraints), a


def _solved(problem, a):
    problem.solve(solver="CLARABEL")
    return a.value


def exact(f, paradigm, A, b):
    """Newton's method in mpmath, which checks the optimality conditions. Our answer is only its start."""
    problem = up.WeightProblem(f, paradigm)
    start = (problem.linear(A, at_most=b) if len(b) else problem).solve().weights
    is_near = A @ start > b - ROOM
    A, b = A[is_near], b[is_near]
    rows = np.vstack([A, np.ones(len(f))]), np.append(b, 1), np.arange(len(b) + 1) == len(b)
    return exact_under_rows(f, paradigm.lam, paradigm.q, *rows, start)


def solve(_):
    for q, n, count in ((2.0, 5, 0), (0.5, 20, 0), (1.7, 10, 3)):
        model, A, b = problems.rows_model(q, n)
        f, paradigm, A, b = problems.losses(n), model.paradigm, A[:count], b[:count]

        def ours(f=f, paradigm=paradigm, A=A, b=b):
            problem = up.WeightProblem(f, paradigm)
            return (problem.linear(A, at_most=b) if len(b) else problem).solve().weights

        typed = partial(typed_into_cvxpy, f, paradigm.lam, q, A, b)
        right = exact(f, paradigm, A, b)
        yield compare(
            f"build, `solve` and certify, {n} items, q = {q:g}" + f", {count} limits" * bool(count),
            ours,
            {"CVXPY": lambda typed=typed: _solved(*typed())},
            lambda weights, right=right: f"{error(weights, right):.0e}",
            "error",
        )


def solve_many(_):
    import moreau

    for q, count in ((2.0, 100), (2.0, 20_000), (1.5, 20_000), (0.5, 20_000)):
        F = problems.losses((count, 10))
        model, A, b = problems.rows_model(q)
        f = cp.Parameter(10)
        typed = typed_into_cvxpy(f, model.paradigm.lam, q, A, b)
        right = [exact(row, model.paradigm, A, b) for row in F[:CHECKED_ROWS]]

        def ours(model=model, F=F):
            return model.solve_many(F).weights

        def resolve(f=f, typed=typed, F=F):
            return np.array([_solved(*typed) for f.value in F[:PEER_ROWS]])

        def worst(weights, right=right):
            return f"{max(map(error, weights, right)):.0e}"

        job = f"`solve_many`, {count:,} rows of 10 items, 3 limits, q = {q:g}, a row"
        yield compare(job, ours, {"CVXPY with a Parameter": resolve}, worst, "error", (count, PEER_ROWS))
        if q == 1.5:
            peers = {"moreau": _moreau(moreau, F[:2000], q, A, b)}
            yield compare(job, ours, peers, worst, "error", (count, 2000))


def _moreau(moreau, F, q, A, b):
    """Variables (a, t), with t >= a**q in power cones."""
    n, eye = F.shape[1], np.eye(F.shape[1])
    cones = np.stack(
        [np.hstack([0 * eye, -eye]), np.zeros((n, 2 * n)), np.hstack([-eye, 0 * eye])], axis=1
    ).reshape(-1, 2 * n)
    matrix = sp.csr_array(
        np.vstack([np.hstack([np.vstack([np.ones(n), A, -eye]), np.zeros((1 + len(A) + n, n))]), cones])
    )
    right = np.concatenate([[1.0], b, np.zeros(n), np.tile([0.0, 1.0, 0.0], n)])
    solver = moreau.CompiledSolver(
        2 * n,
        len(right),
        [0] * (2 * n + 1),
        [],
        matrix.indptr,
        matrix.indices,
        moreau.Cones(num_zero_cones=1, num_nonneg_cones=len(A) + n, power_alphas=[1 / q] * n),
        moreau.Settings(batch_size=len(F), device="cpu"),
    )
    solver.setup(np.zeros((len(F), 0)), np.tile(matrix.data, (len(F), 1)))
    return lambda: np.asarray(solver.solve(np.hstack([F, np.ones_like(F)]), np.tile(right, (len(F), 1))).x)[
        :, :n
    ]


def start(_):
    def run(*command):
        return partial(subprocess.run, command, check=True, capture_output=True)

    compileall.compile_dir(Path(up.__file__).parent, quiet=1)  # as pip does on install
    peers = {"`import cvxpy`": run(sys.executable, "-c", "import cvxpy")}
    yield compare(
        "`upcvx check`",
        run(sys.executable, "-m", "upcvx", "check", "--lam", "1", "--q", "2"),
        peers,
        None,
        "",
    )
    yield compare(
        "`import upcvx` and one `weights`",
        run(sys.executable, "-c", "import upcvx; upcvx.Unified(1, 1.5).weights([1, 2, 4])"),
        peers,
        None,
        "",
    )


rows = table(solve, solve_many, start)
