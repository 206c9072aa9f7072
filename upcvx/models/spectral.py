"""Multi-view spectral embedding and clustering (the paper's MSE and AMGL)."""

import warnings
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, integer
from upcvx.models.inputs import as_views
from upcvx.models.linalg import lowest_eigenvectors
from upcvx.models.multigraph import MultiGraphModel, documented
from upcvx.paradigms import Paradigm


class Spectral(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MultiGraphModel):
    def _embed(self, X: Any, k: int, name: str) -> None:
        views = as_views(self, X, reset=True)
        n = next(iter(views.values())).shape[0]
        if integer(k, name) > n:
            raise InputError(f"{name}={k} exceeds n_samples={n}.")
        pieces = []

        def fit(laplacian: Any, start: Array | None) -> Array:
            vectors, count = lowest_eigenvectors(laplacian, k, start)
            pieces.append(count)
            return vectors

        self.embedding_ = self._learn(self._build_graphs(views, k), fit)
        self._n_features_out = k
        if pieces[-1] > k > 1:
            message = (
                f"The weighted graph has {pieces[-1]} connected components, which outnumber {name}={k}, "
                "so how "
                "they are grouped is arbitrary. Raise n_neighbors, or cap the weights with max_weight."
            )
            warnings.warn(message, stacklevel=3)

    def transform(self, X: Any) -> Array:
        """Embed new samples, each as the weighted mean of its neighbours' embeddings.

        With ``affinity="precomputed"``, each view holds affinities from new to training samples.
        """
        check_is_fitted(self)
        return self._extend(X, self.embedding_)

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return ``embedding_``."""
        return self.fit(X).embedding_


@documented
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
        affinities_: The sparse graph of each view.
        history_: The objective after each of the ``n_iter_`` rounds.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        paradigm: Paradigm | None = None,
        max_weight: float | None = None,
        views: Any = None,
        affinity: str = "adaptive",
        n_neighbors: int | None = None,
        scaling: str = "auto",
        laplacian: str = "unnormalized",
        exact_neighbors: bool = False,
        max_iter: int = 300,
        tol: float | None = None,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            paradigm,
            max_weight,
            views,
            affinity,
            n_neighbors,
            scaling,
            laplacian,
            exact_neighbors,
            max_iter,
            tol,
            random_state,
            progress,
        )
        self.n_components = n_components

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the embedding and the weights of the views."""
        self._embed(X, self.n_components, "n_components")
        return self


@documented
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
    >>> views = [signal * groups + rng.normal(size=(80, 3)) for signal in (1, 1, 0)]
    >>> MultiViewSpectralClustering(2, random_state=0).fit(views).weights_[2]  # the noise
    np.float64(0.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        paradigm: Paradigm | None = None,
        max_weight: float | None = None,
        views: Any = None,
        affinity: str = "adaptive",
        n_neighbors: int | None = None,
        scaling: str = "auto",
        laplacian: str = "unnormalized",
        exact_neighbors: bool = False,
        n_init: int = 10,
        max_iter: int = 300,
        tol: float | None = None,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            paradigm,
            max_weight,
            views,
            affinity,
            n_neighbors,
            scaling,
            laplacian,
            exact_neighbors,
            max_iter,
            tol,
            random_state,
            progress,
        )
        self.n_clusters = n_clusters
        self.n_init = n_init

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the clusters and the weights of the views."""
        kmeans = KMeans(
            self.n_clusters, n_init=integer(self.n_init, "n_init"), random_state=self.random_state
        )
        self._embed(X, self.n_clusters, "n_clusters")
        self._kmeans = kmeans.fit(normalize(self.embedding_))
        self.labels_ = self._kmeans.labels_
        return self

    def predict(self, X: Any) -> Array:
        """The clusters of new samples."""
        check_is_fitted(self)
        return self._kmeans.predict(normalize(self._extend(X, self.embedding_)))
