"""What a paradigm supplies to the rest of upcvx. docs/paradigms.md has the recipe for a new one."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np

from upcvx.base.arrays import extremes, namespace
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_losses
from upcvx.canonical.objective import Objective
from upcvx.penalties.base import Penalty

Kind = TypeVar("Kind", bound=type)

ARRAY_API_KINDS: dict[str, type] = {}


def uses_array_api(kind: Kind) -> Kind:
    """Mark a paradigm whose hooks take tensors too. A subclass may override them, so it is unmarked."""
    ARRAY_API_KINDS[kind.__name__] = kind
    return kind


class Hooks(ABC):
    """Hooks take checked float64 arrays with the items along the first axis, and give an absent item 0."""

    # Traits, which a subclass may set as class attributes

    @property
    @abstractmethod
    def needs_nonnegative(self) -> bool:
        """Whether a negative loss is an error."""

    @property
    @abstractmethod
    def is_penalised(self) -> bool:
        """Whether it minimises ``sum(a * f)`` plus a fixed penalty on the weights."""

    @property
    @abstractmethod
    def has_weight_variable(self) -> bool:
        """Whether its value is a minimum over the weights."""

    @property
    @abstractmethod
    def has_fixed_objective(self) -> bool:
        """Whether no parameter is chosen anew for each set of losses."""

    @property
    def power(self) -> tuple[float, float] | None:
        """(m, q), if the paradigm is penalised and its penalty has the curvature ``m * a**(q - 2)``."""
        return None

    @property
    def decay(self) -> float | None:
        """d, if the weights go as ``losses**-d``."""
        return None

    @property
    def strength_and_penalty(self) -> tuple[float, Penalty]:
        """m and phi of a penalised paradigm, whose penalty is ``m * sum(phi(a))``."""
        raise InputError(f"{self} has no penalty of its own. as_unified(losses) gives one that has.")

    @property
    def slope_limit(self) -> float:
        """The penalty's slope at the largest weights. On the orthant, a loss must exceed its negative."""
        strength, penalty = self.strength_and_penalty
        if strength == 0:
            return self.lower(np.zeros(1), total=None).costs.item()
        if penalty.interval[1] < np.inf:
            return np.inf
        with np.errstate(all="ignore"):
            return strength * float(penalty.slope(np.array(np.inf))) + 0.0

    # The hooks that a paradigm must supply

    @abstractmethod
    def solve_columns(self, losses: Array) -> Array:
        """The weights."""

    @abstractmethod
    def coefficients_and_value(self, losses: Array) -> tuple[Array, Array]:
        """The coefficients and the value, from one solve."""

    @abstractmethod
    def shares_of_columns(self, losses: Array) -> Array:
        """The coefficients, scaled to sum to 1."""

    @abstractmethod
    def coefficients_at(self, weights: Array) -> Array:
        """What multiplies each loss at constrained ``weights``, if the paradigm has a weight variable."""

    @abstractmethod
    def shares_at(self, weights: Array) -> Array:
        """The counterpart of `shares_of_columns` at constrained ``weights``."""

    @abstractmethod
    def derivative_of_columns(
        self, losses: Array, weights: Array, direction: Array, transpose: bool = False
    ) -> Array:
        """The product of the weights' Jacobian, or of its transpose, with ``direction``; 0 at a jump."""

    @abstractmethod
    def coefficients_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        """The gradient of ``direction @ coefficients`` in the losses."""

    @abstractmethod
    def shares_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        """The gradient of ``direction @ shares`` in the losses."""

    @abstractmethod
    def unified_for(self, losses: Array) -> Any:
        """The paradigm that `as_unified` gives for one problem."""

    @abstractmethod
    def lower(self, losses: Array, total: float | None) -> Objective:
        """The canonical objective, on which parts act, for weights that sum to ``total``, if they must."""

    @abstractmethod
    def cost_change(self, losses: Array, weights: Array, direction: Array, transpose: bool = False) -> Array:
        """How the marginal costs of `lower` change at fixed ``weights`` as the losses move in ``direction``.

        The weights may be constrained ones. The change is in the lowered objective's units.
        """

    # Hooks whose defaults follow from those

    def value_of_columns(self, losses: Array) -> Array:
        return self.coefficients_and_value(losses)[1]

    def coefficients_of_columns(self, losses: Array) -> Array:
        return self.coefficients_and_value(losses)[0]

    def gradient_of_columns(self, losses: Array) -> Array:
        if not self.has_fixed_objective:
            raise NotImplementedError(f"{self} must supply gradient_of_columns: its objective is not fixed.")
        return self.coefficients_of_columns(losses)

    def weights_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        return self.derivative_of_columns(losses, weights, direction, transpose=True)

    def checked(self, hook: str, losses: Array) -> Any:
        """What ``hook`` gives for ``losses``, if they pass `check_columns`."""
        self.check_columns(losses)
        return getattr(self, hook)(losses)

    def check_columns(self, losses: Array) -> None:
        """Refuse losses that no weights answer."""
        if not isinstance(losses, np.ndarray):  # two numbers tell, so no more need leave the device
            losses = np.array([extremes(namespace(losses).min(losses, axis=0))])
        check_losses(losses, self if self.needs_nonnegative else None)

    def check_derivative(self, losses: Array, weights: Array) -> None:  # noqa: B027
        """Refuse a point at which the weights have no derivative. A backward pass does not ask."""
