"""Linear limits on the weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.domain import some_of
from upcvx.canonical.operators import Dense, Sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SPARSE_FROM = 100_000  # entries; a smaller matrix is quicker as an array
SPARSE_UP_TO = 0.25  # of the entries nonzero; a fuller matrix is quicker as an array, and little larger


@dataclass(frozen=True, eq=False)
class Rows:
    """``matrix @ a <= limits``, with equality where ``equal``. Entries have size at most 1.

    ``matrix`` is (rows, items), as an array or a SciPy CSR array, or else a dense
    (rows, items, problems) if it varies by problem.
    """

    matrix: "Array | csr_array"
    equal: Array  # (rows,)
    limits: Array  # (rows, problems)

    def __len__(self) -> int:
        return len(self.equal)

    @cached_property
    def operator(self) -> Dense | Sparse:
        """The matrix, stored in the way that makes its products quickest."""
        if isinstance(self.matrix, np.ndarray):
            return Dense(self.matrix)
        entries = math.prod(self.matrix.shape)
        if entries < SPARSE_FROM or self.matrix.nnz >= SPARSE_UP_TO * entries:
            return Dense(self.matrix.toarray())
        return Sparse(self.matrix)

    def as_array(self) -> Array:
        """The (rows, items) matrix of a single problem."""
        if not isinstance(self.matrix, np.ndarray):
            return self.matrix.toarray()
        return self.matrix[..., 0] if self.matrix.ndim == 3 else self.matrix

    def nonzeros(self) -> tuple[Array, Array, Array]:
        """The row, the item and the value of each entry of a single problem, row by row."""
        if isinstance(self.matrix, np.ndarray):
            array = self.as_array()
            rows, items = np.nonzero(array)
            return rows, items, array[rows, items]
        entries = self.matrix.tocoo()
        entries.eliminate_zeros()
        return entries.row, entries.col, entries.data

    def magnitudes(self) -> Self:
        return replace(self, matrix=abs(self.matrix))

    def times(self, weights: Array) -> Array:
        return self.operator.times(weights)

    def costs(self, multipliers: Array) -> Array:
        """What the rows add to each item's cost at these prices."""
        return self.operator.costs(multipliers)

    def binding(self, multipliers: Array) -> Array:
        """The rows that must be met exactly: equalities, and those with a price."""
        return self.equal[:, None] | (multipliers > 0)

    def breaches(self, excess: Array) -> Array:
        """How far each row is broken, given its ``excess`` over its limit; below 0 if it has room."""
        return np.where(self.equal[:, None], abs(excess), excess)

    def violation(self, weights: Array) -> Array:
        return self.breaches(self.times(weights) - self.limits).max(axis=0, initial=0.0)

    def take(self, problems: Array | slice) -> Self:
        limits = some_of(self.limits, problems)
        if self.matrix.ndim == 3:
            return replace(self, matrix=some_of(self.matrix, problems), limits=limits)
        taken = replace(self, limits=limits)
        vars(taken)["operator"] = self.operator
        return taken

    def take_rows(self, rows: Array) -> Self:
        return replace(self, matrix=self.matrix[rows], equal=self.equal[rows], limits=self.limits[rows])

    def take_items(self, items: Array, limits: Array) -> Self:
        return replace(self, matrix=self.operator.columns(items), limits=limits)
