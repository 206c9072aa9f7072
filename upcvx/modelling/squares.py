"""Recognise losses that are squares, which have faster fits and convex joint problems."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, multiply
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm

from upcvx.base.inputs import Array

MAX_DENSE_ENTRIES = 20_000_000
PROBED_UP_TO = 100  # unknowns, for which evaluating an expression is quicker than CVXPY's gradient


def pieces(expression: Any) -> list[cp.Expression] | None:
    """Expressions whose squared entries add up to the sum of ``expression``, if it has that form.

    Each is affine, or convex and non-negative.
    """
    args = expression.args
    if expression.is_constant():
        return [cp.Constant(np.sqrt(expression.value))] if np.all(expression.value >= 0) else None
    if isinstance(expression, AddExpression) and all(arg.size == expression.size for arg in args):
        found = [pieces(arg) for arg in args]
        return (
            None if any(part is None for part in found) else [piece for part in found for piece in part or ()]
        )
    if isinstance(expression, Sum):
        return pieces(args[0])
    if isinstance(expression, Power) and expression.p.value == 2:
        inner = args[0]
        unwrap = isinstance(inner, cp.abs) or (isinstance(inner, Pnorm) and inner.p == 2)
        inner = inner.args[0] if unwrap and inner.args[0].is_affine() else inner
        return [inner] if inner.is_affine() or (inner.is_convex() and inner.is_nonneg()) else None
    if isinstance(expression, cp.quad_over_lin) and args[1].is_constant():
        return _scaled(pieces(cp.square(args[0])), 1 / args[1].value)
    if isinstance(expression, DivExpression):
        return _scaled(pieces(args[0]), 1 / args[1].value)
    if isinstance(expression, multiply):
        factor, rest = args if args[0].is_constant() else args[::-1]
        return _scaled(pieces(rest), factor.value) if rest.size == expression.size else None
    return None


def _scaled(found: list[cp.Expression] | None, factor: Any) -> list[cp.Expression] | None:
    if found is None or np.ptp(factor) != 0 or np.min(factor) < 0:
        return None
    return [np.sqrt(np.min(factor)) * piece for piece in found]


def affine_map(expression: cp.Expression, variables: list[cp.Variable]) -> tuple[Any, Array]:
    """A sparse matrix and an offset with ``vec(expression) = matrix @ x + offset``.

    x stacks the ``variables``, which must all be set to 0.
    """
    offset, used = np.ravel(expression.value, order="F"), {variable.id for variable in expression.variables()}
    if sum(variable.size for variable in variables) <= PROBED_UP_TO:
        columns = [
            _column(expression, offset, v, j) if v.id in used else 0 * offset
            for v in variables
            for j in range(v.size)
        ]
        return sp.csr_array(np.column_stack(columns)), offset
    gradients = {variable.id: gradient for variable, gradient in expression.grad.items()}
    blocks = [
        gradients[v.id]
        if sp.issparse(gradients.get(v.id))
        else np.reshape(gradients[v.id], (v.size, expression.size))
        if v.id in gradients
        else (v.size, expression.size)
        for v in variables
    ]
    return sp.vstack([sp.csc_array(block) for block in blocks], format="csc").T, offset


def _column(expression: cp.Expression, offset: Array, variable: cp.Variable, index: int) -> Array:
    """The probe is so large that the offset vanishes in its rounding, and the column comes out exact."""
    probe = np.zeros(variable.size)
    probe[index] = 2.0**300
    variable.save_value(probe.reshape(variable.shape, order="F"))
    column = (np.ravel(expression.value, order="F") - offset) / 2.0**300
    variable.save_value(np.zeros(variable.shape))
    return column


@dataclass(frozen=True, eq=False)
class Square:
    """``sum((matrix @ x[columns] + offset)**2)``, with at most one more row than columns."""

    columns: Array
    matrix: Array
    offset: Array

    @classmethod
    def of(cls, found: list[cp.Expression] | None, variables: list[cp.Variable]) -> "Square | None":
        if found is None or not all(piece.is_affine() and piece.is_real() for piece in found):
            return None
        maps = [affine_map(piece, variables) for piece in found]
        matrix = sp.vstack([matrix for matrix, _ in maps], format="csr")
        columns = np.unique(matrix.indices)
        if matrix.shape[0] * len(columns) > min(MAX_DENSE_ENTRIES, 10_000 + 20 * matrix.nnz):
            return None
        whole = np.column_stack(
            [matrix[:, columns].toarray(), np.concatenate([offset for _, offset in maps])]
        )
        if len(whole) > whole.shape[1]:
            whole = np.asarray(np.linalg.qr(whole, mode="r"))
        return cls(columns, whole[:, :-1], whole[:, -1])

    def residual(self, x: Any) -> Any:
        return self.matrix @ x[self.columns] + self.offset if len(self.columns) else self.offset
