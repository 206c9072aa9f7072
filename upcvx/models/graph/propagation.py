"""Label propagation over several graphs (the paper's SMGI, and AMGL with clamped labels)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.models.graph.balance import Balance
from upcvx.models.graph.base import Fit, MultiGraphModel, documented
from upcvx.models.graph.classes import UNLABELLED, PartialLabels
from upcvx.models.graph.laplacians import combined
from upcvx.models.graph.views import Views
from upcvx.models.inputs import Matrices, SampleValues, row_labels, sample_weights
from upcvx.models.linalg import components, solve_definite, solve_each_row

SMALLEST_LOG = -600.0  # of a score that a new sample's neighbours can still be averaged at, without underflow


@dataclass(frozen=True, eq=False)
class Spreading:
    """The linear system for F. ``Y`` holds each node's shares of the classes, or zeros if it has no label."""

    laplacians: list[sp.csr_array]
    Y: Array
    label_weight: float | None

    def system(self, coefficients: Array) -> tuple[sp.csr_array, Array, Array]:
        """The matrix, the right side, and the nodes that are its unknowns. The other rows of F are Y's."""
        matrix = combined(self.laplacians, coefficients)
        if self.label_weight is not None:
            identity = sp.eye_array(len(self.Y), format="csr")
            return matrix / self.label_weight + identity, self.Y, np.arange(len(self.Y))
        labelled = self.Y.sum(axis=1) > 0
        reached = np.concatenate([nodes for nodes in components(matrix) if labelled[nodes].any()])
        free = np.sort(reached[~labelled[reached]])
        rows = matrix[free]
        return rows[:, free], -(rows @ self.Y), free

    def fit(self, coefficients: Array, last: Fit | None) -> Fit:
        matrix, right, free = self.system(coefficients)
        F = self.Y.copy()
        F[free] = solve_definite(matrix, right, None if last is None else last.F[free])
        return Fit(coefficients=coefficients, F=F)

    def misfit(self, fit: Fit) -> float:
        return (self.label_weight or 0.0) * ((fit.F - self.Y) ** 2).sum()

    def rows(self, fit: Fit) -> tuple[Array, Array]:
        """F as rows that sum to 1 and the logarithms of their true sums, accurate however small those are."""
        matrix, right, free = self.system(fit.coefficients)
        shares = self.Y.copy()
        log_sums = np.zeros(len(shares))
        shares[free], log_sums[free] = solve_each_row(matrix, right, fit.F[free])
        return shares, log_sums


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class MultiGraphPropagation(ClassifierMixin, MultiGraphModel):
    """Spread labels over the weighted graphs of several views. -1 in y marks an unlabelled sample.

    With ``label_weight=None`` the labelled rows of F are clamped and the losses are
    ``tr(F' L_i F)``: the paper's AMGL under ``RootLoss(0.5)``. With a number, each Laplacian is
    divided by its Frobenius norm and ``label_weight * ||F - Y||**2`` is added: the paper's SMGI
    under ``NormRegularization(lam, 2)``.

    Args:
        label_weight: The paper's lam_2, or None to clamp the labels.
        balanced: Before classifying, scale each column of F to a total in proportion to the root
            of its number of labels, so that a large class does not flood the graph; and sharpen
            rows that hardly differ, as in a dense graph. None does so only under the default paradigm.
        shared: parameters
        random_state: Has no effect, since the fit is deterministic; all estimators take it.

    Attributes:
        transduction_: The class of each sample, or -1 if no label reaches it.
        label_distributions_: Class probabilities; uniform where no label reaches.
        unreached_: Whether no label reaches each sample.
        scores_: F, which is never balanced.
        weights_: The weight of each view; further attributes are those of the spectral models.
    """

    label_weight: float | None = None
    balanced: bool | None = None

    def fit(self, X: Matrices, y: SampleValues) -> Self:
        """Label every sample, and learn the weights of the views.

        ``y`` has a class for each sample, or is a dict with the classes of some. An unlabelled sample
        has -1, or a missing value: NaN, None, blank text or a masked entry.
        """
        views = self._training_views(X)
        labels = PartialLabels.of(y, views.samples)
        self.classes_, indicators = labels.indicators()
        weight = None if self.label_weight is None else number(self.label_weight, "label_weight", above=0)
        laplacians = self._build_graphs(views, len(self.classes_), indicators)
        if weight is not None:
            laplacians = [matrix / (np.linalg.norm(matrix.data) or 1.0) for matrix in laplacians]

        nodes = self._graphs.nodes
        votes = nodes.sums(indicators)
        Y = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
        spreading = Spreading(laplacians=laplacians, Y=Y, label_weight=weight)
        fit = self._learn(laplacians, spreading.fit, None if weight is None else spreading.misfit)
        shares, log_sums = spreading.rows(fit)
        scores = shares * np.exp(log_sums)[:, None]
        self._evidence = shares * np.exp(np.maximum(log_sums, SMALLEST_LOG))[:, None]

        self._balance = Balance()
        if self.balanced or (self.balanced is None and self.paradigm is None):
            from_neighbors = combined(self._graphs.matrices, fit.coefficients) @ self._evidence
            self._balance = Balance.of(scores, from_neighbors, n_labels=Y.sum(axis=0))

        self.scores_ = scores[nodes.set_of]
        evidence = self._evidence[nodes.set_of]
        if weight is None:  # repeats of one sample may have been given different classes
            self.scores_[labels.known] = indicators[labels.known]
            evidence[labels.known] = indicators[labels.known]
        self.unreached_ = ~evidence.any(axis=1)
        self.label_distributions_ = self._balance.probabilities(evidence)
        self.transduction_ = self._classes_of(evidence)
        return self

    def _evidence_at(self, views: Views) -> Array:
        return self._graphs.extend(views, self._evidence, self.coefficients_)

    def _classes_of(self, evidence: Array) -> Array:
        classes = self.classes_[self._balance.probabilities(evidence).argmax(axis=1)]
        unreached = ~evidence.any(axis=1)
        if unreached.any():
            is_signed = classes.dtype.kind in "if"
            classes = classes if is_signed else classes.astype(object)
            classes[unreached] = UNLABELLED
        return classes

    def predict_proba(self, X: Matrices) -> Array:
        """The class probabilities of new samples, from their neighbours."""
        evidence = self._evidence_at(self._new_views(X))
        return self._balance.probabilities(evidence)

    def predict(self, X: Matrices) -> Array:
        """The classes of new samples; -1 for one that no label reaches."""
        return self._classes_of(self._evidence_at(self._new_views(X)))

    def score(self, X: Matrices, y: SampleValues, sample_weight: SampleValues | None = None) -> float:
        """The accuracy on the samples that have a label, so that cross-validation works on y as it is."""
        views = self._new_views(X)
        samples = views.samples.adopting(row_labels(y), "y")
        labels = PartialLabels.of(y, samples)
        weights = sample_weights(sample_weight, samples)
        if weights is not None:
            weights = weights[labels.known]
            if not weights.any():
                raise InputError("Every labelled sample has a sample_weight of zero.")
        predicted = self._classes_of(self._evidence_at(views))
        return float(np.average(predicted[labels.known] == labels.classes, weights=weights))
