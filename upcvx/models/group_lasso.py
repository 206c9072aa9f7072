"""The multi-task group lasso, with each task's loss either its residual norm or a weighted square.

Writing ``|v|`` as the minimum over s of ``|v|**2 / (2 s) + s / 2`` gives each feature a scale eta
and each task a scale sigma. W then has a closed form, and what is left is smooth and convex:

    J = sum_t y_t' (sigma_t I + X_t D X_t')^-1 y_t / 2 + sum(sigma) / 2 + l1 sum(eta) / 2,
    D = diag(eta / (l1 + l2 eta)).

Projected Newton steps minimise J on a growing set of features. They do not mind badly scaled or
dependent features, and a feature with eta = 0 is exactly unused.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upcvx.base.errors import SolveError
from upcvx.base.inputs import Array

MAX_GROWTHS, MAX_STEPS = 60, 60


@dataclass(frozen=True, eq=False)
class Tasks:
    """X has shape (tasks or 1, rows, features) and Y (tasks, rows); short tasks have zero rows."""

    X: Array
    Y: Array

    @classmethod
    def of(cls, matrices: list[Array], targets: list[Array]) -> "Tasks":
        """Stack tasks, which may share a matrix. Tall ones shrink, keeping all residual norms."""
        d, per_matrix = matrices[0].shape[1], len(targets) // len(matrices)
        rows = min(max(map(len, matrices)), d + 1)
        X, Y = np.zeros((len(matrices), rows, d)), np.zeros((len(matrices), per_matrix, rows))
        for t, matrix in enumerate(matrices):
            own = np.array(targets[t * per_matrix : (t + 1) * per_matrix])
            if len(matrix) > rows:
                small = np.asarray(np.linalg.qr(np.column_stack([matrix, own.T]), mode="r"))
                matrix, own = (
                    small[:d, :d],
                    np.vstack([small[:d, d:], np.linalg.norm(small[d:, d:], axis=0)]).T,
                )
            X[t, : len(matrix)], Y[t, :, : own.shape[1]] = matrix, own
        return cls(X, Y.reshape(-1, rows))

    def squares(self, W: Array) -> Array:
        """Each task's sum of squared residuals."""
        return (((self.X @ W[:, :, None])[:, :, 0] - self.Y) ** 2).sum(axis=1)

    def correlations(self, theta: Array) -> Array:
        return (theta[:, None] @ self.X)[:, 0]


@dataclass(frozen=True)
class Penalty:
    l1: float
    l2: float

    def __call__(self, W: Array) -> float:
        return float(self.l1 * np.linalg.norm(W, axis=0).sum() + self.l2 / 2 * (W * W).sum())


@dataclass(frozen=True, eq=False)
class Scales:
    """J and its derivatives at ``values``, which are the etas followed by the sigmas."""

    tasks: Tasks
    penalty: Penalty
    values: Array

    @cached_property
    def eta(self) -> Array:
        return self.values[: self.tasks.X.shape[2]]

    @cached_property
    def shrink(self) -> Array:
        return 1 / (self.penalty.l1 + self.penalty.l2 * self.eta)

    @cached_property
    def kernel(self) -> Array:
        X, sigma = self.tasks.X, self.values[len(self.eta) :]
        return (X * (self.eta * self.shrink)) @ X.transpose(0, 2, 1) + sigma[:, None, None] * np.eye(
            X.shape[1]
        )

    @cached_property
    def theta(self) -> Array:
        """The dual point: each task's residual over its sigma."""
        return np.linalg.solve(self.kernel, self.tasks.Y[:, :, None])[:, :, 0]

    @cached_property
    def z(self) -> Array:
        return self.tasks.correlations(self.theta)

    @cached_property
    def costs(self) -> Array:
        """The slope of J's linear part."""
        return np.repeat([self.penalty.l1 / 2, 0.5], [len(self.eta), len(self.theta)])

    @cached_property
    def ratios(self) -> Array:
        """1 at the optimum where a scale is positive, and at most 1 where it is 0."""
        return np.concatenate(
            [np.linalg.norm(self.z, axis=0) * self.shrink, np.linalg.norm(self.theta, axis=1)]
        )

    def objective(self, free: Array) -> float:
        return float((self.theta * self.tasks.Y).sum() / 2 + self.costs[free] @ self.values[free])

    def hessian(self) -> Array:
        l1, l2, s = self.penalty.l1, self.penalty.l2, len(self.eta)
        slopes = self.tasks.X * (self.z * l1 * self.shrink**2)[:, None]
        columns = np.concatenate([slopes, self.theta[:, :, None]], axis=2)
        solved = np.linalg.solve(self.kernel, columns)
        with_sigma = (solved[:, None, :, s] @ columns)[:, 0]
        features = slopes.reshape(-1, s).T @ solved[:, :, :s].reshape(-1, s) if s else np.zeros((0, 0))
        features[np.diag_indices(s)] += l1 * l2 * self.shrink * self.ratios[:s] ** 2
        return np.block([[features, with_sigma[:, :s].T], [with_sigma[:, :s], np.diag(with_sigma[:, s])]])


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
        scales = _newton(Scales(small, penalty, np.concatenate([eta[used], sigma])), free, lower, tol / 10)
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


def _newton(scales: Scales, free: Array, lower: Array, tol: float) -> Scales:
    for _ in range(MAX_STEPS):
        ratios, values = scales.ratios, scales.values
        moving = free & ((values > lower) | (ratios > 1))
        unmet = abs(ratios[moving] - 1).max(initial=0.0)
        if unmet <= tol:
            break
        gradient, hessian = scales.costs * (1 - ratios**2), scales.hessian()
        hessian[np.diag_indices(len(values))] *= 1 + 1e-3 * min(unmet, 1.0) + 1e-12
        # 1/ratio is nearly linear in its scale, so a step on 1/ratio = 1 goes much further.
        bold = _direction(hessian, gradient * 2 * ratios**2 / (1 + ratios), moving, values - lower)
        before = scales.objective(free)
        for length in (None, *0.25 ** np.arange(12)):
            if length == 1:
                plain = _direction(hessian, gradient, moving, values - lower)
            trial = Scales(
                scales.tasks,
                scales.penalty,
                np.maximum(values + (bold if length is None else length * plain), lower),
            )
            if (
                trial.objective(free)
                <= before + 1e-4 * min(gradient @ (trial.values - values), 0.0) + 1e-12 * before
            ):
                break
        else:  # setting each scale to the norm it stands for never raises J
            trial = Scales(
                scales.tasks, scales.penalty, np.where(free, np.maximum(values * ratios, lower), values)
            )
        scales = trial
    return scales


def _direction(hessian: Array, gradient: Array, moving: Array, room: Array) -> Array:
    """The Newton step, with the scales that it would take below their floor set down on it."""
    step = np.where(moving & (hessian.diagonal() <= 0), -room, 0.0)
    moving = moving & (hessian.diagonal() > 0)
    while moving.any():
        step[moving] = -np.linalg.solve(
            hessian[np.ix_(moving, moving)], (gradient + hessian @ (step * ~moving))[moving]
        )
        below = moving & (step < -room)
        if not below.any():
            break
        step[below], moving = -room[below], moving & ~below
    return step
