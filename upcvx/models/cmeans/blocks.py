"""What c-means computes on one block of points, in memory or on a Dask worker."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.inputs import SMALLEST_NORMAL, Array
from upcvx.paradigms import Paradigm

DRAW_DECIMALS = 7  # a draw is rounded, so that points at one distance get one draw in any order of summing


@dataclass(frozen=True)
class Lottery:
    """Draws ``size`` distinct points for k-means++, by what they hold and not by where they stand.

    A point's draw in [0, 1) is the far digits of its distance from the mean, which no order of the
    samples or features and no unit changes. Its chance grows with that distance, so a small cluster
    far from the rest is not missed.
    """

    size: int
    variance: float
    frequency: float

    def draws(self, squares: Array) -> Array:
        logs = np.log(np.maximum(squares / self.variance, SMALLEST_NORMAL))
        return np.round(self.frequency * (logs + 1) % 1, DRAW_DECIMALS)

    def odds(self, squares: Array) -> Array:
        return 1 + squares / self.variance

    def priorities(self, squares: Array) -> Array:
        """The points with the lowest are drawn. Ties stay ties in single precision."""
        return (self.draws(squares) / self.odds(squares)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Block:
    """Rows ``[x, 1, |x|**2]``: one product then gives the distances, and another all the sums."""

    lifted: Array
    weights: Array | None

    @classmethod
    def of(cls, X: Array, weights: Array | None, origin: Array) -> "Block":
        lifted = np.ones((len(X), X.shape[1] + 2))
        points = np.subtract(X, origin, out=lifted[:, :-2])
        lifted[:, -1] = np.einsum("ij,ij->i", points, points)
        return cls(lifted=lifted, weights=weights)

    @property
    def points(self) -> Array:
        return self.lifted[:, :-2]

    @property
    def squares(self) -> Array:
        return self.lifted[:, -1]

    @property
    def masses(self) -> Array:
        return np.ones(len(self.lifted)) if self.weights is None else self.weights

    def scatter(self) -> float:
        return float(self.masses @ self.squares)

    def weighted_sums(self, centres: Array, paradigm: Paradigm) -> tuple[Array, float]:
        """For each centre, the sum of the rows times their coefficients; and the objective."""
        probes = np.column_stack([-2 * centres, (centres * centres).sum(axis=1), np.ones(len(centres))])
        sums = np.zeros(probes.shape)
        value = 0.0
        with np.errstate(all="ignore"):
            for rows in chunks(len(self.lifted), sum(probes.shape)):
                squares = probes @ self.lifted[rows].T
                np.abs(squares, out=squares)  # rounding can dip below 0
                coefficients, values = paradigm.coefficients_and_value(squares)
                if self.weights is not None:
                    coefficients = coefficients * self.weights[rows]
                    values = values * self.weights[rows]
                sums += coefficients @ self.lifted[rows]
                value += float(values.sum())
        return sums, value

    def drawn(self, lottery: Lottery) -> "Block":
        """The points that win, in the order of their draws. Repeats are merged, so they equal a weight."""
        masses = self.masses
        rows = np.flatnonzero(masses)
        priorities = lottery.priorities(self.squares[rows])
        distinct = np.unique(priorities)
        if len(distinct) > lottery.size:
            rows = rows[priorities < distinct[lottery.size]]
        direction = np.random.default_rng(0).normal(size=self.points.shape[1])  # it tells points apart
        shadows = (self.points[rows] * direction).sum(axis=1)
        _, first, copy_of = np.unique(shadows, return_index=True, return_inverse=True)
        order = np.argsort(lottery.draws(self.squares[rows[first]]), kind="stable")
        return Block(
            lifted=self.lifted[rows[first[order]]], weights=np.bincount(copy_of, masses[rows])[order]
        )

    def joined(self, other: "Block") -> "Block":
        return Block(
            lifted=np.vstack([self.lifted, other.lifted]), weights=np.concatenate([self.masses, other.masses])
        )
