"""Read a user's function of a CVXPY variable into a formula, or say why it is no penalty."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

import cvxpy as cp
import numpy as np

from upcvx.base import cvxpy_internals as internals
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.penalties.custom.atoms import (
    Entr,
    Exp,
    Huber,
    Log,
    Logistic,
    Raised,
    RelativeEntropy,
    XExp,
    raised,
)
from upcvx.penalties.custom.formula import Formula, Level, Maximum, Sum
from upcvx.penalties.custom.stacks import LogSumExp, Norm

EXAMPLE = "lambda a: -cp.entr(a) + 3 * cp.square(a)"
ELEMENTWISE = (
    "A penalty gives each weight's own term, and upcvx sums them; a norm of several terms is written "
    "cp.norm(cp.vstack([a, np.ones(a.shape)]), axis=0). "
    "For a function of several weights, use WeightProblem.penalize."
)
SAME_FOR_ALL = (
    "A penalty is the same function for every item. For a reference weight per item use "
    "WeightProblem.prior, and for any other data per item WeightProblem.penalize."
)
Vstack = type(cp.vstack([0.0]))
TRIAL_ITEMS = 7  # any count above 1 shows whether a function mixes its entries


class NotCvxpyError(InputError):
    """The function makes no CVXPY expression of a variable."""


class UnprovedError(InputError):
    """The function is elementwise, but outside the rules of DCP."""

    def __init__(self, expression: cp.Expression) -> None:
        super().__init__(expression)
        self.expression = expression


def read(function: Callable[[cp.Expression], cp.Expression], interval: tuple[float, float]) -> Formula:
    """The formula of an elementwise ``function`` that DCP proves convex, for levels in ``interval``."""
    nonneg = interval[0] >= 0
    formula = _formula(traced(function, (), nonneg))
    exact = formula.expression(cp.Variable(name="a", nonneg=nonneg))
    if not exact.is_convex():
        raise UnprovedError(exact)
    if _formula(traced(function, (TRIAL_ITEMS,), nonneg)) != formula:
        raise InputError(f"The penalty changes with the number of items. {ELEMENTWISE}")
    _check_odd_powers(formula, interval)
    return formula


def traced(
    function: Callable[[cp.Expression], cp.Expression], shape: tuple[int, ...] = (), nonneg: bool = False
) -> cp.Expression:
    """What ``function`` makes of a variable, if that has the variable's shape and no Parameter."""
    if not callable(function):
        raise InputError(f"penalty must be a function such as {EXAMPLE}, got {function!r}.")
    try:
        result = function(cp.Variable(shape, name="a", nonneg=nonneg))
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        if shape:
            raise InputError(f"The penalty depends on the items' count or order. {SAME_FOR_ALL}") from error
        raise NotCvxpyError(
            f"The penalty must be an elementwise CVXPY expression, such as {EXAMPLE}. Called on a "
            f"CVXPY variable, it raised {type(error).__name__}: {cause}"
        ) from error
    if not isinstance(result, cp.Expression):
        raise NotCvxpyError(f"The penalty must return a CVXPY expression, as {EXAMPLE} does; got {result!r}.")
    if result.parameters():
        raise InputError(
            "The penalty holds a CVXPY Parameter, but a paradigm never changes. Build a Custom for each "
            "value, or use WeightProblem.penalize, which follows Parameters."
        )
    if len(result.variables()) > 1:
        raise InputError("The penalty holds a CVXPY variable other than the weights.")
    if result.size != math.prod(shape):
        raise InputError(f"The penalty is not elementwise. {ELEMENTWISE if shape else SAME_FOR_ALL}")
    return result


def values(node: cp.Expression, levels: Array) -> Array:
    """The values at ``levels`` of an expression in one scalar variable, DCP or not."""
    if not node.variables():
        return np.full_like(levels, _number(node))
    if isinstance(node, cp.Variable):
        return levels
    if _reduction(node) and (rows := _stacked_rows(node)):
        stack = np.stack([values(row, levels) for row in rows], axis=node.axis)
        return node.numeric([stack])
    _check_elementwise(node)
    with np.errstate(all="ignore"):
        return node.numeric([values(argument, levels) for argument in node.args])


def proved_expression(formula: Formula, levels: cp.Expression) -> cp.Expression:
    """The formula at ``levels``, telling DCP that they are nonnegative if its proof needs that."""
    expression = formula.expression(levels)
    return expression if expression.is_convex() else formula.expression(internals.nonneg_wrap(levels))


def _formula(node: cp.Expression) -> Formula:
    if not node.variables():
        return Sum.of(_number(node))
    if isinstance(node, cp.Variable):
        return Level()
    if (reduction := _reduction(node)) and (rows := _stacked_rows(node)):
        return reduction(*map(_formula, rows))
    _check_elementwise(node)
    parts = [_formula(argument) for argument in node.args]
    if isinstance(node, ARITHMETIC):
        return _arithmetic(node, parts)
    if isinstance(node, internals.Power):
        return raised(parts[0], Fraction(_number(node.p)))  # as typed; CVXPY solves with a rounded one
    if isinstance(node, internals.HuberAtom):
        return Huber(parts[0], _number(node.M))
    if _is_first_argument(node):
        return parts[0]
    if type(node) not in ATOMS:
        raise UnprovedError(node)
    return ATOMS[type(node)](*parts)


def _stacked_rows(node: cp.Expression) -> list[cp.Expression]:
    """The rows of a ``vstack`` that the reduction ``node`` turns into one term for each weight; or none."""
    stack = node.args[0]
    is_turned = isinstance(stack, internals.transpose)
    stack = stack.args[0] if is_turned else stack
    if not isinstance(stack, Vstack) or node.axis != (1 if is_turned else 0):
        return []
    return stack.args


def _reduction(node: cp.Expression) -> Callable[..., Formula] | None:
    if isinstance(node, internals.Pnorm):
        return (lambda *rows: Norm(rows)) if node.original_p == 2 else None
    return REDUCTIONS.get(type(node))


def _absolute(x: Formula) -> Formula:
    return Maximum(x, -x)


def _is_first_argument(node: cp.Expression) -> bool:
    """Whether it is ``abs(a)``, ``pos(a)`` or the like, which has no kink among nonnegative weights."""
    first, *others = node.args
    has_kink_at_zero = isinstance(node, cp.abs | cp.maximum) and all(other.is_zero() for other in others)
    return has_kink_at_zero and first.is_nonneg()


def _check_elementwise(node: cp.Expression) -> None:
    if not isinstance(node, (internals.Elementwise, *ARITHMETIC)):
        raise InputError(f"The penalty is not elementwise: it holds {str(node)[:80]}. {ELEMENTWISE}")


def _arithmetic(node: cp.Expression, parts: list[Formula]) -> Formula:
    if isinstance(node, internals.AddExpression):
        return sum(parts[1:], parts[0])
    if isinstance(node, internals.NegExpression):
        return -parts[0]
    left, right = map(Sum.of, parts)
    if isinstance(node, internals.multiply) and not (left.terms and right.terms):
        return left * right
    if isinstance(node, internals.DivExpression) and not right.terms:
        if not right.constant:
            raise InputError("The penalty divides by 0.")
        return left * (1 / right.constant)
    raise UnprovedError(node)


def _number(node: cp.Expression) -> float:
    with np.errstate(all="ignore"):
        numbers = np.unique(node.value)
    if len(numbers) != 1:
        raise InputError(f"The penalty holds an array. {SAME_FOR_ALL}")
    if np.iscomplexobj(numbers) or not np.isfinite(numbers[0]):
        raise InputError(f"The numbers in a penalty must be real and finite, got {numbers[0]}.")
    return float(numbers[0])


def _relative_entropy(x: Formula, y: Formula) -> Formula:
    first = Sum.of(x)
    second = Sum.of(y)
    for side in (first, second):
        if not side.terms and side.constant <= 0:
            raise InputError(f"A number in rel_entr or kl_div must be positive, got {side}.")
    if not second.terms:
        return -Entr(x) - x * math.log(second.constant)
    if not first.terms:
        return (Log(y) - math.log(first.constant)) * -first.constant
    return RelativeEntropy(x, y)


def _check_odd_powers(formula: Formula, interval: tuple[float, float]) -> None:
    """An odd power is concave where its base is negative, and CVXPY would cut that part off unasked."""
    weights = np.linspace(*interval, 1025)
    for node in formula.walk():
        if isinstance(node, Raised) and node.is_odd:
            with np.errstate(all="ignore"):
                turns_negative = (node.argument.at(weights) < 0).any()
            if turns_negative:
                raise UnprovedError(node.expression(cp.Variable(name="a", nonneg=True)))


ARITHMETIC = (internals.AddExpression, internals.NegExpression, internals.multiply, internals.DivExpression)
ATOMS: dict[type, Callable[..., Formula]] = {
    cp.abs: _absolute,
    cp.entr: Entr,
    cp.exp: Exp,
    cp.kl_div: lambda x, y: _relative_entropy(x, y) - x + y,
    cp.log: Log,
    cp.log1p: lambda x: Log(x + 1),
    cp.logistic: Logistic,
    cp.maximum: lambda *parts: reduce(Maximum, parts),
    cp.minimum: lambda *parts: -reduce(Maximum, [-part for part in parts]),
    cp.rel_entr: _relative_entropy,
    cp.xexp: XExp,
}
REDUCTIONS: dict[type, Callable[..., Formula]] = {
    cp.log_sum_exp: lambda *rows: LogSumExp(rows),
    cp.max: ATOMS[cp.maximum],
    cp.min: ATOMS[cp.minimum],
    cp.norm1: lambda *rows: reduce(Formula.__add__, map(_absolute, rows)),
    cp.norm_inf: lambda *rows: reduce(Maximum, map(_absolute, rows)),
    internals.Sum: lambda *rows: reduce(Formula.__add__, rows),
}
