"""Mantel's test: whether two symmetric matrices overlap more than they would with one's nodes shuffled.

The overlap is ``sum(A * B)`` off the diagonal. Write each matrix as a constant, plus a term
``r[i] + r[j]`` with ``sum(r) = 0``, plus a rest whose rows sum to 0. A shuffle keeps these parts
apart, so the overlap's mean over all shuffles comes from the constants, and its variance is the sum
of a term for each of the other two parts. Both are exact, and need no random draws.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array

FEWEST_NODES = 4  # the variance divides by n - 3
ROUNDING = 1e-12  # of the product of the sums of squares; a smaller variance is that of constant matrices


@dataclass(frozen=True, eq=False)
class Moments:
    """All that the test needs to know of one matrix, off its diagonal."""

    row_sums: Array
    squares: float

    @classmethod
    def of_graph(cls, graph: sp.csr_array) -> "Moments":
        return cls(row_sums=graph.sum(axis=1), squares=graph.data @ graph.data)

    @classmethod
    def of_products(cls, rows: Array) -> "Moments":
        """Those of ``rows @ rows.T``, which is never formed."""
        diagonal = np.vecdot(rows, rows)
        return cls(
            row_sums=rows @ rows.sum(axis=0) - diagonal,
            squares=((rows.T @ rows) ** 2).sum() - diagonal @ diagonal,
        )

    @property
    def in_rows(self) -> float:
        """The sum of squares of the term ``r[i] + r[j]``."""
        n = len(self.row_sums)
        return 2 * n * self.row_sums.var() / (n - 2)

    @property
    def in_rest(self) -> float:
        n = len(self.row_sums)
        return self.squares - self.row_sums.sum() ** 2 / (n * (n - 1)) - self.in_rows


def _score(overlap: float, first: Moments, second: Moments) -> float:
    """By how many standard deviations the overlap exceeds its mean over all shuffles."""
    n = len(first.row_sums)
    if n < FEWEST_NODES:
        return 0.0
    mean = first.row_sums.sum() * second.row_sums.sum() / (n * (n - 1))
    from_rows = first.in_rows * second.in_rows / (n - 1)
    from_rest = 2 * first.in_rest * second.in_rest / (n * (n - 3))
    variance = from_rows + from_rest
    if variance <= ROUNDING * first.squares * second.squares / n**2:
        return 0.0
    return (overlap - mean) / np.sqrt(variance)


def shared_links(first: sp.csr_array, second: sp.csr_array) -> float:
    """The score of two graphs."""
    return _score(first.multiply(second).sum(), Moments.of_graph(first), Moments.of_graph(second))


def links_within_clusters(graph: sp.csr_array, rows: Array) -> float:
    """The score of a graph and ``rows @ rows.T``."""
    return _score(np.vdot(rows, graph @ rows), Moments.of_graph(graph), Moments.of_products(rows))


def shared_clusters(first: Array, second: Array) -> float:
    """The score of ``first @ first.T`` and ``second @ second.T``."""
    overlap = ((first.T @ second) ** 2).sum() - np.vecdot(first, first) @ np.vecdot(second, second)
    return _score(overlap, Moments.of_products(first), Moments.of_products(second))
