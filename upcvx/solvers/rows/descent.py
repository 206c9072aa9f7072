"""The last resort for a single problem under rows: an active-set Newton method on the weights.

It is slow, since it meets one bound a step, but needs no multipliers and so loses no digits to them.
"""

from dataclasses import dataclass, replace

import numpy as np

from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.power import Power
from upcvx.penalties.separable import Levels
from upcvx.solvers.rows import curved
from upcvx.solvers.rows.ascent import STALLED
from upcvx.solvers.rows.tableau import Equations, Tableau

MAX_WORK = 1e10  # entries of the tableau updated in all steps, which is some ten seconds
STEP_WORK = 30  # times the entries of the tableau: what a step costs besides its pivots
STEPS = 300  # and STEPS_PER_VARIABLE more for each weight and row
STEPS_PER_VARIABLE = 6
STIFFENING = 8.0  # the most that a curvature may grow over a step, for Newton's model to hold
RELEASED_AT = 0.1  # of the mean weight: stands in for a weight of 0, where the curvature may vanish
GENTLE = 0.01  # of the spread of the costs: a stiffness at which the dual ascent has no trouble
SETTLED = 1e-14  # of the size of the weights: a shorter step is rounding
NOISY = 1e-10  # and so is one this short that the next does not halve
ROUNDINGS = 16 * EPS  # of the terms of a reduced cost, for the errors of the tableau and of the sum


@dataclass(frozen=True, eq=False)
class Descent:
    weights: Array
    multipliers: Array
    errors: Array  # an estimate for each weight: the last step, and what rounding can hide


def descend(form: Form, watch: Watch) -> Descent | None:
    """None if the problem is too large for this method, has no weights, or does not settle."""
    items = len(form.objective.costs)
    width = items + len(form.rows) + 1
    work = (len(form.rows) + 1) * width * (min(len(form.rows), items) + STEP_WORK)
    if work * STEPS > MAX_WORK or (weights := _feasible_start(form, watch)) is None:
        return None
    equations = Equations.of(form)
    size = np.asarray(form.domain.size(weights)).item()
    slacks = equations.targets - equations.matrix[:, :items] @ weights[:, 0]
    point = np.minimum(np.append(weights, np.where(slacks > STALLED * size, slacks, 0.0)), equations.upper)
    free = (point > equations.lower) & (point < equations.upper)
    last_length = np.inf
    last_release = np.full_like(point, np.inf)
    random = np.random.default_rng(0)
    for count in range(1, min(STEPS + STEPS_PER_VARIABLE * width, int(MAX_WORK / work))):
        sensitivities = np.where(free, _sensitivities(form, point), 0.0)
        priorities = np.where(equations.lower < equations.upper, sensitivities, -1.0)
        tableau = Tableau.of(equations, priorities)
        reduced, noise = _reduced_costs(form, tableau, point)
        step = tableau.newton_step(reduced, sensitivities, equations.targets - equations.matrix @ point)
        length = abs(step[:items]).max() / size
        watch.step("active set", count, length)
        if not length < np.inf:
            return None
        if length > SETTLED and not last_length / 2 < length < NOISY:
            point, blocked = _advance(form, equations, point, np.where(abs(step) > EPS * size, step, 0.0))
            free &= ~blocked
            last_length = np.inf if blocked.any() else length
            continue
        rising = (point < equations.upper) & (reduced < -noise)
        falling = (point > equations.lower) & (reduced > noise)
        released = ~free & (rising | falling)
        if not released.any():
            hidden = abs(tableau.newton_step(noise, sensitivities, 0 * equations.targets))
            return Descent(
                weights=point[:items, None],
                multipliers=reduced[items : items + len(form.rows), None],
                errors=(abs(step) + hidden)[:items, None],
            )
        if (
            abs(point - last_release).max() <= NOISY * size
        ):  # at a degenerate vertex, any fixed rule may cycle
            released = np.arange(len(point)) == random.choice(np.flatnonzero(released))
        free |= released
        last_release = point
        last_length = np.inf
    return None


def _feasible_start(form: Form, watch: Watch) -> Array | None:
    """The optimum under a gentle penalty, which keeps off 0 if ours must."""
    objective = form.objective
    mean = (form.domain.total or 1.0) / len(objective.costs)
    if objective.penalty.slope(np.zeros(1)).item() > -np.inf:
        even = np.full_like(objective.costs, mean)
        spread = np.ptp(objective.costs[objective.costs < np.inf])
        strength = max(float(np.median(1 / objective.sensitivities(even))), GENTLE * spread / mean)
        gentle = Objective(costs=objective.costs, strength=strength, penalty=Power(2.0))
    else:
        costs = np.where(objective.costs < np.inf, 1 / mean, np.inf)
        gentle = Objective(costs=costs, strength=1.0, penalty=Power(0.0))
    problem = replace(form, objective=gentle)
    weights = curved.solve(problem, np.zeros_like(form.rows.limits), watch).point.weights
    return weights if (form.violation(weights) <= STALLED * form.domain.mass(weights)).all() else None


def _sensitivities(form: Form, point: Array) -> Array:
    """Of the weights, and inf for the slacks."""
    items = len(form.objective.costs)
    weights = point[:items, None]
    weights = np.where(weights > 0, weights, RELEASED_AT * weights.mean())
    return np.append(form.objective.sensitivities(weights), np.full(len(point) - items, np.inf))


def _reduced_costs(form: Form, tableau: Tableau, point: Array) -> tuple[Array, Array]:
    """Each variable's reduced cost and its rounding. The costs go apart, so that their ties stay exact."""
    objective = form.objective
    items = len(objective.costs)
    slopes, slope_noise = objective.penalty.marginals(
        Levels(point[:items, None], objective.log_prior), objective.strength
    )
    movable = form.domain.lower < form.domain.upper
    costs = objective.centred_costs if form.domain.has_total else objective.costs
    columns = np.where(movable, np.hstack([costs, slopes, slope_noise]), 0.0)
    costs, slopes, slope_noise = np.pad(columns, ((0, len(point) - items), (0, 0))).T
    reduced_costs = tableau.reduce(costs)
    noise = tableau.reduce_sizes(slope_noise + ROUNDINGS * abs(slopes))
    noise += np.where(reduced_costs == 0, 0.0, ROUNDINGS * tableau.reduce_sizes(abs(costs)))
    noise[tableau.basis] = 0.0
    return reduced_costs + tableau.reduce(slopes), noise


def _advance(form: Form, equations: Equations, point: Array, step: Array) -> tuple[Array, Array]:
    """The point as far along ``step`` as the bounds and the curvature allow, and the variables stopped."""
    ends = np.where(step > 0, equations.upper, equations.lower)
    shares = np.where(step != 0, (ends - point) / step, np.inf)
    share = min(shares.min(), 1.0)
    items = len(form.objective.costs)
    stiffest = _sensitivities(form, point)[:items, None] / STIFFENING
    while True:
        blocked = shares <= share
        moved = np.where(blocked, ends, np.clip(point + share * step, equations.lower, equations.upper))
        too_stiff = (form.objective.sensitivities(moved[:items, None]) < stiffest)[:, 0] & (moved != point)[
            :items
        ]
        if not too_stiff.any():
            # Holding several at once would undo the pivots that a degenerate vertex takes.
            return moved, blocked & (abs(step) == abs(step).max(where=blocked, initial=0.0))
        share /= 2
