"""The graphs of all views over one set of nodes, whose order does not depend on that of the samples."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.jobs import with_progress
from upcvx.models import sizes
from upcvx.models.graph.affinities import (
    MOST_NEIGHBORS,
    Copies,
    GraphOptions,
    NeighborGraph,
    given_links,
    symmetrised,
)
from upcvx.models.graph.fingerprints import Fingerprints, node_keys
from upcvx.models.graph.laplacians import combined
from upcvx.models.graph.neighbors import exact_pairs, stays_sparse
from upcvx.models.graph.views import Matrix, Views, presence
from upcvx.models.inputs import input_errors, names_along


class MultiGraph(ABC):
    """One symmetric affinity for each view. A node is a sample together with its repeats."""

    nodes: Copies  # the samples of each node
    matrices: list[sp.csr_array]
    present: Array  # whether each view has each node
    n_points: list[int]  # how many nodes each view tells apart

    @property
    def size(self) -> int:
        return len(self.nodes.counts)

    @abstractmethod
    def neighbor_sums(self, view: int, matrix: Matrix, values: Array) -> tuple[Array, Array]:
        """For new samples in one view: their links times the nodes' ``values``, and the links' totals."""

    @abstractmethod
    def recognise(self, views: Views) -> tuple[Array, Array]:
        """The node that each new sample repeats, or -1; and whether each view has each of them."""

    def extend(self, views: Views, values: Array, coefficients: Array) -> Array:
        """The nodes' ``values`` at new samples: a repeat's own, or else the mean of the neighbours'."""
        nodes, present = self.recognise(views)
        rows = np.zeros((len(nodes), values.shape[1]))
        rows[nodes >= 0] = values[nodes[nodes >= 0]]
        totals = np.where(nodes >= 0, 1.0, 0.0)
        # Views of weight 0 serve only the samples that no other view links.
        for factors in (coefficients, np.where(coefficients > 0, 0.0, 1.0)):
            unlinked = totals == 0
            for view in np.flatnonzero(factors).tolist():
                chosen = np.flatnonzero(unlinked & present[view])
                if len(chosen):
                    with input_errors(f"View {views.names[view]!r} "):
                        sums, linked = self.neighbor_sums(view, views.matrices[view][chosen], values)
                    rows[chosen] += factors[view] * sums
                    totals[chosen] += factors[view] * linked
        return rows / np.where(totals > 0, totals, 1.0)[:, None]

    def make_up_for_gaps(self, kept: Array) -> None:
        """Give every node its full degree in the sum of the ``kept`` views, whichever of them it lacks.

        Otherwise the nodes with few views hang loosely, and the lowest eigenvectors single them out.
        """
        n_views = self.present[kept].sum(axis=0)
        if (n_views == kept.sum()).all():
            return
        # Nodes that only dropped views have keep their links there. Every kept view carries a part of those.
        n_dropped = self.present[~kept].sum(axis=0)
        shares = np.where(n_views == 0, 1 / np.maximum(n_dropped, 1), 0.0)
        links = sp.diags_array(shares) @ combined(self.matrices, ~kept)
        borrowed = links.maximum(links.T)
        scale = sp.diags_array(np.sqrt(kept.sum() / np.maximum(n_views, 1)))
        for view in np.flatnonzero(kept):
            self.matrices[view] = sp.csr_array(scale @ self.matrices[view] @ scale + borrowed)

    def among_samples(self, matrix: sp.csr_array) -> sp.csr_array:
        """An affinity of the nodes as one of the samples. A link to a node goes to one of its repeats."""
        links = matrix[self.nodes.set_of].tocoo()
        targets = self.nodes.member(links.col, self.nodes.ranks[links.row])
        n = links.shape[0]
        return symmetrised(sp.csr_array((links.data, (links.row, targets.astype(links.row.dtype))), (n, n)))


class NeighborGraphs(MultiGraph):
    """From views of features."""

    def __init__(self, views: Views, options: GraphOptions, *, progress: bool) -> None:
        _check_size(views, options)
        present = presence(views)
        self.in_view = []
        pairs = 0.0
        for matrix, has in zip(views.matrices, present, strict=True):
            rows = matrix[has]
            self.in_view.append(Fingerprints(rows))
            pairs += exact_pairs(rows, len(np.unique(self.in_view[-1].keys)), exact=options.exact)
        sizes.GRAPH_PAIRS.check(pairs)
        keys = np.zeros(present.shape, dtype=np.uint64)
        keys[present] = np.concatenate([fingerprints.keys for fingerprints in self.in_view])
        self.overall = Fingerprints(_marked(keys, present))
        self.nodes = Copies.of(self.overall.keys)

        first = self.nodes.first
        self.present = present[:, first]
        self.graphs = []
        for view, name in enumerate(with_progress(views.names, "graphs", progress)):
            with input_errors(f"View {name!r}: "):
                graph = NeighborGraph(
                    view=views.matrices[view][first],
                    present=self.present[view],
                    keys=keys[view, first],
                    repeats=self.nodes.counts,
                    options=options,
                )
            self.graphs.append(graph)
        self.matrices = [graph.matrix for graph in self.graphs]
        self.n_points = [graph.n_points for graph in self.graphs]

    def recognise(self, views: Views) -> tuple[Array, Array]:
        present = presence(views)
        keys = np.array([key(view) for key, view in zip(self.in_view, views.matrices, strict=True)])
        overall = self.overall(_marked(keys, present))
        nodes = np.minimum(np.searchsorted(self.nodes.keys, overall), self.size - 1)
        return np.where(self.nodes.keys[nodes] == overall, nodes, -1), present

    def neighbor_sums(self, view: int, matrix: Matrix, values: Array) -> tuple[Array, Array]:
        return self.graphs[view].neighbor_means(matrix, values), np.ones(matrix.shape[0])


def _marked(keys: Array, present: Array) -> Array:
    """A row of the views' keys for each sample. A missing view gets 1, since zeros have the key 0."""
    return np.where(present, keys, np.uint64(1)).T


def _check_size(views: Views, options: GraphOptions) -> None:
    n = views.samples.count
    if n < 2:
        raise InputError(f"There is {n} sample, and a graph needs at least 2.")
    if options.n_neighbors is not None and options.n_neighbors >= n:
        raise InputError(f"n_neighbors={options.n_neighbors} needs more than the {n} samples that there are.")
    sizes.GRAPH_LINKS.check(n * len(views.matrices) * max(options.n_neighbors or 0, MOST_NEIGHBORS))
    sizes.GRAPH_ENTRIES.check(sum(_entries(view, options.scaling) for view in views.matrices))


def _entries(view: Matrix, scaling: str) -> int:
    """How many numbers the search holds."""
    if isinstance(view, sp.csr_array) and scaling != "samples" and stays_sparse(view):
        return view.nnz
    return view.shape[0] * view.shape[1]


class GivenGraphs(MultiGraph):
    """From precomputed affinities. Every sample is a node."""

    def __init__(self, views: Views) -> None:
        sizes.GRAPH_ENTRIES.check(sum((view != 0).sum() for view in views.matrices))
        matrices = []
        for name, view in zip(views.names, views.matrices, strict=True):
            with input_errors(f"View {name!r} "):
                matrices.append(symmetrised(given_links(view)))
        keys = Fingerprints(np.column_stack([node_keys(matrix) for matrix in matrices])).keys
        # Only their names can tell apart the nodes that a symmetry of the graphs swaps.
        order = np.lexsort((np.array(list(map(repr, names_along(views.samples)))), keys))
        self.nodes = Copies.of(np.argsort(order))
        self.matrices = [matrix[order][:, order].sorted_indices() for matrix in matrices]
        self.present = np.array([np.diff(matrix.indptr) > 0 for matrix in self.matrices])
        self.n_points = self.present.sum(axis=1).tolist()
        self.factors = np.ones(len(matrices))

    def level(self, kept: Array) -> None:
        """Give the views the typical mean degree of the ``kept`` ones, so that none prevails by its units."""
        degrees = np.array([matrix.sum() for matrix in self.matrices]) / np.maximum(self.n_points, 1)
        linked = degrees > 0
        if linked.sum() > 1:
            self.factors[linked] = np.exp(np.log(degrees[linked & kept]).mean()) / degrees[linked]
            self.matrices = [
                factor * matrix for factor, matrix in zip(self.factors, self.matrices, strict=True)
            ]

    def recognise(self, views: Views) -> tuple[Array, Array]:
        n = views.samples.count
        return np.full(n, -1), np.ones((len(self.matrices), n), dtype=bool)

    def neighbor_sums(self, view: int, matrix: Matrix, values: Array) -> tuple[Array, Array]:
        links = self.factors[view] * given_links(matrix)
        return links @ values[self.nodes.set_of], links.sum(axis=1)
