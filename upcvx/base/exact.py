"""A user's CVXPY expression with the exponents that they typed.

CVXPY replaces the exponent of a power or a norm, and the weights of a geometric mean, by nearby fractions.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np

from upcvx.base.cvxpy_internals import ExactGeoMean, GeoMean, Pnorm, Power

Node = TypeVar("Node", bound="cp.Expression | cp.Constraint")

PLAIN_EXPONENTS = (-2, -1, 0, 0.5, 1, 1.5, 2, 3, 4)  # a few second-order cones hold these exactly


def as_typed(node: Node) -> Node:
    """An expression or constraint with exact exponents; ``node`` itself if it has only plain ones.

    Call it before any DCP check, because rounding can change the curvature.

    >>> as_typed(cp.Variable() ** 1.0001).is_affine()
    False
    """
    return rebuilt(node, _exact)


def rebuilt(node: Node, change: Callable[[Any], Any]) -> Node:
    """``node`` with ``change`` applied to all within it, from the leaves up."""
    if node.args:
        node = with_arguments(node, [rebuilt(argument, change) for argument in node.args])
    return change(node)


def with_arguments(node: Node, arguments: Sequence[cp.Expression]) -> Node:
    """``node`` on other ``arguments``; ``node`` itself if they are its own."""
    if all(new is old for new, old in zip(arguments, node.args, strict=True)):
        return node
    return node.copy(list(arguments))


def _exact(node: Any) -> Any:
    if isinstance(node, Power) and not node.p.parameters() and float(node.p.value) not in PLAIN_EXPONENTS:
        return _power(node.args[0], float(node.p.value))
    if isinstance(node, Pnorm) and node.original_p not in PLAIN_EXPONENTS:
        return cp.pnorm(node.args[0], node.original_p, node.axis, node.keepdims, approx=False)
    if isinstance(node, GeoMean):
        return ExactGeoMean(node.args[0], *node.get_data())
    if isinstance(node, cp.PowConeND):  # CVXPY lets its exponents miss a sum of 1, and Clarabel then panics
        return cp.PowConeND(node.W, node.z, _summing_to_one(node.alpha.value, node.axis), node.axis)
    return node


def _power(base: cp.Expression, exponent: float) -> cp.Expression:
    if base.ndim == 0 and not base.is_affine():
        base = cp.sum(base)  # some scalars compile to a vector of one entry, which a power cone refuses
    return cp.power(base, exponent, approx=False)


def _summing_to_one(exponents: np.ndarray, axis: int) -> np.ndarray:
    """Added up in order, they give exactly 1."""
    shares = np.moveaxis(exponents / exponents.sum(axis, keepdims=True), axis, 0)
    shares[-1] = 1 - np.cumsum(shares[:-1], axis=0)[-1] if len(shares) > 1 else 1.0
    return np.moveaxis(shares, 0, axis)
