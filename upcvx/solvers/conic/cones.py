"""A program as Clarabel's own data. For a small problem, CVXPY's compiler would take ten times the solve."""

from itertools import groupby

import clarabel
import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.penalties.power import Power
from upcvx.solvers.conic.entries import Entries, compressed, joined
from upcvx.solvers.conic.scaled import Scaled
from upcvx.solvers.program.own import Centred
from upcvx.solvers.program.program import OBJECTIVE, Curve, Program

DEAREST = 1e6  # units; a larger cost keeps its weight at 0 just the same, and would drown the others


def supports(program: Program) -> bool:
    """Whether every curve is a power with no t, and only the objective has squares."""
    return all(form.owner == OBJECTIVE for form in program.forms) and all(
        curve.is_quadratic
        or (isinstance(curve.penalty, Power) and curve.penalty.q != 2 and curve.divisors is None)
        for curve in program.curves
    )


class ConeData:
    """Minimise ``y @ P @ y / 2 + costs @ y`` with ``offsets - entries @ y`` in the cones.

    The program's rows come first, in their own order, so that their duals are its multipliers.
    """

    def __init__(self, scaled: Scaled) -> None:
        self.width = len(scaled.kept)
        self.height = 0
        self.entries: list[Entries] = []
        self.offsets: list[Array] = []
        self.cones: list[object] = []
        self.curvature: list[Entries] = []
        self.costs = [Entries.row(np.arange(self.width), np.minimum(scaled.costs, DEAREST))]
        self._add_rows(scaled)
        self._add_bounds(scaled.lower, scaled.upper)
        for form in scaled.forms:
            square = Entries.of(form.matrix)
            first = form.at.start
            self.curvature.append(Entries(first + square.rows, first + square.columns, 2 * square.values))
            self.costs.append(Entries.row(np.arange(first, form.at.stop), -2 * (form.matrix @ form.centre)))
        for curve in scaled.curves:
            self._add_curve(curve)

    def _add(self, cones: list[object], offsets: Array, *entries: Entries) -> None:
        """``offsets + entries @ y`` lies in ``cones``."""
        self.cones += cones
        self.offsets.append(offsets)
        self.entries += [piece.placed(self.height).times(-1.0) for piece in entries]
        self.height += len(offsets)

    def _add_rows(self, scaled: Scaled) -> None:
        kinds = np.where(scaled.is_limit, -1, -2)
        for index, cone in enumerate(scaled.program.cones):
            kinds[cone.rows] = index
        plain = {-1: clarabel.NonnegativeConeT, -2: clarabel.ZeroConeT}
        cones = [
            plain[kind](len(list(run)))
            if kind < 0
            else clarabel.PSDTriangleConeT(scaled.program.cones[kind].order)
            for kind, run in groupby(kinds.tolist())
        ]
        self.signs = np.where(kinds < 0, 1.0, -1.0)  # of each row's multiplier, per unit of its dual
        self._add(cones, -self.signs * scaled.offsets, scaled.entries.times(-self.signs))

    def _add_bounds(self, lower: Array, upper: Array) -> None:
        for cone, chosen, bound, sign in (
            (clarabel.ZeroConeT, lower == upper, upper, -1.0),
            (clarabel.NonnegativeConeT, (lower != upper) & (lower > -np.inf), lower, 1.0),
            (clarabel.NonnegativeConeT, (lower != upper) & (upper < np.inf), upper, -1.0),
        ):
            if len(columns := chosen.nonzero()[0]):
                self._add([cone(len(columns))], -sign * bound[columns], Entries.diagonal(columns, sign))

    def _add_curve(self, curve: Curve) -> None:
        assert isinstance(curve.penalty, Power)
        q, at = curve.penalty.q, np.asarray(curve.at)
        if q == 2:
            self.curvature.append(Entries(at, at, curve.bend_scales))
            self.costs.append(Entries.row(at, curve.slope_scales * curve.offsets))
            return
        count = len(at)
        above = np.arange(self.width, self.width + count)
        self.width += count
        # Each level is measured against its own unit, which then takes the place of 1.
        units = np.abs(curve.gains) + np.abs(curve.offsets)
        cone, slots, sign = _power_cone(q)
        triples = np.zeros((count, 3))
        triples[:, slots.index("level")] = curve.offsets / units
        triples[:, slots.index("one")] = 1 / units if q == 1 else 1.0
        if q == 0:
            triples[:, 0] = -np.log(units)
        self._add(
            [cone] * count,
            triples.ravel(),
            Entries.diagonal(at, curve.gains / units).placed(slots.index("level"), stride=3),
            Entries.diagonal(above, sign).placed(slots.index("t"), stride=3),
        )
        factors = curve.scales * units**q / (q * (q - 1) or 1.0)
        if curve.owners is None:
            self.costs.append(Entries.row(above, factors))
        else:
            self.entries.append(Entries(curve.owners, above, factors))
        if isinstance(curve.penalty, Centred):
            self.costs.append(Entries.row(at, curve.penalty.tilt * curve.slope_scales))

    def arrays(self) -> tuple[sp.csc_array, Array, sp.csc_array, Array] | None:
        """P, the costs, the entries and the offsets; None if they overflow."""
        costs, curvature, entries = map(joined, (self.costs, self.curvature, self.entries))
        upper = curvature.rows <= curvature.columns
        curvature = Entries(curvature.rows[upper], curvature.columns[upper], curvature.values[upper])
        offsets = np.concatenate(self.offsets)
        if not np.isfinite(
            costs.values.sum() + curvature.values.sum() + entries.values.sum() + offsets.sum()
        ):
            return None
        return (
            compressed(curvature, (self.width, self.width)),
            np.bincount(costs.columns, costs.values, minlength=self.width),
            compressed(entries, (self.height, self.width)),
            offsets,
        )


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
