"""CVXPY's convex and concave atoms as terms. A rule gives None for what only CVXPY's compiler knows."""

from collections.abc import Callable
from typing import Protocol

import cvxpy as cp
import numpy as np

from upcvx.base import cvxpy_internals as internals
from upcvx.penalties.power import Power
from upcvx.penalties.terms import EXP, LOGISTIC, XEXP
from upcvx.solvers.program import shapes, spectral
from upcvx.solvers.program.affine import Affine, Pending, Picks, constant, total
from upcvx.solvers.program.draft import Draft
from upcvx.solvers.program.entries import broadcast, entries, groups, is_fixed, value_of
from upcvx.solvers.program.shapes import ENTROPY, LOG


class Arguments(Protocol):
    """What reads an atom's arguments."""

    draft: Draft

    def read(self, node: cp.Expression) -> Affine: ...

    def settled(self, node: cp.Expression, value: Affine | None = None) -> Affine: ...


Rule = Callable[[Arguments, cp.Expression], Affine | None]


def read(reader: Arguments, atom: cp.Expression) -> Affine | None:
    rule = next((RULES[kind] for kind in type(atom).__mro__ if kind in RULES), None)
    return None if rule is None else rule(reader, atom)


def _lone(value: Affine) -> tuple[Pending, Picks] | None:
    """The one pending function of which ``value`` holds positive multiples, if it holds nothing else."""
    if len(value.blocks) == 1 and not value.offsets.any():
        ((symbol, block),) = value.blocks.items()
        if isinstance(symbol, Pending) and isinstance(block, Picks) and block.gains.min() > 0:
            return symbol, block
    return None


def _magnitude(reader: Arguments, node: cp.Expression, value: Affine | None = None) -> tuple[Affine, bool]:
    """A level whose ``abs``, or else ``pos``, is the absolute value of ``node``; and which of the two."""
    value = reader.read(node) if value is None else value
    for signed in (value, -value) if not value.is_settled else ():
        if (lone := _lone(signed)) is not None and lone[0].kink is not None:
            level, both_sides = lone[0].kink
            return level.take(lone[1].positions) * lone[1].gains, both_sides
    return reader.settled(node, value), True


def _absolute(reader: Arguments, atom: cp.Expression) -> Affine:
    level, both_sides = _magnitude(reader, atom.args[0])
    return shapes.kinked(reader.draft, level, both_sides=both_sides)


def _extreme(reader: Arguments, atom: cp.Expression) -> Affine:
    """``maximum`` and ``minimum``."""
    sign = 1.0 if isinstance(atom, cp.maximum) else -1.0
    values = [broadcast(reader.read(argument), argument.shape, atom) * sign for argument in atom.args]
    if len(values) == 2 and all(value.is_settled for value in values):
        low, high = sorted(values, key=lambda value: (len(value.blocks), np.isinf(value.offsets).any()))
        return (low + shapes.kinked(reader.draft, high - low, both_sides=False)) * sign
    return (
        shapes.maximum(reader.draft, Affine.joined(values), np.tile(np.arange(atom.size), len(values))) * sign
    )


def _power(reader: Arguments, atom: cp.Expression) -> Affine:
    q, (base,) = float(atom.p.value), atom.args
    value = reader.read(base)
    if q in (0, 1):
        return value if q else constant(np.ones(atom.size))
    lone = _lone(value)
    if q == 2 and atom.size == 1 and lone is not None and lone[0].norm is not None:
        level, both_sides = lone[0].norm
        return shapes.kinked_power(reader.draft, level * lone[1].gains[0], q, both_sides=both_sides).summed()
    if q > 1 and (q % 2 == 0 or (lone is not None and lone[0].kink is not None)):
        level, both_sides = _magnitude(reader, base, value)
        return shapes.kinked_power(reader.draft, level, q, both_sides=both_sides)
    return shapes.smooth(reader.draft, Power(q), reader.settled(base, value)) * (q * (q - 1))


def _squares(reader: Arguments, atom: cp.Expression) -> Affine:
    """``quad_over_lin``, which `cp.sum_squares` is too."""
    level, both_sides = _magnitude(reader, atom.args[0])
    t = shapes.divisor(reader.draft, reader.settled(atom.args[1])).repeated(len(level))
    squares = shapes.kinked_power(reader.draft, level, 2.0, both_sides=both_sides, divisors=t)
    return squares.summed(groups(atom), atom.size)


def _quadratic_form(reader: Arguments, atom: cp.Expression) -> Affine | None:
    if not is_fixed(atom.args[1]):
        return None
    matrix = value_of(atom.args[1])
    sign = 1.0 if matrix.diagonal().sum() >= 0 else -1.0
    return reader.draft.quadratic((matrix + matrix.T) * (sign / 2), reader.settled(atom.args[0])) * sign


def _divergence(reader: Arguments, atom: cp.Expression) -> Affine:
    """``x * log(x / y)``, less ``x - y`` for ``kl_div``."""
    x, y = (broadcast(reader.settled(argument), argument.shape, atom) for argument in atom.args)
    if x.blocks and (y.blocks or y.offsets.min() > 0):
        value = shapes.smooth(reader.draft, ENTROPY, x, shapes.divisor(reader.draft, y))
    elif x.blocks:  # x must be 0 wherever y is
        reader.draft.limit(x.take(np.flatnonzero(y.offsets <= 0)), sides=())
        is_open = y.offsets > 0
        value = shapes.smooth(reader.draft, ENTROPY, x, constant(np.where(is_open, y.offsets, 1.0))) * is_open
    else:
        value = (
            shapes.smooth(reader.draft, LOG, y * (1 / np.where(x.offsets > 0, x.offsets, 1.0))) * x.offsets
        )
    return value if isinstance(atom, cp.rel_entr) else value - x + y


def _norm(reader: Arguments, atom: cp.Expression) -> Affine:
    p = float(atom.original_p)
    if p < 1:
        return shapes.norm(reader.draft, reader.settled(atom.args[0]), groups(atom), p)
    level, both_sides = _magnitude(reader, atom.args[0])
    return shapes.norm(reader.draft, level, groups(atom), p, both_sides=both_sides)


def _largest_magnitude(reader: Arguments, atom: cp.Expression) -> Affine:
    level = reader.settled(atom.args[0])
    return shapes.maximum(reader.draft, Affine.joined([level, -level]), np.tile(groups(atom), 2))


def _sorted_product(reader: Arguments, atom: cp.Expression) -> Affine:
    """``dotsort``: each step between its sorted coefficients prices the sum of so many largest entries."""
    level = reader.draft.copied(reader.settled(atom.args[0]))
    coefficients = np.sort(np.append(entries(atom.args[1]), np.zeros(len(level) - atom.args[1].size)))
    together = np.zeros(len(level), dtype=int)
    sums = [
        shapes.sum_largest(reader.draft, level, together, len(level) - index - 1) * float(step)
        for index, step in enumerate(np.diff(coefficients))
        if step > 0
    ]
    return total([level.summed() * float(coefficients[0]), *sums])


def _geometric_mean(reader: Arguments, atom: cp.Expression) -> Affine | None:
    shares = np.array(atom.p, dtype=float)
    if atom.size > 1 or len(shares) != atom.args[0].size:
        return None
    return shapes.geometric_mean(reader.draft, reader.settled(atom.args[0]), shares / shares.sum())


def _spectral(reader: Arguments, atom: cp.Expression) -> Affine | None:
    """CVXPY makes a matrix that is not symmetric equal its transpose, which is left to its compiler."""
    *vectors, matrix = map(reader.read, atom.args)
    if atom.args[-1].ndim != 2 or not spectral.is_symmetric(matrix):
        return None
    if isinstance(atom, cp.lambda_max):
        return spectral.largest_eigenvalue(reader.draft, matrix)
    if isinstance(atom, cp.log_det):
        return spectral.log_determinant(reader.draft, matrix)
    return (
        spectral.inverse_form(reader.draft, vectors[0], matrix)
        if len(vectors[0]) ** 2 == len(matrix)
        else None
    )


def _of_first(function: Callable[[Draft, Affine, cp.Expression], Affine]) -> Rule:
    return lambda reader, atom: function(reader.draft, reader.settled(atom.args[0]), atom)


RULES: dict[type, Rule] = {
    cp.abs: _absolute,
    cp.maximum: _extreme,
    cp.minimum: _extreme,
    internals.Power: _power,
    cp.quad_over_lin: _squares,
    internals.QuadForm: _quadratic_form,
    cp.rel_entr: _divergence,
    cp.kl_div: _divergence,
    internals.Pnorm: _norm,
    cp.norm_inf: _largest_magnitude,
    cp.dotsort: _sorted_product,
    internals.GeoMean: _geometric_mean,
    cp.lambda_max: _spectral,
    cp.log_det: _spectral,
    cp.MatrixFrac: _spectral,
    cp.norm1: lambda reader, atom: _absolute(reader, atom).summed(groups(atom), atom.size),
    cp.max: lambda reader, atom: shapes.maximum(reader.draft, reader.read(atom.args[0]), groups(atom)),
    cp.min: lambda reader, atom: -shapes.maximum(reader.draft, -reader.read(atom.args[0]), groups(atom)),
    cp.log1p: _of_first(lambda draft, level, atom: -shapes.smooth(draft, LOG, level + 1.0)),
    cp.log: _of_first(lambda draft, level, atom: -shapes.smooth(draft, LOG, level)),
    cp.entr: _of_first(lambda draft, level, atom: -shapes.smooth(draft, ENTROPY, level)),
    cp.exp: _of_first(lambda draft, level, atom: shapes.smooth(draft, EXP, level)),
    cp.xexp: _of_first(lambda draft, level, atom: shapes.smooth(draft, XEXP, level)),
    cp.logistic: _of_first(lambda draft, level, atom: shapes.smooth(draft, LOGISTIC, level)),
    internals.HuberAtom: _of_first(
        lambda draft, level, atom: shapes.huber(draft, level, float(atom.M.value))
    ),
    cp.log_sum_exp: _of_first(lambda draft, level, atom: shapes.log_sum_exp(draft, level, groups(atom))),
    cp.sum_largest: _of_first(
        lambda draft, level, atom: shapes.sum_largest(draft, level, groups(atom), atom.k)
    ),
}
