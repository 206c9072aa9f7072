"""What every paradigm offers. Subclasses supply kernels, with the items along the first axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from upcvx.base.batch import apply
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_losses, check_shape, floats, vector
from upcvx.base.results import Result, Table
from upcvx.canonical.objective import Objective

MAX_JACOBIAN_ENTRIES = 400_000_000


@dataclass(frozen=True)
class Explanation(Result):
    """A paradigm's place in the theory. ``mean_order`` is that of the power mean it minimises."""

    paradigm: str
    objective: str
    cell: str
    sparse: bool
    mean_order: float | None
    equivalents: tuple[str, ...]

    def table(self) -> Table:
        mean = "no fixed one" if self.mean_order is None else f"the power mean of order {self.mean_order:g}"
        rows = [
            ("objective", self.objective),
            ("cell", self.cell),
            ("exact zeros", "possible" if self.sparse else "none while all losses are positive"),
            ("mean it minimises", mean),
            *(("equivalent to", form) for form in self.equivalents),
        ]
        return Table(self.paradigm, rows=rows)


class Paradigm(ABC):
    """A rule that turns losses into weights.

    Losses may be a list, an array, a dict, a pandas object or a Dask array, and results come back
    in the same kind. A loss of +inf marks an absent item, which gets weight 0. NaN is an error.
    """

    needs_nonnegative: ClassVar[bool] = False
    is_penalised: ClassVar[bool] = False  # it is sum(a * f) plus a fixed penalty on the weights
    has_weight_variable: ClassVar[bool] = True  # its value is a minimum over the weights
    has_fixed_objective: ClassVar[bool] = True  # no parameter is chosen anew for each set of losses

    @property
    def power(self) -> tuple[float, float] | None:
        """(m, q), if the paradigm is penalised and its penalty has the curvature ``m * a**(q - 2)``."""
        return None

    @property
    def decay(self) -> float | None:
        """d, if the weights go as ``losses**-d``."""
        return None

    def weights(self, losses: Any, axis: int = -1) -> Any:
        """The weights, which sum to 1 along ``axis``. Equal losses get equal weights.

        >>> up.Unified(lam=1, q=2).weights([1, 2, 4])
        array([0.75, 0.25, 0.  ])
        """
        return apply(partial(self._checked, self.solve_columns), losses, axis)

    def value(self, losses: Any, axis: int = -1) -> Any:
        """The objective once the weights are minimised out."""
        return apply(partial(self._checked, self.value_of_columns), losses, axis, reduces=True)

    def coefficients(self, losses: Any, axis: int = -1, *, normalize: bool = False) -> Any:
        """The gradient of `value`: what multiplies each loss when a model is fitted.

        With ``normalize=True`` they sum to 1, and stay finite where the gradient itself underflows
        (a large gamma) or is infinite (a zero loss under `RootLoss` or `LogLoss`).
        """
        return apply(
            partial(self._checked, self.shares_of_columns if normalize else self.coefficients_of_columns),
            losses,
            axis,
        )

    def jacobian(self, losses: Any) -> Array:
        """The derivative of weight i in loss j, at ``[..., i, j]``; items run along the last axis."""
        array = floats(losses, "losses")
        check_shape(array.shape, -1)
        n = array.shape[-1]
        if array.size * n > MAX_JACOBIAN_ENTRIES:
            raise InputError(f"The Jacobian would have {array.size * n:,} entries. Use jacobian_product.")
        repeated = np.broadcast_to(array[..., None, :], (*array.shape, n))
        return np.swapaxes(self.jacobian_product(repeated, np.eye(n)), -1, -2)

    def jacobian_product(self, losses: Any, direction: Any, axis: int = -1) -> Any:
        """``jacobian(losses) @ direction`` for each problem, in time and memory linear in the items."""
        shape, moves = floats(losses, "losses").shape, floats(direction, "direction").astype(float)
        if not np.isfinite(moves).all():
            raise InputError("direction must be finite.")
        try:
            moves = np.broadcast_to(moves, shape)
        except ValueError:
            raise InputError(f"direction has shape {moves.shape}, but the losses have {shape}.") from None
        return apply(partial(self._checked, self.derivative_of_columns), losses, axis, moves)

    def as_unified(self, losses: Any) -> "Paradigm":
        """The `Unified` (or its limit) whose weights are this paradigm's coefficients at ``losses``.

        For `ExponentialDecay` and `RootLoss` it has the lam' of Theorem 5.
        """
        with np.errstate(all="ignore"):
            return self._checked(self.unified_for, vector(losses))

    def penalty(self, alpha: Any) -> Any:
        """The penalty on the weights ``alpha`` as a DCP expression, for a CVXPY model of your own."""
        raise InputError(f"{self} has no penalty of its own. Use as_unified(losses).penalty(alpha).")

    @abstractmethod
    def explain(self) -> Explanation:
        """Its cell, its equivalent forms, the mean it minimises, and whether it can be sparse."""

    def _checked(self, kernel: Callable[..., Any], losses: Array, *others: Array) -> Any:
        check_losses(losses, self if self.needs_nonnegative else None)
        return kernel(losses, *others)

    @abstractmethod
    def solve_columns(self, losses: Array) -> Array: ...

    def value_of_columns(self, losses: Array) -> Array:
        return self.coefficients_and_value(losses)[1]

    def coefficients_of_columns(self, losses: Array) -> Array:
        return self.solve_columns(losses)

    def coefficients_and_value(self, losses: Array) -> tuple[Array, Array]:
        """The coefficients and the value from one solve."""
        weights = self.solve_columns(losses)
        return weights, self.lower(losses).value(weights)

    def shares_of_columns(self, losses: Array) -> Array:
        """The coefficients, scaled to sum to 1."""
        return self.solve_columns(losses)

    def coefficients_at(self, weights: Array) -> Array:
        """What multiplies each loss at constrained ``weights``, if the paradigm has a weight variable."""
        return weights

    def shares_at(self, weights: Array) -> Array:
        """The same for constrained ``weights``."""
        return weights

    @abstractmethod
    def derivative_of_columns(self, losses: Array, direction: Array) -> Array: ...

    @abstractmethod
    def unified_for(self, losses: Array) -> "Paradigm": ...

    @abstractmethod
    def lower(self, losses: Array) -> Objective:
        """The canonical objective, on which constraints and penalties act."""


def require_paradigm(paradigm: object) -> Paradigm:
    if not isinstance(paradigm, Paradigm):
        raise InputError(f"paradigm must be one such as upcvx.Unified(lam=1, q=2), got {paradigm!r}.")
    return paradigm


def rebalanced(slopes: Array, pushes: Array) -> Array:
    """The change of weights that follow ``pushes`` at ``slopes`` while their sum stays put."""
    pushes = np.where(slopes > 0, pushes, 0.0)
    # Measured from the dominant item, so that its own change is a sum and not a difference.
    pushes = pushes - np.take_along_axis(pushes, slopes.argmax(axis=0)[None], axis=0)
    return slopes * (pushes - (slopes / slopes.sum(axis=0) * pushes).sum(axis=0))
