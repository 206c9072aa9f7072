"""Read and check the arguments of the named convex parts."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from upcvx.base.containers import Labels, are_same, depth, is_instance, is_pandas
from upcvx.base.errors import InputError, NonConvexError
from upcvx.base.inputs import LARGEST, Array, choice, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import matrices
from upcvx.problem.limits import refuse_item_labels
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import (
    DIVERGENCES,
    Cost,
    Distance,
    Divergence,
    EffectiveSize,
    LeastSquares,
    Quadratic,
    Turnover,
)
from upcvx.problem.semidefinite import semidefinite
from upcvx.problem.varying import Varying, by_key, each, entries, per_problem, split, split_panel


def least_squares(name: str, X: Any, y: Any, strength: Any, items: Axis) -> Cost:
    tables = each(partial(_observations, items=items), split(X, "X", 2))
    is_single_row = not isinstance(tables, Varying) and tables[1].count == 1
    if getattr(y, "shape", ())[1:] == (1,) and not is_single_row:  # a column, and not a row per problem
        y = y.iloc[:, 0] if is_pandas(y) else floats(y, "y")[:, 0]
    is_keyed_alike = isinstance(X, Mapping) and isinstance(tables, Varying) and isinstance(y, Mapping)
    targets = by_key(y, "y") if is_keyed_alike and X.keys() == y.keys() else split(y, "y", 1)
    term = each(partial(_fit, items=items), tables, targets)
    return Cost(name=name, term=term, strength=_strength(_numbers(strength, "strength")))


def _observations(X: Any, items: Axis) -> tuple[Matrix, Axis]:
    matrix = _finite(matrices.read(X, items, "X"), "X")
    labels = labels_of(X, 0) if depth(X) == 2 else None
    return matrix, Axis("observation", matrix.shape[0], labels)


def _fit(table: tuple[Matrix, Axis], y: Any, items: Axis) -> LeastSquares:
    matrix, observations = table
    refuse_item_labels(y, observations, items, "y")
    return LeastSquares(matrix, _finite(observations.align(y, "y"), "y"))


def quadratic(name: str, Q: Any, strength: Any, items: Axis) -> Cost:
    term = each(partial(_form, items=items), split_panel(Q, "Q"))
    return Cost(name=name, term=term, strength=_strength(_numbers(strength, "strength")))


def _form(Q: Any, items: Axis) -> Quadratic:
    row_labels, column_labels = _square_labels(Q)
    matrix = _finite(matrices.read(Q if column_labels is None else floats(Q, "Q"), items, "Q"), "Q")
    if matrix.shape[0] != items.count:
        raise InputError(f"Q has shape {matrix.shape}, but needs a row and a column for each item.")
    if (order := items.order(row_labels, "Q")) is not None:
        matrix = matrix[order]
    if (order := items.order(column_labels, "Q")) is not None:
        matrix = matrix[:, order]
    return Quadratic(semidefinite(matrix, items))


def _square_labels(Q: Any) -> tuple[Labels | None, Labels | None]:
    """The labels of the rows and the columns. An axis with none of its own is in the order of the other."""
    rows = labels_of(Q, -2)
    columns = labels_of(Q, -1)
    if rows is None or columns is None:
        return (columns, columns) if rows is None else (rows, rows)
    if are_same(rows, columns) or set(rows) == set(columns):
        return rows, columns
    if is_instance(rows, "pandas", "RangeIndex"):
        return columns, columns
    return (rows, rows) if is_instance(columns, "pandas", "RangeIndex") else (rows, columns)


def turnover_cost(name: str, previous: Array | Varying, cost: Any, items: Axis) -> Cost:
    if depth(cost) == 2 and floats(cost, "cost").shape[1] == 1:
        costs = per_problem(floats(cost, "cost")[:, 0].astype(float), cost, "cost", 0)
    elif depth(cost) == 0 or _leaves_out_the_items(cost, items):
        costs = _numbers(cost, "cost")
    else:
        costs = vector(cost, "cost", items)
    term = each(Distance, previous)
    return Cost(name=name, term=term, strength=_strength(costs, "cost"))


def _leaves_out_the_items(given: Any, items: Axis) -> bool:
    """Whether it is a vector that cannot be one of the items, so that it has an entry for each problem."""
    if depth(given) != 1:
        return False
    labels = labels_of(given)
    if labels is None or items.labels is None:
        return len(given) != items.count
    return len(given) != items.count and not any(map(items.has, labels))


def turnover_limit(name: str, previous: Array | Varying, at_most: Any) -> Turnover:
    return Turnover(name=name, level=_level(at_most, "at_most"), previous=previous)


def divergence(name: str, at_most: Any, kind: str, base: Any, items: Axis) -> Divergence:
    kind = choice(kind, "kind", tuple(DIVERGENCES))
    if base is not None:
        base = vector(base, "base", items)
        shares = entries(base)
        if shares.min() < 0 or not shares.any(axis=-1).all():
            raise InputError("base needs entries >= 0, of which at least one is positive.")
    return Divergence(name=name, level=_level(at_most, "at_most"), kind=kind, base=base)


def effective_size(name: str, at_least: Any) -> EffectiveSize:
    level = _numbers(at_least, "at_least")
    if _least(level) <= 0:
        raise InputError(f"at_least is a number of items, so it must be positive; got {at_least!r}.")
    return EffectiveSize(name=name, level=level)


def vector(given: Any, name: str, items: Axis) -> Array | Varying:
    """A finite number for each item, for one problem or for each."""
    return per_problem(_finite(items.align(given, name), name), given, name, 1)


def _numbers(given: Any, name: str, *, most: float = LARGEST) -> Any:
    """A number of size ``most`` or less, or one for each problem."""
    numbers = floats(given, name).astype(float)
    if not (abs(numbers) <= most).all():
        raise InputError(f"{name} must be a finite number, or one for each problem.")
    return per_problem(numbers, given, name, 0) if numbers.ndim else float(numbers)


def _strength(strength: Any, name: str = "strength") -> Any:
    if _least(strength) < 0:
        raise NonConvexError(f"{name}={_least(strength):g} makes the term concave. Use {name} >= 0.")
    return strength


def _level(given: Any, name: str) -> Any:
    level = _numbers(given, name, most=np.inf)
    if _least(level) < 0:
        raise InputError(f"{name} limits a distance, so it must be at least 0; got {_least(level):g}.")
    return level


def _least(values: Any) -> float:
    return values if isinstance(values, float) else entries(values).min()


def _finite(matrix: Matrix, name: str) -> Matrix:
    if not np.isfinite(matrices.stored(matrix)).all():
        raise InputError(f"{name} must be finite, but holds NaN, None or an infinity.")
    return matrix
