"""Tasks as users give them: a matrix for each in a list or dict, or one matrix for all."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from upcvx.base.frames import end_to_end, is_frame, opened
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis, labels_of
from upcvx.models.inputs import (
    LabelledMatrix,
    Matrices,
    checked,
    entries_of,
    holds_matrices,
    is_mapping,
    names_along,
    per_sample,
    reordered,
    row_labels,
    sample_weights,
)


@dataclass(frozen=True, eq=False)
class TaskInputs:
    """Matrices with the same ``features``: one for each of the ``tasks``, or one for all if that is None."""

    matrices: list[Array]
    samples: list[Axis]
    features: Axis
    tasks: Axis | None

    @classmethod
    def of(cls, estimator: BaseEstimator, X: Matrices, fitted: Axis | None = None) -> Self:
        """X with the ``fitted`` features. If there are none yet, the estimator records those of X."""
        given = []
        tasks = None
        if holds_matrices(X):
            entries, tasks = entries_of(X, "task")
            features = fitted
            for entry, name in zip(entries, names_along(tasks), strict=True):
                matrix = LabelledMatrix.of(entry, f"Task {name!r}", ensure_min_samples=int(fitted is None))
                given.append(matrix if features is None else matrix.with_features(features))
                features = given[-1].features
            if fitted is None:
                _record(estimator, given[-1].features)
        else:
            given = [LabelledMatrix.for_estimator(estimator, X, fitted)]
        return cls(
            matrices=[matrix.values for matrix in given],
            samples=[matrix.samples for matrix in given],
            features=given[-1].features,
            tasks=tasks,
        )

    def targets(self, y: Any, name: str = "y") -> tuple[list[Array], Axis]:
        """A vector for each task in the order of its samples, and the tasks."""
        y = opened(y)
        if self.tasks is None and not is_mapping(y):
            Y = checked(y, name, ensure_2d=False)
            Y = reordered(Y.reshape(len(Y), -1), self.samples[0], Axis("sample", len(Y), row_labels(y)), name)
            return list(Y.T), Axis("task", Y.shape[1], labels_of(y, 1))

        entries, tasks = entries_of(dict(y.items()) if is_frame(y) else y, "task")
        if self.tasks is None:
            shared = self.samples[0]
            for entry in entries:
                shared = shared.adopting(row_labels(entry), name)
            samples = [shared] * tasks.count
        else:
            entries = reordered(entries, self.tasks, tasks, name)
            tasks, samples = self.tasks, self.samples
        triples = zip(entries, samples, names_along(tasks), strict=True)
        return [per_sample(entry, axis, f"Task {task!r}: {name}") for entry, axis, task in triples], tasks

    def weights(self, given: Any) -> Array | None:
        """One for each sample, with the tasks end to end."""
        if self.tasks is not None and _is_per_task(given):
            given = np.concatenate(self.targets(given, "sample_weight")[0])
        count = sum(axis.count for axis in self.samples)
        labels = [axis.labels for axis in self.samples if axis.labels is not None]
        is_labelled = len(labels) == len(self.samples)
        return sample_weights(given, Axis("sample", count, end_to_end(labels) if is_labelled else None))


def _record(estimator: BaseEstimator, features: Axis) -> None:
    """What scikit-learn records of one matrix."""
    estimator.n_features_in_ = features.count
    vars(estimator).pop("feature_names_in_", None)  # of an earlier fit
    if features.names and all(isinstance(name, str) for name in features.names):
        estimator.feature_names_in_ = np.array(features.names, dtype=object)


def _is_per_task(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(map(np.iterable, values))
    return is_mapping(values) or (len(np.shape(values)) == 2 and np.shape(values)[1] > 1)
