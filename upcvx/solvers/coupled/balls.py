"""A start for one divergence ball: a scalar search for its multiplier.

At a fixed multiplier, an entropy plus an entropy, or a square plus a square, is again one such penalty.
The weights then have a closed form, which costs far less than a Newton step in all of them.
"""

from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.functions import Itemwise, Term
from upcvx.penalties.power import Power
from upcvx.penalties.separable import Separable
from upcvx.solvers.coupled.program import Point, Program

MAX_STEPS = 40
MAX_LOG_STEP = 3.0  # where the divergence saturates, a secant would leap out of the range of floats
SOLVED = 1e-14  # the relative miss of the radius that rounding allows
SAME = 1e-12  # strengths this close are one strength, up to the rounding of their scales


@dataclass(frozen=True, eq=False)
class Expansion:
    """A function's slopes and curvatures at typical weights, which fix it within its family."""

    slopes: Array
    curvatures: Array | float

    @classmethod
    def of(cls, linear: Array, terms: tuple[Term, ...], typical: float) -> "Expansion":
        at = np.full(1, typical)
        slopes = linear + sum(term.gradient(at) for term in terms if isinstance(term, Itemwise))
        curvatures = np.atleast_1d(sum(term.diagonal(at) for term in terms if isinstance(term, Itemwise)))
        is_uniform = np.ptp(curvatures) <= SAME * curvatures[0]
        return cls(slopes, float(curvatures[0]) if is_uniform else curvatures)


def _family(program: Program) -> float | None:
    """1 or 2, if the program is a total and one ball, and all its terms have that exponent."""
    if len(program.curves) != 1 or len(program.limits) != 2 or program.total is None:
        return None
    if program.kinks or program.width > program.items:
        return None
    exponents = set()
    for term in program.objective.terms + program.curves[0][1].terms:
        if not isinstance(term, Itemwise) or not isinstance(term.penalty, Power):
            return None
        if term.penalty.q == 1 and np.any(term.offsets):
            return None
        exponents.add(term.penalty.q)
    return exponents.pop() if exponents in ({1}, {2}) else None


def start(program: Program, watch: Watch) -> Point | None:
    """The optimum, if the program is of this kind and its ball binds."""
    q = _family(program)
    if q is None:
        return None
    curve, typical = program.curves[0][1], program.typical
    linear = program.rows[[1]].sum(axis=0)
    own = Expansion.of(program.costs, program.objective.terms, typical)
    ball = Expansion.of(linear, curve.terms, typical)
    is_uniform = np.ndim(own.curvatures) == np.ndim(ball.curvatures) == 0
    if (q == 1 and not is_uniform) or not np.all(ball.curvatures):
        return None
    lower, upper = (bounds[:, None] for bounds in program.plain_bounds())

    def minimiser(slopes: Array, curvatures: Array | float) -> Array:
        problem = Separable(
            costs=(slopes if q == 1 or is_uniform else slopes - curvatures * typical)[:, None],
            strength=float(curvatures * typical ** (2 - q)) if is_uniform else 1.0,
            log_prior=None if is_uniform else -np.log(curvatures * np.ones(len(slopes)))[:, None],
            lower=lower,
            upper=upper,
            total=program.total,
        )
        return Power(q).minimise(problem)[:, 0]

    def reached(weights: Array) -> float:
        return curve.curved_value(weights) + linear @ weights

    least = reached(minimiser(ball.slopes, ball.curvatures))
    radius = program.limits[1] - least
    # The logarithm of the divergence is nearly linear in that of the multiplier, with slope -2.
    log_price = _first_guess(own, ball, radius)
    slope = -2.0
    below, above = -np.inf, np.inf
    last = None
    for count in range(MAX_STEPS if radius > 0 else 0):
        price = np.exp(log_price)
        weights = minimiser(own.slopes + price * ball.slopes, own.curvatures + price * ball.curvatures)
        miss = np.log(max((reached(weights) - least) / radius, SOLVED))
        watch.step("multiplier of the ball", count, abs(miss))
        if last is not None:
            slope = min((miss - last[1]) / (log_price - last[0]), -SOLVED)
        if abs(miss) <= SOLVED * (1 + abs(least) / radius) or abs(miss / slope) <= SOLVED:
            return _point(program, weights, price)
        last = log_price, miss
        if miss > 0:
            below = log_price
        else:
            above = log_price
        log_price -= np.clip(miss / slope, -MAX_LOG_STEP, MAX_LOG_STEP)
        if not below < log_price < above:
            log_price = (below + above) / 2
        if log_price < np.log(SOLVED):  # the ball does not bind
            return None
    return None


def _first_guess(own: Expansion, ball: Expansion, radius: float) -> float:
    """The log of the multiplier at which the ball's quadratic model binds, if the costs act alone."""
    price = np.sqrt(np.var(own.slopes) * np.mean(1 / ball.curvatures) * len(own.slopes) / (2 * radius))
    return float(np.fmin(np.fmax(np.log(price), -MAX_LOG_STEP), MAX_LOG_STEP))


def _point(program: Program, weights: Array, price: float) -> Point:
    """With the multiplier of the total that balances the slope of the largest free weight."""
    weights = np.maximum(weights, program.lower)
    item = np.argmax(np.where(weights < program.upper, weights - program.lower, 0.0))
    at = weights[[item]]
    slope = program.costs[item] + price * program.rows[1, item]
    for function, factor in ((program.objective, 1.0), (program.curves[0][1], price)):
        for term in function.terms:
            assert isinstance(term, Itemwise)
            slope += factor * np.broadcast_to(term.gradient(at), weights.shape)[item]
    return Point(weights, np.array([-slope, price]))
