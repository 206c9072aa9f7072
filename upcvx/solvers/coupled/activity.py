"""From an interior-point answer to a guess at what is active."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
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
    active = program.all_equal | (point.multipliers * program.typical > -conditions.excess)
    slopes = conditions.slopes * program.typical
    radius = SNAP_RADIUS * program.typical
    snapped = x.copy()
    n = program.items
    on_kink = np.zeros(len(x), dtype=bool)
    for centre, price in conditions.kink_prices(active):
        others = slopes[:n] - np.sign(x[:n] - centre) * price * program.typical
        margins = price * program.typical - abs(others)
        inside = (program.lower[:n] <= centre) & (centre <= program.upper[:n])
        near = inside & (abs(x[:n] - centre) < np.minimum(margins, radius))
        snapped[:n] = np.where(near, centre, snapped[:n])
        on_kink[:n] |= near
    for bound, margins in ((program.lower, slopes), (program.upper, -slopes)):
        near = ~on_kink & (abs(x - bound) < np.minimum(margins, radius))
        if near.any():
            snapped = np.where(near & _is_finite_at(conditions, np.where(near, bound, x)), bound, snapped)
    return Point(snapped, np.where(active, point.multipliers, 0.0))


def _is_finite_at(conditions: Conditions, x: Array) -> Array:
    """Whether each variable's own curvature exists at ``x``."""
    finite = np.ones(len(x), dtype=bool)
    n = conditions.program.items
    if conditions.program.floor is not None:
        for term, _ in conditions.separable_terms():
            finite[:n] &= np.isfinite(term.diagonal(x[:n]))
    return finite
