"""The estimators' input as arrays, matched by the labels that scikit-learn's checks would drop."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from upcvx.base.errors import InputError
from upcvx.base.frames import Labels, opened, taken
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of

MatrixLike: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix
Matrices: TypeAlias = MatrixLike | Sequence[MatrixLike] | Mapping[Any, MatrixLike]
SampleValues: TypeAlias = ArrayLike | Mapping[Any, Any]


@contextmanager
def input_errors(before: str = "", after: str = "") -> Iterator[None]:
    """Turn the complaints of scikit-learn's validation into ours, and say which input they are about."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{before}{error}{after}") from None


def is_mapping(values: object) -> bool:
    return isinstance(values, Mapping) and not sp.issparse(values)  # one sparse format is a dict


def holds_matrices(X: Any) -> bool:
    """Whether ``X`` is several matrices, one for each view or task, rather than one."""
    if is_mapping(X) or (isinstance(X, np.ndarray) and X.ndim == 3):
        return True
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1):
        with input_errors("X: "):
            return len(X) > 0 and len(np.shape(opened(next(iter(X))))) == 2
    return False


def row_labels(values: Any) -> Labels | None:
    """The index of a frame or Series, the keys of a dict, or the names of rows that each have one."""
    if isinstance(values, list | tuple):
        names = tuple(getattr(row, "name", None) for row in values if labels_of(row) is not None)
        return names if names and len(names) == len(values) and None not in names else None
    return None if sp.issparse(values) else labels_of(values, -1 if is_mapping(values) else 0)


def entries_of(values: Any, kind: str) -> tuple[tuple[Any, ...], Axis]:
    """The views or tasks in a list, dict or Series, and their axis."""
    if not hasattr(values, "__iter__"):
        raise InputError(f"The {kind}s must be a list or a dict, got {values!r}.")
    entries = tuple(values.values() if is_mapping(values) else values)
    if not entries:
        raise InputError(f"At least one {kind} is needed, but there is none.")
    return entries, Axis(kind, len(entries), None if isinstance(values, list | tuple) else row_labels(values))


def names_along(axis: Axis) -> list[Hashable]:
    """The labels, or the positions if there are none."""
    return list(axis.names or range(axis.count))


def reordered(values: Any, ours: Axis, theirs: Axis, title: str, along: int = 0) -> Any:
    """``values``, which run along ``theirs``, in the order of ``ours``."""
    order = ours.order(theirs.labels, title)
    if theirs.count != ours.count:
        raise InputError(
            f"{title} has {theirs.count} {ours.kind}(s), but there are {ours.count} {ours.kind}s. "
            f"All inputs must have the same {ours.kind}s."
        )
    return values if order is None else taken(values, order, along)


def checked(values: Any, title: str, **checks: Any) -> Any:
    """Floats, by scikit-learn's ``checks``. Masked entries become NaN if those allow it."""
    is_plain = type(values) is np.ndarray and values.dtype == float and values.size
    if is_plain and values.ndim == (2 if checks.get("ensure_2d", True) else 1) and np.isfinite(values).all():
        return values  # scikit-learn's check is slow beside a small task
    with input_errors(f"{title}: "):
        if isinstance(values, list | tuple):
            if any(map(np.ma.isMaskedArray, values)):
                values = np.ma.stack(values)
            elif labels_of(values, 1) is not None:
                values = floats(values, "the rows")  # in one order of their labels
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            if checks.get("ensure_all_finite") != "allow-nan":
                raise InputError("Some entries are masked. Fill them, or leave those samples out.")
            values = np.ma.filled(values.astype(float), np.nan)
        return check_array(values, **{"dtype": np.float64} | checks)


@dataclass(frozen=True, eq=False)
class LabelledMatrix:
    """Samples by features. ``title`` names it in messages."""

    values: Any
    samples: Axis
    features: Axis
    title: str

    @classmethod
    def of(cls, given: Any, title: str, *, as_given: bool = False, **checks: Any) -> Self:
        """The values are `checked`, unless they are to stay ``as_given``."""
        given = opened(given)
        values = given if as_given else checked(given, title, **checks)
        return cls(
            values=values,
            samples=Axis("sample", values.shape[0], row_labels(given)),
            features=Axis("feature", values.shape[1], None if sp.issparse(given) else labels_of(given, 1)),
            title=title,
        )

    @classmethod
    def for_estimator(cls, estimator: BaseEstimator, X: Any, fitted: Axis | None, **checks: Any) -> Self:
        """X with the ``fitted`` features. If there are none yet, the estimator records those of X."""
        X = opened(X)
        matrix = cls.of(X, "X", **checks)
        if fitted is None or fitted.labels is None or matrix.features.labels is None:
            with input_errors():
                validate_data(estimator, X, reset=fitted is None, skip_check_array=True)
        return matrix if fitted is None else matrix.with_features(fitted)

    def with_samples(self, samples: Axis) -> Self:
        samples = samples.adopting(self.samples.labels, self.title)
        values = reordered(self.values, samples, self.samples, self.title)
        return replace(self, values=values, samples=samples)

    def with_features(self, features: Axis) -> Self:
        features = features.adopting(self.features.labels, self.title)
        values = reordered(self.values, features, self.features, self.title, along=1)
        return replace(self, values=values, features=features)


def per_sample(given: Any, samples: Axis, title: str) -> Array:
    """One float for each sample, from a vector, a column or a dict."""
    given = opened(given)
    values = list(given.values()) if is_mapping(given) else given
    array = checked(values, title, ensure_2d=False, ensure_min_samples=0)
    if array.size not in (0, max(array.shape, default=1)):
        raise InputError(f"{title} has shape {array.shape}, but there are {samples.count} samples.")
    return reordered(array.ravel(), samples, Axis("sample", array.size, row_labels(given)), title)


def sample_weights(given: SampleValues | None, samples: Axis) -> Array | None:
    """As `per_sample`, or from one number for all."""
    if given is None:
        return None
    is_number = getattr(given, "ndim", None) == 0 or np.isscalar(given)
    weights = per_sample(np.full(samples.count, given) if is_number else given, samples, "sample_weight")
    if not nonnegative(weights).any():
        raise InputError("Every sample_weight is zero.")
    return weights


def nonnegative(weights: Array) -> Array:
    if (weights < 0).any():
        raise InputError("sample_weight must be at least 0.")
    return weights
