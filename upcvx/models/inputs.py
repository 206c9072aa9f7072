"""Views as users give them: a list, a dict, or column groups of one matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.models.base import input_errors, is_list_of_matrices

CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}


def as_views(estimator: Any, X: Any, *, reset: bool) -> dict[Any, Any]:
    """The views by name or position, as float matrices with equally many rows."""
    groups = estimator.views
    if (isinstance(X, Mapping) and not sp.issparse(X)) or is_list_of_matrices(X):
        if groups is not None:
            raise InputError("views= names column groups of one matrix, but X is already a list of views.")
        given = dict(X) if isinstance(X, Mapping) else dict(enumerate(X))
    else:
        with input_errors():
            matrix = (
                validate_data(estimator, X, reset=reset, **CHECKS)
                if groups is None
                else validate_data(estimator, X, reset=reset, skip_check_array=True)
            )
        given = {0: matrix} if groups is None else _column_groups(matrix, groups)
    views = {}
    for name, view in given.items():
        with input_errors(f"View {name!r}: "):
            checked = check_array(view, **CHECKS)
        views[name] = sp.csr_array(checked) if sp.issparse(checked) else checked
    if len({view.shape[0] for view in views.values()}) != 1:
        sizes = {name: view.shape[0] for name, view in views.items()}
        raise InputError(
            f"The views must have the same samples in their rows, but the row counts are {sizes}. Mark a "
            "missing sample by a row of NaN."
        )
    return views


def _column_groups(matrix: Any, groups: Any) -> dict[Any, Any]:
    matrix = (
        matrix.tocsr()
        if sp.issparse(matrix)
        else matrix
        if hasattr(matrix, "columns")
        else np.asarray(matrix)
    )
    try:
        named = groups.items() if isinstance(groups, Mapping) else enumerate(groups)
        return {
            name: _safe_indexing(matrix, columns if isinstance(columns, slice) else list(columns), axis=1)
            for name, columns in named
        }
    except (ValueError, IndexError, TypeError, KeyError) as error:
        raise InputError(f"views must hold lists or slices of the columns of X: {error}") from None


def present_rows(view: Any, name: Any) -> Array:
    """Which samples the view has. A missing one is a row of NaN; in a sparse view, its stored entries are."""
    if sp.issparse(view):
        missing = sp.csr_array((np.isnan(view.data), view.indices, view.indptr), shape=view.shape).sum(axis=1)
        width = np.diff(view.indptr)
    else:
        missing, width = np.isnan(view).sum(axis=1), view.shape[1]
    if len(partly := np.flatnonzero((missing > 0) & (missing < width))):
        raise InputError(
            f"View {name!r} has NaN in part of row {partly[0]}. Impute it, or mark the sample as missing "
            "by a whole row of NaN."
        )
    return missing == 0
