"""What the estimators share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn.exceptions

from upcvx.base import errors
from upcvx.base.inputs import number
from upcvx.learning.model import WeightModel
from upcvx.learning.rounds import Rounds


class ConvergenceWarning(errors.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Caught by a filter on upcvx's class or on scikit-learn's."""


def record(estimator: Any, rounds: Rounds[Any]) -> None:
    """Set ``n_iter_`` and ``history_``, and pass on the run's warning."""
    estimator.n_iter_, estimator.history_ = rounds.n_iter, np.array(rounds.history)
    if rounds.problem:
        warnings.warn(rounds.problem, ConvergenceWarning, stacklevel=3)


@contextmanager
def input_errors(prefix: str = "") -> Iterator[None]:
    """Turn the complaints of scikit-learn's validation into ours."""
    try:
        yield
    except ValueError as error:
        raise errors.InputError(f"{prefix}{error}") from None


def is_list_of_matrices(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return X.ndim == 3 or (X.dtype == object and X.ndim == 1 and is_list_of_matrices(list(X)))
    return isinstance(X, list | tuple) and len(X) > 0 and (sp.issparse(X[0]) or np.ndim(X[0]) == 2)


def capped(max_weight: Any, count: int) -> WeightModel | None:
    """The weight model of an estimator's ``max_weight``."""
    if max_weight is None:
        return None
    if number(max_weight, "max_weight") * count < 1 - 1e-13:
        raise errors.InputError(
            f"max_weight={max_weight} is below 1/{count}, so {count} weights cannot sum to 1."
        )
    return lambda problem: problem.bounds(upper=max_weight)
