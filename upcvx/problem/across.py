"""Rows of losses that share limits on each item's total, and so are solved as one problem."""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.containers import listed
from upcvx.base.errors import InfeasibleError, InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.base.labels import Axis
from upcvx.paradigms import ExponentialDecay
from upcvx.problem.data import ProblemData
from upcvx.problem.lowering import lower_columns
from upcvx.problem.parts import COUPLED, Across
from upcvx.problem.solution import Solved
from upcvx.solvers.answer import Answer, Request
from upcvx.solvers.routes import ANALYTIC
from upcvx.solvers.rows import across, uncoupled
from upcvx.solvers.rows.across import SharedLimits, SharedOptimum

MAX_ITEMS = 5000  # a step factorises a dense matrix with a row for each


@dataclass(frozen=True, eq=False)
class SolvedAcross(Solved):
    optimum: SharedOptimum
    item_prices: Array

    def weight_change(self, cost_change: Array, transpose: bool) -> Array:
        """The map is symmetric in the user's units, and each problem's costs have a gain of their own."""
        gain = self.lowered.form.objective.gain
        if transpose:
            return gain * self.optimum.weight_change(cost_change) + 0.0
        return self.optimum.weight_change(gain * cost_change) + 0.0


def check(problem: ProblemData, request: Request, stops: bool) -> None:
    """Refuse what cannot be solved under limits across rows."""
    paradigm = problem.paradigm
    if coupled := [part.name for part in problem.parts if isinstance(part, COUPLED)]:
        raise InputError(
            f"across_rows goes with bounds, a prior and linear limits, not with {listed(coupled)}."
        )
    if not (paradigm.is_penalised or isinstance(paradigm, ExponentialDecay)):
        raise InputError(
            f"across_rows needs a fixed penalty, but that of {paradigm} changes with each row's losses. "
            "Use Unified, Entropy, Custom or ExponentialDecay."
        )
    if str(request.solver or ANALYTIC).lower() != ANALYTIC:
        raise InputError(f"across_rows has only the analytic route, but solver={request.solver!r} was given.")
    if not stops:
        raise InputError("Under across_rows all rows stand or fall together, so on_error must be 'raise'.")
    if problem.items.count > MAX_ITEMS:
        raise InputError(f"across_rows takes up to {MAX_ITEMS:,} items, got {problem.items.count:,}.")


def solve(problem: ProblemData, columns: Array, request: Request) -> SolvedAcross:
    """A certified answer. Limits that conflict only by their own rounding are given that much room."""
    limits = problem.across
    assert limits is not None
    try:
        return _solve(problem, limits, columns, request)
    except InfeasibleError:
        if not limits.rounding:
            raise
    widened = replace(
        limits, lower=limits.lower * (1 - limits.rounding), upper=limits.upper * (1 + limits.rounding)
    )
    return _solve(problem, widened, columns, request)


def _solve(problem: ProblemData, limits: Across, columns: Array, request: Request) -> SolvedAcross:
    lowered = lower_columns(problem, columns)
    form = uncoupled.confined(lowered.form)
    if form.is_linear or not form.objective.penalty.is_regular:
        raise InputError(
            "across_rows needs a smooth, strictly convex penalty, such as Entropy(0.01) or Unified(0.01, 2)."
        )
    if uncoupled.bounds_conflict(form).any():
        raise SolveError("The bounds of some row leave no weights.")
    _check_sides(problem, limits)
    shared = SharedLimits.between(limits.lower, limits.upper)
    # Under a penalty that is steep at 0, only an infinite price would shut an item out.
    is_shut = (limits.upper == 0) & (form.objective.penalty.slope(np.zeros(1)) == -np.inf)
    if is_shut.any():
        shut = replace(
            form, domain=replace(form.domain, upper=np.where(is_shut[:, None], 0.0, form.domain.upper))
        )
        form = form if uncoupled.bounds_conflict(shut).any() else shut
    found = across.solve(form, shared, request.watch)
    if not isinstance(found, SharedOptimum):
        raise _infeasible(problem.items, shared, found)
    certificate = found.certificate(request.tol)
    if not certificate:
        raise SolveError(
            f"No answer under across_rows could be certified to tol={request.tol:g} "
            f"(error {certificate.error.max():.1e}). Loosen tol or the limits, or strengthen the penalty."
        )
    multipliers = found.point.row_multipliers / form.objective.gain
    answer = Answer(weights=found.point.weights, multipliers=multipliers, certificate=certificate)
    prices = np.where(is_shut, -np.inf, 0.0 - found.prices)
    return SolvedAcross(lowered=lowered, losses=columns, answer=answer, optimum=found, item_prices=prices)


def _check_sides(problem: ProblemData, limits: Across) -> None:
    crossing = limits.lower - limits.upper
    if crossing.max() > 0:
        item = problem.items.key(crossing.argmax())
        raise InfeasibleError(
            f"The constraints are infeasible: across_rows asks of item {item!r} at least "
            f"{limits.lower[crossing.argmax()]:.10g} and at most {limits.upper[crossing.argmax()]:.10g}.",
            parts=["across_rows"],
            rows={"across_rows": (item,)},
            shortfall=float(crossing.max()),
        )


def _infeasible(items: Axis, shared: SharedLimits, proof: uncoupled.Conflict) -> InfeasibleError:
    named = tuple(map(items.key, np.unique(shared.items[proof.multipliers != 0])))
    limit = proof.multipliers @ shared.limits[:, 0]
    reached = f"{abs(limit + proof.shortfall):.10g}: a shortfall of {proof.shortfall:.6g}"
    if not proof.shortfall:
        fact = f"cannot be met for item {listed(named)} together with each row's own limits"
    elif proof.multipliers @ shared.signs[:, 0] > 0:
        fact = f"allows item {listed(named)} {limit:.10g} in all, but the rows must give at least {reached}"
    else:
        fact = f"asks {-limit:.10g} in all of item {listed(named)}, but the rows can give at most {reached}"
    return InfeasibleError(
        f"The constraints are infeasible: across_rows {fact}.",
        parts=["across_rows"],
        rows={"across_rows": named},
        shortfall=proof.shortfall or None,
    )
