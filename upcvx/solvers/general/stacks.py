"""Many small problems that differ only in their costs, solved side by side.

A small problem's time goes to the calls into NumPy, which a stack makes once for all.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Mixed
from upcvx.solvers.answer import Answer, Request
from upcvx.solvers.assembly import Assembly, assemble, is_regular
from upcvx.solvers.coupled import newton
from upcvx.solvers.coupled.program import Point
from upcvx.solvers.general.answers import stacked_answer
from upcvx.solvers.general.search import EAGER_STEPS, search

LEAST_PROBLEMS = 4  # fewer are quicker one by one
MAX_ORDER = 100  # items and rows; beyond it, cutting out a problem's held weights gains more than a stack
MAX_ENTRIES = 20_000  # of a term's matrix, since each problem weighs a copy of it
MAX_STEPS = 15  # a problem that needs more does better alone, where an interior-point method can help
COST_RANGE = 16.0  # the factor by which costs may differ in size and still share their natural units


def solve_stacks(form: Form, request: Request) -> Iterator[tuple[Array, Answer]]:
    """Some problems of a batch whose items are present in all or in none, with their answers.

    An answer is at the kkt level, and may not be ok.
    """
    if not form.domain.has_total or len(form.domain.lower) + len(form.rows) > MAX_ORDER:
        return
    movable = form.domain.lower < form.domain.upper
    costs = form.objective.costs
    gaps = np.where(movable, costs - costs.min(axis=0, where=movable, initial=np.inf), 0.0)
    for problems in _alike(form, gaps):
        first = form.take(problems[:1])
        if not is_regular(first):
            continue
        assembly = assemble(first)
        if not _can_stack(assembly):
            return
        leader = next(search(assembly.program, None, request.watch), None)
        if leader is None or leader.point is None:
            continue
        costless = replace(
            first, objective=replace(first.objective, costs=np.zeros_like(first.objective.costs))
        )
        assembly = assemble(costless, unit=assembly.unit)
        start = Point(
            x=np.tile(leader.point.x[:, None], len(problems)),
            multipliers=np.tile(leader.point.multipliers[:, None], len(problems)),
        )
        program = assembly.program.stacked(gaps[:, problems] / assembly.unit)
        is_found, iterate = newton.polish_stack(program, start, MAX_STEPS, request.watch, EAGER_STEPS)
        if iterate is not None:
            found = problems[is_found]
            yield found, stacked_answer(form.take(found), assembly, iterate, request.tol)


def _alike(form: Form, gaps: Array) -> list[Array]:
    """Groups of problems with one penalty, and costs of one size."""
    objective = form.objective
    # As in a single problem, the median of the costs that are not 0 keeps outliers out of the units.
    ordered = np.sort(gaps, axis=0)
    middles = (len(gaps) + np.count_nonzero(gaps == 0, axis=0) - 1) // 2
    sizes = np.take_along_axis(ordered, middles[None], axis=0)[0]
    classes = np.round(np.log(sizes / (np.median(sizes) or 1.0)) / np.log(COST_RANGE))
    keys = np.array(np.broadcast_arrays(classes, objective.strength, objective.penalty_scale))
    groups: dict[tuple[float, ...], list[int]] = {}
    for problem, key in enumerate(keys.T.tolist()):
        groups.setdefault(tuple(key), []).append(problem)
    return [np.array(group) for group in groups.values() if len(group) >= LEAST_PROBLEMS]


def _can_stack(assembly: Assembly) -> bool:
    """CVXPY has to evaluate what it compiled, for one problem at a time."""
    program = assembly.program
    entries = [math.prod(term.matrix.shape) for term in program.terms if isinstance(term, Mixed)]
    is_small = program.width + len(program.limits) <= MAX_ORDER and sum(entries) <= MAX_ENTRIES
    return is_small and assembly.compiled is None
