"""Read and check the arguments of bounds, priors and linear rows."""

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.containers import (
    Labels,
    as_tuple,
    depth,
    is_instance,
    is_nested,
    is_sparse,
    positions_of,
    untensored,
)
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import matrices
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import FLOAT32_ROUNDING, Bound, Rows, scaled_to
from upcvx.problem.varying import Varying, each, entries, per_problem, split

LARGEST_EXPONENT = 1000  # 2**1000 and its inverse are both ordinary floats


@dataclass(frozen=True)
class Sides:
    """The limits of some rows, as they were given."""

    at_least: Any = None
    at_most: Any = None
    exactly: Any = None


def bound(name: str, given: Any, items: Axis, *, is_upper: bool) -> Bound:
    side = "upper" if is_upper else "lower"
    if depth(given) == 0:
        limits = matrices.spread(_without_nan(floats(given, side).astype(float), side), (items.count,))
    else:
        limits = _without_nan(items.align(given, side, np.inf if is_upper else 0.0), side)
    if (limits == (-np.inf if is_upper else np.inf)).any():
        raise InputError(f"{side} holds an infinite bound that no weight can meet.")
    return Bound(
        name=name, is_upper=is_upper, limits=per_problem(limits, given, side, 1), rounding=_rounding(given)
    )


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
        return one_row(name, row, sides)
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
    return one_row(name, matrices.memberships(np.zeros_like(members), members, (1, items.count)), sides)


def cells(categories: Any) -> Any:
    """A frame as one category for each of its rows; None where any entry is missing."""
    if not is_instance(categories, "pandas", "DataFrame"):
        return categories
    if categories.shape[1] == 1:
        return categories.iloc[:, 0]
    tuples = list(categories.itertuples(index=False, name=None))
    return sys.modules["pandas"].Series(tuples, categories.index).where(categories.notna().all(axis=1))


def group_by(name: str, categories: Any, items: Axis, sides: Sides, total: float | None) -> Rows:
    """A row for each category, in sorted order."""
    if depth(categories) == 0 or len(categories) == 0:
        raise InputError(f"group_by needs a category for each item, got {categories!r}.")
    order = items.order(labels_of(categories), "categories")
    codes, labels = _coded(categories)
    if len(codes) != items.count:
        raise InputError(f"There are {len(codes)} categories for {items.count} items.")
    codes = codes if order is None else codes[order]
    if codes.min() < 0:
        raise InputError(f"Item {items.key(codes.argmin())!r} has no category. Give it one, such as 'other'.")
    matrix = matrices.memberships(codes, np.arange(items.count), (len(labels), items.count))
    part = rows(name, matrix, Axis("category", len(labels), labels), sides, partial=True)
    if sides.exactly is None or total is None or not part.rounding:
        return part
    scaled = scaled_to(total, entries(part.at_most), part.rounding)
    shares = replace(part.at_most, values=scaled) if isinstance(part.at_most, Varying) else scaled
    return replace(part, at_least=shares, at_most=shares)


def _coded(categories: Any) -> tuple[Array, Labels]:
    """Each entry's place among the sorted categories, or -1 if it is missing; and those categories."""
    if is_instance(categories, "pandas", "Series", "Index", "Categorical"):
        codes, found = sys.modules["pandas"].factorize(categories, sort=True)
        return codes, tuple(found.tolist())
    if is_instance(categories, "numpy.ma", "MaskedArray"):
        categories = categories.tolist()
    categories = untensored(categories)
    if getattr(categories, "ndim", 1) != 1:
        raise InputError(f"group_by needs one category for each item, got shape {categories.shape}.")
    if isinstance(categories, np.ndarray) and _are_small_counts(categories):
        is_used = np.bincount(categories.astype(np.intp, copy=False)) > 0
        return (np.cumsum(is_used) - 1)[categories], tuple(np.flatnonzero(is_used).tolist())
    given = list(categories.values()) if isinstance(categories, Mapping) else categories
    given = as_tuple(given)
    try:
        labels = _sorted([entry for entry in set(given) if entry is not None and entry == entry])
    except TypeError as error:
        raise InputError(f"A category must be a name or a number: {error}.") from None
    places = positions_of(labels)
    return np.array([places.get(entry, -1) for entry in given]), labels


def _are_small_counts(values: Array) -> bool:
    """Whether counting them is quicker than sorting."""
    return values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= len(values)


def _sorted(labels: list[Any]) -> tuple[Hashable, ...]:
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def one_row(name: str, row: Matrix, sides: Sides) -> Rows:
    """A single row, for which a vector of limits has one for each problem."""
    by_problem = {side: _column(given, name) for side, given in vars(sides).items()}
    return rows(name, row, Axis("row", 1), Sides(**by_problem))


def _column(given: Any, name: str) -> Any:
    if depth(given) != 1:
        return given
    limits = floats(given, f"The limit of {name}")
    return limits if len(limits) == 1 else Varying(f"The limit of {name}", limits[:, None], labels_of(given))


def rows(name: str, matrix: Matrix | Varying, axis: Axis, sides: Sides, *, partial: bool = False) -> Rows:
    """Limits on ``matrix @ a``, which is scaled in place. With ``partial``, labels may leave rows out."""
    if (sides.exactly is None) == (sides.at_least is None and sides.at_most is None):
        raise InputError(f"{name} needs either exactly, or one or both of at_least and at_most.")
    numbers = matrix.values if isinstance(matrix, Varying) else matrix
    lowest, highest = matrices.extremes(numbers)
    sizes = np.maximum(-lowest, highest)
    if not np.isfinite(sizes).all():
        raise InputError(f"The coefficients of {name} must be finite.")
    factors = np.ldexp(1.0, np.minimum(-np.frexp(sizes)[1], LARGEST_EXPONENT))
    scaling = {
        "scaled": matrices.scale_rows(numbers, factors),
        "factors": factors,
        "lowest": lowest * factors,
        "highest": highest * factors,
    }
    if isinstance(matrix, Varying):
        scaling = {field: Varying(matrix.name, values, matrix.labels) for field, values in scaling.items()}

    label = f"The limit of {name}"
    at_least = sides.at_least if sides.exactly is None else sides.exactly
    at_most = sides.at_most if sides.exactly is None else sides.exactly
    for given in (at_least, at_most):
        axis = axis.adopting(labels_of(given), label)
    return Rows(
        name=name,
        rows=axis,
        at_least=_side(at_least, axis, label, -np.inf, partial),
        at_most=_side(at_most, axis, label, np.inf, partial),
        rounding=max(_rounding(at_least), _rounding(at_most)),
        **scaling,
    )


def _side(given: Any, axis: Axis, label: str, idle: float, partial: bool) -> Array | Varying:
    if given is None:
        return np.full(axis.count, idle)
    if isinstance(given, Varying):
        return Varying(label, _without_nan(given.values.astype(float), label), given.labels)
    limits = _without_nan(axis.align(given, label, idle if partial else None), label)
    return per_problem(limits, given, label, 1)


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
