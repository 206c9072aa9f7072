"""The evidence for weights of a linear form: a gap, and whether the optimum is unique.

It is derived in docs/numerics-rows.md, under "Linear problems".
"""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.arrays import pick
from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.penalties.separable import ROUNDOFF, only, pairwise_error
from upcvx.solvers.rows import batched
from upcvx.solvers.rows.active import ActiveRows
from upcvx.solvers.rows.energy import ALLOWANCE, restoring_energy
from upcvx.solvers.rows.greedy import cheapest_weights
from upcvx.solvers.rows.residuals import Residuals, priced, row_error
from upcvx.solvers.rows.samples import sample_of
from upcvx.solvers.rows.vertex import on_the_core, vertex

TIE = 1000  # times its rounding: a smaller reduced cost may be 0 at the exact multipliers
SAME_POINT = 1e-10  # of the size of the weights: HiGHS tells no nearer points apart
FEW_TIES = 500  # items, among which another optimum is sought first
NUDGE = 1e-2  # of the least reduced cost or price: a tilt of this size turns none of their signs
STILL_TIED = 1e-6  # of that tilt


@dataclass(frozen=True, eq=False)
class LinearEvidence:
    gap: Array  # a bound on the objective minus the optimum
    error: Array  # the backward error of the rows, or of the costs of the share of the mass that is misplaced
    bound: Array  # on the distance of any weight from any optimum
    unique: Array  # of True, False or None


def linear_evidence(ours: Residuals, watch: Watch) -> LinearEvidence:
    form = ours.form
    weights = ours.weights
    best = weights
    at_best = ours
    noise, tied = _ties(ours)
    if not (_is_in_place(ours) | tied).all():
        best = cheapest_weights(priced(form, ours.multipliers))
        at_best = Residuals.at(form, best, ours.multipliers)
        noise, tied = _ties(at_best)

    moved = np.flatnonzero((weights != best).any(axis=1))
    distance = abs(weights[moved] - best[moved])
    distance = np.where(tied[moved] & np.isinf(distance), weights[moved], distance)
    slack = np.maximum(abs(ours.excess) - ours.excess_noise, 0.0)
    amounts = np.vstack([only(distance, ~tied[moved]), only(slack, ours.binding)])
    rates = only(abs(np.vstack([at_best.reduced[moved], ours.multipliers])), amounts != 0)
    mass = form.domain.mass(weights)
    cost_errors = np.fmin(EPS * rates[: len(moved)] / noise[moved], 1.0)
    misplaced = (cost_errors * amounts[: len(moved)]).sum(axis=0) / mass

    gap = (rates * amounts).sum(axis=0) * (1 + (len(amounts) + 4) * ROUNDOFF)
    rounding = 2 * mass * (_largest(tied, at_best.reduced) + _largest(tied, noise))
    rounding += only(noise[moved] * distance, distance > 0).sum(axis=0)
    rounding += 2 * (abs(ours.multipliers) * ours.excess_noise).sum(axis=0)
    rounding += abs(at_best.total_price) * (abs(ours.surplus) + ours.surplus_noise)

    if len(form.rows):
        bound, unique = _under_rows(ours, tied, best, watch)
    else:
        bound, unique = _under_bounds(form.domain, best, tied)
        bound += distance.max(axis=0, initial=0.0) * (1 + 2 * ROUNDOFF)
    misses = np.where(ours.binding, slack, ours.excess - ours.excess_noise)
    error = np.maximum(misplaced, row_error(form, weights, misses))
    return LinearEvidence(gap=gap + ALLOWANCE * rounding, error=error, bound=bound, unique=unique)


def _ties(residuals: Residuals) -> tuple[Array, Array]:
    """The noise of each reduced cost, the pivot's included, and the items that may cost as much as it."""
    domain = residuals.form.domain
    noise = residuals.noise + _largest(residuals.reduced == 0, residuals.noise)
    return noise, (abs(residuals.reduced) <= TIE * noise) & (domain.lower < domain.upper)


def _is_in_place(residuals: Residuals) -> Array:
    """Whether each weight is at the bound that its reduced cost favours."""
    domain = residuals.form.domain
    at_floor = (residuals.weights == domain.lower) & (residuals.reduced >= 0)
    return (
        at_floor
        | ((residuals.weights == domain.upper) & (residuals.reduced <= 0))
        | (domain.lower == domain.upper)
    )


def _largest(among: Array, values: Array) -> Array:
    """The largest size of the ``values`` ``among`` a few items, or 0."""
    items = np.flatnonzero(among.any(axis=1))
    return np.where(among[items], abs(values[items]), 0.0).max(axis=0, initial=0.0)


def _under_bounds(domain: Domain, best: Array, tied: Array) -> tuple[Array, Array]:
    """How far ``best`` can be from an optimum, and whether that is only by rounding."""
    items = np.flatnonzero(tied.any(axis=1))
    tied = tied[items]
    can_fall = np.where(tied, best[items] - domain.lower[items], 0.0)
    can_rise = np.where(tied, domain.upper[items] - best[items], 0.0)
    if domain.total is None:
        play = np.maximum(can_fall, can_rise).max(axis=0, initial=0.0)
        return play, (play == 0).astype(object)
    rounding = abs(domain.surplus(best)) + pairwise_error(len(best)) * domain.total
    play = np.where(tied.sum(axis=0) > 1, np.minimum(can_fall.sum(axis=0), can_rise.sum(axis=0)), 0.0)
    return ALLOWANCE * (play + rounding), (play <= 4 * rounding).astype(object)


def _under_rows(residuals: Residuals, tied: Array, best: Array, watch: Watch) -> tuple[Array, Array]:
    form = residuals.form
    bound = _vertex_bound(residuals, tied, best)
    unique = np.full(len(bound), None)
    unique[bound < np.inf] = True
    size = form.domain.size(residuals.weights)
    is_optimal = (np.where(tied, 0.0, abs(residuals.weights - best)) <= SAME_POINT * size).all(axis=0)
    for problem in np.flatnonzero(is_optimal & ~(bound < np.inf)):
        one = np.array([problem])
        single = Residuals.at(form.take(one), residuals.weights[:, one], residuals.multipliers[:, one])
        bound[problem], unique[problem] = _explore_the_face(single, tied[:, one], watch)
    return bound, unique


def _vertex_bound(residuals: Residuals, tied: Array, best: Array) -> Array:
    """The distance to the one optimum, if the binding rows fix the ``tied`` items and all others are held."""
    form = residuals.form
    weights = residuals.weights
    system = ActiveRows.of(form, tied.astype(float), residuals.binding)
    restoring = restoring_energy(replace(residuals, sensitivities=system.scales), system)
    is_fixed = system.independent.sum(axis=0) == tied.sum(axis=0)

    # The exact multipliers leave the tied items no reduced cost, and must leave every other sign alone.
    residual = np.sqrt((np.where(tied, abs(residuals.reduced) + residuals.noise, 0.0) ** 2).sum(axis=0))
    drift = ALLOWANCE * np.sqrt(2 * batched.diagonal(system.inverse)) * residual
    shifts = system.rows.magnitudes().costs(drift[1:])
    shifts += drift[0] + pick(shifts, system.pivot)
    is_high = weights - form.domain.lower > form.domain.upper - weights
    margins = np.where(is_high, -residuals.reduced, residuals.reduced) - residuals.noise
    is_held = (weights == best) & (margins > shifts)
    stays_held = (tied | is_held | (form.domain.lower == form.domain.upper)).all(axis=0)
    is_signed = system.active[1:] & ~system.rows.equal[:, None]
    stays_priced = (~is_signed | (residuals.multipliers[system.used] > drift[1:])).all(axis=0)

    # At a degenerate vertex the limits and bounds that hold besides may be off by their own rounding.
    off_bounds = only(np.minimum(weights - form.domain.lower, form.domain.upper - weights), ~tied).max(axis=0)
    off_limits = residuals.violation + abs(residuals.surplus) + residuals.surplus_noise
    bound = ALLOWANCE * (np.sqrt(restoring) + off_bounds + off_limits)
    is_near = bound <= SAME_POINT * form.domain.size(weights)
    return np.where(is_fixed & stays_held & stays_priced & is_near, bound, np.inf)


def _explore_the_face(residuals: Residuals, tied: Array, watch: Watch) -> tuple[float, bool | None]:
    """Settle a single problem whose multipliers leave it open whether other weights are as good."""
    form = residuals.form
    domain = form.domain
    weights = residuals.weights
    near = SAME_POINT * np.asarray(domain.size(weights)).item()
    tight = residuals.binding | (residuals.excess > -near)
    free = (weights > domain.lower + near) & (weights < domain.upper - near)

    # Move as far as possible off the bounds and the rows that hold at no price. That ends at a vertex.
    unpriced = (tight & ~residuals.binding).astype(float)
    away = np.where(free, 0.0, np.where(weights > domain.lower + near, 1.0, -1.0)) + form.rows.costs(unpriced)
    ceiling = np.minimum(domain.upper, weights + domain.mass(weights))
    face = Form(
        objective=replace(form.objective, costs=away),
        domain=replace(
            domain, lower=np.where(tied, domain.lower, weights), upper=np.where(tied, ceiling, weights)
        ),
        rows=replace(form.rows, equal=residuals.binding[:, 0]),
    )
    items = np.flatnonzero(tied)
    few = np.union1d(items[sample_of(len(items), min(len(items), FEW_TIES))], np.flatnonzero(tied & free))
    for core in [items] if len(few) == len(items) else [few, items]:
        part = on_the_core(face, core, weights)
        farthest, prices = vertex(part, watch)
        other = weights.copy()
        other[core] = farthest
        if not abs(other - weights).max() <= near:  # the witness: as good as ours, if it does lie on the face
            is_on_the_face = row_error(face, other) <= SAME_POINT and domain.violation(other) <= near
            return np.inf, False if is_on_the_face else None

    # That program's multipliers tilt ours so that all these do have a price.
    direction = form.rows.costs(prices + unpriced) - Residuals.at(face, weights, prices).total_price
    margins = np.concatenate([abs(residuals.reduced[~tied]), abs(residuals.multipliers[:, 0])])
    least = margins.min(where=margins > TIE * residuals.noise[tied].max(initial=0.0), initial=np.inf)
    nudge = NUDGE * np.nan_to_num(least, posinf=1.0) / max(abs(direction).max(), abs(prices).max(), 1.0)
    tilt = nudge * direction
    nudged = Residuals.at(form, weights, residuals.multipliers + nudge * (prices + unpriced))
    strict = replace(
        nudged, reduced=residuals.reduced + tilt, noise=residuals.noise + nudged.noise + EPS * abs(tilt)
    )
    bound = _vertex_bound(strict, tied & (abs(strict.reduced) <= STILL_TIED * nudge), weights).item()
    return bound, True if bound < np.inf else None
