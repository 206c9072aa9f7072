"""A user's model under a paradigm: the rounds of its alternation."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.errors import ConvergenceWarning, InputError, SolveError
from upcvx.base.inputs import Array, Names, item_names, number, vector
from upcvx.base.jobs import spread
from upcvx.learning.result import JointResult
from upcvx.learning.rounds import Rounds, run_rounds
from upcvx.paradigms import ExponentialDecay, KSparse, Paradigm
from upcvx.paradigms.power import Concave
from upcvx.problem.builder import WeightProblem

WeightModel: TypeAlias = Callable[[WeightProblem], WeightProblem]
STIFFEST = 1e12  # times the largest finite coefficient stands in for an infinite one


@dataclass(frozen=True, eq=False)
class Point:
    """A model ``x`` with all that follows from it."""

    x: Any
    losses: Array
    names: Names | None
    weights: Array
    coefficients: Array  # as the next fit gets them
    penalty: float
    value: float

    def change_from(self, previous: "Point") -> tuple[float, float]:
        if previous.value == -np.inf or _same_array(self.x, previous.x):
            return 0.0, 0.0
        present = np.isfinite(self.losses) & np.isfinite(previous.losses)
        c, old, new = (values[present] for values in (previous.coefficients, previous.losses, self.losses))
        penalty_change = self.penalty - previous.penalty
        # The floor keeps the jitter of a loss that has vanished from counting as a change.
        unit = (
            c @ (abs(old) + 1e-6 * abs(old).max(initial=0.0)) + abs(previous.penalty) or np.finfo(float).tiny
        )
        movement = max(
            (c @ abs(new - old) + abs(penalty_change)) / unit, abs(self.weights - previous.weights).max()
        )
        return float((c @ (new - old) + penalty_change) / unit), float(movement)


def _same_array(new: Any, old: Any) -> bool:
    arrays = isinstance(new, np.ndarray) and isinstance(old, np.ndarray) and new.shape == old.shape
    return (
        arrays
        and new.dtype.kind == "f"
        and new.size > 0
        and bool(abs(new - old).max() <= 1e-14 * abs(old).max())
    )


@dataclass(frozen=True)
class Model:
    """The two halves of a round: weigh the losses at x, and fit x to the coefficients."""

    paradigm: Paradigm
    fit: Callable[[Any, Any], Any]
    losses: Callable[[Any], Any]
    regularizer: Callable[[Any], float] | None = None
    weight_model: WeightModel | None = None

    @property
    def descends(self) -> bool:
        """Whether the objective stays the same from round to round."""
        renewed = isinstance(self.paradigm, Concave) and self.weight_model is not None
        return not renewed and not isinstance(self.paradigm, KSparse)

    def point(self, x: Any) -> Point:
        given, paradigm = self.losses(x), self.paradigm
        losses = vector(given, "losses(x)")
        if self.weight_model is None:
            weights, value = paradigm.weights(losses), paradigm.value(losses)
            shares = paradigm.coefficients(losses, normalize=True)
        else:
            problem = self.weight_model(WeightProblem(given, paradigm))
            if not isinstance(problem, WeightProblem):
                raise InputError(
                    f"weight_model must return the WeightProblem that it builds, got {problem!r}."
                )
            solution = problem.solve("analytic")
            weights, value, shares = solution.weights, solution.value, paradigm.shares_at(solution.weights)
        penalty = 0.0 if self.regularizer is None else number(float(self.regularizer(x)), "regularizer(x)")
        with np.errstate(all="ignore"):
            coefficients = self._coefficients(losses, weights, shares)
        # A fit may change its model in place, and a round may have to be undone.
        return Point(
            copy.deepcopy(x),
            losses,
            item_names(given),
            weights,
            coefficients,
            penalty,
            float(value + penalty),
        )

    def _coefficients(self, losses: Array, weights: Array, shares: Array) -> Array:
        total = 1.0
        if isinstance(self.paradigm, Concave) and (self.regularizer is not None or losses.min() == 0):
            exact = self.paradigm.coefficients(losses)
            exact = np.where(
                exact < np.inf, exact, STIFFEST * (exact[exact < np.inf].max(initial=0.0) or 1.0)
            )
            total = exact.sum()
            shares = exact / total if self.weight_model is None else shares
        elif isinstance(self.paradigm, ExponentialDecay):
            total = (weights**self.paradigm.gamma).sum()
        if self.regularizer is None:
            return shares
        if not 1e-290 < total < 1e290:
            raise SolveError(
                f"The coefficients of {self.paradigm} are beyond the range of floats, so the losses "
                "cannot be weighed against a regularizer. Use LogLoss(), the limit of a large gamma."
            )
        return shares * total

    def refit(self, point: Point, coefficients: Array | None = None) -> Point:
        if point.value == -np.inf:  # a zero loss under LogLoss, which nothing beats
            return point
        new = self.point(
            self.fit(
                (point.coefficients if coefficients is None else coefficients).copy(), copy.deepcopy(point.x)
            )
        )
        if new.losses.shape != point.losses.shape:
            raise InputError(f"losses(x) gave {len(point.losses)} losses, and then {len(new.losses)}.")
        return new

    def escapes(self, point: Point) -> Iterator[Point]:
        """Fits with the largest coefficients eased.

        A vanishing loss has so large a coefficient that x stands still, at a minimum or not.
        """
        largest = point.coefficients.max()
        moderate = point.coefficients[(point.coefficients < 1e-4 * largest) & (point.coefficients > 0)]
        if isinstance(self.paradigm, Concave) and self.descends and len(moderate) and point.value > -np.inf:
            for factor in (1.0, 1e1, 1e2, 1e3):
                eased = np.minimum(point.coefficients, factor * moderate.sum())
                yield self.refit(point, eased if self.regularizer else eased / eased.sum())

    def run(
        self, x0: Any, first: Array | None = None, *, callback: Any = None, **options: Any
    ) -> Rounds[Point]:
        """Alternate from ``x0``, or from a fit to the coefficients ``first``."""
        fits_first = x0 is None or first is not None
        start = self.point(self._first_fit(first, x0) if fits_first else x0)
        if callback is not None:
            options["callback"] = lambda count, point: callback(
                self.result(Rounds(point, [point.value], count, np.nan, False))
            )
        return run_rounds(
            start, self.refit, done=int(fits_first), descends=self.descends, escapes=self.escapes, **options
        )

    def _first_fit(self, coefficients: Array | None, x0: Any) -> Any:
        try:
            return self.fit(coefficients, copy.deepcopy(x0))
        except (TypeError, AttributeError, ValueError) as error:
            if coefficients is not None:
                raise
            raise InputError(
                "Without x0 or n_losses the first call is fit(None, None), an unweighted fit, and that "
                f"failed: {error}. Pass x0, or n_losses to start from equal coefficients."
            ) from error

    def result(self, rounds: Rounds[Point]) -> JointResult:
        point = rounds.state
        shares, history = point.coefficients / point.coefficients.sum(), np.array(rounds.history)
        return JointResult(
            point.x,
            point.weights,
            shares,
            point.losses,
            rounds.history[-1],
            history,
            rounds.converged,
            False,
            rounds.movement,
            rounds.n_iter,
            point.names,
        )

    def best_of(
        self, starts: Sequence[tuple[Any, Array | None]], n_jobs: int | None, **options: Any
    ) -> JointResult:
        """The lowest of the runs from ``starts``, each a pair of `run`'s first two arguments."""
        runs = spread(partial(self.run, **options), starts, n_jobs)
        best = min(runs, key=lambda rounds: self._rank(rounds.state))
        if best.problem:
            warnings.warn(best.problem, ConvergenceWarning, stacklevel=3)
        return self.result(best)

    def _rank(self, point: Point) -> tuple[float, float]:
        """The value; where a large gamma makes that underflow, its logarithm decides."""
        if not isinstance(self.paradigm, ExponentialDecay):
            return point.value, 0.0
        with np.errstate(all="ignore"):
            return point.value, np.logaddexp.reduce(
                (self.paradigm.gamma * np.log(point.weights) + np.log(point.losses))[point.weights > 0]
            )
