"""Convex functions of affine vectors, as the terms of a draft. Each gives its value, to be added somewhere.

A function of many entries at once needs one more variable t, over which it is a minimum of a sum of terms.
``groups`` says which of the results each entry belongs to.
"""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Numbers
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.power import Power
from upcvx.penalties.terms import EXP, SQUARE
from upcvx.solvers.program.affine import Affine, Pending
from upcvx.solvers.program.draft import Draft, Side

LOG = Power(0.0)  # -log(x)
ENTROPY = Power(1.0)  # x * log(x)


def smooth(draft: Draft, penalty: Elementwise, level: Affine, divisors: Affine | None = None) -> Affine:
    """``penalty(level)``, or ``t * penalty(level / t)``."""
    if divisors is not None and not divisors.blocks:
        return smooth(draft, penalty, level * (1 / divisors.offsets)) * divisors.offsets
    return draft.term(level, Side(1.0, penalty=penalty), divisors=divisors)


def kinked(draft: Draft, level: Affine, *, both_sides: bool) -> Affine:
    """``abs(level)``, or on one side ``pos(level)``."""
    value = draft.term(level, Side(1.0, rate=1.0), Side(-1.0, rate=float(both_sides)))
    _symbol(value).kink = level, both_sides
    return value


def kinked_power(
    draft: Draft, level: Affine, q: float, *, both_sides: bool, divisors: Affine | None = None
) -> Affine:
    """`kinked` to a power above 1, or its perspective."""
    if q == 2 and both_sides:
        return smooth(draft, SQUARE, level, divisors) * 2.0
    if divisors is not None and not divisors.blocks:
        return kinked_power(draft, level, q, both_sides=both_sides) * divisors.offsets ** (1 - q)
    sides = Side(1.0, penalty=Power(q)), Side(-1.0, penalty=Power(q) if both_sides else None)
    return draft.term(level, *sides, divisors=divisors) * (q * (q - 1))


def huber(draft: Draft, level: Affine, threshold: float) -> Affine:
    sides = Side(1.0, penalty=SQUARE), Side(1.0, rate=threshold), Side(-1.0, rate=threshold)
    return draft.term(level, *sides) * 2.0


def divisor(draft: Draft, level: Affine) -> Affine:
    """``level`` as the t of a perspective: a constant, or variables that are at least 0."""
    return draft.copied(level, lower=0.0) if level.blocks else level


def maximum(draft: Draft, value: Affine, groups: Array) -> Affine:
    """The least t that lies above each convex entry."""
    t = draft.variables(groups.max() + 1, lambda x: _largest(value.guess(x), groups))
    draft.limit(value - t.take(groups))
    return t


def sum_largest(draft: Draft, level: Affine, groups: Array, count: float) -> Affine:
    """``count * t + sum(pos(level - t))``."""
    results = groups.max() + 1
    share = min(count * results / len(level), 1.0)
    if share == 1:
        return level.summed(groups, results)
    t = draft.variables(results, lambda x: np.quantile(level.guess(x), 1 - share))
    return t * float(count) + kinked(draft, level - t.take(groups), both_sides=False).summed(groups, results)


def log_sum_exp(draft: Draft, level: Affine, groups: Array) -> Affine:
    """``t - 1 + sum(exp(level - t))``."""

    def guess(x: Array) -> Array:
        levels = level.guess(x)
        top = _largest(levels, groups)
        return top + np.log(np.bincount(groups, np.exp(levels - top[groups])))

    t = draft.variables(groups.max() + 1, guess)
    return t - 1.0 + smooth(draft, EXP, level - t.take(groups)).summed(groups, len(t))


def norm(draft: Draft, level: Affine, groups: Array, p: float, *, both_sides: bool = True) -> Affine:
    """``t * (1 - 1/p) + t * sum(abs(level / t)**p) / p``. For p < 1 it is concave, and a maximum."""
    results = groups.max() + 1

    def guess(x: Array) -> Array:
        return np.bincount(groups, abs(level.guess(x)) ** p) ** (1 / p)

    def value() -> Affine:
        t = draft.variables(results, guess, lower=0.0)
        if p > 1:
            entries = (
                level if both_sides else draft.above(level)
            )  # at t = 0 a side could not take up the rest
            powers = kinked_power(draft, entries, p, both_sides=True, divisors=t.take(groups))
        else:
            powers = smooth(draft, Power(p), level, t.take(groups)) * (p * (p - 1))
        return t * (1 - 1 / p) + powers.summed(groups, results) * (1 / p)

    if p != 2 or results > 1:
        return value()
    # A caller may want only its square, which is smooth and needs no t.
    lazy = Affine.of(Pending(1, lambda scales, owners: draft.placed(value(), scales, owners), guess))
    _symbol(lazy).norm = level, both_sides
    return lazy


def geometric_mean(draft: Draft, level: Affine, shares: Numbers) -> Affine:
    """The greatest ``t + t * sum(shares * log(level / t))``."""
    t = draft.variables(1, lambda x: np.exp(np.sum(shares * np.log(abs(level.guess(x))))), lower=0.0)
    return t - (smooth(draft, LOG, level, t) * shares).summed()


def _symbol(value: Affine) -> Pending:
    (symbol,) = value.blocks
    assert isinstance(symbol, Pending)
    return symbol


def _largest(values: Array, groups: Array) -> Array:
    top = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(top, groups, values)
    return top
