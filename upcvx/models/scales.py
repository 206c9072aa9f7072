"""The multi-task group lasso as a smooth problem in a scale per feature and per task.

Writing ``|v|`` as the minimum over s of ``|v|**2 / (2 s) + s / 2`` gives each feature a scale eta
and each task a scale sigma. W then has a closed form, and what is left is smooth and convex:

    J = sum_t y_t' (sigma_t I + X_t D X_t')^-1 y_t / 2 + sum(sigma) / 2 + l1 sum(eta) / 2,
    D = diag(eta / (l1 + l2 eta)).

Newton steps minimise J. They do not mind badly scaled or dependent features, and a
feature with eta = 0 is exactly unused.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from upcvx.base.inputs import Array

WARM_UP, MAX_STEPS = 4, 80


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

    def residuals(self, W: Array) -> Array:
        return self.Y - (self.X @ W[:, :, None])[:, :, 0]

    def squares(self, W: Array) -> Array:
        """Each task's sum of squared residuals."""
        return (self.residuals(W) ** 2).sum(axis=1)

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
    def whiten(self) -> Array:
        """A root of each task's inverse kernel. Taken by QR, it stays accurate as sigma nears 0."""
        X, sigma = self.tasks.X, self.values[len(self.eta) :]
        features = (X * np.sqrt(self.eta * self.shrink)).transpose(0, 2, 1)
        features = np.broadcast_to(features, (len(sigma), *features.shape[1:]))
        stacked = np.concatenate([features, np.sqrt(sigma)[:, None, None] * np.eye(X.shape[1])], axis=1)
        return np.linalg.inv(np.linalg.qr(stacked, mode="r")).transpose(0, 2, 1)

    @cached_property
    def theta(self) -> Array:
        """The dual point: each task's residual over its sigma."""
        return (self.whiten.transpose(0, 2, 1) @ (self.whiten @ self.tasks.Y[:, :, None]))[:, :, 0]

    @cached_property
    def z(self) -> Array:
        return self.tasks.correlations(self.theta)

    def coefficients(self) -> Array:
        return self.z * self.eta * self.shrink + 0.0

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

    def newton_step(self, right: Array, added: Array, free: Array) -> Array:
        """Solve ``(Hessian + diag(added)) @ step = right`` in the free scales.

        Tasks meet only through the features, so the sigmas' block is diagonal and is eliminated.
        """
        l1, l2 = self.penalty.l1, self.penalty.l2
        s = len(self.eta) if l1 else 0  # without l1 the etas are fixed
        slopes = self.tasks.X[:, :, :s] * (self.z * l1 * self.shrink**2)[:, None, :s]
        columns = self.whiten @ np.concatenate([slopes, self.theta[:, :, None]], axis=2)
        with_sigma = (columns[:, None, :, s] @ columns)[:, 0]
        features = np.tensordot(columns[:, :, :s], columns[:, :, :s], axes=([0, 1], [0, 1]))
        features[np.diag_indices(s)] += (l1 * l2 * self.shrink * self.ratios[: len(self.eta)] ** 2)[
            :s
        ] + added[:s]
        features[np.diag_indices(s)] *= 1 + 1e-13
        sigmas, cross = slice(len(self.eta), None), with_sigma[:, :s]
        inverse = free[sigmas] / (with_sigma[:, s] + added[sigmas] + ~free[sigmas])
        step = np.zeros_like(right)
        step[:s] = np.linalg.solve(
            features - cross.T @ (inverse[:, None] * cross), right[:s] - (inverse * right[sigmas]) @ cross
        )
        step[sigmas] = inverse * (right[sigmas] - cross @ step[:s])
        return step


def minimise(scales: Scales, free: Array, tol: float) -> tuple[Scales, Array]:
    """Minimise J over the ``free`` scales by a primal-dual interior-point method.

    It also says which features are unused, that is, on their way to eta = 0.
    """
    for _ in range(WARM_UP):  # setting each scale to the norm it stands for never raises J
        scales = replace(scales, values=scales.values * np.where(free, np.maximum(scales.ratios, 0.1), 1.0))
    count = max(1, int(free.sum()))
    slacks = free * 0.01 * scales.objective(free) / count / scales.values
    for _ in range(MAX_STEPS):
        values, size = scales.values, scales.objective(free)
        gradient = free * scales.costs * (1 - scales.ratios**2)
        gap = float(values @ slacks) / size
        error = max(gap, float(abs((gradient - slacks)[free] / scales.costs[free]).max(initial=0.0)))
        if error <= tol:
            break
        barrier = size / count * max(gap * min(0.2, error), tol / 10)
        descent = free * barrier / values - gradient
        step = scales.newton_step(descent, slacks / values, free)
        slack_step = free * barrier / values - slacks - slacks / values * step
        length = _inside(values, step)
        for _ in range(20):
            scales = replace(scales, values=values + length * step)
            rise = scales.objective(free) - size - barrier * np.log(scales.values / values).sum()
            if rise <= 1e-11 * size - 1e-4 * length * (descent @ step):
                break
            length /= 3
        slacks = slacks + _inside(slacks, slack_step) * slack_step
    unused = scales.values * scales.costs**2 < slacks * scales.objective(free)
    return scales, unused[: len(scales.eta)]


def _inside(values: Array, step: Array) -> float:
    """The longest step, up to 1, that keeps the values safely positive."""
    falling = step < 0
    return float(min(1.0, 0.9995 * (values[falling] / -step[falling]).min(initial=np.inf)))
