"""From an interior-point answer to a guess at what is active."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.hessian import row_sizes
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.faces import Apexes, LowRank
from upcvx.solvers.coupled.program import Point, Program, Surface

SNAP_RADIUS = 1e-2  # of a typical weight; further from a bound, a slope is the solver's inaccuracy
MAX_SLICE_ENTRIES = 10_000_000  # a face of a semidefinite cone keeps a dense matrix for each variable


def with_smooth_cones(program: Program, point: Point, duals: Array) -> tuple[Program, Point] | None:
    """Each cone as the smooth constraints that describe it near ``point``; None if those are too many."""
    cones = program.cones
    if cones is None:
        return program, point
    is_semidefinite = cones.kinds == "semidefinite"
    if 2 * cones.sizes[is_semidefinite].sum() * program.width > MAX_SLICE_ENTRIES:
        return None
    entries = cones.entries(point.x)
    depths = -cones.shape(duals).excess
    at_apex = (cones.kinds == "second order") & (entries[cones.starts] < depths * program.typical)
    is_smooth = ~at_apex & ~is_semidefinite
    found: list[tuple[Surface, Array]] = []
    if is_smooth.any():
        gradient = cones.shape(entries).gradient
        along_the_normal = -cones.summed(gradient * duals) / cones.summed(gradient**2)
        found.append((cones.subset(is_smooth), np.maximum(along_the_normal[is_smooth], 0.0)))
    if at_apex.any():
        found.append((Apexes(cones.subset(at_apex)), duals[at_apex[cones.owners]]))
    for index in np.flatnonzero(is_semidefinite):
        single = cones.subset(np.arange(len(cones)) == index)
        found.append(LowRank.at(single, point.x, duals[cones.owners == index], program.typical))
    surfaces, multipliers = zip(*found, strict=True)
    smooth = replace(program, cones=None, surfaces=surfaces)
    return smooth, Point(point.x, np.concatenate([point.multipliers, *multipliers]))


def with_priced_cones(program: Program, point: Point, duals: Array) -> tuple[Program, Point]:
    """The relaxation in which one row, the cones' supporting plane at their ``duals``, replaces them."""
    cones = program.cones
    if cones is None:
        return program, point
    size = abs(duals).max() or 1.0
    plane = -(duals / size) @ cones.matrix
    program = program.with_rows(plane[None], np.array([duals @ cones.offset / size]))
    return replace(program, cones=None), Point(point.x, np.append(point.multipliers, size))


def guess_active(program: Program, point: Point) -> Point:
    """An interior point, with whatever has a multiplier above its slack put exactly on its boundary."""
    x = program.clipped(point.x)
    conditions = Conditions.at(program, Point(x, point.multipliers))
    active = program.all_equal | (_importance(conditions) * program.typical > -conditions.excess)
    n = program.items
    weights, slopes = x[:n], conditions.slopes[:n]
    lower, upper = program.lower[:n], program.upper[:n]
    snapped = x.copy()
    # Kinks come last, since a weight at a kink near its bound has a slope towards that bound.
    targets: list[tuple[Array, Array | float, float]] = [(lower, 0.0, 1.0), (upper, 0.0, -1.0)]
    targets += [(centre, price, 0.0) for centre, price in conditions.kink_prices(active)]
    for target, price, side in targets:
        near = (abs(weights - target) < SNAP_RADIUS * program.typical) & (lower <= target) & (target <= upper)
        if not near.any():
            continue
        there = slopes + _own_slope_change(conditions, np.where(near, target, weights))
        margins = side * there if side else price - abs(there - np.sign(weights - target) * price)
        snapped[:n] = np.where(
            near & (abs(weights - target) < margins * program.typical), target, snapped[:n]
        )
    return Point(snapped, np.where(active, point.multipliers, 0.0))


def _importance(conditions: Conditions) -> Array:
    """Each multiplier, raised towards its share in the slopes that it touches.

    A faint part has faint multipliers, however firmly they hold its own auxiliary variables.
    """
    multipliers = conditions.point.multipliers
    if conditions.program.width == conditions.program.items:
        return multipliers
    shares = row_sizes(conditions.jacobian * (1 / conditions.slope_sizes))
    return multipliers * np.sqrt(np.maximum(shares, 1.0))


def _own_slope_change(conditions: Conditions, weights: Array) -> Array | float:
    """What moving to ``weights`` adds to each one's slope through its own terms, if any is steep."""
    if conditions.program.steep is None:
        return 0.0
    now = conditions.point.x[: len(weights)]
    return sum(
        price * (term.gradient(weights) - term.gradient(now)) for term, price in conditions.itemwise_terms()
    )
