"""The linear programs of a single form, through SciPy's HiGHS."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.canonical.rows import Rows
from upcvx.penalties.separable import pairwise_sum
from upcvx.solvers.analytic.conditions import Marginals, free_sensitivities, priced
from upcvx.solvers.analytic.farkas import refutes
from upcvx.solvers.analytic.greedy import cheapest_weights
from upcvx.solvers.analytic.samples import miniature

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TOLERANCE = 1e-10  # the tightest that HiGHS accepts
DIRECT_UP_TO = 2000  # items, or ITEMS_PER_ROW for each row; HiGHS's time grows faster than their number
ITEMS_PER_ROW = 20
SAMPLE_SHARE = 8  # a sample has one item in this many
CORE_PER_ROOT = 4  # a sample misplaces about sqrt(items) items for each equation; the core has room to spare
CORE_GROWTH = 2


def vertex(form: Form, watch: Watch) -> tuple[Array, Array]:
    """Optimal weights and multipliers of a linear form; the weights are NaN if there are none.

    A large one is sifted. At a sample's multipliers most items lie far from the last cost, and are
    fixed at a bound. The program is solved on the core of the others, until its multipliers agree.
    """
    items = len(form.objective.costs)
    if items <= max(DIRECT_UP_TO, ITEMS_PER_ROW * len(form.rows)):
        return _solve(form, watch)
    multipliers = vertex(miniature(form, items // SAMPLE_SHARE), watch)[1]
    core = np.zeros(items, dtype=bool)
    size = int(CORE_PER_ROOT * math.sqrt(items * (len(form.rows) + 1)) / 2)
    weights, reduced = _greedy_answer(form, multipliers)
    count = 0
    while 2 * size < items:
        core[np.argpartition(abs(reduced[:, 0]), size)[:size]] = True
        core |= (form.domain.is_free(weights) | np.isinf(weights))[:, 0]
        small = on_the_core(form, np.flatnonzero(core), weights)
        found, found_multipliers = _solve(small, watch)
        size *= CORE_GROWTH
        if np.isnan(found).any():
            if refutes(form, least_breach(small, watch)[1]).all():
                return np.full_like(weights, np.nan), multipliers
            continue
        weights[core] = found
        multipliers = found_multipliers
        reduced = _greedy_answer(form, multipliers)[1]
        misplaced = ~core & np.where(weights > form.domain.lower, reduced > 0, reduced < 0)[:, 0]
        misplaced &= abs(reduced[:, 0]) > TOLERANCE * abs(multipliers).max()
        misplaced &= form.domain.lower[:, 0] < form.domain.upper[:, 0]
        count += 1
        watch.step("sifting", count, misplaced.mean())
        if not misplaced.any():
            return weights, multipliers
        if misplaced.sum() <= size:
            core |= misplaced
            size //= CORE_GROWTH
    return _solve(form, watch)


def least_breach(form: Form, watch: Watch) -> tuple[float, Array]:
    """The least that the worst row can be broken by, and the mix of the rows that proves it."""
    from scipy import sparse

    rows = form.rows
    sources = np.concatenate([np.arange(len(rows)), np.flatnonzero(rows.equal)])
    signs = np.where(np.arange(len(sources)) < len(rows), 1.0, -1.0)[:, None]
    one_sided = _as_sparse(rows)[sources].multiply(signs)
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
    solution, prices = minimise(is_breach.astype(float), elastic, domain, watch, in_total=~is_breach)
    mix = np.bincount(sources, (prices * signs)[:, 0], minlength=len(rows))
    return solution[-1].item(), mix[:, None]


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
    matrix = _as_sparse(rows)
    equations = matrix[rows.equal]
    targets = rows.limits[rows.equal, 0]
    if domain.total is not None:
        ones = np.ones(len(costs)) if in_total is None else in_total
        equations = sparse.vstack([equations, sparse.csr_array(ones[None])])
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
    costs = (form.objective.gaps if form.domain.has_total else form.objective.costs)[:, 0]
    costs = np.where(costs < np.inf, costs, 0.0)
    unit = np.median(abs(costs[costs != 0])) if costs.any() else 1.0
    weights, multipliers = minimise(costs / unit, form.rows, form.domain, watch)
    return weights, multipliers * unit


def _greedy_answer(form: Form, multipliers: Array) -> tuple[Array, Array]:
    """The cheapest weights at these multipliers, and each item's cost above the last one."""
    problem = priced(form, multipliers)
    weights = cheapest_weights(problem)
    return weights, Marginals.at(form, problem, weights, free_sensitivities(form, weights)).values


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


def _as_sparse(rows: Rows) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array(rows.matrix[..., 0] if rows.matrix.ndim == 3 else rows.matrix)
