"""Views as users give them: a list, a dict, or column groups of one matrix."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis, is_integer
from upcvx.models.inputs import (
    COLUMNS,
    ROWS,
    Matrices,
    entries_of,
    gathered,
    holds_matrices,
    in_order,
    input_errors,
    labels_along,
    names_along,
    taken,
)

Matrix: TypeAlias = Array | sp.csr_array
ColumnGroup: TypeAlias = slice | Sequence[Hashable] | Array
ColumnGroups: TypeAlias = Sequence[ColumnGroup] | Mapping[Any, ColumnGroup]

CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}


@dataclass(frozen=True, eq=False)
class ViewLayout:
    """The axes that `fit` saw, with which later input is aligned."""

    views: Axis
    features: list[Axis]  # of each view; for affinities, the training samples
    columns: Axis | None  # of X, if it was one matrix
    groups: list[Array] | None  # the positions of each view among those columns


@dataclass(frozen=True, eq=False)
class Views:
    """Float matrices whose rows are the same ``samples`` in the same order."""

    matrices: list[Matrix]
    samples: Axis
    layout: ViewLayout

    @property
    def names(self) -> list[Hashable]:
        return names_along(self.layout.views)


def training_views(estimator: BaseEstimator, X: Matrices, groups: ColumnGroups | None, square: bool) -> Views:
    """The views of `fit`. If they are ``square`` affinities, their columns are samples too."""
    columns = None
    positions = None
    if holds_matrices(X):
        if groups is not None:
            raise InputError("views= names column groups of one matrix, but X is already a list of views.")
        given, views = entries_of(X, "view")
    else:
        X = _validated(estimator, gathered(X, "X", masks_allowed=True), groups is not None, reset=True)
        columns = Axis("column", X.shape[1], labels_along(X, COLUMNS))
        if groups is None:
            given, views = entries_of([X], "view")
        else:
            entries, views = entries_of(groups, "view")
            positions = [_positions(group, columns) for group in entries]
            given = [taken(X, chosen, COLUMNS) for chosen in positions]

    given, samples = _with_the_same_samples(given, views)
    features = [Axis("feature", np.shape(view)[1], labels_along(view, COLUMNS)) for view in given]
    if square:
        for name, axis in zip(names_along(views), features, strict=True):
            if axis.count != samples.count:
                raise InputError(
                    f"With affinity='precomputed', view {name!r} must be square, "
                    f"got {(samples.count, axis.count)}."
                )
        features = [samples] * views.count
    layout = ViewLayout(views=views, features=features, columns=columns, groups=positions)
    return Views(matrices=_matrices(given, layout), samples=samples, layout=layout)


def new_views(estimator: BaseEstimator, X: Matrices, layout: ViewLayout) -> Views:
    """The views of `predict` or `transform`, in the training order of the views and of their features."""
    if holds_matrices(X):
        given, views = entries_of(X, "view")
    else:
        X = gathered(X, "X", masks_allowed=True)
        if layout.columns is not None:
            X = in_order(X, layout.columns, "X", COLUMNS)
            X = _validated(estimator, X, layout.groups is not None, reset=False)
        given = [X] if layout.groups is None else [taken(X, chosen, COLUMNS) for chosen in layout.groups]
        views = Axis("view", len(given))
    order = layout.views.order(views.labels, "X")
    if views.count != layout.views.count:
        raise InputError(f"X has {views.count} view(s), but the model was fitted on {layout.views.count}.")
    given, samples = _with_the_same_samples(given, views)
    if order is not None:
        given = [given[position] for position in order]
    return Views(matrices=_matrices(given, layout), samples=samples, layout=layout)


def _validated(estimator: BaseEstimator, X: Any, grouped: bool, *, reset: bool) -> Any:
    """One matrix, checked by scikit-learn's rules. A frame stays one, and its unused columns may be text."""
    with input_errors():
        if grouped and hasattr(X, "columns"):
            validate_data(estimator, X, reset=reset, skip_check_array=True)
            return X
        checked = validate_data(estimator, X, reset=reset, **CHECKS)
    return X if hasattr(X, "columns") else checked


def _positions(group: Any, columns: Axis) -> Array:
    """The columns that a slice, a boolean mask, or labels and integers name."""
    every = np.arange(columns.count)
    if isinstance(group, slice):
        if all(end is None or is_integer(end) for end in (group.start, group.stop)):
            return every[group]
        first = 0 if group.start is None else columns.position(group.start)
        last = columns.count if group.stop is None else columns.position(group.stop)
        return every[first : last + 1 : group.step]  # as in pandas, a slice of labels includes its end
    return columns.select(group, "A group in views")


def _with_the_same_samples(given: list[Any], views: Axis) -> tuple[list[Any], Axis]:
    """The views with their rows in the order of the first one, and the axis of those rows."""
    titles = [f"View {name!r}" for name in names_along(views)]
    given = [gathered(view, title, masks_allowed=True) for view, title in zip(given, titles, strict=True)]
    for view, title in zip(given, titles, strict=True):
        with input_errors(f"{title}: "):
            shape = np.shape(view)
        if len(shape) != 2:
            raise InputError(f"{title} must be a matrix of samples by features, got shape {shape}.")

    samples = Axis("sample", np.shape(given[0])[0], labels_along(given[0], ROWS))
    aligned = []
    for view, title in zip(given, titles, strict=True):
        samples = samples.adopting(labels_along(view, ROWS), title)
        aligned.append(in_order(view, samples, title))
        if aligned[-1] is not view and labels_along(given[0], ROWS) is None:
            raise InputError(
                f"{title} has its samples in another order, and {titles[0]} has no index. Give it one."
            )
    sizes = {name: np.shape(view)[0] for name, view in zip(names_along(views), aligned, strict=True)}
    if len(set(sizes.values())) > 1:
        raise InputError(
            f"The views must have the same samples in their rows, but the row counts are {sizes}. "
            "Mark a missing sample by a row of NaN."
        )
    return aligned, samples


def _matrices(given: list[Any], layout: ViewLayout) -> list[Matrix]:
    matrices = []
    for view, name, features in zip(given, names_along(layout.views), layout.features, strict=True):
        view = in_order(view, features, f"View {name!r}", COLUMNS)
        with input_errors(f"View {name!r}: "):
            matrix = check_array(view, **CHECKS)
        if matrix.shape[1] != features.count:
            raise InputError(
                f"View {name!r} has {matrix.shape[1]} columns, but the model was fitted on {features.count}."
            )
        if sp.issparse(matrix):
            matrix = sp.csr_array(matrix, copy=True)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        matrices.append(matrix)
    return matrices


def presence(views: Views) -> Array:
    """Whether each view has each sample. A missing one is a row of NaN; if sparse, its stored entries are."""
    present = []
    for name, view in zip(views.names, views.matrices, strict=True):
        if isinstance(view, sp.csr_array):
            gaps = sp.csr_array((np.isnan(view.data), view.indices, view.indptr), view.shape).sum(axis=1)
            width = np.diff(view.indptr)
        else:
            gaps = np.isnan(view).sum(axis=1)
            width = view.shape[1]
        partly = np.flatnonzero((gaps > 0) & (gaps < width))
        if len(partly):
            raise InputError(
                f"View {name!r} has NaN or masked entries in part of row {views.samples.label(partly[0])}. "
                "Impute them, or mark the sample as missing by a whole row of NaN."
            )
        present.append(gaps == 0)
    nowhere = np.flatnonzero(~np.any(present, axis=0))
    if len(nowhere):
        raise InputError(f"Sample {views.samples.label(nowhere[0])} is missing (NaN) from every view.")
    return np.array(present)
