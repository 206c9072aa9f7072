"""A user's model under a paradigm: the rounds of its alternation."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NotRequired, TypeAlias, TypedDict, Unpack

import numpy as np

from upcvx.base.errors import ConvergenceWarning, InputError
from upcvx.base.inputs import Array, number
from upcvx.base.jobs import spread
from upcvx.learning import escapes
from upcvx.learning.point import Layout, Point
from upcvx.learning.result import JointResult
from upcvx.learning.rounds import INEXACT, ROUNDING, Rounds, run_rounds
from upcvx.learning.weighing import Weighing, WeightModel, coefficients_of, solved, weight_problem
from upcvx.paradigms import Paradigm

Callback: TypeAlias = Callable[[JointResult[Any]], object]
Report: TypeAlias = Callable[[int, Point], object]

NOTHING_TO_FIT = (
    "Every weight is 0, so there is nothing to fit the model to. Start from a model with smaller losses, "
    "or let the penalty admit larger ones."
)


class Settings(TypedDict):
    """What `alternate` and `minimize` pass on to each run."""

    max_iter: int
    tol: float
    callback: NotRequired[Report | None]
    progress: NotRequired[bool]


def reporting(callback: Callback | None, publish: Callable[[Any], Any] = lambda x: x) -> Report | None:
    """The user's ``callback`` as the rounds call it. ``publish`` puts a model in the user's form."""

    def report(count: int, point: Point) -> object:
        result = JointResult.of(Rounds(point, [point.value], count, movement=math.nan, converged=False))
        return callback and callback(replace(result, x=publish(result.x)))

    return None if callback is None else report


class Start(NamedTuple):
    """A run starts from the model ``x``, or from a fit to ``coefficients``."""

    x: Any = None
    coefficients: Array | None = None


@dataclass(frozen=True)
class Learner:
    """The two halves of a round: weigh the losses at x, and fit x to the coefficients.

    Without a ``layout``, the first losses of each run set the order of the items.
    """

    paradigm: Paradigm
    fit: Callable[[Any, Any], Any]
    losses: Callable[[Any], Any]
    regularizer: Callable[[Any], float] | None = None
    weight_model: WeightModel | None = None
    layout: Layout | None = None

    @property
    def descends(self) -> bool:
        """Whether the objective stays the same from round to round."""
        renews_lam = not self.paradigm.has_weight_variable and self.weight_model is not None
        return self.paradigm.has_fixed_objective and not renews_lam

    def weigh(self, losses: Array, layout: Layout) -> Weighing:
        """Solve the weight problem of ``losses``, or of each of its rows."""
        if self.weight_model is None:
            weights = self.paradigm.weights(losses)
            value = float(np.sum(self.paradigm.value(losses)))
        else:
            is_matrix = losses.ndim == 2
            problem = weight_problem(self.paradigm, losses, layout, self.weight_model, keeps_losses=is_matrix)
            weights, value = solved(problem, losses if is_matrix else problem.losses)
        with np.errstate(all="ignore"):
            coefficients = coefficients_of(
                self.paradigm,
                losses,
                weights,
                is_constrained=self.weight_model is not None,
                has_regularizer=self.regularizer is not None,
            )
        return Weighing(weights, coefficients, value)

    def point(self, x: Any, layout: Layout | None = None) -> Point:
        given = self.losses(x)
        layout = layout or self.layout or Layout.of(given)
        losses = layout.aligned(given)
        weighing = self.weigh(losses, layout)
        penalty = 0.0 if self.regularizer is None else number(float(self.regularizer(x)), "regularizer(x)")
        return Point(
            x=copy.deepcopy(x),  # a fit may change its model in place, and a round may have to be undone
            layout=layout,
            losses=losses,
            weights=weighing.weights,
            coefficients=weighing.coefficients,
            penalty=penalty,
            value=weighing.value + penalty,
        )

    def refit(self, point: Point, coefficients: Array | None = None) -> Point:
        """One round from ``point``, with its own coefficients unless others are given."""
        if point.is_final:
            return point
        if coefficients is None:
            coefficients = point.coefficients
        elif self.regularizer is None:  # a fit may count on their sum
            coefficients = coefficients * (point.coefficients.sum() / coefficients.sum())
        return self.fitted(coefficients, point)

    def fitted(self, coefficients: Array, point: Point) -> Point:
        return self.point(self.fit(coefficients.copy(), copy.deepcopy(point.x)), point.layout)

    def first_model(self, start: Start) -> Any:
        """The model that a run from ``start`` weighs first."""
        if start.coefficients is not None:
            return self.fit(start.coefficients.copy(), copy.deepcopy(start.x))
        if start.x is not None:
            return start.x
        try:
            return self.fit(None, None)
        except (TypeError, AttributeError, ValueError) as error:
            raise InputError(
                "Without x0 or n_losses the first call is fit(None, None), an unweighted fit, and that "
                f"failed: {error}. Pass x0, or n_losses to start from equal coefficients."
            ) from error

    def run(self, x0: Any, first: Array | None = None, **settings: Unpack[Settings]) -> Rounds[Point]:
        """Alternate from ``x0``, or from a fit to the coefficients ``first``."""
        start = self.point(self.first_model(Start(x0, first)))
        done = 1 if x0 is None or first is not None else 0
        escape = self._escape_after(start)
        rounds = run_rounds(start, self.refit, done=done, descends=self.descends, escape=escape, **settings)
        if not rounds.state.weights.any():
            return replace(rounds, converged=False, problem=NOTHING_TO_FIT)
        return rounds

    def best_of(
        self, starts: Sequence[Start], n_jobs: int | None, **settings: Unpack[Settings]
    ) -> JointResult[Any]:
        """The lowest of the runs from ``starts``."""
        runs = spread(partial(self.run, **settings), starts, n_jobs)
        best = min(runs, key=lambda rounds: self._rank(rounds.state))
        if best.problem:
            warnings.warn(best.problem, ConvergenceWarning, stacklevel=3)
        return JointResult.of(best)

    def _escape_after(self, start: Point) -> Callable[[Point], Point | None]:
        last_rest: Point | None = None

        def escape(point: Point) -> Point | None:
            nonlocal last_rest
            # Where the objective changes between rounds, an escape may lead back to where it began.
            if point.is_final or (last_rest is not None and not self._is_lower(point, last_rest)):
                return None
            last_rest = point
            tries = self._tries(point, never_moved=point.change_from(start)[1] <= INEXACT)
            return next((other for other in tries if self._is_lower(other, point)), None)

        return escape

    def _tries(self, point: Point, never_moved: bool) -> Iterator[Point]:
        if not self.paradigm.has_weight_variable and self.descends:
            yield from escapes.eased(point, self.refit)
        has_fixed_weights = self.paradigm.decay == 0 or point.layout.items.count == 1
        if not has_fixed_weights and (never_moved or escapes.has_ties(point)):
            yield from escapes.nudged(point, self.refit)

    def _is_lower(self, point: Point, other: Point) -> bool:
        if point.value == other.value == 0:
            return self._rank(point)[1] < self._rank(other)[1] - INEXACT
        return point.value < other.value - ROUNDING * abs(other.value)

    def _rank(self, point: Point) -> tuple[float, float]:
        """The value; where a large gamma makes that underflow, its logarithm decides."""
        decay = self.paradigm.decay
        if not decay or not self.paradigm.has_weight_variable:
            return point.value, 0.0
        gamma = 1 + 1 / decay
        with np.errstate(all="ignore"):
            terms = gamma * np.log(point.weights) + np.log(point.losses)
            return point.value, float(np.logaddexp.reduce(terms[point.weights > 0]))
