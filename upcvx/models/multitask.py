"""Calibrated multi-task regression (the paper's Example 4)."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_X_y
from sklearn.utils.validation import check_is_fitted, validate_data

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.learning.model import Model
from upcvx.models import group_lasso
from upcvx.models.base import capped, input_errors, is_list_of_matrices, record
from upcvx.models.scales import Penalty, Tasks
from upcvx.paradigms import Paradigm, RootLoss
from upcvx.paradigms.base import require_paradigm

CALIBRATED = RootLoss(0.5)


class CalibratedMultiTaskRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Linear tasks that share their features, each weighted by its own noise level.

    It minimises ``sum_t |X_t w_t + b_t - y_t| + l1 * sum_j |W[:, j]| + l2/2 * |W|**2``, so unused
    features are exactly 0 in every task. `fit` takes a list of X with a list of y, or one X with
    a matrix Y. As with any lasso, give the features comparable scales.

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
        l1_: The l1 that was used.
        dual_gap_: The relative duality gap of the last fit.
        history_: The objective after each of the ``n_iter_`` rounds.
    """

    def __init__(
        self,
        l1: float | None = None,
        l2: float = 0.0,
        *,
        paradigm: Paradigm | None = None,
        max_weight: float | None = None,
        fit_intercept: bool = True,
        max_iter: int = 200,
        tol: float = 1e-8,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.l1 = l1
        self.l2 = l2
        self.paradigm = paradigm
        self.max_weight = max_weight
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the coefficients and the weights of the tasks."""
        matrices, targets = self._checked(X, y)
        x_means = [matrix.mean(axis=0) * self.fit_intercept for matrix in matrices]
        y_means = np.array([target.mean() * self.fit_intercept for target in targets])
        tasks = Tasks.of(
            [m - mean for m, mean in zip(matrices, x_means, strict=True)],
            [t - mean for t, mean in zip(targets, y_means, strict=True)],
        )
        paradigm = CALIBRATED if self.paradigm is None else require_paradigm(self.paradigm)
        weight_model, tol = capped(self.max_weight, len(targets)), number(self.tol, "tol", above=0)
        default_l1 = _default_l1(tasks, [len(matrix) for matrix in matrices])
        penalty = self._penalty(default_l1)

        if paradigm == CALIBRATED and weight_model is None:
            W, history, self.dual_gap_ = group_lasso.solve(tasks, penalty, tol)
            self.n_iter_, self.history_ = max(1, len(history) - 1), np.array(history)
            self.weights_ = paradigm.weights(tasks.squares(W))
        else:
            W = group_lasso.solve(tasks, Penalty(default_l1, penalty.l2), tol)[0]
            if self.l1 is None:  # keep the penalty's pull in step with that of the losses
                losses = tasks.squares(W)
                pulls = 2 * paradigm.coefficients(losses)[losses > 0] * np.sqrt(losses[losses > 0])
                penalty = Penalty(
                    penalty.l1 * float(np.sqrt(np.mean(pulls**2)) if len(pulls) else 1.0), penalty.l2
                )

            def refit(coefficients: Array, start: Array) -> Array:
                W, _, self.dual_gap_ = group_lasso.solve(tasks, penalty, tol, coefficients, start)
                return W

            self.dual_gap_ = 0.0
            rounds = Model(paradigm, refit, tasks.squares, penalty, weight_model).run(
                W, max_iter=self.max_iter, tol=10 * tol, progress=self.progress
            )
            record(self, rounds)
            W, self.weights_ = rounds.state.x, rounds.state.weights.copy()
        self.l1_, self.coef_, self.intercept_ = penalty.l1, W, y_means - (np.array(x_means) * W).sum(axis=1)
        return self

    def _checked(self, X: Any, y: Any) -> tuple[list[Array], list[Array]]:
        if not is_list_of_matrices(X):
            with input_errors():
                X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
            self._is_single = y.ndim == 1
            return [X], list(y.reshape(len(y), -1).T.astype(float))
        if y is None or len(y) != len(X):
            raise InputError(f"X has {len(X)} tasks, so y must be a list of as many targets.")
        matrices, targets = [], []
        for t, (matrix, target) in enumerate(zip(X, y, strict=True)):
            with input_errors(f"Task {t}: "):
                matrix, target = check_X_y(
                    matrix,
                    np.squeeze(target) if np.size(target) > 1 else np.ravel(target),
                    dtype=np.float64,
                    y_numeric=True,
                )
            matrices.append(matrix)
            targets.append(target.astype(float))
        if len(widths := {matrix.shape[1] for matrix in matrices}) > 1:
            raise InputError(f"All tasks must have the same features, but their widths are {sorted(widths)}.")
        self.n_features_in_, self._is_single = widths.pop(), False
        return matrices, targets

    def _penalty(self, default_l1: float) -> Penalty:
        if min(number(self.l2, "l2"), number(0 if self.l1 is None else self.l1, "l1")) < 0:
            raise InputError(f"l1 and l2 must be at least 0, got l1={self.l1} and l2={self.l2}.")
        return Penalty(default_l1 if self.l1 is None else float(self.l1), float(self.l2))

    def predict(self, X: Any) -> Any:
        """For one matrix, a column per task; for a list with a matrix per task, a list of vectors."""
        check_is_fitted(self, "coef_")
        if not is_list_of_matrices(X):
            with input_errors():
                predictions = (
                    validate_data(self, X, reset=False, dtype=np.float64) @ self.coef_.T + self.intercept_
                )
            return predictions[:, 0] if self._is_single else predictions
        if len(X) != len(self.coef_) or any(np.shape(matrix)[-1] != self.n_features_in_ for matrix in X):
            raise InputError(f"X must hold {len(self.coef_)} matrices of {self.n_features_in_} features.")
        with input_errors():
            return [
                check_array(matrix, ensure_min_samples=0) @ w + b
                for matrix, w, b in zip(X, self.coef_, self.intercept_, strict=True)
            ]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared; for a list of tasks, over all their samples together."""
        if not is_list_of_matrices(X):
            return super().score(X, y, sample_weight)
        return r2_score(
            np.concatenate([np.ravel(target) for target in y]),
            np.concatenate(self.predict(X)),
            sample_weight=sample_weight,
        )


def _default_l1(tasks: Tasks, sizes: list[int]) -> float:
    variances = (np.einsum("tmd,tmd->td", tasks.X, tasks.X) / np.array(sizes)[:, None]).mean(axis=0)
    rms = np.sqrt(np.median(variances[variances > 0])) if variances.any() else 1.0
    return float(rms * (np.sqrt(len(tasks.Y)) + np.sqrt(2 * np.log(len(variances)))))
