"""What the graph models share: graphs from views, weights for them, and new samples."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar, TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from upcvx.base.inputs import Array, choice, integer
from upcvx.base.labels import listed
from upcvx.learning.learner import Learner
from upcvx.learning.result import JointResult
from upcvx.models import sizes
from upcvx.models.base import Estimator, Seed, allows, capped
from upcvx.models.graph.affinities import AFFINITIES, GraphOptions
from upcvx.models.graph.laplacians import LAPLACIANS, laplacian, roughness
from upcvx.models.graph.multigraph import GivenGraphs, MultiGraph, NeighborGraphs
from upcvx.models.graph.scaling import SCALINGS
from upcvx.models.graph.selection import kept_views
from upcvx.models.graph.views import ColumnGroups, Views, new_views, training_views
from upcvx.models.inputs import Matrices
from upcvx.paradigms import Paradigm, RootLoss

# Among sound views, bolder weights favour whichever graph falls apart most easily.
DEFAULT_PARADIGM = RootLoss(0.9)
DEFAULT_CAP = 1.25  # times the equal share
DEFAULT_PARADIGM_TOL = 1e-3  # its weights barely move
TOL = 1e-6  # a hundred times the eigensolver's, so that its noise keeps no run going

PARAMETERS = """
        paradigm: How the views' losses become weights; used exactly as given. The default, None,
            drops views that are unrelated to the rest, and weighs the others by ``RootLoss(0.9)``,
            capped at 1.25 times their equal share.
        max_weight: An upper bound on each view's weight.
        views: Column groups of X, if X is one matrix: a list or dict of lists, slices or masks.
        affinity: "adaptive" (weights fall linearly to 0 at the next neighbour), "gaussian", or
            "precomputed" if the views are affinity matrices. Those are symmetrised and lose their loops;
            the default paradigm also brings them to one mean degree and makes up for gaps.
        n_neighbors: The default is 25, or fewer where a view's groups are smaller on average.
        scaling: "features" or "samples" (standardised), "tfidf", "none", or "auto": tf-idf without
            units for a non-negative view that is at least 3/4 zeros, otherwise "features".
        laplacian: "unnormalized" or "normalized". The default is the first, except in clustering
            precomputed affinities under the default paradigm. The second suits a kernel, whose uneven
            degrees would make single outliers into clusters.
        exact_neighbors: Search exactly even in dense views of more than 8,000 samples.
        max_iter: The most rounds.
        tol: Stop once a round moves the weights and losses by less. The default is 1e-6, or 1e-3
            for the default paradigm, whose weights barely move.
        progress: Show progress bars.
"""


@dataclass(frozen=True, eq=False)
class Fit:
    """The best F for the Laplacians' ``coefficients``."""

    coefficients: Array
    F: Array


AnyFit = TypeVar("AnyFit", bound=Fit)
T = TypeVar("T", bound=type)


def documented(cls: T) -> T:
    """Put the shared parameters into an estimator's docstring."""
    docstring = cls.__doc__ or ""
    indent = "    " if "\n    Args:" in docstring else ""  # Python 3.13 dedents docstrings
    lines = [indent + line.removeprefix("    ") for line in PARAMETERS.strip("\n").splitlines()]
    cls.__doc__ = docstring.replace("shared: parameters", "\n".join(lines).lstrip())
    return cls


@dataclass(eq=False, repr=False, kw_only=True)
class MultiGraphModel(Estimator):
    """Learns a matrix F with a row for each node, and weights for the losses ``tr(F' L_i F)``."""

    _depth_of_graphs: ClassVar[int] = 1  # calls from the user's down to `_build_graphs`, for warnings

    paradigm: Paradigm | None = None
    max_weight: float | None = None
    views: ColumnGroups | None = None
    affinity: str = "adaptive"
    n_neighbors: int | None = None
    scaling: str = "auto"
    laplacian: str | None = None
    exact_neighbors: bool = False
    max_iter: int = 300
    tol: float | None = None
    random_state: Seed = None
    progress: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.affinity == "precomputed"
        return tags

    @property
    def affinities_(self) -> list[sp.csr_array]:
        """The sparse graph of each view, over the training samples."""
        check_is_fitted(self)
        return [self._graphs.among_samples(matrix) for matrix in self._graphs.matrices]

    def _training_views(self, X: Matrices) -> Views:
        for stale in ("n_features_in_", "feature_names_in_"):  # only one matrix has these
            self.__dict__.pop(stale, None)
        affinity = choice(self.affinity, "affinity", AFFINITIES)
        return training_views(self, X, self.views, square=affinity == "precomputed")

    def _new_views(self, X: Matrices) -> Views:
        check_is_fitted(self, "weights_")
        return new_views(self, X, self._layout)

    def _default_laplacian(self) -> str:
        return "unnormalized"

    def _build_graphs(
        self, views: Views, n_groups: int, indicators: Array | None = None
    ) -> list[sp.csr_array]:
        """Set the graphs, choose the views that take part, and return the Laplacians.

        ``indicators`` marks the classes of the samples that have one.
        """
        kind = self._default_laplacian() if self.laplacian is None else self.laplacian
        choice(kind, "laplacian", LAPLACIANS)
        options = GraphOptions(
            affinity=self.affinity,
            n_neighbors=None if self.n_neighbors is None else integer(self.n_neighbors, "n_neighbors"),
            scaling=choice(self.scaling, "scaling", SCALINGS),
            exact=self.exact_neighbors,
            n_groups=n_groups,
        )
        sizes.GRAPH_SAMPLES.check(views.samples.count)
        sizes.GRAPH_SCORES.check(views.samples.count * n_groups)
        # Bad ones are refused before the costly part.
        self._paradigm_or(DEFAULT_PARADIGM)
        capped(self.max_weight, len(views.matrices))
        self._graphs: MultiGraph
        if self.affinity == "precomputed":
            self._graphs = GivenGraphs(views)
        else:
            self._graphs = NeighborGraphs(views, options, progress=self.progress)
        self._layout = views.layout
        self.view_names_ = views.names
        self.sample_names_ = views.samples.labels
        self._choose_views(n_groups, indicators)
        if not isinstance(self._graphs, GivenGraphs):
            self._graphs.make_up_for_gaps(self._kept)
        elif self.paradigm is None:  # with their own paradigm, users get their graphs as given
            self._graphs.level(self._kept)
            self._graphs.make_up_for_gaps(self._kept)
        return [laplacian(matrix, kind) for matrix in self._graphs.matrices]

    def _choose_views(self, n_groups: int, indicators: Array | None) -> None:
        graphs = self._graphs
        self._kept = np.ones(len(graphs.matrices), dtype=bool)
        if self.paradigm is None:
            kept = np.array(graphs.n_points) > 1  # a constant view says nothing
            if kept.sum() > 1:
                votes = None if indicators is None else graphs.nodes.sums(indicators)
                matrices = list(compress(graphs.matrices, kept))
                kept[kept] = kept_views(matrices, graphs.present[kept], n_groups, votes)
            if kept.any() and allows(self.max_weight, kept.sum()):
                self._kept = kept
        self.dropped_views_ = [self.view_names_[view] for view in np.flatnonzero(~self._kept)]
        if self.dropped_views_:
            warnings.warn(
                f"Dropped view(s) {listed(self.dropped_views_)}: unrelated to the views that were kept. "
                "If that is a surprise, check that all views hold the samples in the same order. "
                "To keep every view, pass a paradigm, such as upcvx.RootLoss(0.9).",
                stacklevel=self._depth_of_graphs + 3,
            )

    def _learn(
        self,
        laplacians: list[sp.csr_array],
        fit: Callable[[Array, AnyFit | None], AnyFit],
        regularizer: Callable[[AnyFit], float] | None = None,
    ) -> AnyFit:
        """Alternate from equal weights. ``fit`` gets the Laplacians' coefficients and the last fit."""
        count = self._kept.sum()
        max_weight, tol = self.max_weight, TOL
        if self.paradigm is None:
            max_weight, tol = self.max_weight or DEFAULT_CAP / count, DEFAULT_PARADIGM_TOL

        def refit(coefficients: Array, last: AnyFit | None) -> AnyFit:
            if last is not None and np.array_equal(coefficients, last.coefficients):
                return last  # weights at their caps often stay put
            return fit(coefficients, last)

        def losses(fitted: AnyFit) -> Array:
            values = np.full(len(laplacians), np.inf)
            for view in np.flatnonzero(self._kept):
                values[view] = roughness(laplacians[view], fitted.F)
            return values

        learner = Learner(
            paradigm=self._paradigm_or(DEFAULT_PARADIGM),
            fit=refit,
            losses=losses,
            regularizer=regularizer,
            weight_model=capped(max_weight, count),
        )
        rounds = learner.run(
            None,
            self._kept / count,
            max_iter=self.max_iter,
            tol=tol if self.tol is None else self.tol,
            progress=self.progress,
        )
        self._record(rounds)
        result = JointResult.of(rounds)
        self.weights_ = result.weights.copy()
        self.coefficients_ = result.coefficients
        self.losses_ = result.losses
        return result.x
