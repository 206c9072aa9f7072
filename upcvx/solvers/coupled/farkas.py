"""A proof that no weights meet a program's limits, from multipliers that grow without bound."""

from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.functions import Function
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.program import Point, Program

CLEARLY = 1e-7  # of the size of the limits' terms; a nearer miss might pass as rounding in an answer


def without_objective(program: Program) -> Program:
    return replace(program, costs=np.zeros(program.width), objective=Function(), curvature=None)


def refutes(program: Program, point: Point) -> bool:
    """Whether the priced excess is positive at all weights, as its tangent at ``point`` shows.

    The multipliers of inequalities must not be negative.
    """
    if program.total is None or program.width > program.items:
        return False
    conditions = Conditions.at(without_objective(program), point)
    move = _cheapest(program, program.total, conditions.slopes) - point.x
    least = point.multipliers @ conditions.excess + conditions.slopes @ move
    size = abs(point.multipliers) @ conditions.excess_sizes + conditions.slope_sizes @ abs(move)
    return bool(least > CLEARLY * size)


def _cheapest(program: Program, total: float, costs: Array) -> Array:
    """The weights within the bounds that have this total at the least cost."""
    order = np.argsort(costs)
    rooms = np.minimum(program.upper - program.lower, total)[order]
    left = total - program.lower.sum() - (np.cumsum(rooms) - rooms)
    weights = program.lower.copy()
    weights[order] += np.clip(left, 0.0, rooms)
    return weights
