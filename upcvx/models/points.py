"""The data of c-means as blocks of points: one in memory, or the chunks of a Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats, is_lazy
from upcvx.paradigms import Paradigm


class Points:
    """Points measured from their mean, ``origin``, so that distances keep their digits."""

    def __init__(self, X: Any, sample_weight: Any) -> None:
        self.X, self.lazy = X, is_lazy(X)
        if sample_weight is not None and not is_lazy(sample_weight):
            sample_weight = (
                np.full(X.shape[0], sample_weight)
                if np.isscalar(sample_weight)
                else floats(sample_weight, "sample_weight")
            )
        if sample_weight is not None and sample_weight.shape != X.shape[:1]:
            raise InputError(
                f"sample_weight has shape {sample_weight.shape}, but there are {X.shape[0]} samples."
            )
        self.sample_weight, self.blocks = sample_weight, [(X, sample_weight)]
        if self.lazy:
            import dask.array as da

            weights = (
                [None] * X.numblocks[0]
                if sample_weight is None
                else da.asarray(sample_weight).rechunk(X.chunks[:1]).to_delayed()
            )
            self.blocks = list(zip(X.to_delayed().ravel(), weights, strict=True))
        total, mass = self._sum(_checked_sums)
        if mass == 0:
            raise InputError("Every sample_weight is zero.")
        self.origin = total / X.shape[0]
        # In memory the block is prepared once. A Dask worker prepares its own each round.
        self.prepared = None if self.lazy else _lifted(X, self.origin)

    def _sum(self, function: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        if not self.lazy:
            return function(*self.blocks[0], *args)
        import dask

        results = dask.compute(*(dask.delayed(function)(*block, *args) for block in self.blocks))
        return tuple(sum(parts) for parts in zip(*results, strict=True))

    def weighted_sums(self, centres: Array, paradigm: Paradigm) -> tuple[Array, float]:
        """For each centre, the coefficient-weighted sums of x, 1 and ``|x|**2``; and the objective."""
        if self.prepared is not None:
            return _weighted_sums(self.prepared, self.sample_weight, centres, paradigm)
        origin = self.origin
        return self._sum(lambda X, weights: _weighted_sums(_lifted(X, origin), weights, centres, paradigm))

    def sample(self, size: int, rng: np.random.RandomState) -> tuple[Array, Array]:
        """Distinct points with their weights, so that weighting a point equals repeating it."""
        weights = self.sample_weight
        pool = np.flatnonzero(weights) if isinstance(weights, np.ndarray) else None
        count = self.X.shape[0] if pool is None else len(pool)
        rows = np.sort(
            np.random.default_rng(rng.randint(2**31)).choice(count, min(size, count), replace=False)
        )
        rows = rows if pool is None else pool[rows]
        points, weights = self.X[rows], np.ones(len(rows)) if weights is None else weights[rows]
        if self.lazy:
            import dask

            points, weights = dask.compute(points, weights)
        points, inverse = np.unique(points.astype(float), axis=0, return_inverse=True)
        return points - self.origin, np.bincount(inverse.ravel(), weights)


def _checked_sums(X: Array, weights: Array | None) -> tuple[Array, float]:
    total = X.sum(axis=0, dtype=float)
    if not np.isfinite(total).all():
        raise InputError("X contains NaN or inf.")
    if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight must be finite and at least 0.")
    return total, len(X) if weights is None else weights.sum()


def _lifted(X: Array, origin: Array) -> Array:
    """Rows ``[x, 1, |x|**2]``: one product then gives distances, and another all the sums."""
    lifted = np.ones((len(X), X.shape[1] + 2))
    points = np.subtract(X, origin, out=lifted[:, :-2])
    lifted[:, -1] = np.einsum("ij,ij->i", points, points)
    return lifted


def _weighted_sums(
    lifted: Array, weights: Array | None, centres: Array, paradigm: Paradigm
) -> tuple[Array, float]:
    probes = np.column_stack([-2 * centres, (centres * centres).sum(axis=1), np.ones(len(centres))])
    sums, value = np.zeros(probes.shape), 0.0
    with np.errstate(all="ignore"):
        for rows in chunks(len(lifted), len(centres) + lifted.shape[1]):
            squares = probes @ lifted[rows].T
            coefficients, values = paradigm.coefficients_and_value(
                np.abs(squares, out=squares)
            )  # rounding can dip below 0
            if weights is not None:
                coefficients, values = coefficients * weights[rows], values * weights[rows]
            sums += coefficients @ lifted[rows]
            value += float(values.sum())
    return sums, value
