"""The classes of the samples that have one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from upcvx.base.errors import InputError
from upcvx.base.frames import missing, opened
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis
from upcvx.models import sizes
from upcvx.models.inputs import input_errors, is_mapping, reordered, row_labels

UNLABELLED = -1
MARKS = ("-1", "-1.0", "nan")  # as text, so that they stay marks when y is turned into text


@dataclass(frozen=True, eq=False)
class PartialLabels:
    """Whether each sample's class is ``known``, and the ``classes`` of those samples."""

    known: Array
    classes: Array

    @classmethod
    def of(cls, y: Any, samples: Axis) -> "PartialLabels":
        """A sample has no class if ``y`` gives it -1, leaves it out, or has a missing value for it."""
        y = opened(y)
        labels = row_labels(y)
        if is_mapping(y):
            order = samples.order(labels, "y", partial=True)
            entries = [*y.values(), None]
            y = entries[:-1] if order is None else [entries[position] for position in order]
            labels = None
        elif np.ma.isMaskedArray(y):
            y = y.tolist()  # with None where it is masked
        if isinstance(y, list | tuple):
            y = [None if entry is np.ma.masked else entry for entry in y]
        with input_errors():
            classes = column_or_1d(y, warn=True)
        classes = reordered(classes, samples, Axis("sample", len(classes), labels), "y")
        known = ~missing(classes) & ~np.isin(classes.astype(str), MARKS)
        if not known.any():
            raise InputError("y has no labelled sample: every entry is -1, NaN or missing.")
        classes = classes[known]
        if classes.dtype == object and not any(isinstance(entry, str) for entry in classes):
            classes = np.array(classes.tolist())  # numbers that only the gaps made into objects
        try:
            with input_errors():
                assert_all_finite(classes, input_name="y")
                check_classification_targets(classes.tolist() if classes.dtype == object else classes)
                np.sort(classes)
        except TypeError:
            raise InputError("The classes in y must be all text or all numbers.") from None
        return cls(known=known, classes=classes)

    def indicators(self) -> tuple[Array, Array]:
        """The distinct classes, and a matrix with a 1 at each sample's class."""
        distinct, codes = np.unique(self.classes, return_inverse=True)
        sizes.GRAPH_SCORES.check(len(self.known) * len(distinct))
        indicators = np.zeros((len(self.known), len(distinct)))
        indicators[self.known, codes] = 1.0
        return distinct, indicators
