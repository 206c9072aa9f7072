"""Where Newton's method starts: at a solver's point, nearby, at equal weights, or at an interior point."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.solvers.answer import Answer
from upcvx.solvers.newton.balls import on_the_ball
from upcvx.solvers.newton.faces import polish_on_faces
from upcvx.solvers.newton.interior import InteriorPoint
from upcvx.solvers.newton.points import completed
from upcvx.solvers.newton.polish import Polished, polish
from upcvx.solvers.program.program import LEAST_SHARE, Point, Program

POLISH_STEPS = 10  # two or three are usual; each correction of the active set takes as many again
SEARCH_STEPS = 16  # a search that has not ended by then is slower than the interior-point method
EAGER_STEPS = 10  # trusting unsettled multipliers saves steps at first, but can go round in circles


def polished(program: Program, point: Point, watch: Watch) -> Polished | None:
    """A few steps from a solver's point."""
    if program.cones:
        return polish_on_faces(program, point, POLISH_STEPS, watch)
    return polish(program, point, POLISH_STEPS, watch)


def _search(program: Program, point: Point, watch: Watch) -> Iterator[Polished]:
    found = polish(program, point, SEARCH_STEPS, watch, EAGER_STEPS)
    if found.has_ended.any():
        yield found


def from_nearby(program: Program, start: Answer | Array, watch: Watch) -> Iterator[Polished]:
    """From the answer to a problem of the same build, or from some weights."""
    x, multipliers = program.start.copy(), None
    x[: program.items] = np.ravel(start.weights if isinstance(start, Answer) else start)
    if isinstance(start, Answer) and (last := start.optimum) is not None and last.point.values.ndim == 1:
        mixed = program.rows.mixed
        if (last.program.width, last.program.rows.mixed) == (program.width, mixed):
            x = last.point.values[: program.width]
            multipliers = np.append(last.point.multipliers[:mixed], np.zeros(len(program.rows.picks)))
    if multipliers is not None or program.width == program.items:
        yield from _search(program, completed(program, x, multipliers), watch)


def from_the_ball(program: Program, watch: Watch) -> Iterator[Polished]:
    if (point := on_the_ball(program, watch)) is not None:
        yield polish(program, point, POLISH_STEPS, watch, is_close=True)


def from_the_centre(program: Program, watch: Watch) -> Iterator[Polished]:
    """Newton's method needs curvature, and has no guess at auxiliary variables or many kinks and poles."""
    table = program.rows
    has_kinks = program.sides(program.movable)[1:, : table.mixed].any()
    has_kinks |= program.floor is not None and (program.floor[program.width :] > -np.inf).any()
    has_curvature = any(form.owner < 0 for form in program.forms) or any(
        c.owners is None for c in program.curves
    )
    if program.width == program.items and has_curvature and not has_kinks and not program.cones:
        yield from _search(program, completed(program, program.start), watch)


def from_the_interior(program: Program, watch: Watch) -> Iterator[Polished]:
    """If no point of one run will do, a single problem gets a second, in the units of the last point."""
    method = InteriorPoint(program, watch)
    for point in method.guesses():
        yield polish(program, point, POLISH_STEPS, watch)
    values = method.state.conditions.point.values
    if values.ndim == 1 and np.isfinite(values).all() and not method.has_run_off:
        spans = program.spans_at(values)
        spans[: program.items] = np.maximum(
            values[: program.items], LEAST_SHARE * values[: program.items].mean()
        )
        for point in InteriorPoint(
            replace(program, start=values[: program.width], spans=spans), watch
        ).guesses():
            yield polish(program, point, POLISH_STEPS, watch)


AFRESH = (from_the_ball, from_the_centre, from_the_interior)
