"""Whole points of a program, from values of its shared variables."""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.terms import SQUARE
from upcvx.solvers.newton.conditions import Conditions
from upcvx.solvers.program.program import Point, Program


def completed(program: Program, x: Array, multipliers: Array | None = None) -> Point:
    """With the sides that make up each level at the least cost, as far as their bounds allow."""
    table, width = program.rows, program.width
    shape = program.costs.shape[:-1]
    values = np.zeros((*shape, len(program.lower)))
    values[..., :width] = x
    values = program.clipped(values)
    point = Point(values, np.zeros((*shape, len(table.offsets))) if multipliers is None else multipliers)
    levels = table.levels(values[..., :width]) / table.divisor_values(values[..., :width])
    _split(program, values, levels, None if multipliers is None else _priced_squares(program, point))
    if len(table.picks) and not point.multipliers[..., table.mixed :].any():
        costs = (table.signs * program.sides(program.part_costs * (values > program.lower))).sum(axis=-2)
        point.multipliers[..., table.mixed :] = costs[..., table.mixed :]
    if program.has_owners:  # their slacks depend on the sides that they own
        conditions = Conditions(program, point)
        sides = program.sides(values)
        sides[..., 0, :] = np.where(program.is_owner, -conditions.levels, sides[..., 0, :])
        values[...] = program.clipped(values)
    return point


def _split(program: Program, values: Array, levels: Array, squares: Array | None) -> None:
    lower, upper, sides = map(program.sides, (program.lower, program.upper, values))
    levels = np.where(np.isnan(levels), 0.0, levels)  # 0 / 0 at a norm's apex
    for slot, signs in enumerate(program.rows.signs):
        amounts = signs * levels
        if slot == 0 and squares is not None:
            amounts = np.where(np.isnan(squares), amounts, squares)
        sides[..., slot, :] = np.minimum(np.maximum(amounts, lower[slot]), upper[slot])
        levels = levels - signs * sides[..., slot, :]


def _priced_squares(program: Program, point: Point) -> Array:
    """Where a level does not tell a square's side, as at a norm's apex, its multiplier does. Else NaN."""
    multipliers = point.multipliers
    squares = np.full(multipliers.shape, np.nan)
    for curve in program.part_curves:
        if curve.is_on_sides and curve.penalty == SQUARE:
            _, rows = program.slot_of(curve)
            if curve.divisors is not None or program.sides(program.movable)[-1, rows].any():
                price = 1.0 if curve.owners is None else multipliers[..., curve.owners]
                squares[..., rows] = np.where(
                    price > 0, multipliers[..., rows] / (price * curve.scales), np.nan
                )
    return squares


def snapped(program: Program, point: Point, at_lower: Array, at_upper: Array) -> Point:
    """An interior point with these variables put on their bounds, and one side of each kink."""
    values = np.where(at_lower, program.lower, np.where(at_upper, program.upper, point.values))
    values = program.clipped(values)
    if len(program.rows.signs) > 1:
        sides = program.sides(values)
        is_bounded = program.sides(program.movable & (program.lower >= 0))
        least = np.where(is_bounded, sides, np.inf).min(axis=-2, keepdims=True)
        sides -= np.where(is_bounded & (is_bounded.sum(axis=0) == 2), least, 0.0)
    return Point(on_their_pins(program, program.clipped(values)), point.multipliers)


def on_their_pins(program: Program, values: Array, idle: Array | None = None) -> Array:
    """Put each variable exactly where a pick with no free side wants it, and match the picks' sides.

    An ``idle`` kink wants nothing, and its sides follow its level.
    """
    table = program.rows
    if idle is not None and idle.any():
        split = values.copy()
        _split(program, split, table.levels(values[..., : program.width]), None)
        program.sides(values)[...] = np.where(idle[..., None, :], program.sides(split), program.sides(values))
    if not len(table.picks):
        return values
    picks = (..., slice(table.mixed, None))
    sides, lower, upper = (program.sides(array)[picks] for array in (values, program.lower, program.upper))
    offsets = table.offsets[table.mixed :]
    *problems, pins = np.nonzero((sides <= lower).all(axis=-2))
    at = table.picks[pins]
    values[(*problems, at)] = np.minimum(np.maximum(-offsets[pins], program.lower[at]), program.upper[at])
    levels = values[..., table.picks] + offsets
    matched = np.minimum(np.maximum(table.signs[picks] * levels[..., None, :], lower), upper)
    if program.floor is not None:  # a steep side may be ahead of its variable, which follows in the next step
        is_loose = (values > program.lower) & (values < program.upper)
        is_loose[(*problems, at)] = False
        is_steep = np.logical_or.reduce(
            (program.sides(program.floor)[picks] > -np.inf) & (sides > lower), axis=-2
        )
        matched = np.where((is_steep & is_loose[..., table.picks])[..., None, :], sides, matched)
    sides[...] = matched
    return values
