"""A vector of convex CVXPY expressions: the losses, or the regularizer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.learning.convex.unknowns import Unknowns, joined

ALWAYS_DENSE_ENTRIES = 1_000_000  # so few cost less than a sparse solver's overhead
MAX_FILL = 20  # entries of a dense matrix for each nonzero


@dataclass(frozen=True, eq=False)
class Terms:
    """The entries of ``blocks``, each of which is a scalar or a vector and stays one expression."""

    blocks: Sequence[cp.Expression]
    unknowns: Unknowns

    @property
    def count(self) -> int:
        return sum(block.size for block in self.blocks)

    def values(self, x: Array) -> Array:
        with self.unknowns.at(x):
            return np.concatenate([_values(block) for block in self.blocks])

    def weighted(self, factors: Array) -> cp.Expression:
        """``factors @ terms`` less a constant, as an objective."""
        return factors @ joined(self.blocks)

    def over(self, unit: float) -> tuple[Array, cp.Expression]:
        """An order of the terms, and their vector in that order over ``unit``."""
        return np.arange(self.count), joined(self.blocks) / unit


@dataclass(frozen=True, eq=False)
class Squares(Terms):
    """Term i is the sum of the squares of the rows of ``table @ vector`` whose owner is i.

    The vector holds the entries of ``pieces``, in absolute value. Each is affine, or convex and at least 0.
    """

    owners: Array
    table: sp.csr_array
    pieces: Sequence[cp.Expression] = ()

    def by_length(self, units: Array) -> Iterator[tuple[Array, cp.Expression]]:
        """Terms of one length, and the vector, or the matrix's rows, whose squares are ``terms / units``."""
        lengths = np.bincount(self.owners, minlength=self.count)
        order = np.argsort(self.owners, kind="stable")
        for length in np.unique(lengths):
            terms = np.flatnonzero(lengths == length)
            chosen = order[lengths[self.owners[order]] == length]
            rows = times(units[self.owners[chosen]] ** -0.5, self.table[chosen])
            roots = self._roots(rows) if length else cp.Constant(np.zeros(len(terms)))
            yield terms, roots if length <= 1 else cp.reshape(roots, (len(terms), length), order="C")

    def _roots(self, rows: sp.csr_array) -> cp.Expression:
        return rows @ joined([cp.abs(piece) if piece.is_affine() else piece for piece in self.pieces])


class Residuals(Squares):
    """Squares of affine expressions, in numbers: the vector is ``[x, 1]``."""

    def values(self, x: Array) -> Array:
        return np.bincount(self.owners, (self.table @ np.append(x, 1.0)) ** 2, minlength=self.count)

    def weighted(self, factors: Array) -> cp.Expression:
        return cp.sum_squares(self._roots(compressed(self.weighted_rows(factors))))

    def over(self, unit: float) -> tuple[Array, cp.Expression]:
        orders, groups = zip(*self.by_length(np.full(self.count, unit)), strict=True)
        squares = [cp.square(roots) if roots.ndim == 1 else cp.sum_squares(roots, axis=1) for roots in groups]
        return np.concatenate(orders), joined(squares)

    def weighted_rows(self, factors: Array) -> sp.csr_array:
        order = np.argsort(-factors[self.owners])  # heavy rows first keep the light ones' digits
        return times(np.sqrt(factors[self.owners[order]]), self.table[order])

    def _roots(self, rows: sp.csr_array) -> cp.Expression:
        return rows[:, :-1] @ joined(self.unknowns.variables) + rows[:, -1].toarray()


def least_squares(rows: Sequence[sp.csr_array]) -> Array:
    """The x that minimises the sum of the squares of ``rows @ [x, 1]``."""
    system = np.vstack([block.toarray() for block in rows])
    scales = abs(system[:, :-1]).max(axis=0, initial=0.0)
    scales[scales == 0] = 1.0
    return np.linalg.lstsq(system[:, :-1] / scales, -system[:, -1])[0] / scales


def is_dense(rows: sp.csr_array) -> bool:
    return rows.shape[0] * rows.shape[1] <= ALWAYS_DENSE_ENTRIES + MAX_FILL * rows.nnz


def compressed(rows: sp.csr_array) -> sp.csr_array:
    """Rows with the same sum of squares at every x, and no more of them than they have columns."""
    columns = np.flatnonzero(np.bincount(rows.indices))
    used = rows[:, columns]
    if rows.shape[0] <= len(columns) or not is_dense(used):
        return rows
    triangle = sp.coo_array(np.linalg.qr(used.toarray(), mode="r"))
    return sp.csr_array((triangle.data, (triangle.row, columns[triangle.col])), (len(columns), rows.shape[1]))


def times(factors: Array, rows: sp.csr_array) -> sp.csr_array:
    """``rows``, each multiplied in place by its factor."""
    rows.data *= np.repeat(factors, np.diff(rows.indptr))
    return rows


def _values(block: cp.Expression) -> Array:
    """+inf outside the domain of ``block``, where CVXPY's atoms give NaN or raise."""
    try:
        values = dense(block.value).real.astype(float).ravel()
    except (ValueError, ZeroDivisionError):
        return np.full(block.size, np.inf)
    values[np.isnan(values)] = np.inf
    return np.maximum(values, 0.0) if block.is_nonneg() else values
