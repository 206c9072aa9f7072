"""The multi-task group lasso, solved on a growing set of features until the duality gap closes."""

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import Array
from upcvx.models.scales import Penalty, Scales, Tasks, newton

MAX_GROWTHS = 60


def solve(
    tasks: Tasks, penalty: Penalty, tol: float, coefficients: Array | None = None, start: Array | None = None
) -> tuple[Array, list[float], float]:
    """Minimise the residual norms, or ``coefficients @`` their squares, plus the penalty.

    Returns W (tasks by features), the objective after each growth, and the relative duality gap.
    """
    T, d, l1 = len(tasks.Y), tasks.X.shape[2], penalty.l1
    W = np.zeros((T, d)) if start is None else start
    if l1 == penalty.l2 == 0:
        W = (np.linalg.pinv(tasks.X) @ tasks.Y[:, :, None])[:, :, 0]
        return W, [_primal(tasks, penalty, W, coefficients)], 0.0
    if coefficients is not None:  # a task of no weight has nothing to fit
        tasks, coefficients = (
            Tasks(tasks.X, tasks.Y * (coefficients[:, None] > 0)),
            np.where(coefficients > 0, coefficients, 1.0),
        )
    history = [_primal(tasks, penalty, W, coefficients)]
    if not tasks.Y.any():
        return 0 * W, [0.0], 0.0
    eta = np.linalg.norm(W, axis=0) if l1 else np.ones(d)
    sigma = np.sqrt(tasks.squares(W)) if coefficients is None else 0.5 / coefficients
    energies = np.einsum("tmd,tmd->td", tasks.X, tasks.X)
    pull = None
    for _ in range(MAX_GROWTHS):
        # A task fitted exactly has sigma = 0. This floor keeps its system regular, well within tol.
        floor = 0.2 * tol * history[-1] / T
        sigma = np.maximum(sigma, floor)
        if pull is None:
            pull = np.linalg.norm(
                tasks.correlations((tasks.Y - (tasks.X @ W[:, :, None])[:, :, 0]) / sigma[:, None]), axis=0
            )
        wanted = np.flatnonzero((eta == 0) & (pull > l1))
        wanted = wanted[np.argsort(-pull[wanted])[: max(16, np.count_nonzero(eta))]]
        eta[wanted] = (pull[wanted] - l1) / (energies[:, wanted] / sigma[:, None]).mean(axis=0)
        used = np.flatnonzero(eta)

        small, basis = _restricted(tasks, used)
        free = np.repeat([l1 > 0, coefficients is None], [len(used), T])
        lower = np.repeat([0.0, floor], [len(used), T])
        scales = newton(Scales(small, penalty, np.concatenate([eta[used], sigma])), free, lower, tol / 10)
        eta[used], sigma = scales.eta, scales.values[len(used) :]
        W = np.zeros((T, d))
        W[:, used] = scales.z * scales.eta * scales.shrink + 0.0
        theta = scales.theta if basis is None else (basis @ scales.theta[:, :, None])[:, :, 0]
        pull = np.linalg.norm(tasks.correlations(theta), axis=0)
        history.append(_primal(tasks, penalty, W, coefficients))
        gap = 1 - _dual(tasks, penalty, theta, pull, coefficients) / history[-1]
        if gap <= tol:
            return W, history, max(gap, 0.0)
    raise SolveError(
        f"The duality gap stalled at {gap:.1e}, above tol={tol:g}. Loosen tol, or raise l1 or l2."
    )


def _restricted(tasks: Tasks, used: Array) -> tuple[Tasks, Array | None]:
    """The tasks on some features, in as few rows as those span, with the basis of those rows."""
    X = tasks.X[:, :, used]
    if len(used) + 1 >= X.shape[1]:
        return Tasks(X, tasks.Y), None
    X = np.broadcast_to(X, (len(tasks.Y), *X.shape[1:]))
    basis, small = np.linalg.qr(np.concatenate([X, tasks.Y[:, :, None]], axis=2))
    return Tasks(small[:, :, :-1], small[:, :, -1]), basis


def _primal(tasks: Tasks, penalty: Penalty, W: Array, coefficients: Array | None) -> float:
    squares = tasks.squares(W)
    return float(np.sqrt(squares).sum() if coefficients is None else coefficients @ squares) + penalty(W)


def _dual(tasks: Tasks, penalty: Penalty, theta: Array, pull: Array, coefficients: Array | None) -> float:
    """A lower bound on the optimum, from ``theta`` scaled back into the dual's domain."""
    squares = (theta * theta).sum(axis=1)
    excess = max(
        1.0,
        np.sqrt(squares.max()) if coefficients is None else 0.0,
        0.0 if penalty.l2 else pull.max() / penalty.l1,
    )
    bound = (theta * tasks.Y).sum() / excess
    if coefficients is not None:
        bound -= (squares / (4 * coefficients)).sum() / excess**2
    return float(
        bound - (np.maximum(pull / excess - penalty.l1, 0.0) ** 2).sum() / (2 * penalty.l2)
        if penalty.l2
        else bound
    )
