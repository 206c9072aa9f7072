"""The optimal vertex of a single linear form."""

import itertools
import math
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.penalties.separable import Separable, pairwise_sum
from upcvx.solvers.rows import highs
from upcvx.solvers.rows.farkas import refutes
from upcvx.solvers.rows.greedy import cheapest_weights
from upcvx.solvers.rows.residuals import priced
from upcvx.solvers.rows.samples import miniature

DIRECT_UP_TO = 2000  # items, or ITEMS_PER_ROW for each row; HiGHS's time grows faster than their number
ITEMS_PER_ROW = 20
SAMPLE_SHARE = 8  # a sample has one item in this many
CORE_PER_ROOT = 2  # a sample misplaces about sqrt(items) items for each equation; the core has room to spare
CORE_GROWTH = 1.5


def vertex(form: Form, watch: Watch) -> tuple[Array, Array]:
    """Optimal weights and multipliers of a linear form; if it has none, NaN and a mix of rows that says so.

    A large one is sifted. At a sample's multipliers most items lie far from the last cost, and are
    fixed at a bound. The program is solved on the core of the others, until its multipliers agree.
    """
    items = len(form.objective.costs)
    if items <= max(DIRECT_UP_TO, ITEMS_PER_ROW * len(form.rows)):
        return _solve(form, watch)
    no_weights = np.full((items, 1), np.nan)
    found, multipliers = vertex(miniature(form, items // SAMPLE_SHARE), watch)
    if np.isnan(found).any():
        if refutes(form, multipliers).all():
            return no_weights, multipliers
        multipliers = np.zeros_like(multipliers)
    problem = priced(form, multipliers)
    weights = cheapest_weights(problem)
    reduced = _reduced_costs(form, problem, weights)
    core = (form.domain.is_free(weights) | np.isinf(weights))[:, 0]
    candidates = ~core
    size = int(CORE_PER_ROOT * math.sqrt(items * (len(form.rows) + 1)))
    for count in itertools.count(1):
        core[_nearest(reduced, candidates, size)] = True
        if 2 * np.count_nonzero(core) > items:
            break
        small = on_the_core(form, np.flatnonzero(core), weights)
        found, multipliers = _solve(small, watch)
        if np.isnan(found).any():  # take in the items that would lessen the breach
            if refutes(form, multipliers).all():
                return no_weights, multipliers
            mix = replace(problem, costs=form.rows.costs(multipliers))
            candidates = ~core & (cheapest_weights(mix) != weights)[:, 0]
            candidates = candidates if candidates.any() else ~core
        else:
            weights[core] = found
            reduced = _reduced_costs(form, priced(form, multipliers), weights, core)
            misplaced = ~core & _is_misplaced(
                form.domain, weights, reduced, highs.TOLERANCE * abs(multipliers).max()
            )
            if not misplaced.any():
                return weights, multipliers
            watch.step("sifting", count, misplaced.mean())
            candidates = misplaced if misplaced.sum() <= size else ~core
        size = int(size * CORE_GROWTH)
    return _solve(form, watch)


def _solve(form: Form, watch: Watch) -> tuple[Array, Array]:
    costs = (form.objective.centred_costs if form.domain.has_total else form.objective.costs)[:, 0]
    costs = np.where(costs < np.inf, costs, 0.0)
    unit = np.median(abs(costs[costs != 0])) if costs.any() else 1.0
    weights, multipliers = highs.minimise(costs / unit, form.rows, form.domain, watch)
    return weights, multipliers * unit


def _reduced_costs(
    form: Form, problem: Separable, weights: Array, core: Array | slice = slice(None)
) -> Array:
    """Each item's priced cost, above that of the last item of the ``core`` that gets weight."""
    if problem.total is None:
        return problem.costs
    domain = form.domain.take_items(core, problem.total)
    part = replace(problem, costs=problem.costs[core], lower=domain.lower, upper=domain.upper)
    pivot = form.objective.penalty.pivot(part, weights[core], domain.is_free(weights[core]))
    return problem.costs - part.costs[pivot]


def _is_misplaced(domain: Domain, weights: Array, reduced: Array, tolerance: float) -> Array:
    too_high = (weights > domain.lower) & (reduced > tolerance)
    too_low = (weights < domain.upper) & (reduced < -tolerance)
    return (too_high | too_low)[:, 0]


def _nearest(reduced: Array, candidates: Array, count: int) -> Array:
    """The ``count`` candidates whose reduced costs are nearest to 0."""
    items = np.flatnonzero(candidates)
    return items if len(items) <= count else items[np.argpartition(abs(reduced[items, 0]), count)[:count]]


def on_the_core(form: Form, core: Array, weights: Array) -> Form:
    """``form`` with all other items fixed at ``weights``."""
    fixed = weights.copy()
    fixed[core] = 0.0
    total = None if form.domain.total is None else form.domain.total - pairwise_sum(fixed).item()
    return replace(
        form,
        objective=form.objective.take_items(core),
        domain=form.domain.take_items(core, total),
        rows=form.rows.take_items(core, form.rows.limits - form.rows.times(fixed)),
    )
