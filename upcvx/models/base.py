"""What the estimators share: a paradigm whose own parameters can be searched, and the record of a run."""

import dataclasses
import warnings
from contextlib import suppress
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import sklearn.exceptions
from sklearn.base import BaseEstimator

from upcvx.base import errors
from upcvx.base.inputs import choice, number
from upcvx.learning.rounds import Rounds
from upcvx.learning.weighing import WeightModel
from upcvx.paradigms import Paradigm
from upcvx.paradigms.base import require_paradigm

Seed: TypeAlias = int | np.random.RandomState | None

NESTED = "paradigm__"
CAP_ROUNDING = 1e-13  # max_weight=1/count must pass, however it was rounded


class ConvergenceWarning(errors.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Caught by a filter on upcvx's class or on scikit-learn's."""


@dataclasses.dataclass(frozen=True)
class Unmade:
    """A paradigm with ``parameters`` that it refuses. As with any parameter, `fit` raises the error."""

    paradigm: Any
    parameters: dict[str, Any]

    def made(self) -> Paradigm:
        return dataclasses.replace(self.paradigm, **self.parameters)


class Estimator(BaseEstimator):
    """An estimator with a ``paradigm``, which is immutable, so ``paradigm__lam`` makes a new one."""

    paradigm: Paradigm | None
    _default_paradigm: ClassVar[Paradigm | None] = None  # None if the default is more than a paradigm

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if ``deep``, also those of the paradigm, such as ``paradigm__lam``."""
        params = super().get_params(deep)
        if deep and isinstance(self.paradigm, Paradigm | Unmade):
            params |= {NESTED + name: value for name, value in self.paradigm.parameters.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, also those of the paradigm."""
        own = {name: value for name, value in params.items() if not name.startswith(NESTED)}
        nested = {name.removeprefix(NESTED): value for name, value in params.items() if name not in own}
        if nested:
            paradigm: Any = own.get("paradigm", self.paradigm) or self._default_paradigm
            if paradigm is None:
                raise errors.InputError(
                    f"{NESTED}{next(iter(nested))} needs a paradigm, such as paradigm=upcvx.Unified()."
                )
            if not isinstance(paradigm, Unmade):
                paradigm = Unmade(paradigm, require_paradigm(paradigm).parameters)
            for name in nested:
                choice(name, f"parameter of {paradigm.paradigm}", list(paradigm.parameters))
            own["paradigm"] = Unmade(paradigm.paradigm, paradigm.parameters | nested)
            with suppress(errors.UpcvxError):
                own["paradigm"] = own["paradigm"].made()
        return super().set_params(**own)

    def _paradigm_or(self, default: Paradigm) -> Paradigm:
        if isinstance(self.paradigm, Unmade):
            return self.paradigm.made()
        return default if self.paradigm is None else require_paradigm(self.paradigm)

    def _record(self, rounds: Rounds[Any]) -> None:
        """Set ``n_iter_`` and ``history_``, and pass on the run's warning."""
        self.n_iter_ = rounds.n_iter
        self.history_ = np.array(rounds.history)
        if rounds.problem:
            warnings.warn(rounds.problem, ConvergenceWarning, stacklevel=3)


def allows(max_weight: float | None, count: int) -> bool:
    """Whether ``count`` weights of at most ``max_weight`` can sum to 1."""
    return max_weight is None or number(max_weight, "max_weight") * count >= 1 - CAP_ROUNDING


def capped(max_weight: float | None, count: int) -> WeightModel | None:
    """The weight model of an estimator's ``max_weight``."""
    if not allows(max_weight, count):
        raise errors.InputError(
            f"max_weight={max_weight} is below 1/{count}, so {count} weights cannot sum to 1."
        )
    if max_weight is None:
        return None
    return lambda problem: problem.bounds(upper=max_weight)
