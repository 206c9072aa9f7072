"""A batch whose problems share limits on each item's total.

Each limit has a price, which is added to that item's cost in every problem. The problems then come apart,
and the dual ascent finds the prices. docs/numerics-rows.md, "Limits across rows", derives the certificate.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from upcvx.base.batch import chunks
from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.penalties.separable import ROUNDOFF, only, pairwise_error, pairwise_sum
from upcvx.solvers.certificate import Certificates, conclude
from upcvx.solvers.rows import batched, curved
from upcvx.solvers.rows.ascent import maximise_with_care
from upcvx.solvers.rows.dual import RIDGE, Dual, DualPoint
from upcvx.solvers.rows.energy import ALLOWANCE, own_errors
from upcvx.solvers.rows.estimate import estimate
from upcvx.solvers.rows.farkas import ROUNDING, Conflict, shortfall
from upcvx.solvers.rows.proof import uniqueness
from upcvx.solvers.rows.residuals import Residuals, binding_rows, free_sensitivities

NEGLIGIBLE = 1e-100  # of a problem's sensitivities: products of smaller ones underflow, which is very slow
SCALE_SAMPLE = 64  # problems, which give the size of the first step


@dataclass(frozen=True, eq=False)
class SharedLimits:
    """``signs * totals[items] <= limits``, with equality where ``equal``. The totals are a batch's."""

    items: Array
    signs: Array
    limits: Array
    equal: Array

    @classmethod
    def between(cls, lower: Array, upper: Array) -> Self:
        above = np.flatnonzero(upper < np.inf)
        below = np.flatnonzero((lower > 0) & (lower != upper))
        items = np.concatenate([above, below])
        return cls(
            items=items,
            signs=np.repeat([1.0, -1.0], [len(above), len(below)])[:, None],
            limits=np.concatenate([upper[above], -lower[below]])[:, None],
            equal=(lower == upper)[items, None],
        )

    def times(self, weights: Array) -> Array:
        return self.signs * pairwise_sum(weights.T)[self.items, None]

    def costs(self, multipliers: Array, items: int) -> Array:
        """What these prices add to each item's cost."""
        return np.bincount(self.items, (self.signs * multipliers)[:, 0], items)[:, None]


@dataclass(frozen=True, eq=False)
class SharedPoint(DualPoint):
    """Its multipliers are those of the shared limits, and its weights those of the whole batch."""

    row_multipliers: Array  # of each problem's own rows


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedDual(Dual):
    """The dual of the whole batch, which the ascent takes for a single problem."""

    shared: SharedLimits
    watch: Watch

    @cached_property
    def signed(self) -> Array:
        return ~self.shared.equal

    @cached_property
    def limits(self) -> Array:
        return self.shared.limits

    @cached_property
    def blocks(self) -> list[tuple[slice, Form]]:
        """The batch in pieces that fit the processor's cache."""
        items, problems = self.form.objective.costs.shape
        return [(span, self.form.take(span)) for span in chunks(problems, items)]

    @cached_property
    def latest(self) -> Array:
        """The multipliers of each problem's own rows at the last point, from which the next starts."""
        return np.zeros_like(self.form.rows.limits)

    def priced(self, multipliers: Array) -> Iterator[tuple[slice, Form]]:
        prices = self.shared.costs(multipliers, len(self.form.domain.lower))
        for span, block in self.blocks:
            objective = replace(block.objective, costs=block.objective.costs + prices)
            yield span, replace(block, objective=objective)

    def at(self, multipliers: Array) -> SharedPoint:
        weights = np.empty(self.form.objective.costs.shape)
        row_multipliers = self.latest
        for span, block in self.priced(multipliers):
            if len(block.rows):
                inner = curved.solve(block, row_multipliers[:, span], Watch(self.watch.remaining)).point
                weights[:, span], row_multipliers[:, span] = inner.weights, inner.multipliers
            else:
                weights[:, span] = block.objective.penalty.minimise(block.objective.over(block.domain))
        totals = self.shared.times(weights)
        excess = totals - self.limits
        size = max(abs(totals).mean(), self.form.domain.total or abs(self.limits).max())
        residual = self.misses(multipliers, excess).max(axis=0) / size
        return SharedPoint(multipliers, weights, excess, residual, row_multipliers.copy())

    def hessian(self, point: DualPoint, rows: Array | None = None) -> Array:
        """The sum of the problems' own derivatives of their weights in their costs."""
        assert isinstance(point, SharedPoint)
        hessian = np.zeros((len(point.weights),) * 2)
        for span, block in self.blocks:
            _add_responses(hessian, block, point.weights[:, span], point.row_multipliers[:, span])
        if self.form.domain.has_total:  # its rows sum to 0, which gives the diagonal without cancelling
            np.fill_diagonal(hessian, 0.0)
            np.fill_diagonal(hessian, abs(hessian.sum(axis=1)))
        chosen = slice(None) if rows is None else rows
        items, signs = self.shared.items[chosen], self.shared.signs[chosen]
        hessian = (signs * hessian[np.ix_(items, items)] * signs.T)[..., None]
        batched.diagonal(hessian)[...] *= 1 + RIDGE
        return hessian

    def cost_scales(self, weights: Array) -> tuple[Array, Array]:
        few = slice(SCALE_SAMPLE)
        spread, stiffness = Dual(self.form.take(few)).cost_scales(weights[:, few])
        return spread.mean(keepdims=True), stiffness.mean(keepdims=True)

    def refutations(self, point: DualPoint, step: Array, problems: Array) -> Array:
        """Prices that grow for ever part the items in two sets, of which one asks too much or too little."""
        assert isinstance(point, SharedPoint)
        prices = self.shared.costs(point.multipliers, len(point.weights))[:, 0]
        ranked = np.sort(prices)
        parting = ranked[np.diff(ranked, append=ranked[-1]).argmax()]
        own_prices = prices[self.shared.items, None]
        is_cap = self.shared.signs > 0
        caps = 1.0 * is_cap
        floors = np.where(self.shared.equal, -1.0, ~is_cap)
        mixes = [caps * (own_prices > parting), floors * (own_prices <= parting), caps, floors]
        for mix in sorted(mixes, key=np.count_nonzero):
            if self.shortfall(mix, 0 * point.row_multipliers) > 0:
                return mix
        return point.multipliers * (self.shortfall(point.multipliers, point.row_multipliers) > 0)

    def shortfall(self, mix: Array, row_mix: Array) -> float:
        """The least by which any weights miss this mix of the limits and the rows; 0 if that is rounding."""
        costs = self.shared.costs(mix, len(self.form.domain.lower))
        least = np.concatenate([shortfall(block, row_mix[:, span], costs) for span, block in self.blocks])
        missed = least.sum() - np.vdot(mix, self.limits)
        sizes = abs(least).sum() + abs(mix * self.limits).sum() + abs(row_mix * self.form.rows.limits).sum()
        return float(missed) if missed > ROUNDING * sizes else 0.0


@dataclass(frozen=True, eq=False)
class SharedOptimum:
    """Where the ascent ended. The ``dual`` is in the user's units, and its costs are centred."""

    dual: SharedDual
    point: SharedPoint

    @property
    def prices(self) -> Array:
        """What the limits add to each item's cost. Under a total, what all items share is taken out."""
        prices = self.dual.shared.costs(self.point.multipliers, len(self.point.weights))[:, 0]
        return prices - np.clip(0.0, prices.min(), prices.max()) * self.dual.form.domain.has_total

    def weight_change(self, cost_change: Array) -> Array:
        """``(da/dc) @ cost_change``: the prices move so that the limits that bind still do."""
        change = self._respond(cost_change)
        return change + self._correction(self.dual.shared.times(change), self._binding)

    def certificate(self, tol: float) -> Certificates:
        """Each problem's ``error_bound`` and ``error`` allow for all the others, and ``gap`` is the sum's."""
        form, point = self.dual.form, self.point
        own, pull, priced_misses, violation = np.hstack([_survey(each) for each in self._residuals()])
        totals = abs(point.excess + self.dual.limits)
        noise = pairwise_error(len(own)) * totals + ROUNDOFF * abs(point.excess)
        misses = np.maximum(self.dual.misses(point.multipliers, point.excess) + noise, 0.0)
        breach = np.where(self.dual.signed, point.excess, abs(point.excess)).max()
        bound = ALLOWANCE * (own + 2 * own.sum() + misses.sum())

        size = form.domain.size(point.weights)
        mean = form.domain.mass(point.weights) / len(point.weights)
        distance = np.fmin(bound, form.domain.total or np.inf)
        gap = only(distance * pull, pull > 0).sum() + priced_misses.sum()
        gap += (abs(point.multipliers) * misses).sum()

        def concluded(errors: Array, level: str) -> Certificates:
            return conclude(
                form,
                point.weights,
                error=errors / size,
                bound=bound,
                gap=np.full(len(bound), ALLOWANCE * gap),
                violation=np.maximum(violation, breach),
                tol=tol,
                relative_error=errors / mean,
                unique=uniqueness(form),
                level=level,
            )

        return concluded(bound, "enclosure") or concluded(np.fmin(bound, self._estimate(noise)), "kkt")

    @property
    def _binding(self) -> Array:
        return ~self.dual.signed | (self.point.multipliers > 0)

    def _residuals(self) -> Iterator[Residuals]:
        """Of each block at the prices, which cost one more rounding, as the centring did."""
        priced = self.dual.priced(self.point.multipliers)
        for (span, block), (_, unpriced) in zip(priced, self.dual.blocks, strict=True):
            residuals = Residuals.at(block, self.point.weights[:, span], self.point.row_multipliers[:, span])
            residuals.noise[...] += (
                2 * ROUNDOFF * (abs(block.objective.costs) + abs(unpriced.objective.costs))
            )
            yield residuals

    def _estimate(self, noise: Array) -> Array:
        """Each problem's own Newton estimate, the step of the prices, and what that step leaves unmet."""
        excess = self.point.excess
        own = np.hstack([estimate(each) for each in self._residuals()])
        active = self._binding | (excess > noise)
        step = self._correction(np.where(abs(excess) > noise, excess, 0.0), active)
        unmet = only(abs(excess + self.dual.shared.times(step)) - noise, active).max(initial=0.0)
        return (own + abs(step)).max(axis=0) + unmet

    def _respond(self, cost_change: Array) -> Array:
        """How the weights follow their costs while the prices stay."""
        cost_change = np.broadcast_to(cost_change, self.point.weights.shape)
        change = np.empty(cost_change.shape)
        for span, block in self.dual.blocks:
            held = binding_rows(block, self.point.weights[:, span], self.point.row_multipliers[:, span])
            change[:, span] = held.respond(cost_change[:, span])[0]
        return change

    def _correction(self, excess: Array, active: Array) -> Array:
        """The change of the weights when the prices take back this ``excess`` of the ``active`` limits."""
        inverse = batched.invert_independent(self.dual.hessian(self.point), active)[0]
        rise = batched.times(inverse, excess)
        return self._respond(self.dual.shared.costs(rise, len(self.point.weights)))


def solve(form: Form, shared: SharedLimits, watch: Watch) -> SharedOptimum | Conflict:
    """The top of the dual, certified or not, or else a proof that the limits cannot be met."""
    objective = form.objective
    costs = objective.centred_costs if form.domain.has_total else objective.costs
    if np.any(objective.gain != 1):  # the problems share prices, so they need one unit
        objective = replace(objective, strength=objective.strength * objective.gain, gain=1.0)
        costs = np.where(costs < np.inf, costs * form.objective.gain, np.inf)
    form = replace(form, objective=replace(objective, costs=costs))
    if not form.domain.has_total:  # a weight may be infinite until it is priced
        ceiling = np.full((len(costs), 1), np.inf)
        is_cap = shared.limits[:, 0] > 0
        ceiling[shared.items[is_cap]] = 2 * shared.limits[is_cap]
        upper = np.clip(ceiling, form.domain.lower, form.domain.upper)
        form = replace(form, domain=replace(form.domain, upper=upper))

    dual = SharedDual(form, shared=shared, watch=watch)
    ascent = maximise_with_care(dual, np.zeros_like(shared.limits), watch)
    point = ascent.point
    assert isinstance(point, SharedPoint)
    mix = ascent.farkas
    if not ascent.refuted.item() and point.residual.item() > ROUNDING:
        mix = dual.refutations(point, point.multipliers, np.arange(1))
    if not mix.any():
        return SharedOptimum(dual, point)
    is_a_set = np.isin(abs(mix), (0, 1)).all()
    missed = dual.shortfall(mix, 0 * point.row_multipliers) if is_a_set else 0.0
    return Conflict(multipliers=mix[:, 0] / abs(mix).max(), shortfall=missed)


def _add_responses(hessian: Array, form: Form, weights: Array, multipliers: Array) -> None:
    """Add ``D - D B' inverse(G) B D`` for each problem."""
    if len(form.rows):
        held = binding_rows(form, weights, multipliers)
        scales = held.scales
        for unit, prices in zip(np.eye(len(held.inverse)), held.inverse, strict=True):
            equation = held.costs(np.broadcast_to(unit[:, None], prices.shape))
            hessian -= (scales * held.costs(prices)) @ (scales * equation).T
    else:
        scales = free_sensitivities(form, weights)
        if form.domain.has_total:
            sums = scales.sum(axis=0)
            shares = only(scales / sums, scales > NEGLIGIBLE * sums)
            hessian -= (shares * sums) @ shares.T
    np.einsum("ii->i", hessian)[...] += scales.sum(axis=1)


def _survey(residuals: Residuals) -> Array:
    """For each problem: the sum of its own errors, of its pulls, of its priced misses, and its violation."""
    own = own_errors(residuals).sum(axis=0) + abs(residuals.surplus) + residuals.surplus_noise
    if len(residuals.form.rows):  # rows can pass on more than they are given
        own[:] = np.inf
    return np.array([own, residuals.unblocked.sum(axis=0), residuals.priced_misses, residuals.violation])
