"""From a problem's parts to the canonical form, and from its multipliers back to shadow prices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical import rows as canonical_rows
from upcvx.canonical.coupled import Coupled, Typed
from upcvx.canonical.domain import Domain
from upcvx.canonical.form import Form
from upcvx.penalties.power.simplex import pick
from upcvx.problem.parts import Bound, Convex, Rows
from upcvx.solvers.analytic.kkt import Marginals, anchor

if TYPE_CHECKING:
    from upcvx.problem.builder import WeightProblem


@dataclass(frozen=True, eq=False)
class Lowered:
    """A form, and for each of its rows the user's row that it is ``factors`` times."""

    form: Form
    sources: Array
    factors: Array


def _per_problem(values: Array, which: Any) -> Array:
    """Items-first values for the problems ``which``, whether they vary by problem or not."""
    if values.ndim == 1:
        return values[:, None]
    if which is None:
        raise InputError(
            f"A prior or limit of shape {values.shape} varies by row, which only solve_many allows."
        )
    return values[which].T


def lower(problem: "WeightProblem", losses: Array, which: Any = None) -> Lowered:
    """Lower ``problem`` at items-first ``losses``, which are rows ``which`` of a batch, if any."""
    log_prior = None
    if problem.prior_weights is not None:
        prior = np.where(losses < np.inf, _per_problem(problem.prior_weights, which), 0.0)
        losses, count = np.where(prior > 0, losses, np.inf), (prior > 0).sum(axis=0)
        log_prior = np.log(np.where(prior > 0, prior / prior.sum(axis=0) * count, 1.0))
    objective = problem.paradigm.lower(losses)
    if log_prior is not None:
        objective = replace(objective, log_prior=log_prior)

    floor, cap = np.zeros_like(losses), np.full_like(losses, np.inf)
    for part in problem.parts:
        if isinstance(part, Bound) and part.is_upper:
            cap = np.minimum(cap, _per_problem(part.limits, which))
        elif isinstance(part, Bound):
            floor = np.maximum(floor, _per_problem(part.limits, which))
    rows, equal, limits, sources, factors = _one_sided_rows(problem, losses.shape, which)
    absent = losses == np.inf
    for _, forces, margins in _forcing(rows, equal, limits, problem.domain == "simplex"):
        cap = np.where((margins != 0)[:, None] & forces, np.minimum(cap, 0.0), cap)
    floor, cap = np.where(absent, 0.0, floor), np.where(absent, 0.0, cap)

    convex = [part for part in problem.parts if isinstance(part, Convex)]
    constraints = tuple(part.expression for part in convex if not part.is_penalty)
    penalties = tuple(part.expression for part in convex if part.is_penalty)
    general = Coupled(typed=Typed(problem.variable, constraints, penalties)) if convex else None
    domain = Domain(floor, cap, 1.0 if problem.domain == "simplex" else None)
    form = Form(objective, domain, canonical_rows.Rows(rows, equal, limits), general)
    return Lowered(form, sources, factors)


def _forcing(rows: Array, equal: Array, limits: Array, simplex: bool) -> Iterator[tuple[int, Array, Array]]:
    """Rows whose limit is the most that any weights reach, so that they hold some items at 0.

    A multiplier would get there only at infinity. Each comes with the problems in which it does so,
    and with how far each item's coefficient is from the extreme one.
    """
    for sign, able in ((1, True), (-1, equal)):
        lowest = (sign * rows).min(axis=1)
        extreme = lowest if simplex else np.where(lowest >= 0, 0.0, np.nan)
        forces = sign * limits == extreme[:, None]
        for j in np.flatnonzero(able & forces.any(axis=1)):
            yield int(j), forces[j], rows[j] - sign * extreme[j]


def _one_sided_rows(problem: "WeightProblem", shape: tuple[int, ...], which: Any) -> tuple[Array, ...]:
    parts = [part for part in problem.parts if isinstance(part, Rows)]
    matrix = np.concatenate([np.zeros((0, shape[0])), *(part.matrix for part in parts)])
    low, high = np.empty((2, len(matrix), shape[1]))
    start = 0
    for part in parts:
        span = slice(start, start := start + len(part.matrix))
        low[span], high[span] = _per_problem(part.at_least, which), _per_problem(part.at_most, which)
    equal = (low == high).all(axis=1)
    above, below = (
        np.flatnonzero((high < np.inf).any(axis=1)),
        np.flatnonzero(((low > -np.inf).any(axis=1) & ~equal) | (low == np.inf).any(axis=1)),
    )
    sources = np.concatenate([above, below])
    # Powers of two scale the rows without rounding them.
    factors = np.ldexp(
        np.repeat([1.0, -1.0], [len(above), len(below)]), -np.frexp(abs(matrix[sources]).max(axis=1))[1]
    )
    reach = 2.0 if problem.domain == "simplex" else 1e150  # no row gets this far
    limits = np.clip(np.concatenate([high[above], low[below]]) * factors[:, None], -reach, reach)
    return matrix[sources] * factors[:, None], equal[sources], limits, sources, factors


def shadow_prices(
    problem: "WeightProblem",
    lowered: Lowered,
    weights: Array,
    multipliers: Array,
    prices: Any,
    duals: tuple[Any, ...],
) -> dict[str, Any]:
    """The change in the optimal value per unit rise of each limit, for a single problem."""
    form, gain = lowered.form, np.asarray(lowered.form.objective.gain).item()
    tilted = form.tilted(multipliers, prices)
    pivot = anchor(
        form, tilted, weights, tilted.log_slopes(weights, form.domain.is_free(weights)).argmax(axis=0)
    )
    marginals = Marginals.at(form, tilted, weights, pivot)
    held = ~form.domain.is_free(weights) & (tilted.costs < np.inf)
    pulls = gain * np.where(held, marginals.values, 0.0)[:, 0]
    if tilted.q <= 1:  # the penalty is infinitely steep at 0
        pulls[(held & (form.domain.upper == 0))[:, 0]] = -np.inf

    row_prices = -gain * multipliers[:, 0]
    for j, _, margins in _forcing(form.rows.matrix, form.rows.equal, form.rows.limits, form.domain.has_total):
        held_out = margins != 0
        row_prices[j] += np.sign(margins.sum()) * (pulls[held_out] / abs(margins[held_out])).min(initial=0.0)
    total_rows = sum(len(part.matrix) for part in problem.parts if isinstance(part, Rows))
    by_row = np.bincount(lowered.sources, row_prices * lowered.factors, minlength=total_rows)

    found: dict[str, Any] = {}
    if form.domain.has_total:
        r = tilted.q - 1
        slope = pick(marginals.stiffness, pivot) * (1 / r if r else 1 + pick(marginals.log_levels, pivot))
        found["sum"] = gain * (pick(tilted.costs, pivot) + form.objective.costs.min() + slope).item()
    general = iter(duals)
    for part in problem.parts:
        if isinstance(part, Bound):
            binds = (weights[:, 0] == part.limits) & (pulls < 0 if part.is_upper else pulls > 0)
            found[part.name], pulls = np.where(binds, pulls, 0.0), np.where(binds, 0.0, pulls)
        elif isinstance(part, Rows):
            own, by_row = by_row[: len(part.matrix)] + 0.0, by_row[len(part.matrix) :]
            found[part.name] = own.item() if len(own) == 1 else own
        elif not part.is_penalty:
            dual = next(general)
            found[part.name] = None if dual is None else (gain * dual / part.unit)[()]
    return found
