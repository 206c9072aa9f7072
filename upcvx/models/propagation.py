"""Label propagation over several graphs (the paper's SMGI, and AMGL with clamped labels)."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.models.base import input_errors
from upcvx.models.inputs import as_views
from upcvx.models.linalg import components, solve_definite
from upcvx.models.multigraph import MultiGraphModel, documented
from upcvx.paradigms import Paradigm

UNLABELLED = -1


@documented
class MultiGraphPropagation(ClassifierMixin, MultiGraphModel):
    """Spread labels over the weighted graphs of several views. -1 in y marks an unlabelled sample.

    With ``label_weight=None`` the labelled rows of F are clamped and the losses are
    ``tr(F' L_i F)``: the paper's AMGL under ``RootLoss(0.5)``. With a number, each Laplacian is
    divided by its Frobenius norm and ``label_weight * ||F - Y||**2`` is added: the paper's SMGI
    under ``NormRegularization(lam, 2)``.

    Args:
        label_weight: The paper's lam_2, or None to clamp the labels.
        balanced: Before classifying, scale each column of F to a total in proportion to the root
            of its number of labels, so that a large class does not flood the graph. None does
            so only under the default paradigm.
        shared: parameters
        random_state: Has no effect, since the fit is deterministic; all estimators take it.

    Attributes:
        transduction_: The class of each sample, or -1 if no label reaches it.
        label_distributions_: Class probabilities; uniform where no label reaches.
        unreached_: Whether no label reaches each sample.
        scores_: F.
        weights_: The weight of each view; further attributes are those of the spectral models.
    """

    def __init__(
        self,
        *,
        label_weight: float | None = None,
        balanced: bool | None = None,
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
        self.label_weight = label_weight
        self.balanced = balanced

    def fit(self, X: Any, y: Any) -> Self:
        """Label every sample, and learn the weights of the views."""
        views = as_views(self, X, reset=True)
        Y = self._indicators(y, next(iter(views.values())).shape[0])
        laplacians, labelled = self._build_graphs(views, len(self.classes_)), Y.sum(axis=1) > 0
        if self.label_weight is None:
            F = self._learn(laplacians, lambda matrix, start: _clamped(matrix, Y, labelled, start))
        else:
            weight = number(self.label_weight, "label_weight", above=0)
            laplacians = [matrix / (np.linalg.norm(matrix.data) or 1.0) for matrix in laplacians]
            F = self._learn(
                laplacians,
                lambda matrix, start: solve_definite(
                    sp.csr_array(matrix / weight + sp.eye_array(len(Y))), Y, start
                ),
                lambda F: weight * ((F - Y) ** 2).sum(),
            )
        self.scores_ = np.maximum(F, 0.0)
        self.unreached_ = ~self.scores_.any(axis=1)
        balanced = self.paradigm is None if self.balanced is None else self.balanced
        self._evidence = self.scores_ * (
            np.sqrt(Y.sum(axis=0)) / self.scores_.sum(axis=0) if balanced else 1.0
        )
        self.label_distributions_ = _probabilities(self._evidence)
        self.transduction_ = self._classes_of(self._evidence)
        return self

    def _indicators(self, y: Any, n: int) -> Array:
        with input_errors():
            y = column_or_1d(y, warn=True)
            assert_all_finite(y, input_name="y")
            if len(y) != n:
                raise InputError(f"y has {len(y)} labels, but the views have {n} samples.")
            labelled = np.flatnonzero(_has_label(y))
            if not len(labelled):
                raise InputError("y has no labelled sample: every entry is -1.")
            check_classification_targets(y[labelled].tolist() if y.dtype == object else y[labelled])
        self.classes_, codes = np.unique(y[labelled], return_inverse=True)
        indicators = np.zeros((n, len(self.classes_)))
        indicators[labelled, codes] = 1.0
        return indicators

    def _classes_of(self, scores: Array) -> Array:
        classes, unreached = self.classes_[scores.argmax(axis=1)], ~scores.any(axis=1)
        if unreached.any():
            classes = classes.astype(classes.dtype if classes.dtype.kind in "if" else object)
            classes[unreached] = UNLABELLED
        return classes

    def predict_proba(self, X: Any) -> Array:
        """The class probabilities of new samples, from their neighbours."""
        check_is_fitted(self)
        return _probabilities(self._extend(X, self._evidence))

    def predict(self, X: Any) -> Array:
        """The classes of new samples; -1 for one that no label reaches."""
        check_is_fitted(self)
        return self._classes_of(self._extend(X, self._evidence))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the samples that have a label, so that cross-validation works on y as it is."""
        y = np.asarray(y)
        weights = _has_label(y) * (1.0 if sample_weight is None else np.asarray(sample_weight))
        return float(np.average(self.predict(X) == y, weights=weights))


def _has_label(y: Array) -> Array:
    return y != (str(UNLABELLED) if y.dtype.kind == "U" else UNLABELLED)


def _probabilities(scores: Array) -> Array:
    scores = np.where(scores.any(axis=1, keepdims=True), scores, 1.0)
    return scores / scores.sum(axis=1, keepdims=True)


def _clamped(laplacian: sp.csr_array, Y: Array, labelled: Array, start: Array | None) -> Array:
    """The harmonic extension of the labels; 0 on components that have none."""
    reached = np.sort(np.concatenate([nodes for nodes in components(laplacian) if labelled[nodes].any()]))
    free, F = reached[~labelled[reached]], Y.copy()
    rows = laplacian[free]
    F[free] = solve_definite(rows[:, free], -(rows @ Y), None if start is None else start[free])
    return F
