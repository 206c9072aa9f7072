"""The optimality conditions of a program at a point, with the rounding noise of each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.functions import Function, Itemwise, Term
from upcvx.canonical.hessian import Hessian, Matrix, columns, row_sizes, stacked
from upcvx.solvers.coupled.program import Point, Program
from upcvx.solvers.coupled.system import System

LEAST_SIZE = 1e-6  # of the natural unit: a condition whose terms all vanish still has a scale


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """What a Newton step treats as unknown, and what as an equation."""

    free: Array  # a mask of the variables; the others are held at a bound or a kink
    active: Array  # a mask of the rows and cones


@dataclass(frozen=True, eq=False)
class Conditions:
    program: Program
    point: Point
    slopes: Array  # of the Lagrangian; at a kink, the mean of its two slopes
    slope_sizes: Array  # of the numbers summed for each slope
    hessian: Hessian
    excess: Array  # of each row and cone over its limit
    excess_sizes: Array
    jacobian: Matrix

    @classmethod
    def at(cls, program: Program, point: Point) -> "Conditions":
        x, multipliers = point.x, point.multipliers
        n, width = program.items, program.width
        slopes = program.costs.copy()
        sizes = abs(slopes) + LEAST_SIZE
        hessians: list[tuple[Hessian, float]] = []
        slopes[:n] += _expand(program.objective, x[:n], 1.0, sizes, hessians)
        if program.curvature is not None:
            covered = program.curvature.matrix.shape[0]
            expansion = program.curvature.expand(x[:covered])
            slopes[:covered] += expansion.gradient
            sizes[:covered] += expansion.size
            hessians.append((expansion.hessian, 1.0))

        jacobian = program.rows
        excess = jacobian @ x - program.limits
        excess_sizes = abs(program.limits) + LEAST_SIZE * program.typical
        if program.curves:
            gradients = []
            for row, curve in program.curves:
                gradients.append(_expand(curve, x[:n], multipliers[row], sizes, hessians))
                value = curve.curved_value(x[:n])
                excess[row] += value
                excess_sizes[row] += abs(value)
            jacobian = _added(jacobian, [row for row, _ in program.curves], gradients)
        magnitudes = abs(jacobian)
        extents = abs(x)
        extents[n:] += program.typical  # an auxiliary variable is known no better than the weights behind it
        excess_sizes += magnitudes @ extents
        for surface, prices in program.priced_surfaces(multipliers):
            boundary = surface.boundary(x, prices)
            excess = np.append(excess, boundary.excess)
            excess_sizes = np.append(excess_sizes, boundary.size + program.typical)
            jacobian = stacked([jacobian, boundary.jacobian], width)
            magnitudes = abs(jacobian)
            hessians.append((boundary.hessian, 1.0))
        slopes += multipliers @ jacobian
        sizes += abs(multipliers) @ magnitudes
        return cls(
            program=program,
            point=point,
            slopes=slopes,
            slope_sizes=sizes,
            hessian=Hessian.sum(hessians, width),
            excess=excess,
            excess_sizes=excess_sizes,
            jacobian=jacobian,
        )

    @property
    def is_defined(self) -> bool:
        """Whether the point lies inside the domain of every term."""
        return bool(np.isfinite(self.slope_sizes.sum() + self.slopes.sum() + self.excess.sum()))

    @property
    def size(self) -> float:
        return self.program.size(self.point.x)

    @property
    def roundoff(self) -> float:
        """The relative error that a sum over the variables has at worst in practice."""
        return (4 + self.program.width**0.5) * EPS

    @cached_property
    def worst_roundoff(self) -> float:
        """A bound on that error, from the longest chain of sums and a few roundings in each term."""
        factor_rows = sum(len(weights) for _, weights in self.hessian.factors)
        return (16 + self.program.width + len(self.excess) + factor_rows) * EPS / 2

    @cached_property
    def slope_noise(self) -> Array:
        return self.roundoff * self.slope_sizes

    @cached_property
    def excess_noise(self) -> Array:
        return self.roundoff * self.excess_sizes

    def kink_prices(self, active: Array) -> list[tuple[Array, Array | float]]:
        """The centre of each kink that is in play, and half the jump of the Lagrangian's slope there."""
        return [
            (kink.centre, kink.scales * (1.0 if row is None else self.point.multipliers[row]))
            for row, kink in self.program.kinks
            if row is None or active[row]
        ]

    def one_sided_slopes(self, active: Array) -> tuple[Array, Array, Array]:
        """How fast the Lagrangian rises as each variable goes up, and down; and which are at a breakpoint.

        A move that a bound forbids rises infinitely fast.
        """
        program, x = self.program, self.point.x
        at_upper = x >= program.upper
        at_lower = x <= program.lower
        upwards = np.where(at_upper, np.inf, self.slopes)
        downwards = np.where(at_lower, np.inf, -self.slopes)
        at_breakpoint = at_upper | at_lower
        for centre, price in self.kink_prices(active):
            on_kink = x[: program.items] == centre
            upwards[: program.items] += np.where(on_kink, price, 0.0)
            downwards[: program.items] += np.where(on_kink, price, 0.0)
            at_breakpoint[: program.items] |= on_kink
        return upwards, downwards, at_breakpoint

    def priced_terms(self) -> list[tuple[Term, float]]:
        """The Lagrangian's smooth terms in the weights, each with its multiplier."""
        curves = [(curve, self.point.multipliers[row]) for row, curve in self.program.curves]
        functions = [(self.program.objective, 1.0), *curves]
        return [(term, price) for function, price in functions for term in function.terms if price > 0]

    def itemwise_terms(self) -> list[tuple[Itemwise, float]]:
        return [(term, price) for term, price in self.priced_terms() if isinstance(term, Itemwise)]

    def breaches(self) -> Array:
        """How far each row and cone is broken, as the move of a weight that would mend it."""
        breaches = np.where(self.program.all_equal, abs(self.excess), self.excess)
        if self.program.curves:
            slopes = np.minimum(row_sizes(self.jacobian), 1.0)
            breaches = breaches / np.where(slopes > 0, slopes, 1.0)
        return breaches

    def slope_unit(self, free: Array) -> float:
        """The size of the slopes that are in play, so that an idle outlier has no say in it."""
        shares = np.where(free, abs(self.point.x), 0.0)
        unit = (shares @ self.slope_sizes) / (shares.sum() or 1.0)
        return float(unit) or 1.0

    def system(self, chosen: ActiveSet) -> System:
        free, active = np.flatnonzero(chosen.free), np.flatnonzero(chosen.active)
        jacobian = self.jacobian if len(active) == len(chosen.active) else self.jacobian[active]
        return System(
            hessian=self.hessian.among(free),
            jacobian=columns(jacobian, free),
            softness=np.zeros(len(active)),
            reference=self.slope_unit(chosen.free) / self.size,
        )


def _expand(
    function: Function, weights: Array, price: float, sizes: Array, hessians: list[tuple[Hessian, float]]
) -> Array:
    """The gradient of the curved part of ``function``. Adds its priced sizes and Hessians to those given."""
    gradient = np.zeros(len(weights))
    for term in function.terms:
        expansion = term.expand(weights)
        gradient += expansion.gradient
        sizes[: len(weights)] += price * expansion.size
        hessians.append((expansion.hessian, price))
    for kink in function.kinks:
        gradient += kink.scales * np.sign(weights - kink.centre)
        sizes[: len(weights)] += price * kink.scales
    return gradient


def _added(matrix: Matrix, rows: list[int], gradients: list[Array]) -> Matrix:
    if isinstance(matrix, np.ndarray):
        matrix = matrix.copy()
        for row, gradient in zip(rows, gradients, strict=True):
            matrix[row, : len(gradient)] += gradient
        return matrix
    import scipy.sparse as sp

    n = len(gradients[0])
    places = np.repeat(rows, n), np.tile(np.arange(n), len(rows))
    return matrix + sp.csr_array((np.concatenate(gradients), places), shape=matrix.shape)
