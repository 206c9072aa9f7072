"""The linear programs of a single form, through SciPy's HiGHS."""

import itertools
import math
from dataclasses import replace

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.canonical.operators import Dense
from upcvx.canonical.rows import Rows
from upcvx.penalties.separable import Separable, pairwise_sum
from upcvx.solvers.rows.farkas import refutes
from upcvx.solvers.rows.greedy import cheapest_weights
from upcvx.solvers.rows.residuals import priced
from upcvx.solvers.rows.samples import miniature

TOLERANCE = 1e-10  # the tightest that HiGHS accepts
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
                form.domain, weights, reduced, TOLERANCE * abs(multipliers).max()
            )
            if not misplaced.any():
                return weights, multipliers
            watch.step("sifting", count, misplaced.mean())
            candidates = misplaced if misplaced.sum() <= size else ~core
        size = int(size * CORE_GROWTH)
    return _solve(form, watch)


def least_breach(form: Form, watch: Watch) -> Array:
    """The mix of the rows that proves how far the worst of them must be broken, if at all."""
    from scipy import sparse

    rows = form.rows
    sources = np.concatenate([np.arange(len(rows)), np.flatnonzero(rows.equal)])
    signs = np.where(np.arange(len(sources)) < len(rows), 1.0, -1.0)[:, None]
    one_sided = sparse.csr_array(rows.as_array() if rows.matrix.ndim == 3 else rows.matrix)[sources].multiply(
        signs
    )
    items = len(form.domain.lower)
    elastic = Rows(
        matrix=sparse.hstack([one_sided, -np.ones_like(signs)], format="csr"),
        equal=np.zeros(len(sources), dtype=bool),
        limits=rows.limits[sources] * signs,
    )
    domain = replace(
        form.domain,
        lower=np.vstack([form.domain.lower, [0.0]]),
        upper=np.vstack([form.domain.upper, [np.inf]]),
    )
    is_breach = np.arange(items + 1) == items
    prices = minimise(is_breach.astype(float), elastic, domain, watch, in_total=~is_breach)[1]
    mix = np.bincount(sources, (prices * signs)[:, 0], minlength=len(rows))
    return mix[:, None]


def minimise(
    costs: Array, rows: Rows, domain: Domain, watch: Watch, in_total: Array | None = None
) -> tuple[Array, Array]:
    """The minimiser of ``costs @ a`` and the rows' multipliers, as columns; NaN and 0 if there is none.

    ``in_total`` marks the variables that the total counts, by default all.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    # HiGHS's tolerances are absolute, so the mean weight becomes about 1. Powers of two round nothing.
    unit = 2.0 ** math.frexp((domain.total or _typical_limit(rows, domain)) / len(costs))[1]
    matrix = rows.as_array() if isinstance(rows.operator, Dense) else rows.matrix
    stack = np.vstack if isinstance(matrix, np.ndarray) else sparse.vstack
    equations = matrix[rows.equal]
    targets = rows.limits[rows.equal, 0]
    if domain.total is not None:
        ones = np.ones(len(costs)) if in_total is None else in_total
        equations = stack([equations, ones[None]])
        targets = np.append(targets, domain.total)
    options = {"primal_feasibility_tolerance": TOLERANCE, "dual_feasibility_tolerance": TOLERANCE}
    found = linprog(
        costs,
        A_ub=matrix[~rows.equal],
        b_ub=rows.limits[~rows.equal, 0] / unit,
        A_eq=equations,
        b_eq=targets / unit,
        bounds=np.hstack([domain.lower, domain.upper]) / unit,
        options=options | {"time_limit": max(watch.remaining, 0.0), "presolve": False},
    )
    watch.check()
    multipliers = np.zeros_like(rows.limits)
    if not found.success:
        return np.full((len(costs), 1), np.nan), multipliers
    multipliers[~rows.equal, 0] = np.maximum(-found.ineqlin.marginals, 0.0)
    multipliers[rows.equal, 0] = -found.eqlin.marginals[: rows.equal.sum()]
    return domain.clip(found.x[:, None] * unit), multipliers


def _solve(form: Form, watch: Watch) -> tuple[Array, Array]:
    costs = (form.objective.centred_costs if form.domain.has_total else form.objective.costs)[:, 0]
    costs = np.where(costs < np.inf, costs, 0.0)
    unit = np.median(abs(costs[costs != 0])) if costs.any() else 1.0
    weights, multipliers = minimise(costs / unit, form.rows, form.domain, watch)
    if np.isnan(weights).any():
        return weights, least_breach(form, watch)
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


def _typical_limit(rows: Rows, domain: Domain) -> float:
    sizes = abs(np.concatenate([rows.limits, domain.lower, domain.upper]))
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.quantile(sizes, 0.25, method="lower")) if len(sizes) else 1.0
