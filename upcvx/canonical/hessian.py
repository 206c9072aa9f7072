"""Second derivatives, kept in the pieces that make them cheap to factorise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from upcvx.base.inputs import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = Union[Array, "csr_array"]

DENSE_UP_TO = 200_000  # entries, for which SciPy's sparse calls cost more than the zeros do


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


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


def gram(matrix: Matrix, weights: Array) -> Array:
    """``matrix.T @ diag(weights) @ matrix``."""
    return dense(matrix.T @ (matrix * weights[:, None]))


def row_sizes(matrix: Matrix) -> Array:
    """The largest magnitude in each row."""
    if isinstance(matrix, np.ndarray):
        return abs(matrix).max(axis=1, initial=0.0)
    return abs(matrix).max(axis=1).toarray().ravel() if matrix.shape[1] else np.zeros(matrix.shape[0])


@dataclass(frozen=True, eq=False)
class Hessian:
    """``diag(diagonal)``, plus ``M.T @ diag(w) @ M`` for each factor, plus ``s * Q`` for each block.

    A piece that is too narrow covers the leading variables.
    """

    diagonal: Array | None = None
    factors: tuple[tuple[Matrix, Array], ...] = ()
    blocks: tuple[tuple[Matrix, float], ...] = ()

    @classmethod
    def sum(cls, hessians: Sequence[tuple["Hessian", float]], width: int) -> "Hessian":
        """The sum of ``hessians``, each times its number."""
        diagonal = np.zeros(width)
        factors: list[tuple[Matrix, Array]] = []
        blocks: list[tuple[Matrix, float]] = []
        for hessian, times in hessians:
            if times == 0:
                continue
            if hessian.diagonal is not None:
                diagonal[: len(hessian.diagonal)] += times * hessian.diagonal
            factors += [(matrix, times * weights) for matrix, weights in hessian.factors]
            blocks += [(matrix, times * scale) for matrix, scale in hessian.blocks]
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
        total = np.zeros(len(self.diagonal))
        for matrix, weights in self.factors:
            total[: matrix.shape[1]] += weights @ (matrix * matrix)
        for matrix, scale in self.blocks:
            total[: matrix.shape[1]] += scale * matrix.diagonal()
        return total

    def to_dense(self) -> Array:
        assert self.diagonal is not None
        whole = np.diag(self.diagonal)
        for matrix, weights in self.factors:
            whole[: matrix.shape[1], : matrix.shape[1]] += gram(matrix, weights)
        for matrix, scale in self.blocks:
            whole[: matrix.shape[1], : matrix.shape[1]] += scale * dense(matrix)
        return whole
