"""A CVXPY model as the ``fit`` and ``losses`` of an alternation."""

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from upcvx.base.containers import dense, is_instance
from upcvx.base.cvxpy_internals import renumber
from upcvx.base.errors import InputError, SolveError, UnboundedError
from upcvx.base.inputs import Array, Names, item_names
from upcvx.base.labels import Axis
from upcvx.learning.convex import feasibility, rescaled
from upcvx.learning.convex.squares import Square, least_squares, pieces
from upcvx.learning.convex.unknowns import Unknowns
from upcvx.learning.layout import Layout
from upcvx.learning.learner import Learner
from upcvx.learning.weighing import WeightModel
from upcvx.paradigms.base import Paradigm, require_paradigm
from upcvx.problem.expressions import convex_constraint, convex_scalar
from upcvx.solvers.conic.running import exclusive, solver_name

MAX_DIRECT_UNKNOWNS = 500  # beyond it a sparse solver may beat dense least squares
ENTRYWISE = {"nonneg", "nonpos", "pos", "neg", "bounds"}  # attributes that leave every entry its own unknown
HOMOGENEOUS = (cp.abs, cp.norm1, cp.norm_inf, cp.Pnorm)

LEAST_SIZE = 1e-6  # of the objective at x = 0; a solver cannot resolve an objective in smaller units
FAILED_RISE = 1e-5  # relative; a fit that is worse than its start by more has not found the minimum
NOISE_RISE = 1e-14  # and by more than this, the start is the better of two answers
AGREEMENT = 1e-6  # between our losses and the user's expressions, relative to their size
NEAR_ZERO = 1e-9  # of the largest unknown; a solver's 0 may lie this far outside the domain of a loss


class CvxpyModel:
    """Minimises ``coefficients @ losses + regularizer`` within the constraints, compiled once.

    ``terms`` lists the ``count`` losses and then the regularizer.
    """

    def __init__(
        self, losses: object, regularizer: object, constraints: object = (), solver: str | None = None
    ) -> None:
        self.names, given = _listed(losses)
        self.count = len(given)
        self.has_regularizer = regularizer is not None
        self.solver = solver and solver_name(solver)
        self.labels = [f"losses[{name!r}]" for name in self.names or range(self.count)]
        with exclusive():
            self.regularizer = _term(0.0 if regularizer is None else regularizer, "regularizer")
            self.terms = [*map(_term, given, self.labels), self.regularizer]
            self.constraints = _constraints(constraints)
        self.unknowns = Unknowns([*self.terms, *self.constraints])
        zero = np.zeros(self.unknowns.size)
        with self.unknowns.at(zero):
            self.pieces = [pieces(term) for term in self.terms]
        self.squares: list[Square | None] = [None] * len(self.terms)
        if self.unknowns.attributes <= ENTRYWISE:
            self.squares = [Square.of(found, self.unknowns) for found in self.pieces]
        self.sizes_at_zero = abs(np.nan_to_num(self._typed_values(self.terms, zero), posinf=0.0))
        self._compiled: tuple[cp.Problem, cp.Parameter] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None}  # a solved Problem cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        every_piece = [piece for found in self.pieces for piece in found or ()]
        for node in [*self.terms, *every_piece, *self.constraints, *self.unknowns.domain]:
            renumber(node)

    @property
    def has_square_losses(self) -> bool:
        return all(found is not None for found in self.pieces[: self.count])

    def learner(self, paradigm: Paradigm, weight_model: WeightModel | None = None) -> Learner:
        return Learner(
            paradigm=require_paradigm(paradigm),
            fit=self.fit,
            losses=self.losses,
            regularizer=self.penalty if self.has_regularizer else None,
            weight_model=weight_model,
            layout=Layout(Axis("item", self.count, self.names)),
        )

    def losses(self, x: Array) -> Array:
        return self._values(x, slice(self.count))

    def penalty(self, x: Array) -> float:
        return float(self._values(x, slice(self.count, None))[0])

    def fit(self, coefficients: Array, x: Array | None) -> Array:
        """The minimiser; or ``x`` itself, where only the solver's noise tells them apart."""
        factors = np.append(coefficients, 1.0)
        before = self.sizes_at_zero if x is None else self._values(x)
        size = max(factors @ abs(before), LEAST_SIZE * (factors @ self.sizes_at_zero)) or 1.0
        factors = factors / size
        squares = [square for square in self.squares if square is not None]
        if len(squares) == len(self.terms) and self._is_free():
            new = least_squares(squares, factors, self.unknowns.size)
        else:
            ceiling = np.inf if x is None else factors @ before + FAILED_RISE
            new = self._conic_fit(factors, ceiling)
        if x is not None and factors @ (self._values(new) - before) > NOISE_RISE * (factors @ abs(before)):
            return x
        return new

    def check(self, x: Array, losses: Array) -> None:
        """Refuse an answer whose ``losses`` are not those of the expressions that the user typed."""
        typed = self._typed_values(self.terms[: self.count], x)
        allowed = AGREEMENT * (abs(typed) + self.sizes_at_zero[: self.count] + abs(losses).max())
        agrees = abs(typed - losses) <= allowed
        if not agrees.all():
            index = agrees.argmin()
            raise SolveError(
                f"At the answer {self.labels[index]} is {typed[index]:.10g}, but the fit took it for "
                f"{losses[index]:.10g}. Rescale the data or the variables."
            )

    def root(self, index: int, unit: float) -> cp.Expression:
        """An expression whose 2-norm is the root of a term that is a square, over ``unit``."""
        square = self.squares[index]
        if square is not None:
            return square.residual(self.unknowns.vector(), unit)
        return cp.hstack([cp.vec(piece, order="F") for piece in self.pieces[index] or ()]) / unit

    def solve(self, problem: cp.Problem, factors: Array | None = None, ceiling: float = np.inf) -> Array:
        """The minimiser of a ``problem`` in our variables, by the first route whose answer is sound.

        That answer meets the user's constraints, and has ``factors @ terms <= ceiling``. The caller
        borrows the unknowns.
        """
        failures = {}
        for route in rescaled.routes(self.solver):
            outcome = rescaled.solve(problem, route)
            if outcome.status == cp.UNBOUNDED and not route.is_balanced:
                raise UnboundedError(
                    "The weighted losses fall without limit. Add a regularizer or constraints."
                )
            if outcome.status == cp.INFEASIBLE:
                error = feasibility.conflict(self.constraints, self.terms, route)
                if error is not None:
                    raise error
            failures[str(route)] = outcome.status
            if outcome.status == cp.OPTIMAL:
                x = self._read(outcome)
                failures[str(route)] = self._flaw(x, outcome.unit, factors, ceiling)
                if not failures[str(route)]:
                    return x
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

    def _is_free(self) -> bool:
        """Whether nothing but least squares is asked for."""
        is_restricted = self.unknowns.attributes or self.constraints or self.solver
        return not is_restricted and self.unknowns.size <= MAX_DIRECT_UNKNOWNS

    def _values(self, x: Array, which: slice = slice(None)) -> Array:
        squares = self.squares[which]
        general = [term for term, square in zip(self.terms[which], squares, strict=True) if square is None]
        typed = iter(self._typed_values(general, x) if general else ())
        return np.array([next(typed) if square is None else square.value(x) for square in squares])

    def _typed_values(self, terms: Sequence[cp.Expression], x: Array) -> Array:
        with self.unknowns.at(x):
            return np.array([_value(term) for term in terms])

    def _conic_fit(self, factors: Array, ceiling: float) -> Array:
        # Residuals are put in the units of x, so that one scale suits all the solver's variables.
        units = np.array([_largest_slope(square) for square in self.squares])
        with self.unknowns.borrowed():
            if self._compiled is None:
                parameter = cp.Parameter(len(self.terms), nonneg=True)
                terms = [parameter[index] * self._rescaled(index, unit) for index, unit in enumerate(units)]
                objective = cp.Minimize(sum(terms[1:], terms[0]))
                self._compiled = cp.Problem(objective, self.constraints), parameter
            problem, parameter = self._compiled
            parameter.value = factors * units**2
            return self.solve(problem, factors, ceiling)

    def _rescaled(self, index: int, unit: float) -> cp.Expression:
        if self.squares[index] is None:
            return self._with_unit_norms(self.terms[index])
        return cp.sum_squares(self.root(index, unit))

    def _with_unit_norms(self, expression: cp.Expression) -> cp.Expression:
        """``expression`` with the units of its data taken out of each norm, and put in front."""
        if not any(issubclass(atom, HOMOGENEOUS) for atom in expression.atoms()):
            return expression
        if isinstance(expression, HOMOGENEOUS) and expression.args[0].is_affine():
            inner = expression.args[0]
            with self.unknowns.at(np.zeros(self.unknowns.size)):
                at_zero = dense(inner.value)
            with self.unknowns.at(np.random.default_rng(0).uniform(-1, 1, self.unknowns.size)):
                unit = float(abs(dense(inner.value) - at_zero).max()) or 1.0
            return unit * expression.copy([inner / unit])
        if not all(isinstance(arg, cp.Expression) for arg in expression.args):  # such as an indicator
            return expression
        return expression.copy([self._with_unit_norms(arg) for arg in expression.args])


def _listed(losses: Any) -> tuple[Names | None, list[object]]:
    if isinstance(losses, Mapping):
        given = list(losses.values())
    elif isinstance(losses, cp.Expression) and losses.ndim == 1:
        given = [losses[index] for index in range(losses.size)]
    elif isinstance(losses, list | tuple) or is_instance(losses, "pandas", "Series"):
        given = list(losses)
    else:
        raise InputError(f"losses must be a list or dict of scalar CVXPY expressions, got {losses!r}.")
    if not given:
        raise InputError("losses is empty: a problem needs at least one loss.")
    return item_names(losses), given


def _term(expression: object, name: str) -> cp.Expression:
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


def _value(term: cp.Expression) -> float:
    """+inf outside the domain of ``term``, where CVXPY's atoms give NaN or raise."""
    try:
        value = float(dense(term.value).real.item())
    except (ValueError, ZeroDivisionError):
        return np.inf
    if np.isnan(value):
        return np.inf
    return max(value, 0.0) if term.is_nonneg() else value


def _largest_slope(square: Square | None) -> float:
    if square is None:
        return 1.0
    return abs(square.matrix).max(initial=0.0) or 1.0
