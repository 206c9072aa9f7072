"""The products that the solvers need of the rows' matrix A, for each way of storing it.

Long rows are worked through in blocks of items, so that temporaries stay in the processor's cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.batch import CHUNK_ENTRIES, chunks
from upcvx.base.inputs import Array
from upcvx.penalties.separable import ROUNDOFF, only, pairwise_error

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

SHORTEST_BLOCK = 1024  # items; below this BLAS loses speed
PAIRWISE_FROM = 64  # items; a shorter sum is rounded about as often in any order
BY_ROW_UP_TO = 32  # rows; with more, one pass over the items beats a pass for each row
PAIRED_UP_TO = 16  # nonzeros of an item, up to which adding up their pairs beats SciPy's product


@dataclass(frozen=True, eq=False)
class Products:
    """``A @ a``, with bounds on its rounding error and on that of ``A' @ multipliers``."""

    values: Array
    errors: Array
    cost_errors: Array  # with two roundings to spare, for adding these costs to others


class Operator(ABC):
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


class Dense(Operator):
    """An array of (rows, items), or of (rows, items, problems) if it varies by problem."""

    def __init__(self, array: Array) -> None:
        self.array = array
        rows, items = array.shape[:2]
        self.block = min(max(CHUNK_ENTRIES // (rows + 1), SHORTEST_BLOCK), items)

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
            rows = np.atleast_3d(block)
            if centre is not None:
                rows = np.subtract(rows, centre[:, None], out=factor[1:])
            np.multiply(rows, roots, out=factor[1:])
            gram += _squared(factor)
        return gram

    def products(self, weights: Array, multipliers: Array) -> Products:
        prices = abs(multipliers)
        is_long = self.array.ndim == 2 and len(weights) > max(PAIRWISE_FROM, weights.shape[1])
        values = []
        sizes = np.zeros_like(multipliers)
        cost_sizes = np.empty(weights.shape)
        for span, block in self._blocks():
            if is_long:
                terms = np.multiply(block[:, None], weights[span].T, order="C")
                values.append(terms.sum(axis=2))
            else:
                values.append(_times(block, weights[span]))
            magnitudes = abs(block)
            sizes += _times(magnitudes, weights[span])
            cost_sizes[span] = _times(magnitudes.swapaxes(0, 1), prices)
        error = pairwise_error(self.block) if is_long else self.block * ROUNDOFF
        return Products(
            values=values[0] if len(values) == 1 else np.stack(values, axis=-1).sum(axis=-1),
            errors=(error + pairwise_error(len(values))) * sizes,
            cost_errors=((prices > 0).sum(axis=0) + 2) * ROUNDOFF * cost_sizes,
        )

    def columns(self, items: Array) -> Array:
        return self.array.take(items, axis=1)

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        for start in range(0, self.array.shape[1], self.block):
            span = slice(start, start + self.block)
            yield span, self.array[:, span]


class Sparse(Operator):
    """A SciPy CSR array."""

    def __init__(self, array: "csr_array") -> None:
        self.array = array

    def times(self, weights: Array) -> Array:
        return self._for_products @ weights

    def costs(self, multipliers: Array) -> Array:
        return self._for_products.T @ multipliers

    def gram(self, scales: Array, centre: Array | None) -> Array:
        size = self.array.shape[0] + 1
        gram = np.empty((size, size, scales.shape[1]))
        gram[0, 0] = scales.sum(axis=0)
        gram[0, 1:] = gram[1:, 0] = self.times(scales)
        for problem, own_scales in enumerate(scales.T):
            if self._width <= PAIRED_UP_TO:
                gram[1:, 1:, problem] = self._gram_by_pairs(own_scales)
            else:
                gram[1:, 1:, problem] = (self.array.multiply(own_scales).tocsr() @ self._by_item.T).toarray()
        return gram

    def products(self, weights: Array, multipliers: Array) -> Products:
        array = self.array
        values = np.zeros_like(multipliers)
        sizes = np.zeros_like(multipliers)
        filled = np.flatnonzero(np.diff(array.indptr))
        for span in chunks(len(filled), array.nnz // (len(filled) + 1) + 1):
            rows = filled[span]
            entries = slice(array.indptr[rows[0]], array.indptr[rows[-1] + 1])
            starts = array.indptr[rows] - entries.start
            terms = weights.T.take(array.indices[entries], axis=1)
            terms *= array.data[entries]
            values[rows] = np.add.reduceat(terms, starts, axis=1).T  # pairwise in each row
            sizes[rows] = np.add.reduceat(abs(terms), starts, axis=1).T
        magnitudes = self._for_products if array.data.min(initial=0.0) >= 0 else abs(self._for_products)
        return Products(
            values=values,
            errors=(pairwise_error(len(weights)) + 2 * ROUNDOFF) * sizes,
            cost_errors=magnitudes.T @ ((self._width + 2) * ROUNDOFF * abs(multipliers)),
        )

    def columns(self, items: Array) -> "csr_array":
        return self._by_item[:, items].tocsr()

    @property
    def _for_products(self) -> "csr_array | csc_array":
        return self.array if self.array.shape[0] <= BY_ROW_UP_TO else self._by_item

    @cached_property
    def _by_item(self) -> "csc_array":
        by_item = self.array.tocsc()
        by_item.sum_duplicates()
        return by_item

    @cached_property
    def _width(self) -> int:
        """The most nonzeros that an item has."""
        return int(np.diff(self._by_item.indptr).max())

    def _gram_by_pairs(self, scales: Array) -> Array:
        """Add up the product of each item's first and second nonzero, then first and third, and so on."""
        size, items = self.array.shape
        upper = np.zeros(size * size)
        for span in chunks(items, self._width):
            rows, entries = self._padded(span)
            scaled = entries * scales[span]
            for first in range(self._width):
                cells = rows[first] * size + rows[first:]
                np.add.at(upper, cells.ravel(), (scaled[first] * entries[first:]).ravel())
        triangle = upper.reshape(size, size)
        gram = triangle + triangle.T
        np.fill_diagonal(gram, triangle.diagonal())
        return gram

    def _padded(self, span: slice) -> tuple[Array, Array]:
        """The rows and the values of the nonzeros of some items, as (width, items), filled up with 0."""
        by_item = self._by_item
        starts = by_item.indptr[:-1][span]
        places = starts + np.arange(self._width)[:, None]
        rows = by_item.indices.take(places, mode="clip").astype(np.intp)
        return rows, only(by_item.data.take(places, mode="clip"), places < by_item.indptr[1:][span])


class WithOnes(Operator):
    """A row of ones above another matrix, which is not copied."""

    def __init__(self, below: Operator) -> None:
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
    return array * vectors if array.shape[1] == 1 else array @ vectors  # matmul has no quick loop for this


def _squared(factor: Array) -> Array:
    """``factor @ factor'`` for each problem. BLAS takes a call for each, which tiny ones do not repay."""
    if factor.shape[2] > factor.shape[1]:
        return np.einsum("jnb,knb->jkb", factor, factor)
    stack = np.ascontiguousarray(factor.transpose(2, 0, 1))
    return (stack @ stack.transpose(0, 2, 1)).transpose(1, 2, 0)
