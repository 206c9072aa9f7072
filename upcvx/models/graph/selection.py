"""Which views the default keeps. A view's loss says how cleanly it splits, not whether it is right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import squareform
from sklearn.preprocessing import normalize

from upcvx.base.inputs import Array
from upcvx.models.graph import mantel
from upcvx.models.graph.laplacians import combined, laplacian
from upcvx.models.linalg import lowest_eigenpairs

SHARED_LINKS = 5.0  # standard deviations above chance; few links are shared by chance, so the tail is long
FOLLOWING = 4.0  # the same for links that keep within clusters
CLEAR = 0.35  # of the blur to expect without clusters; a round cloud in a plane comes down to 0.36 of it
NEGLIGIBLE = 1e-12  # an eigenvalue below this is the rounding of 0, since degrees are about 1
ROUGH = 1e-3  # the eigensolver's tolerance, which is enough for a ratio


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one graph, of mean degree 1, says about ``k`` clusters of the nodes that are ``present``."""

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
    def clusters(self) -> Array:
        """Rows whose product is 1 within a cluster, and 0 between two."""
        return self._eigenpairs[1]

    def is_clear(self) -> bool:
        """Whether the eigenvalues jump after k, and the clusters are more than islands beside a mainland.

        Those of points along a line jump too, but go on rising as steeply.
        """
        last, beyond, further = self._eigenpairs[0]
        of_a_line = ((self.k - 1) / self.k) ** 2
        pairs_together = (self.clusters[self.present].mean(axis=0) ** 2).sum()  # 1/k if they are even
        is_even = pairs_together <= 2 / (self.k + 1)
        return is_even and last / beyond < CLEAR * max(of_a_line, (beyond / further) ** 2)

    def shared_links(self, other: "Evidence") -> float:
        both = self.present & other.present
        return mantel.shared_links(self.among(both), other.among(both))

    def following(self, *others: "Evidence") -> float:
        """How well its links keep within the clusters of the ``others``. A weak view shows here first."""
        both = self.present & np.any([other.present for other in others], axis=0)
        clusters = np.hstack([other.clusters[both] for other in others])
        return mantel.links_within_clusters(self.among(both), clusters)

    def matching(self, votes: Array) -> float:
        """How well the labelled nodes of each class keep within its clusters."""
        both = self.present & votes.any(axis=1)
        return mantel.shared_clusters(self.clusters[both], normalize(votes)[both])


def kept_views(graphs: list[sp.csr_array], present: Array, k: int, votes: Array | None) -> Array:
    """Those that agree with another view; if none does, those with k clear clusters; and else all.

    ``votes`` counts the labels of each class at each node. A view that matches them is never dropped,
    and no other has clear clusters.
    """
    views = [
        Evidence(graph=graph * (has.sum() / (graph.sum() or 1.0)), present=has, k=max(2, k))
        for graph, has in zip(graphs, present, strict=True)
    ]
    kept = np.array(
        [any(one.shared_links(other) > SHARED_LINKS for other in views if other is not one) for one in views]
    )
    if kept.all():  # the usual case, which needs few pairs and no eigenvectors
        return kept
    following = _for_each_pair(views, lambda one, other: max(one.following(other), other.following(one)))
    kept |= following.max(axis=1) > FOLLOWING
    matches = np.array([votes is not None and view.matching(votes) > FOLLOWING for view in views])
    if not kept.any():
        kept = np.array([view.is_clear() for view in views]) & (votes is None or matches)
        return kept | matches if kept.any() else ~kept

    for lone in np.flatnonzero(~kept).tolist():  # too weak to show in any pair, views may still add up
        kept[lone] = views[lone].following(*views[:lone], *views[lone + 1 :]) > FOLLOWING
    # Two measures of the same noise agree too, but on single links more than on clusters.
    links = _for_each_pair(views, Evidence.shared_links)
    if not kept.all() and not (following > np.maximum(links, FOLLOWING)).any():
        kept[_leader(views)] = True
    return kept | matches


def _for_each_pair(views: list[Evidence], score: Callable[[Evidence, Evidence], float]) -> Array:
    return squareform([score(*pair) for pair in combinations(views, 2)])


def _leader(views: list[Evidence]) -> int:
    """The view that loses the least of its links to the clusters that equal weights find."""
    clusters = Evidence(
        graph=combined([view.graph for view in views], np.ones(len(views))),
        present=np.any([view.present for view in views], axis=0),
        k=views[0].k,
    ).clusters
    return int(np.argmax([np.vdot(clusters, view.graph @ clusters) / view.present.sum() for view in views]))
