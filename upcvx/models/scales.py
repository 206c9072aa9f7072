"""The multi-task group lasso as a smooth problem in a scale per feature and per task.

Writing ``|v|`` as the minimum over s of ``|v|**2 / (2 s) + s / 2`` gives each feature a scale eta
and each task a scale sigma. W then has a closed form, and what is left is smooth and convex:

    J = sum_t y_t' (sigma_t I + X_t D X_t')^-1 y_t / 2 + sum(sigma) / 2 + l1 sum(eta) / 2,
    D = diag(eta / (l1 + l2 eta)).

Projected Newton steps minimise J. They do not mind badly scaled or dependent features, and a
feature with eta = 0 is exactly unused.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from upcvx.base.inputs import Array

WARM_UP, MAX_STEPS = 4, 60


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

    def hessian(self, damping: float) -> "Arrow":
        l1, l2 = self.penalty.l1, self.penalty.l2
        s = len(self.eta) if l1 else 0  # without l1 the etas are fixed
        slopes = self.tasks.X[:, :, :s] * (self.z * l1 * self.shrink**2)[:, None, :s]
        columns = np.concatenate([slopes, self.theta[:, :, None]], axis=2)
        solved = np.linalg.solve(self.kernel, columns)
        with_sigma = (solved[:, None, :, s] @ columns)[:, 0]
        features = np.tensordot(slopes, solved[:, :, :s], axes=([0, 1], [0, 1]))
        diagonal = (features.diagonal() + (l1 * l2 * self.shrink)[:s] * self.ratios[:s] ** 2) * (1 + damping)
        np.fill_diagonal(features, diagonal)
        return Arrow(features, with_sigma[:, :s], with_sigma[:, s] * (1 + damping))


@dataclass(frozen=True, eq=False)
class Arrow:
    """The Hessian of J. Tasks meet only through the features, so the sigmas' block is diagonal."""

    features: Array
    cross: Array
    tasks: Array

    def direction(self, gradient: Array, moving: Array, room: Array) -> Array:
        """The Newton step, with the scales that it would take below their floor set down on it."""
        etas, sigmas = slice(len(self.features)), slice(-len(self.tasks), None)
        curved = np.zeros_like(moving)
        curved[etas], curved[sigmas] = self.features.diagonal() > 0, self.tasks > 0
        step, moving = np.where(moving & ~curved, -room, 0.0), moving & curved
        while True:
            step[moving] = 0.0
            right = -(gradient[etas] + self.features @ step[etas] + step[sigmas] @ self.cross)
            inverse = np.divide(1, self.tasks, out=np.zeros_like(self.tasks), where=moving[sigmas])
            alone = -inverse * (gradient[sigmas] + self.cross @ step[etas])
            cross = self.cross[:, moving[etas]]
            reduced = self.features[np.ix_(moving[etas], moving[etas])] - cross.T @ (inverse[:, None] * cross)
            step[etas][moving[etas]] = solved = np.linalg.solve(reduced, right[moving[etas]] - alone @ cross)
            step[sigmas] += alone - inverse * (cross @ solved)
            below = moving & (step < -room)
            if not below.any():
                return step
            step[below], moving = -room[below], moving & ~below


def newton(scales: Scales, free: Array, lower: Array, tol: float) -> Scales:
    """Minimise J over the ``free`` scales, which stay at or above ``lower``."""
    for count in range(MAX_STEPS):
        moving = free & ((scales.values > lower) | (scales.ratios > 1))
        unmet = abs(scales.ratios[moving] - 1).max(initial=0.0)
        if unmet <= tol:
            break
        if count < WARM_UP and unmet > 0.1:  # far away, J is nearly linear and Newton overshoots
            scales = replace(scales, values=np.maximum(scales.values + _to_the_norms(scales, moving), lower))
            continue
        gradient, before = scales.costs * (1 - scales.ratios**2), scales.objective(free)
        for step in _steps(scales, gradient, moving, scales.values - lower, 1e-3 * min(unmet, 1.0) + 1e-12):
            trial = replace(scales, values=np.maximum(scales.values + step, lower))
            promised = min(gradient @ (trial.values - scales.values), 0.0)
            if trial.objective(free) <= before + 1e-4 * promised + 1e-12 * before:
                break
        scales = trial
    return scales


def _steps(scales: Scales, gradient: Array, moving: Array, room: Array, damping: float) -> Iterator[Array]:
    """Steps to try, from the boldest to one that never raises J."""
    hessian, ratios = scales.hessian(damping), scales.ratios
    # 1/ratio is nearly linear in its scale, so a step on 1/ratio = 1 goes much further.
    yield hessian.direction(gradient * 2 * ratios**2 / (1 + ratios), moving, room)
    plain = hessian.direction(gradient, moving, room)
    yield from (0.25**count * plain for count in range(12))
    yield _to_the_norms(scales, moving)


def _to_the_norms(scales: Scales, moving: Array) -> Array:
    """The step that sets each scale to the norm it stands for, which never raises J."""
    return np.where(moving, scales.values * (scales.ratios - 1), 0.0)
