"""Clarabel on a sequence of quadratic models, for exponents at which its power cones fail."""

from dataclasses import replace

import numpy as np

from upcvx.base.jobs import Watch
from upcvx.canonical.functions import Itemwise, Square
from upcvx.solvers.conic import direct
from upcvx.solvers.coupled.program import Program, Raw

MAX_MODELS = 60
SETTLED = 1e-7  # a move this small, relative to a typical weight, leaves the rest to the polish
LARGEST_FALL = 30.0  # near a steep end a model holds only so far, so a weight falls by at most this factor
SMALLEST_WEIGHT = 1e-9  # of a typical one; a model around less is too stiff for Clarabel


def solve(program: Program, watch: Watch) -> Raw:
    """The paradigm's penalty, which is the objective's first term, is replaced by its expansion."""
    own, *others = program.objective.terms
    assert isinstance(own, Itemwise)
    n = program.items
    lower, upper = program.lower[:n], program.upper[:n]
    weights = np.clip(program.typical, lower, upper)
    for count in range(MAX_MODELS):
        around = np.maximum(weights, SMALLEST_WEIGHT * program.typical)
        costs = program.costs.copy()
        costs[:n] += own.gradient(around)
        model = Itemwise(Square(), scales=own.diagonal(around), offsets=-around)
        objective = replace(program.objective, terms=(model, *others))
        # Where the curvature vanishes, as at 0 for q > 2, a looser answer does not show what is active.
        raw = direct.solve(replace(program, costs=costs, objective=objective), watch, direct.TIGHT)
        if raw.point is None:
            break
        move = abs(raw.point.x[:n] - weights).max() / program.typical
        watch.step("quadratic model", count, move)
        if not move > SETTLED:
            break
        weights = np.clip(np.maximum(raw.point.x[:n], weights / LARGEST_FALL), lower, upper)
    return raw
