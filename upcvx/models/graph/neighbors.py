"""The nearest neighbours within a view, by whichever search costs least."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import row_norms

from upcvx.base.batch import chunks
from upcvx.base.containers import dense
from upcvx.base.errors import require
from upcvx.base.inputs import Array
from upcvx.models.graph.views import Matrix

APPROXIMATE_ABOVE = 8_000  # points
CELL_SIZE = 128  # points in a cell of the approximate search
CELLS_SEARCHED = 8
TREE_FEATURES = 6  # up to these, a tree is exact and fast
# A column with this share of nonzeros costs share**2 in a sparse product, where a term is about 200
# times as dear as in a dense one.
DENSE_FILL = 0.07
BLOCK_ENTRIES = 2_000_000  # distances held at once
DECIMALS = 12  # of a squared distance in units of the mean; rounding there lets ties be exact
PAIR_WIDTH = 250  # dense columns whose products cost as much as all else that is done with a pair


def stays_sparse(points: Matrix) -> bool:
    return points.shape[1] > TREE_FEATURES and (points != 0).sum() < DENSE_FILL * np.prod(points.shape)


def exact_pairs(view: Matrix, n_points: int, *, exact: bool) -> float:
    """The pairs that a search among the distinct points compares one by one. Wide ones count for more."""
    if stays_sparse(view):
        fills = (view != 0).sum(axis=0) / view.shape[0]
        width = (np.minimum(fills / DENSE_FILL, 1.0) ** 2).sum()
    elif exact and view.shape[1] > TREE_FEATURES:
        width = view.shape[1]
    else:
        return 0.0
    return n_points**2 * max(1.0, width / PAIR_WIDTH)


class Search(Protocol):
    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        """The ``count`` smallest squared distances from each query, rising, and the points at them."""


class Neighbors:
    """A search among ``points``, with distances in units of their spread."""

    def __init__(self, points: Matrix, *, exact: bool) -> None:
        self.sparse = stays_sparse(points)
        self.centre = None if self.sparse else points.mean(axis=0)
        points = self._centred(points)
        self.unit = float(np.sqrt(row_norms(points, squared=True).mean())) or 1.0
        points = points / self.unit
        self.search: Search
        if self.sparse:
            self.search = SparseSearch(points)
        elif exact or points.shape[1] <= TREE_FEATURES or len(points) <= APPROXIMATE_ABOVE:
            self.search = DenseSearch(points)
        else:
            self.search = CellSearch(points)

    def _centred(self, points: Matrix) -> Matrix:
        return sp.csr_array(points) if self.centre is None else dense(points) - self.centre

    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        squares, indices = self.search(self._centred(queries) / self.unit, count)
        return np.round(squares, DECIMALS), indices


class DenseSearch:
    def __init__(self, points: Array) -> None:
        algorithm = "kd_tree" if points.shape[1] <= TREE_FEATURES else "brute"
        self.index = NearestNeighbors(algorithm=algorithm).fit(points)

    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        distances, indices = self.index.kneighbors(queries, count)
        return distances**2, indices


class SparseSearch:
    """Exact. The few full columns go through a dense product, and the others through a sparse one."""

    def __init__(self, points: sp.csr_array) -> None:
        self.is_full = np.bincount(points.indices, minlength=points.shape[1]) >= DENSE_FILL * points.shape[0]
        # A last row of squared norms meets a column of ones in the queries.
        self.full = np.vstack([-2 * points[:, self.is_full].toarray().T, row_norms(points, squared=True)])
        self.rare = sp.csr_array(-2 * points[:, ~self.is_full].T)

    def __call__(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        n = queries.shape[0]
        full = np.column_stack([dense(queries[:, self.is_full]), np.ones(n)])
        rare = queries[:, ~self.is_full]
        squares = np.empty((n, count))
        indices = np.empty((n, count), dtype=int)
        for rows in chunks(n, self.rare.shape[1], BLOCK_ENTRIES):
            block = full[rows] @ self.full
            block += (rare[rows] @ self.rare).toarray()
            nearest = np.argpartition(block, count - 1, axis=1)[:, :count]
            found = np.take_along_axis(block, nearest, axis=1)
            indices[rows] = np.take_along_axis(nearest, found.argsort(axis=1), axis=1)
            squares[rows] = np.sort(found, axis=1)
        return np.maximum(squares + row_norms(queries, squared=True)[:, None], 0.0), indices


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
