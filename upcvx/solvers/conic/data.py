"""A program as Clarabel's own data. For a small problem, CVXPY's compiler would take ten times the solve."""

from dataclasses import dataclass
from itertools import groupby

import clarabel
import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import EPS, Array
from upcvx.canonical.functions import Itemwise, Mixed, Quadratic, Term, tilt_of
from upcvx.canonical.hessian import gram, nonzeros
from upcvx.penalties.power import Power
from upcvx.solvers.conic.entries import Entries, compressed, joined
from upcvx.solvers.coupled.cones import Cone
from upcvx.solvers.coupled.program import Program


def supports(program: Program) -> bool:
    """Whether every term is a power, whose cones this module knows."""
    return all(isinstance(t, Quadratic) or isinstance(t.penalty, Power) for t in program.objective.terms)


@dataclass(frozen=True)
class Effort:
    tolerance: float
    step_fraction: float  # of the way to the cones' boundary
    refines: bool = True  # whether it balances its data, and refines each linear solve


class Data:
    """Minimise ``y @ P @ y / 2 + costs @ y`` with ``offsets + entries @ y`` in the cones; y = x / typical."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.typical = program.typical
        self.width = program.width
        self.height = 0
        self.entries: list[Entries] = []
        self.offsets: list[Array] = []
        self.cones: list[object] = []
        self.curvature: list[Entries] = []
        self.costs = [Entries.row(np.arange(program.width), program.costs)]
        self._add_rows()
        self.cone_rows = self._add_cones()
        self._add_bounds()
        self._add_objective()

    def _add(self, cones: list[object], offsets: Array, *entries: Entries) -> None:
        self.cones += cones
        self.offsets.append(offsets)
        self.entries += [piece.placed(self.height) for piece in entries]
        self.height += len(offsets)

    def _new_variables(self, count: int) -> Array:
        self.width += count
        return np.arange(self.width - count, self.width)

    def _add_rows(self) -> None:
        """They come first, in their own order, so that their duals are the program's multipliers."""
        program = self.program
        cones: list[object] = [
            (clarabel.ZeroConeT if is_equal else clarabel.NonnegativeConeT)(len(list(run)))
            for is_equal, run in groupby(program.equal.tolist())
        ]
        self._add(cones, program.limits / self.typical, Entries.of(program.rows).times(-1.0))
        for row, curve in program.curves:
            for term in curve.terms:
                size = abs(program.limits[row]) / self.typical or 1.0
                self.entries.append(self._above(term, size).times(-1.0).placed(row))

    def _add_cones(self) -> slice:
        first = self.height
        if (cones := self.program.cones) is not None:
            self._add(list(map(_cone, cones.cones)), cones.offset / self.typical, Entries.of(cones.matrix))
        return slice(first, self.height)

    def _add_bounds(self) -> None:
        lower, upper = self.program.plain_bounds()
        for cone, chosen, bound, sign in (
            (clarabel.ZeroConeT, lower >= upper, upper, -1.0),
            (clarabel.NonnegativeConeT, lower < upper, lower, 1.0),
            (clarabel.NonnegativeConeT, (lower != upper) & (upper < np.inf), upper, -1.0),
        ):
            if len(items := chosen.nonzero()[0]):
                self._add(
                    [cone(len(items))], -sign * bound[items] / self.typical, Entries.diagonal(items, sign)
                )
        if len(items := np.flatnonzero(lower > upper)):
            self._add(
                [clarabel.NonnegativeConeT(len(items))],
                -lower[items] / self.typical,
                Entries.diagonal(items, 1.0),
            )

    def _add_objective(self) -> None:
        program = self.program
        for term in program.objective.terms + ((program.curvature,) if program.curvature else ()):
            if isinstance(term, Quadratic):
                self.curvature.append(Entries.of(term.matrix).times(2 * term.scale * self.typical))
            elif _exponent(term) != 2:
                self.costs.append(self._above(term, 1.0))
            else:
                self._add_squares(term)

    def _add_squares(self, term: Itemwise | Mixed) -> None:
        n = self.program.items
        if isinstance(term, Itemwise):
            self.curvature.append(Entries.diagonal(np.arange(n), term.diagonal(np.ones(n)) * self.typical))
            self.costs.append(Entries.row(np.arange(n), term.gradient(np.zeros(n))))
        elif 2 * nonzeros(term.matrix) >= n * n:  # its Gram matrix is no larger than it is
            scales = np.full(term.matrix.shape[0], term.scales)
            self.curvature.append(Entries.of(gram(term.matrix, scales * self.typical)))
            self.costs.append(Entries.row(np.arange(n), (scales * term.offsets) @ term.matrix))
        else:
            entries, offsets = self._roots(term)
            copies = self._new_variables(len(offsets))
            self._add([clarabel.ZeroConeT(len(copies))], offsets, entries, Entries.diagonal(copies, -1.0))
            self.curvature.append(Entries(copies, copies, np.full(len(copies), 2.0)))

    def _levels(self, term: Itemwise | Mixed) -> tuple[Entries, Array, Array]:
        """A term's levels as entries and offsets in y, and their scales; without those that count for 0."""
        n = self.program.items
        if isinstance(term, Mixed):
            count = term.matrix.shape[0]
            return (
                Entries.of(term.matrix).times(self.typical),
                np.full(count, term.offsets),
                np.full(count, term.scales),
            )
        scales = np.full(n, term.scales)
        items = np.flatnonzero(scales)
        gains = np.full(n, term.gains * self.typical)
        return Entries.diagonal(items, gains[items]), np.full(n, term.offsets)[items], scales[items]

    def _roots(self, term: Term) -> tuple[Entries, Array]:
        """Entries and offsets whose squares sum to the quadratic ``term`` over ``typical``."""
        if isinstance(term, Quadratic):
            values, vectors = np.linalg.eigh(dense(term.matrix))
            kept = values > EPS * len(values) * values[-1]
            root = (vectors[:, kept] * np.sqrt(values[kept] * term.scale * self.typical)).T
            return Entries.of(root), np.zeros(len(root))
        entries, offsets, scales = self._levels(term)
        factors = np.sqrt(scales / (2 * self.typical))
        return entries.times(factors), offsets * factors

    def _above(self, term: Term, size: float) -> Entries:
        """A row in new variables that lies above ``term / typical``."""
        if isinstance(term, Quadratic) or _exponent(term) == 2:
            # |u|^2 <= t as a second-order cone, which is well conditioned where t is near 1
            entries, offsets = self._roots(term)
            t = self._new_variables(1)
            self._add(
                [clarabel.SecondOrderConeT(2 + len(offsets))],
                np.concatenate([[0.5, -0.5], offsets / size**0.5]),
                Entries.diagonal(np.repeat(t, 2), 0.5),
                entries.times(size**-0.5).placed(2),
            )
            return Entries.row(t, np.full(1, size))
        q = _exponent(term)
        entries, offsets, scales = self._levels(term)
        count = len(offsets)
        t = self._new_variables(count)
        # Each level is measured against its value at equal weights, and that unit takes the place of 1.
        units = np.bincount(entries.rows, abs(entries.values), minlength=count) + abs(offsets)
        units[units == 0] = 1.0
        cone, slots, sign = _power_cone(q)
        triples = np.zeros((count, 3))
        triples[:, slots.index("level")] = offsets / units
        triples[:, slots.index("one")] = 1.0
        if q in (0, 1):  # the logarithm of the unit belongs inside
            triples[:, 2] *= 1 / units if q == 1 else 1.0
            triples[:, 0] = -np.log(units) if q == 0 else 0.0
        self._add(
            [cone] * count,
            triples.ravel(),
            entries.times(1 / units).placed(slots.index("level"), stride=3),
            Entries.diagonal(t, sign).placed(slots.index("t"), stride=3),
        )
        factors = scales * units**q / self.typical / (q * (q - 1) or 1.0)
        row = Entries.row(t, factors)
        tilt = tilt_of(term.penalty)
        if not tilt:
            return row
        linear = entries.times(tilt * scales / self.typical)
        return joined([row, Entries.row(linear.columns, linear.values)])

    def solver(self, effort: Effort) -> clarabel.DefaultSolver | None:
        costs = joined(self.costs)
        curvature = joined(self.curvature)
        upper = curvature.rows <= curvature.columns
        curvature = Entries(curvature.rows[upper], curvature.columns[upper], curvature.values[upper])
        entries = joined(self.entries).times(-1.0)
        offsets = np.concatenate(self.offsets)
        if not np.isfinite(
            costs.values.sum() + curvature.values.sum() + entries.values.sum() + offsets.sum()
        ):
            return None
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.presolve_enable = False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.tolerance
        settings.equilibrate_enable = settings.iterative_refinement_enable = effort.refines
        settings.max_step_fraction = effort.step_fraction
        return clarabel.DefaultSolver(
            compressed(curvature, (self.width, self.width)),
            np.bincount(costs.columns, costs.values, minlength=self.width),
            compressed(entries, (self.height, self.width)),
            offsets,
            self.cones,
            settings,
        )


def _exponent(term: Itemwise | Mixed) -> float:
    assert isinstance(term.penalty, Power)
    return term.penalty.q


def _power_cone(q: float) -> tuple[object, tuple[str, str, str], float]:
    """The cone that ties t to ``level**q`` from the convex side, the order of its entries, and t's sign."""
    if q == 1:
        return clarabel.ExponentialConeT(), ("t", "level", "one"), -1.0
    if q == 0:
        return clarabel.ExponentialConeT(), ("t", "one", "level"), -1.0
    if q > 1:
        return clarabel.PowerConeT(1 / q), ("t", "one", "level"), 1.0
    if q > 0:
        return clarabel.PowerConeT(q), ("level", "one", "t"), 1.0
    return clarabel.PowerConeT(1 / (1 - q)), ("t", "level", "one"), 1.0


def _cone(cone: Cone) -> object:
    if cone.kind == "second order":
        return clarabel.SecondOrderConeT(cone.size)
    if cone.kind == "exponential":
        return clarabel.ExponentialConeT()
    if cone.kind == "power" and cone.size == 3:
        return clarabel.PowerConeT(cone.exponents[0])
    if cone.kind == "power":
        return clarabel.GenPowerConeT(list(cone.exponents), 1)
    return clarabel.PSDTriangleConeT(cone.order)
