"""What the graph models share: graphs from views, weights for them, and new samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, choice, integer
from upcvx.base.jobs import with_progress
from upcvx.learning.model import Model, WeightModel
from upcvx.models import graphs
from upcvx.models.base import capped, record
from upcvx.models.inputs import as_views
from upcvx.models.neighbors import SCALINGS
from upcvx.paradigms import Paradigm, RootLoss
from upcvx.paradigms.base import require_paradigm

MAX_NEIGHBORS = 25
# Among sound views, bolder weights favour whichever graph falls apart most easily.
DEFAULT_PARADIGM = RootLoss(0.9)
DEFAULT_CAP = 1.25  # times the equal share

PARAMETERS = """
        paradigm: How the views' losses become weights; used exactly as given. The default, None,
            drops views that share no more edges with the others than chance, and weighs the
            rest by ``RootLoss(0.9)``, capped at 1.25 times their equal share.
        max_weight: An upper bound on each view's weight.
        views: Column groups of X, as a list or dict of lists or slices, if X is one matrix.
        affinity: "adaptive" (weights fall linearly to 0 at the next neighbour), "gaussian", or
            "precomputed" if the views are affinity matrices.
        n_neighbors: The default is 25, or fewer where groups are smaller on average.
        scaling: "features" or "samples" (standardised), "tfidf", "none", or "auto": tf-idf for a
            non-negative view that is at least 3/4 zeros, otherwise "features".
        laplacian: "unnormalized" or "normalized".
        exact_neighbors: Search exactly even in dense views of more than 8,000 samples.
        max_iter: The most rounds.
        tol: Stop once a round moves the weights and losses by less. The default is 1e-6, or 1e-3
            for the default paradigm, whose weights barely move.
        progress: Show progress bars.
"""


def documented(cls: Any) -> Any:
    """Put the shared parameters into an estimator's docstring."""
    indent = "    " * ("\n    Args:" in (cls.__doc__ or ""))  # Python 3.13 dedents docstrings
    shared = "\n".join(indent + line[4:] for line in PARAMETERS.strip("\n").splitlines()).lstrip()
    cls.__doc__ = (cls.__doc__ or "").replace("shared: parameters", shared)
    return cls


class MultiGraphModel(BaseEstimator):
    def __init__(
        self,
        paradigm: Paradigm | None,
        max_weight: float | None,
        views: Any,
        affinity: str,
        n_neighbors: int | None,
        scaling: str,
        laplacian: str,
        exact_neighbors: bool,
        max_iter: int,
        tol: float | None,
        random_state: Any,
        progress: bool,
    ) -> None:
        self.paradigm = paradigm
        self.max_weight = max_weight
        self.views = views
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.scaling = scaling
        self.laplacian = laplacian
        self.exact_neighbors = exact_neighbors
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _build_graphs(self, views: dict[Any, Any], n_groups: int) -> list[Any]:
        """Set the graphs, and return their Laplacians."""
        n = next(iter(views.values())).shape[0]
        affinity, scaling = (
            choice(self.affinity, "affinity", graphs.AFFINITIES),
            choice(self.scaling, "scaling", SCALINGS),
        )
        kind = choice(self.laplacian, "laplacian", graphs.LAPLACIANS)
        k = (
            min(MAX_NEIGHBORS, max(3, n // max(2, n_groups) - 1))
            if self.n_neighbors is None
            else integer(self.n_neighbors, "n_neighbors")
        )
        if self.n_neighbors is not None and k >= n and affinity != "precomputed":
            raise InputError(f"n_neighbors={k} needs more than the {n} samples that there are.")
        capped(self.max_weight, len(views))
        self._graphs: list[Any] = [
            graphs.GivenGraph(view, name)
            if affinity == "precomputed"
            else graphs.NeighborGraph(view, name, affinity, k, scaling, exact=self.exact_neighbors)
            for name, view in with_progress(views.items(), "graphs", self.progress)
        ]
        self.affinities_ = [graph.matrix for graph in self._graphs]
        if affinity != "precomputed" and len(nowhere := np.flatnonzero(~self._coverage().any(axis=0))):
            raise InputError(f"Sample {nowhere[0]} is missing (NaN) from every view.")
        return [graphs.laplacian(matrix, kind) for matrix in self.affinities_]

    def _coverage(self) -> Array:
        """Whether each view links each sample."""
        return np.array([np.diff(matrix.indptr) > 0 for matrix in self.affinities_])

    def _weighting(self) -> tuple[Paradigm, WeightModel | None, Array]:
        """The paradigm, the limits on its weights, and the views that take part."""
        count = len(self._graphs)
        kept = np.ones(count, dtype=bool)
        if self.paradigm is not None:
            return require_paradigm(self.paradigm), capped(self.max_weight, count), kept
        verdicts, coverage = graphs.corroborated(self.affinities_), self._coverage()
        verdicts |= (coverage & ~coverage[verdicts].any(axis=0)).any(
            axis=1
        ) & verdicts.any()  # some sample has no other view
        if verdicts.any() and verdicts.sum() * (self.max_weight or 1) >= 1:
            kept = verdicts
        return DEFAULT_PARADIGM, capped(self.max_weight or DEFAULT_CAP / kept.sum(), kept.sum()), kept

    def _learn(
        self,
        laplacians: list[Any],
        fit: Callable[[Any, Array | None], Array],
        regularizer: Callable[[Array], float] | None = None,
    ) -> Array:
        """Alternate from equal weights. ``fit`` gets the weighted Laplacian and the last F."""
        paradigm, weight_model, kept = self._weighting()

        def losses(F: Array) -> list[float]:
            return [
                graphs.roughness(matrix, F) if keep else np.inf
                for matrix, keep in zip(laplacians, kept, strict=True)
            ]

        last: list[Any] = [None, None]

        def refit(coefficients: Array, F: Array | None) -> Array:
            if not np.array_equal(coefficients, last[0]):  # weights at their caps often stay put
                last[:] = coefficients, fit(graphs.combined(laplacians, coefficients), F)
            return last[1]

        tol = self.tol if self.tol is not None else 1e-3 if self.paradigm is None else 1e-6
        model = Model(paradigm, refit, losses, regularizer, weight_model)
        rounds = model.run(None, kept / kept.sum(), max_iter=self.max_iter, tol=tol, progress=self.progress)
        record(self, rounds)
        result = model.result(rounds)
        self.weights_, self.coefficients_, self.losses_ = (
            result.weights.copy(),
            result.coefficients,
            result.losses,
        )
        return result.x

    def _extend(self, X: Any, F: Array) -> Array:
        """The rows of F for new samples: the weighted mean of their neighbours' rows.

        A sample that equals a training sample in every view gets that sample's row.
        """
        check_is_fitted(self, "weights_")
        views = as_views(self, X, reset=False)
        if isinstance(X, dict) and set(views) == {graph.name for graph in self._graphs}:
            views = {graph.name: views[graph.name] for graph in self._graphs}
        widths, expected = (
            [view.shape[1] for view in views.values()],
            [graph.shape[1] for graph in self._graphs],
        )
        if widths != expected:
            raise InputError(f"The views have {widths} columns, but the model was fitted on {expected}.")
        links, twins = zip(
            *(graph.links(view) for graph, view in zip(self._graphs, views.values(), strict=True)),
            strict=True,
        )
        seen_in = np.sum([matrix.sum(axis=1) > 0 for matrix in links], axis=0)
        if self.affinity != "precomputed" and not np.all(seen_in):
            raise InputError(f"Sample {np.argmin(seen_in)} is missing (NaN) from every view.")
        everywhere = np.ones(len(links))
        same = graphs.combined(list(twins), everywhere)
        same.data = 1.0 * (same.data == np.repeat(seen_in, np.diff(same.indptr)))
        rows = np.zeros((len(seen_in), F.shape[1]))
        # Later sources win; views of weight 0 serve only samples that have no other.
        for matrix in (
            graphs.combined(list(links), everywhere),
            graphs.combined(list(links), self.coefficients_),
            same,
        ):
            totals = matrix.sum(axis=1)
            rows[totals > 0] = (matrix @ F)[totals > 0] / totals[totals > 0, None]
        return rows
