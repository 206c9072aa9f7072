"""The sparse graph of one view, and the links from new samples into it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.models.graph.neighbors import Neighbors
from upcvx.models.graph.scaling import scaler_for
from upcvx.models.graph.views import Matrix

AFFINITIES = ("adaptive", "gaussian", "precomputed")
MOST_NEIGHBORS = 25  # by default
FEWEST_NEIGHBORS = 3  # by default


@dataclass(frozen=True)
class GraphOptions:
    """An estimator's parameters for its graphs. ``n_groups`` counts its clusters or classes."""

    affinity: str
    n_neighbors: int | None
    scaling: str
    exact: bool
    n_groups: int


@dataclass(frozen=True, eq=False)
class Copies:
    """Things sorted into sets of equal ones. Set s is ``members[starts[s]:][:counts[s]]``."""

    keys: Array
    set_of: Array
    counts: Array
    members: Array
    starts: Array

    @classmethod
    def of(cls, keys: Array) -> "Copies":
        distinct, set_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
        members = np.argsort(set_of, kind="stable")
        starts = np.cumsum(counts) - counts
        return cls(keys=distinct, set_of=set_of, counts=counts, members=members, starts=starts)

    @property
    def first(self) -> Array:
        return self.members[self.starts]

    @property
    def ranks(self) -> Array:
        """Where each thing stands within its set."""
        return np.argsort(self.members) - self.starts[self.set_of]

    def sums(self, values: Array) -> Array:
        """The sum of the rows of ``values`` in each set."""
        return np.add.reduceat(values[self.members], self.starts)

    def member(self, sets: Array, ranks: Array) -> Array:
        """The members of ``sets`` at ``ranks``, which wrap around."""
        return self.members[self.starts[sets] + ranks % self.counts[sets]]


class NeighborGraph:
    """Links each node to the nodes at its nearest distinct points. ``matrix`` is the symmetric affinity.

    Nodes that coincide in this view are one point, so copies cannot crowd out the other neighbours.

    Args:
        view: A row for each node.
        present: Whether the view has each node.
        keys: The fingerprint of each row.
        repeats: How many samples each node stands for.
    """

    def __init__(
        self, view: Matrix, present: Array, keys: Array, repeats: Array, options: GraphOptions
    ) -> None:
        self.present = present
        self.nodes = np.flatnonzero(present)
        if not len(self.nodes):
            raise InputError("every sample is missing (NaN).")
        self.affinity = options.affinity
        self.copies = Copies.of(keys[self.nodes])
        self.n_points = len(self.copies.counts)
        self.k = max(0, min(options.n_neighbors or self._default_k(options.n_groups), self.n_points - 2))

        self.scaler = scaler_for(view[self.nodes], options.scaling)
        points = self.scaler(view[self.nodes[self.copies.first]])
        self.neighbors = Neighbors(points, exact=options.exact)
        squares, found = self.neighbors(points, min(self.k + 2, self.n_points))
        # Each point comes first in its own row, also if another lies at the distance 0.
        itself = np.arange(self.n_points)
        found = np.where(found == itself[:, None], found[:, :1], found)
        found[:, 0] = itself
        squares[:, 0] = 0.0
        self.sizes = self._sizes()
        sizes = self.sizes[found]
        sizes[:, 0] = self.copies.counts - 1 + self._surplus(repeats)  # a node is not its own neighbour
        weights = self._weights(squares, sizes)

        own = self.copies.set_of
        self.matrix = symmetrised(self._to_nodes(weights[own], found[own]))

    def _default_k(self, n_groups: int) -> int:
        """No more than the others in an average group. Copies count towards the fewest."""
        typical_copies = int(np.median(self.copies.counts)) - 1
        others_in_group = self.n_points // max(2, n_groups) - 1
        return min(MOST_NEIGHBORS, max(FEWEST_NEIGHBORS - typical_copies, others_in_group))

    def _sizes(self) -> Array:
        """How many nodes each point counts as, for the links into it.

        Sparse rows coincide naturally. In a full view, a point with unusually many nodes is more
        likely a filled-in value, such as the mean, and would soak up the links of all near it.
        """
        counts = self.copies.counts.astype(float)
        return counts if self.neighbors.sparse else np.minimum(counts, np.median(counts))

    def _surplus(self, repeats: Array) -> Array:
        """The weight of each point's repeated samples, where they alone would fill a neighbourhood.

        Such a point keeps to itself: it is a cluster if no other point is near, and else a plain member.
        """
        relative = repeats[self.nodes] / np.median(repeats)
        crowds = np.where(relative > max(self.k, FEWEST_NEIGHBORS), relative, 0.0)
        return np.bincount(self.copies.set_of, crowds)

    def _weights(self, squares: Array, sizes: Array) -> Array:
        """The share of each row's links that goes to each point. The last point lies beyond the reach."""
        if self.affinity == "adaptive":
            kernel = squares[:, -1:] - squares
        else:
            reach = squares[:, -2:][:, :1]  # each row's own bandwidth
            kernel = np.where(squares <= reach, np.exp(-squares / np.where(reach > 0, reach, 1.0)), 0.0)
        weights = kernel * sizes
        all_tied = ~weights.any(axis=1)
        weights[all_tied] = sizes[all_tied]
        totals = weights.sum(axis=1, keepdims=True)
        return weights / np.where(totals > 0, totals, 1.0)

    def _to_nodes(self, weights: Array, points: Array) -> sp.csr_array:
        """Each node's links to points, as links to nodes."""
        linked = weights > 0
        sources = np.repeat(np.arange(len(weights)), linked.sum(axis=1))
        if self.n_points == len(self.nodes):
            targets = self.copies.members[points[linked]]
            weights = weights[linked]
        else:
            sources, targets, weights = self._shared_out(sources, points[linked], weights[linked])
        nodes = self.nodes.astype(np.int32)  # as indices, these make products quicker
        return sp.csr_array((weights, (nodes[sources], nodes[targets])), shape=(len(self.present),) * 2)

    def _shared_out(self, sources: Array, points: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Split each link among its point's nodes; if those are many, among a few that are drawn evenly."""
        copies = self.copies
        is_own = points == copies.set_of[sources]
        choices = np.maximum(np.where(is_own, copies.counts[points] - 1, copies.counts[points]), 1)
        first_choice = np.where(is_own, copies.ranks[sources] + 1, 0)
        pieces = np.minimum(choices, np.ceil(weights * MOST_NEIGHBORS).astype(int))
        offsets = np.random.default_rng(0).integers(choices)
        link = np.repeat(np.arange(len(points)), pieces)
        ranks = first_choice[link] + (offsets[link] + np.arange(len(link))) % choices[link]
        return sources[link], copies.member(points[link], ranks), (weights / pieces)[link]

    def neighbor_means(self, view: Matrix, values: Array) -> Array:
        """For each row of ``view``, the mean of the nodes' ``values``, weighted by its links."""
        squares, found = self.neighbors(self.scaler(view), min(max(self.k, 1) + 1, self.n_points))
        weights = self._weights(squares, self.sizes[found])
        at_points = self.copies.sums(values[self.nodes])
        starts = np.arange(0, found.size + 1, found.shape[1])
        links = sp.csr_array((weights.ravel(), found.ravel(), starts), shape=(len(found), self.n_points))
        return links @ (at_points / self.copies.counts[:, None])


def given_links(view: Matrix) -> sp.csr_array:
    """A precomputed affinity, checked. NaN, as in the row of a missing sample, is no link."""
    matrix = sp.csr_array(view, copy=True)
    negative = matrix.data[matrix.data < 0]
    if len(negative):
        raise InputError(
            f"has {len(negative)} negative entries (down to {negative.min():g}), "
            "but affinities must be >= 0. Use a non-negative kernel, such as the Gaussian."
        )
    matrix.data[np.isnan(matrix.data)] = 0.0
    matrix.eliminate_zeros()
    return matrix


def symmetrised(links: sp.csr_array) -> sp.csr_array:
    """The mean of the links and their reverses. Loops, which change no cut, are dropped."""
    matrix = (links + links.T) / 2
    loops = matrix.diagonal()
    if loops.any():
        matrix = matrix - sp.diags_array(loops)
    matrix.eliminate_zeros()
    return sp.csr_array(matrix)
