"""What solving a weight problem returns."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from upcvx.base.batch import HasShape, Shaped, items_first
from upcvx.base.errors import InputError
from upcvx.base.frames import stacked
from upcvx.base.inputs import Array, Names
from upcvx.base.labels import Axis, labelled, labels_of, like
from upcvx.base.results import LazyRows, Result, Table, plain
from upcvx.problem import prices
from upcvx.problem.lowering import Lowered
from upcvx.problem.parts import describe_limits, shown
from upcvx.problem.prices import Target
from upcvx.solvers import routes
from upcvx.solvers.answer import Answer, Attempt
from upcvx.solvers.certificate import Certificate, Certificates

if TYPE_CHECKING:
    import pandas as pd

SHOWN_NOTES = 20  # targets or errors under a table
SHOWN_COLUMNS = 200  # items of a batch
NOT_UNIQUE = "is not unique, so the weights have no derivative. Add a penalty, such as Unified(lam, 2)."


@dataclass(frozen=True, eq=False)
class Solved:
    """Lowered problems with their answer, from which prices, derivatives and warm starts come."""

    lowered: Lowered
    losses: Array  # (items, problems)
    answer: Answer

    def __deepcopy__(self, memo: dict[int, object]) -> "Solved":
        return self  # it is immutable, and holds CVXPY objects that must not be copied

    def jacobian_product(self, direction: Array, transpose: bool) -> Array:
        """Losses move the costs, and costs move the weights by a symmetric map."""
        cost_change = self.lowered.problem.paradigm.cost_change
        weights = self.answer.weights
        present = self.lowered.form.objective.costs < np.inf
        direction = np.where(present, direction, 0.0)
        with np.errstate(all="ignore"):
            if transpose:
                change = cost_change(
                    self.losses, weights, self.weight_change(direction, True), transpose=True
                )
            else:
                change = self.weight_change(cost_change(self.losses, weights, direction), False)
        return np.where(present, change, 0.0)

    def weight_change(self, cost_change: Array, transpose: bool) -> Array:
        return routes.weight_change(self.lowered.form, self.answer, cost_change)

    def check_derivative(self) -> None:
        """A penalty that follows the losses may jump with them. Any other jump shows in ``unique``."""
        paradigm = self.lowered.problem.paradigm
        if not paradigm.is_penalised and paradigm.decay != np.inf:
            with np.errstate(all="ignore"):
                paradigm.check_derivative(self.losses, self.answer.weights)


@dataclass(frozen=True, eq=False)
class Solution(Result):
    """Certified weights. ``solution[name]`` gives one of them.

    Attributes:
        weights: One per item.
        value: The objective, penalties included, in the user's units.
        solver: The route whose answer was accepted.
        certificate: The evidence for it.
        attempts: Every route tried, in order.
    """

    weights: Array
    value: float
    solver: str
    certificate: Certificate
    attempts: tuple[Attempt, ...]
    solved: Solved = field(repr=False)

    def __getitem__(self, item: Hashable) -> float:
        return float(self.weights[self.item_axis.position(item)])

    def __iter__(self) -> Iterator[float]:
        return iter(self.weights)

    def __contains__(self, item: Hashable) -> bool:
        return _has(self.item_axis, item)

    def items(self) -> Iterator[tuple[Hashable, float]]:
        """Each item's name, or else its position, with its weight."""
        return zip(_keys(self.item_axis), self.weights.tolist(), strict=True)

    @property
    def item_axis(self) -> Axis:
        return self.solved.lowered.problem.items

    @property
    def names(self) -> Names | None:
        """The items' names, if they have any."""
        return self.item_axis.names

    @property
    def unique(self) -> bool | None:
        """Whether no other weights are optimal; None if that is not known."""
        return self.certificate.unique

    @property
    def effective_size(self) -> float:
        """``sum(a)**2 / sum(a**2)``: the number of equal weights that are as concentrated as these."""
        return float(prices.effective_sizes(self.weights))

    @cached_property
    def shadow_prices(self) -> dict[str, Any]:
        """For each part, and the "sum" of the weights, the change in ``value`` per unit rise of its limit."""
        with np.errstate(all="ignore"):
            return prices.shadow_prices(self.solved.lowered, self.solved.answer)

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        """Each row of each limit, bounds aside, beside what the weights reach."""
        with np.errstate(all="ignore"):
            return tuple(prices.targets(self.solved.lowered, self.solved.answer, self.shadow_prices))

    def to_series(self) -> "pd.Series":
        """The weights, labelled by item."""
        return labelled(self.weights, self.item_axis, name="weight")

    @overload
    def jacobian_product(self, v: Mapping[Any, float], transpose: bool = False) -> dict[Hashable, float]: ...
    @overload
    def jacobian_product(self, v: Sequence[float], transpose: bool = False) -> Array: ...
    @overload
    def jacobian_product(self, v: Shaped, transpose: bool = False) -> Shaped: ...
    def jacobian_product(self, v: Any, transpose: bool = False) -> Any:
        """``J @ v``, or ``J.T @ v``, where ``J[i, j]`` is the derivative of weight i in loss j.

        Whatever rests on a bound, a kink or an active limit stays there. A Series or a dict is
        aligned by label, and the result is then of the same kind, in the order of the items.

        >>> solution = up.WeightProblem([1, 2, 3], up.Unified(lam=4)).bounds(upper=0.4).solve()
        >>> solution.jacobian_product([0, 1, 0]) + 0
        array([ 0.    , -0.0625,  0.0625])
        """
        direction = _direction(v, self.item_axis)
        if direction.ndim != 1:
            raise InputError(f"v needs one number for each item, got shape {direction.shape}.")
        if self.unique is False:
            raise InputError(f"The optimum {NOT_UNIQUE}")
        self.solved.check_derivative()
        return like(v, self.solved.jacobian_product(direction[:, None], transpose)[:, 0], self.item_axis)

    def to_dict(self) -> dict[str, Any]:
        released = ("weights", "value", "solver", "certificate", "attempts", "shadow_prices", "names")
        return {name: plain(getattr(self, name)) for name in (*released, "effective_size", "targets")}

    def table(self) -> Table:
        rows = LazyRows(
            len(self.weights), lambda item: (self.item_axis.key(item), f"{self.weights[item]:.6f}")
        )
        evidence = self.certificate.summary(self.weights.max())
        notes = [
            f"value {self.value:.10g}; solver {self.solver}; certified: {evidence}",
            f"effective size {self.effective_size:.6g}",
        ]
        if self.unique is False:
            notes.append("The optimum is not unique: other weights have the same value.")
        if self.unique is None:
            notes.append("The optimum may not be unique: only its value is certified.")
        if self.solver != routes.ANALYTIC or len(self.attempts) > 1:
            notes += map(str, self.attempts)
        notes += _cut([_describe(target) for target in self.targets[:SHOWN_NOTES]], len(self.targets))
        told = {"sum", *(target.part for target in self.targets)}
        for name, price in self.shadow_prices.items():
            if name not in told and np.any(price):
                notes.append(f"shadow price of {name}: {shown(np.asarray(price), digits=6)}")
        return Table("Weights", ("item", "weight"), rows, notes)


@dataclass(frozen=True, eq=False)
class Piece:
    """Some ``rows`` of a batch, as they were solved."""

    rows: Array
    solved: Solved
    solver: str


@dataclass(frozen=True, eq=False)
class Solutions(Result):
    """Certified weights for many rows of losses. ``solutions[name]`` gives one column.

    Each field has one entry per row. ``errors`` maps the position of each row that failed to its
    message; such a row holds NaN, and its certificate is not ok.

    Under `WeightProblem.across_rows`, ``item_prices`` holds for each item the change in the sum of
    ``value`` per unit rise of its limit, and the certificate's ``gap`` is that of this sum.
    """

    weights: Array
    value: Array
    solver: tuple[str, ...]
    certificate: Certificates
    errors: dict[int, str]
    item_axis: Axis
    row_axis: Axis
    pieces: tuple[Piece, ...] = field(repr=False)
    item_prices: Array | None = None

    def __getitem__(self, item: Hashable) -> Array:
        return self.weights[:, self.item_axis.position(item)]

    def __iter__(self) -> Iterator[Array]:
        return iter(self.weights)

    def __contains__(self, item: Hashable) -> bool:
        return _has(self.item_axis, item)

    def items(self) -> Iterator[tuple[Hashable, Array]]:
        """Each item's name, or else its position, with its column of weights."""
        return zip(_keys(self.item_axis), self.weights.T, strict=True)

    @property
    def names(self) -> Names | None:
        """The items' names, if they have any."""
        return self.item_axis.names

    @property
    def effective_size(self) -> Array:
        """``sum(a)**2 / sum(a**2)`` for each row."""
        return prices.effective_sizes(self.weights)

    def to_frame(self) -> "pd.DataFrame":
        """The weights, with a row for each problem and a column for each item."""
        return labelled(self.weights, self.row_axis, self.item_axis)

    def to_series(self) -> "pd.Series":
        """The weights in one column, indexed by row and item."""
        return stacked(self.weights, self.row_axis.labels, self.item_axis.labels, "weight")

    @overload
    def jacobian_product(
        self, v: "Array | Sequence[Any] | Mapping[Any, Any]", transpose: bool = False
    ) -> Array: ...
    @overload
    def jacobian_product(self, v: HasShape, transpose: bool = False) -> "pd.DataFrame": ...
    def jacobian_product(self, v: Any, transpose: bool = False) -> Any:
        """`Solution.jacobian_product` for each row, with one ``v`` for all or a row of it for each.

        Under `WeightProblem.across_rows` a change in one row moves the others too.
        A row that failed holds NaN. For a pandas object the result is a frame.
        """
        direction = _direction(v, self.item_axis)
        if direction.ndim == 2:
            order = self.row_axis.order(labels_of(v, 0), "v")
            if len(direction) != self.row_axis.count:
                raise InputError(
                    f"v has {len(direction)} rows, but there are {self.row_axis.count} problems."
                )
            direction = direction if order is None else direction[order]
        if (is_tied := np.equal(self.certificate.unique, False)).any():
            raise InputError(f"The optimum of row {self.row_axis.key(is_tied.argmax())} {NOT_UNIQUE}")
        for piece in self.pieces:
            piece.solved.check_derivative()
        change = self.weight_change(np.broadcast_to(direction, self.weights.shape), transpose)
        return like(v, change, self.row_axis, self.item_axis)

    def weight_change(self, direction: Array, transpose: bool) -> Array:
        """`jacobian_product` for an array in the shape of the weights, with 0 in rows that are not unique.

        :meta private:
        """
        change = np.empty(self.weights.shape)
        for piece in self.pieces:
            change[piece.rows] = piece.solved.jacobian_product(
                items_first(direction[piece.rows]), transpose
            ).T
        change[np.equal(self.certificate.unique, False)] = 0.0
        change[list(self.errors)] = np.nan
        return change

    def to_dict(self) -> dict[str, Any]:
        released = ("weights", "value", "solver", "certificate", "errors", "names")
        fields = {name: plain(getattr(self, name)) for name in (*released, "effective_size")}
        if self.item_prices is not None:
            fields["item_prices"] = plain(self.item_prices)
        return fields | {"labels": plain(self.row_axis.names)}

    def table(self) -> Table:
        width = min(self.item_axis.count, SHOWN_COLUMNS)

        def row(index: int) -> list[object]:
            weights = [f"{weight:.6f}" for weight in self.weights[index, :width]]
            error = f"{self.certificate.error[index]:.1e}"
            return [self.row_axis.key(index), *weights, self.value[index], self.solver[index], error]

        header = ["row", *map(self.item_axis.key, range(width)), "value", "solver", "certified error"]
        notes = [f"worst {self.certificate.summary(np.nanmax(self.weights, initial=0.0))}"]
        if self.item_prices is not None:
            notes.append(f"shadow price of across_rows: {shown(self.item_prices, digits=6)}")
        if width < self.item_axis.count:
            notes.append(f"The first {width} of {self.item_axis.count:,} items are shown.")
        if several := np.count_nonzero(np.equal(self.certificate.unique, False)):
            notes.append(f"In {several:,} rows the optimum is not unique.")
        failed = list(self.errors.items())[:SHOWN_NOTES]
        notes += _cut([f"row {self.row_axis.key(index)}: {text}" for index, text in failed], len(self.errors))
        return Table("Weights", header, LazyRows(self.row_axis.count, row), notes)


def _keys(items: Axis) -> Sequence[Hashable]:
    return items.names or range(items.count)


def _has(items: Axis, key: Hashable) -> bool:
    return key in range(items.count) if items.labels is None else items.has(key)


def _direction(v: ArrayLike, items: Axis) -> Array:
    direction = items.align(v, "v", copy=False)
    if not np.isfinite(direction).all():
        raise InputError("v must be finite.")
    return direction


def _describe(target: Target) -> str:
    name = target.part if target.row is None else f"{target.part}[{target.row}]"
    limits = describe_limits(np.array(target.at_least), np.array(target.at_most)) or "no limit"
    price = f"; shadow price {target.shadow_price:.6g}" if target.shadow_price else ""
    return f"{name}: {target.reached:.6g} ({limits}){price}"


def _cut(notes: list[str], count: int) -> list[str]:
    return notes if len(notes) == count else [*notes, f"... {count - len(notes):,} more"]
