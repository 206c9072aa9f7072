"""Calibrated multi-task regression (the paper's Example 4)."""

import warnings
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from upcvx.base.errors import InputError
from upcvx.base.frames import opened
from upcvx.base.inputs import Array, number
from upcvx.learning.learner import Learner
from upcvx.learning.weighing import WeightModel
from upcvx.models import sizes
from upcvx.models.base import ConvergenceWarning, Estimator, Seed, capped
from upcvx.models.inputs import Matrices, is_mapping, names_along, reordered, row_labels
from upcvx.models.multitask import group_lasso
from upcvx.models.multitask.inputs import TaskInputs
from upcvx.models.multitask.tasks import Regularizer, Tasks
from upcvx.paradigms import Paradigm, RootLoss

CALIBRATED = RootLoss(0.5)
ROUNDS_TOL = 10  # times tol: the rounds cannot settle more finely than their fits do


@dataclass(eq=False, repr=False)
class CalibratedMultiTaskRegressor(MultiOutputMixin, RegressorMixin, Estimator):
    """Linear tasks that share their features, each weighted by its own noise level.

    It minimises ``sum_t |X_t w_t + b_t - y_t| + l1 * sum_j |W[:, j]| + l2/2 * |W|**2``, so unused
    features are exactly 0 in every task. `fit` takes a list or dict of X with one of y, or one X
    with a matrix Y. As with any lasso, give the features comparable scales.

    Args:
        l1: The default, ``(sqrt(tasks) + sqrt(2 log(features)))`` times the median spread of a
            feature, is the level that pure noise reaches, whatever its size in each task.
        l2: The ridge penalty.
        paradigm: Applied to each task's sum of squared residuals. The default is ``RootLoss(0.5)``,
            the convex problem above. Any other is alternated, and its answer is local.
        max_weight: An upper bound on each task's weight.
        fit_intercept: Whether each task has an unpenalised intercept.
        max_iter: The most rounds of an alternation.
        tol: The relative duality gap at which a fit stops.
        random_state: Has no effect, since the fit is deterministic; all estimators take it.
        progress: Show a progress bar for the rounds.

    Attributes:
        coef_: W, tasks by features.
        intercept_: One per task.
        weights_: The weight of each task.
        task_names_: The keys of the tasks, the columns of Y, or their positions.
        l1_: The l1 that was used.
        dual_gap_: The relative duality gap of the last fit.
        history_: The objective after each of the ``n_iter_`` rounds.
    """

    _default_paradigm = CALIBRATED

    l1: float | None = None
    l2: float = 0.0
    _: KW_ONLY
    paradigm: Paradigm | None = None
    max_weight: float | None = None
    fit_intercept: bool = True
    max_iter: int = 200
    tol: float = 1e-8
    random_state: Seed = None
    progress: bool = False

    def fit(self, X: Matrices, y: Matrices) -> Self:
        """Learn the coefficients and the weights of the tasks."""
        if y is None:
            raise InputError("The regressor requires y to be passed, but the target y is None.")
        y = opened(y)
        data = TaskInputs.of(self, X)
        targets, self._tasks = data.targets(y)
        sizes.TASK_ENTRIES.check(Tasks.n_entries(data.matrices, targets))
        self._features = data.features
        self._y_is_vector = data.tasks is None and not is_mapping(y) and np.asarray(y).ndim == 1
        self.task_names_ = names_along(self._tasks)
        x_means = np.array([self._centre(matrix) for matrix in data.matrices])
        y_means = np.array([self._centre(target) for target in targets])
        tasks = Tasks.of(
            [matrix - mean for matrix, mean in zip(data.matrices, x_means, strict=True)],
            [target - mean for target, mean in zip(targets, y_means, strict=True)],
        )
        paradigm = self._paradigm_or(CALIBRATED)
        weight_model = capped(self.max_weight, tasks.count)
        tol = number(self.tol, "tol", above=0)
        default_l1 = _default_l1(tasks, [len(matrix) for matrix in data.matrices])
        regularizer = Regularizer(
            l1=default_l1 if self.l1 is None else number(self.l1, "l1"), l2=number(self.l2, "l2")
        )
        if min(regularizer.l1, regularizer.l2) < 0:
            raise InputError(f"l1 and l2 must be at least 0, got l1={self.l1} and l2={self.l2}.")

        if paradigm == CALIBRATED and weight_model is None:
            self._fit_convex(tasks, regularizer, tol)
        else:
            start = group_lasso.solve(tasks, Regularizer(l1=default_l1, l2=regularizer.l2), tol).W
            if self.l1 is None:  # keep the regularizer in step with the losses
                regularizer = Regularizer(
                    l1=default_l1 * _typical_slope(paradigm, tasks.squares(start)), l2=regularizer.l2
                )
            self._alternate(
                tasks, regularizer, tol, paradigm=paradigm, weight_model=weight_model, start=start
            )
        self.l1_ = regularizer.l1
        self.intercept_ = y_means - (x_means * self.coef_).sum(axis=1)
        return self

    def _centre(self, values: Array) -> Array:
        """The means, taken from the first row so that a constant column becomes exactly 0."""
        if not self.fit_intercept:
            return np.zeros(values.shape[1:])
        return values[0] + (values - values[0]).mean(axis=0)

    def _fit_convex(self, tasks: Tasks, regularizer: Regularizer, tol: float) -> None:
        fit = group_lasso.solve(tasks, regularizer, tol)
        self.coef_ = fit.W
        self.weights_ = CALIBRATED.weights(tasks.squares(fit.W))
        self.dual_gap_ = fit.gap
        self.history_ = np.array(fit.history)
        self.n_iter_ = max(1, len(fit.history) - 1)

    def _alternate(
        self,
        tasks: Tasks,
        regularizer: Regularizer,
        tol: float,
        *,
        paradigm: Paradigm,
        weight_model: WeightModel | None,
        start: Array,
    ) -> None:
        def refit(coefficients: Array, W: Array) -> Array:
            fit = group_lasso.solve(tasks, regularizer, tol, coefficients, W)
            self.dual_gap_ = fit.gap
            return fit.W

        self.dual_gap_ = 0.0
        learner = Learner(
            paradigm=paradigm,
            fit=refit,
            losses=tasks.squares,
            regularizer=regularizer,
            weight_model=weight_model,
        )
        rounds = learner.run(start, max_iter=self.max_iter, tol=ROUNDS_TOL * tol, progress=self.progress)
        self._record(rounds)
        self.coef_ = rounds.state.x
        self.weights_ = rounds.state.weights.copy()
        if self.l1 is None and start.any() and not self.coef_.any():
            warnings.warn(
                f"Under {paradigm} each worse fit lowered the tasks' coefficients, until no feature was left "
                f"at l1={regularizer.l1:.3g}. The default paradigm keeps {start.any(axis=0).sum()} features.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def predict(self, X: Matrices) -> Array | list[Array] | dict[Hashable, Array]:
        """For one matrix, a column per task. For a list or dict of matrices, one of vectors.

        A dict may leave tasks out.
        """
        data = self._new_inputs(X)
        vectors = self._predictions(data)
        if data.tasks is None:
            return vectors[0] if self._y_is_vector else np.transpose(vectors)
        return dict(zip(names_along(data.tasks), vectors, strict=True)) if is_mapping(X) else list(vectors)

    def score(self, X: Matrices, y: Matrices, sample_weight: Matrices | None = None) -> float:
        """R squared. For a list or dict of tasks it is over all their samples together.

        ``sample_weight`` is then laid out as y is, or is one vector over the tasks end to end.
        """
        data = self._new_inputs(X)
        targets, tasks = data.targets(y)
        if data.tasks is None:
            data = replace(data, samples=[data.samples[0].adopting(row_labels(y), "y")])
            targets = reordered(tuple(targets), self._tasks, tasks, "y")
        joined = np.transpose if data.tasks is None else np.concatenate
        weights = data.weights(sample_weight)
        return float(r2_score(joined(targets), joined(self._predictions(data)), sample_weight=weights))

    def _new_inputs(self, X: Matrices) -> TaskInputs:
        check_is_fitted(self, "coef_")
        data = TaskInputs.of(self, X, self._features)
        if data.tasks is None or data.tasks.labels is not None:
            return data
        if data.tasks.count != self._tasks.count:
            raise InputError(f"X has {data.tasks.count} matrices, but there are {self._tasks.count} tasks.")
        return replace(data, tasks=self._tasks)

    def _predictions(self, data: TaskInputs) -> Array | list[Array]:
        """A vector for each task."""
        if data.tasks is None:
            return (data.matrices[0] @ self.coef_.T + self.intercept_).T
        pairs = zip(data.matrices, map(self._tasks.position, names_along(data.tasks)), strict=True)
        return [matrix @ self.coef_[task] + self.intercept_[task] for matrix, task in pairs]


def _default_l1(tasks: Tasks, n_samples: list[int]) -> float:
    variances = (np.einsum("tmd,tmd->td", tasks.X, tasks.X) / np.array(n_samples)[:, None]).mean(axis=0)
    least = variances[variances > 0].min() if variances.any() else 1.0  # most features may be constant
    deviation = np.sqrt(max(np.median(variances), least))
    return float(deviation * (np.sqrt(tasks.count) + np.sqrt(2 * np.log(len(variances)))))


def _typical_slope(paradigm: Paradigm, losses: Array) -> float:
    """How fast the paradigm's value rises with a task's residual norm. It is 1 for the calibrated one."""
    unfitted = losses > 0
    slopes = 2 * paradigm.coefficients(losses)[unfitted] * np.sqrt(losses[unfitted])
    return float(np.sqrt(np.mean(slopes**2))) if len(slopes) else 1.0
