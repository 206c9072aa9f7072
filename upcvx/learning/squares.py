"""Recognise losses that are squares, which have faster fits and convex joint problems."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.cvxpy_internals import AddExpression, DivExpression, Pnorm, Power, Sum, multiply
from upcvx.base.inputs import Array
from upcvx.solvers.conic.affine import affine_map

MAX_DENSE_ENTRIES = 20_000_000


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
