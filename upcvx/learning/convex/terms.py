"""A vector of convex CVXPY expressions: the losses, or the regularizer."""

from collections.abc import Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.learning.convex.squares import Residuals, read_squares
from upcvx.learning.convex.unknowns import Unknowns

HOMOGENEOUS = (cp.abs, cp.norm1, cp.norm_inf, cp.Pnorm)


class Terms:
    """The entries of ``blocks``, each of which is a scalar or a vector and stays one expression."""

    def __init__(self, blocks: Sequence[cp.Expression], unknowns: Unknowns) -> None:
        self.blocks = blocks
        self.unknowns = unknowns
        self.count = sum(block.size for block in blocks)
        self.squares = read_squares(blocks, unknowns)
        self.residuals = self.squares if isinstance(self.squares, Residuals) else None
        self.sizes_at_zero = abs(np.nan_to_num(self.values(np.zeros(unknowns.size)), posinf=0.0))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_typed"}

    def values(self, x: Array) -> Array:
        return self.typed_values(x) if self.residuals is None else self.residuals.values(x)

    def typed_values(self, x: Array) -> Array:
        """As CVXPY evaluates the user's own expressions."""
        with self.unknowns.at(x):
            return np.concatenate([_values(block) for block in self.blocks])

    def weighted(self, factors: Array) -> cp.Expression:
        """``factors @ terms``, as an objective."""
        return factors @ self._typed if self.residuals is None else self.residuals.weighted(factors)

    def over(self, unit: float) -> tuple[Array, cp.Expression]:
        """An order of the terms, and their vector in that order over ``unit``, as a side of a constraint."""
        if self.squares is None:
            return np.arange(self.count), self._typed / unit
        orders, matrices = zip(*self.squares.by_length(np.full(self.count, unit)), strict=True)
        return np.concatenate(orders), cp.hstack([cp.sum_squares(roots, axis=1) for roots in matrices])

    @cached_property
    def _typed(self) -> cp.Expression:
        return cp.hstack([self._with_unit_norms(block) for block in self.blocks])

    def _with_unit_norms(self, expression: cp.Expression) -> cp.Expression:
        """``expression`` with the units of its data taken out of each norm, and put in front."""
        if not any(issubclass(atom, HOMOGENEOUS) for atom in expression.atoms()):
            return expression
        if isinstance(expression, HOMOGENEOUS) and expression.args[0].is_affine():
            inner = expression.args[0]
            with self.unknowns.at(np.zeros(self.unknowns.size)):
                at_zero = dense(inner.value)
            with self.unknowns.at(np.random.default_rng(0).uniform(-1, 1, self.unknowns.size)):
                unit = float(abs(dense(inner.value) - at_zero).max()) or 1.0
            return unit * expression.copy([inner / unit])
        if not all(isinstance(arg, cp.Expression) for arg in expression.args):  # such as an indicator
            return expression
        return expression.copy([self._with_unit_norms(arg) for arg in expression.args])


def _values(block: cp.Expression) -> Array:
    """+inf outside the domain of ``block``, where CVXPY's atoms give NaN or raise."""
    try:
        values = dense(block.value).real.astype(float).ravel()
    except (ValueError, ZeroDivisionError):
        return np.full(block.size, np.inf)
    values[np.isnan(values)] = np.inf
    return np.maximum(values, 0.0) if block.is_nonneg() else values
