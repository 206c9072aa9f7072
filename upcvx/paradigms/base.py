"""The calls that every paradigm offers its users."""

import dataclasses
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.batch import Batch, SameKind, Shaped, Tensor, alongside, apply, chunks, items_first
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_shape, floats, vector
from upcvx.base.results import Result, Table
from upcvx.paradigms.hooks import Hooks

if TYPE_CHECKING:
    import cvxpy as cp

MAX_JACOBIAN_ENTRIES = 250_000_000  # 2 GB in float64

Equivalent = TypeVar("Equivalent", covariant=True)


class _Unifies(Protocol[Equivalent]):
    """It lets a type checker see which paradigm `as_unified` gives."""

    def checked(self, hook: str, losses: Array) -> Any: ...
    def unified_for(self, losses: Array) -> Equivalent: ...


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


class Paradigm(Hooks):
    """A rule that turns losses into weights.

    Losses may be a list, an array, a dict, a pandas object, a Dask array or a PyTorch tensor, and
    results come back in the same kind. A loss of +inf marks an absent item, which gets weight 0.
    NaN is an error.
    """

    def __dir__(self) -> list[str]:
        """What users call. The hooks are for those who add a paradigm."""
        return [name for name in super().__dir__() if name.startswith("_") or name not in vars(Hooks)]

    @property
    def parameters(self) -> dict[str, float]:
        """The numbers that define it, by the names that its constructor takes."""
        fields: tuple[dataclasses.Field, ...] = (
            dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        )
        return {field.name: getattr(self, field.name) for field in fields if field.init}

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
        return self._call("solve_columns", losses, axis)

    @overload
    def value(self, losses: Sequence[float] | Mapping[Any, float], axis: int = -1) -> float: ...
    @overload
    def value(self, losses: Sequence[Sequence[float]], axis: int = -1) -> Array: ...
    @overload
    def value(self, losses: Array, axis: int = -1) -> np.float64 | Array: ...
    @overload
    def value(self, losses: Tensor | Sequence[Tensor] | Mapping[Any, Tensor], axis: int = -1) -> Tensor: ...
    @overload
    def value(self, losses: Batch, axis: int = -1) -> SameKind: ...
    def value(self, losses: Any, axis: int = -1) -> SameKind:
        """The objective once the weights are minimised out: a number for each problem."""
        return self._call("value_of_columns", losses, axis)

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
        return self._call("shares_of_columns" if normalize else "coefficients_of_columns", losses, axis)

    @overload
    def value_gradient(self, losses: Shaped, axis: int = -1) -> Shaped: ...
    @overload
    def value_gradient(self, losses: Mapping[Any, Any], axis: int = -1) -> dict[Any, Any]: ...
    @overload
    def value_gradient(self, losses: Sequence[Any], axis: int = -1) -> Array: ...
    def value_gradient(self, losses: Batch, axis: int = -1) -> SameKind:
        """The gradient of `value`. It differs from `coefficients` only if the losses set a parameter."""
        return apply(partial(self.checked, "gradient_of_columns"), losses, axis)

    def jacobian(self, losses: Batch) -> Array:
        """The derivative of weight i in loss j, at ``[..., i, j]``; items run along the last axis.

        It holds up to 250 million entries. `jacobian_product` has no such limit.
        """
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
        v: Batch,
        axis: int = -1,
        *,
        transpose: bool = False,
        weights: ArrayLike | None = None,
    ) -> SameKind:
        """``jacobian(losses) @ v`` for each problem, in time and memory linear in the items.

        ``v`` has the shape of the losses, or one entry per item, and is aligned by its labels if it
        has any. With ``transpose=True`` the result is ``v @ jacobian(losses)``, as a backward pass
        needs. Passing the ``weights`` of these losses saves solving again.

        >>> up.ExponentialDecay(gamma=2).jacobian_product([1, 4], [1, 0], transpose=True)
        array([-0.16,  0.04])
        """
        hook = partial(self.derivative_of_columns, transpose=transpose)
        return self._product(hook, losses, v, axis, weights)

    def coefficients_product(
        self,
        losses: Batch,
        v: Batch,
        axis: int = -1,
        *,
        normalize: bool = False,
        weights: ArrayLike | None = None,
    ) -> SameKind:
        """The gradient in the losses of ``v @ coefficients(losses)``, for each problem."""
        hook = self.shares_gradient if normalize else self.coefficients_gradient
        return self._product(hook, losses, v, axis, weights)

    def as_unified(self: "_Unifies[Equivalent]", losses: Batch) -> Equivalent:
        """The penalised paradigm whose weights are this one's normalised coefficients at ``losses``.

        For `ExponentialDecay` and `RootLoss` it is `Unified` with the lam' of Theorem 5.
        """
        with np.errstate(all="ignore"):
            return self.checked("unified_for", vector(losses))

    def penalty(self, alpha: "cp.Expression") -> "cp.Expression":
        """The penalty on the weights ``alpha`` as a DCP expression, for a CVXPY model of your own."""
        import cvxpy as cp

        strength, penalty = self.strength_and_penalty
        return strength * cp.sum(penalty.expression(alpha))

    @abstractmethod
    def explain(self) -> Explanation:
        """Its cell, its equivalent forms, the mean it minimises, and whether it can be sparse."""

    def _call(self, hook: str, losses: Batch, axis: int) -> SameKind:
        if _has_tensor(losses):
            from upcvx.paradigms.tensors.calls import call

            return call(self, hook, losses, axis)
        return apply(partial(self.checked, hook), losses, axis, reduces=hook == "value_of_columns")

    def _product(
        self, hook: Callable[..., Array], losses: Batch, v: Batch, axis: int, weights: ArrayLike | None
    ) -> SameKind:
        def product(columns: Array, direction: Array, found: Array | None = None) -> Array:
            found = self.checked("solve_columns", columns) if found is None else found
            self.check_derivative(columns, found)
            return hook(columns, found, direction)

        directions = alongside(losses, axis, v, "v")
        if weights is not None:
            return apply(product, losses, axis, directions, alongside(losses, axis, weights, "weights"))
        if not np.isfinite(directions).all():
            raise InputError("v must be finite.")
        return apply(product, losses, axis, directions)

    def _fill_jacobians(self, table: Array, columns: Array) -> None:
        """Each row of ``columns`` gets the derivative of one problem's weights in one of its losses."""
        count = table.shape[1]
        weights = self.weights(table)
        with np.errstate(all="ignore"):
            self.check_derivative(table.T, weights.T)
            for rows in chunks(*columns.shape):
                problems, items = np.divmod(np.arange(*rows.indices(len(columns))), count)
                units = items[:, None] == np.arange(count)
                columns[rows] = self.derivative_of_columns(
                    items_first(table[problems]), items_first(weights[problems]), items_first(units)
                ).T


def require_paradigm(paradigm: object) -> Paradigm:
    if not isinstance(paradigm, Paradigm):
        raise InputError(f"paradigm must be one such as upcvx.Unified(lam=1, q=2), got {paradigm!r}.")
    return paradigm


def _has_tensor(values: object) -> bool:
    """Whether ``values`` is a tensor, or a list or a mapping with a tensor among its entries."""
    torch = sys.modules.get("torch")
    if torch is None or isinstance(values, np.ndarray):
        return False
    if isinstance(values, Mapping):
        values = list(values.values())
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else [type(values)]
    return any(issubclass(kind, torch.Tensor) for kind in kinds)
