"""Tasks as users give them: a matrix for each in a list or dict, or one matrix for all."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from upcvx.base.containers import is_pandas
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis
from upcvx.models.inputs import (
    COLUMNS,
    ROWS,
    Matrices,
    entries_of,
    gathered,
    holds_matrices,
    in_order,
    input_errors,
    is_mapping,
    labels_along,
    names_along,
    sample_weights,
)


@dataclass(frozen=True, eq=False)
class TaskLayout:
    """The axes that `fit` saw, with which later input is aligned."""

    tasks: Axis
    features: Axis
    y_is_vector: bool


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A target for each task, and a matrix for each or one for all."""

    matrices: list[Array]
    targets: list[Array]
    layout: TaskLayout

    @property
    def n_entries(self) -> int:
        """Those of X, y and W. `Tasks` pads each matrix to the longest, or to one more row than features."""
        n_features = self.layout.features.count
        lengths = np.array([len(matrix) for matrix in self.matrices])
        padded = np.maximum(lengths, min(lengths.max(), n_features + 1))
        return int((padded.sum() + len(self.targets)) * n_features + sum(map(len, self.targets)))


@dataclass(frozen=True, eq=False)
class NewData:
    """Matrices with their ``samples``, for the ``tasks`` at ``positions`` among those that were fitted."""

    matrices: list[Array]
    samples: list[Axis]
    tasks: Axis
    positions: list[int]
    is_shared: bool


def training_data(estimator: BaseEstimator, X: Matrices, y: Any) -> TrainingData:
    if y is None:
        raise InputError("The regressor requires y to be passed, but the target y is None.")
    if not holds_matrices(X):
        X = gathered(X, "X")
        with input_errors():
            matrix = validate_data(estimator, X, dtype=np.float64)
        Y, tasks = _target_columns(y, Axis("sample", len(matrix), labels_along(X, ROWS)))
        features = Axis("feature", matrix.shape[1], labels_along(X, COLUMNS))
        layout = TaskLayout(tasks=tasks, features=features, y_is_vector=Y.ndim == 1)
        return TrainingData(matrices=[matrix], targets=list(Y.reshape(len(Y), -1).T), layout=layout)

    given, tasks = entries_of(X, "task")
    matrices, samples, features = _matrices(given, tasks, None)
    targets = _target_vectors(y, tasks, samples)
    estimator.n_features_in_ = features.count
    vars(estimator).pop("feature_names_in_", None)  # of an earlier fit to one matrix
    if features.labels is not None and all(isinstance(label, str) for label in features.labels):
        estimator.feature_names_in_ = np.array(features.labels, dtype=object)
    layout = TaskLayout(tasks=tasks, features=features, y_is_vector=False)
    return TrainingData(matrices=matrices, targets=targets, layout=layout)


def new_data(estimator: BaseEstimator, X: Matrices, layout: TaskLayout) -> NewData:
    positions = list(range(layout.tasks.count))
    if not holds_matrices(X):
        X = in_order(gathered(X, "X"), layout.features, "X", COLUMNS)
        with input_errors():
            matrix = validate_data(estimator, X, reset=False, dtype=np.float64)
        samples = [Axis("sample", len(matrix), labels_along(X, ROWS))]
        return NewData(
            matrices=[matrix], samples=samples, tasks=layout.tasks, positions=positions, is_shared=True
        )

    given, tasks = entries_of(X, "task")
    if tasks.labels is not None:
        positions = [layout.tasks.position(name) for name in tasks.labels]
    elif tasks.count == layout.tasks.count:
        tasks = layout.tasks
    else:
        raise InputError(
            f"X must hold {layout.tasks.count} matrices, one for each task, but has {tasks.count}."
        )
    matrices, samples, _ = _matrices(given, tasks, layout.features)
    return NewData(matrices=matrices, samples=samples, tasks=tasks, positions=positions, is_shared=False)


def scoring_data(data: NewData, y: Any, sample_weight: Any) -> tuple[Array, Array | None]:
    """The targets, as columns if the tasks share a matrix and otherwise end to end; and their weights."""
    if data.is_shared:
        samples = data.samples[0].adopting(labels_along(y, ROWS), "y")
        Y, given = _target_columns(y, samples)
        if given.count != data.tasks.count:
            raise InputError(f"y has {given.count} column(s), but there are {data.tasks.count} tasks.")
        order = data.tasks.order(given.labels, "y")
        if order is not None and Y.ndim == 2:
            Y = Y[:, order]
        return Y, sample_weights(sample_weight, samples)

    targets = np.concatenate(_target_vectors(y, data.tasks, data.samples))
    if sample_weight is not None and _is_per_task(sample_weight):
        sample_weight = np.concatenate(
            _target_vectors(sample_weight, data.tasks, data.samples, "sample_weight")
        )
    return targets, sample_weights(sample_weight, _end_to_end(data.samples))


def _is_per_task(values: Any) -> bool:
    if is_mapping(values) or (is_pandas(values) and values.ndim == 2):
        return True
    if isinstance(values, list | tuple):
        return any(map(np.iterable, values))
    return np.ndim(values) == 2 and np.shape(values)[1] > 1


def _end_to_end(samples: list[Axis]) -> Axis:
    count = sum(axis.count for axis in samples)
    labels = [axis.labels for axis in samples]
    if any(entry is None for entry in labels):
        return Axis("sample", count)
    first, *others = labels
    return Axis("sample", count, first.append(others))  # type: ignore[union-attr]


def _matrices(given: list[Any], tasks: Axis, fitted: Axis | None) -> tuple[list[Array], list[Axis], Axis]:
    """Each task's matrix with its features in one order, each one's samples, and those features."""
    matrices = []
    samples = []
    features = fitted
    for name, X in zip(names_along(tasks), given, strict=True):
        title = f"Task {name!r}"
        X = gathered(X, title)
        if features is not None:
            if fitted is None:
                features = features.adopting(labels_along(X, COLUMNS), title)
            X = in_order(X, features, title, COLUMNS)
        with input_errors(f"{title}: "):
            matrix = _finite(X, ndim=2, may_be_empty=fitted is not None)
        if features is None:
            features = Axis("feature", matrix.shape[1], labels_along(X, COLUMNS))
        if matrix.shape[1] != features.count:
            raise InputError(
                f"All tasks must have the same features, but {title.lower()} has {matrix.shape[1]} "
                f"and not {features.count}."
            )
        matrices.append(matrix)
        samples.append(Axis("sample", len(matrix), labels_along(X, ROWS)))
    assert features is not None
    return matrices, samples, features


def _finite(values: Any, *, ndim: int, may_be_empty: bool) -> Array:
    """A float array. scikit-learn's check is slow beside a small task, so sound arrays skip it."""
    is_plain = type(values) is np.ndarray and values.dtype == float and values.ndim == ndim
    if is_plain and values.size and np.isfinite(values).all():
        return values
    return check_array(
        values, dtype=np.float64, ensure_2d=ndim == 2, ensure_min_samples=0 if may_be_empty else 1
    )


def _target_vectors(y: Any, tasks: Axis, samples: list[Axis], name: str = "y") -> list[Array]:
    """A vector for each task, from a list or dict of them, or from the columns of a frame."""
    if is_pandas(y) and y.ndim == 2:
        y = dict(y.items())
    if not isinstance(y, Sized) or (len(y) != tasks.count and not is_mapping(y)):
        raise InputError(f"X has {tasks.count} tasks, so {name} must be a list or dict of as many vectors.")
    pairs = zip(in_order(y, tasks, name), names_along(tasks), samples, strict=True)
    return [_target_vector(values, axis, f"Task {task!r}: {name}") for values, task, axis in pairs]


def _target_vector(values: Any, samples: Axis, title: str) -> Array:
    values = in_order(gathered(values, title), samples, title)
    with input_errors(f"{title}: "):
        vector = _finite(np.atleast_1d(values), ndim=1, may_be_empty=True)
    is_vector = vector.size in (0, max(vector.shape))
    if vector.size != samples.count or not is_vector:
        raise InputError(f"{title} has shape {vector.shape}, but there are {samples.count} samples.")
    return vector.ravel()


def _target_columns(y: Any, samples: Axis) -> tuple[Array, Axis]:
    """The targets of one matrix, from a vector, a matrix, or a dict with a vector for each task."""
    if is_mapping(y):
        entries, tasks = entries_of(y, "task")
        for values in entries:
            samples = samples.adopting(labels_along(values, ROWS), "y")
        return np.column_stack(_target_vectors(y, tasks, [samples] * tasks.count)), tasks
    y = in_order(gathered(y, "y"), samples, "y")
    with input_errors():
        Y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    if len(Y) != samples.count:
        raise InputError(f"y has {len(Y)} rows, but X has {samples.count} samples.")
    return Y, Axis("task", Y[0].size, labels_along(y, COLUMNS))
