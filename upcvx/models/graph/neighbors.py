"""The nearest neighbours within a view, by whichever search costs least."""

import numpy as np
import scipy.sparse as sp
from sklearn import config_context
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import row_norms

from upcvx.base.containers import dense
from upcvx.base.errors import require
from upcvx.base.inputs import Array
from upcvx.models.graph.views import Matrix

APPROXIMATE_ABOVE = 8_000  # points
CELL_SIZE = 128  # points in a cell of the approximate search
CELLS_SEARCHED = 8
TREE_FEATURES = 6  # up to these, a tree is exact and fast
SPARSE_FILL = 0.07  # with a larger share of nonzeros, dense products are the quicker
BLOCK_MEGABYTES = 32  # of distances held at once
DECIMALS = 12  # of a squared distance in units of the mean; rounding there lets ties be exact
# The terms of a product that cost as much as all else that is done with a pair.
DENSE_TERMS = 250
SPARSE_TERMS = 15


def stays_sparse(points: Matrix) -> bool:
    return points.shape[1] > TREE_FEATURES and (points != 0).sum() < SPARSE_FILL * np.prod(points.shape)


def exact_pairs(view: Matrix, n_points: int, *, exact: bool) -> float:
    """The pairs that a search among the distinct points compares one by one. Wide ones count for more."""
    if stays_sparse(view):
        fills = (view != 0).sum(axis=0) / view.shape[0]
        return n_points**2 * max(1.0, fills @ fills / SPARSE_TERMS)
    if exact and view.shape[1] > TREE_FEATURES:
        return n_points**2 * max(1.0, view.shape[1] / DENSE_TERMS)
    return 0.0


class Neighbors:
    """A search among ``points``, with distances in units of their spread."""

    def __init__(self, points: Matrix, *, exact: bool) -> None:
        self.sparse = stays_sparse(points)
        self.centre = None if self.sparse else points.mean(axis=0)
        points = self._centred(points)
        self.unit = float(np.sqrt(row_norms(points, squared=True).mean())) or 1.0
        points = points / self.unit
        exact = exact or self.sparse or points.shape[1] <= TREE_FEATURES or len(points) <= APPROXIMATE_ABOVE
        self.search = ExactSearch(points) if exact else CellSearch(points)

    def _centred(self, points: Matrix) -> Matrix:
        return sp.csr_array(points) if self.centre is None else dense(points) - self.centre

    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        """The ``count`` smallest squared distances from each query, rising, and the points at them."""
        squares, indices = self.search(self._centred(queries) / self.unit, count)
        return np.round(squares, DECIMALS), indices


class ExactSearch:
    def __init__(self, points: Matrix) -> None:
        algorithm = "kd_tree" if points.shape[1] <= TREE_FEATURES else "brute"
        self.index = NearestNeighbors(algorithm=algorithm).fit(points)

    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        with config_context(working_memory=BLOCK_MEGABYTES):
            distances, indices = self.index.kneighbors(queries, count)
        return distances**2, indices


class CellSearch:
    """Approximate. Faiss sorts the points into cells, and looks in those nearest to a query."""

    def __init__(self, points: Array) -> None:
        points = points.astype(np.float32)
        self.cells = require("faiss", "models").index_factory(
            points.shape[1], f"IVF{len(points) // CELL_SIZE},Flat"
        )
        self.cells.cp.max_points_per_centroid = CELL_SIZE // 2
        self.cells.nprobe = CELLS_SEARCHED
        self.cells.train(points)
        self.cells.add(points)

    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        queries = queries.astype(np.float32)
        squares, indices = self.cells.search(queries, count)
        short = indices[:, -1] < 0  # their cells held too few points
        if short.any():
            everywhere = require("faiss", "models").SearchParametersIVF(nprobe=self.cells.nlist)
            squares[short], indices[short] = self.cells.search(queries[short], count, params=everywhere)
        return squares.astype(float), indices
