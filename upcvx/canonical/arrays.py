"""Products with a matrix that may be dense, sparse, or one of a stack.

In the engine for coupled parts, a vector may have leading axes with one entry for each problem of a stack.
"""

from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from upcvx.base.inputs import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = Union[Array, "csr_array"]
Numbers: TypeAlias = Array | float  # one for each entry, or one for all
Positions: TypeAlias = Array | slice

DENSE_UP_TO = 200_000  # entries, for which SciPy's sparse calls cost more than the zeros do


def times(matrix: Matrix, vector: Array) -> Array:
    """``matrix @ vector``, for each problem."""
    if matrix.ndim == 3:
        return np.matvec(matrix, vector)
    return matrix @ vector if vector.ndim == 1 else vector @ matrix.T


def combined(vector: Array, matrix: Matrix) -> Array:
    """``vector @ matrix``, for each problem."""
    return np.vecmat(vector, matrix) if matrix.ndim == 3 else vector @ matrix


def summed(places: Array, values: Array, count: int) -> Array:
    """For each of ``count`` places, the sum of the ``values`` that go there. One place may stand for all."""
    if len(places) <= 1:
        sums = np.zeros((*values.shape[:-1], count))
        sums[..., places] = values.sum(axis=-1, keepdims=True)
        return sums
    if values.ndim == 1:
        return np.bincount(places, values, count)
    spread = places + count * np.arange(len(values))[:, None]
    return np.bincount(spread.ravel(), values.ravel(), count * len(values)).reshape(-1, count)


def largest(values: Array) -> Array:
    """The largest entry of each problem, and at least 0, as a column."""
    return np.maximum.reduce(values, axis=-1, keepdims=True, initial=0.0)


def anywhere(mask: Array) -> Array:
    """Whether each problem has an entry that is set, as a column."""
    return np.logical_or.reduce(mask, axis=-1, keepdims=True)


def over_sides(by_side: Array) -> Array:
    """The sum along the last axis but one, which is so short that a loop beats NumPy's reduction."""
    total = by_side[..., 0, :]
    for slot in range(1, by_side.shape[-2]):
        total = total + by_side[..., slot, :]
    return total


def added(values: Array) -> Array:
    """The sum of each problem's entries, as a column."""
    return np.add.reduce(values, axis=-1, keepdims=True)


def dot(left: Array, right: Array) -> Array:
    """Each problem's inner product, as a column."""
    return np.vecdot(left, right)[..., None]


def power_of_two(sizes: Numbers) -> Array:
    """The next one above each size, or 1 for 0. Scaling by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def row_sizes(matrix: Matrix) -> Array:
    """The largest magnitude in each row."""
    if isinstance(matrix, np.ndarray):
        return abs(matrix).max(axis=-1, initial=0.0)
    return abs(matrix).max(axis=1).toarray().ravel()
