"""Rounds against the worst case: the least, over x, of the most of ``a @ losses(x) - cost(a)`` over a.

Any x gives an upper bound. Any feasible weights give a lower one, by one fit to them. Refitting to the
worst weights at x would circle, so the rounds climb that lower bound instead. It is concave in the
weights, its slopes are the losses at their fit, and its curvature is learned from the last steps.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from upcvx.base.errors import InputError, SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.learning.learner import Learner, Settings, Start
from upcvx.learning.point import Layout, Point, is_same_array
from upcvx.learning.rounds import ROUNDING, Rounds, run_rounds
from upcvx.learning.weighing import Weighing, solved, weight_problem

MEMORY = 20  # steps from which the curvature is learned; older ones mislead more than they tell
CANCELLED = 16 * EPS  # of the terms that are taken off a value again, to leave the cost of its weights
RIDGE = 1e-8  # keeps the curvature finite where two steps are nearly parallel
STIFFER = 4  # multiplies the damping after a step that lowered the bound
SOFTER = 3  # divides it after a step that met little more curvature than its model had
AS_EXPECTED = 1.3  # times the curvature of the model is still little more
PROGRESS = 0.999  # a round must bring the gap below this share of what it was
PATIENCE = 40  # rounds without that; in fewer, the damping may still be finding its size
NOISY_PATIENCE = 10  # and where noise explains the gap
NOISY_GAP = 1e-5  # relative; up to this, the noise of a numerical fit explains a gap that stays


class Bid(NamedTuple):
    """Weights, their penalty, and the losses of their fit. Weights that may be infeasible cost +inf."""

    weights: Array
    cost: float
    losses: Array
    pull: Array  # the losses for which their step found them

    def value_at(self, point: Point) -> float:
        return float(np.vdot(self.weights, point.losses)) + point.penalty - self.cost


@dataclass(frozen=True, eq=False, kw_only=True)
class Saddle(Point):
    """The model with the lowest value so far, and the weights with the highest bound."""

    bid: Bid
    bound: float = -math.inf
    damping: float
    steps: tuple[tuple[Array, Array], ...] = ()  # each a move of the weights, and the fall of the losses
    idle: int = 0  # rounds since the last progress
    harm: float = 0.0  # by how much the last fit was worse than the model it started from
    has_moved: bool = False  # whether any fit changed x by more than rounding
    least_size: float

    @property
    def gap(self) -> float:
        return max(self.value - self.bound, 0.0)

    @property
    def unit(self) -> float:
        sizes = abs(self.losses)
        return float(np.vdot(self.weights, sizes) + abs(self.penalty) or sizes.max() or 1.0)

    @property
    def is_stalled(self) -> bool:
        return self.idle >= (NOISY_PATIENCE if self.is_noise(self.gap) and self.has_moved else PATIENCE)

    def change_from(self, previous: Self) -> tuple[float, float]:
        """The gap is taken from the value before the last fit, which so has to confirm that model."""
        gap = max(previous.value - self.bound - ROUNDING * (abs(self.value) + self.least_size), 0.0)
        rise = 0.0 if self.is_noise(self.harm) else self.harm / self.unit
        return rise, (0.0 if self.is_stalled else gap / self.unit)

    def is_noise(self, difference: float) -> bool:
        """Whether a fit's errors explain ``difference``. If x never moved, as on exact data, they do."""
        return not self.has_moved or difference <= NOISY_GAP * (self.unit + self.least_size)


@dataclass(frozen=True)
class Adversary(Learner):
    """A learner whose weights go to the larger losses. Its fit cannot resolve losses below ``least_size``."""

    least_size: float = 0.0

    def __post_init__(self) -> None:
        if not self.paradigm.is_penalised:
            raise InputError(
                f"worst_case=True needs a fixed penalty on the weights, which {self.paradigm} does not have: "
                "its weights are defined only for favouring small losses. Use None, Entropy, Unified, "
                "LogBarrier or Custom."
            )

    def weigh(self, losses: Array, layout: Layout) -> Weighing:
        if np.isinf(losses).any():
            raise InputError(
                "With worst_case=True every loss must be finite. Bound a weight to leave it out."
            )
        weighing = super().weigh(-losses, layout)
        return weighing._replace(value=-weighing.value)

    def run(self, x0: Any, first: Array | None = None, **settings: Unpack[Settings]) -> Rounds[Point]:
        """Climb from the model ``x0`` and the weights ``first``, which need not be feasible."""
        point = self.point(self.first_model(Start(None, first)) if x0 is None else x0)
        typical = point.weights.mean() or 1.0
        spread = point.losses.std() + abs(point.losses).mean() + self.least_size or 1.0
        weights = np.full_like(point.weights, typical) if first is None else first
        start = Saddle(
            **vars(point),
            bid=Bid(weights, math.inf, point.losses, point.losses),
            damping=spread / typical,
            least_size=self.least_size + EPS * spread,
        )
        rounds = run_rounds(start, self._advance, done=int(x0 is None), **settings)
        end = rounds.state
        if rounds.problem and rounds.n_iter < settings["max_iter"]:
            end = replace(end, bound=-math.inf)  # a fit that did harm is not exact, and proves nothing
        rounds = replace(rounds, state=end, movement=end.gap / end.unit)
        if not end.is_stalled or end.is_noise(end.gap):
            return rounds
        problem = (
            f"The gap stopped closing at {end.gap:.3g}, beside a value of {end.value:.10g}. That happens if "
            "the fit is inexact, if it has several minimisers, or if the losses are not convex."
        )
        return replace(rounds, converged=False, problem=problem)

    def _advance(self, state: Saddle) -> Saddle:
        """Move the weights, fit a model to them, and keep what improves either bound."""
        try:
            weights, cost, pull, bend = self._step(state)
        except SolveError:
            if not state.steps:
                raise
            return replace(state, steps=(), idle=state.idle + 1)  # curvature learned from noise may be wild
        fitted = self.fitted(weights, state)
        bid = Bid(weights, cost, fitted.losses, pull)
        # An inexact fit overstates its bound, so each bound also answers to the other model.
        old_bound = min(state.bound, state.bid.value_at(fitted))
        new_bound = min(bid.value_at(fitted), bid.value_at(state))
        has_risen = new_bound >= old_bound - ROUNDING * (state.unit + abs(cost))
        leader, bound = (bid, new_bound) if has_risen else (state.bid, old_bound)

        move = weights - state.bid.weights
        fall = state.bid.losses - fitted.losses
        met = np.vdot(move, fall)
        damping = state.damping
        expected = bend + damping * np.vdot(move, move)
        if not has_risen:
            damping = max(STIFFER * damping, expected / (np.vdot(move, move) or 1.0))
        elif met < AS_EXPECTED * expected:
            damping /= SOFTER
        # The rows of a matrix are solved apart, so no curvature can couple them.
        is_telling = met > 0 and state.bound > -math.inf and move.ndim == 1

        best = fitted if fitted.value < state.value else state
        return replace(
            state,
            **{name: getattr(best, name) for name in ("x", "losses", "penalty", "value")},
            weights=leader.weights,
            coefficients=leader.weights,
            bid=leader,
            bound=bound,
            damping=damping,
            steps=(*state.steps, (move, fall))[-MEMORY:] if is_telling else state.steps,
            idle=0 if best.value - bound < PROGRESS * state.gap else state.idle + 1,
            harm=bid.value_at(fitted) - new_bound,
            has_moved=state.has_moved or not is_same_array(fitted.x, state.x),
        )

    def _step(self, state: Saddle) -> tuple[Array, float, Array, float]:
        """The weights at the top of a quadratic model of the bound, their cost, their pull, and its bend.

        They solve the user's weight problem with a further penalty, and so are certified to be feasible.
        """
        import cvxpy as cp

        centre, _, slopes, last_pull = state.bid
        problem = weight_problem(self.paradigm, -slopes, state.layout, self.weight_model, keeps_losses=True)
        root = _root_of_curvature(state.steps) if state.steps else np.zeros((0, centre.shape[-1]))
        if problem.across is None or centre.ndim == 1:
            damping = state.damping
            problem = problem.penalize(lambda a: damping / 2 * cp.sum_squares(a))
            pull = slopes + damping * centre  # what is linear in that penalty may differ from row to row
        else:  # it takes no further penalty, but its own is strictly convex, and holds back a lagging pull
            damping = 0.0
            lag = state.damping * centre.mean() / (abs(slopes).mean() or 1.0)
            pull = (slopes + lag * last_pull) / (1 + lag)
        if state.steps:
            problem = problem.penalize(lambda a: cp.sum_squares(root @ a - root @ centre) / 2)
        weights, value = solved(problem, -pull)
        bend = np.sum(((weights - centre) @ root.T) ** 2)
        cost = value + np.vdot(pull - damping / 2 * weights, weights) - bend / 2
        return weights, float(cost + CANCELLED * np.vdot(abs(pull), weights)), pull, float(bend)


def _root_of_curvature(steps: tuple[tuple[Array, Array], ...]) -> Array:
    """L, such that ``L.T @ L`` maps each move to its fall if the bound is quadratic (Nystrom's method).

    How far ``moves @ falls.T`` is from symmetric shows how far it is not, and lessens what is believed.
    """
    moves, falls = np.stack(steps, axis=1)
    lengths = np.sqrt(np.vecdot(moves, falls))[:, None]
    falls = falls / lengths
    products = (moves / lengths) @ falls.T
    eigenvalues, directions = np.linalg.eigh((products + products.T) / 2)
    doubts = np.linalg.norm((products - products.T) / 2 @ directions, axis=0)
    return (directions / np.sqrt(abs(eigenvalues) + doubts + RIDGE)).T @ falls
