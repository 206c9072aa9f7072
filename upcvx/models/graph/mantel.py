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
        diagonal = np.einsum("ij,ij->i", rows, rows)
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


@dataclass(frozen=True)
class Overlap:
    """An overlap against its mean over all shuffles: in standard deviations above it, and as a multiple."""

    score: float = 0.0
    lift: float = 1.0

    @classmethod
    def of(cls, observed: float, first: Moments, second: Moments) -> "Overlap":
        n = len(first.row_sums)
        if n < FEWEST_NODES:
            return cls()
        mean = first.row_sums.sum() * second.row_sums.sum() / (n * (n - 1))
        from_rows = first.in_rows * second.in_rows / (n - 1)
        from_rest = 2 * first.in_rest * second.in_rest / (n * (n - 3))
        variance = from_rows + from_rest
        if variance <= ROUNDING * first.squares * second.squares / n**2:
            return cls()
        return cls(score=(observed - mean) / np.sqrt(variance), lift=observed / mean if mean > 0 else 1.0)


def shared_links(first: sp.csr_array, second: sp.csr_array) -> Overlap:
    return Overlap.of(first.multiply(second).sum(), Moments.of_graph(first), Moments.of_graph(second))


def links_within_clusters(graph: sp.csr_array, embedding: Array) -> Overlap:
    """That of a graph with the products of the rows of ``embedding``."""
    observed = np.einsum("ij,ij->", embedding, graph @ embedding)
    return Overlap.of(observed, Moments.of_graph(graph), Moments.of_products(embedding))
