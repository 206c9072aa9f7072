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


def typed_into_cvxpy(f, lam, q, A=None, b=None):
    a = cp.Variable(f.shape, nonneg=True)
    constraints = [cp.sum(a) == 1] + ([] if A is None else [A @ a <= b])
    return cp.Problem(cp.Minimize(f @ a + lam * cp.sum(cp.power(a, q))), constraints), a


def _solved(problem, a):
    problem.solve(solver="CLARABEL")
    return a.value


def solve(_):
    for q, n, with_rows in ((2.0, 5, False), (0.5, 20, False), (1.7, 10, True)):
        model, A, b = problems.rows_model(q, n)
        f, paradigm = problems.losses(n), model.paradigm

        def build(f=f, paradigm=paradigm, A=A if with_rows else None, b=b):
            problem = up.WeightProblem(f, paradigm)
            return problem if A is None else problem.linear(A, at_most=b)

        typed = partial(typed_into_cvxpy, f, paradigm.lam, q, A if with_rows else None, b)
        yield compare(
            f"build, `solve` and certify, {n} items, q = {q:g}" + ", 3 rows" * with_rows,
            lambda build=build: build().solve().weights,
            {"CVXPY": lambda typed=typed: _solved(*typed())},
            lambda a, build=build: f"{up.certify(build(), a).error:.0e}",
            "error",
        )


def solve_many(_):
    import moreau

    F = problems.losses((20_000, 10))
    for q in (2.0, 1.5, 0.5):
        model, A, b = problems.rows_model(q)
        f = cp.Parameter(10)
        typed = typed_into_cvxpy(f, model.paradigm.lam, q, A, b)

        def resolve(f=f, typed=typed):
            return np.array([_solved(*typed) for f.value in F[:100]])

        def error(weights, model=model, A=A, b=b):
            own = [up.WeightProblem(row, model.paradigm).linear(A, at_most=b) for row in F[:20]]
            return (
                f"{max(up.certify(problem, a).error for problem, a in zip(own, weights, strict=False)):.0e}"
            )

        job, ours = (
            f"`solve_many`, 10 items, 3 rows, q = {q:g}, a row",
            lambda model=model: model.solve_many(F).weights,
        )
        yield compare(job, ours, {"CVXPY with a Parameter": resolve}, error, "error", (len(F), 100))
        if q == 1.5:
            yield compare(
                job, ours, {"moreau": _moreau(moreau, F[:2000], q, A, b)}, error, "error", (len(F), 2000)
            )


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
        run(Path(sys.executable).with_name("upcvx"), "check", "--lam", "1", "--q", "2"),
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
