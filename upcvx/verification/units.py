"""What the error of a weight is measured against. Items run along the last axis."""

import numpy as np

from upcvx.base.inputs import Array

# Ten weights of 0.1 may each be off by the tolerance. Smaller ones may be off by less, in proportion.
TYPICAL_WEIGHTS_PER_UNIT = 10


def overall_size(optimum: Array, total: float | None) -> Array:
    """The total; on the orthant the largest weight, or 1 if all of them are 0."""
    largest = optimum.max(axis=-1, keepdims=True)
    if total is not None:
        return np.full_like(largest, total)
    return np.where(largest > 0, largest, 1.0)


def own_sizes(optimum: Array, total: float | None) -> Array:
    """Each weight, or the mean weight if that is more."""
    mean = optimum.mean(axis=-1, keepdims=True)
    if total is None:  # with no total to share, one huge weight must not make the others look negligible
        mean = np.where(mean > 0, np.minimum(mean, 1.0), 1.0)
    return np.maximum(optimum, mean)


def error_units(optimum: Array, total: float | None) -> Array:
    """The unit of each weight's error: the overall size, or less where the weights are small."""
    return np.minimum(overall_size(optimum, total), TYPICAL_WEIGHTS_PER_UNIT * own_sizes(optimum, total))
