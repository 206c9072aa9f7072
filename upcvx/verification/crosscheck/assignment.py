"""What a solver claims to do, and its right output for any losses."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import numpy as np

from upcvx.base.errors import InputError, UpcvxError
from upcvx.base.inputs import Array, choice
from upcvx.base.labels import Axis
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.problem.builder import WeightProblem
from upcvx.problem.data import DomainName

Returns: TypeAlias = Literal["weights", "coefficients"]


@dataclass(frozen=True, eq=False)
class Assignment:
    """A problem whose losses vary. Unless it is the user's template, so does its number of items."""

    model: WeightProblem
    is_template: bool
    returns: Returns = "weights"

    @classmethod
    def of(
        cls, model: Paradigm | WeightProblem, returns: Returns = "weights", domain: DomainName | None = None
    ) -> Self:
        choice(returns, "value of returns", get_args(Returns))
        if not isinstance(model, WeightProblem):
            problem = WeightProblem([1.0], require_paradigm(model), domain or "simplex")
            return cls(problem, is_template=False, returns=returns)
        if domain not in (None, model.domain):
            raise InputError(f"domain={domain!r} contradicts the template, which is on the {model.domain}.")
        model.to_form()  # refuses a template whose data vary by row
        return cls(model.alone(), is_template=True, returns=returns)

    def __str__(self) -> str:
        return f"The {self.returns} of {self.model if self.is_template else self.paradigm}"

    @property
    def paradigm(self) -> Paradigm:
        return self.model.paradigm

    @property
    def total(self) -> float | None:
        """What the weights sum to, or None on the orthant."""
        return self.model.total

    def with_model(self, **fields: object) -> Self:
        return replace(self, model=self.model.changed(**fields))

    def items(self, count: int) -> Axis:
        """The items of ``count`` losses."""
        return self.model.items if self.is_template else Axis("item", count)

    def problem(self, losses: Array) -> WeightProblem:
        if self.is_template:
            return self.model.with_losses(losses)
        return WeightProblem(losses, self.paradigm, self.model.domain)

    def answers(self, rows: Array) -> Array:
        """The right output for each row of losses, or NaN where there is none."""
        try:
            return self._answers(rows)
        except UpcvxError:
            if len(rows) == 1:
                return np.full_like(rows, np.nan)
        return np.array([self.answer(row) for row in rows])

    def _answers(self, rows: Array) -> Array:
        if self.is_template or self.total is None:
            model = self.model if self.is_template else self.problem(np.ones(rows.shape[1]))
            weights = model.solve_many(rows, on_error="nan").weights
            if self.returns == "weights":
                return weights
            return self.comparable(self.paradigm.shares_at(weights.T).T)
        if self.returns == "weights":
            return self.paradigm.weights(rows)
        return self.paradigm.coefficients(rows, normalize=True)

    def answer(self, losses: Array) -> Array:
        return self.answers(losses[None])[0]

    def comparable(self, outputs: Array) -> Array:
        """Coefficients count up to scale, and infinite ones share it all."""
        if self.returns == "weights":
            return outputs
        infinite = np.isposinf(outputs)
        finite_parts = np.where(infinite, 1.0, 0.0 * outputs)  # NaN stays NaN
        outputs = np.where(infinite.any(axis=-1, keepdims=True), finite_parts, outputs)
        return outputs / abs(outputs).sum(axis=-1, keepdims=True)
