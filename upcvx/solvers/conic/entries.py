"""Sparse matrices as triplets."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix


@dataclass(eq=False, slots=True)
class Entries:
    """A sparse matrix as triplets, which is the cheapest form to shift and join."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Matrix) -> "Entries":
        if isinstance(matrix, np.ndarray):
            rows, columns = matrix.nonzero()
            return cls(rows, columns, matrix[rows, columns])
        triplets = matrix.tocoo()
        return cls(triplets.row, triplets.col, triplets.data)

    @classmethod
    def diagonal(cls, columns: Array, values: Array | float) -> "Entries":
        return cls(np.arange(len(columns)), columns, np.full(len(columns), values))

    @classmethod
    def row(cls, columns: Array, values: Array) -> "Entries":
        return cls(np.zeros(len(columns), dtype=int), columns, values)

    def placed(self, first_row: int, stride: int = 1) -> "Entries":
        return Entries(first_row + stride * self.rows, self.columns, self.values)

    def times(self, factors: Array | float) -> "Entries":
        """Each row times its factor."""
        by_entry = factors[self.rows] if isinstance(factors, np.ndarray) else factors
        return Entries(self.rows, self.columns, self.values * by_entry)


def joined(pieces: list[Entries]) -> Entries:
    pieces = pieces or [Entries.diagonal(np.zeros(0, dtype=int), 0.0)]
    return Entries(
        rows=np.concatenate([piece.rows for piece in pieces]),
        columns=np.concatenate([piece.columns for piece in pieces]),
        values=np.concatenate([piece.values for piece in pieces]),
    )


def compressed(entries: Entries, shape: tuple[int, int]) -> sp.csc_array:
    """By hand, since SciPy's own conversion takes longer than a small solve."""
    height, width = shape
    places = entries.columns.astype(np.int64) * height + entries.rows
    order = places.argsort(kind="stable")
    places = places[order]
    values = entries.values[order].astype(float, copy=False)
    if np.count_nonzero(places[1:] == places[:-1]):
        places, starts = np.unique(places, return_index=True)
        values = np.add.reduceat(values, starts)
    pointers = places.searchsorted(height * np.arange(width + 1))
    return sp.csc_array((values, places % max(height, 1), pointers), shape=shape)
