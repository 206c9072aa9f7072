"""Multi-view spectral embedding and clustering (the paper's MSE and AMGL)."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, integer
from upcvx.models.graph.base import Fit, MultiGraphModel, documented
from upcvx.models.graph.laplacians import combined
from upcvx.models.inputs import Matrices
from upcvx.models.linalg import lowest_eigenpairs


@dataclass(frozen=True, eq=False)
class Eigenvectors(Fit):
    """F holds the lowest of a weighted sum of Laplacians, whose other eigenvalues lie above ``floor``."""

    floor: float
    n_pieces: int

    @classmethod
    def of(cls, laplacians: list[sp.csr_array], k: int, coefficients: Array, last: Self | None) -> Self:
        matrix = combined(laplacians, coefficients)
        if last is None:
            spectrum = lowest_eigenpairs(matrix, k)
        else:
            # Laplacians are semidefinite, so no eigenvalue shrinks by more than some coefficient does.
            used = last.coefficients > 0
            shrinkage = (coefficients[used] / last.coefficients[used]).min()
            spectrum = lowest_eigenpairs(matrix, k, guess=last.F, floor=shrinkage * last.floor)
        return cls(
            coefficients=coefficients, F=spectrum.vectors, floor=spectrum.floor, n_pieces=spectrum.n_pieces
        )


class Spectral(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MultiGraphModel):
    _depth_of_graphs = 2

    def _embed(self, X: Matrices, k: int, name: str) -> None:
        views = self._training_views(X)
        if integer(k, name) > views.samples.count:
            raise InputError(f"{name}={k} exceeds n_samples={views.samples.count}.")
        laplacians = self._build_graphs(views, k)
        if k > self._graphs.size:
            raise InputError(f"{name}={k} exceeds the {self._graphs.size} distinct sample(s).")
        eigenvectors: Eigenvectors = self._learn(laplacians, partial(Eigenvectors.of, laplacians, k))
        self._vectors = eigenvectors.F
        nodes = self._graphs.nodes
        self._node_embedding = _orthonormal(self._vectors, nodes.counts)
        self.embedding_ = self._node_embedding[nodes.set_of]
        self._n_features_out = k

        pieces = eigenvectors.n_pieces
        if pieces > k > 1:
            warnings.warn(
                f"The weighted graph has {pieces} connected components, which outnumber {name}={k}, so how "
                "they are grouped is arbitrary. Raise n_neighbors, or cap the weights with max_weight.",
                stacklevel=3,
            )

    def transform(self, X: Matrices) -> Array:
        """Embed new samples, each as the weighted mean of its neighbours' embeddings.

        With ``affinity="precomputed"``, each view holds affinities from new to training samples.
        """
        views = self._new_views(X)
        return self._graphs.extend(views, self._node_embedding, self.coefficients_)

    def fit_transform(self, X: Matrices, y: object = None) -> Array:
        """Fit, and return ``embedding_``."""
        return self.fit(X).embedding_


def _orthonormal(vectors: Array, repeats: Array) -> Array:
    """The nearest basis of the same space that is orthonormal once each row is repeated."""
    if repeats.max() == 1:
        return vectors
    values, axes = np.linalg.eigh(vectors.T @ (repeats[:, None] * vectors))
    return vectors @ (axes / np.sqrt(values)) @ axes.T


@documented
@dataclass(eq=False, repr=False)
class MultiViewSpectralEmbedding(Spectral):
    """Orthonormal F that minimises the paradigm's value of the losses ``tr(F' L_i F)``.

    The paper's MSE is ``paradigm=ExponentialDecay(gamma)``. As there, F includes the eigenvector
    of eigenvalue 0. X is a list or dict of views; a row of NaN marks a missing sample.

    Args:
        n_components: The number of columns of F.
        shared: parameters
        random_state: Has no effect, since the embedding is deterministic; all estimators take it.

    Attributes:
        embedding_: F.
        weights_: The weight of each view. ``coefficients_`` multiply the Laplacians.
        losses_: The loss of each view; inf if it was dropped.
        view_names_: The keys of the views, or their positions.
        dropped_views_: The names of those that the default dropped.
        sample_names_: The index of the samples if they have one, in the order of all results.
        history_: The objective after each of the ``n_iter_`` rounds.
    """

    n_components: int = 2

    def fit(self, X: Matrices, y: object = None) -> Self:
        """Learn the embedding and the weights of the views."""
        self._embed(X, self.n_components, "n_components")
        return self


@documented
@dataclass(eq=False, repr=False)
class MultiViewSpectralClustering(ClusterMixin, Spectral):
    """k-means on the unit rows of a `MultiViewSpectralEmbedding`, whose attributes it also has.

    The paper's AMGL is ``paradigm=RootLoss(0.5)``.

    Args:
        n_clusters: The number of clusters, and of eigenvectors.
        shared: parameters
        n_init: The number of k-means starts.
        random_state: Seeds k-means.

    Attributes:
        labels_: The cluster of each sample.

    >>> rng = np.random.default_rng(0)
    >>> groups = np.repeat([0, 5], 40)[:, None]
    >>> views = [groups + rng.normal(size=(80, width)) for width in (3, 5)]
    >>> np.bincount(MultiViewSpectralClustering(2, random_state=0).fit_predict(views))
    array([40, 40])
    """

    n_clusters: int = 8
    n_init: int = field(default=10, kw_only=True)

    def fit(self, X: Matrices, y: object = None) -> Self:
        """Learn the clusters and the weights of the views."""
        n_init = integer(self.n_init, "n_init")
        self._embed(X, self.n_clusters, "n_clusters")
        rows = normalize(self._vectors)
        # k-means draws its starts by position. Unlike that of the nodes, this order has no units.
        order = np.argsort(np.linalg.norm(self._vectors, axis=1).astype(np.float32), kind="stable")
        self._kmeans = KMeans(self.n_clusters, n_init=n_init, random_state=self.random_state).fit(rows[order])
        self.labels_ = self._kmeans.predict(rows)[self._graphs.nodes.set_of]
        return self

    def _default_laplacian(self) -> str:
        """Where degrees differ, as under a kernel, the unnormalised one splits off single outliers."""
        if self.affinity == "precomputed" and self.paradigm is None:
            return "normalized"
        return super()._default_laplacian()

    def predict(self, X: Matrices) -> Array:
        """The clusters of new samples."""
        views = self._new_views(X)
        return self._kmeans.predict(normalize(self._graphs.extend(views, self._vectors, self.coefficients_)))
