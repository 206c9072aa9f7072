"""One sparse graph per view, its Laplacian, and the links from new samples into it."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.models.base import input_errors
from upcvx.models.inputs import present_rows
from upcvx.models.neighbors import Neighbors, scaler_for
from upcvx.paradigms import KSparse

AFFINITIES = ("adaptive", "gaussian", "precomputed")
LAPLACIANS = ("unnormalized", "normalized")
SHUFFLES, STANDARD_ERRORS = 12, 5.0


class NeighborGraph:
    """Links each sample of a view to its nearest neighbours. ``matrix`` is the symmetric affinity."""

    def __init__(
        self, view: Any, name: Any, affinity: str, n_neighbors: int, scaling: str, *, exact: bool
    ) -> None:
        self.name, self.affinity, self.shape = name, affinity, view.shape
        self.members = np.flatnonzero(present_rows(view, name))
        if len(self.members) < 2:
            raise InputError(
                f"View {name!r} has {len(self.members)} sample(s), and a graph needs at least 2."
            )
        self.k = max(1, min(n_neighbors, len(self.members) - 2))
        points = view[self.members]
        self.scaler = scaler_for(points, scaling)
        with input_errors(f"View {name!r}: "):
            points = self.scaler.fit_transform(points)
        self.neighbors = Neighbors(points, exact=exact)
        squares, indices = self.neighbors.query(points, min(self.k + 2, len(self.members)))
        indices = _spread_over_copies(squares, indices)
        # Among duplicates a sample need not be its own first neighbour, nor be listed at all.
        is_self = indices == np.arange(len(indices))[:, None]
        is_self &= is_self.cumsum(axis=1) == 1
        is_self[:, -1] |= ~is_self.any(axis=1)
        squares, indices = (found[~is_self].reshape(len(found), -1) for found in (squares, indices))
        links = self._matrix(self._weights(squares), indices, self.members, view.shape[0])
        self.matrix = (links + links.T) / 2

    def _weights(self, squares: Array) -> Array:
        if self.affinity == "adaptive":
            return KSparse(self.k).weights(squares)
        reach = squares[:, self.k - 1 : self.k]  # each sample's own bandwidth
        kernel = np.exp(-(squares - squares[:, :1]) / np.where(reach > 0, reach, 1.0)) * (squares <= reach)
        return kernel / kernel.sum(axis=1, keepdims=True)

    def _matrix(self, values: Array, indices: Array, rows: Array, height: int) -> sp.csr_array:
        positions = (
            np.repeat(rows, values.shape[1]).astype(np.int32),
            self.members[indices].ravel().astype(np.int32),
        )
        matrix = sp.csr_array((values.ravel(), positions), shape=(height, self.shape[0]))
        matrix.eliminate_zeros()
        return matrix

    def links(self, view: Any) -> tuple[sp.csr_array, sp.csr_array]:
        """The affinities of new samples to the old ones, and which old ones they coincide with."""
        rows = np.flatnonzero(present_rows(view, self.name))
        if not len(rows):
            return (nothing := sp.csr_array((view.shape[0], self.shape[0]))), nothing
        given = (
            view[rows].toarray()
            if sp.issparse(view) and getattr(self.scaler, "with_mean", False)
            else view[rows]
        )
        squares, indices = self.neighbors.query(self.scaler.transform(given), self.k + 1)
        links, twins = (
            self._matrix(values, indices, rows, view.shape[0])
            for values in (self._weights(squares), 1.0 * (squares == 0))
        )
        return links, twins


def _spread_over_copies(squares: Array, indices: Array) -> Array:
    """Links into a large set of identical samples, shared among all of them.

    The search returns the same few copies every time, which would make hubs of those.
    """
    crowded = np.flatnonzero(squares[:, -1] == 0)
    sets = np.full(len(indices), -1)
    sets[crowded] = indices[crowded].min(axis=1)
    members = np.random.default_rng(0).permutation(crowded)
    members = members[np.argsort(sets[members], kind="stable")]
    rows, columns = np.nonzero(sets[indices] >= 0)
    first, last = (
        np.searchsorted(sets[members], sets[indices[rows, columns]], side) for side in ("left", "right")
    )
    offsets = np.random.default_rng(1).integers(len(indices), size=len(indices))
    indices[rows, columns] = members[first + (offsets[rows] + columns) % (last - first)]
    return indices


class GivenGraph:
    """A precomputed affinity. It is symmetrised, and loops, which change no cut, are dropped."""

    def __init__(self, view: Any, name: Any) -> None:
        self.name, self.shape = name, view.shape
        if view.shape[0] != view.shape[1]:
            raise InputError(f"With affinity='precomputed', view {name!r} must be square, got {view.shape}.")
        matrix = self.links(view)[0]
        self.matrix = (matrix + matrix.T) / 2 - sp.diags_array(matrix.diagonal())
        self.matrix.eliminate_zeros()

    def links(self, view: Any) -> tuple[sp.csr_array, sp.csr_array]:
        matrix = sp.csr_array(view, copy=True)
        if (matrix.data < 0).any():
            raise InputError(
                f"View {self.name!r} has {(matrix.data < 0).sum()} negative entries (down to "
                f"{np.nanmin(matrix.data):g}), "
                "but affinities must be >= 0. Use a non-negative kernel, such as the Gaussian."
            )
        matrix.data[np.isnan(matrix.data)] = 0.0  # a missing sample has no edges
        return matrix, sp.csr_array(view.shape)


def laplacian(affinity: sp.csr_array, kind: str) -> sp.csr_array:
    """A sample with no edges gets a zero row under either ``kind``."""
    return sp.csr_array(csgraph.laplacian(affinity, normed=kind == "normalized"))


def roughness(matrix: sp.csr_array, F: Array) -> float:
    """``tr(F' L F)``, and exactly 0 where it is no more than the rounding of its own terms."""
    trace = float(np.einsum("ij,ij->", F, matrix @ F))
    return trace if trace > 1e-14 * (matrix.diagonal() @ np.einsum("ij,ij->i", F, F)) else 0.0


def combined(matrices: list[sp.csr_array], coefficients: Array) -> sp.csr_array:
    parts = [c * matrix for c, matrix in zip(coefficients, matrices, strict=True) if c > 0]
    return sum(parts[1:], parts[0]) if parts else 0 * matrices[0]


def corroborated(affinities: list[sp.csr_array]) -> Array:
    """Which views share more edges with the other views than they would with their samples shuffled.

    A view that does not is noise to the rest, however clean its own clusters look.
    """
    rng, n = np.random.default_rng(0), affinities[0].shape[0]
    shares = np.array([1 / (matrix.sum() or 1.0) for matrix in affinities])
    everything, verdicts = combined(affinities, shares), []
    orders = np.array([np.arange(n), *(rng.permutation(n) for _ in range(SHUFFLES))])
    for matrix, share in zip(affinities, shares, strict=True):
        # Two edges per sample meet about a hundred of the others' by chance, whatever n is.
        chosen = np.sort(rng.choice(matrix.nnz, min(matrix.nnz, max(2 * n, 3000)), replace=False))
        ends = (
            orders[:, np.searchsorted(matrix.indptr, chosen, "right") - 1].ravel(),
            orders[:, matrix.indices[chosen]].ravel(),
        )
        others = (
            (everything[ends] - share * matrix[ends]).reshape(len(orders), -1)
            if len(chosen)
            else np.zeros((len(orders), 0))
        )
        real, *chance = others @ matrix.data[chosen]
        verdicts.append(real > np.mean(chance) + STANDARD_ERRORS * np.std(chance) + 1e-9 / n**2)
    return np.array(verdicts)
