"""A start for one divergence ball: a scalar search for its multiplier.

At a fixed multiplier, an entropy plus an entropy, or a square plus a square, is again one such penalty. The
weights then come from its kernel, which costs far less than a Newton step in all of them.
"""

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.arrays import added, dot
from upcvx.penalties.power import Power
from upcvx.penalties.separable import Separable
from upcvx.solvers.newton.conditions import Conditions
from upcvx.solvers.newton.points import completed
from upcvx.solvers.program.domains import STAND_INS
from upcvx.solvers.program.program import Point, Program

MAX_STEPS = 16
MAX_LOG_STEP = 3.0  # where the divergence saturates, a secant would leap out of the range of floats
SOLVED = 1e-13  # the relative miss of the radius, or change of the multiplier, that is rounding
SAME = 1e-12  # strengths this close are one strength, up to the rounding of their scales


def _exponent(program: Program) -> float | None:
    """1 or 2, if the program is a total and one ball, and its curves on all weights have that exponent."""
    is_ball = len(program.rows.offsets) == 2 and len(program.part_curves) == 1 and program.is_owner[1]
    if not is_ball or program.total is None or program.forms or program.width > program.items:
        return None
    exponents = {curve.penalty.q if isinstance(curve.penalty, Power) else None for curve in program.curves}
    movable = np.count_nonzero(program.movable[: program.items])
    if exponents == {1} and np.any(program.part_curves[0].offsets):
        return None
    return (
        exponents.pop() if exponents in ({1}, {2}) and len(program.part_curves[0].scales) == movable else None
    )


def on_the_ball(program: Program, watch: Watch) -> Point | None:
    """The optimum, if the program is of this kind, in the problems in which its ball binds."""
    q = _exponent(program)
    if q is None:
        return None
    items, (ball,) = program.items, program.part_curves
    typical = program.start.mean()
    values = np.full(program.costs.shape, typical)
    own = Conditions(program, Point(values, np.zeros((*values.shape[:-1], 2))))
    own_slopes, own_bends = own.slopes[..., :items], own.bends[..., :items]
    slopes, bends = np.asarray(own.jacobian)[..., 1, :], np.ones(items)
    bends[ball.at] = np.atleast_2d(own.curves[-1].bends)[0]
    is_uniform = all(
        (np.ptp(b[..., ball.at], axis=-1) <= SAME * b[..., ball.at].max()).all() for b in (bends, own_bends)
    )
    if (q == 1 and not is_uniform) or not bends.all():
        return None

    floors = np.where(program.lower[:items] > STAND_INS[1], program.lower[:items], 0.0)

    def minimiser(slopes: Array, bends: Array) -> Array:
        costs = np.atleast_2d(slopes if is_uniform else slopes - bends * typical).T
        strengths = np.atleast_2d(bends).T
        problem = Separable(
            costs=np.ascontiguousarray(costs),
            strength=strengths[ball.at][0] * typical ** (2 - q) if is_uniform else 1.0,
            log_prior=None if is_uniform else np.broadcast_to(-np.log(strengths), costs.shape),
            lower=np.broadcast_to(floors[:, None], costs.shape),
            upper=np.broadcast_to(program.upper[:items, None], costs.shape),
            total=program.total,
        )
        return np.maximum(Power(q).minimise(problem).T.reshape(slopes.shape), program.lower[:items])

    def level(weights: Array) -> Array:
        return program.rows.levels(weights)[..., 1:] + dot(
            ball.scales, ball.penalty.value(ball.levels(weights))
        )

    least = level(minimiser(slopes, bends))
    # The multiplier at which the ball's quadratic model binds, if the costs act alone.
    price = np.log(np.var(own_slopes, axis=-1, keepdims=True) * added(1 / bends) / (-2 * least)) / 2
    if not (least < 0).all():
        return None
    price = np.where(np.isfinite(price), price, 0.0)
    rate = np.full(price.shape, -2.0)  # the divergence goes about as the inverse square of the multiplier
    last = None
    for count in range(MAX_STEPS):
        weights = minimiser(own_slopes + np.exp(price) * slopes, own_bends + np.exp(price) * bends)
        miss = np.log1p(level(weights) / -least)
        watch.step("multiplier of the ball", count, float(np.nanmax(abs(miss), initial=0.0)))
        if last is not None:
            rate = np.where(price == last[0], rate, np.minimum((miss - last[1]) / (price - last[0]), -SOLVED))
        is_open = np.minimum(abs(miss), abs(miss / rate)) > SOLVED
        if not is_open.any() or count == MAX_STEPS - 1:
            break
        last = price, miss
        price = price - is_open * np.clip(miss / rate, -MAX_LOG_STEP, MAX_LOG_STEP)
    if not (abs(miss) < SOLVED**0.5).any():
        return None
    point = completed(program, weights, np.concatenate([np.zeros(price.shape), np.exp(price)], axis=-1))
    program.sides(point.values)[..., 0, 1] = 0.0
    shares = weights * ((weights > program.lower[:items]) & (weights < program.upper[:items]))
    point.multipliers[..., :1] = -dot(shares, Conditions(program, point).slopes[..., :items]) / added(shares)
    return point
