"""A user's CVXPY expression as they typed it, without CVXPY's own roundings.

CVXPY replaces the exponent of a power or a norm, and the weights of a geometric mean, by nearby
fractions. It also tests the matrix of a quadratic form with an absolute tolerance, so that a small
one passes for zero, whatever its sign, and a large one fails for its rounding.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import cvxpy as cp

from upcvx.base.cvxpy_internals import GeoMean, Pnorm, Power, QuadForm, Wrap

Node = TypeVar("Node", bound="cp.Expression | cp.Constraint")

PLAIN_EXPONENTS = (-2, -1, 0, 0.5, 1, 1.5, 2, 3, 4)  # a few second-order cones hold these exactly
PLAIN_SIZES = (1 / 64, 64.0)  # of a matrix's largest entry, for which CVXPY's tolerance of 1e-10 is apt


def as_typed(node: Node) -> Node:
    """An expression or constraint with exact exponents; ``node`` itself if it has only plain ones.

    Call it before any DCP check, because rounding can change the curvature.

    >>> as_typed(cp.Variable() ** 1.0001).is_affine()
    False
    """
    node = with_arguments(node, [as_typed(argument) for argument in node.args])
    if isinstance(node, QuadForm):
        return _at_unit_size(node)
    if isinstance(node, Power) and not node.p.parameters() and float(node.p.value) not in PLAIN_EXPONENTS:
        return cp.power(node.args[0], node.p.value, approx=False)
    if isinstance(node, Pnorm) and node.original_p not in PLAIN_EXPONENTS:
        return cp.pnorm(node.args[0], node.original_p, node.axis, node.keepdims, approx=False)
    if isinstance(node, GeoMean):
        is_plain = len(node.p) == node.args[0].size and node.ndim == 0
        return GeoMean(node.args[0], *([node.p] if is_plain else node.get_data()))
    return node


def with_arguments(node: Node, arguments: Sequence[cp.Expression]) -> Node:
    """``node`` on other ``arguments``; ``node`` itself if they are its own."""
    if all(new is old for new, old in zip(arguments, node.args, strict=True)):
        return node
    if isinstance(node, cp.transforms.indicator):  # CVXPY 1.8 cannot copy it
        return cp.transforms.indicator(list(arguments), node.err_tol)
    return node.copy(list(arguments))


def _at_unit_size(form: QuadForm) -> cp.Expression:
    vector, matrix = form.args
    if isinstance(matrix, Wrap) or matrix.variables() or matrix.parameters():
        return form
    size = float(abs(matrix.value).max())
    if not 0 < size < math.inf or PLAIN_SIZES[0] <= size <= PLAIN_SIZES[1]:
        return form
    unit = math.ldexp(1.0, math.frexp(size)[1])  # a power of two divides without rounding
    return unit * cp.quad_form(vector, matrix.value / unit)
