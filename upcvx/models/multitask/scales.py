"""The multi-task group lasso as a smooth problem in a scale per feature and per task.

Writing ``|v|`` as the minimum over s of ``|v|**2 / (2 s) + s / 2`` gives each feature a scale eta
and each task a scale sigma. W then has a closed form, and what is left is smooth and convex:

    J = sum_t y_t' (sigma_t I + X_t D X_t')^-1 y_t / 2 + sum(sigma) / 2 + l1 sum(eta) / 2,
    D = diag(eta / (l1 + l2 eta)).

Newton steps minimise J. They do not mind badly scaled or dependent features, and a
feature with eta = 0 is exactly unused.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upcvx.base.inputs import Array
from upcvx.models.multitask.kernels import OwnKernels, SharedKernels
from upcvx.models.multitask.tasks import Regularizer, Tasks

RIDGE = 1e-13  # of the Hessian's diagonal; it copes with features that are copies of each other


@dataclass(frozen=True, eq=False)
class Scales:
    """J and its derivatives at ``values``, which are the etas followed by the sigmas."""

    tasks: Tasks
    regularizer: Regularizer
    values: Array

    @property
    def eta(self) -> Array:
        return self.values[: self.tasks.n_features]

    @property
    def sigma(self) -> Array:
        return self.values[self.tasks.n_features :]

    @cached_property
    def shrink(self) -> Array:
        """D over eta."""
        return 1 / (self.regularizer.l1 + self.regularizer.l2 * self.eta)

    @cached_property
    def kernels(self) -> OwnKernels | SharedKernels:
        kind = SharedKernels if self.tasks.are_shared else OwnKernels
        return kind(self.tasks.X, self.eta * self.shrink, self.sigma)

    @cached_property
    def theta(self) -> Array:
        """The dual point: each task's residual over its sigma."""
        return self.kernels.solve(self.tasks.Y)

    @cached_property
    def correlations(self) -> Array:
        return self.tasks.correlations(self.theta)

    @cached_property
    def W(self) -> Array:
        return self.kernels.ridge(self.tasks.Y) * np.sqrt(self.eta * self.shrink) + 0.0  # not -0.0

    @cached_property
    def costs(self) -> Array:
        """The slope of J's linear part."""
        return np.repeat([self.regularizer.l1 / 2, 0.5], [self.tasks.n_features, self.tasks.count])

    @cached_property
    def ratios(self) -> Array:
        """1 at the optimum where a scale is positive, and at most 1 where it is 0."""
        of_features = np.linalg.norm(self.correlations, axis=0) * self.shrink
        return np.concatenate([of_features, np.linalg.norm(self.theta, axis=1)])

    def objective(self, free: Array) -> float:
        return float((self.theta * self.tasks.Y).sum() / 2 + self.costs[free] @ self.values[free])

    def newton_step(self, right: Array, added: Array, free: Array) -> Array:
        """Solve ``(Hessian + diag(added)) @ step = right`` in the free scales.

        Tasks meet only through the features, so the sigmas' block is diagonal and is eliminated.
        """
        l1 = self.regularizer.l1
        n_etas = self.tasks.n_features if l1 else 0  # without l1 the etas are fixed
        etas = slice(n_etas)
        sigmas = slice(self.tasks.n_features, None)
        # The Hessian is a Gram matrix under the inverse kernels, plus the curvature of D in eta.
        slopes = self.correlations * l1 * self.shrink**2
        eta_block, cross, sigma_block = self.kernels.gram(slopes[:, etas], self.theta)
        curvature = l1 * self.regularizer.l2 * self.shrink[etas] * self.ratios[etas] ** 2
        diagonal = (eta_block.diagonal() + curvature + added[etas]) * (1 + RIDGE)
        np.fill_diagonal(eta_block, diagonal)
        sigma_block += added[sigmas]
        inverse = np.divide(1.0, sigma_block, out=np.zeros_like(sigma_block), where=free[sigmas])

        reduced = eta_block - cross.T @ (inverse[:, None] * cross)
        step = np.zeros_like(right)
        step[etas] = np.linalg.solve(reduced, right[etas] - (inverse * right[sigmas]) @ cross)
        step[sigmas] = inverse * (right[sigmas] - cross @ step[etas])
        return step
