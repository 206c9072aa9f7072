"""Matrices with a column per item: read, scaled and stacked, dense or sparse, whichever is smaller."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.containers import dense, depth, is_nested, is_sparse
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of

Matrix: TypeAlias = Any  # a C-ordered array, or a SciPy CSR array

MAX_ENTRIES = 100_000_000  # stored in one matrix, or in all the linear rows of a problem
SMALL_ENTRIES = 20_000  # below this, SciPy's cost for each call outweighs what sparsity saves
DENSE_SHARE = 1 / 3  # of entries that are not 0, from which dense products are the quicker


def read(given: Any, items: Axis, name: str, missing: float) -> Matrix:
    """A float64 copy with its columns in the order of ``items``. A vector is one row."""
    _check_size(given, name)
    if is_sparse(given):
        return _read_sparse(given, items, name)
    if depth(given) == 2 and _is_transposed(given, items):
        raise InputError(f"{name} needs a column for each item, but has a row for each. Pass {name}.T.")
    if is_nested(given) or labels_of(given) is not None:
        given = items.align(given, name, missing, copy=False)
    table = np.atleast_2d(floats(given, name))
    _check_shape(table.shape, items, name)
    return _copied(table)


def _is_transposed(table: Any, items: Axis) -> bool:
    if not hasattr(table, "shape") or table.shape[1] == items.count:
        return False
    rows = labels_of(table, 0)
    return table.shape[0] == items.count and (
        rows is None or items.labels is None or items.is_matched_by(rows)
    )


def _copied(table: Array) -> Array:
    """In C order. A transposed table goes block by block, so that it is read from memory once."""
    if table.flags.c_contiguous or is_small(table.shape):
        return np.array(table, dtype=float, order="C")
    matrix = np.empty(table.shape)
    for block in chunks(table.shape[1], len(table)):
        matrix[:, block] = table[:, block]
    return matrix


def _read_sparse(given: Any, items: Axis, name: str) -> Matrix:
    import scipy.sparse as sp

    if given.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {given.dtype}.")
    table = given.reshape(1, -1) if given.ndim == 1 else given
    _check_shape(table.shape, items, name)
    matrix = sp.csr_array(table, dtype=float, copy=True)
    matrix.sum_duplicates()
    return matrix.toarray() if is_small(matrix.shape) else matrix


def compact(matrix: Any) -> Matrix:
    """A matrix of our own making, as an array unless it is sparse, large and mostly zeros."""
    if not is_sparse(matrix):
        return np.ascontiguousarray(matrix)
    return matrix.toarray(order="C") if _suits_dense(matrix.shape, matrix.nnz) else matrix.tocsr()


def _suits_dense(shape: tuple[int, ...], nonzeros: int) -> bool:
    return is_small(shape) or nonzeros >= DENSE_SHARE * shape[0] * shape[1]


def _check_size(given: Any, name: str) -> None:
    """Refuse a matrix before it is copied."""
    size = given.nnz if is_sparse(given) else math.prod(getattr(given, "shape", ()))
    if size > MAX_ENTRIES:
        raise InputError(f"{name} has {size:,} stored entries; the limit is {MAX_ENTRIES:,}.")


def _check_shape(shape: tuple[int, ...], items: Axis, name: str) -> None:
    if len(shape) != 2 or shape[1] != items.count:
        raise InputError(f"{name} has shape {shape}, but needs a column for each of {items.count} items.")
    if not shape[0]:
        raise InputError(f"{name} has no rows.")


def is_small(shape: tuple[int, ...]) -> bool:
    return shape[0] * shape[1] <= SMALL_ENTRIES


def spread(values: Array, shape: tuple[int, ...]) -> Array:
    """``values`` broadcast to ``shape``: a view if that is large, and else a copy, which is quicker."""
    if values.shape == shape:
        return values
    return np.full(shape, values) if math.prod(shape) <= SMALL_ENTRIES else np.broadcast_to(values, shape)


def stored(matrix: Matrix) -> Array:
    """The numbers that ``matrix`` keeps in memory."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def clear_gaps(matrix: Matrix) -> Array:
    """Set the entries that are not finite to 0, and say which columns had any."""
    is_gap = ~np.isfinite(stored(matrix))
    if not is_gap.any():
        return np.zeros((*matrix.shape[:-2], matrix.shape[-1]), dtype=bool)
    stored(matrix)[is_gap] = 0.0
    if isinstance(matrix, np.ndarray):
        return np.logical_or.reduce(is_gap, axis=-2)
    return np.bincount(matrix.indices[is_gap], minlength=matrix.shape[1]) > 0


def check_values(leaves: Iterable[Any], name: str) -> None:
    """Refuse CVXPY constants and Parameters that hold no number."""
    for value in (leaf.value for leaf in leaves):
        if value is None or np.isnan(value.data if is_sparse(value) else value).any():
            raise InputError(f"{name} holds NaN, or a Parameter with no value.")


def memberships(rows: Array, members: Array, shape: tuple[int, int]) -> Matrix:
    """The matrix with a 1 at each pair of a row and a member."""
    if _suits_dense(shape, len(members)):
        matrix = np.zeros(shape)
        matrix[rows, members] = 1.0
        return matrix
    import scipy.sparse as sp

    places = (rows.astype(np.int32), members.astype(np.int32))
    return sp.csr_array((np.ones(len(members)), places), shape=shape)


def extremes(matrix: Matrix) -> tuple[Array, Array]:
    """The least and the greatest entry of each row."""
    if isinstance(matrix, np.ndarray):
        return matrix.min(axis=-1), matrix.max(axis=-1)
    return matrix.min(axis=1).toarray(), matrix.max(axis=1).toarray()


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    """``matrix``, after multiplying each of its rows in place."""
    if isinstance(matrix, np.ndarray):
        matrix *= factors[..., None]
    else:
        matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
    return matrix


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """The rows of all of them. A single matrix is not copied."""
    if len(matrices) == 1:
        return matrices[0]
    shape = (sum(matrix.shape[0] for matrix in matrices), matrices[0].shape[1])
    kept = sum(stored(matrix).size for matrix in matrices)
    if _suits_dense(shape, kept):
        return np.concatenate([dense(matrix) for matrix in matrices])
    import scipy.sparse as sp

    return sp.vstack([sp.csr_array(matrix) for matrix in matrices], format="csr")


def differences(matrix: Matrix, row: int, level: float) -> tuple[Array, Array]:
    """The columns in which a row differs from ``level``, and by how much."""
    if level == 0 and not isinstance(matrix, np.ndarray):
        span = slice(matrix.indptr[row], matrix.indptr[row + 1])
        differs = matrix.data[span] != 0
        return matrix.indices[span][differs], matrix.data[span][differs]
    margins = dense(matrix[row : row + 1])[0] - level
    return np.flatnonzero(margins), margins[margins != 0]
