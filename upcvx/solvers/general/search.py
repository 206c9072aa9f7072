"""Where Newton's method starts: at a solver's point, at the last optimum, or afresh."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.functions import Itemwise
from upcvx.solvers.answer import Answer, Optimum
from upcvx.solvers.coupled import activity, balls, interior, newton
from upcvx.solvers.coupled.newton import Iterate
from upcvx.solvers.coupled.program import Point, Program, Raw

POLISH_STEPS = 25  # two or three are usual; each correction of the active set takes as many again
SEARCH_STEPS = 40  # a search that has not ended by then is usually going round in a circle
EAGER_STEPS = 2  # trusting unsettled multipliers saves steps at first, but can go round in circles

Start = tuple[Program, Point]


def polish(program: Program, raw: Raw, watch: Watch) -> Iterate | None:
    """A few Newton steps from a solver's own point."""
    assert raw.point is not None
    smooth = activity.with_smooth_cones(program, raw.point, raw.duals)
    if smooth is None:
        return None
    return newton.polish(smooth[0], activity.guess_active(*smooth), POLISH_STEPS, watch)


def search(program: Program, start: Answer | Array | None, watch: Watch) -> Iterator[Iterate | Raw]:
    """Optima found with no conic solver: by Newton's method alone, or else after an interior-point run.

    If no point of that run can be polished, the last one is given as it is.
    """
    first = None
    if isinstance(start, Answer):
        first = None if start.optimum is None else _resumed(program, start.optimum)
        start = start.weights
    first = first or _afresh(program, start, watch)
    if first is not None and (iterate := newton.polish(*first, SEARCH_STEPS, watch, EAGER_STEPS)):
        yield iterate
    if program.cones is not None:
        return
    raw = None
    for point in interior.points(program, watch):
        raw = Raw("optimal", point=point)
        if iterate := polish(program, raw, watch):
            yield iterate
            return
    if raw is not None:
        yield raw


def _resumed(program: Program, last: Optimum) -> Start | None:
    """The last optimum, if its program had the same variables and constraints."""
    if last.program.rows.shape != program.rows.shape:
        return None
    if (cones := program.cones) is not None:
        if last.cones is cones:
            program = replace(program, cones=None, surfaces=last.program.surfaces)
        elif last.cones is not None and last.cones.cones == cones.cones and not last.is_on_a_face:
            program = replace(program, cones=None, surfaces=(cones,))
        else:
            return None
    if not np.array_equal(program.all_equal, last.program.all_equal):
        return None
    return program, Point(program.clipped(last.point.x), last.point.multipliers)


def _afresh(program: Program, weights: Array | None, watch: Watch) -> Start | None:
    if any(isinstance(term, Itemwise) for _, curve in program.curves for term in curve.terms):
        point = balls.start(program, watch)  # from a ball's centre, where it has no slope, Newton is lost
        return None if point is None else (program, point)
    if program.width > program.items or program.cones is not None or not program.objective.terms:
        return None  # Newton's method has no guess at auxiliary variables, and no step without curvature
    x = np.full(program.items, program.typical) if weights is None else np.ravel(weights)
    return program, Point(program.clipped(x), np.zeros(len(program.limits)))
