"""The matrix of an affine CVXPY expression, at its Parameters' present values."""

from dataclasses import dataclass, replace
from functools import reduce

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base import cvxpy_internals as atoms
from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.hessian import DENSE_UP_TO, Matrix

PROBED_UP_TO = 100  # unknowns, for which evaluating an expression is quicker than CVXPY's gradient
PROBE = 2.0**300  # so large that the offset vanishes in its rounding, and a column comes out exact


class Unreadable(Exception):
    """An expression holds something that only CVXPY's compiler knows."""


@dataclass(frozen=True, eq=False)
class Picked:
    """``gains * a[positions] + offsets``."""

    items: int
    positions: Array
    gains: Array
    offsets: Array

    @property
    def matrix(self) -> Matrix:
        count = len(self.positions)
        if count * self.items > DENSE_UP_TO:
            return sp.csr_array((self.gains, self.positions, np.arange(count + 1)), shape=(count, self.items))
        matrix = np.zeros((count, self.items))
        matrix[np.arange(count), self.positions] = self.gains
        return matrix

    def times(self, factors: Array) -> "Picked":
        return replace(self, gains=self.gains * factors, offsets=self.offsets * factors)

    def take(self, entries: Array) -> "Picked":
        return Picked(self.items, self.positions[entries], self.gains[entries], self.offsets[entries])

    def mapped(self, left: Matrix) -> "Mapped":
        is_identity = np.array_equal(self.positions, np.arange(self.items)) and (self.gains == 1).all()
        return Mapped(left if is_identity else left @ self.matrix, left @ self.offsets)


@dataclass(frozen=True, eq=False)
class Mapped:
    """``matrix @ a + offsets``."""

    matrix: Matrix
    offsets: Array

    def times(self, factors: Array) -> "Mapped":
        return Mapped(_compressed(self.matrix * factors[:, None]), self.offsets * factors)

    def take(self, entries: Array) -> "Mapped":
        return Mapped(self.matrix[entries], self.offsets[entries])

    def mapped(self, left: Matrix) -> "Mapped":
        return Mapped(_compressed(left @ self.matrix), left @ self.offsets)


Affine = Picked | Mapped


def _compressed(matrix: Matrix) -> Matrix:
    return matrix if isinstance(matrix, np.ndarray) else sp.csr_array(matrix)


def constant(expression: cp.Expression) -> Matrix:
    """The value of an expression without variables."""
    if not expression.is_constant() or expression.is_complex():
        raise Unreadable
    value = expression.value
    return sp.csr_array(value, dtype=float) if sp.issparse(value) else np.asarray(value, dtype=float)


def constant_entries(expression: cp.Expression, count: int) -> Array:
    """The value of a constant scalar or vector, as ``count`` entries."""
    if expression.ndim > 1 and expression.size > 1:
        raise Unreadable
    values = dense(constant(expression)).ravel()
    return values if len(values) == count else np.full(count, values[0])


def factor_and_rest(product: cp.Expression) -> tuple[Array, cp.Expression]:
    """An elementwise product or quotient, as its constant factors and what they multiply."""
    left, right = product.args
    if isinstance(product, atoms.DivExpression):
        return 1 / constant_entries(right, product.size), left
    if left.is_constant():
        return constant_entries(left, product.size), right
    return constant_entries(right, product.size), left


def matrix_and_rest(product: cp.Expression) -> tuple[Matrix, cp.Expression]:
    """A matrix product with a vector, as a constant matrix and the vector that it maps."""
    left, right = product.args
    matrix, rest = (constant(left), right) if left.is_constant() else (constant(right).T, left)
    if rest.ndim != 1:
        raise Unreadable
    return _compressed(matrix.reshape(-1, rest.size)), rest


def read_affine(expression: cp.Expression, weights: cp.Variable, count: int | None = None) -> Affine:
    """A scalar or vector that is affine in ``weights``; a scalar is repeated ``count`` times."""
    if expression.ndim > 1 and expression.size > 1:
        raise Unreadable
    found = _read(expression, weights)
    return found if count in (None, expression.size) else found.take(np.zeros(count, dtype=int))


def _read(expression: cp.Expression, weights: cp.Variable) -> Affine:
    size = expression.size
    if isinstance(expression, cp.Variable) and expression.id == weights.id:
        return Picked(size, np.arange(size), np.ones(size), np.zeros(size))
    if isinstance(expression, atoms.AddExpression):
        varying = [read_affine(arg, weights, size) for arg in expression.args if not arg.is_constant()]
        if not varying:
            raise Unreadable
        total = reduce(_added, varying)
        shift = sum(constant_entries(arg, size) for arg in expression.args if arg.is_constant())
        return replace(total, offsets=total.offsets + shift)
    if isinstance(expression, atoms.NegExpression):
        return read_affine(expression.args[0], weights).times(np.full(size, -1.0))
    if isinstance(expression, atoms.multiply | atoms.DivExpression):
        factors, rest = factor_and_rest(expression)
        return read_affine(rest, weights, size).times(factors)
    if isinstance(expression, atoms.MulExpression):
        matrix, rest = matrix_and_rest(expression)
        return read_affine(rest, weights).mapped(matrix)
    if isinstance(expression, atoms.Sum) and size == 1:
        return read_affine(expression.args[0], weights).mapped(np.ones((1, expression.args[0].size)))
    if isinstance(expression, atoms.index | atoms.special_index | atoms.Promote | atoms.reshape):
        inner = read_affine(expression.args[0], weights)
        entries = np.arange(expression.args[0].size).reshape(expression.args[0].shape)
        return inner.take(np.ravel(expression.numeric([entries])).astype(int))
    raise Unreadable


def _added(left: Affine, right: Affine) -> Affine:
    offsets = left.offsets + right.offsets
    if isinstance(left, Picked) and isinstance(right, Picked) and (left.positions == right.positions).all():
        return replace(left, gains=left.gains + right.gains, offsets=offsets)
    return Mapped(_compressed(left.matrix + right.matrix), offsets)


def affine_map(expression: cp.Expression, variables: list[cp.Variable]) -> tuple[sp.csr_array, Array]:
    """A sparse matrix and an offset with ``vec(expression) = matrix @ x + offset``.

    x stacks the ``variables``, which must all be set to 0.
    """
    if len(variables) == 1 and variables[0].ndim == 1:
        try:
            found = read_affine(expression, variables[0])
            return sp.csr_array(found.matrix), found.offsets
        except Unreadable:
            pass
    offset = _entries(expression)
    if sum(variable.size for variable in variables) <= PROBED_UP_TO:
        return sp.csr_array(np.hstack([_probed(expression, offset, v) for v in variables])), offset
    gradients = {variable.id: gradient for variable, gradient in expression.grad.items()}
    blocks = []
    for variable in variables:
        shape = (variable.size, expression.size)
        gradient = gradients.get(variable.id, sp.csc_array(shape))
        blocks.append(sp.csc_array(gradient if sp.issparse(gradient) else np.reshape(gradient, shape)))
    return sp.vstack(blocks, format="csc").T, offset


def _entries(expression: cp.Expression) -> Array:
    return dense(expression.value).ravel(order="F")


def _probed(expression: cp.Expression, offset: Array, variable: cp.Variable) -> Array:
    """The columns for one variable, each from one evaluation."""
    found = np.zeros((expression.size, variable.size))
    if variable.id in {used.id for used in expression.variables()}:
        for index, probe in enumerate(PROBE * np.eye(variable.size)):
            variable.save_value(probe.reshape(variable.shape, order="F"))
            found[:, index] = (_entries(expression) - offset) / PROBE
        variable.save_value(np.zeros(variable.shape))
    return found
