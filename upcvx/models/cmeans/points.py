"""The data of c-means as blocks of points: one in memory, or the chunks of a Dask array."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, is_lazy
from upcvx.models.cmeans.blocks import Block, Lottery
from upcvx.models.inputs import LabelledMatrix, checked, nonnegative, sample_weights
from upcvx.paradigms import Paradigm

T = TypeVar("T")

FREQUENCIES = (1e3, 2e3)  # of a lottery: high enough to scatter near distances, and far below their rounding
MAGNITUDES = (1e-140, 1e140)  # of X's largest entry; beyond them, squares leave the range of floats


def with_known_shape(lazy: Any) -> Any:
    return lazy.copy().compute_chunk_sizes() if np.isnan(lazy.shape).any() else lazy


def weights_of(given: Any, X: LabelledMatrix) -> Any:
    """The sample weights. They stay lazy if X is lazy too."""
    if not (is_lazy(given) and is_lazy(X.values)):
        return sample_weights(given, X.samples)
    given = with_known_shape(given)
    if given.shape not in ((X.samples.count,), (X.samples.count, 1)):
        raise InputError(f"sample_weight has shape {given.shape}, but there are {X.samples.count} samples.")
    return given.reshape(-1).map_blocks(_checked_weights, meta=np.empty(0))


def _checked_weights(block: Array) -> Array:
    return nonnegative(checked(block, "sample_weight", ensure_2d=False, ensure_min_samples=0))


class Points:
    """Points measured from their mean, ``origin``, so that distances keep their digits."""

    def __init__(self, X: Any, weights: Any) -> None:
        self.count = X.shape[0]
        self.is_lazy = is_lazy(X)
        self.chunks = _delayed_chunks(X, weights) if self.is_lazy else [(X, weights)]
        total, self.mass, size = self._over_chunks(_totals, _added)
        if self.mass == 0:
            raise InputError("Every sample_weight is zero.")
        if size and not MAGNITUDES[0] < size / len(self.chunks) < MAGNITUDES[1]:
            raise InputError(
                f"X has entries of about {size:.0e}, whose squares floats cannot hold. Rescale it."
            )
        self.origin = total / self.mass
        # In memory the block is prepared once. A Dask worker prepares its own each round.
        self.block = None if self.is_lazy else Block.of(X, weights, self.origin)

    def _over_chunks(self, function: Callable[[Array, Array | None], T], merge: Callable[[T, T], T]) -> T:
        if not self.is_lazy:
            return function(*self.chunks[0])
        from dask import delayed

        results = [delayed(function)(*chunk) for chunk in self.chunks]
        while len(results) > 1:  # in pairs, so that no worker holds them all
            merged = map(delayed(merge), results[::2], results[1::2])
            results = [*merged, *results[len(results) // 2 * 2 :]]
        return results[0].compute()

    def _over_blocks(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        if self.block is not None:
            return function(self.block)
        origin = self.origin
        return self._over_chunks(lambda X, weights: function(Block.of(X, weights, origin)), merge)

    def weighted_sums(self, centres: Array, paradigm: Paradigm) -> tuple[Array, float]:
        """For each centre, the coefficient-weighted sums of x, 1 and ``|x|**2``; and the objective."""
        return self._over_blocks(partial(Block.weighted_sums, centres=centres, paradigm=paradigm), _added)

    def sample(self, size: int, rng: np.random.RandomState) -> tuple[Array, Array]:
        """About ``size`` distinct points, each with the weight of those that it stands for."""
        variance = self._over_blocks(Block.scatter, operator.add) / self.mass
        lottery = Lottery(size=size, variance=variance or 1.0, frequency=rng.uniform(*FREQUENCIES))
        drawn = self._over_blocks(
            lambda block: block.drawn(lottery), lambda one, other: one.joined(other).drawn(lottery)
        )
        if len(drawn.points) < size:
            return drawn.points, drawn.masses
        cut = lottery.priorities(drawn.squares).max()
        return drawn.points, drawn.masses / np.minimum(1.0, cut * lottery.odds(drawn.squares))


def _delayed_chunks(X: Any, weights: Any) -> list[tuple[Any, Any]]:
    import dask.array as da

    blocks = X.to_delayed().ravel()
    if weights is None:
        return [(block, None) for block in blocks]
    return list(zip(blocks, da.asarray(weights).rechunk(X.chunks[:1]).to_delayed(), strict=True))


def _totals(X: Array, weights: Array | None) -> tuple[Array, float, float]:
    """The weighted sum of the points, the sum of the weights, and the size of the largest entry."""
    X = np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else X
    size = max(float(X.max(initial=0)), -float(X.min(initial=0)))
    if not np.isfinite(size):
        raise InputError("X contains NaN, inf or masked entries.")
    weights = np.ones(len(X)) if weights is None else weights
    return weights @ X, weights.sum(), size


def _added(one: Any, other: Any) -> Any:
    return tuple(map(operator.add, one, other))
