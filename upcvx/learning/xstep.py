"""A CVXPY model as the ``fit`` and ``losses`` of an alternation. x stacks all its variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from upcvx.base.errors import InfeasibleError, InputError, SolveError, UnboundedError
from upcvx.base.inputs import Array, Names, item_names
from upcvx.learning.squares import Square, pieces
from upcvx.problem.expressions import IdsInUse, convex_constraint, convex_scalar
from upcvx.solvers.conic import running as conic

MAX_DIRECT_UNKNOWNS = 500
HOMOGENEOUS = (cp.abs, cp.norm1, cp.norm_inf, cp.Pnorm)


def _listed(losses: Any) -> tuple[Names | None, list[Any]]:
    if isinstance(losses, Mapping):
        return item_names(losses), list(losses.values())
    if isinstance(losses, cp.Expression) and losses.ndim == 1:
        return None, [losses[i] for i in range(losses.size)]
    if not isinstance(losses, list | tuple):
        raise InputError(f"losses must be a list or dict of scalar CVXPY expressions, got {losses!r}.")
    return None, list(losses)


class XStep:
    """Minimises ``coefficients @ losses + regularizer`` within the constraints, compiled once."""

    def __init__(self, losses: Any, regularizer: Any, constraints: Sequence[Any], solver: str | None) -> None:
        self.names, given = _listed(losses)
        if not given:
            raise InputError("losses is empty: a problem needs at least one loss.")
        labels = [f"losses[{name!r}]" for name in self.names or range(len(given))]
        self.terms = [convex_scalar(loss, label) for loss, label in zip(given, labels, strict=True)]
        self.has_regularizer = regularizer is not None
        self.terms.append(convex_scalar(0.0 if regularizer is None else regularizer, "regularizer"))
        constraints = constraints if isinstance(constraints, list | tuple) else [constraints]
        self.constraints = [
            convex_constraint(part, f"constraints[{i}]") for i, part in enumerate(constraints)
        ]
        self.solver = solver and conic.solver_name(solver)
        found = {v.id: v for part in (*self.terms, *self.constraints) for v in part.variables()}
        self.variables = list(found.values())
        if not self.variables:
            raise InputError("The losses hold no CVXPY variable. For fixed losses, use WeightProblem.")
        self.size = sum(variable.size for variable in self.variables)
        self.pieces = [pieces(term) for term in self.terms]
        self._compiled: tuple[cp.Problem, cp.Parameter] | None = None
        self._find_squares()

    def _find_squares(self) -> None:
        attributes = {
            name
            for v in self.variables
            for name, value in v.attributes.items()
            if value is not None and value is not False
        }
        simple = attributes <= {"nonneg", "nonpos"}
        before = [variable.value for variable in self.variables]
        self.assign(np.zeros(self.size))
        self.squares = [Square.of(found, self.variables) if simple else None for found in self.pieces]
        self.sizes_at_zero = np.array(
            [abs(np.nan_to_num(float(term.value), posinf=0.0)) for term in self.terms]
        )
        for variable, value in zip(self.variables, before, strict=True):
            variable.save_value(value)
        free = not attributes and not self.constraints and self.solver is None
        self.is_direct = free and self.size <= MAX_DIRECT_UNKNOWNS and all(self.squares)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None, "_ids": IdsInUse()}  # a solved Problem cannot be pickled

    def assign(self, x: Array) -> None:
        """Leave ``x`` in the user's variables."""
        for variable, value in zip(self.variables, self.split(x), strict=True):
            variable.save_value(value)

    def split(self, x: Array) -> list[Array]:
        blocks = np.split(x.copy(), np.cumsum([variable.size for variable in self.variables])[:-1])
        return [block.reshape(v.shape, order="F") for v, block in zip(self.variables, blocks, strict=True)]

    def stacked(self, values: Sequence[Any]) -> Array:
        return np.concatenate([np.ravel(value, order="F") for value in values])

    def _values(self, x: Array, which: slice) -> Array:
        with conic.exclusive():
            if not all(self.squares[which]):
                self.assign(x)
            return np.array(
                [
                    (square.residual(x) ** 2).sum()
                    if square
                    else max(float(term.value), 0.0 if term.is_nonneg() else -np.inf)
                    for term, square in zip(self.terms[which], self.squares[which], strict=True)
                ]
            )

    def losses(self, x: Array) -> Any:
        values = self._values(x, slice(-1))
        return dict(zip(self.names, values, strict=True)) if self.names else values

    def penalty(self, x: Array) -> float:
        return float(self._values(x, slice(-1, None))[0])

    def fit(self, coefficients: Array, x: Array | None) -> Array:
        """The minimiser; or ``x`` itself, where only the solver's noise tells them apart."""
        factors = np.append(coefficients, 1.0)
        at_zero = factors @ self.sizes_at_zero
        before = self.sizes_at_zero if x is None else self._values(x, slice(None))
        size = max(factors @ abs(before), 1e-6 * at_zero) or 1.0
        new = self._least_squares(factors) if self.is_direct else self._conic(factors / size)
        rise = -np.inf if x is None else factors @ (self._values(new, slice(None)) - before) / size
        if not rise <= 1e-5:
            raise SolveError(
                "The solver's fit is worse than the model it started from. Rescale the data or the variables."
            )
        return x if x is not None and rise > 1e-14 else new

    def _least_squares(self, factors: Array) -> Array:
        blocks = []
        for index in np.argsort(-factors):  # heavy rows first keep the light ones' digits
            square: Any = self.squares[index]
            block = np.zeros((len(square.offset), self.size + 1))
            block[:, square.columns], block[:, -1] = square.matrix, square.offset
            blocks.append(np.sqrt(factors[index]) * block)
        system = np.concatenate(blocks)
        scales = abs(system[:, :-1]).max(axis=0)
        scales[scales == 0] = 1.0
        return np.linalg.lstsq(system[:, :-1] / scales, -system[:, -1], rcond=None)[0] / scales

    def root(self, index: int, unit: float) -> cp.Expression:
        """An expression whose 2-norm is the root of a term that is a square, over ``unit``."""
        if square := self.squares[index]:
            x = cp.hstack([cp.vec(variable, order="F") for variable in self.variables])
            return cp.Constant(0.0) + Square(
                square.columns, square.matrix / unit, square.offset / unit
            ).residual(x)
        return cp.hstack([cp.vec(piece, order="F") for piece in self.pieces[index] or ()]) / unit

    def _conic(self, factors: Array) -> Array:
        # Residuals are put in the units of x, so that one scale suits all the solver's variables.
        units = np.array([(square and abs(square.matrix).max(initial=0.0)) or 1.0 for square in self.squares])
        with conic.exclusive():
            if self._compiled is None:
                parameter = cp.Parameter(len(self.terms), nonneg=True)
                terms = [
                    cp.sum_squares(self.root(i, unit)) if self.squares[i] else self._balanced(self.terms[i])
                    for i, unit in enumerate(units)
                ]
                objective = cp.Minimize(sum(parameter[i] * term for i, term in enumerate(terms)))
                self._compiled = cp.Problem(objective, self.constraints), parameter
            problem, parameter = self._compiled
            parameter.value = factors * units**2
            return self.solve(problem)

    def _balanced(self, expression: Any) -> Any:
        """``expression`` with the units of its data taken out of each norm, and put in front."""
        if expression.is_affine():
            return expression
        if not isinstance(expression, HOMOGENEOUS) or not expression.args[0].is_affine():
            return expression.copy([self._balanced(arg) for arg in expression.args])
        inner, values = expression.args[0], []
        for x in (np.zeros(self.size), np.random.default_rng(0).uniform(-1, 1, self.size)):
            self.assign(x)
            values.append(inner.value)
        unit = float(np.max(abs(values[1] - values[0]))) or 1.0
        return unit * expression.copy([inner / unit])

    def solve(self, problem: cp.Problem) -> Array:
        """The minimiser of a ``problem`` in our variables, from the first solver whose answer is feasible."""
        statuses = {}
        for solver in [self.solver] if self.solver else conic.default_solvers():
            status = statuses[solver] = conic.run_rescaled(problem, solver)
            if status == cp.INFEASIBLE:
                raise self._conflict(solver)
            if status == cp.UNBOUNDED:
                raise UnboundedError(
                    "The weighted losses fall without limit. Add a regularizer or constraints."
                )
            if status in conic.SOLVED and all(_holds(part) for part in self.constraints):
                used = {variable.id for variable in problem.variables()}
                return self.stacked([v.value if v.id in used else np.zeros(v.shape) for v in self.variables])
        raise SolveError(f"No solver could fit the model: {statuses}. Rescale the data or the variables.")

    def _conflict(self, solver: str) -> InfeasibleError | SolveError:
        def infeasible(indices: list[int]) -> bool:
            domains = [limit for term in self.terms for limit in term.domain]
            parts = [self.constraints[i] for i in indices] + domains
            return conic.run(cp.Problem(cp.Minimize(0), parts), solver).startswith(cp.INFEASIBLE)

        kept = list(range(len(self.constraints)))
        if not infeasible(kept):
            return SolveError(
                f"{solver} calls a feasible problem infeasible. Rescale the data or the variables."
            )
        for index in list(kept):
            if infeasible([i for i in kept if i != index]):
                kept.remove(index)
        listed = " together with ".join(f"constraints[{i}] ({str(self.constraints[i])[:120]})" for i in kept)
        return InfeasibleError(
            f"Nothing satisfies {listed or 'the domains of the losses'}.", [f"constraints[{i}]" for i in kept]
        )


def _holds(constraint: Any) -> bool:
    size = max(np.max(abs(part.value)) for part in (*constraint.args, *constraint.variables()))
    return bool(np.max(constraint.violation()) <= 1e-7 * size + 1e-12)
