"""The optimality conditions of a program at a point, with the rounding noise of each."""

from dataclasses import dataclass, field

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.canonical.functions import Function, Itemwise, Mixed, Term
from upcvx.canonical.hessian import Hessian, Matrix, Numbers, combined, dot, row_sizes, stacked, times
from upcvx.solvers.coupled.program import Point, Program
from upcvx.solvers.coupled.system import ActiveSet, System

LEAST_SIZE = 1e-6  # of the natural unit: a condition whose terms all vanish still has a scale


@dataclass(eq=False, slots=True)
class Sides:
    """How fast the Lagrangian rises as each variable moves. Past a bound, that is infinitely fast."""

    upwards: Array
    downwards: Array
    least: Array  # of the two
    held: Array  # a mask of the variables at a bound or a kink


@dataclass(eq=False, slots=True)
class Conditions:
    program: Program
    point: Point
    slopes: Array  # of the Lagrangian; at a kink, the mean of its two slopes
    slope_sizes: Array  # of the numbers summed for each slope
    hessian: Hessian
    excess: Array  # of each row and cone over its limit
    excess_sizes: Array
    jacobian: Matrix
    # The certificate asks for these again and again.
    _units: dict[bytes, Numbers] = field(default_factory=dict, init=False)
    _sides: dict[bytes, Sides] = field(default_factory=dict, init=False)

    @classmethod
    def at(cls, program: Program, point: Point) -> "Conditions":
        x, multipliers = point.x, point.multipliers
        n, width = program.items, program.width
        slopes = program.costs.copy()
        sizes = abs(slopes) + LEAST_SIZE
        hessians: list[tuple[Hessian, Numbers]] = []
        _expand(program.objective, x[:n], 1.0, slopes[:n], sizes[:n], hessians)
        if program.curvature is not None:
            covered = program.curvature.matrix.shape[0]
            expansion = program.curvature.expand(x[:covered])
            slopes[:covered] += expansion.gradient
            sizes[:covered] += expansion.size
            hessians.append((expansion.hessian, 1.0))

        jacobian = program.rows
        excess = times(jacobian, x) - program.limits
        excess_sizes = abs(program.limits) + LEAST_SIZE * program.typical
        if program.curves:
            values = np.zeros(excess.shape)
            gradients = np.zeros((len(program.curves), *x[:n].shape))
            for (row, curve), gradient in zip(program.curves, gradients, strict=True):
                _expand(curve, x[:n], multipliers[row], gradient, sizes[:n], hessians)
                values[row] = curve.curved_value(x[:n])
            excess += values
            excess_sizes = excess_sizes + abs(values)
            jacobian = _added(jacobian, [row for row, _ in program.curves], gradients)
        magnitudes = abs(jacobian) if program.curves else program.row_magnitudes
        extents = abs(x)
        if width > n:  # an auxiliary variable is known no better than the weights behind it
            extents[n:] += program.typical
        excess_sizes = excess_sizes + times(magnitudes, extents)
        for surface, prices in program.priced_surfaces(multipliers):
            boundary = surface.boundary(x, prices)
            excess = np.append(excess, boundary.excess)
            excess_sizes = np.append(excess_sizes, boundary.size + program.typical)
            jacobian = stacked([jacobian, boundary.jacobian], width)
            magnitudes = abs(jacobian)
            sizes += boundary.slope_sizes
            hessians.append((boundary.hessian, 1.0))
        slopes += combined(multipliers, jacobian)
        sizes += combined(abs(multipliers), magnitudes)
        return cls(
            program=program,
            point=point,
            slopes=slopes,
            slope_sizes=sizes,
            hessian=Hessian.sum(hessians, x.shape),
            excess=excess,
            excess_sizes=excess_sizes,
            jacobian=jacobian,
        )

    @property
    def is_defined(self) -> Array:
        """Whether the point lies inside the domain of every term."""
        return np.isfinite(np.concatenate([self.slope_sizes, self.slopes, self.excess]).sum(axis=0))

    @property
    def size(self) -> Numbers:
        return self.program.size(self.point.x)

    @property
    def roundoff(self) -> float:
        """The relative error that a sum over the variables has at worst in practice."""
        return (4 + self.program.width**0.5) * EPS

    @property
    def worst_roundoff(self) -> float:
        """A bound on that error, from the longest chain of sums and a few roundings in each term."""
        factor_rows = sum(matrix.shape[0] for matrix, _ in self.factors())
        return (16 + self.program.width + len(self.excess) + factor_rows) * EPS / 2

    @property
    def slope_noise(self) -> Array:
        return self.roundoff * self.slope_sizes

    @property
    def excess_noise(self) -> Array:
        return self.roundoff * self.excess_sizes

    def kink_prices(self, active: Array) -> list[tuple[Array, Numbers]]:
        """The centre of each kink, and half the jump of the Lagrangian's slope there.

        The centre is NaN, which no weight meets, in a problem where the kink's row is idle.
        """
        prices: list[tuple[Array, Numbers]] = []
        for row, kink in self.program.kinks:
            if row is None:
                prices.append((kink.centre, kink.scales))
            elif active[row].any():
                centre = np.where(active[row], kink.centre, np.nan)
                prices.append((centre, kink.scales * self.point.multipliers[row]))
        return prices

    def sides(self, active: Array) -> Sides:
        """With the kinks of the objective, and of the ``active`` rows."""
        key = active.tobytes() if self.program.curves else b""
        if key in self._sides:
            return self._sides[key]
        program, x = self.program, self.point.x
        n = program.items
        at_upper = x >= program.upper
        at_lower = x <= program.lower
        upwards = np.where(at_upper, np.inf, self.slopes)
        downwards = np.where(at_lower, np.inf, -self.slopes)
        held = at_upper | at_lower
        for centre, price in self.kink_prices(active):
            on_kink = x[:n] == centre
            jumps = np.where(on_kink, price, 0.0)
            upwards[:n] += jumps
            downwards[:n] += jumps
            held[:n] |= on_kink
        sides = self._sides[key] = Sides(upwards, downwards, np.minimum(upwards, downwards), held)
        return sides

    def active_set(self) -> ActiveSet:
        """As the point shows it: a variable at a breakpoint is held, and a priced row is an equation."""
        active = self.program.all_equal | (self.point.multipliers > 0)
        return ActiveSet(free=~self.sides(active).held, active=active)

    def priced_terms(self) -> list[tuple[Term, Numbers]]:
        """The Lagrangian's smooth terms in the weights, each with its multiplier."""
        terms: list[tuple[Term, Numbers]] = [(term, 1.0) for term in self.program.objective.terms]
        for row, curve in self.program.curves:
            price = self.point.multipliers[row]
            if (price > 0).any():
                terms += [(term, price) for term in curve.terms]
        return terms

    def itemwise_terms(self) -> list[tuple[Itemwise, Numbers]]:
        return [(term, price) for term, price in self.priced_terms() if isinstance(term, Itemwise)]

    def factors(self) -> list[tuple[Matrix, Numbers]]:
        """Those of the Hessian, and those that it holds multiplied out."""
        mixed = [(term, price) for term, price in self.priced_terms() if isinstance(term, Mixed)]
        fixed = [(term.matrix, price * term.scales) for term, price in mixed if term.fixed_hessian]
        return [*self.hessian.factors, *fixed]

    def breaches(self) -> Array:
        """How far each row and cone is broken, as the move of a weight that would mend it."""
        breaches = np.where(self.program.all_equal, abs(self.excess), self.excess)
        if self.program.curves:
            slopes = np.minimum(row_sizes(self.jacobian), 1.0)
            breaches = breaches / np.where(slopes > 0, slopes, 1.0)
        return breaches

    def slope_unit(self, free: Array) -> Numbers:
        """The size of the slopes that are in play, so that an idle outlier has no say in it."""
        key = free.tobytes()
        if key not in self._units:
            shares = free * abs(self.point.x)
            unit = dot(shares, self.slope_sizes) / shares.sum(axis=0)
            self._units[key] = np.where(unit > 0, unit, 1.0)[()]
        return self._units[key]

    def reference(self, free: Array) -> Numbers:
        """A curvature of the size that matters."""
        return self.slope_unit(free) / self.size

    def system(self, chosen: ActiveSet) -> System:
        return System(self.hessian, self.jacobian, chosen, self.reference(chosen.free))


def _expand(
    function: Function,
    weights: Array,
    price: Numbers,
    gradient: Array,
    sizes: Array,
    hessians: list[tuple[Hessian, Numbers]],
) -> None:
    """Add the curved part of ``function`` to ``gradient``; and, at its price, to the sizes and Hessians."""
    for term in function.terms:
        expansion = term.expand(weights)
        gradient += expansion.gradient
        sizes += price * expansion.size
        hessians.append((expansion.hessian, price))
    for kink in function.kinks:
        gradient += kink.scales * np.sign(weights - kink.centre)
        sizes += price * kink.scales


def _added(matrix: Matrix, rows: list[int], gradients: Array) -> Matrix:
    if isinstance(matrix, np.ndarray):
        whole = np.empty(matrix.shape[:2] + gradients.shape[2:])
        whole[:] = matrix
        for row, gradient in zip(rows, gradients, strict=True):
            whole[row, : len(gradient)] += gradient
        return whole
    import scipy.sparse as sp

    n = len(gradients[0])
    places = np.repeat(rows, n), np.tile(np.arange(n), len(rows))
    return matrix + sp.csr_array((gradients.ravel(), places), shape=matrix.shape)
