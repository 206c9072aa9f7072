"""Second derivatives, kept in the pieces that make them cheap to factorise.

In a stack of problems, each vector has a further last axis, and so does a Jacobian. Only a square
matrix that is to be factorised has the problems first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = Union[Array, "csr_array"]

Numbers: TypeAlias = Array | float  # one for each entry or problem, or one for all

DENSE_UP_TO = 200_000  # entries, for which SciPy's sparse calls cost more than the zeros do


def nonzeros(matrix: Matrix) -> int:
    """The entries that a product with ``matrix`` touches."""
    return matrix.size if isinstance(matrix, np.ndarray) else matrix.nnz


def stacked(blocks: Sequence[Matrix], width: int) -> Matrix:
    """``blocks`` under each other, each padded on the right to ``width``; sparse only where that pays."""
    height = sum(block.shape[0] for block in blocks)
    if height * width <= max(DENSE_UP_TO, 4 * sum(map(nonzeros, blocks))):
        whole = np.zeros((height, width))
        top = 0
        for block in blocks:
            whole[top : top + block.shape[0], : block.shape[1]] = dense(block)
            top += block.shape[0]
        return whole
    import scipy.sparse as sp

    pieces = [sp.csr_array(block) for block in blocks]
    padded = [sp.csr_array((p.data, p.indices, p.indptr), shape=(p.shape[0], width)) for p in pieces]
    return sp.vstack(padded, format="csr")


def columns(matrix: Matrix, kept: Array) -> Matrix:
    """The columns at the ascending positions ``kept``, as far as ``matrix`` has them."""
    width = matrix.shape[1]
    kept = kept[: np.searchsorted(kept, width)]
    if len(kept) == width:
        return matrix
    return matrix.take(kept, axis=1) if isinstance(matrix, np.ndarray) else matrix[:, kept]


def times(matrix: Matrix, vector: Array) -> Array:
    """``matrix @ vector``, for each problem."""
    return matrix @ vector if matrix.ndim == 2 else np.einsum("ijk,jk->ik", matrix, vector)


def combined(vector: Array, matrix: Matrix) -> Array:
    """``vector @ matrix``, for each problem."""
    return vector @ matrix if matrix.ndim == 2 else np.einsum("ik,ijk->jk", vector, matrix)


def dot(left: Array, right: Array) -> Array:
    """``left @ right``, for each problem."""
    return left.dot(right) if left.ndim == 1 else np.vecdot(left, right, axis=0)  # type: ignore[call-overload]


def gram(matrix: Matrix, weights: Array) -> Array:
    """``matrix.T @ diag(weights) @ matrix``, for each problem."""
    if matrix.ndim == 3:
        return matrix.T @ (matrix * weights[:, None]).transpose(2, 0, 1)
    return dense(matrix.T @ (matrix * weights.T[..., None]))


def diagonal_of(squares: Array) -> Array:
    """A view of the diagonals, which can be written to."""
    return np.einsum("...ii->i...", squares)


def row_sizes(matrix: Matrix) -> Array:
    """The largest magnitude in each row."""
    if isinstance(matrix, np.ndarray):
        return abs(matrix).max(axis=1, initial=0.0)
    return abs(matrix).max(axis=1).toarray().ravel() if matrix.shape[1] else np.zeros(matrix.shape[0])


@dataclass(eq=False, slots=True)
class Hessian:
    """``diag(diagonal)``, plus ``M.T @ diag(w) @ M`` for each factor, plus ``s * Q`` for each block.

    A piece that is too narrow covers the leading variables.
    """

    diagonal: Array | None = None
    factors: tuple[tuple[Matrix, Array], ...] = ()
    blocks: tuple[tuple[Matrix, Numbers], ...] = ()

    @classmethod
    def sum(cls, hessians: Sequence[tuple["Hessian", Numbers]], shape: tuple[int, ...]) -> "Hessian":
        """The sum of ``hessians``, each times its price, for variables of this ``shape``."""
        diagonal = np.zeros(shape)
        factors: list[tuple[Matrix, Array]] = []
        blocks: list[tuple[Matrix, Numbers]] = []
        for hessian, price in hessians:
            if isinstance(price, float) and price == 0:
                continue
            if hessian.diagonal is not None:
                diagonal[: len(hessian.diagonal)] += price * hessian.diagonal
            for matrix, weights in hessian.factors:
                factors.append((matrix, price * weights))
            for matrix, scale in hessian.blocks:
                blocks.append((matrix, price * scale))
        return cls(diagonal, tuple(factors), tuple(blocks))

    def among(self, kept: Array) -> "Hessian":
        """The rows and columns at the ascending positions ``kept``."""
        assert self.diagonal is not None
        return Hessian(
            diagonal=self.diagonal[kept],
            factors=tuple((columns(matrix, kept), weights) for matrix, weights in self.factors),
            blocks=tuple((columns(columns(matrix, kept).T, kept), scale) for matrix, scale in self.blocks),
        )

    def coupled_diagonal(self) -> Array:
        """The diagonal of the factors and blocks alone."""
        assert self.diagonal is not None
        total = np.zeros(self.diagonal.shape)
        for matrix, weights in self.factors:
            total[: matrix.shape[1]] += (matrix * matrix).T @ weights
        for matrix, scale in self.blocks:
            total.T[..., : matrix.shape[1]] += np.multiply.outer(scale, matrix.diagonal())
        return total

    def to_dense(self, order: int | None = None) -> Array:
        """As a matrix; or as the leading block of a matrix of this ``order``, with zeros around it."""
        assert self.diagonal is not None
        width, *problems = self.diagonal.shape
        whole = np.zeros((*problems, order or width, order or width))
        diagonal_of(whole)[:width] = self.diagonal
        for matrix, weights in self.factors:
            whole[..., : matrix.shape[1], : matrix.shape[1]] += gram(matrix, weights)
        for matrix, scale in self.blocks:
            whole[..., : matrix.shape[1], : matrix.shape[1]] += np.multiply.outer(scale, dense(matrix))
        return whole
