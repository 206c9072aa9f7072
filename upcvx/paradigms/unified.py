"""The unified paradigm and its two limits: the losses plus a penalty on the weights."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from upcvx.base.convexity import classify
from upcvx.base.errors import InputError, NonConvexError
from upcvx.base.exponents import exponents
from upcvx.base.inputs import Array, number
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation, Paradigm, rebalanced
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import simplex_weights


class Penalized(Paradigm):
    """``sum(a * f)`` plus a penalty whose second derivative is ``m * a**(q - 2)``."""

    is_penalised = True

    @property
    @abstractmethod
    def power(self) -> tuple[float, float]:
        """The curvature m and the exponent q."""

    def penalty(self, alpha: Any) -> Any:
        """The penalty on the weights ``alpha`` as a DCP expression with exact power cones."""
        import cvxpy as cp

        m, q = self.power
        return m * cp.sum(Power(q).expression(alpha))

    def solve_columns(self, losses: Array) -> Array:
        return simplex_weights(losses, *self.power)

    def derivative_of_columns(self, losses: Array, direction: Array) -> Array:
        m, weights = self.power[0], self.solve_columns(losses)
        if m == 0:
            if (weights.max(axis=0) < 1).any():
                raise InputError(f"The weights of {self} jump where the smallest losses tie.")
            return np.zeros_like(weights)
        logs = self.lower(losses).log_slopes(weights, weights > 0)
        top = logs.max(axis=0)
        change = rebalanced(np.exp(logs - top), -direction)
        return np.where(change == 0, 0.0, change * np.exp(top - math.log(m)))

    def unified_for(self, losses: Array) -> Paradigm:
        return self

    def lower(self, losses: Array) -> Objective:
        strength, q = self.power
        return Objective(losses, strength, Power(q))


@dataclass(frozen=True)
class Unified(Penalized):
    """Minimise ``sum(a * f + lam * a**q)`` over the simplex (the paper's UP).

    ================  ========  ========================================
    q                 lam       cell
    ================  ========  ========================================
    q > 1             lam > 0   NR: weights can be exactly 0
    0 < q < 1         lam < 0   ED: all weights are positive
    q < 0             lam > 0   pRL: all weights are positive
    0, 1; any         any; 0    linear: the smallest losses share it all
    ================  ========  ========================================

    Every other choice raises `NonConvexError`. Losses may have any sign.

    >>> Unified(lam=1, q=2).weights({"hog": 1, "lbp": 2, "gist": 4})
    {'hog': 0.75, 'lbp': 0.25, 'gist': 0.0}
    """

    lam: float = 1.0
    q: float = 2.0

    def __post_init__(self) -> None:
        verdict = classify(self.lam, self.q)
        if not verdict.convex:
            raise NonConvexError(" ".join([verdict.table().title, *verdict.reasons()]))
        vars(self).update(lam=verdict.lam, q=verdict.q)
        if verdict.cell != "linear" and not 0 < self.power[0] < math.inf:
            raise InputError(
                f"lam*q*(q-1) is outside the range of floats for {self}. Rescale lam and the losses."
            )

    @property
    def power(self) -> tuple[float, float]:
        m = self.lam * self.q * (self.q - 1)
        return (m, self.q) if m else (0.0, 2.0)

    def penalty(self, alpha: Any) -> Any:
        """The penalty on the weights ``alpha`` as a DCP expression with exact power cones."""
        if self.power[0]:
            return super().penalty(alpha)
        import cvxpy as cp

        return self.lam * cp.sum(alpha if self.q else 0 * alpha + 1)

    def lower(self, losses: Array) -> Objective:
        objective = super().lower(losses)
        if objective.strength:
            return objective
        return replace(objective, offset=self.lam * (1 if self.q else (losses < np.inf).sum(axis=0)))

    def explain(self) -> Explanation:
        cell, objective = classify(self.lam, self.q).cell, f"sum(a*f) + {self.lam:g} * sum(a**{self.q:g})"
        if cell == "linear":
            return Explanation(repr(self), objective, cell, True, -math.inf, ("ExponentialDecay(gamma=1)",))
        if cell == "NR":
            entmax = f"{self.q:g}-entmax of -f/{self.power[0]:g}" + (" (sparsemax)" if self.q == 2 else "")
            return Explanation(repr(self), objective, cell, True, None, (entmax,))
        forms = exponents(q=self.q)
        named = f"ExponentialDecay(gamma={forms.gamma:g})" if cell == "ED" else f"RootLoss(p={forms.p:g})"
        equivalents = (
            f"{named}, at losses whose lam' is this lam (Theorem 5)",
            f"the power mean of order {forms.order:g}, on the orthant (Lemma 2)",
        )
        return Explanation(repr(self), objective, cell, False, None, equivalents)


@dataclass(frozen=True)
class NormRegularization(Unified):
    """`Unified` in the cell lam > 0, q > 1, where weights can be exactly 0 (the paper's NR)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lam < 0 or self.q < 1:
            raise InputError(f"{self} needs lam >= 0 and q >= 1. Use Unified for the other cells.")


@dataclass(frozen=True)
class Entropy(Penalized):
    """The penalty ``temperature * sum(a * log(a))``, whose weights are a softmax.

    >>> Entropy(temperature=1).weights([0, np.log(3)])
    array([0.75, 0.25])
    """

    temperature: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(temperature=_strength(self.temperature, "temperature"))

    @property
    def power(self) -> tuple[float, float]:
        return self.temperature, 1.0

    def explain(self) -> Explanation:
        t = f"{self.temperature:g}"
        equivalents = (f"softmax(-f/{t})", f"Unified as q -> 1 with lam*q*(q-1) = {t}")
        return Explanation(
            repr(self), f"sum(a*f) + {t} * sum(a*log(a))", "limit q -> 1", False, None, equivalents
        )


@dataclass(frozen=True)
class LogBarrier(Penalized):
    """The penalty ``-strength * sum(log(a))``, whose weights are ``strength / (f - nu)``.

    >>> LogBarrier(strength=3).weights([0, 8])
    array([0.75, 0.25])
    """

    strength: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(strength=_strength(self.strength, "strength"))

    @property
    def power(self) -> tuple[float, float]:
        return self.strength, 0.0

    def explain(self) -> Explanation:
        s = f"{self.strength:g}"
        equivalents = (
            f"LogLoss(), at losses with 1/sum(1/f) = {s}",
            f"Unified as q -> 0 with lam*q*(q-1) = {s}",
        )
        return Explanation(
            repr(self), f"sum(a*f) - {s} * sum(log(a))", "limit q -> 0", False, None, equivalents
        )


def _strength(value: float, name: str) -> float:
    if number(value, name) < 0:
        raise NonConvexError(f"{name}={value} makes the penalty concave. Use {name} > 0.")
    return number(value, name, above=0)


def unified_at(log_size: float, q: float, source: Paradigm) -> Unified:
    """The convex `Unified` with ``log(abs(lam * q)) = log_size`` that stands in for ``source``."""
    log_lam = log_size - math.log(abs(q))
    if 690 < abs(log_lam) < math.inf:
        raise InputError(
            f"At these losses {source} has |lam| = 1e{log_lam / math.log(10):.0f}, beyond the range of "
            "floats."
        )
    return Unified(math.exp(log_lam) * (-1 if 0 < q <= 1 else 1) + 0.0, q)
