"""Read the usual convex atoms as arrays, so that they keep their exact derivatives and their units.

What this module cannot read goes through CVXPY's compiler, which gives the same answer more slowly.
"""

from collections.abc import Iterator
from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from upcvx.base import cvxpy_internals as atoms
from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Block
from upcvx.canonical.functions import Function, Itemwise, Kink, Mixed, Quadratic, Square
from upcvx.canonical.hessian import Matrix
from upcvx.penalties.base import Penalty
from upcvx.penalties.power import Power
from upcvx.solvers.conic.affine import (
    Affine,
    Picked,
    Unreadable,
    constant,
    constant_entries,
    factor_and_rest,
    matrix_and_rest,
    read_affine,
)

Summand = tuple[Array, cp.Expression]  # a coefficient for each entry of an expression


def read_penalty(penalty: cp.Expression, weights: cp.Variable) -> tuple[Function, list[cp.Expression]]:
    """What can be read of a penalty, and the summands that are left."""
    function = Function()
    left = []
    for coefficients, expression in _summands(np.ones(1), penalty):
        try:
            function += _function(coefficients, expression, weights)
        except Unreadable:
            left.append(cp.sum(cp.multiply(coefficients.reshape(expression.shape), expression)))
    return function, left


def read_constraint(constraint: cp.Constraint, weights: cp.Variable) -> Block | None:
    """A constraint as rows or as one curved row, if it can be read."""
    if not isinstance(constraint, Equality | Inequality | NonNeg | Zero):
        return None
    sign = -1.0 if isinstance(constraint, NonNeg) else 1.0
    equal = isinstance(constraint, Equality | Zero)
    try:
        rows = read_affine(constraint.expr, weights)
        return Block(sign * rows.matrix, -sign * rows.offsets, equal, rate=sign)
    except Unreadable:
        if equal or constraint.size > 1:
            return None
    try:
        block = _curved_row(list(_summands(np.full(1, sign), constraint.expr)), weights)
    except Unreadable:
        return None
    return replace(block, rate=sign * block.rate)


def _curved_row(summands: list[Summand], weights: cp.Variable) -> Block:
    norms = [summand for summand in summands if _is_norm(summand[1])]
    others = [_function(*summand, weights) for summand in summands if not _is_norm(summand[1])]
    rest = sum(others, Function())
    if not norms:
        return Block.of(rest, 0.0, weights.size)
    coefficient, norm = norms[0][0][0], norms[0][1]
    if len(norms) > 1 or rest.terms or rest.kinks or np.any(rest.linear) or coefficient * rest.constant >= 0:
        raise Unreadable
    # A norm below a positive constant is a sum of squares below its square, which is smooth everywhere.
    radius = -rest.constant / coefficient
    squares = _squares(1.0, norm.args[0], weights)
    return Block.of(squares, radius**2, weights.size, rate=2 * radius / coefficient)


def _is_norm(expression: cp.Expression) -> bool:
    is_euclidean = isinstance(expression, atoms.Pnorm) and expression.p == 2
    return is_euclidean and expression.size == 1 and not expression.is_constant()


def _summands(coefficients: Array, expression: cp.Expression) -> Iterator[Summand]:
    """``coefficients @ expression``, taken apart as far as its linear operations go."""
    try:
        inner = [] if expression.is_constant() else _one_level_down(coefficients, expression)
    except Unreadable:
        inner = []
    if not inner:
        yield coefficients, expression
    for inner_coefficients, piece in inner:
        is_repeated = piece.size < len(inner_coefficients)
        yield from _summands(
            inner_coefficients.sum(keepdims=True) if is_repeated else inner_coefficients, piece
        )


def _one_level_down(coefficients: Array, expression: cp.Expression) -> list[Summand]:
    args = expression.args
    if any(arg.ndim > 1 and arg.size > 1 and not arg.is_constant() for arg in args):
        return []
    if isinstance(expression, atoms.AddExpression | atoms.Promote | atoms.reshape):
        return [(coefficients, arg) for arg in args]
    if isinstance(expression, atoms.NegExpression):
        return [(-coefficients, args[0])]
    if isinstance(expression, atoms.Sum) and expression.size == 1:
        return [(np.full(args[0].size, coefficients[0]), args[0])]
    if isinstance(expression, atoms.multiply | atoms.DivExpression):
        factors, rest = factor_and_rest(expression)
        return [(coefficients * factors, rest)]
    if isinstance(expression, atoms.MulExpression):
        matrix, rest = matrix_and_rest(expression)
        return [(coefficients @ matrix, rest)]
    return []


def _function(coefficients: Array, atom: cp.Expression, weights: cp.Variable) -> Function:
    """``coefficients @ atom``."""
    args = atom.args
    if atom.is_constant():
        return Function(constant=float(coefficients @ constant_entries(atom, atom.size)))
    if isinstance(atom, cp.quad_over_lin) and atom.size == 1:
        return _squares(coefficients[0] / constant(args[1]).item(), args[0], weights)
    if isinstance(atom, atoms.QuadForm):
        return _quadratic(coefficients[0], constant(args[1]), read_affine(args[0], weights))
    if isinstance(atom, atoms.Power):
        return _power(coefficients, float(atom.p.value), args[0], weights)
    if isinstance(atom, cp.entr):
        return _smooth(Power(1.0), -coefficients, read_affine(args[0], weights))
    if isinstance(atom, cp.log):
        levels = read_affine(args[0], weights)
        shift = 1.0 if isinstance(atom, cp.log1p) else 0.0
        return _smooth(Power(0.0), -coefficients, replace(levels, offsets=levels.offsets + shift))
    if isinstance(atom, cp.rel_entr | cp.kl_div):
        return _divergence(coefficients, atom, weights)
    if isinstance(atom, cp.abs):
        return _kinks(coefficients, read_affine(args[0], weights))
    if isinstance(atom, cp.norm1) and atom.size == 1:
        return _kinks(np.full(args[0].size, coefficients[0]), read_affine(args[0], weights))
    if isinstance(atom, cp.maximum) and len(args) == 2:
        # max(u, v) = (u + v + |u - v|) / 2
        difference = read_affine(args[0] - args[1], weights, atom.size)
        return _kinks(coefficients / 2, difference) + _function(coefficients / 2, args[0] + args[1], weights)
    return _linear(coefficients, read_affine(atom, weights))


def _linear(coefficients: Array, entries: Affine) -> Function:
    if isinstance(entries, Picked):
        linear = np.bincount(entries.positions, coefficients * entries.gains, minlength=entries.items)
    else:
        linear = coefficients @ entries.matrix
    return Function(linear=linear, constant=float(coefficients @ entries.offsets))


def _by_item(entries: Picked, values: Array, used: Array, elsewhere: float) -> Array:
    spread = np.full(entries.items, elsewhere)
    spread[entries.positions[used]] = values[used]
    return spread


def _is_separable(entries: Affine) -> bool:
    return isinstance(entries, Picked) and np.bincount(entries.positions).max() == 1


def _smooth(penalty: Penalty, scales: Array, levels: Affine) -> Function:
    if scales.min() < 0:
        raise Unreadable
    if not isinstance(levels, Picked) or not _is_separable(levels):
        return Function((Mixed(penalty, scales, levels.matrix, levels.offsets),))
    used = scales > 0
    term = Itemwise(
        penalty,
        scales=_by_item(levels, scales, used, elsewhere=0.0),
        gains=_by_item(levels, levels.gains, used, elsewhere=0.0),
        offsets=_by_item(levels, levels.offsets, used, elsewhere=1.0),
    )
    return Function((term,))


def _squares(coefficient: float, expression: cp.Expression, weights: cp.Variable) -> Function:
    return _smooth(Square(), np.full(expression.size, 2 * coefficient), read_affine(expression, weights))


def _power(coefficients: Array, q: float, base: cp.Expression, weights: cp.Variable) -> Function:
    if q == 2 and _is_norm(base):
        return _squares(coefficients[0], base.args[0], weights)
    levels = read_affine(base, weights)
    if q == 2:
        return _smooth(Square(), 2 * coefficients, levels)
    # With q >= 1 the slope is finite at 0, so the end of the domain could be an active constraint.
    stays_inside = isinstance(levels, Picked) and min(levels.gains.min(), levels.offsets.min()) >= 0
    if q in (0, 1) or (q > 1 and not stays_inside):
        raise Unreadable
    return _smooth(Power(q), coefficients * q * (q - 1), levels)


def _divergence(coefficients: Array, atom: cp.Expression, weights: cp.Variable) -> Function:
    """``x log(x / y)``, less ``x - y`` for kl_div, where one of x and y is a positive constant."""
    x, y = atom.args
    fixed, varying = (x, y) if x.is_constant() else (y, x)
    base = constant_entries(fixed, atom.size)
    if base.min() <= 0:
        raise Unreadable
    entries = read_affine(varying, weights, atom.size)
    function = _smooth(Power(0.0 if fixed is x else 1.0), coefficients * base, entries.times(1 / base))
    if isinstance(atom, cp.rel_entr):
        return function
    difference = replace(entries, offsets=entries.offsets - base)
    return function + _linear(coefficients if fixed is x else -coefficients, difference)


def _kinks(coefficients: Array, entries: Affine) -> Function:
    if not isinstance(entries, Picked) or not _is_separable(entries) or coefficients.min() < 0:
        raise Unreadable
    if not entries.gains.all():
        raise Unreadable
    used = coefficients > 0
    kink = Kink(
        centre=_by_item(entries, 0.0 - entries.offsets / entries.gains, used, elsewhere=0.0),
        scales=_by_item(entries, coefficients * abs(entries.gains), used, elsewhere=0.0),
    )
    return Function(kinks=(kink,))


def _quadratic(coefficient: float, matrix: Matrix, entries: Affine) -> Function:
    """``coefficient * entries @ matrix @ entries``."""
    if coefficient < 0:
        coefficient, matrix = -coefficient, -matrix
    matrix = (matrix + matrix.T) / 2
    image = entries.mapped(matrix)
    pulled = _linear(2 * coefficient * image.offsets, entries)
    is_identity = image.matrix is matrix
    whole = matrix if is_identity else entries.matrix.T @ image.matrix
    quadratic = Quadratic(
        dense(whole) if isinstance(matrix, np.ndarray) else sp.csr_array(whole), coefficient
    )
    return Function((quadratic,), linear=pulled.linear, constant=pulled.constant / 2)
