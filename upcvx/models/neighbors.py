"""Scaling of a view, and the nearest neighbours within it."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.extmath import row_norms

from upcvx.base.inputs import Array

SCALINGS = ("auto", "tfidf", "features", "samples", "none")
APPROXIMATE_ABOVE = 8_000  # samples
CELL_SIZE, CELLS_SEARCHED = 128, 8


def scaler_for(view: Any, scaling: str) -> Any:
    """An unfitted transformer. "auto" takes non-negative, mostly zero data for counts."""
    if scaling == "auto":
        filled = view.count_nonzero() if sp.issparse(view) else np.count_nonzero(view)
        scaling = "tfidf" if view.min() >= 0 and filled <= 0.25 * np.prod(view.shape) else "features"
    if scaling == "tfidf":
        return make_pipeline(FunctionTransformer(sp.csr_array), TfidfTransformer())
    if scaling == "features":
        return StandardScaler(with_mean=not sp.issparse(view))
    return FunctionTransformer(_standardized_rows if scaling == "samples" else None)


def _standardized_rows(view: Any) -> Array:
    return StandardScaler().fit_transform((view.toarray() if sp.issparse(view) else view).T).T


class Neighbors:
    """Squared distances to the nearest of some ``points``."""

    def __init__(self, points: Any, *, exact: bool) -> None:
        # Ties go by position, and files are often sorted by class, so the positions are shuffled.
        self.order = np.random.default_rng(0).permutation(points.shape[0])
        self.sparse = sp.issparse(points)
        self.centre = None if self.sparse else points.mean(axis=0)
        points = self._centred(points)
        self.unit = float(np.sqrt(row_norms(points, squared=True).mean())) or 1.0
        points = (points / self.unit)[self.order]
        few_features = points.shape[1] <= 6 and not self.sparse  # where a tree is exact and fast
        approximate = not (exact or self.sparse or few_features) and points.shape[0] > APPROXIMATE_ABOVE
        algorithm = "kd_tree" if few_features else "brute"
        self.search = NearestNeighbors(algorithm=algorithm).fit(points)
        self.cells = _inverted_file(points) if approximate else None

    def _centred(self, points: Any) -> Any:
        if self.sparse:
            return sp.csr_array(points)
        return (points.toarray() if sp.issparse(points) else points) - self.centre

    def query(self, points: Any, count: int) -> tuple[Array, Array]:
        """The ``count`` smallest squared distances from each of ``points``, rising, and their indices."""
        points = self._centred(points) / self.unit
        if self.cells is None:
            distances, indices = self.search.kneighbors(points, count)
            squares = distances**2
        else:
            squares, indices = self.cells.search(points.astype(np.float32), count)
            squares = squares.astype(float)
            if len(short := np.flatnonzero(indices[:, -1] < 0)):  # their cells held too few points
                distances, indices[short] = self.search.kneighbors(points[short], count)
                squares[short] = distances**2
        # Rounding lets duplicates and ties be exactly that.
        return np.round(squares, 12), self.order[indices]


def _inverted_file(points: Array) -> Any:
    import faiss

    points = points.astype(np.float32)
    cells: Any = faiss.index_factory(points.shape[1], f"IVF{len(points) // CELL_SIZE},Flat")
    cells.cp.max_points_per_centroid, cells.nprobe = 64, CELLS_SEARCHED
    cells.train(points)
    cells.add(points)
    return cells
