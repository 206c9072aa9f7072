"""Views as users give them: a list, a dict, or column groups of one matrix."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from upcvx.base.errors import InputError
from upcvx.base.frames import is_frame, opened, taken
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis, is_integer
from upcvx.models.inputs import (
    LabelledMatrix,
    Matrices,
    entries_of,
    holds_matrices,
    input_errors,
    names_along,
    reordered,
)

Matrix: TypeAlias = Array | sp.csr_array
ColumnGroup: TypeAlias = slice | Sequence[Hashable] | Array
ColumnGroups: TypeAlias = Sequence[ColumnGroup] | Mapping[Any, ColumnGroup]

CHECKS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}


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

    @classmethod
    def of(cls, given: Sequence[LabelledMatrix], layout: ViewLayout) -> "Views":
        pairs = zip(given, layout.features, strict=True)
        matrices = [_canonical(view.with_features(features).values) for view, features in pairs]
        return cls(matrices=matrices, samples=given[0].samples, layout=layout)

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
        given, views = _listed(X)
    else:
        whole = _whole(estimator, X, None, is_grouped=groups is not None)
        columns = replace(whole.features, kind="column")
        given, views = [whole], Axis("view", 1)
        if groups is not None:
            entries, views = entries_of(groups, "view")
            positions = [_positions(group, columns) for group in entries]
            given = _split(whole, positions, views)

    for view in given:
        if square and view.features.count != view.samples.count:
            raise InputError(f"{view.title} must be square as an affinity, got {view.values.shape}.")
    features = [view.samples if square else view.features for view in given]
    return Views.of(given, ViewLayout(views=views, features=features, columns=columns, groups=positions))


def new_views(estimator: BaseEstimator, X: Matrices, layout: ViewLayout) -> Views:
    """The views of `predict` or `transform`, in the training order of the views and of their features."""
    if holds_matrices(X):
        given, views = _listed(X)
    elif layout.columns is None:
        given, views = _listed([X])
    else:
        whole = _whole(estimator, X, layout.columns, is_grouped=layout.groups is not None)
        given = [whole] if layout.groups is None else _split(whole, layout.groups, layout.views)
        views = layout.views
    return Views.of(reordered(tuple(given), layout.views, views, "X"), layout)


def _listed(X: Any) -> tuple[list[LabelledMatrix], Axis]:
    """The views with their rows in the order of the first one, and their own axis."""
    entries, views = entries_of(X, "view")
    given: list[LabelledMatrix] = []
    for entry, name in zip(entries, names_along(views), strict=True):
        view = LabelledMatrix.of(entry, f"View {name!r}", **CHECKS)
        with input_errors(after=" Mark a missing sample by a row of NaN."):
            given.append(view.with_samples(given[-1].samples) if given else view)
        if given[-1].values is not view.values and given[0].samples.labels is None:
            raise InputError(
                f"{view.title} has its samples in another order, "
                f"and {given[0].title} has no index. Give it one."
            )
    return [replace(view, samples=given[-1].samples) for view in given], views


def _whole(estimator: BaseEstimator, X: Any, columns: Axis | None, *, is_grouped: bool) -> LabelledMatrix:
    """A frame with groups is not converted, since its unused columns may be text."""
    X = opened(X)
    return LabelledMatrix.for_estimator(estimator, X, columns, as_given=is_grouped and is_frame(X), **CHECKS)


def _split(whole: LabelledMatrix, groups: list[Array], views: Axis) -> list[LabelledMatrix]:
    parts = [taken(whole.values, group, axis=1) for group in groups]
    return [
        replace(LabelledMatrix.of(part, f"View {name!r}", **CHECKS), samples=whole.samples)
        for part, name in zip(parts, names_along(views), strict=True)
    ]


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


def _canonical(matrix: Any) -> Matrix:
    if sp.issparse(matrix):
        matrix = sp.csr_array(matrix, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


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
