"""Certificates: what can be said about the error of a set of weights, whoever computed them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.means import log_of_power, power_of_log
from upcvx.base.results import Result
from upcvx.canonical.form import Form
from upcvx.canonical.objective import FLOOR
from upcvx.penalties.power.simplex import pick
from upcvx.solvers.analytic import stacks
from upcvx.solvers.analytic.bounds import bounded_weights
from upcvx.solvers.analytic.kkt import Marginals, Newton, anchor, unopposed


@dataclass(frozen=True, eq=False)
class Certificate(Result):
    """The evidence for a set of weights. For a batch, each number is an array with one per row.

    Attributes:
        level: What the verdict rests on: "enclosure", "kkt" or "gap".
        ok: Whether ``error`` is within ``tol``.
        error: The proved error of any weight (enclosure), its estimate by a Newton step (kkt), or
            the scaled duality gap (gap). It is never below ``violation``. On the orthant it is
            relative to the largest weight.
        error_bound: A proved bound on the error of any weight. Where nothing is proved it is the
            trivial one: 1 on the simplex, inf on the orthant.
        gap: A bound on the objective minus the optimum, in the user's units.
        violation: The largest breach of a constraint.
        tol: The tolerance that was asked for.
        relative_error: As ``error``, but each weight's error is divided by that weight, or by the
            mean weight if that is larger. It is inf where nothing is known of the weights.
        unique: Whether there is only one optimum; None if that is not known.
    """

    level: str
    ok: Any
    error: Any
    error_bound: Any
    gap: Any
    violation: Any
    tol: float
    relative_error: Any = np.inf
    unique: Any = None

    def __bool__(self) -> bool:
        return bool(np.all(self.ok))

    def row(self, index: int) -> "Certificate":
        """The certificate of one problem of a batch."""
        return Certificate(
            **{
                name: value.item(index) if isinstance(value, np.ndarray) else value
                for name, value in vars(self).items()
            }
        )

    def summary(self) -> str:
        """The level and the (worst) error, in words."""
        meaning = {"enclosure": "proved error", "kkt": "estimated error", "gap": "scaled duality gap"}
        return f"{meaning[self.level]} {np.max(self.error, initial=0.0):.1e} ({self.level})"


@dataclass(frozen=True, eq=False)
class GeneralEvidence:
    """What the conic route found out about the general parts at some weights."""

    prices: Array  # the costs that stand in for those parts
    gap: float  # how far the weights are from minimising penalties(a) - prices @ a within them
    violation: float


def level_of(form: Form) -> str:
    """The strongest kind of certificate that ``form`` allows."""
    if form.coupled is not None or form.is_linear:
        return "gap"
    return "kkt" if len(form.rows) else "enclosure"


def certify(
    form: Form, weights: Array, multipliers: Array, tol: float, general: GeneralEvidence | None = None
) -> Certificate:
    """Judge near-optimal ``weights``, given a guess at the multipliers of the rows."""
    level, violation, size = level_of(form), form.violation(weights), form.domain.size(weights)
    if level == "enclosure":
        bound, gap = _enclose(form, weights)
        error = bound / size
    elif level == "kkt":
        newton = Newton.at(form, weights, multipliers)
        bound, gap = _prove(form, weights, newton)
        error = _estimate(form, weights, newton) / size + EPS
    else:
        prices = np.zeros_like(weights) if general is None else general.prices
        gap = _duality_gap(form, weights, multipliers, prices)
        if general is not None:
            gap, violation = gap + general.gap, np.maximum(violation, general.violation)
        bound, error = np.inf + gap, gap / gap_unit(form, weights, prices)
    return conclude(form, weights, error, bound, gap * form.objective.gain, violation, tol)


def conclude(
    form: Form, weights: Array, error: Array, bound: Array, gap: Array, violation: Array, tol: float
) -> Certificate:
    """Assemble a certificate. A NaN anywhere means that nothing is known."""
    error = np.fmin(np.maximum(error, violation / form.domain.size(weights)), np.inf)
    trivial = (
        np.maximum(1.0, np.maximum(weights, 1 - weights).max(axis=0)) if form.domain.has_total else np.inf
    )
    bound = np.fmin(np.fmin(bound, trivial), np.inf)
    return Certificate(level_of(form), error <= tol, error, bound, np.fmin(gap, np.inf), violation, tol)


def gap_unit(form: Form, weights: Array, prices: Any = 0.0) -> Array:
    """The size of the terms in play at ``weights``, so that an idle outlier loosens nothing."""
    objective = form.objective
    costs = objective.gaps if form.domain.has_total else abs(objective.costs)
    stiffness = objective.strength * np.exp((objective.q - 1) * (np.log(weights) - objective.log_w))
    prices = prices - form.domain.has_total * (prices * weights).sum(axis=0)
    unit = np.where(weights > 0, weights * (costs + stiffness + abs(prices)), 0.0).sum(axis=0)
    if not form.is_linear:
        return unit
    runner_up = np.where(costs > 0, costs, np.inf).min(axis=0)
    unit = unit + np.where(runner_up < np.inf, runner_up, 0.0)
    return np.where(unit > 0, unit, 1.0)


def _enclose(form: Form, weights: Array) -> tuple[Array, Array]:
    """A proved error bound and gap under a prior and bounds.

    All weights rise with the multiplier of the sum. So the weights at any one multiplier miss the
    optimum on the same side, and together by exactly what their sum misses 1.
    """
    objective = form.objective
    pivot = objective.log_slopes(weights, form.domain.is_free(weights)).argmax(axis=0)
    pivot = anchor(form, objective, weights, pivot)
    if form.domain.has_total:
        bound, widest = _bound_from(form, weights, pivot)
        if (bound > 1e-12).any():  # for q > 2, an item at the edge of the support is the better pivot
            bound = np.fmin(bound, _bound_from(form, weights, widest)[0])
    else:
        exact = np.clip(objective.orthant_weights(), form.domain.lower, form.domain.upper)
        logs = abs(np.log(objective.costs)) + abs(np.log(objective.strength)) + 2
        digits = np.nan_to_num(
            logs / (1 - objective.q) + abs(objective.log_w) + abs(np.log(exact)), posinf=0.0
        )
        bound = (abs(weights - exact) + 4 * EPS * exact * (1 + digits)).max(axis=0)
    marginals = Marginals.at(form, objective, weights, pivot)
    pull = unopposed(form, weights, marginals.values, marginals.noise)
    return bound, _first_order_gap(form, weights, marginals.values, pull, bound)


def _bound_from(form: Form, weights: Array, pivot: Array) -> tuple[Array, Array]:
    weight = np.maximum(pick(weights, pivot), 1e-17)
    sides = form.objective.response(pivot, weight, widen=np.array([-1.0, 1.0])[:, None, None])
    low, high = np.minimum(np.maximum(sides, form.domain.lower), form.domain.upper)
    miss = np.maximum(1 - _careful_sum(low), _careful_sum(high) - 1)
    distance = np.maximum(weights - low, high - weights).max(axis=0)
    return distance + miss + (4 + np.log2(len(weights))) * EPS, (high - low).argmax(axis=0)


def _careful_sum(values: Array) -> Array:
    """NumPy sums pairwise, with an error of log(n) roundings, only along a contiguous axis."""
    return np.ascontiguousarray(values.T).sum(axis=1)


def _first_order_gap(form: Form, weights: Array, reduced: Array, pull: Array, bound: Array) -> Array:
    """By convexity the objective can fall by at most its slope times the distance to the optimum."""
    distance = np.where((reduced > pull / 2) & form.domain.has_total, np.minimum(weights, bound), bound)
    return (pull * distance).sum(axis=0)


def _estimate(form: Form, weights: Array, newton: Newton) -> Array:
    """The Newton step, or more where the step is blind: at bounds, wrong signs and tiny weights."""
    r, marginals = form.objective.q - 1, newton.marginals
    unmet = np.where(newton.active, abs(newton.excess + form.rows.matrix @ newton.step), 0.0)
    pull = np.copysign(unopposed(form, weights, newton.reduced, -newton.noise), -newton.reduced)
    log_levels = marginals.log_levels + log_of_power(pull / marginals.stiffness, r)
    if r > 0:  # from 0, where the stiffness has underflowed
        log_levels = np.where(weights > 0, log_levels, np.log(r * abs(pull) / form.objective.strength) / r)
    moves = abs(
        np.clip(np.exp(log_levels + form.objective.log_w), form.domain.lower, form.domain.upper) - weights
    )
    give = newton.tangent.slopes.sum(axis=0)
    if form.domain.has_total:  # an item gains no more than the others give way
        moves = np.where(give > 0, np.minimum(moves, abs(pull) * give), moves)
    steps = np.concatenate([abs(newton.step), unmet, np.where(pull == 0, 0.0, moves)])
    return steps.max(axis=0) + _blur(newton)


def _blur(newton: Newton) -> Array:
    """The error that rounding in the priced costs can hide, in the directions the rows leave open."""
    slopes, centred = newton.tangent.slopes, newton.centred * newton.movable[:, None]
    pinned = np.einsum("jnb,jnb->nb", centred, stacks.product(newton.inverse, centred))
    open_slopes = slopes * np.maximum(1 - newton.tangent.shares - slopes * pinned - 1e-9, 0.0)
    noise = np.where(slopes > 0, newton.noise, 0.0) / 8  # a typical error, not the worst one
    return np.sqrt((open_slopes * noise * noise).sum(axis=0) * open_slopes.max(axis=0))


def _prove(form: Form, weights: Array, newton: Newton) -> tuple[Array, Array]:
    """A proved error bound and gap under rows; the bound is inf if the active rows are degenerate.

    Independent active rows admit an exactly feasible point within ``reach`` of the weights. There,
    with h a lower bound on each term's curvature, ``sum(h * error**2) <= sum(pull**2 / h)``.
    """
    r, tangent, marginals = form.objective.q - 1, newton.tangent, newton.marginals
    sum_miss = abs(1 - weights.sum(axis=0)) + (2 + np.sqrt(len(weights))) * EPS
    row_miss = (abs(newton.excess) + newton.row_noise + sum_miss) * newton.active
    shifts = np.einsum("jkb,kb->jb", abs(newton.inverse), row_miss)
    reach = 2 * (
        tangent.shares * sum_miss + tangent.slopes * np.einsum("knb,kb->nb", abs(newton.centred), shifts)
    )
    room = np.minimum((weights - form.domain.lower) / (2 + abs(r)), form.domain.upper - weights)
    slack = -newton.excess - newton.row_noise - abs(form.rows.matrix) @ reach
    regular = np.where(newton.active, newton.movable & (newton.condition < 1e10), slack >= 0).all(axis=0)
    regular &= (reach <= room).all(axis=0) & (tangent.slopes.sum(axis=0) > 0)

    pull = unopposed(form, weights, newton.reduced, newton.noise)
    shifted = pull + np.where(reach > 0, 3 * reach / tangent.slopes, 0.0)
    top, floored = weights.max(axis=0), np.maximum(weights, FLOOR)
    if r > 1:
        secant = np.where(weights > 0, marginals.stiffness / (r * floored), 0.0)
    else:  # the chord to twice the top weight, which serves while the bound stays below that weight
        secant = marginals.stiffness * power_of_log(np.log(2 * top / floored), r) / (2 * top - weights)
    secant = np.where(form.domain.lower < form.domain.upper, secant / 3, np.inf)
    energy = np.where(shifted > 0, shifted * (shifted / secant), 0.0).sum(axis=0)
    bound = reach.max(axis=0) + np.sqrt(energy * np.where(secant > 0, 1 / secant, 0.0).sum(axis=0))
    bound = np.where(regular & (bound < top), bound, np.inf)
    priced_slack = (abs(newton.multipliers) * (abs(newton.excess) + newton.row_noise)).sum(axis=0)
    span = np.minimum(bound, 1.0 if form.domain.has_total else 2 * top)
    return bound, _first_order_gap(form, weights, newton.reduced, pull, span) + priced_slack


def _duality_gap(form: Form, weights: Array, multipliers: Array, prices: Array) -> Array:
    """The objective minus the Lagrangian bound, which the analytic weights give exactly."""
    tilted = form.tilted(multipliers, prices)
    ours, best = (
        tilted.terms(a, centred=form.domain.has_total) for a in (weights, bounded_weights(form, tilted))
    )
    slack = abs(multipliers * (form.rows.limits - form.rows.matrix @ weights)).sum(axis=0)
    return objective_excess(ours, best) + slack


def objective_excess(terms: Array, reference: Array) -> Array:
    """How far the sum of ``terms`` lies above that of ``reference``, rounded up."""
    differs = terms != reference
    excess = np.where(differs, terms - reference, 0.0).sum(axis=0)
    return np.maximum(excess, 0.0) + 16 * EPS * np.where(differs, abs(terms) + abs(reference), 0.0).sum(
        axis=0
    )
