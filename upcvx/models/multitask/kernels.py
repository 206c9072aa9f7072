"""The inverse of each task's kernel ``K_t = sigma_t I + X_t D X_t'``, held as a square root.

The roots come from X and never from the kernel itself, so they stay accurate as sigma nears 0.
"""

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.inputs import Array
from upcvx.models.multitask.tasks import each_times

BLOCK_ENTRIES = 1_000_000


class OwnKernels:
    """For tasks with a matrix each: a QR factorisation for each."""

    def __init__(self, X: Array, D: Array, sigma: Array) -> None:
        noise = np.sqrt(sigma)[:, None, None] * np.eye(X.shape[1])
        self.X = X
        self.stacked = np.concatenate([(X * np.sqrt(D)).mT, noise], axis=1)
        self.roots = np.linalg.inv(np.linalg.qr(self.stacked, mode="r")).mT

    def solve(self, vectors: Array) -> Array:
        """Each task's inverse kernel times its vector."""
        return each_times(self.roots.mT, each_times(self.roots, vectors))

    def ridge(self, vectors: Array) -> Array:
        """``sqrt(D) X_t'`` times `solve`, without the large part that X_t' would have to cancel."""
        bases = np.linalg.qr(self.stacked).Q[:, : self.X.shape[2]]
        return each_times(bases, each_times(self.roots, vectors))

    def gram(self, factors: Array, vectors: Array) -> tuple[Array, Array, Array]:
        """The products, under each inverse kernel, of the columns ``X_t * factors_t`` and of ``vectors_t``.

        Returns those among the columns summed over the tasks, and each task's other two kinds.
        The columns are the first ones, as many as have factors.
        """
        columns = self.roots @ (self.X[:, :, : factors.shape[1]] * factors[:, None, :])
        rooted = each_times(self.roots, vectors)
        stacked = columns.reshape(rooted.size, factors.shape[1])
        return stacked.T @ stacked, each_times(columns.mT, rooted), (rooted**2).sum(axis=1)


class SharedKernels:
    """For tasks that share a matrix. Their kernels differ by sigma alone, so one SVD serves them all."""

    def __init__(self, X: Array, D: Array, sigma: Array) -> None:
        self.X = X[0]
        rows, n_features = self.X.shape
        self.axes, singular_values, right = np.linalg.svd(
            self.X * np.sqrt(D), full_matrices=rows > n_features
        )
        self.rotated_rows = singular_values[:, None] * right
        squares = np.pad(singular_values**2, (0, rows - len(singular_values)))
        self.gains = 1 / np.sqrt(sigma[:, None] + squares)

    def solve(self, vectors: Array) -> Array:
        return (vectors @ self.axes * self.gains**2) @ self.axes.T

    def ridge(self, vectors: Array) -> Array:
        return (vectors @ self.axes * self.gains**2)[:, : len(self.rotated_rows)] @ self.rotated_rows

    def gram(self, factors: Array, vectors: Array) -> tuple[Array, Array, Array]:
        rotated = self.axes.T @ self.X[:, : factors.shape[1]]
        rooted = vectors @ self.axes * self.gains
        among_columns = np.zeros((rotated.shape[1],) * 2)
        for tasks in chunks(len(vectors), max(1, rotated.size), BLOCK_ENTRIES):
            columns = np.vstack(self.gains[tasks, :, None] * rotated * factors[tasks, None, :])
            among_columns += columns.T @ columns
        return among_columns, (rooted * self.gains) @ rotated * factors, (rooted**2).sum(axis=1)
