"""Read and check the arguments of bounds, priors and linear rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.containers import depth, is_nested, is_sparse
from upcvx.base.errors import InputError
from upcvx.base.frames import Labels, opened
from upcvx.base.inputs import SMALLEST_NORMAL, Array, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import matrices
from upcvx.problem.data import ProblemData
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import FLOAT32_ROUNDING, Across, Bound, Rows
from upcvx.problem.reader import Reader, aligned_limits
from upcvx.problem.varying import PerProblem, Varying, each, entries, per_problem, split

LARGEST_EXPONENT = 1000  # 2**1000 and its inverse are both ordinary floats
# Within these limits on a problem's linear rows, a solve takes less than 6 GB and two minutes.
MAX_ROWS = 5_000  # the solvers factorise a dense matrix of this order
MAX_PRODUCTS = 200_000_000_000  # rows times stored entries: the work of forming that matrix


@dataclass(frozen=True)
class Sides:
    """The limits of some rows as they were given, with None where there is none."""

    at_least: Any = None
    at_most: Any = None

    @classmethod
    def of(cls, name: str, at_least: Any, at_most: Any, exactly: Any) -> "Sides":
        if (exactly is None) == (at_least is None and at_most is None):
            raise InputError(f"{name} needs either exactly, or one or both of at_least and at_most.")
        return cls(opened(at_least), opened(at_most)) if exactly is None else cls(*[opened(exactly)] * 2)

    @property
    def rounding(self) -> float:
        return max(_rounding(self.at_least), _rounding(self.at_most))


def bound(name: str, given: Any, reader: Reader, *, is_upper: bool) -> Bound:
    side = "upper" if is_upper else "lower"
    if depth(given) > 0:
        limits = reader.limits(given, side, np.inf if is_upper else 0.0)
    else:
        level = _without_nan(floats(given, side).astype(float), side)
        if not is_upper and -np.inf < level < 0:
            raise InputError(f"lower={level:g} asks for weights below 0, but weights are never negative.")
        limits = matrices.spread(level, (reader.items.count,))
    if (entries(limits) == (-np.inf if is_upper else np.inf)).any():
        raise InputError(f"{side} holds an infinite bound that no weight can meet.")
    return Bound(name=name, is_upper=is_upper, limits=limits, rounding=_rounding(given))


def across(sides: Sides, reader: Reader) -> Across:
    """The limits on each item's total over a batch, together with the problem's earlier ones."""
    name = "The limit of across_rows"
    lower = reader.limits(0.0 if sides.at_least is None else sides.at_least, name, 0.0)
    upper = reader.limits(np.inf if sides.at_most is None else sides.at_most, name, np.inf)
    if isinstance(lower, Varying) or isinstance(upper, Varying):
        raise InputError(f"{name} is one number, or one for each item. It cannot vary by row.")
    if np.isposinf(lower).any() or np.isneginf(upper).any():
        raise InputError(f"{name} is infinite, so that no weights can meet it.")
    earlier = reader.problem.across or Across(np.zeros(1), np.full(1, np.inf))
    rounding = max(earlier.rounding, sides.rounding)
    return Across(np.maximum(lower, earlier.lower), np.minimum(upper, earlier.upper), rounding)


def prior(given: Any, reader: Reader) -> PerProblem:
    """The largest entry is 1."""
    prior = reader.vector(given, "prior", SMALLEST_NORMAL)  # a filler of 0 would itself make the item absent
    weights = entries(prior)
    largest = weights.max(axis=-1, keepdims=True)
    if weights.min() < 0 or largest.min() == 0:
        raise InputError("A prior needs finite entries >= 0, of which at least one is positive.")
    weights /= largest
    return prior


def linear(name: str, given: Any, reader: Reader, sides: Sides) -> Rows:
    """Rows from a matrix, from one row, or from a matrix for each problem."""
    given = opened(given)
    if depth(given) < 2:
        row = reader.items.align(given, "A") if depth(given) == 0 else given
        return rows(name, reader.matrices(row, "A", 0.0), Axis("row", 1), sides)
    if depth(given) == 2:
        matrix = reader.matrices(given, "A", 0.0)
        axis = Axis("row", matrix.shape[0], labels_of(given, 0))
        for limits in (sides.at_least, sides.at_most):
            refuse_item_labels(limits, axis, reader.items, f"The limit of {name}")
        return rows(name, matrix, axis, sides)
    if isinstance(given, np.ndarray) and given.shape[2:] == (reader.items.count,):
        stacked = np.array(floats(given, "A"), dtype=float, order="C")
        reader.note("A", Varying("A", matrices.clear_gaps(stacked)))
        return rows(name, Varying("A", stacked), Axis("row", given.shape[1]), sides)
    tables = split(given, "A", 2)
    read = reader.matrices(tables, "A", 0.0)
    axis = Axis("row", read.take(0).shape[0], labels_of(tables.take(0), 0))
    ordered = each(lambda matrix, table: _rows_in_order(matrix, labels_of(table, 0), axis), read, tables)
    return rows(name, Varying("A", np.stack(ordered.values), ordered.labels), axis, sides)


def refuse_item_labels(given: Any, rows: Axis, items: Axis, name: str) -> None:
    """The rows of a bare square matrix may follow the items, or may follow what is paired with them."""
    if rows.labels is None and items.is_shuffled_in(labels_of(given)):
        raise InputError(
            f"{name} has the items in another order, but the rows of its matrix have no labels. "
            "Label those rows, or put it in the order of the items."
        )


def _rows_in_order(matrix: Matrix, labels: Labels | None, axis: Axis) -> Array:
    if is_sparse(matrix):
        raise InputError("A large sparse A cannot vary by row. Solve the problems one by one.")
    if len(matrix) != axis.count:
        raise InputError(f"A has {len(matrix)} rows, but the first problem's has {axis.count}.")
    order = axis.order(labels, "A")
    return matrix if order is None else matrix[order]


def rows(name: str, matrix: Matrix | Varying, axis: Axis, sides: Sides, *, partial: bool = False) -> Rows:
    """Limits on ``matrix @ a``, which is scaled in place. With ``partial``, labels may leave rows out."""
    at_least = sides.at_least
    at_most = sides.at_most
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
    return Rows(name=name, rows=axis, at_least=floors, at_most=caps, rounding=sides.rounding, **scaling)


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
    limits = aligned_limits(given, axis, label, idle if partial else None)
    return per_problem(_without_nan(limits, label), given, label, 1)


def _without_nan(values: Array, name: str) -> Array:
    if np.isnan(values).any():
        raise InputError(f"{name} contains NaN.")
    return values


def _rounding(given: Any) -> float:
    """How far, relative to its size, a limit may be from the one that was meant."""
    if given is None or isinstance(given, float | int):
        return 0.0
    if is_nested(given):
        return max(map(_rounding, given))
    return FLOAT32_ROUNDING if floats(given, "A limit").dtype == np.float32 else 0.0


def rows_left(problem: ProblemData) -> int:
    return MAX_ROWS - sum(part.rows.count for part in problem.parts if isinstance(part, Rows))


def check_rows(problem: ProblemData) -> None:
    rows = MAX_ROWS - rows_left(problem)
    if rows > MAX_ROWS:
        raise InputError(
            f"{rows:,} linear rows exceed the limit of {MAX_ROWS:,}. Limits on single weights belong in "
            "bounds(), and subject_to takes any number of rows."
        )
    scaled = [part.scaled for part in problem.parts if isinstance(part, Rows)]
    stored = sum((matrix.take(0) if isinstance(matrix, Varying) else matrix).size for matrix in scaled)
    most = min(matrices.MAX_ENTRIES, MAX_PRODUCTS // rows)
    if stored > most:
        raise InputError(
            f"{rows:,} linear rows store {stored:,} entries; the limit for that many rows is {most:,}. "
            "A sparse matrix stores only its nonzeros."
        )
