"""The paradigms that minimise a power mean of the losses. Their weights are powers of the losses."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from upcvx.base.arrays import may_be_any, namespace
from upcvx.base.errors import InputError, NonConvexError
from upcvx.base.exponents import exponents
from upcvx.base.inputs import Array, number
from upcvx.base.means import log_ratio, log_sum_exp
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation, Paradigm
from upcvx.paradigms.changes import cost_change_with_lam, inverse_powers_change, over
from upcvx.paradigms.hooks import uses_array_api
from upcvx.paradigms.penalised import refuse_ties
from upcvx.paradigms.unified import LogBarrier, Unified, unified_at
from upcvx.penalties.power import Power

MODERATE_DECAY = 16  # within this factor of 1, a rounded or underflowed ratio moves no weight visibly
LOG_VANISHING = 60  # a zero loss is lowered as one 26 digits below the rest, in loss and in weight


def _relative_powers(losses: Array, decay: float) -> tuple[Array, Array, Array]:
    """``(best / losses)**decay``, that ratio itself, and the best loss. At the best the ratio is 1."""
    xp = namespace(losses)
    best = xp.min(losses, axis=0)
    ratios = best / losses
    if may_be_any(best == 0):
        ratios = xp.where(losses == 0, 1.0, abs(ratios))
    if decay == 0:
        powers = xp.astype(losses < xp.inf, losses.dtype)
    elif decay == math.inf:
        powers = xp.astype(losses == best, losses.dtype)
    elif decay == 1:
        powers = ratios
    elif decay == 2:
        powers = ratios * ratios
    elif 1 / MODERATE_DECAY <= decay <= MODERATE_DECAY:
        powers = xp.exp(decay * xp.log(ratios))
    else:
        powers = xp.exp(-decay * log_ratio(losses, best))
    return powers, ratios, best


def inverse_powers(losses: Array, decay: float) -> Array:
    """``losses**-decay``, scaled to sum to 1. Zero losses share it all."""
    powers = _relative_powers(losses, decay)[0]
    return powers / namespace(powers).sum(powers, axis=0)


class PowerLaw(Paradigm):
    """Weights proportional to ``losses**-decay``, for losses >= 0."""

    needs_nonnegative = True
    is_penalised = False
    has_fixed_objective = True

    @property
    @abstractmethod
    def decay(self) -> float: ...

    def solve_columns(self, losses: Array) -> Array:
        return inverse_powers(losses, self.decay)

    def derivative_of_columns(
        self, losses: Array, weights: Array, direction: Array, transpose: bool = False
    ) -> Array:
        return inverse_powers_change(losses, weights, direction, self.decay, transpose)

    def check_derivative(self, losses: Array, weights: Array) -> None:
        if self.decay == math.inf:
            refuse_ties(self, weights)
        elif self.decay and losses.min() == 0:
            raise InputError(f"The weights of {self} have no derivative at a zero loss.")

    def _at_lam_prime(self, losses: Array, q: float) -> Unified:
        """Theorem 5, as ``|lam' q| = f * a**(1 - q)`` at the best item, which cannot overflow."""
        top_share = self.shares_of_columns(losses).max()
        return unified_at(np.log(losses.min()) + (1 - q) * np.log(top_share), q, self)


@uses_array_api
@dataclass(frozen=True)
class ExponentialDecay(PowerLaw):
    """Minimise ``sum(b**gamma * f)`` over the simplex (the paper's ED, Lemma 6).

    The weights are b, and the coefficients ``b**gamma``. gamma is the fuzzifier m of fuzzy
    c-means; at gamma = 1 the smallest losses share all the weight.

    >>> ExponentialDecay(gamma=2).weights([3, 4]) * 7
    array([4., 3.])
    """

    has_weight_variable = True

    gamma: float = field(default=2.0, metadata={"meaning": "weights go as f**(1 / (1 - gamma))"})

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", number(self.gamma, "gamma"))
        if self.gamma < 1:
            raise NonConvexError(
                f"gamma={self.gamma} would not favour small losses in a convex way. "
                "Use gamma >= 1 (the fuzzifier m of fuzzy c-means), such as 2."
            )

    @property
    def decay(self) -> float:
        return 1 / (self.gamma - 1) if self.gamma > 1 else math.inf

    def coefficients_and_value(self, losses: Array) -> tuple[Array, Array]:
        # b**gamma is b * value / f, which needs no further power of each loss.
        powers, ratios, best = _relative_powers(losses, self.decay)
        total = namespace(powers).sum(powers, axis=0)
        shrink = total ** (1 - self.gamma)
        powers *= ratios
        powers *= shrink / total
        return powers, best * shrink

    def shares_of_columns(self, losses: Array) -> Array:
        return inverse_powers(losses, self.gamma * self.decay)

    def coefficients_at(self, weights: Array) -> Array:
        return weights**self.gamma

    def shares_at(self, weights: Array) -> Array:
        xp = namespace(weights)
        shares = (weights / xp.max(weights, axis=0)) ** self.gamma
        return shares / xp.sum(shares, axis=0)

    def coefficients_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        is_zero = weights == 0
        slopes = self.gamma * (weights + is_zero) ** (self.gamma - 1) * ~is_zero
        return self.weights_gradient(losses, weights, slopes * direction)

    def shares_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        shares = self.shares_at(weights)
        return inverse_powers_change(losses, shares, direction, self.gamma * self.decay, transpose=True)

    def unified_for(self, losses: Array) -> Unified:
        return self._at_lam_prime(losses, 1 / self.gamma)

    def lower(self, losses: Array, total: float | None) -> Objective:
        """No costs, and the free weights as a prior: ``f * b**gamma`` is ``w**(1-gamma) * b**gamma``."""
        if self.gamma == 1:
            return Objective(losses, 0.0, Power(2.0))
        r = self.gamma - 1
        present = losses < np.inf
        reference = np.nan_to_num(np.where(losses > 0, losses, np.inf).min(axis=0), posinf=1.0)
        logs = np.where(losses > 0, -log_ratio(losses, reference) / r, LOG_VANISHING / min(r, 1))
        log_total = log_sum_exp(logs)
        gain = self.gamma * r * np.exp(np.log(reference) - r * log_total)
        return Objective(
            costs=np.where(present, 0.0, np.inf),
            strength=1.0,
            penalty=Power(self.gamma),
            log_prior=np.where(present, logs - log_total, 0.0),
            gain=gain,
            penalty_scale=1 / gain,
            has_ties=(losses == 0).sum(axis=0) > 1,
        )

    def cost_change(self, losses: Array, weights: Array, direction: Array, transpose: bool = False) -> Array:
        """Each marginal cost, ``(b / w)**(gamma - 1) / (gamma - 1)``, is proportional to its own loss."""
        if self.gamma == 1:
            return np.where(losses < np.inf, direction, 0.0)
        levels = weights / np.exp(self.lower(losses, total=1.0).log_prior)  # type: ignore[arg-type]
        return np.where(weights > 0, over(self.decay, losses) * levels ** (self.gamma - 1) * direction, 0.0)

    def explain(self) -> Explanation:
        forms = exponents(gamma=self.gamma)
        return Explanation(
            paradigm=repr(self),
            objective=f"sum(b**{self.gamma:g} * f)",
            cell="linear" if self.gamma == 1 else "ED",
            sparse=self.gamma == 1,
            mean_order=forms.order,
            equivalents=(_theorem_5(forms.q),),
        )


class Concave(PowerLaw):
    """A concave function of each loss, summed. It has no weight variable of its own."""

    has_weight_variable = False

    @abstractmethod
    def value_of_columns(self, losses: Array) -> Array: ...

    @abstractmethod
    def coefficients_of_columns(self, losses: Array) -> Array: ...

    def coefficients_and_value(self, losses: Array) -> tuple[Array, Array]:
        return self.coefficients_of_columns(losses), self.value_of_columns(losses)

    def shares_of_columns(self, losses: Array) -> Array:
        return self.solve_columns(losses)

    def coefficients_at(self, weights: Array) -> Array:
        raise InputError(f"The coefficients of {self} take their scale from the losses. Use shares_at.")

    def shares_at(self, weights: Array) -> Array:
        return weights

    def coefficients_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        """An infinite coefficient, at a zero loss, is taken to stay so."""
        xp = namespace(losses)
        positive = xp.where(losses > 0, losses, xp.inf)
        return -self.decay * self.coefficients_of_columns(positive) / positive * direction

    def shares_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        return self.weights_gradient(losses, weights, direction)

    def lower(self, losses: Array, total: float | None) -> Objective:
        """`Unified` at lam', scaled so that its value and its gradient are ours when nothing binds.

        A total multiplies those weights and that value.
        """
        assert total is not None  # the orthant needs a fixed penalty
        weights = total * self.solve_columns(losses)
        if self.decay:
            # With the top weight as a uniform prior, the curvature stays in range even near p = 1.
            objective = Objective(
                costs=losses,
                strength=losses.min(axis=0) / self.decay,
                penalty=Power(1 - 1 / self.decay),
                log_prior=np.broadcast_to(np.log(weights.max(axis=0)), losses.shape),
            )
        else:
            objective = Objective(np.where(losses < np.inf, 0.0, np.inf), 1 / total, Power(2.0))
        gain = np.nan_to_num(self.coefficients_of_columns(losses).sum(axis=0), posinf=1.0)
        offset = total * self.value_of_columns(losses) - gain * objective.value(weights)
        return replace(objective, gain=gain, offset=offset)

    def cost_change(self, losses: Array, weights: Array, direction: Array, transpose: bool = False) -> Array:
        """The penalty's slopes are proportional to lam', which moves with every loss."""
        if self.decay == 0:
            return np.zeros_like(losses)
        free = self.solve_columns(losses)
        lam_rates = over(free, losses)  # of log(lam')
        levels = weights / (weights.sum(axis=0) * free.max(axis=0))
        slopes = np.where(weights > 0, -losses.min(axis=0) * levels ** (-1 / self.decay), 0.0)
        return cost_change_with_lam(losses, slopes, lam_rates, direction, transpose)


@uses_array_api
@dataclass(frozen=True)
class RootLoss(Concave):
    """Minimise ``sum(f**p)`` for 0 < p <= 1 (the paper's pRL). p = 1 gives equal weights.

    The coefficients are ``p * f**(p - 1)``, and the weights are those scaled to sum to 1.

    >>> RootLoss(p=0.5).weights([1, 9])
    array([0.75, 0.25])
    """

    p: float = field(default=0.5, metadata={"meaning": "weights go as f**(p - 1), for 0 < p <= 1"})

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", number(self.p, "p"))
        if not 0 < self.p <= 1:
            raise InputError(f"p must lie in (0, 1], got {self.p}. LogLoss() is the limit p -> 0.")

    @property
    def decay(self) -> float:
        return 1 - self.p

    def value_of_columns(self, losses: Array) -> Array:
        xp = namespace(losses)
        return xp.sum(xp.where(losses < xp.inf, losses**self.p, 0.0), axis=0)

    def coefficients_of_columns(self, losses: Array) -> Array:
        return namespace(losses).where(losses < math.inf, self.p * losses ** (self.p - 1), 0.0)

    def unified_for(self, losses: Array) -> Unified:
        if self.p == 1:
            raise InputError(f"{self} is equal weights, which Unified reaches only as q -> -inf.")
        return self._at_lam_prime(losses, exponents(p=self.p).q)

    def explain(self) -> Explanation:
        return Explanation(
            paradigm=repr(self),
            objective=f"sum(f**{self.p:g})",
            cell="pRL",
            sparse=False,
            mean_order=self.p,
            equivalents=(_theorem_5(exponents(p=self.p).q) if self.p < 1 else "equal weights",),
        )


@uses_array_api
@dataclass(frozen=True)
class LogLoss(Concave):
    """Minimise ``sum(log(f))``, the limit of a large gamma or a small p (Corollary 3).

    >>> LogLoss().weights([1, 3])
    array([0.75, 0.25])
    """

    @property
    def decay(self) -> float:
        return 1.0

    def value_of_columns(self, losses: Array) -> Array:
        xp = namespace(losses)
        return xp.sum(xp.where(losses < xp.inf, xp.log(losses), 0.0), axis=0)

    def coefficients_of_columns(self, losses: Array) -> Array:
        return 1 / abs(losses)  # abs takes -0.0 to 0.0

    def unified_for(self, losses: Array) -> LogBarrier | Unified:
        strength = losses.min() * self.solve_columns(losses).max()
        return LogBarrier(strength) if strength else Unified(0.0, 0.0)

    def explain(self) -> Explanation:
        return Explanation(
            paradigm=repr(self),
            objective="sum(log(f))",
            cell="limit q -> 0",
            sparse=False,
            mean_order=0.0,
            equivalents=("LogBarrier(1/sum(1/f))", "ExponentialDecay as gamma -> inf", "RootLoss as p -> 0"),
        )


def named_paradigm(q: float) -> Paradigm:
    """The ED or pRL paradigm that `Unified` with this q corresponds to."""
    return RootLoss(exponents(q=q).order) if q < 0 else ExponentialDecay(1 / q)


def _theorem_5(q: float) -> str:
    return f"Unified(lam', q={q:g}), with lam' from as_unified (Theorem 5)"
