"""Read and check the arguments of bounds, priors and linear rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.containers import (
    depth,
    is_nested,
    is_sparse,
)
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import matrices
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import FLOAT32_ROUNDING, Across, Bound, Rows
from upcvx.problem.varying import Varying, each, entries, per_problem, split

LARGEST_EXPONENT = 1000  # 2**1000 and its inverse are both ordinary floats


@dataclass(frozen=True)
class Sides:
    """The limits of some rows, as they were given."""

    at_least: Any = None
    at_most: Any = None
    exactly: Any = None

    def pair(self, name: str) -> tuple[Any, Any]:
        """The least and the most that the part ``name`` allows; None where it has no limit."""
        if (self.exactly is None) == (self.at_least is None and self.at_most is None):
            raise InputError(f"{name} needs either exactly, or one or both of at_least and at_most.")
        return (self.at_least, self.at_most) if self.exactly is None else (self.exactly, self.exactly)


def bound(name: str, given: Any, items: Axis, *, is_upper: bool) -> Bound:
    side = "upper" if is_upper else "lower"
    if depth(given) == 0:
        limits = matrices.spread(_without_nan(floats(given, side).astype(float), side), (items.count,))
    else:
        limits = _limits(given, items, side, np.inf if is_upper else 0.0)
    if (limits == (-np.inf if is_upper else np.inf)).any():
        raise InputError(f"{side} holds an infinite bound that no weight can meet.")
    return Bound(
        name=name, is_upper=is_upper, limits=per_problem(limits, given, side, 1), rounding=_rounding(given)
    )


def across(sides: Sides, items: Axis, earlier: Across | None) -> Across:
    """The limits on each item's total over a batch, together with the ``earlier`` ones."""
    name = "The limit of across_rows"
    at_least, at_most = sides.pair("across_rows")
    lower = _without_nan(items.align(0.0 if at_least is None else at_least, name, 0.0), name)
    upper = _without_nan(items.align(np.inf if at_most is None else at_most, name, np.inf), name)
    if lower.ndim != 1 or upper.ndim != 1:
        raise InputError(f"{name} is one number, or one for each item. It cannot vary by row.")
    if np.isposinf(lower).any() or np.isneginf(upper).any():
        raise InputError(f"{name} is infinite, so that no weights can meet it.")
    earlier = earlier or Across(np.zeros(1), np.full(1, np.inf))
    rounding = max(earlier.rounding, _rounding(at_least), _rounding(at_most))
    return Across(np.maximum(lower, earlier.lower), np.minimum(upper, earlier.upper), rounding)


def prior(given: Any, items: Axis) -> Array | Varying:
    weights = items.align(given, "prior")
    largest = weights.max(axis=-1, keepdims=True)
    if not (weights.min() >= 0 and largest.min() > 0 and largest.max() < np.inf):
        raise InputError("A prior needs finite entries >= 0, of which at least one is positive.")
    weights /= largest
    return per_problem(weights, given, "prior", 1)


def linear(name: str, given: Any, items: Axis, sides: Sides) -> Rows:
    """Rows from a matrix, from one row, or from a matrix for each problem."""
    if depth(given) < 2:
        row = matrices.read(items.align(given, "A") if depth(given) == 0 else given, items, "A", 0.0)
        return rows(name, row, Axis("row", 1), sides)
    tables = split(given, "A", 2)
    if not isinstance(tables, Varying):
        matrix = matrices.read(given, items, "A", 0.0)
        axis = Axis("row", matrix.shape[0], labels_of(given, 0))
        for limits in vars(sides).values():
            refuse_item_labels(limits, axis, items, f"The limit of {name}")
        return rows(name, matrix, axis, sides)
    if isinstance(given, np.ndarray) and given.shape[2:] == (items.count,):
        stacked = Varying("A", np.array(floats(given, "A"), dtype=float, order="C"))
        return rows(name, stacked, Axis("row", given.shape[1]), sides)
    first = tables.take(0)
    axis = Axis("row", matrices.read(first, items, "A", 0.0).shape[0], labels_of(first, 0))
    read = each(partial(_rows_in_order, axis=axis, items=items), tables)
    return rows(name, Varying("A", np.stack(read.values), read.labels), axis, sides)


def refuse_item_labels(given: Any, rows: Axis, items: Axis, name: str) -> None:
    """The rows of a bare square matrix may follow the items, or may follow what is paired with them."""
    if rows.labels is None and items.is_shuffled_in(labels_of(given)):
        raise InputError(
            f"{name} has the items in another order, but the rows of its matrix have no labels. "
            "Label those rows, or put it in the order of the items."
        )


def _rows_in_order(given: Any, axis: Axis, items: Axis) -> Array:
    if is_sparse(given) and not matrices.is_small(given.shape):
        raise InputError("A large sparse A cannot vary by row. Solve the problems one by one.")
    matrix = matrices.read(given, items, "A", 0.0)
    if len(matrix) != axis.count:
        raise InputError(f"A has {len(matrix)} rows, but the first problem's has {axis.count}.")
    order = axis.order(labels_of(given, 0), "A")
    return matrix if order is None else matrix[order]


def group(name: str, members: Array, items: Axis, sides: Sides) -> Rows:
    row = matrices.memberships(np.zeros_like(members), members, (1, items.count))
    return rows(name, row, Axis("row", 1), sides)


def rows(name: str, matrix: Matrix | Varying, axis: Axis, sides: Sides, *, partial: bool = False) -> Rows:
    """Limits on ``matrix @ a``, which is scaled in place. With ``partial``, labels may leave rows out."""
    at_least, at_most = sides.pair(name)
    numbers = matrix.values if isinstance(matrix, Varying) else matrix
    lowest, highest = matrices.extremes(numbers)
    sizes = np.maximum(-lowest, highest)
    if not np.isfinite(sizes).all():
        raise InputError(f"The coefficients of {name} must be finite.")

    label = f"The limit of {name}"
    if axis.count == 1 and not partial:
        at_least = _by_problem(at_least, label)
        at_most = _by_problem(at_most, label)
    for given in (at_least, at_most):
        axis = axis.adopting(labels_of(given), label)
    floors = _side(at_least, axis, label, -np.inf, partial)
    caps = _side(at_most, axis, label, np.inf, partial)

    if not sizes.all():  # a row of zeros has no unit but that of its limits
        sizes = np.where(sizes > 0, sizes, _least_sizes(floors, caps))
    factors = np.ldexp(1.0, np.minimum(-np.frexp(sizes)[1], LARGEST_EXPONENT))
    scaling = {
        "scaled": matrices.scale_rows(numbers, factors),
        "factors": factors,
        "lowest": lowest * factors,
        "highest": highest * factors,
    }
    if isinstance(matrix, Varying):
        scaling = {field: Varying(matrix.name, values, matrix.labels) for field, values in scaling.items()}

    return Rows(
        name=name,
        rows=axis,
        at_least=floors,
        at_most=caps,
        rounding=max(_rounding(at_least), _rounding(at_most)),
        **scaling,
    )


def _least_sizes(floors: Array | Varying, caps: Array | Varying) -> Array:
    """For each row, the least size that a limit other than 0 has in any problem; at most 1."""
    sizes = abs(np.vstack([entries(floors), entries(caps)]))
    return sizes.min(axis=0, where=sizes > 0, initial=1.0)


def _by_problem(given: Any, name: str) -> Any:
    """The limits of a single row, of which a longer vector has one for each problem."""
    if depth(given) != 1 or len(given) <= 1:
        return given
    return Varying(name, floats(given, name)[:, None], labels_of(given))


def _side(given: Any, axis: Axis, label: str, idle: float, partial: bool) -> Array | Varying:
    if given is None:
        return np.full(axis.count, idle)
    if isinstance(given, Varying):
        return Varying(label, _without_nan(given.values.astype(float), label), given.labels)
    return per_problem(_limits(given, axis, label, idle if partial else None), given, label, 1)


def _limits(given: Any, axis: Axis, name: str, missing: float | None) -> Array:
    """A limit for each entry of ``axis``. A bare column holds one number for each problem."""
    if depth(given) == 2 and labels_of(given) is None and (column := floats(given, name)).shape[1] == 1:
        given = np.repeat(column, axis.count, axis=1)
    return _without_nan(axis.align(given, name, missing), name)


def _without_nan(values: Array, name: str) -> Array:
    if np.isnan(values).any():
        raise InputError(f"{name} contains NaN.")
    return values


def _rounding(given: Any) -> float:
    """How far, relative to its size, a limit may be from the one that was meant."""
    if given is None or isinstance(given, float | int):
        return 0.0
    if isinstance(given, Varying):
        return _rounding(given.values)
    if is_nested(given):
        return max(map(_rounding, given))
    return FLOAT32_ROUNDING if floats(given, "A limit").dtype == np.float32 else 0.0
