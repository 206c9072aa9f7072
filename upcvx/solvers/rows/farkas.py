"""Proofs that no weights meet the rows (Farkas' lemma)."""

from dataclasses import dataclass

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.solvers.rows.greedy import least_cost

ROUNDING = 1e-12  # of the sizes of a mix's terms: a smaller shortfall proves nothing


@dataclass(frozen=True, eq=False)
class Conflict:
    """Every point of the domain has ``multipliers @ (A @ a - limits) >= shortfall > 0``.

    The largest multiplier has size 1, and none is negative on an inequality. If all are 0, the
    bounds alone conflict, and ``shortfall`` is what they miss each other or the total by.
    """

    multipliers: Array  # (rows,)
    shortfall: float


def shortfall(form: Form, mix: Array, extra: Array | None = None) -> Array:
    """The least of ``mix @ (A @ a - limits)`` over the domain. Weights that meet the rows make it <= 0.

    ``extra @ a`` is added, for limits that are no rows of this form.
    """
    costs = form.rows.costs(mix)
    if not form.domain.has_total:  # rounding must not open a way down for ever
        costs[abs(costs) <= ROUNDING * abs(mix).max(axis=0, initial=0.0)] = 0.0
    if extra is not None:
        costs += extra
    return least_cost(costs, form.domain) - (mix * form.rows.limits).sum(axis=0)


def refutes(form: Form, mix: Array, by: float = ROUNDING) -> Array:
    """Whether ``mix``, which is >= 0 on the inequalities, proves that all weights miss a row ``by`` this."""
    sizes = abs(mix) * (form.domain.total or abs(form.rows.limits))
    return shortfall(form, mix) > by * sizes.sum(axis=0)
