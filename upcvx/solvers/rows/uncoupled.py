"""Forms with no coupled parts: their analytic answer, the certificate of any answer, and its derivative."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.canonical.objective import Objective
from upcvx.penalties.base import prior_of
from upcvx.solvers.answer import Answer
from upcvx.solvers.certificate import refuted, with_violation
from upcvx.solvers.rows import curved, descent, feasibility
from upcvx.solvers.rows.ascent import maximise, maximise_by_stages, maximise_with_care
from upcvx.solvers.rows.farkas import Conflict
from upcvx.solvers.rows.greedy import cheapest_weights
from upcvx.solvers.rows.proof import certify
from upcvx.solvers.rows.redundancy import without_idle_prices, without_implied
from upcvx.solvers.rows.residuals import Marginals, Residuals, binding_rows, free_sensitivities, priced
from upcvx.solvers.rows.samples import is_large, singles
from upcvx.solvers.rows.vertex import vertex

Method = Callable[[Form, float, Array, Watch], Answer]

TALL = 100  # inequalities; the ascent meets the kinks of fewer in about the time of a conic solve


def solve(form: Form, tol: float, start: Array | None = None, watch: Watch | None = None) -> Answer:
    """The quick answer to a batch, certified or not. ``start`` is a guess at the rows' multipliers.

    The problems of a batch are all linear, or none is. A single one that gets lost is soon given up.
    """
    return _by(_quickly, form, tol, start, watch)


def solve_by_stages(form: Form, tol: float, start: Array | None = None, watch: Watch | None = None) -> Answer:
    """A rescue for a penalty that is far weaker than the costs."""
    return _by(partial(_by_ascent, climb=maximise_by_stages), form, tol, None, watch)


def solve_by_descent(
    form: Form, tol: float, start: Array | None = None, watch: Watch | None = None
) -> Answer:
    """A rescue for a single problem under a steep penalty, such as q = 6 or q = -9."""
    return _by(_by_descent, form, tol, None, watch)


def has_rescues(form: Form) -> bool:
    return len(form.rows) > 0 and not form.is_linear


def is_tall(form: Form) -> bool:
    """Whether the inequalities so outnumber the items that an interior-point method is the quicker."""
    inequalities = int(np.count_nonzero(~form.rows.equal))
    return inequalities > max(len(form.objective.costs), TALL) and not form.is_linear


def judge(form: Form, weights: Array, multipliers: Array, tol: float, watch: Watch | None = None) -> Answer:
    """Near-optimal ``weights`` from anywhere, with their certificate."""
    form = confined(form)
    watch = watch or Watch()
    multipliers = without_idle_prices(form, weights, multipliers)
    essential, kept = without_implied(form)
    if essential is form:
        return _judged(form, weights, multipliers, tol, watch)
    own_multipliers = Residuals.at(essential, weights, multipliers[kept]).newton_step()[1]
    certificate = with_violation(certify(essential, weights, own_multipliers, tol, watch), form, weights)
    return Answer(weights=weights, multipliers=multipliers, certificate=certificate)


def minimise(form: Form, objective: Objective) -> Array:
    """The weights that minimise ``objective`` over the domain of ``form``; its rows are left out."""
    problem = objective.over(form.domain)
    return objective.penalty.minimise(problem) if np.any(objective.strength) else cheapest_weights(problem)


def marginal_costs(
    form: Form, weights: Array, multipliers: Array, extra: Array | float = 0.0
) -> tuple[Array, Array]:
    """The Lagrangian's derivative in each weight, and the objective's per unit rise of the total.

    The first is 0 for a free or absent item, above 0 at a binding floor and below 0 at a binding cap.
    ``extra`` are the costs that stand in for any coupled parts.
    """
    form = confined(form)
    problem = priced(form, multipliers, np.asarray(extra) if np.any(extra) else None)
    marginals = Marginals.at(form, problem, weights, free_sensitivities(form, weights))
    present = problem.costs < np.inf
    reduced = np.where(present & ~form.domain.is_free(weights), marginals.values, 0.0)
    if not form.is_linear and form.objective.penalty.slope(np.zeros(1)).item() == -np.inf:
        reduced[present & (form.domain.upper == 0)] = -np.inf
    return reduced, marginals.total_price


def weight_change(form: Form, weights: Array, multipliers: Array, cost_change: Array) -> Array:
    """``(da/dc) @ cost_change`` at the optimum, for each problem. The derivative is symmetric.

    Weights at a bound stay there, and so do equalities and rows with a price. The weights of a linear
    problem do not move.
    """
    if form.is_linear:
        return np.zeros_like(weights)
    essential, kept = without_implied(confined(form))
    return binding_rows(essential, weights, multipliers[kept]).respond(cost_change)[0] + 0.0  # no -0.0


def bounds_conflict(form: Form) -> Array:
    """For each problem, whether its bounds alone leave no weights."""
    return feasibility.bounds_conflict(confined(form))


def conflict(form: Form, watch: Watch | None = None) -> Conflict | None:
    """A proof that the domain and the rows of a single problem contradict each other, if they do."""
    return feasibility.conflict(confined(form), watch or Watch())


def is_infeasible(form: Form) -> bool:
    return conflict(form) is not None


def escaping_items(form: Form, watch: Watch | None = None) -> Array:
    """The items of a single orthant problem that lower the objective for ever as they grow."""
    return feasibility.escaping_items(confined(form), watch or Watch())


def confined(form: Form) -> Form:
    """``form`` with its bounds narrowed to the levels at which its penalty is defined."""
    objective = form.objective
    low, high = objective.penalty.interval
    if (low <= 0 and high == np.inf) or form.is_linear:
        return form
    prior = prior_of(objective.log_prior)
    lower = np.where(objective.costs < np.inf, np.maximum(form.domain.lower, low * prior), 0.0)
    upper = np.minimum(form.domain.upper, high * prior)
    return replace(form, domain=replace(form.domain, lower=lower, upper=upper))


def _by(method: Method, form: Form, tol: float, start: Array | None, watch: Watch | None) -> Answer:
    """``method``'s answer without the rows that the others imply, which are then only checked."""
    form = confined(form)
    essential, kept = without_implied(form)
    multipliers = np.zeros_like(form.rows.limits)
    if essential is form:
        return method(form, tol, multipliers if start is None else start, watch or Watch())
    answer = method(essential, tol, multipliers[kept], watch or Watch())
    multipliers[kept] = answer.multipliers
    certificate = with_violation(answer.certificate, form, answer.weights)
    return Answer(weights=answer.weights, multipliers=multipliers, certificate=certificate)


def _quickly(form: Form, tol: float, start: Array, watch: Watch) -> Answer:
    has_rows = len(form.rows) > 0
    if is_large(form) and (has_rows or form.domain.has_total) and not form.is_linear:
        answer = _from_a_sample(form, tol, watch)
        if answer is not None:
            return answer
    if not has_rows:
        return _judged(form, minimise(form, form.objective), start, tol, watch)
    if form.is_linear:
        return _at_vertices(form, tol, watch)
    # The lost problems of a batch share the work of the stages, which no other route would.
    return _by_ascent(form, tol, start, watch, maximise if start.shape[1] == 1 else maximise_with_care)


def _from_a_sample(form: Form, tol: float, watch: Watch) -> Answer | None:
    """The quick way to a large problem's answer, or to knowing that it has none; None if it fails."""
    ascent = curved.ascend_from_a_sample(form, watch)
    if ascent is None:
        return None
    point = ascent.point
    if ascent.refuted.all() and point.residual.item() > tol:
        certificate = refuted(form, point.weights, tol)
        return Answer(weights=point.weights, multipliers=point.multipliers, certificate=certificate)
    answer = _judged(form, point.weights, point.multipliers, tol, watch)
    return answer if answer.certificate else None


def _by_ascent(form: Form, tol: float, start: Array, watch: Watch, climb: curved.Climb) -> Answer:
    point = curved.solve(form, start, watch, climb).point
    return _judged(form, point.weights, point.multipliers, tol, watch)


def _by_descent(form: Form, tol: float, start: Array, watch: Watch) -> Answer:
    found = descent.descend(form, watch)
    if found is None:
        return _judged(form, np.full(form.objective.costs.shape, np.nan), start, tol, watch)
    return _judged(form, found.weights, found.multipliers, tol, watch, found.errors)


def _at_vertices(form: Form, tol: float, watch: Watch) -> Answer:
    vertices = [vertex(single, watch) for single in singles(form)]
    weights = np.hstack([weights for weights, _ in vertices])
    multipliers = np.hstack([multipliers for _, multipliers in vertices])
    answer = _judged(form, weights, multipliers, tol, watch)
    found = np.flatnonzero(~np.isnan(weights[0]))
    if all(answer.certificate.unique[problem] is not None for problem in found):
        return answer
    # HiGHS's multipliers can be too coarse to show which items tie.
    return _judged(form, weights, Residuals.at(form, weights, multipliers).newton_step()[1], tol, watch)


def _judged(
    form: Form, weights: Array, multipliers: Array, tol: float, watch: Watch, estimated: Array | None = None
) -> Answer:
    certificate = certify(form, weights, multipliers, tol, watch, estimated)
    return Answer(weights=weights, multipliers=multipliers, certificate=certificate)
