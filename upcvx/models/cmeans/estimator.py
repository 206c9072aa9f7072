"""Fuzzy c-means and its relatives: one weight problem per point, over its distances to the centres."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, integer, is_lazy
from upcvx.base.jobs import spread
from upcvx.learning.rounds import Rounds, run_rounds
from upcvx.models import sizes
from upcvx.models.base import ConvergenceWarning, Estimator, Seed
from upcvx.models.cmeans.centres import Centres
from upcvx.models.cmeans.points import Points, weights_of, with_known_shape
from upcvx.models.inputs import LabelledMatrix, SampleValues
from upcvx.paradigms import ExponentialDecay, Paradigm

DEFAULT_PARADIGM = ExponentialDecay(2.0)
SHARPER_DEFAULTS = (ExponentialDecay(1.2), ExponentialDecay(1.05), ExponentialDecay(1.0))
SMALLEST_COEFFICIENT = 1e-250  # at equal distances; below it, those of farther centres underflow
SAMPLE_SIZE = 4096  # the least number of distinct points that k-means++ sees, if there are as many
SAMPLE_PER_CENTRE = 100
SEEDINGS = 3
FLOATS = [np.float64, np.float32]  # a copy of a large X in double precision would gain nothing


@dataclass(eq=False, repr=False)
class FuzzyCMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """Centres that minimise the sum, over the points, of the paradigm's value of their squared distances.

    ``ExponentialDecay(gamma)`` is fuzzy c-means with fuzzifier gamma: k-means at 1, and k-harmonic
    means at 2. `Unified` gives the regularised form on the simplex, `NormRegularization` and
    `KSparse` sparse memberships, and `Entropy` softmax ones. X may be a Dask array, which is never
    gathered; the labels and predictions are then lazy too.

    Args:
        n_clusters: The number of centres.
        paradigm: How distances become memberships. The default is ``ExponentialDecay(2)``, or a
            smaller gamma if centres collapse under that.
        init: "k-means++", or the starting centres. The first runs on a sample of at least 4,096 distinct
            points, which favours those far from the mean, so that a small, distant cluster is seen.
        n_init: The number of k-means++ starts, of which the best is kept.
        max_iter: The most rounds.
        tol: Stop once no centre moves by more than this times the clusters' spread.
        random_state: Seeds the starts.
        n_jobs: The number of joblib workers for the starts.
        progress: Show a progress bar.

    Attributes:
        cluster_centers_: Centres by features.
        labels_: The nearest centre of each point.
        paradigm_: The paradigm that was used.
        objective_: The value at the end, which is the inertia for k-means.
        history_: The objective at the start and after each of the ``n_iter_`` rounds.

    >>> model = FuzzyCMeans(2, init=[[0.0], [10.0]], paradigm=up.ExponentialDecay(1))
    >>> model.fit([[0], [2], [9], [11]]).cluster_centers_.ravel()
    array([ 1., 10.])
    """

    _default_paradigm = DEFAULT_PARADIGM

    n_clusters: int = 8
    _: KW_ONLY
    paradigm: Paradigm | None = None
    init: str | ArrayLike = "k-means++"
    n_init: int = 1
    max_iter: int = 1000
    tol: float = 1e-6
    random_state: Seed = None
    n_jobs: int | None = None
    progress: bool = False

    def fit(self, X: ArrayLike, y: object = None, sample_weight: SampleValues | None = None) -> Self:
        """Learn the centres."""
        k = integer(self.n_clusters, "n_clusters")
        self.paradigm_ = self._checked_paradigm(k)
        matrix = self._matrix(X, fitted=False)
        self._features = matrix.features
        if not is_lazy(X):
            sizes.CMEANS_ENTRIES.check(matrix.values.size)
            sizes.CMEANS_MEMBERSHIPS.check(matrix.samples.count * k)
        points = Points(matrix.values, weights_of(sample_weight, matrix))
        starts = self._starts(points, k)
        best = self._best_run(points, self.paradigm_, starts)
        if best.state.have_collapsed():
            best = self._after_collapse(points, starts, best)
        self._record(best)
        self.cluster_centers_ = best.state.at + points.origin
        self.objective_ = best.state.value
        self._n_features_out = k
        self.labels_ = _nearest(matrix.values, self.cluster_centers_)
        return self

    def _checked_paradigm(self, k: int) -> Paradigm:
        paradigm = self._paradigm_or(DEFAULT_PARADIGM)
        if not paradigm.has_weight_variable:
            raise InputError(
                f"{paradigm} would merge all centres, since each would answer to every point alone. "
                "Use ExponentialDecay."
            )
        if paradigm.coefficients(np.ones(k)).max() < SMALLEST_COEFFICIENT:
            raise InputError(
                f"Under {paradigm} the coefficients of {k} centres underflow. Use a smaller gamma."
            )
        return paradigm

    def _matrix(self, X: Any, *, fitted: bool = True) -> LabelledMatrix:
        if fitted:
            check_is_fitted(self, "cluster_centers_")
        if is_lazy(X):
            if X.ndim != 2:
                raise InputError(f"X must be a matrix of samples by features, got shape {X.shape}.")
            X = with_known_shape(X).rechunk({1: -1})
        features = self._features if fitted else None
        return LabelledMatrix.for_estimator(self, X, features, as_given=is_lazy(X), dtype=FLOATS)

    def _starts(self, points: Points, k: int) -> list[Array]:
        """Sets of centres, measured from the points' origin."""
        if not isinstance(self.init, str):
            start = LabelledMatrix.of(self.init, "init").with_features(self._features).values
            if start.shape != (k, self.n_features_in_):
                raise InputError(f"init has shape {start.shape}, but {(k, self.n_features_in_)} is needed.")
            return [start - points.origin]
        choice(self.init, "init", ("k-means++",))
        if points.count < k:
            raise InputError(f"n_clusters={k} exceeds n_samples={points.count}.")
        rng = check_random_state(self.random_state)
        size = max(SAMPLE_SIZE, SAMPLE_PER_CENTRE * k)
        sample, weights = points.sample(size, rng)
        # Beside rounds over far more points, further seedings of the sample cost little and save many.
        seedings = SEEDINGS if points.count > SEEDINGS * size else 1
        return [_seeded(sample, weights, k, seedings, rng) for _ in range(integer(self.n_init, "n_init"))]

    def _best_run(self, points: Points, paradigm: Paradigm, starts: list[Array]) -> Rounds[Centres]:
        runs = spread(partial(self._run, points, paradigm), [(start,) for start in starts], self.n_jobs)
        return min(runs, key=lambda rounds: rounds.state.value)

    def _run(self, points: Points, paradigm: Paradigm, start: Array) -> Rounds[Centres]:
        return run_rounds(
            Centres.of(start, points, paradigm),
            lambda centres: Centres.of(centres.following, points, paradigm),
            max_iter=self.max_iter,
            tol=self.tol,
            descends=paradigm.has_fixed_objective,
            progress=self.progress,
        )

    def _after_collapse(self, points: Points, starts: list[Array], run: Rounds[Centres]) -> Rounds[Centres]:
        """The run to keep: under the default, the first sharper one whose centres stay apart."""
        remedy = (
            "Use a sharper paradigm, such as ExponentialDecay(gamma=1.2) or a smaller lam, "
            "fewer clusters, or fewer dimensions."
        )
        collapsed = self.paradigm_
        for paradigm in SHARPER_DEFAULTS if self.paradigm is None else ():
            sharper = self._best_run(points, paradigm, starts)
            if not sharper.state.have_collapsed():
                run = sharper
                self.paradigm_ = paradigm
                remedy = f"So sharper ones were tried, from gamma=1.2 down, and {paradigm} was used."
                break
        warnings.warn(
            f"Under {collapsed} some or all of the {self.n_clusters} centres collapsed to one point, "
            f"as soft memberships do in high dimensions. {remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )
        return run

    def predict(self, X: ArrayLike) -> Array:
        """The nearest centre of each point."""
        return _nearest(self._matrix(X).values, self.cluster_centers_)

    def transform(self, X: ArrayLike) -> Array:
        """The distance of each point to each centre."""
        return _squares(self._matrix(X).values, self.cluster_centers_) ** 0.5

    def predict_proba(self, X: ArrayLike) -> Array:
        """The memberships: the paradigm's weights of each point's squared distances."""
        squares = _squares(self._matrix(X).values, self.cluster_centers_)
        return self.paradigm_.weights(squares)

    def score(self, X: ArrayLike, y: object = None, sample_weight: SampleValues | None = None) -> float:
        """Minus the objective on X."""
        matrix = self._matrix(X)
        weights = weights_of(sample_weight, matrix)
        values = self.paradigm_.value(_squares(matrix.values, self.cluster_centers_))
        return -float((values if weights is None else values * weights).sum())


def _seeded(sample: Array, weights: Array, k: int, seedings: int, rng: np.random.RandomState) -> Array:
    """The best of some k-means++ seedings. If there are fewer than ``k`` points, they are repeated."""
    count = min(k, len(sample))
    found = [
        kmeans_plusplus(sample, count, sample_weight=weights, random_state=rng)[0] for _ in range(seedings)
    ]
    best = min(found, key=lambda centres: weights @ _squares(centres, sample).min(axis=0))
    return np.resize(best, (k, sample.shape[1]))


def _squares(X: Any, centres: Array) -> Array:
    if is_lazy(X):
        return X.map_blocks(_squares, centres, chunks=(X.chunks[0], len(centres)), meta=np.empty((0, 0)))
    return cdist(X, centres, "sqeuclidean")


def _nearest(X: Any, centres: Array) -> Array:
    if is_lazy(X):
        return X.map_blocks(_nearest, centres, drop_axis=1, meta=np.empty(0, dtype=int))
    if not len(X):
        return np.zeros(0, dtype=int)
    middle = centres.mean(axis=0)  # measured from here, distances keep their digits
    return pairwise_distances_argmin(X - middle, centres - middle)
