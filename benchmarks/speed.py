"""Each job beside its peers: float64, one thread, the best of several runs."""

import compileall
import contextlib
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import scale

import upcvx as up
from benchmarks import problems
from upcvx import models


def compare(job, target, ours, peers, accuracy, unit, per=(1, 1)):
    """A row against the fastest peer. Runs take turns, so that both meet the same machine."""
    functions = {"upcvx": ours, **peers}
    times, results = {name: [] for name in functions}, {}
    for _ in range(200):
        for name, function in functions.items():
            spent = times[name]
            if not spent or (spent[0] < 10 and (len(spent) < 2 or sum(spent) < 1.5)):
                calls = max(1, int(0.005 / min(spent, default=1)))  # a very short job is timed in a loop
                start = time.perf_counter()
                for _ in range(calls):
                    results[name] = function()
                spent.append((time.perf_counter() - start) / calls)
    best = {name: min(spent) / per[name != "upcvx"] for name, spent in times.items()}
    peer = min(peers, key=best.get)
    ratio = best[peer] / best["upcvx"]
    row = {
        "job": job,
        "fastest peer": peer,
        "upcvx": _duration(best["upcvx"]),
        "peer": _duration(best[peer]),
        "ratio": f"{ratio:.1f}x",
        "target": f"{target}x" + " **missed**" * (ratio < target),
        "accuracy: upcvx, peer": unit and f"{unit} {accuracy(results['upcvx'])}, {accuracy(results[peer])}",
    }
    print(*row.values(), sep=" | ", file=sys.stderr)
    return row


def _duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def _proved_error(paradigm, losses):
    """By the certificate's bound on the first rows, whoever computed them."""
    rows = np.atleast_2d(losses)[:20]

    def error(weights):
        pairs = zip(rows, np.atleast_2d(np.asarray(weights)), strict=False)
        return f"{max(up.certify(up.WeightProblem(f, paradigm), a).error_bound for f, a in pairs):.0e}"

    return error


def weights(_):
    import entmax
    import ot
    import torch

    torch.set_num_threads(1)
    shapes = [(100_000, 10), (1000, 1000)]
    jobs = [(shape, q, 1.0) for q in (1.1, 1.3, 1.7, 3.0, 1.5, 2.0) for shape in shapes]
    jobs += [((10_000, 100), q, 30.0) for q in (1.3, 2.5, 1.5, 2.0)] + [((5,), q, 1.0) for q in (1.3, 3.0)]
    for shape, q, lam in jobs:
        paradigm, f = up.Unified(lam, q), problems.losses(shape)
        scores = -f / (lam * q * (q - 1))
        target, peers = (
            30 if shape == (5,) else 10,
            {"entmax_bisect": partial(entmax.entmax_bisect, torch.from_numpy(scores), q)},
        )
        if q == 1.5:
            target, peers = 2, {"entmax15": partial(entmax.entmax15, torch.from_numpy(scores))}
        if q == 2:
            target, peers = 2, {"POT proj_simplex": lambda scores=scores: ot.utils.proj_simplex(scores.T).T}
        job = f"`weights`, {' x '.join(map(str, shape))}, q = {q:g}, lam = {lam:g}"
        yield compare(job, target, partial(paradigm.weights, f), peers, _proved_error(paradigm, f), "error ≤")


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
            2,
            lambda build=build: build().solve().weights,
            {"CVXPY": lambda typed=typed: _solved(*typed())},
            lambda a, build=build: f"{up.certify(build(), a).error:.0e}",
            "error",
        )


def solve_with_a_penalty(_):
    f, paradigm = problems.losses(10), up.Unified(1.0, 1.7)

    def build():
        return up.WeightProblem(f, paradigm).penalize(lambda a: 0.3 * cp.norm1(a - 0.1))

    def typed():
        problem, a = typed_into_cvxpy(f, paradigm.lam, paradigm.q)
        return _solved(
            cp.Problem(problem.objective + cp.Minimize(0.3 * cp.norm1(a - 0.1)), problem.constraints), a
        )

    job = "build, `solve` and certify, 10 items, q = 1.7, an l1 penalty"
    yield compare(
        job,
        2,
        lambda: build().solve().weights,
        {"CVXPY": typed},
        lambda a: f"{up.certify(build(), a).error:.0e}",
        "scaled gap",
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
        yield compare(job, 100, ours, {"CVXPY with a Parameter": resolve}, error, "error", (len(F), 100))
        if q == 1.5:
            yield compare(
                job, 5, ours, {"moreau": _moreau(moreau, F[:2000], q, A, b)}, error, "error", (len(F), 2000)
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


def minimize(_):
    import dbcp

    for count, samples, features in ((4, 30, 5), (8, 200, 20)):
        data, lam = problems.sources(count, samples, features), 5.0 * samples

        def biconvex(data=data, lam=lam, count=count, features=features):
            w, a = cp.Variable(features), cp.Variable(count, nonneg=True)
            w.value, a.value = np.zeros(features), np.full(count, 1 / count)
            objective = sum(
                a[i] * cp.sum_squares(X @ w - y) for i, (X, y) in enumerate(data)
            ) + lam * cp.sum_squares(a)
            dbcp.BiconvexProblem(cp.Minimize(objective), [w], [a], [cp.sum(a) == 1]).solve(solver="CLARABEL")
            return w.value

        def objective(w, data=data, lam=lam):
            return f"{up.Unified(lam, 2).value([((X @ w - y) ** 2).sum() for X, y in data]):.10g}"

        job = f"`minimize`, regression on {count} sources of {samples} x {features}"
        yield compare(
            job, 2, partial(problems.regression, data, lam), {"dbcp": biconvex}, objective, "objective"
        )


def multitask(_):
    for shape in ((20, 100, 200), (8, 300, 60)):
        X, y, l1 = problems.tasks(*shape)

        def conic(X=X, y=y, l1=l1):
            W = cp.Variable((len(X), X[0].shape[1]))
            fit = sum(cp.norm(X[t] @ W[t] - y[t]) for t in range(len(X)))
            cp.Problem(cp.Minimize(fit + l1 * cp.sum(cp.norm(W, axis=0)))).solve(solver="SCS")
            return W.value

        def objective(W, X=X, y=y, l1=l1):
            fit = sum(np.linalg.norm(X[t] @ W[t] - y[t]) for t in range(len(X)))
            return f"{fit + l1 * np.linalg.norm(W, axis=0).sum():.10g}"

        model = models.CalibratedMultiTaskRegressor(l1, fit_intercept=False)
        job = f"multi-task, {' x '.join(map(str, shape))}, gap 1e-8"
        yield compare(
            job,
            50,
            lambda model=model, X=X, y=y: model.fit(X, y).coef_,
            {"CVXPY with SCS": conic},
            objective,
            "objective",
        )


def cmeans(_):
    import fcmeans
    import skfuzzy

    X, rounds = problems.blobs(100_000, 16, 10, 1.0)[0], 20
    for gamma, target in ((2.0, 3), (1.5, 2), (1.3, 2)):
        paradigm = up.ExponentialDecay(gamma)
        model = models.FuzzyCMeans(10, paradigm=paradigm, max_iter=rounds, tol=0, random_state=0)

        def other(gamma=gamma):
            peer = fcmeans.FCM(n_clusters=10, m=gamma, max_iter=rounds, error=1e-9, random_state=0)
            peer.fit(X)
            return peer.centers

        peers = {
            "scikit-fuzzy": lambda gamma=gamma: skfuzzy.cmeans(X.T, 10, gamma, 0, rounds, seed=0)[0],
            "fuzzy-c-means": other,
        }
        yield compare(
            f"c-means, 100000 x 16, 10 centres, gamma = {gamma:g}, a round",
            target,
            lambda model=model: model.fit(X).cluster_centers_,
            peers,
            lambda centres, paradigm=paradigm: (
                f"{paradigm.value(((X[:, None] - centres) ** 2).sum(axis=2)).sum():.6g}"
            ),
            "objective",
            (rounds, rounds),
        )


def _nmi(truth):
    return lambda labels: f"{normalized_mutual_info_score(truth, labels):.3f}"


def mfeat(data):
    from mvlearn.cluster import MultiviewCoRegSpectralClustering
    from polyview.cluster import MultiViewCoRegSpectralClustering

    loaded = up.io.load_views(data / "mfeat.npz")
    scaled = [scale(view.astype(float)) for view in loaded.views]
    kinds = {"polyview": MultiViewCoRegSpectralClustering, "mvlearn": MultiviewCoRegSpectralClustering}
    peers = {
        name: partial(kind(n_clusters=10, random_state=0).fit_predict, scaled) for name, kind in kinds.items()
    }
    ours = partial(models.MultiViewSpectralClustering(10, random_state=0).fit_predict, loaded.views)
    yield compare("clustering mfeat", 10, ours, peers, _nmi(loaded.labels), "NMI")


def large_clustering(_):
    from sklearn.cluster import SpectralClustering

    views, labels = problems.views(100_000)
    peer = SpectralClustering(10, affinity="nearest_neighbors", eigen_solver="lobpcg", random_state=0)
    ours = partial(models.MultiViewSpectralClustering(10, random_state=0).fit_predict, views)
    yield compare(
        "clustering 100000 samples, 3 views of 16",
        2,
        ours,
        {"scikit-learn": partial(peer.fit_predict, np.hstack(views))},
        _nmi(labels),
        "NMI",
    )


def start(_):
    def run(*command):
        return partial(subprocess.run, command, check=True, capture_output=True)

    compileall.compile_dir(Path(up.__file__).parent, quiet=1)  # as pip does on install
    peers = {"`import cvxpy`": run(sys.executable, "-c", "import cvxpy")}
    yield compare(
        "`upcvx check`",
        3,
        run(Path(sys.executable).with_name("upcvx"), "check", "--lam", "1", "--q", "2"),
        peers,
        None,
        "",
    )
    yield compare(
        "`import upcvx` and one `weights`",
        3,
        run(sys.executable, "-c", "import upcvx; upcvx.Unified(1, 1.5).weights([1, 2, 4])"),
        peers,
        None,
        "",
    )


def rows(data, only):
    for job in (
        weights,
        solve,
        solve_with_a_penalty,
        solve_many,
        minimize,
        multitask,
        cmeans,
        mfeat,
        large_clustering,
        start,
    ):
        if only in job.__name__:
            # Some runs are cut short on purpose, and some peers chatter.
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
                yield from job(data)
