"""The classes of the samples that have one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from upcvx.base.containers import is_pandas
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis
from upcvx.models import sizes
from upcvx.models.inputs import SampleValues, in_order, input_errors, is_mapping

UNLABELLED = -1
MARKS = (UNLABELLED, "-1", "-1.0")  # it stays a mark when y is turned into text


@dataclass(frozen=True, eq=False)
class PartialLabels:
    """Whether each sample's class is ``known``, and the ``classes`` of those samples."""

    known: Array
    classes: Array

    @classmethod
    def of(cls, y: SampleValues, samples: Axis) -> "PartialLabels":
        """A sample has no class if ``y`` gives it -1 or "-1", masks it, or is a dict that leaves it out."""
        if is_mapping(y):
            y = _masked_where_absent(y, samples)
        elif isinstance(y, list | tuple) and any(entry is np.ma.masked for entry in y):
            y = [UNLABELLED if entry is np.ma.masked else entry for entry in y]
        y = in_order(y, samples, "y")
        with input_errors():
            classes = column_or_1d(_without_gaps(y), warn=True)
        if len(classes) != samples.count:
            raise InputError(f"y has {len(classes)} labels, but the views have {samples.count} samples.")
        known = np.all([classes != mark for mark in MARKS], axis=0)
        if np.ma.isMaskedArray(y):
            known &= ~np.ma.getmaskarray(y).ravel()
        if not known.any():
            raise InputError("y has no labelled sample: every entry is -1.")
        classes = classes[known]
        try:
            with input_errors():
                assert_all_finite(classes, input_name="y")
                check_classification_targets(classes.tolist() if classes.dtype == object else classes)
                np.sort(classes)
        except TypeError:
            raise InputError("The classes in y must be all text or all numbers. Mark a gap by -1.") from None
        return cls(known=known, classes=classes)

    def indicators(self) -> tuple[Array, Array]:
        """The distinct classes, and a matrix with a 1 at each sample's class."""
        distinct, codes = np.unique(self.classes, return_inverse=True)
        sizes.GRAPH_SCORES.check(len(self.known) * len(distinct))
        indicators = np.zeros((len(self.known), len(distinct)))
        indicators[self.known, codes] = 1.0
        return distinct, indicators


def _masked_where_absent(y: Any, samples: Axis) -> Array:
    classes = np.ma.array([*y.values()] or [UNLABELLED])
    order = samples.order(tuple(y), "y", partial=True)
    return classes if order is None else np.ma.array(classes[order], mask=order < 0)


def _without_gaps(y: Any) -> Any:
    if is_pandas(y) and y.isna().to_numpy().any():
        raise InputError("y contains NaN or another missing value. Mark an unlabelled sample by -1.")
    return y
