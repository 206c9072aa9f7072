"""Labels and masks of the estimators' input, read before scikit-learn's checks drop them."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from upcvx.base.containers import Labels, is_pandas
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of

MatrixLike: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix
Matrices: TypeAlias = MatrixLike | Sequence[MatrixLike] | Mapping[Any, MatrixLike]
SampleValues: TypeAlias = ArrayLike | Mapping[Any, Any]

ROWS = 0
COLUMNS = 1


@contextmanager
def input_errors(prefix: str = "") -> Iterator[None]:
    """Turn the complaints of scikit-learn's validation into ours, and say which input they are about."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{prefix}{error}") from None


def is_mapping(values: object) -> bool:
    return isinstance(values, Mapping) and not sp.issparse(values)  # one sparse format is a dict


def holds_matrices(X: Any) -> bool:
    """Whether ``X`` is several matrices, one for each view or task, rather than one."""
    if is_mapping(X) or (isinstance(X, np.ndarray) and X.ndim == 3):
        return True
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1):
        with input_errors("X: "):
            return len(X) > 0 and np.ndim(next(iter(X))) == 2
    return False


def entries_of(values: Any, kind: str) -> tuple[list[Any], Axis]:
    """The views or tasks in a list, dict or Series, and their axis."""
    if not hasattr(values, "__iter__"):
        raise InputError(f"The {kind}s must be a list or a dict, got {values!r}.")
    entries = list(values.values() if is_mapping(values) else values)
    if not entries:
        raise InputError(f"At least one {kind} is needed, but there is none.")
    return entries, Axis(kind, len(entries), labels_along(values, ROWS))


def names_along(axis: Axis) -> list[Hashable]:
    """The labels, or the positions if there are none."""
    return list(axis.names or range(axis.count))


def labels_along(values: Any, along: int) -> Labels | None:
    """The labels of the `ROWS` or `COLUMNS` of a frame or Series, or the keys of a dict as its rows."""
    if is_mapping(values):
        return labels_of(values) if along == ROWS else None
    if isinstance(values, list | tuple) or sp.issparse(values):
        return None
    return labels_of(values, along)


def in_order(values: Any, axis: Axis, name: str, along: int = ROWS) -> Any:
    """``values`` in the order of ``axis`` if they have labels, and otherwise as they are."""
    order = axis.order(labels_along(values, along), name)
    if is_mapping(values):
        entries = list(values.values())
        return entries if order is None else [entries[position] for position in order]
    return values if order is None else taken(values, order, along)


def taken(values: Any, positions: Array, along: int) -> Any:
    """Some rows or columns. A pandas object or a sparse matrix stays one."""
    if is_pandas(values):
        return values.take(positions, axis=along)
    array = values if sp.issparse(values) else np.asarray(values)
    return array[positions] if along == ROWS else array[:, positions]


def gathered(values: Any, name: str, *, masks_allowed: bool = False) -> Any:
    """``values`` with nothing nested that a conversion to an array would lose.

    A list of Series becomes a frame. Masked entries become NaN if ``masks_allowed``, or else an error.
    """
    if isinstance(values, list | tuple):
        kinds = set(map(type, values))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            with input_errors(f"{name}: "):
                values = np.ma.stack(values)
        elif kinds - {list, tuple, np.ndarray} and any(map(is_pandas, values)):
            values = _frame_of_rows(values, name)
    if not np.ma.is_masked(values) or is_pandas(values):
        return values
    if not masks_allowed:
        raise InputError(f"{name} has masked entries. Fill them, or leave those samples out.")
    return values.astype(float).filled(np.nan)


def _frame_of_rows(rows: Sequence[Any], name: str) -> Any:
    names = [getattr(row, "name", None) for row in rows]
    return sys.modules["pandas"].DataFrame(
        floats(rows, name), None if None in names else names, labels_of(rows)
    )


def sample_weights(given: SampleValues | None, samples: Axis) -> Array | None:
    """One weight for each sample, from a number, a vector, a column or a labelled object."""
    if given is None:
        return None
    weights = floats(in_order(gathered(given, "sample_weight"), samples, "sample_weight"), "sample_weight")
    if weights.ndim == 0:
        weights = np.full(samples.count, weights)
    check_weights_shape(weights.shape, samples.count)
    check_weights(weights)
    if not weights.any():
        raise InputError("Every sample_weight is zero.")
    return weights.astype(float).ravel()


def check_weights_shape(shape: tuple[int, ...], count: int) -> None:
    if shape not in ((count,), (count, 1)):
        raise InputError(f"sample_weight has shape {shape}, but there are {count} samples.")


def check_weights(weights: Array) -> None:
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight must be finite and at least 0.")
