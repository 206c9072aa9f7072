"""The data and the regularizer of the multi-task group lasso."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgeqrt

from upcvx.base.inputs import Array

QR_BLOCK = 32  # columns; LAPACK's usual choice


@dataclass(frozen=True, eq=False)
class Tasks:
    """X has shape (tasks or 1, rows, features) and Y (tasks, rows); short tasks have zero rows."""

    X: Array
    Y: Array

    @classmethod
    def of(cls, matrices: list[Array], targets: list[Array]) -> "Tasks":
        """Stack tasks, which may share a matrix. Tall ones shrink, keeping all residual norms."""
        n_features = matrices[0].shape[1]
        per_matrix = len(targets) // len(matrices)
        rows = min(max(map(len, matrices)), n_features + 1)
        X = np.zeros((len(matrices), rows, n_features))
        Y = np.zeros((len(matrices), per_matrix, rows))
        for index, matrix in enumerate(matrices):
            columns = np.column_stack(targets[index * per_matrix : (index + 1) * per_matrix])
            if len(matrix) > rows:
                matrix, columns = _shrunk(matrix, columns)
            X[index, : len(matrix)] = matrix
            Y[index, :, : len(columns)] = columns.T
        return cls(X=X, Y=Y.reshape(-1, rows))

    @staticmethod
    def n_entries(matrices: list[Array], targets: list[Array]) -> int:
        """Those of X, y and W, with each matrix at least as long as it is in the stack."""
        n_features = matrices[0].shape[1]
        lengths = np.array([len(matrix) for matrix in matrices])
        padded = np.maximum(lengths, min(lengths.max(), n_features + 1))
        return int((padded.sum() + len(targets)) * n_features + sum(map(len, targets)))

    @property
    def count(self) -> int:
        return len(self.Y)

    @property
    def n_features(self) -> int:
        return self.X.shape[2]

    @property
    def are_shared(self) -> bool:
        return len(self.X) == 1

    def residuals(self, W: Array) -> Array:
        if self.are_shared:
            return self.Y - W @ self.X[0].T
        return self.Y - each_times(self.X, W)

    def squares(self, W: Array) -> Array:
        """Each task's sum of squared residuals."""
        return (self.residuals(W) ** 2).sum(axis=1)

    def correlations(self, theta: Array) -> Array:
        """Each task's row of ``theta`` times its X."""
        if self.are_shared:
            return theta @ self.X[0]
        return each_times(self.X.mT, theta)


def each_times(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its own vector."""
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _shrunk(matrix: Array, columns: Array) -> tuple[Array, Array]:
    """Both in a basis of the matrix's span. The columns get one more row, for what lies outside it."""
    d = matrix.shape[1]
    both = np.column_stack([matrix, columns])
    factored, _, _ = dgeqrt(min(QR_BLOCK, *both.shape), both)  # on tall matrices, twice as quick as qr
    small = np.triu(factored[: both.shape[1]])
    return small[:d, :d], np.vstack([small[:d, d:], np.linalg.norm(small[d:, d:], axis=0)])


@dataclass(frozen=True)
class Regularizer:
    """``l1`` times the norm of each feature's coefficients, plus a ridge."""

    l1: float
    l2: float

    def __call__(self, W: Array) -> float:
        return float(self.l1 * np.linalg.norm(W, axis=0).sum() + self.l2 / 2 * (W * W).sum())
