"""The paper's central claim (Theorem 1), checked on a user's own model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, number
from upcvx.base.means import power_mean
from upcvx.learning.alternation import equal_coefficients
from upcvx.learning.learner import Learner, Start
from upcvx.learning.point import Point
from upcvx.learning.rounds import Rounds
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.verification.report import Check, Finding, Report, Skipped

if TYPE_CHECKING:
    import cvxpy as cp

    from upcvx.learning.joint import CvxpyLosses

ROUTE = "alternation"
MAX_ROUNDS = 5000
SETTLED = 1e-11  # so far below any useful tol that a slow alternation has arrived too
ZERO_LOSS = 1e-12  # of the largest loss; a fit leaves a vanishing loss about this far from 0
DIFFERENCE_STEP = 1e-5  # relative; near the cube root of the machine epsilon, which suits central differences
PROBED_LOSSES = 8
GENTLE = (0.98, 1.02)  # factors on one coefficient, to see whether a neighbouring fit does better
DOMINANT = 1e3  # and to see whether the fit follows its coefficients at all
UNEVEN = (0.5, 1.5)  # the range of the factors that move x far enough to show its size

BY_MEAN = "the power mean reaches the same x"
BY_UNIFIED = "Unified at lam' reaches the same x"


def verify_equivalence(
    paradigm: Paradigm,
    losses: "CvxpyLosses | Callable[[Any], ArrayLike]",
    regularizer: "cp.Expression | Callable[[Any], float] | None" = None,
    constraints: "Sequence[cp.Constraint] | None" = (),
    *,
    fit: Callable[[Any, Any], Any] | None = None,
    x0: Any = None,
    tol: float = 1e-4,
) -> Report:
    """Check that ``paradigm``, its power mean, and `Unified` at lam' lead to the same model.

    lam' is the strength that ``paradigm.as_unified`` gives at the solution; see docs/theory.md. With
    a regularizer, the only claim is that `Unified` at lam', with the regularizer divided by the sum
    of the coefficients, shares the stationary point.

    Args:
        paradigm: An `ExponentialDecay` or a `RootLoss`.
        losses: CVXPY expressions as in `minimize`; or, with ``fit``, a function as in `alternate`.
        regularizer: Likewise.
        constraints: For CVXPY expressions.
        fit: As in `alternate`. It is checked too: it must minimise the weighted losses.
        x0: As in `alternate`.
        tol: The relative difference between models, or their losses, that passes.

    >>> x = cp.Variable()
    >>> verify_equivalence(up.ExponentialDecay(3), [cp.square(x - t) + 4 for t in (0, 1, 3)]).ok
    True
    """
    order = require_paradigm(paradigm).explain().mean_order
    if paradigm.decay is None or not order or not -np.inf < order < 1:
        raise InputError(
            f"Theorem 1 is about ExponentialDecay with gamma > 1 and RootLoss with p < 1, got {paradigm}."
        )
    tol = number(tol, "tol", above=0)
    if fit is None:
        from upcvx.learning.convex.model import CvxpyModel

        if x0 is not None:
            raise InputError("x0 goes with fit. CVXPY losses start from equal coefficients.")
        model = CvxpyModel(losses, regularizer, constraints)
        learner = model.learner(paradigm)
        start = Start(coefficients=equal_coefficients((model.count,)))
    else:
        if constraints is not None and len(constraints):
            raise InputError("constraints go with CVXPY losses. A fit of your own must keep to them itself.")
        if not callable(losses) or not (regularizer is None or callable(regularizer)):
            raise InputError("With fit, the losses and the regularizer must be functions of x.")
        learner = Learner(paradigm=paradigm, fit=fit, losses=losses, regularizer=regularizer)
        start = Start(x=x0)
    comparison = Comparison(learner=learner, start=start, order=order, tol=tol)
    return Report.of(f"Theorem 1 for {paradigm}", list(comparison.findings(checks_fit=fit is not None)))


@dataclass(frozen=True, eq=False)
class Comparison:
    """One model, learned in each of the forms that Theorem 1 calls equivalent."""

    learner: Learner
    start: Start
    order: float  # of the power mean
    tol: float

    def findings(self, checks_fit: bool) -> Iterator[Finding]:
        best = self.best
        if best.losses.ndim != 1 or not np.isfinite(best.losses).all():
            raise InputError("Theorem 1 is about one vector of finite losses.")
        if best.losses.min() <= ZERO_LOSS * best.losses.max():
            reason = "a loss is 0 at the solution, where lam' (see docs/theory.md) does not exist"
            yield Skipped("Theorem 1", ROUTE, reason)
            return
        if checks_fit:
            if all(np.array_equal(other.losses, best.losses) for other in self._refits(DOMINANT)):
                reason = "the fit gives the same losses for any coefficients, so no comparison could fail"
                yield Skipped("Theorem 1", ROUTE, reason)
                return
            yield self._check_of_the_fit()
        name = f"{type(self.learner.paradigm).__name__} is stationary"
        yield self._check(name, self.learner.refit(best), self.rounds.problem or "")
        unified = self._unified_learner()
        there = unified.point(best.x, best.layout)
        note = f"lam' is the lam of {unified.paradigm}"
        yield self._check("Unified at lam' shares the stationary point", unified.refit(there), note)
        if self.learner.regularizer is not None:
            reason = "with a regularizer the forms share a stationary point, not always a minimiser"
            yield Skipped(BY_MEAN, ROUTE, reason)
            yield Skipped(BY_UNIFIED, ROUTE, reason)
            return
        by_mean = replace(self.learner, fit=self._fit_to_the_mean, layout=best.layout)
        yield self._check(BY_MEAN, self._run(by_mean).state, f"order {self.order:g}")
        afresh = self._run(unified).state
        if self._distance(afresh) <= self.tol:
            yield self._check(BY_UNIFIED, afresh)
        elif afresh.value > there.value:
            yield Skipped(BY_UNIFIED, ROUTE, "from the same start it stops at a worse local minimum")
        else:
            yield self._check(BY_UNIFIED, afresh, "it found a better x, so the first is only local")

    @cached_property
    def rounds(self) -> Rounds[Point]:
        return self._run(self.learner)

    @property
    def best(self) -> Point:
        return self.rounds.state

    def _run(self, learner: Learner) -> Rounds[Point]:
        return learner.run(*self.start, max_iter=MAX_ROUNDS, tol=SETTLED)

    def _refits(self, *factors: float) -> Iterator[Point]:
        """Fits from the solution, with one of the largest coefficients multiplied by a factor."""
        for item in np.argsort(-self.best.coefficients)[:PROBED_LOSSES]:
            for factor in factors:
                coefficients = self.best.coefficients.copy()
                coefficients[item] *= factor
                yield self.learner.refit(self.best, coefficients)

    def _check_of_the_fit(self) -> Check:
        """All forms call the same fit, so they would agree on a wrong model too."""
        gains = []
        for other in self._refits(*GENTLE):
            rise, movement = other.change_from(self.best)
            gains.append(-rise / max(movement, self.tol))
        error = max(0.0, *gains)
        note = ""
        if error > self.tol:
            note = "a fit to other coefficients has a lower sum(coefficients * losses)"
        return Check.of("the fit minimises the weighted losses", ROUTE, error, self.tol, note)

    def _unified_learner(self) -> Learner:
        """Fitting to coefficients times their total is fitting with the regularizer over that total."""
        learner = self.learner
        total = self.best.coefficients.sum()
        regularizer = learner.regularizer

        def fit(coefficients: Array | None, x: Any) -> Any:
            return learner.fit(None if coefficients is None else coefficients * total, x)

        return replace(
            learner,
            paradigm=learner.paradigm.as_unified(self.best.losses),
            fit=fit,
            regularizer=None if regularizer is None else lambda x: regularizer(x) / total,
            layout=self.best.layout,
        )

    def _fit_to_the_mean(self, coefficients: Array | None, x: Any) -> Any:
        if x is not None:
            coefficients = _mean_gradient(self.learner.point(x, self.best.layout).losses, self.order)
        return self.learner.fit(coefficients, x)

    def _check(self, name: str, point: Point, note: str = "") -> Check:
        return Check.of(name, ROUTE, self._distance(point), self.tol, note)

    def _distance(self, point: Point) -> float:
        """The relative difference in the losses, and in x if that is a number or a vector."""
        best = self.best
        # By their coefficients, so that a huge loss of no weight hides nothing.
        of_losses = best.coefficients @ abs(point.losses - best.losses) / (best.coefficients @ best.losses)
        is_vector = isinstance(point.x, np.ndarray | float) and np.ndim(point.x) <= 1
        if not is_vector:  # a matrix may be free to rotate
            return float(of_losses)
        return float(np.maximum(of_losses, np.max(abs(point.x - best.x)) / self._size_of_x))

    @cached_property
    def _size_of_x(self) -> float:
        """A fit to uneven coefficients shows the size of x, even if the solution is 0."""
        coefficients = self.best.coefficients
        uneven = coefficients * np.linspace(*UNEVEN, len(coefficients))
        other = self.learner.refit(self.best, uneven)
        return float(max(np.max(np.abs(self.best.x)), np.max(np.abs(other.x)))) or 1.0


def _mean_gradient(losses: Array, order: float) -> Array:
    """By central differences of `power_mean`, so that it owes nothing to the paradigm's formulas."""
    steps = DIFFERENCE_STEP * np.diag(losses)
    gradient = (power_mean(losses + steps, order) - power_mean(losses - steps, order)) / losses
    return np.maximum(gradient, 0.0) / gradient.sum()
