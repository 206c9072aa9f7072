"""The scaling of a view before distances are taken in it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize, scale
from sklearn.utils.sparsefuncs import mean_variance_axis

from upcvx.base.containers import dense
from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, Array
from upcvx.models.graph.views import Matrix

SCALINGS = ("auto", "tfidf", "features", "samples", "none")
COUNTS_FILL = 0.25  # "auto" takes a non-negative view with at most this share of nonzeros for counts
LARGEST_TYPICAL_COUNT = 4  # the mean count of a word where it occurs, for all but the rarest words
# A column whose range is within this share of its size is a constant with rounding errors.
FLOAT64_NOISE = 64 * EPS
FLOAT32_NOISE = 8 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class ColumnScaler:
    """Divides each column by its unit, and then scales each row to length 1 if ``unit_rows``."""

    units: Array
    unit_rows: bool = False

    def __call__(self, view: Matrix) -> Matrix:
        if isinstance(view, sp.csr_array):
            scaled = sp.csr_array(
                (view.data / self.units[view.indices], view.indices, view.indptr), view.shape
            )
        else:
            scaled = view / self.units
        return normalize(scaled, copy=False) if self.unit_rows else scaled


def scaler_for(view: Matrix, scaling: str) -> Callable[[Matrix], Matrix]:
    """The function that scales samples like those of ``view``."""
    if scaling == "samples":
        return _standardized_rows
    if scaling == "none":
        # One unit for all columns keeps the squares within range, and a power of 2 rounds nothing.
        return ColumnScaler(np.full(view.shape[1], np.ldexp(1.0, np.frexp(abs(view).max())[1] - 1)))
    if scaling == "tfidf":
        if view.min() < 0:
            raise InputError("scaling='tfidf' needs counts, but there are negative entries.")
        return ColumnScaler(1 / _inverse_frequencies(view), unit_rows=True)
    if scaling == "auto" and view.min() >= 0 and _filled(view).sum() <= COUNTS_FILL * np.prod(view.shape):
        return ColumnScaler(_count_units(view) / _inverse_frequencies(view), unit_rows=True)
    return ColumnScaler(_deviations(view))


def _filled(view: Matrix) -> Array:
    return (view != 0).sum(axis=0)


def _count_units(view: Matrix) -> Array:
    """What stands for one occurrence in each column, which may hold lengths or prices in place of counts.

    It is the smallest positive entry, unless that makes the typical entry larger than word counts are.
    """
    entries = sp.coo_array(view)
    smallest = np.full(view.shape[1], np.inf)
    np.minimum.at(smallest, entries.col, entries.data)
    typical = view.sum(axis=0) / np.maximum(_filled(view), 1)
    return np.where(typical > 0, np.maximum(smallest, typical / LARGEST_TYPICAL_COUNT), 1.0)


def _inverse_frequencies(view: Matrix) -> Array:
    return np.log((1 + view.shape[0]) / (1 + _filled(view))) + 1


def _deviations(view: Matrix) -> Array:
    """The standard deviation of each column; inf for a constant one, which then counts for nothing."""
    highest = dense(view.max(axis=0))
    lowest = dense(view.min(axis=0))
    sizes = np.maximum(highest, -lowest)
    sizes[sizes == 0] = 1.0
    ranges = highest / sizes - lowest / sizes
    constant = ranges <= FLOAT64_NOISE
    for column in np.flatnonzero(~constant & (ranges <= FLOAT32_NOISE)):
        constant[column] = _was_float32(dense(view[:, [column]]))

    relative = ColumnScaler(sizes)(view)
    if isinstance(relative, np.ndarray):
        variances = relative.var(axis=0)
    else:
        _, variances = mean_variance_axis(relative, axis=0)
    return np.where(constant, np.inf, sizes * np.sqrt(variances))


def _was_float32(values: Array) -> bool:
    """Whether the values show the rounding of float32. Whole numbers are taken as exact."""
    fractions = np.frexp(values)[0]
    return bool((fractions == fractions.astype(np.float32)).all() and (values % 1).any())


def _standardized_rows(view: Matrix) -> Array:
    return scale(dense(view), axis=1)
