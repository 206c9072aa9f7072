"""Users' CVXPY expressions: check them, and recognise the affine ones as rows."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from upcvx.base.cvxpy_internals import IdsInUse
from upcvx.base.errors import InputError, NonConvexError, UpcvxError
from upcvx.base.labels import Axis
from upcvx.problem.parts import Convex, Part, rows
from upcvx.solvers.conic.affine import affine_map
from upcvx.solvers.conic.running import exclusive

MAX_AFFINE_ENTRIES = 4_000_000  # a larger affine constraint stays sparse, inside CVXPY


class Weights(cp.Variable):
    """The variable that users' functions receive. It takes item names as indices too."""

    def __init__(self, items: Axis) -> None:
        super().__init__(items.count, name="a")
        self.items, self._ids = items, IdsInUse()

    def __getitem__(self, key: Any) -> cp.Expression:
        if isinstance(key, list) and any(isinstance(entry, str) for entry in key):
            key = [self.items.position(entry) for entry in key]
        elif isinstance(key, str | int) or (isinstance(key, tuple) and key in (self.items.names or ())):
            key = self.items.position(key)
        return super().__getitem__(key)

    def __iter__(self) -> Any:
        return (super(Weights, self).__getitem__(position) for position in range(self.size))


def call(function: Any, weights: Weights, name: str) -> Any:
    """What the user's ``function`` makes of the weights."""
    if not callable(function):
        raise InputError(
            f"{name} must be a function of the weights, such as lambda a: ..., got {function!r}."
        )
    try:
        return function(weights)
    except UpcvxError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed on a CVXPY variable of {weights.size} weights: {error}") from error


def convex_scalar(expression: Any, name: str) -> cp.Expression:
    """``expression``, if it is a scalar that DCP proves convex."""
    if isinstance(expression, int | float) and not isinstance(expression, bool):
        expression = cp.Constant(expression)
    if not isinstance(expression, cp.Expression) or expression.size != 1 or expression.is_complex():
        raise InputError(f"{name} must be a real scalar CVXPY expression, got {expression!r}.")
    if not expression.is_convex():
        raise NonConvexError(f"{name} is not convex by the DCP rules: {_culprit(expression)}.")
    return cp.sum(_sound(expression, name)) if expression.ndim else _sound(expression, name)


def convex_constraint(constraint: Any, name: str) -> cp.Constraint:
    """``constraint``, if DCP proves it convex."""
    if not isinstance(constraint, cp.Constraint):
        raise InputError(f"{name} must be a CVXPY constraint or a list of them, got {constraint!r}.")
    if not constraint.is_dcp():
        raise NonConvexError(
            f"{name} is not convex by the DCP rules: {str(constraint)[:200]}. "
            "Use convex <= concave, or affine == affine."
        )
    return _sound(constraint, name)


def _culprit(expression: cp.Expression) -> str:
    """The innermost piece whose curvature is unknown, or else the whole."""
    for piece in expression.args:
        if not piece.is_dcp():
            return _culprit(piece)
    return f"{str(expression)[:200]} has {expression.curvature.lower()} curvature"


def _sound(expression: Any, name: str) -> Any:
    if any(v.attributes["boolean"] or v.attributes["integer"] for v in expression.variables()):
        raise NonConvexError(f"{name} has an integer variable, so it is not convex.")
    for constant in [*expression.constants(), *expression.parameters()]:
        if constant.value is None or np.isnan(np.sum(abs(constant.value))):
            raise InputError(f"{name} holds NaN, or a Parameter with no value.")
    return expression


def constraint_part(constraint: Any, weights: Weights, name: str) -> Part:
    """Rows, if ``constraint`` is affine in the weights alone; otherwise the constraint itself."""
    constraint = convex_constraint(constraint, name)
    plain = isinstance(constraint, Equality | Inequality | NonNeg | Zero) and not constraint.parameters()
    if not plain or not constraint.expr.is_affine() or [v.id for v in constraint.variables()] != [weights.id]:
        return _in_units_of_weight(constraint, weights, name)
    if constraint.size * weights.size > MAX_AFFINE_ENTRIES or constraint.expr.is_complex():
        return _in_units_of_weight(constraint, weights, name)
    with exclusive():
        weights.value = np.zeros(weights.size)
        matrix, offset = affine_map(constraint.expr, [weights])
    matrix, limit = matrix.toarray(), 0.0 - offset
    at_least = None if isinstance(constraint, Inequality) else limit
    return rows(name, matrix, at_least, None if isinstance(constraint, NonNeg) else limit, None)


def _in_units_of_weight(constraint: cp.Constraint, weights: Weights, name: str) -> Convex:
    """Divide a constraint by how much it varies with the weights, or tolerances would depend on its units."""
    values: list[Any] = []
    with exclusive():
        for probe in np.random.default_rng(0).dirichlet(np.ones(weights.size), 3):
            weights.value = probe
            values.append(constraint.expr.value if isinstance(constraint, Equality | Inequality) else None)
        if any(value is None for value in values):
            return Convex(name, constraint, str(constraint))
        spread = np.ptp(np.real(values), axis=0)
        varies = np.isfinite(spread) & (spread > 1e-12 * np.max(np.abs(values), axis=0))
        unit = np.where(varies & ~((spread > 1e-3) & (spread < 10)), spread, 1.0)
    scaled = constraint.expr / unit
    return Convex(
        name, scaled == 0 if isinstance(constraint, Equality) else scaled <= 0, str(constraint), unit=unit
    )
