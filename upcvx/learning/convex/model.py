"""A CVXPY model as the ``fit`` and ``losses`` of an alternation."""

from collections.abc import Mapping
from typing import Any, cast

import cvxpy as cp
import numpy as np

from upcvx.base.cvxpy_internals import renumber
from upcvx.base.errors import InputError, SolveError, UnboundedError
from upcvx.base.frames import is_pandas
from upcvx.base.inputs import Array, Names, item_names
from upcvx.base.labels import Axis
from upcvx.learning.convex import feasibility, rescaled
from upcvx.learning.convex.squares import read_terms
from upcvx.learning.convex.terms import Residuals, Terms, is_dense, least_squares
from upcvx.learning.convex.unknowns import Unknowns
from upcvx.learning.learner import Learner
from upcvx.learning.point import Layout
from upcvx.learning.weighing import WeightModel
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.problem.expressions import convex_constraint, convex_scalar
from upcvx.solvers.conic.running import solver_name
from upcvx.solvers.cvxpy_lock import exclusive

LEAST_SIZE = 1e-6  # of the objective at x = 0; a solver cannot resolve an objective in smaller units
FAILED_RISE = 1e-5  # relative; a fit that is worse than its start by more has not found the minimum
NOISE_RISE = 1e-14  # and by more than this, the start is the better of two answers
AGREEMENT = 1e-6  # between our losses and the user's expressions, relative to their size
NEAR_ZERO = 1e-9  # of the largest unknown; a solver's 0 may lie this far outside the domain of a loss


class CvxpyModel:
    """Minimises ``coefficients @ losses + regularizer`` within the constraints."""

    def __init__(
        self, losses: object, regularizer: object, constraints: object = (), solver: str | None = None
    ) -> None:
        self.solver = solver and solver_name(solver)
        with exclusive():
            names, blocks = _blocks(losses)
            penalty = [] if regularizer is None else [_scalar(regularizer, "regularizer")]
            self.constraints = _constraints(constraints)
            self.blocks = blocks + penalty
            self.unknowns = Unknowns([*self.blocks, *self.constraints])
            self.losses = read_terms(blocks, self.unknowns)
            self.regularizer = read_terms(penalty, self.unknowns) if penalty else None
        self.parts = [self.losses, self.regularizer] if self.regularizer else [self.losses]
        self.count = self.losses.count
        self.items = Axis("item", self.count, names)
        self.sizes_at_zero = abs(np.nan_to_num(self._values(np.zeros(self.unknowns.size)), posinf=0.0))
        self.routes = list(rescaled.routes(self.solver))
        self._compiled: tuple[cp.Problem, cp.Parameter, cp.Parameter] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None}  # a solved Problem cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for node in [*self.blocks, *self.constraints, *self.unknowns.domain]:
            renumber(node)

    @property
    def is_least_squares(self) -> bool:
        """Whether nothing but dense least squares is asked for, so that a fit needs no conic solver."""
        if self.unknowns.attributes or self.constraints or self.solver:
            return False
        return all(isinstance(part, Residuals) and is_dense(part.table) for part in self.parts)

    def learner(self, paradigm: Paradigm, weight_model: WeightModel | None = None) -> Learner:
        return Learner(
            paradigm=require_paradigm(paradigm),
            fit=self.fit,
            losses=self.losses.values,
            regularizer=self.penalty if self.regularizer else None,
            weight_model=weight_model,
            layout=Layout(self.items),
        )

    def penalty(self, x: Array) -> float:
        return self.parts[-1].values(x).item()

    def problem(
        self, value: cp.Expression, factor: "float | cp.Parameter", constraints: list[cp.Constraint]
    ) -> cp.Problem:
        """To minimise ``value + factor * regularizer`` within these ``constraints`` and the user's."""
        if self.regularizer:
            value += factor * self.regularizer.weighted(np.ones(1))
        return cp.Problem(cp.Minimize(value), constraints + self.constraints)

    def size(self, coefficients: Array, x: Array | None) -> float:
        """The unit in which a solver gets the weighted losses and the regularizer, near ``x``."""
        factors = self._factors(coefficients)
        at_zero = factors @ self.sizes_at_zero
        return (at_zero if x is None else max(factors @ abs(self._values(x)), LEAST_SIZE * at_zero)) or 1.0

    def fit(self, coefficients: Array, x: Array | None, stays_near: bool = False) -> Array:
        """The minimiser; or ``x`` itself, where only the solver's noise tells them apart.

        With ``stays_near``, no loss may rise far above its value at ``x``.
        """
        unit = self.size(coefficients, x)
        factors = self._factors(coefficients) / unit
        before = self.sizes_at_zero if x is None else self._values(x)
        if self.is_least_squares:
            pairs = zip(self.parts, np.split(factors, [self.count]), strict=False)
            new = least_squares([cast(Residuals, part).weighted_rows(own) for part, own in pairs])
        else:
            ceiling = np.inf if x is None else float(factors @ before) + FAILED_RISE
            with self.unknowns.borrowed():
                caps = 2 * abs(before) + unit if stays_near and x is not None else None
                new = self.solve(self._weighted(coefficients, unit, caps), factors, ceiling)[0]
        if x is not None and factors @ (self._values(new) - before) > NOISE_RISE * (factors @ abs(before)):
            return x
        return new

    def check(self, x: Array, losses: Array) -> None:
        """Refuse an answer whose ``losses`` are not those of the expressions that the user typed."""
        typed = Terms(self.losses.blocks, self.unknowns).values(x)
        allowed = AGREEMENT * (abs(typed) + self.sizes_at_zero[: self.count] + abs(losses).max())
        agrees = abs(typed - losses) <= allowed
        if not agrees.all():
            index = agrees.argmin()
            raise SolveError(
                f"At the answer losses[{self.items.key(index)!r}] is {typed[index]:.10g}, but the fit took "
                f"it for {losses[index]:.10g}. Rescale the data or the variables."
            )

    def solve(
        self, problem: cp.Problem, factors: Array | None = None, ceiling: float = np.inf
    ) -> tuple[Array, Mapping[int, Array]]:
        """x and the multipliers of a ``problem`` in our variables, by the first route that is sound.

        Its answer meets the user's constraints, and has ``factors @ terms <= ceiling``. The caller
        borrows the unknowns.
        """
        failures = {}
        for route in self.routes:
            outcome = rescaled.solve(problem, route)
            if outcome.status == cp.UNBOUNDED and not route.is_balanced:
                raise UnboundedError(
                    "The weighted losses fall without limit. Add a regularizer or constraints."
                )
            if outcome.status == cp.INFEASIBLE:
                error = feasibility.conflict(self.constraints, self.blocks, route)
                if error is not None:
                    raise error
            failures[str(route)] = outcome.status
            if outcome.status == cp.OPTIMAL:
                x = self._read(outcome)
                failures[str(route)] = self._flaw(x, outcome.unit, factors, ceiling)
                if not failures[str(route)]:
                    return x, outcome.multipliers
        listed = "; ".join(f"{route}: {failure}" for route, failure in failures.items())
        raise SolveError(f"No solver could fit the model ({listed}). Rescale the data or the variables.")

    def _read(self, outcome: rescaled.Outcome) -> Array:
        variables = self.unknowns.variables
        x = self.unknowns.stacked([outcome.values.get(v.id, np.zeros(v.shape)) for v in variables])
        if np.isfinite(self._values(x)).all():
            return x
        return np.where(abs(x) > NEAR_ZERO * max(abs(x).max(), outcome.unit), x, 0.0)

    def _flaw(self, x: Array, unit: float, factors: Array | None, ceiling: float) -> str:
        """Why ``x`` is no answer, or an empty string."""
        for constraint in self.constraints + self.unknowns.domain:
            if not feasibility.holds(constraint, self.unknowns, x, unit):
                return f"its answer breaks {str(constraint)[:80]}"
        values = self._values(x)
        if not np.isfinite(values).all():
            return "its answer lies outside the domain of a loss"
        if factors is not None and factors @ values > ceiling:
            return "its answer is worse than the model it started from"
        return ""

    def _values(self, x: Array) -> Array:
        """The losses, and then the regularizer."""
        return np.concatenate([part.values(x) for part in self.parts])

    def _factors(self, coefficients: Array) -> Array:
        return np.append(coefficients, 1.0) if self.regularizer else coefficients

    def _weighted(self, coefficients: Array, unit: float, caps: Array | None) -> cp.Problem:
        """The problem of a fit. One with few losses, and no ``caps`` on them, is compiled only once."""
        if caps is not None:
            order, losses = self.losses.over(unit)
            return self.problem(coefficients[order] @ losses, 1 / unit, [losses <= caps[order] / unit])
        if self.count >= rescaled.MAX_PARAMETERS:
            return self.problem(self.losses.weighted(coefficients / unit), 1 / unit, [])
        typical = self.sizes_at_zero[: self.count].mean() or 1.0
        if self._compiled is None:
            factors, factor = cp.Parameter(self.count, nonneg=True), cp.Parameter(nonneg=True)
            order, losses = self.losses.over(typical)
            self._compiled = self.problem(factors[order] @ losses, factor, []), factors, factor
        problem, factors, factor = self._compiled
        factors.value, factor.value = coefficients * (typical / unit), 1 / unit
        return problem


def _blocks(losses: Any) -> tuple[Names | None, list[cp.Expression]]:
    """The names of the losses, and their checked expressions."""
    if isinstance(losses, cp.Expression) and losses.ndim == 1:
        return None, [_scalar(cp.sum(losses), "losses").args[0]]
    if not isinstance(losses, Mapping | list | tuple) and not is_pandas(losses):
        raise InputError(
            f"losses must be a CVXPY vector, or a list or dict of scalar CVXPY expressions; got {losses!r}."
        )
    given = list(losses.values() if isinstance(losses, Mapping) else losses)
    if not given:
        raise InputError("losses is empty: a problem needs at least one loss.")
    names = item_names(losses)
    keys = names or range(len(given))
    return names, [_scalar(loss, f"losses[{key!r}]") for key, loss in zip(keys, given, strict=True)]


def _scalar(expression: object, name: str) -> cp.Expression:
    _refuse_inner_problems(expression, name)
    return convex_scalar(expression, name)


def _constraints(constraints: object) -> list[cp.Constraint]:
    if constraints is None:
        return []
    given = constraints if isinstance(constraints, list | tuple) else [constraints]
    checked = []
    for index, constraint in enumerate(given):
        name = f"constraints[{index}]"
        _refuse_inner_problems(constraint, name)
        checked.append(convex_constraint(constraint, name))
    return checked


def _refuse_inner_problems(node: object, name: str) -> None:
    for argument in node.args if isinstance(node, cp.Expression | cp.Constraint) else ():
        if isinstance(argument, cp.Problem):
            raise InputError(
                f"{name} uses partial_optimize, whose value only a further solve gives, and too roughly to "
                "check a fit by. Write the inner objective in its place, and add the inner constraints to "
                "constraints=. The inner variables are then fitted with the others."
            )
        _refuse_inner_problems(argument, name)
