"""The paradigms that minimise ``sum(a * f)`` plus a fixed penalty on the weights."""

from abc import abstractmethod
from functools import lru_cache
from typing import Self

import numpy as np

from upcvx.base.arrays import namespace
from upcvx.base.errors import InfeasibleError, InputError, SolveError
from upcvx.base.inputs import EPS, Array
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Paradigm
from upcvx.paradigms.changes import penalised_change, rebalanced
from upcvx.paradigms.direct import DirectlyWeighted
from upcvx.penalties.base import Penalty
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import simplex_weights
from upcvx.penalties.separable import Separable

TOLERANCE = 1e-8  # on each weight, as for WeightProblem.solve
HARMLESS = 1e-11  # if rounding the slope moves an equal share less than this, no proof is needed
KINK_WIDTH = 1e-12  # a weight this near a kink, relative to its size, sits on it
KINK_JUMP = 1e4  # times what the curvature and rounding explain, a rise of the slope is a jump


class Penalised(DirectlyWeighted):
    """A subclass supplies `strength_and_penalty` and `explain`. All else follows from the penalty."""

    is_penalised = True
    has_fixed_objective = True

    @property
    @abstractmethod
    def strength_and_penalty(self) -> tuple[float, Penalty]: ...

    @property
    def power(self) -> tuple[float, float] | None:
        strength, penalty = self.strength_and_penalty
        return (strength, penalty.q) if isinstance(penalty, Power) else None

    def solve_columns(self, losses: Array) -> Array:
        return self._solve_with(losses, *self.strength_and_penalty)

    def _solve_with(self, losses: Array, strength: float, penalty: Penalty) -> Array:
        """The weights under any penalty, or an error where there are none or rounding hides them."""
        if isinstance(penalty, Power):
            return simplex_weights(losses, strength, penalty.q)
        self._check_room(losses, penalty)
        problem = Separable(losses, strength, None, lower=np.array(0.0), upper=np.array(np.inf), total=1.0)
        weights = penalty.minimise(problem)
        if not np.isfinite(weights).all() or _is_noisy(penalty, len(losses)):
            bound = penalty.error_bound(problem, weights).max()
            if bound > TOLERANCE:
                raise SolveError(
                    f"Rounding errors in the slope of {self} leave its weights uncertain by {bound:.1g}. "
                    "Write it without terms that are far larger than its curvature."
                )
        return weights

    def derivative_of_columns(
        self, losses: Array, weights: Array, direction: Array, transpose: bool = False
    ) -> Array:
        """The Jacobian is the Hessian of the value, so it is its own transpose."""
        if self.power is None:
            return self._general_derivative(weights, direction)
        return penalised_change(weights, direction, *self.power)

    def check_derivative(self, losses: Array, weights: Array) -> None:
        if self.power is None:
            if ((self._responses(weights) == np.inf).sum(axis=0) > 1).any():
                raise InputError(f"The weights of {self} jump at these losses: several lie where it is flat.")
        elif self.power[0] == 0:
            refuse_ties(self, weights)

    def unified_for(self, losses: Array) -> Self:
        return self

    def lower(self, losses: Array, total: float | None) -> Objective:
        return Objective(losses, *self.strength_and_penalty)

    def cost_change(self, losses: Array, weights: Array, direction: Array, transpose: bool = False) -> Array:
        return np.where(losses < np.inf, direction, 0.0)

    def _penalty_at(self, losses: Array, weights: Array) -> Array:
        xp = namespace(losses)
        strength, penalty = self.strength_and_penalty
        return strength * xp.sum(xp.where(losses < xp.inf, penalty.value(weights), 0.0), axis=0)

    def _check_room(self, losses: Array, penalty: Penalty) -> None:
        """Some weights lie where the penalty is defined exactly if equal ones do."""
        low, high = penalty.interval
        counts = np.count_nonzero(losses < np.inf, axis=0)
        for count in (np.min(counts), np.max(counts)):
            share = np.array(1 / count)
            if not low < share < high and penalty.value(share) == np.inf:
                raise InfeasibleError(
                    f"{self} is finite only between {low:g} and {high:g}, and no {count} such weights "
                    "sum to 1."
                )

    def _responses(self, weights: Array) -> Array:
        """``1 / phi''``. It is inf on a flat stretch, and 0 for a weight that sits at an end or on a kink."""
        penalty = self.strength_and_penalty[1]
        low, high = penalty.interval
        curvatures = penalty.curvature(weights)
        moves = (weights > low) & (weights < high)
        if not penalty.is_regular:
            below = penalty.slope(weights * (1 - KINK_WIDTH))
            above = penalty.slope(weights * (1 + KINK_WIDTH))
            explained = KINK_WIDTH * weights * curvatures + EPS * abs(above)
            moves &= above - below <= KINK_JUMP * explained
        return np.where(moves, 1 / curvatures, 0.0)

    def _general_derivative(self, weights: Array, direction: Array) -> Array:
        """A weight on a flat stretch takes up the others' change. Several there share it."""
        responses = self._responses(weights)
        flat = responses == np.inf
        shares = flat / np.maximum(flat.sum(axis=0), 1)
        responses = np.where(flat, 0.0, responses)
        change = responses * ((direction * shares).sum(axis=0) - direction)
        change -= shares * change.sum(axis=0)
        curved = responses.any(axis=0) & ~flat.any(axis=0)
        return np.where(curved, rebalanced(responses, -direction), change) / self.strength_and_penalty[0]


def affine_objective(losses: Array, constant: float, slope: float, total: float | None) -> Objective:
    """For the penalty ``constant + slope * a``. At a fixed total its slope would only round the losses."""
    offset = constant * (losses < np.inf).sum(axis=0)
    if total is None:
        return Objective(costs=losses + slope, strength=0.0, penalty=Power(2.0), offset=offset)
    return Objective(costs=losses, strength=0.0, penalty=Power(2.0), offset=offset + slope * total)


def refuse_ties(paradigm: Paradigm, weights: Array) -> None:
    """For the derivative of weights that all go to the smallest loss."""
    if (weights.max(axis=0) < 1).any():
        raise InputError(f"The weights of {paradigm} jump where the smallest losses tie.")


@lru_cache
def _is_noisy(penalty: Penalty, count: int) -> bool:
    """Whether the slope's rounding errors are large beside its rise around an equal share."""
    low, high = penalty.interval
    shares = low + min(1 / count, (high - low) / 2) * np.array([0.5, 1.0, 1.5])
    first, _, last = penalty.slope(shares)
    errors = penalty.slope_error(shares) * (shares[-1] - shares[0])
    return penalty.is_regular and not errors.max() < HARMLESS * (last - first)
