"""Recognise losses that are squares, which have faster fits and convex joint problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from upcvx.base.containers import dense
from upcvx.base.cvxpy_internals import AddExpression, DivExpression, Pnorm, Power, Sum, multiply
from upcvx.base.inputs import Array
from upcvx.learning.convex.unknowns import Unknowns
from upcvx.solvers.conic.affine import affine_map

Pieces: TypeAlias = list[cp.Expression]

MAX_DENSE_ENTRIES = 20_000_000  # of one loss; a larger one stays sparse, inside CVXPY
ALWAYS_DENSE_ENTRIES = 10_000  # so few cost less than CVXPY's own overhead
MAX_FILL = 20  # entries of the dense matrix for each nonzero


def pieces(expression: cp.Expression) -> Pieces | None:
    """Real expressions whose squared entries add up to the sum of ``expression``, if it has that form.

    Each is affine, or convex and non-negative.
    """
    args = expression.args
    if expression.is_constant():
        value = dense(expression.value)
        return [cp.Constant(np.sqrt(value))] if np.isrealobj(value) and (value >= 0).all() else None
    if isinstance(expression, AddExpression) and all(arg.size == expression.size for arg in args):
        return _joined([pieces(arg) for arg in args])
    if isinstance(expression, Sum):
        return pieces(args[0])
    if isinstance(expression, Power) and expression.p.value == 2:
        return _under_square(args[0])
    if isinstance(expression, cp.quad_over_lin) and args[1].is_constant():
        return _scaled(_under_square(args[0]), 1 / args[1].value)
    if isinstance(expression, DivExpression):
        return _scaled(pieces(args[0]), 1 / dense(args[1].value))
    if isinstance(expression, multiply):
        factor, rest = args if args[0].is_constant() else args[::-1]
        return _scaled(pieces(rest), dense(factor.value)) if rest.size == expression.size else None
    return None


def _under_square(inner: cp.Expression) -> Pieces | None:
    is_length = isinstance(inner, cp.abs) or (isinstance(inner, Pnorm) and inner.p == 2)
    if is_length and inner.args[0].is_affine():
        inner = inner.args[0]
    if inner.is_affine():
        return [cp.real(inner), cp.imag(inner)] if inner.is_complex() else [inner]
    return [inner] if inner.is_convex() and inner.is_nonneg() else None


def _joined(parts: list[Pieces | None]) -> Pieces | None:
    joined: Pieces = []
    for part in parts:
        if part is None:
            return None
        joined += part
    return joined


def _scaled(found: Pieces | None, factor: ArrayLike) -> Pieces | None:
    if found is None or np.iscomplexobj(factor) or np.ptp(factor) != 0 or np.min(factor) < 0:
        return None
    return [np.sqrt(np.min(factor)) * piece for piece in found]


@dataclass(frozen=True, eq=False)
class Square:
    """``sum((matrix @ x[columns] + offset)**2)``, with at most one more row than columns."""

    columns: Array
    matrix: Array
    offset: Array

    @classmethod
    def of(cls, found: Pieces | None, unknowns: Unknowns) -> Self | None:
        """The square of affine pieces, if they are real and dense enough."""
        if found is None or not all(map(_is_plainly_affine, found)):
            return None
        with unknowns.at(np.zeros(unknowns.size)):
            maps = [affine_map(piece, unknowns.variables) for piece in found]
        matrix = sp.vstack([matrix for matrix, _ in maps], format="csr")
        offset = np.concatenate([offset for _, offset in maps])
        columns = np.unique(matrix.indices)
        entries = matrix.shape[0] * len(columns)
        if entries > min(MAX_DENSE_ENTRIES, ALWAYS_DENSE_ENTRIES + MAX_FILL * matrix.nnz):
            return None
        whole = np.column_stack([matrix[:, columns].toarray(), offset])
        if len(whole) > whole.shape[1]:
            whole = np.asarray(np.linalg.qr(whole, mode="r"))
        return cls(columns, matrix=whole[:, :-1], offset=whole[:, -1])

    def value(self, x: Array) -> float:
        return float(((self.matrix @ x[self.columns] + self.offset) ** 2).sum())

    def residual(self, x: cp.Expression, unit: float) -> cp.Expression:
        """What is squared, over ``unit``."""
        offset = cp.Constant(self.offset / unit)
        return (self.matrix / unit) @ x[self.columns] + offset if len(self.columns) else offset


def _is_plainly_affine(piece: cp.Expression) -> bool:
    leaves = [*piece.constants(), *piece.parameters(), *piece.variables()]
    return piece.is_affine() and not any(leaf.is_complex() for leaf in leaves)


def least_squares(squares: Sequence[Square], factors: Array, size: int) -> Array:
    """The x of that ``size`` which minimises ``factors @ squares``."""
    blocks = []
    for index in np.argsort(-factors):  # heavy rows first keep the light ones' digits
        square = squares[index]
        block = np.zeros((len(square.offset), size + 1))
        block[:, square.columns] = square.matrix
        block[:, -1] = square.offset
        blocks.append(np.sqrt(factors[index]) * block)
    system = np.concatenate(blocks)
    scales = abs(system[:, :-1]).max(axis=0)
    scales[scales == 0] = 1.0
    return np.linalg.lstsq(system[:, :-1] / scales, -system[:, -1], rcond=None)[0] / scales
