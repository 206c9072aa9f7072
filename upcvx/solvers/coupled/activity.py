"""From an interior-point answer to a guess at what is active."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.hessian import row_sizes
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.program import Point, Program

SNAP_RADIUS = 1e-2  # of a typical weight; further from a bound, a slope is the solver's inaccuracy


def with_smooth_cones(program: Program, point: Point, duals: Array) -> tuple[Program, Point] | None:
    """Each cone as one inequality with a multiplier, or as equations if it sits at its apex.

    None if a cone has no such form.
    """
    cones = program.cones
    if cones is None:
        return program, point
    if not cones.is_smooth.all():
        return None
    entries = cones.entries(point.x)
    gradient = cones.shape(entries)[1]
    multipliers = np.maximum(-cones.summed(gradient * duals) / cones.summed(gradient**2), 0.0)
    depth = -cones.shape(duals)[0]
    at_apex = cones.is_round & (entries[cones.starts] < depth * program.typical)
    if not at_apex.any():
        return program, Point(point.x, np.append(point.multipliers, multipliers))
    apexes = cones.subset(at_apex)
    program = program.with_rows(-apexes.matrix, apexes.offset, equal=True)
    program = replace(program, cones=None if at_apex.all() else cones.subset(~at_apex), apexes=apexes)
    multipliers = np.concatenate([point.multipliers, duals[at_apex[cones.owners]], multipliers[~at_apex]])
    return program, Point(point.x, multipliers)


def with_priced_cones(program: Program, point: Point, duals: Array) -> tuple[Program, Point]:
    """The relaxation in which one row, the cones' supporting plane at their ``duals``, replaces them."""
    cones = program.cones
    if cones is None:
        return program, point
    size = abs(duals).max() or 1.0
    plane = -(duals / size) @ cones.matrix
    program = program.with_rows(plane[None], np.array([duals @ cones.offset / size]), equal=False)
    return replace(program, cones=None), Point(point.x, np.append(point.multipliers, size))


def guess_active(program: Program, point: Point) -> Point:
    """An interior point, with whatever has a multiplier above its slack put exactly on its boundary."""
    x = np.minimum(np.maximum(point.x, program.lower), program.upper)
    conditions = Conditions.at(program, Point(x, point.multipliers))
    active = program.all_equal | (_importance(conditions) * program.typical > -conditions.excess)
    n = program.items
    weights, slopes = x[:n], conditions.slopes[:n]
    lower, upper = program.lower[:n], program.upper[:n]
    snapped = x.copy()
    # Kinks come last, since a weight at a kink near its bound has a slope towards that bound.
    targets = [(lower, 0.0, 1.0), (upper, 0.0, -1.0)]
    targets += [(centre, price, 0.0) for centre, price in conditions.kink_prices(active)]
    for target, price, side in targets:
        near = (abs(weights - target) < SNAP_RADIUS * program.typical) & (lower <= target) & (target <= upper)
        if not near.any():
            continue
        there = slopes + _own_slope_change(conditions, np.where(near, target, weights))
        margins = side * there if side else price - abs(there - np.sign(weights - target) * price)
        snapped[:n] = np.where(near & (abs(weights - target) < margins * program.typical), target, snapped[:n])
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
    if conditions.program.floor is None:
        return 0.0
    now = conditions.point.x[: len(weights)]
    return sum(price * (term.gradient(weights) - term.gradient(now)) for term, price in conditions.itemwise_terms())
