"""Users' CVXPY expressions: check them, and recognise the affine ones as rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from upcvx.base.convexity import unproved
from upcvx.base.cvxpy_internals import AffAtom, Power, QuadForm, Wrap
from upcvx.base.errors import InfeasibleError, InputError, NonConvexError, UpcvxError
from upcvx.base.exact import Node, as_typed, rebuilt, with_arguments
from upcvx.base.labels import Axis
from upcvx.problem import limits, matrices, operands
from upcvx.problem.operands import Notes
from upcvx.problem.parts import FLOAT32_ROUNDING, Convex, EffectiveSize, Part, SizeCone
from upcvx.problem.semidefinite import convex_form
from upcvx.problem.variable import Weights, taking_notes
from upcvx.problem.varying import Varying
from upcvx.solvers.cvxpy_lock import exclusive
from upcvx.solvers.program.reading import affine_map


@dataclass(frozen=True, eq=False)
class Written:
    """What a user's function made of the weights."""

    made: Any
    notes: Notes


def call(
    function: Callable[[Any], Any], weights: cp.Variable, items: Axis, name: str, *, has_constraints: bool
) -> Written:
    if not callable(function):
        raise InputError(
            f"{name} must be a function of the weights, such as lambda a: ..., got {function!r}."
        )
    try:
        with taking_notes(weights, items, has_constraints=has_constraints) as notes:
            return Written(function(weights), notes)
    except (UpcvxError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"{name} failed on a CVXPY variable of {weights.size} weights: {error}") from error


def convex_scalar(expression: Any, name: str) -> cp.Expression:
    """``expression`` as it was typed, if it is a convex scalar that can be solved now."""
    expression = _scalar(expression, name)
    matrices.check_values(expression.parameters(), name)
    return expression


def convex_constraint(constraint: Any, name: str) -> cp.Constraint:
    """``constraint`` as it was typed, if it is convex and can be solved now."""
    constraint = _constraint(constraint, name)
    matrices.check_values(constraint.parameters(), name)
    return constraint


def _scalar(expression: Any, name: str) -> cp.Expression:
    if isinstance(expression, int | float) and not isinstance(expression, bool):
        expression = cp.Constant(expression)
    if not isinstance(expression, cp.Expression) or expression.size != 1 or expression.is_complex():
        raise InputError(f"{name} must be a real scalar CVXPY expression, got {expression!r}.")
    expression = as_typed(rebuilt(expression, partial(_checked, name=name)))
    if not expression.is_convex():
        raise unproved(expression, name)
    return cp.sum(expression) if expression.ndim else expression


def _constraint(constraint: Any, name: str) -> cp.Constraint:
    if not isinstance(constraint, cp.Constraint):
        raise InputError(f"{name} must be a CVXPY constraint or a list of them, got {constraint!r}.")
    constraint = as_typed(rebuilt(constraint, partial(_checked, name=name)))
    if not constraint.is_dcp():
        raise unproved(constraint, name)
    return constraint


def _checked(node: Any, name: str) -> Any:
    """One leaf or atom, unless it has a fault that DCP would miss."""
    if isinstance(node, cp.Constant):
        matrices.check_values([node], name)
    elif isinstance(node, cp.Variable) and (node.attributes["boolean"] or node.attributes["integer"]):
        raise NonConvexError(f"{name} has an integer variable, so it is not convex.")
    elif isinstance(node, Power):
        _check_base(node, name)
    elif isinstance(node, QuadForm):
        return _judged(node, name)
    return node


def _check_base(power: Power, name: str) -> None:
    """DCP takes a power above 1 for increasing, which it is only where its base is at least 0."""
    base = power.args[0]
    if power.p.parameters() or power.p.value <= 1 or base.is_affine() or not base.is_convex():
        return
    if not base.is_nonneg() and not rebuilt(base, _with_known_sign).is_nonneg():
        raise NonConvexError(
            f"{name} raises a convex expression that may be negative to the power {power.p.value}, "
            "which need not be convex. If only its positive part should count, put it in cp.pos."
        )


def _with_known_sign(node: Any) -> Any:
    return cp.Variable(node.shape, nonneg=True) if isinstance(node, Weights) else node


def _judged(form: QuadForm, name: str) -> cp.Expression:
    """With its matrix judged as `WeightProblem.quadratic` judges it.

    CVXPY's own test is slow, and its tolerance is absolute: a small matrix passes whatever its sign.
    """
    vector, matrix = form.args
    if isinstance(matrix, Wrap) or matrix.variables() or matrix.parameters() or matrix.is_complex():
        return form
    entries = Axis("entry", vector.size)
    values = matrices.read(matrix.value, entries, "Q", np.nan)
    is_concave = values.diagonal().min() < 0 and values.diagonal().max() <= 0
    try:
        convex = convex_form(-values if is_concave else values, entries, has_total=False)
    except NonConvexError as error:
        hint = "If the form is convex only where the sum is fixed, pass it to quadratic()."
        raise NonConvexError(f"{name}: {error} {hint}", error.direction) from None
    judged = cp.quad_form(vector, convex.matrix, assume_PSD=True)
    return -judged if is_concave else judged


def penalty_part(written: Written, name: str) -> Convex:
    penalty = _scalar(_aligned(written.made, written, name).node, name)
    return Convex(name=name, expression=penalty, is_penalty=True)


def size_cone(part: EffectiveSize, weights: cp.Variable) -> SizeCone:
    if isinstance(part.level, Varying):
        raise InputError(f"On the orthant, {part.name} takes one number for all problems.")
    if part.level > weights.size:  # zeros would meet the cone
        message = f"{weights.size} weights cannot have an effective size of {part.level:g}."
        raise InfeasibleError(message, parts=[part.name], shortfall=part.level - weights.size)
    if part.level == weights.size:  # the cone is one ray, which no finite multiplier would reach
        return SizeCone(name=part.name, expression=weights == cp.mean(weights), level=part.level)
    cone = part.level**0.5 * cp.norm2(weights) <= cp.sum(weights)
    return SizeCone(name=part.name, expression=cone, level=part.level)


def constraint_part(given: Any, written: Written, name: str, rows_left: int) -> Part:
    """Rows, if the constraint is affine in the weights alone and they fit; or else the constraint."""
    labelled = _aligned(given, written, name)
    constraint = _constraint(labelled.node, name)
    limit_is_lower = _limit_comes_first(constraint, id(given) in written.notes.at_least)
    weights = written.notes.weights
    is_linear = isinstance(constraint, Equality | Inequality | NonNeg | Zero) and constraint.variables()
    if not is_linear or constraint.size > rows_left or not _is_affine(constraint.expr, weights):
        return Convex(name=name, expression=constraint, limit_is_lower=limit_is_lower)
    with exclusive():
        matrix, offset = affine_map(constraint.expr, [weights])
    sign = -1.0 if limit_is_lower else 1.0
    limit = 0.0 - sign * offset
    if isinstance(constraint, Equality | Zero):
        sides = limits.Sides(limit, limit)
    elif limit_is_lower or isinstance(constraint, NonNeg):
        sides = limits.Sides(at_least=limit)
    else:
        sides = limits.Sides(at_most=limit)
    matrix = matrices.compact(sign * matrix)
    axis = labelled.axes[0] if len(labelled.axes) == 1 else None
    rows = limits.rows(name, matrix, Axis("row", len(limit), None if axis is None else axis.labels), sides)
    is_rounded = any(id(constant) in written.notes.float32 for constant in given.constants())
    return replace(rows, rounding=FLOAT32_ROUNDING) if is_rounded else rows


def _aligned(node: Any, written: Written, name: str) -> operands.Labelled:
    if not isinstance(node, cp.Expression | cp.Constraint):
        return operands.Labelled(node, ())
    if any(variable.is_complex() for variable in node.variables()):
        raise InputError(f"{name} has a complex variable. Write it as two real ones, x + 1j * y.")
    try:
        return operands.aligned(_inlined(node), written.notes)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _inlined(node: Node) -> Node:
    """With each ``partial_optimize`` as its objective, which is infinite outside its constraints."""
    if not (node.args and isinstance(inner := node.args[0], cp.Problem)):
        return with_arguments(node, [_inlined(argument) for argument in node.args])
    objective = _inlined(inner.objective.expr)
    if not inner.constraints:
        return objective
    outside = cp.transforms.indicator([_inlined(constraint) for constraint in inner.constraints])
    return objective + outside if isinstance(inner.objective, cp.Minimize) else objective - outside


def _limit_comes_first(constraint: cp.Constraint, is_at_least: bool) -> bool:
    """The limit is the side without variables, or else the one that was written on the right.

    CVXPY keeps ``x >= y`` as ``y <= x``.
    """
    if not isinstance(constraint, Equality | Inequality):
        return False
    first, second = (side.is_constant() for side in constraint.args)
    return is_at_least if first == second else first


def _is_affine(node: cp.Expression, weights: cp.Variable) -> bool:
    """Whether it is a fixed affine map. Its atoms decide: CVXPY takes a small quadratic form for 0."""
    if node.is_constant():
        return not node.parameters() and not node.is_complex()
    if isinstance(node, AffAtom):
        return all(_is_affine(argument, weights) for argument in node.args)
    return node is weights
