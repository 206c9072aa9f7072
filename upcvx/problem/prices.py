"""From an answer's multipliers to shadow prices and targets, in the user's terms."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.results import Result
from upcvx.problem.lowering import Lowered
from upcvx.problem.parts import Bound, Convex, Cost, NamedLimit, Rows, SizeCone
from upcvx.solvers.answer import Answer
from upcvx.solvers.rows import uncoupled


@dataclass(frozen=True)
class Target(Result):
    """One limit beside what the weights reach.

    Attributes:
        part: The name of its part.
        row: The label or position of its row; None if the part is a single limit.
        at_least: The lower limit, or -inf.
        at_most: The upper limit, or inf.
        reached: The value at the weights.
        shadow_price: The change in the optimal value per unit rise of the limit.
    """

    part: str
    row: Hashable
    at_least: float
    at_most: float
    reached: float
    shadow_price: float | None


def shadow_prices(lowered: Lowered, answer: Answer) -> dict[str, Any]:
    """The change in the optimal value per unit rise of each limit or strength, for a single problem."""
    form = lowered.form
    weights = answer.weights[:, 0]
    gain = np.asarray(form.objective.gain).item()
    if not form.objective.penalty.is_regular:  # its slopes are among the answer's prices
        form = replace(uncoupled.confined(form), objective=replace(form.objective, strength=0.0))
    reduced, total_price = uncoupled.marginal_costs(form, answer.weights, answer.multipliers, answer.prices)
    reduced = gain * np.where(form.objective.costs < np.inf, reduced, 0.0)[:, 0]
    row_prices = _row_prices(lowered, -gain * answer.multipliers[:, 0], reduced)
    limit_prices = dict(zip(lowered.limited, gain * np.array(answer.limit_prices), strict=True))
    typed_prices = iter(answer.typed_prices)

    prices: dict[str, Any] = {}
    if form.domain.has_total:
        prices["sum"] = gain * np.asarray(total_price).item()
        for limit, price in limit_prices.items():
            assert lowered.setting is not None
            prices["sum"] += float(price * limit.rise_with_total(weights, lowered.setting))
    for part in lowered.problem.parts:
        if isinstance(part, Bound):
            binds = (weights == part.limits) & (reduced < 0 if part.is_upper else reduced > 0)
            prices[part.name] = np.where(binds, reduced, 0.0)
            reduced = np.where(binds, 0.0, reduced)  # a repeated bound is priced once
        elif isinstance(part, Rows):
            own = next(row_prices)
            prices[part.name] = own.item() if len(own) == 1 else own
        elif isinstance(part, Cost):
            scale = gain * np.asarray(form.objective.penalty_scale).item()
            prices[part.name] = scale * part.rise_with_strength(weights)
            if form.domain.has_total:
                prices["sum"] += scale * part.rise_with_total(weights)
        elif isinstance(part, NamedLimit):
            assert lowered.setting is not None
            rise = part.rise_with_level(lowered.setting)
            price = 0.0 if part.is_idle else limit_prices.get(part)  # one that leaves a single point has none
            prices[part.name] = None if price is None else float(price * rise) + 0.0
        elif not part.is_penalty:
            prices[part.name] = _typed_price(part, next(typed_prices), gain, weights)
    return prices


def _row_prices(lowered: Lowered, prices: Array, reduced: Array) -> Iterator[Array]:
    """The prices of each part's rows, from those of the canonical ones."""
    one_sided = lowered.one_sided
    for ban in one_sided.bans:  # lifting one lets in the item that gains most
        best = (reduced[ban.items] / abs(ban.margins)).min(initial=0.0)
        prices[ban.row] += np.sign(ban.margins.sum()) * best
    counts = [part.rows.count for part in lowered.problem.parts if isinstance(part, Rows)]
    by_row = np.bincount(one_sided.sources, prices * one_sided.factors[:, 0], minlength=sum(counts))
    return iter(np.split(by_row + 0.0, np.cumsum(counts)))


def _typed_price(part: Convex, price: Any, gain: float, weights: Array) -> Any:
    if price is None:
        return None
    if isinstance(part, SizeCone):
        is_ray = part.level == len(weights)
        return None if is_ray else gain * float(price) * part.rise_with_level(weights) + 0.0
    sign = -1.0 if part.limit_is_lower else 1.0
    return (sign * gain * np.asarray(price) + 0.0)[()]


def targets(lowered: Lowered, answer: Answer, prices: dict[str, Any]) -> Iterator[Target]:
    """Each row of each limit, in the order in which they were added. A typed cone has none."""
    weights = answer.weights[:, 0]
    typed_sides = iter(answer.typed_sides)
    for part in lowered.problem.parts:
        labels: Sequence[Hashable] | None = None
        columns: tuple[Any, ...]
        if isinstance(part, Rows):
            labels = part.rows.names
            columns = (part.at_least, part.at_most, part.reached(weights))
        elif isinstance(part, NamedLimit):
            assert lowered.setting is not None
            value = float(part.limit(lowered.setting).function.value(weights))
            columns = (*part.sides, part.measure(value, lowered.setting))
        elif isinstance(part, Convex) and not part.is_penalty:
            columns = _typed_columns(part, next(typed_sides), weights)
        else:
            continue
        price = prices[part.name]
        table = [np.ravel(column).tolist() for column in np.broadcast_arrays(*columns)]
        count = len(table[0])
        table.append([None] * count if price is None else np.resize(price, count).tolist())
        labels = labels or ([None] if count == 1 else range(count))
        for label, at_least, at_most, reached, own_price in zip(labels, *table, strict=True):
            yield Target(part.name, label, float(at_least), float(at_most), reached, own_price)


def _typed_columns(part: Convex, sides: tuple[Array, ...], weights: Array) -> tuple[Any, Any, Any]:
    """The lower limits, the upper limits and what is reached, from the ``sides`` of a typed constraint."""
    from cvxpy.constraints import Equality, Inequality

    if isinstance(part, SizeCone):
        return part.level, np.inf, effective_sizes(weights)
    if not isinstance(part.expression, Equality | Inequality):
        return [], [], []
    reached, limit = sides[::-1] if part.limit_is_lower else sides
    if isinstance(part.expression, Equality):
        return limit, limit, reached
    return (limit, np.inf, reached) if part.limit_is_lower else (-np.inf, limit, reached)


def effective_sizes(weights: Array) -> Array:
    """Along the last axis. Weights that are all 0, as on the orthant they can be, have size 0."""
    largest = weights.max(axis=-1, keepdims=True)
    shares = weights / np.where(largest == 0, 1.0, largest)
    return shares.sum(axis=-1) ** 2 / np.maximum(np.vecdot(shares, shares), 1.0)
