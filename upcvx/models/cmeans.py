"""Fuzzy c-means and its relatives: one weight problem per point, over its distances to the centres."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, integer, is_lazy
from upcvx.base.jobs import spread
from upcvx.learning.rounds import Rounds, run_rounds
from upcvx.models.base import ConvergenceWarning, input_errors, record
from upcvx.models.points import Points
from upcvx.paradigms import ExponentialDecay, KSparse, Paradigm
from upcvx.paradigms.base import require_paradigm
from upcvx.paradigms.power import Concave

COINCIDENT = 0.02  # centres closer than this fraction of the clusters' own spread are one


@dataclass(frozen=True, eq=False)
class Centres:
    """Centres, the objective there, and where the next round puts them."""

    at: Array
    value: float
    following: Array
    spread: float  # the root mean square distance of points from their centres

    @classmethod
    def of(cls, at: Array, points: Points, paradigm: Paradigm) -> "Centres":
        sums, value = points.weighted_sums(at, paradigm)
        moments, totals, squares = sums[:, :-2], sums[:, -2:-1], sums[:, -1]
        # A centre that no point belongs to stays where it is.
        following = np.divide(moments, totals, out=at.copy(), where=totals > 0)
        variance = (squares.sum() - (following * moments).sum()) / totals.sum()
        return cls(at, value, following, float(np.sqrt(max(variance, 0.0))))

    def change_from(self, previous: "Centres") -> tuple[float, float]:
        shift = np.linalg.norm(self.following - self.at, axis=1).max()
        return 0.0, float(
            shift / (self.spread + 1e-6 * abs(self.at).max() or 1.0)
        )  # a weighted mean never fits worse


class FuzzyCMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Centres that minimise the sum, over the points, of the paradigm's value of their squared distances.

    ``ExponentialDecay(gamma)`` is fuzzy c-means with fuzzifier gamma: k-means at 1, and k-harmonic
    means at 2. `Unified` gives the regularised form on the simplex, `NormRegularization` and
    `KSparse` sparse memberships, and `Entropy` softmax ones. X may be a Dask array, which is never
    gathered; the labels and predictions are then lazy too.

    Args:
        n_clusters: The number of centres.
        paradigm: How distances become memberships. The default is ``ExponentialDecay(2)``.
        init: "k-means++", on a sample of 4,096 or more points; or the starting centres.
        n_init: The number of k-means++ starts, of which the best is kept.
        max_iter: The most rounds.
        tol: Stop once no centre moves by more than this times the clusters' spread.
        random_state: Seeds the starts.
        n_jobs: The number of joblib workers for the starts.
        progress: Show a progress bar.

    Attributes:
        cluster_centers_: Centres by features.
        labels_: The nearest centre of each point.
        objective_: The value at the end, which is the inertia for k-means.
        history_: The objective at the start and after each of the ``n_iter_`` rounds.

    >>> model = FuzzyCMeans(2, init=[[0.0], [10.0]], paradigm=up.ExponentialDecay(1))
    >>> model.fit([[0], [2], [9], [11]]).cluster_centers_.ravel()
    array([ 1., 10.])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        paradigm: Paradigm | None = None,
        init: Any = "k-means++",
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-6,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.paradigm = paradigm
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the centres."""
        k, paradigm, X = (
            integer(self.n_clusters, "n_clusters"),
            self._paradigm(),
            self._checked(X, reset=True),
        )
        points = Points(X, sample_weight)
        starts = [(start - points.origin,) for start in self._starts(points, k)]
        best = min(
            spread(partial(self._run, points, paradigm), starts, self.n_jobs),
            key=lambda rounds: rounds.state.value,
        )
        record(self, best)
        self.cluster_centers_, self.objective_, self._n_features_out = (
            best.state.at + points.origin,
            best.state.value,
            k,
        )
        self.labels_ = self._per_block(X, _nearest, ())
        if k > 1 and pdist(best.state.at).min() <= COINCIDENT * best.state.spread:
            message = (
                f"Under {paradigm} some or all of the {k} centres collapsed to one point, as soft "
                "memberships do in "
                "high dimensions. Use a sharper paradigm, such as ExponentialDecay(gamma=1.2) or a "
                "smaller lam, "
                "fewer clusters, or fewer dimensions."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _run(self, points: Points, paradigm: Paradigm, start: Array) -> Rounds[Centres]:
        return run_rounds(
            Centres.of(start, points, paradigm),
            lambda centres: Centres.of(centres.following, points, paradigm),
            max_iter=self.max_iter,
            tol=self.tol,
            descends=not isinstance(paradigm, KSparse),
            progress=self.progress,
        )

    def _paradigm(self) -> Paradigm:
        paradigm = ExponentialDecay(2.0) if self.paradigm is None else require_paradigm(self.paradigm)
        if isinstance(paradigm, Concave):
            raise InputError(
                f"{paradigm} would merge all centres, since each would answer to every point alone. Use "
                "ExponentialDecay."
            )
        if isinstance(paradigm, ExponentialDecay) and paradigm.gamma * np.log10(self.n_clusters) > 250:
            raise InputError(
                f"Under {paradigm} the coefficients of {self.n_clusters} centres underflow. Use a smaller "
                "gamma."
            )
        return paradigm

    def _checked(self, X: Any, *, reset: bool) -> Any:
        with input_errors():
            if not is_lazy(X):
                return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32])
            if X.ndim != 2 or np.isnan(X.shape).any():
                raise InputError(
                    f"A Dask array must be 2-D with known chunks (see compute_chunk_sizes), got {X.shape}."
                )
            return validate_data(self, X, reset=reset, skip_check_array=True).rechunk({1: -1})

    def _starts(self, points: Points, k: int) -> list[Array]:
        if not isinstance(self.init, str):
            with input_errors("init: "):
                start = check_array(self.init, dtype=np.float64)
            if start.shape != (k, self.n_features_in_):
                raise InputError(f"init has shape {start.shape}, but {(k, self.n_features_in_)} is needed.")
            return [start]
        choice(self.init, "init", ("k-means++",))
        if points.X.shape[0] < k:
            raise InputError(f"n_clusters={k} exceeds n_samples={points.X.shape[0]}.")
        rng = check_random_state(self.random_state)
        sample, weights = points.sample(max(4096, 100 * k), rng)
        return [
            np.resize(
                kmeans_plusplus(sample, min(k, len(sample)), sample_weight=weights, random_state=rng)[0],
                (k, sample.shape[1]),
            )
            + points.origin
            for _ in range(integer(self.n_init, "n_init"))
        ]

    def _per_block(self, X: Any, function: Any, shape: tuple[int, ...]) -> Any:
        """``function(X, centres)``, whose result has ``shape`` per point; lazily for a Dask array."""
        if not is_lazy(X):
            return function(X, self.cluster_centers_)
        meta = np.empty((0,) * (1 + len(shape)), float if shape else int)
        return X.map_blocks(
            function,
            self.cluster_centers_,
            chunks=(X.chunks[0], *shape),
            drop_axis=[] if shape else [1],
            meta=meta,
        )

    def predict(self, X: Any) -> Any:
        """The nearest centre of each point."""
        check_is_fitted(self)
        return self._per_block(self._checked(X, reset=False), _nearest, ())

    def transform(self, X: Any) -> Any:
        """The distance of each point to each centre."""
        check_is_fitted(self)
        return self._per_block(self._checked(X, reset=False), cdist, (self.n_clusters,))

    def predict_proba(self, X: Any) -> Any:
        """The memberships: the paradigm's weights of each point's squared distances."""
        return self._paradigm().weights(self._squares(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the objective on X."""
        values = self._paradigm().value(self._squares(X))
        return -float((values if sample_weight is None else values * np.asarray(sample_weight)).sum())

    def _squares(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._per_block(
            self._checked(X, reset=False), partial(cdist, metric="sqeuclidean"), (self.n_clusters,)
        )


def _nearest(X: Array, centres: Array) -> Array:
    middle = centres.mean(axis=0)
    return pairwise_distances_argmin(X - middle, centres - middle) if len(X) else np.zeros(0, dtype=int)
