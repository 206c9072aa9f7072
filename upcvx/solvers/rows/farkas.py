"""Proofs that no weights meet the rows (Farkas' lemma)."""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.solvers.rows.greedy import least_cost

ROUNDING = 1e-12  # of the size of a mix's limits: a smaller shortfall proves nothing
SAFETY = 1000  # times the rounding of a mix's entries, which covers the sums that follow


@dataclass(frozen=True, eq=False)
class Conflict:
    """Every point of the domain has ``multipliers @ (A @ a - limits) >= shortfall > 0``.

    The largest multiplier has size 1, and none is negative on an inequality. If all are 0, the
    bounds alone conflict, and ``shortfall`` is what they miss each other or the total by.
    """

    multipliers: Array  # (rows,)
    shortfall: float


def shortfall(form: Form, mix: Array, extra: Array | float = 0.0) -> Array:
    """The least of ``mix @ (A @ a - limits)`` over the domain, less rounding: a proof if above 0.

    ``extra @ a`` is added, for limits that are no rows of this form.
    """
    domain = form.domain
    costs = form.rows.costs(mix) + extra
    limit = (mix * form.rows.limits).sum(axis=0) + ROUNDING * abs(mix * form.rows.limits).sum(axis=0)
    if domain.has_total and not ((found := least_cost(costs, domain) - limit) > 0).any():
        return found
    noise = SAFETY * form.rows.operator.products(domain.lower, mix).cost_errors
    is_open = (domain.upper == np.inf) & (not domain.has_total)  # rounding must not open a way down for ever
    return least_cost(np.where(is_open & (abs(costs) <= noise), 0.0, costs - noise), domain) - limit


def refutes(form: Form, mix: Array) -> Array:
    """Whether ``mix``, which is >= 0 on the inequalities, proves that no weights meet the rows."""
    return shortfall(form, mix) > 0
