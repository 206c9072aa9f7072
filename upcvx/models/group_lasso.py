"""The multi-task group lasso, solved on a growing set of features until the duality gap closes."""

from dataclasses import replace

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import Array
from upcvx.models.scales import Penalty, Scales, Tasks, minimise

MAX_GROWTHS = 25
ROUNDING = 1e-12  # of the objective at W = 0; a nearly exact fit cannot show a smaller gap


def solve(
    tasks: Tasks,
    penalty: Penalty,
    tol: float,
    coefficients: Array | None = None,
    start: Array | None = None,
) -> tuple[Array, list[float], float]:
    """Minimise the residual norms, or ``coefficients @`` their squares, plus the penalty.

    Returns W (tasks by features), the objective after each growth, and the relative duality gap.
    """
    T, d, l1 = len(tasks.Y), tasks.X.shape[2], penalty.l1
    if l1 == penalty.l2 == 0:
        W = (np.linalg.pinv(tasks.X) @ tasks.Y[:, :, None])[:, :, 0]
        return W, [_primal(tasks, penalty, W, coefficients)], 0.0
    if coefficients is not None:  # a task of no weight has nothing to fit
        tasks = Tasks(tasks.X, tasks.Y * (coefficients[:, None] > 0))
        coefficients = np.where(coefficients > 0, coefficients, 1.0)
    best = np.zeros((T, d))
    if not tasks.Y.any():
        return best, [0.0], 0.0
    rounding = ROUNDING * _primal(tasks, penalty, best, coefficients)
    best = best if start is None else start
    history, bound, inner_tol = [_primal(tasks, penalty, best, coefficients)], 0.0, tol / 10
    eta = np.linalg.norm(best, axis=0) if l1 else np.ones(d)
    sigma = np.sqrt(tasks.squares(best)) if coefficients is None else 0.5 / coefficients
    pull = np.linalg.norm(
        tasks.correlations(tasks.residuals(best) / np.where(sigma > 0, sigma, 1.0)[:, None]), axis=0
    )
    for growth in range(MAX_GROWTHS):
        wanted = np.flatnonzero((eta == 0) & (pull > l1))
        wanted = wanted[np.argsort(-pull[wanted])[: max(16, np.count_nonzero(eta))]]
        stiffness = (tasks.X[:, :, wanted] ** 2).sum(axis=1) / np.maximum(sigma, 1e-2 * sigma.mean())[:, None]
        eta[wanted] = (pull[wanted] - l1) / stiffness.mean(axis=0)
        if growth and not len(wanted):
            inner_tol = max(inner_tol / 10, 1e-13)
        used = np.flatnonzero(eta)  # none ever leaves, or the set could cycle

        small, basis = _restricted(tasks, used)
        free = np.repeat([l1 > 0, coefficients is None], [len(used), T])
        # Scales that had sunk to 0 start again from the interior.
        least = 1e-3 * history[-1] / len(free) / np.repeat([l1 or 1.0, 1.0], [len(used), T])
        values = np.maximum(np.concatenate([eta[used], sigma]), free * least)
        scales, unused = minimise(Scales(small, penalty, values), free, inner_tol)
        eta[used], sigma = scales.eta, scales.values[len(used) :]

        W = np.zeros((T, d))
        W[:, used] = replace(scales, values=np.concatenate([scales.eta * ~unused, sigma])).coefficients()
        theta = scales.theta if basis is None else (basis @ scales.theta[:, :, None])[:, :, 0]
        pull = np.linalg.norm(tasks.correlations(theta), axis=0)
        value, bound = (
            _primal(tasks, penalty, W, coefficients),
            max(bound, _dual(tasks, penalty, theta, pull, coefficients)),
        )
        best = W if value <= history[-1] else best
        history.append(min(value, history[-1]))
        gap = max(1 - bound / history[-1], 0.0)
        if gap <= tol + rounding / history[-1]:
            return best, history, gap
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
