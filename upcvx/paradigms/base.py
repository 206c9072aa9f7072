"""What every paradigm offers, and the hooks that a new one supplies."""

import dataclasses
import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.batch import Batch, SameKind, Shaped, alongside, apply, chunks, items_first
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_losses, check_shape, floats, vector
from upcvx.base.results import Result, Table
from upcvx.canonical.objective import Objective
from upcvx.penalties.base import Penalty

if TYPE_CHECKING:
    import cvxpy as cp

MAX_JACOBIAN_ENTRIES = 250_000_000  # 2 GB in float64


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
        return Table(self.paradigm, rows=rows, notes=["The cells and lam' are explained in docs/theory.md."])


class Paradigm(ABC):
    """A rule that turns losses into weights.

    Losses may be a list, an array, a dict, a pandas object, a Dask array or a PyTorch tensor, and
    results come back in the same kind. A loss of +inf marks an absent item, which gets weight 0.
    NaN is an error.

    A subclass sets the four traits and supplies the abstract hooks; docs/paradigms.md has the recipe.
    Hooks take checked float64 arrays with the items along the first axis.
    """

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
    def parameters(self) -> dict[str, float]:
        """The numbers that define it, by the names that its constructor takes."""
        fields: tuple[dataclasses.Field, ...] = (
            dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        )
        return {field.name: getattr(self, field.name) for field in fields if field.init}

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

    # The public calls

    @overload
    def weights(self, losses: Shaped, axis: int = -1) -> Shaped: ...
    @overload
    def weights(self, losses: Mapping[Any, Any], axis: int = -1) -> dict[Any, Any]: ...
    @overload
    def weights(self, losses: Sequence[Any], axis: int = -1) -> Array: ...
    def weights(self, losses: Batch, axis: int = -1) -> SameKind:
        """The weights, which sum to 1 along ``axis``. Equal losses get equal weights.

        >>> up.Unified(lam=1, q=2).weights([1, 2, 4])
        array([0.75, 0.25, 0.  ])
        """
        if _has_tensor(losses):
            return _torch_adapter().weights(self, losses, axis)
        return apply(partial(self._checked, self.solve_columns), losses, axis)

    def value(self, losses: Batch, axis: int = -1) -> SameKind:
        """The objective once the weights are minimised out."""
        if _has_tensor(losses):
            return _torch_adapter().value(self, losses, axis)
        return apply(partial(self._checked, self.value_of_columns), losses, axis, reduces=True)

    @overload
    def coefficients(self, losses: Shaped, axis: int = -1, *, normalize: bool = False) -> Shaped: ...
    @overload
    def coefficients(
        self, losses: Mapping[Any, Any], axis: int = -1, *, normalize: bool = False
    ) -> dict[Any, Any]: ...
    @overload
    def coefficients(self, losses: Sequence[Any], axis: int = -1, *, normalize: bool = False) -> Array: ...
    def coefficients(self, losses: Batch, axis: int = -1, *, normalize: bool = False) -> SameKind:
        """What multiplies each loss when a model is fitted: the gradient of `value` at fixed parameters.

        With ``normalize=True`` they sum to 1, and stay finite where the gradient itself underflows
        (a large gamma) or is infinite (a zero loss under `RootLoss` or `LogLoss`).
        """
        if _has_tensor(losses):
            return _torch_adapter().coefficients(self, losses, axis, normalize)
        hook = self.shares_of_columns if normalize else self.coefficients_of_columns
        return apply(partial(self._checked, hook), losses, axis)

    def value_gradient(self, losses: Batch, axis: int = -1) -> SameKind:
        """The gradient of `value`. It differs from `coefficients` only if the losses set a parameter."""
        return apply(partial(self._checked, self.gradient_of_columns), losses, axis)

    def jacobian(self, losses: Batch) -> Array:
        """The derivative of weight i in loss j, at ``[..., i, j]``; items run along the last axis."""
        array = floats(losses, "losses")
        check_shape(array.shape, -1)
        count = array.shape[-1]
        if array.size * count > MAX_JACOBIAN_ENTRIES:
            raise InputError(
                f"The Jacobian would have {array.size * count:,} entries; the limit is "
                f"{MAX_JACOBIAN_ENTRIES:,}. Use jacobian_product."
            )
        table = array.reshape(-1, count).astype(float, copy=False)
        columns = np.empty((len(table), count, count), dtype=array.dtype)  # [problem, loss, weight]
        for problems in chunks(len(table), count**2):
            self._fill_jacobians(table[problems], columns[problems].reshape(-1, count))
        return np.swapaxes(columns, -1, -2).reshape(*array.shape, count)

    def jacobian_product(
        self,
        losses: Batch,
        direction: Batch,
        axis: int = -1,
        *,
        transpose: bool = False,
        weights: ArrayLike | None = None,
    ) -> SameKind:
        """``jacobian(losses) @ direction`` for each problem, in time and memory linear in the items.

        ``direction`` has the shape of the losses, or one entry per item. With ``transpose=True`` the
        result is ``direction @ jacobian(losses)``, as a backward pass needs. Passing the ``weights``
        of these losses saves solving and checking again.

        >>> up.ExponentialDecay(gamma=2).jacobian_product([1, 4], [1, 0], transpose=True)
        array([-0.16,  0.04])
        """
        hook = partial(self.derivative_of_columns, transpose=transpose)
        return self._product(hook, losses, direction, axis, weights)

    def coefficients_product(
        self,
        losses: Batch,
        direction: Batch,
        axis: int = -1,
        *,
        normalize: bool = False,
        weights: ArrayLike | None = None,
    ) -> SameKind:
        """The gradient in the losses of ``direction @ coefficients(losses)``, for each problem."""
        hook = self.shares_gradient if normalize else self.coefficients_gradient
        return self._product(hook, losses, direction, axis, weights)

    def as_unified(self, losses: Batch) -> "Paradigm":
        """The penalised paradigm whose weights are this one's normalised coefficients at ``losses``.

        For `ExponentialDecay` and `RootLoss` it is `Unified` with the lam' of Theorem 5.
        """
        with np.errstate(all="ignore"):
            return self._checked(self.unified_for, vector(losses))

    def penalty(self, alpha: "cp.Expression") -> "cp.Expression":
        """The penalty on the weights ``alpha`` as a DCP expression, for a CVXPY model of your own."""
        import cvxpy as cp

        strength, penalty = self.strength_and_penalty
        return strength * cp.sum(penalty.expression(alpha))

    # The hooks that a paradigm must supply

    @abstractmethod
    def explain(self) -> Explanation:
        """Its cell, its equivalent forms, the mean it minimises, and whether it can be sparse."""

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
        """The product of the weights' Jacobian, or of its transpose, with ``direction``."""

    @abstractmethod
    def coefficients_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        """The gradient of ``direction @ coefficients`` in the losses."""

    @abstractmethod
    def shares_gradient(self, losses: Array, weights: Array, direction: Array) -> Array:
        """The gradient of ``direction @ shares`` in the losses."""

    @abstractmethod
    def unified_for(self, losses: Array) -> "Paradigm":
        """`as_unified` for one problem."""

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

    def slope_derivatives(self, levels: Array) -> dict[str, Array]:
        """The derivative of the penalty's slope in each parameter that can be learned; 0 at a level of 0."""
        return {}

    def value_derivatives(self, weights: Array) -> dict[str, Array]:
        """The derivative of `value` in each parameter that can be learned, from the optimal ``weights``."""
        return {}

    def _checked(self, hook: Callable[[Array], Any], losses: Array) -> Any:
        check_losses(losses, self if self.needs_nonnegative else None)
        return hook(losses)

    def _product(
        self,
        hook: Callable[[Array, Array, Array], Array],
        losses: Batch,
        direction: Batch,
        axis: int,
        weights: ArrayLike | None,
    ) -> SameKind:
        directions = alongside(losses, axis, direction, "direction")
        if weights is not None:
            return apply(hook, losses, axis, alongside(losses, axis, weights, "weights"), directions)
        if not np.isfinite(directions).all():
            raise InputError("direction must be finite.")

        def solve_first(columns: Array, moves: Array) -> Array:
            return hook(columns, self._checked(self.solve_columns, columns), moves)

        return apply(solve_first, losses, axis, directions)

    def _fill_jacobians(self, table: Array, columns: Array) -> None:
        """Each row of ``columns`` gets the derivative of one problem's weights in one of its losses."""
        count = table.shape[1]
        weights = self.weights(table)
        for rows in chunks(*columns.shape):
            problems, items = np.divmod(np.arange(*rows.indices(len(columns))), count)
            units = items[:, None] == np.arange(count)
            with np.errstate(all="ignore"):
                columns[rows] = self.derivative_of_columns(
                    items_first(table[problems]), items_first(weights[problems]), items_first(units)
                ).T


def require_paradigm(paradigm: object) -> Paradigm:
    if not isinstance(paradigm, Paradigm):
        raise InputError(f"paradigm must be one such as upcvx.Unified(lam=1, q=2), got {paradigm!r}.")
    return paradigm


def _has_tensor(values: object) -> bool:
    """Whether ``values`` is a tensor, or a list or a mapping with a tensor among its entries."""
    if "torch" not in sys.modules or isinstance(values, np.ndarray):
        return False
    if isinstance(values, Mapping):
        values = list(values.values())
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else {type(values)}
    return any(issubclass(kind, sys.modules["torch"].Tensor) for kind in kinds)


def _torch_adapter() -> ModuleType:
    """The adapter builds on the paradigms, so it is loaded by name, once a tensor arrives."""
    return importlib.import_module("upcvx.torch")
