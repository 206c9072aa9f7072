"""What a solver should return for some losses, and how far from it a sound one may be."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from upcvx.base.errors import InputError, UpcvxError
from upcvx.base.inputs import EPS, Array, choice, number
from upcvx.base.results import Result
from upcvx.paradigms import Paradigm
from upcvx.paradigms.unified import Penalized
from upcvx.problem.builder import WeightProblem
from upcvx.verification.certify import certify


@dataclass(frozen=True, eq=False)
class Trial(Result):
    """A solver's output for some losses. ``fault`` is empty, or says what went wrong but accuracy."""

    losses: Array
    expected: Array
    got: Array | None
    error: float
    tolerance: float
    fault: str = ""

    @property
    def ok(self) -> bool:
        return not self.fault and self.error <= self.tolerance


@dataclass(frozen=True, eq=False)
class Referee:
    paradigm: Paradigm
    template: WeightProblem | None
    returns: str
    domain: str
    tol: float
    precision: float = EPS  # of the solver's arithmetic

    @classmethod
    def of(cls, model: Any, returns: str, domain: str | None, tol: float) -> "Referee":
        returns = choice(returns, "value of returns", ("weights", "coefficients"))
        if isinstance(model, WeightProblem):
            if domain not in (None, model.domain):
                raise InputError(
                    f"domain={domain!r} contradicts the template, which is on the {model.domain}."
                )
            return cls(model.paradigm, model, returns, model.domain, number(tol, "tol", above=0))
        checked = WeightProblem([1.0], model, domain or "simplex")
        return cls(model, None, returns, checked.domain, number(tol, "tol", above=0))

    def problem(self, losses: Array) -> WeightProblem:
        return (
            replace(self.template, losses=losses)
            if self.template
            else WeightProblem(losses, self.paradigm, self.domain)
        )

    def answers(self, rows: Array) -> Array:
        """The right output for each row of losses; NaN where there is none."""
        if self.template is None and self.domain == "simplex":
            return (
                self.paradigm.weights(rows)
                if self.returns == "weights"
                else self.paradigm.coefficients(rows, normalize=True)
            )
        weights = self.problem(rows[0]).solve_many(rows, on_error="nan").weights
        return weights if self.returns == "weights" else self.comparable(self.paradigm.shares_at(weights.T).T)

    def comparable(self, output: Array) -> Array:
        """Coefficients count up to scale, and infinite ones share it all."""
        if self.returns == "weights":
            return output
        output = np.where(
            np.isposinf(output).any(axis=-1, keepdims=True) & ~np.isnan(output), np.isposinf(output), output
        )
        return output / abs(output).sum(axis=-1, keepdims=True)

    def judge(self, losses: Array, got: Array | None, fault: str = "", rounding: float = 0.0) -> Trial | None:
        """The trial of one output, or None if these losses have no answer that the solver could give.

        ``rounding`` is how far the output may have been rounded when it was written down.
        """
        try:
            expected, *nearby = self.answers(self._perturbed(losses))
        except UpcvxError:
            return None
        size = expected.max() if self.domain == "orthant" else 1.0
        if not 1e-300 < size < 1e300 or np.isnan(expected).any():
            return None
        sensitivity = np.nan_to_num(abs(np.array(nearby) - expected)).max() / size
        tolerance = (
            self.tol + 64 * self.precision + 2 * sensitivity + self._multiplier_noise(losses, expected)
        )
        if tolerance > 0.5:
            return None
        if got is None:
            return Trial(losses, expected, None, np.inf, tolerance, fault)
        if self.returns == "coefficients":
            rounding *= (1 + len(got) * expected.max()) / abs(got).sum()
        got = self.comparable(got)
        if not np.isfinite(got).all():
            return Trial(losses, expected, got, np.inf, tolerance, fault or "returned NaN or inf")
        tolerance += rounding / size
        error = abs(got - expected).max() / size
        if error > tolerance and self._has_other_optima(losses):
            error = min(error, self._distance_from_optima(losses, got))
        return Trial(losses, expected, got, float(error), float(tolerance), fault)

    def _perturbed(self, losses: Array) -> Array:
        """The losses, and copies a few roundings away. Equal losses stay equal, as rounding leaves them."""
        ranks = np.unique(losses, return_inverse=True)[1]
        signs = np.array([0 * ranks, ranks % 2 * 2 - 1, 1 - ranks % 2 * 2, np.sign(ranks) * 2 - 1])
        return losses * (1 + 4 * self.precision * signs)

    def _multiplier_noise(self, losses: Array, expected: Array) -> float:
        """What the top weight moves when the multiplier of the sum, as large as a loss, is rounded."""
        if not isinstance(self.paradigm, Penalized) or self.domain == "orthant" or not self.paradigm.power[0]:
            return 0.0
        m, q = self.paradigm.power
        return float(16 * self.precision * abs(losses[expected.argmax()]) * expected.max() ** (2 - q) / m)

    def _has_other_optima(self, losses: Array) -> bool:
        return self.paradigm.explain().cell == "linear" or (
            self.paradigm.needs_nonnegative and (losses == 0).sum() > 1
        )

    def _distance_from_optima(self, losses: Array, got: Array) -> float:
        if self.template is not None:
            return float(certify(self.problem(losses), got).error)
        best = losses == losses.min()
        return float(max(abs(got[best].sum() - 1), -got.min(), abs(got[~best]).max(initial=0.0)))
