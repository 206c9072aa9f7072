"""A paradigm from any convex elementwise CVXPY expression."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation
from upcvx.paradigms.penalised import Penalised, affine_objective
from upcvx.penalties.base import Penalty
from upcvx.penalties.custom.formula import Formula
from upcvx.penalties.custom.penalty import FormulaPenalty, curved_part, scaled_penalty
from upcvx.penalties.custom.verdict import convex_formula

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, init=False, repr=False)
class Custom(Penalised):
    """Minimise ``sum(a * f + penalty(a))`` over the simplex, for a convex penalty of your own.

    ``penalty`` takes a CVXPY variable and returns an elementwise DCP expression of it. It is read
    into plain data, so the paradigm pickles and compares. Exponents are exactly those you typed.

    - It may use sums, multiples, powers, ``abs``, ``maximum``, ``minimum``, ``exp``, ``xexp``, ``log``,
      ``log1p``, ``logistic``, ``entr``, ``rel_entr``, ``kl_div``, ``huber`` and the atoms built from them.
    - It may reduce a stack of such terms along axis 0, with ``norm``, ``log_sum_exp``, ``max``, ``min``
      or ``sum``. So ``sqrt(1 + a**2)`` is ``cp.norm(cp.vstack([a, np.ones(a.shape)]), axis=0)``.
    - An odd power whose base turns negative is refused; write ``cp.pos(a - 0.3)**3`` or use ``cp.abs``.
    - It is one function for all items, so arrays and parameters are refused. For those, use
      `WeightProblem.prior` or `WeightProblem.penalize`.
    - A kink or a flat stretch makes it slower. Where the weights are open, equal losses get equal ones.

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

    def solve_columns(self, losses: Array) -> Array:
        return self._solve_with(losses, *self._on_the_simplex)

    def lower(self, losses: Array, total: float | None) -> Objective:
        if self.strength_and_penalty[0]:
            return super().lower(losses, total)
        constant, at_one = self.formula.at(np.array([0.0, 1.0]))
        return affine_objective(losses, constant, at_one - constant, total)

    def _penalty_at(self, losses: Array, weights: Array) -> Array:
        return super()._penalty_at(losses, weights) + self.lower(losses, total=1.0).offset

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
