"""Typed parts evaluated as the user wrote them, each beside the size of its own terms.

The **size** of a value is about how far it would move if every number in it changed by all of itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from cvxpy.constraints import PSD, SOC, Equality, ExpCone, Inequality, NonNeg, PowCone3D, PowConeND, Zero

from upcvx.base import cvxpy_internals as internals
from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Numbers
from upcvx.canonical.coupled import Typed

CLOSE = 1e-13  # of the two sides of a limit: a smaller breach needs no measure of the terms behind them
EDGE = 1e-12  # of its size: an argument this far outside a domain is on its edge, but for rounding
HUGE = 1e200  # stands in for an infinite value, such as log(0), so that a coefficient of 0 cancels it
NUDGE = 1e-8  # of its size: the change of an argument that shows how an atom follows it


@dataclass(frozen=True, eq=False)
class Written:
    penalties: list[float]  # NaN outside the domain of an atom
    penalty_size: float
    breach: float  # the largest of a constraint, as a share of its size; inf outside a domain
    sides: tuple[tuple[Array, ...], ...]  # the arguments of each constraint


def as_written(typed: Typed, values: Mapping[int, Array], *, with_sizes: bool = False) -> Written:
    """At these ``values`` of the variables, by their ids. Sizes are found if they are needed or wanted."""
    evaluator = _Evaluator(values, with_sizes)
    penalties = [evaluator.evaluate(penalty) for penalty in typed.penalties]
    breaches, sides = zip((0.0, ()), *map(evaluator.breach, typed.constraints), strict=True)
    amounts = [float(np.sum(value)) for value, _ in penalties]
    if not with_sizes and not (max(breaches) <= CLOSE and np.isfinite(amounts).all()):
        return as_written(typed, values, with_sizes=True)
    return Written(amounts, sum(float(np.sum(size)) for _, size in penalties), max(breaches), sides[1:])


class _Evaluator:
    """It never sets a variable's value, so threads may share the expressions."""

    def __init__(self, values: Mapping[int, Array], with_sizes: bool) -> None:
        self.values = values
        self.with_sizes = with_sizes

    def evaluate(self, node: cp.Expression) -> tuple[Array, Numbers]:
        """The value and its size. Without sizes, that is only a placeholder."""
        if not node.args:
            value = self.values[node.id] if isinstance(node, cp.Variable) else node.value
            return value, abs(value) if self.with_sizes else 0.0
        if isinstance(node, cp.transforms.indicator):
            is_met = all(self.breach(constraint)[0] <= EDGE for constraint in node.args)
            return np.array(0.0 if is_met else np.nan), np.zeros(())
        arguments, sizes = map(list, zip(*map(self.evaluate, node.args), strict=True))
        for index in _nonnegative_arguments(node):
            if np.min(arguments[index]) < 0:
                is_outside = arguments[index] < -EDGE * sizes[index]
                arguments[index] = np.where(is_outside, np.nan, np.maximum(arguments[index], 0.0))
        value = _numeric(node, arguments)
        if isinstance(node, internals.AffAtom):
            return value, abs(node.numeric(sizes)) if self.with_sizes else 0.0
        value = np.minimum(np.maximum(value, -HUGE), HUGE)
        if not self.with_sizes:
            return value, 0.0
        size = abs(value)
        for sign in (NUDGE, -NUDGE):
            nudged = [
                a if part.is_constant() else a + sign * s
                for part, a, s in zip(node.args, arguments, sizes, strict=True)
            ]
            size = np.fmax(size, np.nan_to_num(abs(_numeric(node, nudged) - value), posinf=0.0) / NUDGE)
        return value, size

    def breach(self, constraint: cp.Constraint) -> tuple[float, tuple[Array, ...]]:
        """Its largest breach as a share of the size, and the values of its arguments."""
        stated = _as_limit(constraint)
        sides, sizes = zip(*map(self.evaluate, stated.args), strict=True)
        sides = tuple(map(dense, sides))
        excess = sides[0] - sides[1]
        if isinstance(stated, Equality):
            excess = abs(excess)
        size = abs(sides[0]) + abs(sides[1]) + dense(sizes[0]) + dense(sizes[1])
        breach = float(np.fmin(np.where(excess <= 0, 0.0, excess / size), np.inf).max(initial=0.0))
        return breach, sides if stated is constraint else tuple(self.evaluate(a)[0] for a in constraint.args)


def _numeric(node: cp.Expression, arguments: list[Array]) -> Array:
    try:
        return node.numeric(arguments)
    except (np.linalg.LinAlgError, ValueError):  # a matrix with NaN, or outside the atom's domain
        return np.full(node.shape, np.nan)


def _nonnegative_arguments(node: cp.Expression) -> tuple[int, ...]:
    if isinstance(node, internals.AffAtom | cp.log1p):
        return ()
    if isinstance(node, internals.Power):
        exponent = float(node.p.value)
        return () if exponent == 1 or (exponent >= 0 and exponent % 2 == 0) else (0,)
    if isinstance(node, cp.log | cp.entr | cp.xexp | internals.GeoMean):
        return (0,)
    if isinstance(node, internals.Pnorm):
        return (0,) if node.original_p < 1 else ()
    if isinstance(node, cp.quad_over_lin):
        return (1,)
    return (0, 1) if isinstance(node, cp.rel_entr | cp.kl_div) else ()


def _as_limit(constraint: cp.Constraint) -> cp.Constraint:
    """The same constraint with two sides."""
    if isinstance(constraint, Equality | Inequality):
        return constraint
    first, *others = constraint.args
    if isinstance(constraint, Zero):
        return first == 0
    if isinstance(constraint, NonNeg):
        return first >= 0
    if isinstance(constraint, SOC):
        return cp.norm(others[0], 2, axis=constraint.axis if others[0].ndim > 1 else None) <= first
    if isinstance(constraint, PSD):
        return cp.lambda_min((first + first.T) / 2) >= 0
    if isinstance(constraint, ExpCone):
        return first + cp.rel_entr(*others) <= 0
    if isinstance(constraint, PowCone3D):
        logs = cp.multiply(constraint.alpha, cp.log(first)) + cp.multiply(
            1 - constraint.alpha, cp.log(others[0])
        )
        return cp.abs(others[1]) <= cp.exp(logs)
    if isinstance(constraint, PowConeND):
        logs = cp.multiply(constraint.alpha, cp.log(first))
        return cp.abs(others[0]) <= cp.exp(cp.sum(logs, axis=constraint.axis if first.ndim > 1 else None))
    return first <= 0
