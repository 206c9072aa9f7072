"""A paradigm from any convex elementwise CVXPY expression."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InfeasibleError, InputError, SolveError
from upcvx.base.inputs import Array
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation
from upcvx.paradigms.penalised import Penalised
from upcvx.penalties import roots
from upcvx.penalties.base import Penalty
from upcvx.penalties.custom.formula import Formula
from upcvx.penalties.custom.penalty import FormulaPenalty, curved_part, scaled_penalty
from upcvx.penalties.custom.verdict import convex_formula
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import simplex_weights

if TYPE_CHECKING:
    import cvxpy as cp

TOLERANCE = 1e-8  # on each weight, as for WeightProblem.solve
HARMLESS = 1e-11  # if rounding the slope moves an equal share less than this, no proof is needed


@dataclass(frozen=True, init=False, repr=False)
class Custom(Penalised):
    """Minimise ``sum(a * f + penalty(a))`` over the simplex, for a convex penalty of your own.

    ``penalty`` takes a CVXPY variable and returns an elementwise DCP expression of it. It is read
    into plain data, so the paradigm pickles and compares. Exponents are exactly those you typed.

    >>> import cvxpy as cp
    >>> binary = Custom(lambda a: -cp.entr(a) - cp.entr(1 - a))
    >>> binary.weights([0, np.log(9)])
    array([0.75, 0.25])
    >>> binary
    Custom(lambda a: -entr(a) - entr(1 - a))
    """

    formula: Formula = field(init=False)

    def __init__(self, penalty: "Callable[[cp.Expression], cp.Expression]") -> None:
        object.__setattr__(self, "formula", convex_formula(penalty))
        low, high = self.strength_and_penalty[1].interval
        if low >= high:
            raise InputError(f"The penalty {self.formula} is defined on no range of weights above 0.")

    def __repr__(self) -> str:
        return f"Custom(lambda a: {self.formula})"

    def __getstate__(self) -> dict[str, Formula]:
        return {"formula": self.formula}

    @cached_property
    def strength_and_penalty(self) -> tuple[float, Penalty]:
        return scaled_penalty(self.formula)

    @cached_property
    def _on_the_simplex(self) -> tuple[float, Penalty]:
        """There an affine part moves no weight, and would only add its rounding errors."""
        return scaled_penalty(curved_part(self.formula))

    @property
    def power(self) -> tuple[float, float] | None:
        strength, penalty = self.strength_and_penalty
        return (strength, penalty.q) if isinstance(penalty, Power) else None

    def solve_columns(self, losses: Array) -> Array:
        strength, penalty = self._on_the_simplex
        if isinstance(penalty, Power):
            return simplex_weights(losses, strength, penalty.q)
        self._check_room(losses, penalty)
        problem = (penalty, losses, strength, None, 0.0, np.inf, 1.0)
        weights = roots.minimise(*problem)
        if not np.isfinite(weights).all() or _is_noisy(penalty, len(losses)):
            bound = roots.error_bound(*problem, weights).max()
            if bound > TOLERANCE:
                raise SolveError(
                    f"Rounding errors in the slope of {self} leave its weights uncertain by {bound:.1g}. "
                    "Write it without terms that are far larger than its curvature."
                )
        return weights

    def lower(self, losses: Array) -> Objective:
        strength, penalty = self.strength_and_penalty
        if strength:
            return Objective(losses, strength, penalty)
        constant, at_one = self.formula.at(np.array([0.0, 1.0]))
        offset = constant * (losses < np.inf).sum(axis=0)
        return Objective(losses + (at_one - constant), 0.0, penalty, offset=offset)

    def penalty(self, alpha: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.sum(FormulaPenalty(self.formula).expression(alpha))

    def explain(self) -> Explanation:
        strength, penalty = self.strength_and_penalty
        low, high = penalty.interval
        objective = f"sum(a*f) + sum({self.formula})"
        if (low, high) != (0, np.inf):
            objective += f", for {low:g} <= a <= {high:g}"
        with np.errstate(all="ignore"):
            sparse = strength == 0 or (low == 0 and bool(np.isfinite(penalty.slope(np.array(0.0)))))
        return Explanation(
            paradigm=repr(self),
            objective=objective,
            cell="custom" if strength else "linear",
            sparse=sparse,
            mean_order=None,
            equivalents=(),
        )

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


@lru_cache
def _is_noisy(penalty: Penalty, count: int) -> bool:
    """Whether the slope's rounding errors are large beside its rise around an equal share."""
    low, high = penalty.interval
    shares = low + min(1 / count, (high - low) / 2) * np.array([0.5, 1.0, 1.5])
    first, _, last = penalty.slope(shares)
    errors = penalty.slope_error(shares) * (shares[-1] - shares[0])
    return penalty.is_regular and not errors.max() < HARMLESS * (last - first)
