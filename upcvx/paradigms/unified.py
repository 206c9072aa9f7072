"""The unified paradigm and its two limits: the losses plus a power of the weights."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from upcvx.base.arrays import namespace
from upcvx.base.convexity import classify
from upcvx.base.errors import InputError, NonConvexError
from upcvx.base.exponents import exponents
from upcvx.base.inputs import Array, number
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation, Paradigm
from upcvx.paradigms.hooks import uses_array_api
from upcvx.paradigms.penalised import Penalised, affine_objective
from upcvx.penalties.base import Penalty
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import simplex_weights

if TYPE_CHECKING:
    import cvxpy as cp

LARGEST_LOG_LAM = 690  # beyond it, lam or its products with the losses leave the range of floats


class PowerPenalised(Penalised):
    """A penalty whose second derivative is ``m * a**(q - 2)``."""

    @property
    @abstractmethod
    def power(self) -> tuple[float, float]: ...

    @property
    def strength_and_penalty(self) -> tuple[float, Penalty]:
        strength, q = self.power
        return strength, Power(q)

    def solve_columns(self, losses: Array) -> Array:
        return simplex_weights(losses, *self.power)


class PowerLimit(PowerPenalised):
    """A limit of the power family, whose one parameter is its strength."""

    def __post_init__(self) -> None:
        ((name, value),) = self.parameters.items()
        if number(value, name) < 0:
            raise NonConvexError(f"{name}={value} makes the penalty concave. Use {name} > 0.")
        object.__setattr__(self, name, number(value, name, above=0))


@uses_array_api
@dataclass(frozen=True)
class Unified(PowerPenalised):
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

    lam: float = field(default=1.0, metadata={"meaning": "the strength of the penalty lam * a**q"})
    q: float = field(default=2.0, metadata={"meaning": "its exponent; above 1, weights can be exactly 0"})

    def __post_init__(self) -> None:
        verdict = classify(self.lam, self.q)
        if not verdict.convex:
            raise NonConvexError(" ".join([verdict.table().title, *verdict.reasons()]))
        object.__setattr__(self, "lam", verdict.lam)
        object.__setattr__(self, "q", verdict.q)
        if verdict.cell != "linear" and not 0 < self.power[0] < math.inf:
            raise InputError(
                f"lam*q*(q-1) is outside the range of floats for {self}. Rescale lam and the losses."
            )

    @property
    def power(self) -> tuple[float, float]:
        m = self.lam * self.q * (self.q - 1)
        return (m, self.q) if m else (0.0, 2.0)

    def penalty(self, alpha: "cp.Expression") -> "cp.Expression":
        if self.power[0]:
            return super().penalty(alpha)
        import cvxpy as cp

        return self.lam * cp.sum(alpha if self.q else 0 * alpha + 1)

    def lower(self, losses: Array, total: float | None) -> Objective:
        if self.power[0]:
            return super().lower(losses, total)
        if self.q == 1:
            return affine_objective(losses, constant=0.0, slope=self.lam, total=total)
        return affine_objective(losses, constant=self.lam, slope=0.0, total=total)

    def _penalty_at(self, losses: Array, weights: Array) -> Array:
        xp = namespace(losses)
        return self.lam * xp.sum(xp.where(losses < xp.inf, weights**self.q, 0.0), axis=0)

    def explain(self) -> Explanation:
        cell = classify(self.lam, self.q).cell
        return Explanation(
            paradigm=repr(self),
            objective=f"sum(a*f) {'-' if self.lam < 0 else '+'} {abs(self.lam):g} * sum(a**{self.q:g})",
            cell=cell,
            sparse=cell in ("linear", "NR"),
            mean_order=-math.inf if cell == "linear" else None,
            equivalents=self._equivalents(cell),
        )

    def _equivalents(self, cell: str) -> tuple[str, ...]:
        if cell == "linear":
            return ("ExponentialDecay(gamma=1)",)
        if cell == "NR":
            entmax = f"{self.q:g}-entmax of -f/{self.power[0]:g}"
            return (f"{entmax} (sparsemax)" if self.q == 2 else entmax,)
        forms = exponents(q=self.q)
        named = f"ExponentialDecay(gamma={forms.gamma:g})" if cell == "ED" else f"RootLoss(p={forms.p:g})"
        return (
            f"{named}, at losses whose lam' is this lam (Theorem 5)",
            f"the power mean of order {forms.order:g}, on the orthant (Lemma 2)",
        )


@uses_array_api
@dataclass(frozen=True)
class NormRegularization(Unified):
    """`Unified` in the cell lam > 0, q > 1, where weights can be exactly 0 (the paper's NR)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lam < 0 or self.q < 1:
            raise InputError(f"{self} needs lam >= 0 and q >= 1. Use Unified for the other cells.")


@uses_array_api
@dataclass(frozen=True)
class Entropy(PowerLimit):
    """The penalty ``temperature * sum(a * log(a))``, whose weights are a softmax.

    >>> Entropy(temperature=1).weights([0, np.log(3)])
    array([0.75, 0.25])
    """

    temperature: float = field(default=1.0, metadata={"meaning": "the weights are softmax(-f / this)"})

    @property
    def power(self) -> tuple[float, float]:
        return self.temperature, 1.0

    def explain(self) -> Explanation:
        temperature = f"{self.temperature:g}"
        return Explanation(
            paradigm=repr(self),
            objective=f"sum(a*f) + {temperature} * sum(a*log(a))",
            cell="limit q -> 1",
            sparse=False,
            mean_order=None,
            equivalents=(f"softmax(-f/{temperature})", f"Unified as q -> 1 with lam*q*(q-1) = {temperature}"),
        )


@uses_array_api
@dataclass(frozen=True)
class LogBarrier(PowerLimit):
    """The penalty ``-strength * sum(log(a))``, whose weights are ``strength / (f - nu)``.

    >>> LogBarrier(strength=3).weights([0, 8])
    array([0.75, 0.25])
    """

    strength: float = field(default=1.0, metadata={"meaning": "the penalty is -strength * log(a)"})

    @property
    def power(self) -> tuple[float, float]:
        return self.strength, 0.0

    def explain(self) -> Explanation:
        strength = f"{self.strength:g}"
        return Explanation(
            paradigm=repr(self),
            objective=f"sum(a*f) - {strength} * sum(log(a))",
            cell="limit q -> 0",
            sparse=False,
            mean_order=None,
            equivalents=(
                f"LogLoss(), at losses with 1/sum(1/f) = {strength}",
                f"Unified as q -> 0 with lam*q*(q-1) = {strength}",
            ),
        )


def unified_at(log_size: float, q: float, source: Paradigm) -> Unified:
    """The convex `Unified` with ``log(abs(lam * q)) = log_size`` that stands in for ``source``."""
    log_lam = log_size - math.log(abs(q))
    if LARGEST_LOG_LAM < abs(log_lam) < math.inf:
        digits = log_lam / math.log(10)
        raise InputError(f"At these losses {source} has |lam| = 1e{digits:.0f}, beyond the range of floats.")
    sign = -1 if 0 < q <= 1 else 1
    return Unified(sign * math.exp(log_lam) + 0.0, q)  # adding 0 turns -0.0 into 0.0
