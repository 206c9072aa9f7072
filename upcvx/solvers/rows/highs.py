"""A linear program through HiGHS. Its status decides nothing: each caller checks what comes back."""

import math
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.rows import Rows

TOLERANCE = 1e-10  # the tightest that HiGHS accepts
LEAST_ENTRY = 1e-12  # and the least entry of a row that it can be told to keep
OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "threads": 1,  # the simplex method uses no more
    "presolve": "off",  # it takes longer than it saves, and leaves no proof of a conflict
    "primal_feasibility_tolerance": TOLERANCE,
    "dual_feasibility_tolerance": TOLERANCE,
    "small_matrix_value": LEAST_ENTRY,
}


def minimise(costs: Array, rows: Rows, domain: Domain, watch: Watch) -> tuple[Array, Array]:
    """The minimiser of ``costs @ a`` and the rows' multipliers, as columns.

    If there is none: NaN, and a mix of the rows that may prove a conflict.
    """
    import highspy

    # HiGHS's tolerances are absolute, so the mean weight becomes about 1. Powers of two round nothing.
    mass = domain.total or _typical_limit(rows, domain)
    unit = 2.0 ** math.frexp(mass / len(costs))[1]
    sources, items, entries = rows.nonzeros()
    factors = _row_factors(sources, entries, rows.limits[:, 0] / mass)
    most = factors * rows.limits[:, 0] / unit
    least = np.where(rows.equal, most, -np.inf)
    starts = np.searchsorted(sources, np.arange(len(rows)))

    highs: Any = highspy.Highs()  # its stubs are incomplete
    for name, value in OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.addCols(len(costs), costs, domain.lower[:, 0] / unit, domain.upper[:, 0] / unit, 0, [], [], [])
    highs.addRows(len(rows), least, most, len(entries), starts, items, factors[sources] * entries)
    if domain.total is not None:
        highs.addRow(mass / unit, mass / unit, len(costs), np.arange(len(costs)), np.ones(len(costs)))
    _run(highs, watch)

    status = highs.getModelStatus()
    weights = np.full((len(costs), 1), np.nan)
    prices = np.zeros(len(rows))
    if status == highspy.HighsModelStatus.kOptimal:
        solution = highs.getSolution()
        weights = domain.clip(unit * np.array(solution.col_value)[:, None])
        prices = np.array(solution.row_dual)
    elif status == highspy.HighsModelStatus.kInfeasible and highs.getDualRayExist()[1]:
        prices = highs.getDualRay()[2]
    multipliers = -factors * prices[: len(rows)]
    return weights, np.where(rows.equal, multipliers, np.maximum(multipliers, 0.0))[:, None]


def _run(highs: Any, watch: Watch) -> None:
    """In another thread, so that this one notices Ctrl-C. An exception must not pass through HiGHS."""
    abandoned = Event()
    highs.cbSimplexInterrupt.subscribe(
        lambda step: step.interrupt(abandoned.is_set() or watch.remaining <= 0)
    )
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(highs.run).result()
        finally:
            abandoned.set()
    watch.check()


def _row_factors(sources: Array, entries: Array, limits: Array) -> Array:
    """Powers of two that bring each row's usual entry, or else its limit, to about 1."""
    counts = np.bincount(sources, minlength=len(limits))
    usual = np.exp2(np.bincount(sources, np.log2(abs(entries)), len(limits)) / np.maximum(counts, 1))
    return np.exp2(-np.round(np.log2(np.clip(np.maximum(usual, abs(limits)), LEAST_ENTRY, 1.0))))


def _typical_limit(rows: Rows, domain: Domain) -> float:
    sizes = abs(np.concatenate([rows.limits, domain.lower, domain.upper]))
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.quantile(sizes, 0.25, method="lower")) if len(sizes) else 1.0
