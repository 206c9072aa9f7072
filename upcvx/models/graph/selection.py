"""Which views the default keeps. A view's loss says how cleanly it splits, not whether it is right."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from upcvx.base.inputs import Array
from upcvx.models.graph import mantel
from upcvx.models.graph.laplacians import combined, laplacian
from upcvx.models.graph.multigraph import MultiGraph
from upcvx.models.linalg import lowest_eigenpairs

AGREEMENT = 5.0  # standard deviations above chance
FOLLOWING = 4.0  # the same for a view's last chance, where a good one dropped costs more than noise kept
STRONG_AGREEMENT = 0.5  # of the excess over chance in two views that both show the same clusters perfectly
MANY_CLUSTERS = 10  # what is strong agreement on this many clusters is strong on more
CLEAR = 0.35  # of the blur to expect without clusters; a round cloud in a plane comes down to 0.36 of it
VAGUE = 0.5  # the most blur at which a graph can be said to have clusters
NEGLIGIBLE = 1e-12  # an eigenvalue below this is the rounding of 0, since degrees are about 1
SHARPENED = 0.85  # views that see the same clusters through separate noise have a sum of less blur than this
ROUGH = 1e-3  # the eigensolver's tolerance, which is enough for a ratio
MATCHING_LABELS = 0.9  # the share of labels that must follow a view's clusters, if those are the classes


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one graph says about ``k`` clusters."""

    graph: sp.csr_array
    present: Array
    k: int

    def among(self, nodes: Array) -> sp.csr_array:
        return self.graph if nodes.all() else self.graph[nodes][:, nodes]

    @cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        """Eigenvalues k, k + 1 and k + 2, and the first k eigenvectors as unit rows."""
        embedding = np.zeros((len(self.present), self.k))
        if self.present.sum() < self.k + 2:
            return np.ones(3), embedding
        spectrum = lowest_eigenpairs(laplacian(self.among(self.present)), self.k + 2, tol=ROUGH)
        embedding[self.present] = normalize(spectrum.vectors[:, : self.k])
        return np.maximum(spectrum.values[-3:], NEGLIGIBLE), embedding

    @property
    def embedding(self) -> Array:
        return self._eigenpairs[1]

    @property
    def blur(self) -> float:
        """Eigenvalue k over eigenvalue k + 1: 0 if the graph has k pieces, and near 1 without k clusters."""
        last, beyond, _ = self._eigenpairs[0]
        return last / beyond

    def is_clear(self, votes: Array | None = None) -> bool:
        """Whether it has k clear clusters, and those are the classes if there are ``votes`` for any.

        Points along a line have little blur too, but their further eigenvalues go on rising steeply.
        """
        _, beyond, further = self._eigenpairs[0]
        of_a_line = ((self.k - 1) / self.k) ** 2
        if self.blur >= CLEAR * max(of_a_line, (beyond / further) ** 2):
            return False
        if votes is None:
            return True
        centres = normalize(votes.T @ self.embedding)
        nearest = (self.embedding @ centres.T).argmax(axis=1)
        matching = np.take_along_axis(votes, nearest[:, None], axis=1)[self.present].sum()
        return bool(matching >= MATCHING_LABELS * votes[self.present].sum())

    def shared_links(self, other: "Evidence") -> mantel.Overlap:
        both = self.present & other.present
        return mantel.shared_links(self.among(both), other.among(both))

    def is_followed_by(self, other: "Evidence") -> bool:
        """Whether the other's links keep within this one's clusters. A weak view shows here first."""
        both = self.present & other.present
        return mantel.links_within_clusters(other.among(both), self.embedding[both]).score > FOLLOWING


def kept_views(graphs: MultiGraph, n_groups: int, votes: Array | None) -> Array:
    """Whether each view is kept. ``votes`` counts the labels of each class at each node.

    Views that agree with another are kept, and all are if none does. But views without clear
    clusters neither push out a view that has them, nor blur it.
    """
    k = max(2, n_groups)
    kept = np.array(graphs.n_points) > 1  # a constant view says nothing
    if kept.sum() <= 1:
        return kept if kept.any() else ~kept
    views = [
        Evidence(graph=_in_unit_degrees(graphs.matrices[view]), present=graphs.present[view], k=k)
        for view in np.flatnonzero(kept)
    ]
    overlaps = {
        pair: views[pair[0]].shared_links(views[pair[1]]) for pair in combinations(range(len(views)), 2)
    }
    strong_lift = 1 + STRONG_AGREEMENT * (min(k, MANY_CLUSTERS) - 1)
    if all(overlap.score > AGREEMENT and overlap.lift > strong_lift for overlap in overlaps.values()):
        return kept

    agreed = _agreed(views, overlaps)
    # A view with no more than k distinct values has clear clusters whatever they mean.
    has_room = np.array(graphs.n_points)[kept] > k
    clear = has_room & [view.is_clear(votes) for view in views]
    kept[kept] = _chosen(views, agreed, clear)
    return kept


def _in_unit_degrees(graph: sp.csr_array) -> sp.csr_array:
    return graph * (graph.shape[0] / (graph.sum() or 1.0))


def _agreed(views: list[Evidence], overlaps: dict[tuple[int, int], mantel.Overlap]) -> Array:
    """Whether each view agrees with some other."""
    agreed = np.zeros(len(views), dtype=bool)
    for pair, overlap in overlaps.items():
        agreed[list(pair)] |= overlap.score > AGREEMENT
    for lone in np.flatnonzero(~agreed).tolist():
        for other, view in enumerate(views):
            if other != lone and views[lone].is_followed_by(view):
                agreed[[lone, other]] = True
    return agreed


def _chosen(views: list[Evidence], agreed: Array, clear: Array) -> Array:
    majority = agreed if agreed.any() else ~agreed
    if not clear.any():
        return majority
    blurs = np.array([view.blur for view in views])
    together = Evidence(
        graph=combined([view.graph for view in views], majority),
        present=np.array([view.present for view in views])[majority].max(axis=0),
        k=views[0].k,
    )
    is_sharpened = together.blur <= SHARPENED * blurs[majority].min()
    holds_up = together.is_clear() if clear[majority].any() else together.blur <= VAGUE
    if is_sharpened or holds_up:
        return majority
    has_clusters = clear | (agreed & (blurs <= VAGUE))
    return majority & has_clusters if (majority & has_clusters).any() else has_clusters
