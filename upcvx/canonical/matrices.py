"""The products that the solvers need of the rows' matrix A, for each way of storing it.

Long rows are worked through in blocks of items. Temporaries then stay in the processor's cache, and
a sum is rounded far fewer times than it has terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.batch import CHUNK_ENTRIES
from upcvx.base.inputs import Array
from upcvx.penalties.separable import PerProblem

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

SHORTEST_BLOCK = 1024  # items; below this BLAS loses speed
LONGEST_BLOCK = 8192  # items; above this the bound on the rounding of a sum grows for no gain in speed
SPARSE_BLOCK = 32_768  # items; each call of SciPy's costs tens of microseconds


@dataclass(frozen=True, eq=False)
class Products:
    """``A @ a``, with what bounds its rounding error and that of ``A' @ multipliers``."""

    values: Array  # A @ a
    sizes: Array  # |A| @ a
    roundings: PerProblem  # the most that any term of a row's value goes through
    cost_sizes: Array  # |A'| @ |multipliers|
    cost_roundings: PerProblem


class Matrix(ABC):
    """A (rows, items) matrix, which acts on each problem of a batch."""

    @abstractmethod
    def times(self, weights: Array) -> Array: ...

    @abstractmethod
    def costs(self, multipliers: Array) -> Array:
        """``A' @ multipliers``, as a new array."""

    @abstractmethod
    def gram(self, scales: Array, centre: Array | None) -> Array:
        """``B @ diag(scales) @ B'``, where B is a row of ones above ``A - centre``."""

    def centre(self, pivot: Array) -> Array | None:
        """Each problem's column ``pivot``, if `gram` can subtract it at no cost."""
        return None


class Dense(Matrix):
    """An array of (rows, items), or of (rows, items, problems) if it varies by problem."""

    def __init__(self, array: Array) -> None:
        self.array = array
        rows, items = array.shape[:2]
        self.block = min(max(CHUNK_ENTRIES // max(rows, 1), SHORTEST_BLOCK), LONGEST_BLOCK, items)

    def times(self, weights: Array) -> Array:
        return _times(self.array, weights)

    def costs(self, multipliers: Array) -> Array:
        return _times(self.array.swapaxes(0, 1), multipliers)

    def centre(self, pivot: Array) -> Array:
        if self.array.ndim == 2:
            return self.array.take(pivot, axis=1)
        return self.array[:, pivot, np.arange(len(pivot))]

    def gram(self, scales: Array, centre: Array | None) -> Array:
        size = len(self.array) + 1
        gram = np.zeros((size, size, scales.shape[1]))
        for span, block in self._blocks():
            roots = np.sqrt(scales[span])
            factor = np.empty((size, *roots.shape))
            factor[0] = roots
            np.subtract(np.atleast_3d(block), 0.0 if centre is None else centre[:, None], out=factor[1:])
            factor[1:] *= roots
            gram += _squared(factor)
        return gram

    def products(self, weights: Array, multipliers: Array) -> Products:
        values = np.zeros_like(multipliers)
        sizes = np.zeros_like(multipliers)
        cost_sizes = np.empty(weights.shape)
        prices = abs(multipliers)
        for span, block in self._blocks():
            magnitudes = abs(block)
            values += _times(block, weights[span])
            sizes += _times(magnitudes, weights[span])
            cost_sizes[span] = _times(magnitudes.swapaxes(0, 1), prices)
        return Products(
            values=values,
            sizes=sizes,
            roundings=self.block + len(weights) // self.block,
            cost_sizes=cost_sizes,
            cost_roundings=(prices > 0).sum(axis=0),
        )

    def columns(self, items: Array) -> Array:
        return self.array.take(items, axis=1)

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        for start in range(0, self.array.shape[1], self.block):
            span = slice(start, start + self.block)
            yield span, self.array[:, span]


class Sparse(Matrix):
    """A SciPy array, kept item by item, so that each product passes over the weights once."""

    def __init__(self, array: "csr_array") -> None:
        self.array = array.tocsc()

    def times(self, weights: Array) -> Array:
        return sum((block @ weights[span] for span, block in self._blocks), start=np.zeros(1))

    def costs(self, multipliers: Array) -> Array:
        return self.array.T @ multipliers

    def gram(self, scales: Array, centre: Array | None) -> Array:
        size = self.array.shape[0] + 1
        gram = np.zeros((size, size, scales.shape[1]))
        gram[0, 0] = scales.sum(axis=0)
        gram[0, 1:] = gram[1:, 0] = self.times(scales)
        for problem, own_scales in enumerate(scales.T):
            for span, block in self._blocks:
                scaled = block.tocsr()
                scaled.data *= own_scales[span].take(scaled.indices)
                part = (scaled @ block.T).tocoo()
                gram[part.row + 1, part.col + 1, problem] += part.data
        return gram

    def products(self, weights: Array, multipliers: Array) -> Products:
        sizes = np.zeros_like(multipliers)
        cost_sizes = np.empty(weights.shape)
        longest = np.zeros(len(multipliers), dtype=int)
        for span, block in self._blocks:
            magnitudes = abs(block)
            sizes += magnitudes @ weights[span]
            cost_sizes[span] = magnitudes.T @ abs(multipliers)
            longest = np.maximum(longest, np.bincount(block.indices, minlength=len(longest)))
        return Products(
            values=self.times(weights),
            sizes=sizes,
            roundings=longest[:, None] + len(self._blocks),
            cost_sizes=cost_sizes,
            cost_roundings=np.diff(self.array.indptr).max(),
        )

    def columns(self, items: Array) -> "csr_array":
        return self.array[:, items].tocsr()

    @cached_property
    def _blocks(self) -> list[tuple[slice, "csc_array"]]:
        """Views of the one array, which take no memory of their own."""
        rows, items = self.array.shape
        blocks = []
        for start in range(0, items, SPARSE_BLOCK):
            pointers = self.array.indptr[start : start + SPARSE_BLOCK + 1]
            entries = slice(pointers[0], pointers[-1])
            # SciPy's constructor would copy a view of a much larger array.
            block = type(self.array)((rows, len(pointers) - 1))
            block.data = self.array.data[entries]
            block.indices = self.array.indices[entries]
            block.indptr = pointers - pointers[0]
            blocks.append((slice(start, start + SPARSE_BLOCK), block))
        return blocks


class WithOnes(Matrix):
    """A row of ones above another matrix, which is not copied."""

    def __init__(self, below: Matrix) -> None:
        self.below = below

    def times(self, weights: Array) -> Array:
        return np.vstack([weights.sum(axis=0), self.below.times(weights)])

    def costs(self, multipliers: Array) -> Array:
        costs = self.below.costs(multipliers[1:])
        costs += multipliers[0]
        return costs

    def gram(self, scales: Array, centre: Array | None) -> Array:
        gram = self.below.gram(scales, None)
        ones_twice = [0, *range(len(gram))]
        return gram[ones_twice][:, ones_twice]


def _times(array: Array, vectors: Array) -> Array:
    if array.ndim == 3:
        return np.einsum("ijb,jb->ib", array, vectors)
    return np.dot(array, vectors) if array.flags.forc else array @ vectors  # matmul is slow on one row


def _squared(factor: Array) -> Array:
    """``factor @ factor'`` for each problem. BLAS takes a call for each, which tiny ones do not repay."""
    if factor.shape[2] > factor.shape[1]:
        return np.einsum("jnb,knb->jkb", factor, factor)
    stack = np.ascontiguousarray(factor.transpose(2, 0, 1))
    return (stack @ stack.transpose(0, 2, 1)).transpose(1, 2, 0)
