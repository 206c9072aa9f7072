"""Read and check the arguments of the named convex parts."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from upcvx.base.containers import axes_of, depth, is_sparse
from upcvx.base.errors import InputError, NonConvexError, unknown
from upcvx.base.frames import column_of, is_frame, opened, square_labels
from upcvx.base.inputs import LARGEST, Array, choice, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import matrices
from upcvx.problem.limits import refuse_item_labels
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import (
    DIVERGENCES,
    FLOAT32_ROUNDING,
    Cost,
    Distance,
    Divergence,
    EffectiveSize,
    LeastSquares,
    Quadratic,
    Turnover,
)
from upcvx.problem.reader import Reader
from upcvx.problem.semidefinite import convex_form
from upcvx.problem.varying import PerProblem, Varying, by_key, each, entries, per_problem, split, split_panel

MAX_DENSE_ITEMS = 5_000  # of a Q; the eigenvectors of a larger one take minutes


def least_squares(name: str, X: Any, y: Any, strength: Any, reader: Reader) -> Cost:
    tables = split(opened(X), "X", 2)
    read = reader.matrices(tables, "X", np.nan)
    y = opened(y)
    is_single_row = not isinstance(read, Varying) and read.shape[0] == 1
    if getattr(y, "shape", ())[1:] == (1,) and not is_single_row:  # a column, and not a row per problem
        y = column_of(y) if is_frame(y) else floats(y, "y")[:, 0]
    is_keyed_alike = isinstance(X, Mapping) and isinstance(read, Varying) and isinstance(y, Mapping)
    targets = by_key(y, "y") if is_keyed_alike and X.keys() == y.keys() else split(y, "y", 1)
    term = each(_fit, read, tables, targets, reader.items)
    return Cost(name=name, term=term, strength=_strength(_numbers(strength, "strength")))


def _fit(matrix: Matrix, X: Any, y: Any, items: Axis) -> LeastSquares:
    observations = Axis("observation", matrix.shape[0], labels_of(X, 0) if depth(X) == 2 else None)
    refuse_item_labels(y, observations, items, "y")
    target = observations.align(y, "y")
    if not np.isfinite(target).all():
        raise InputError("y must be finite, but holds NaN, None or an infinity.")
    return LeastSquares(matrix, target)


def quadratic(name: str, Q: Any, strength: Any, reader: Reader) -> Cost:
    forms = each(_form, split_panel(opened(Q), "Q"), reader)
    reader.note("Q", each(itemgetter(1), forms))
    return Cost(name, each(itemgetter(0), forms), _strength(_numbers(strength, "strength")))


def _form(Q: Any, reader: Reader) -> tuple[Quadratic, Array]:
    """The term, and the items for which it has no data."""
    matrix = _square(opened(Q), reader)
    lacking = _lacking(matrix, reader)
    try:
        return _on_the_rest(matrix, lacking, reader), lacking
    except NonConvexError:
        if not (reader.absent & ~lacking).any():
            raise
    lacking |= reader.absent  # the covariances of an asset with a short history need not fit the others
    return _on_the_rest(matrix, lacking, reader), lacking


def _on_the_rest(matrix: Matrix, lacking: Array, reader: Reader) -> Quadratic:
    """The form with zeros in the rows and the columns of the ``lacking`` items."""
    items = reader.items
    has_total = reader.problem.total is not None
    if not lacking.any():
        return convex_form(matrix, items, has_total=has_total)
    known = np.flatnonzero(~lacking)
    rest = Axis("item", len(known), tuple(map(items.key, known)))
    form = convex_form(matrix[known][:, known], rest, has_total=has_total)
    places = matrices.memberships(known, np.arange(len(known)), (items.count, len(known)))
    return Quadratic(places @ form.matrix @ places.T, None if form.tilt is None else places @ form.tilt)


def _square(Q: Any, reader: Reader) -> Matrix:
    """With both axes in the order of the items, and NaN where its labels leave one out."""
    if depth(Q) != 2:
        raise InputError(f"Q needs a row and a column for each item, but has {depth(Q)} axes.")
    if reader.items.count > MAX_DENSE_ITEMS and not is_sparse(Q):
        raise InputError(
            f"A dense Q has {reader.items.count:,} items; the limit is {MAX_DENSE_ITEMS:,}. "
            "Pass a sparse Q, or pass its factor X, where Q = X.T @ X, to least_squares."
        )
    rows, columns = square_labels(*axes_of(Q))
    items = reader.items = reader.items.adopting(columns, "Q")
    if columns is not None:
        Q = items.arranged(floats(Q, "Q"), columns, "Q", np.nan, copy=False)
        Q = items.arranged(Q.T, rows, "Q", np.nan, copy=False).T
    matrix = matrices.read(Q, items, "Q", np.nan)
    if matrix.shape[0] != items.count:
        raise InputError(f"Q has shape {matrix.shape}, but needs a row and a column for each item.")
    return matrix


def _lacking(matrix: Matrix, reader: Reader) -> Array:
    """Items without which the rest is finite: those with no variance, then absent ones, and then any."""
    lacking = ~np.isfinite(matrix.diagonal())
    if np.isfinite(matrices.stored(matrix)).all():
        return lacking
    for suspects in (reader.absent, True):
        known = np.flatnonzero(~lacking)
        rest = matrix[known][:, known]
        touched = np.zeros_like(lacking)
        touched[known] = ~np.isfinite(rest.sum(axis=0) + rest.sum(axis=1))
        lacking |= touched & suspects
    return lacking


def holdings(previous: Any, reader: Reader, *, is_complete: bool) -> tuple[PerProblem, Axis]:
    """The `Distance` from ``previous``; and the items, followed by the holdings that have left them.

    An item that it leaves out starts from 0 if it ``is_complete``, or if the others hold the total already.
    """
    previous = opened(previous)
    items = reader.meet(previous, "previous")
    held = items.with_strangers(labels_of(previous))
    amounts = held.align(previous, "previous", np.nan)
    lacking = ~np.isfinite(amounts)
    if lacking.any():
        kept = np.nansum(amounts[..., : items.count], axis=-1, keepdims=True)
        holds_the_total = abs(kept / (reader.problem.total or np.nan) - 1) <= FLOAT32_ROUNDING
        amounts[np.isnan(amounts) & (is_complete | holds_the_total)] = 0.0
        lacking = ~np.isfinite(amounts)
    if held is not items and lacking.ndim == 1 and (new := lacking[: items.count] & ~reader.absent).any():
        stranger = unknown("item", held.key(items.count), items.names or ())
        raise InputError(
            f"previous has no entry for {items.listed(new)}. {stranger} "
            "If items have come and gone, give the new ones a 0, or pass the earlier solution itself."
        )
    amounts = reader.filled(amounts, lacking, 0.0, previous, "previous")
    return each(lambda row: Distance(row[: items.count], abs(row[items.count :])), amounts), held


def turnover_cost(name: str, distance: PerProblem, held: Axis, cost: Any, reader: Reader) -> Cost:
    cost = opened(cost)
    items = reader.meet(cost if depth(cost) == 1 else None, "cost")
    if depth(cost) == 2 and floats(cost, "cost").shape[1] == 1:
        costs = per_problem(floats(cost, "cost")[:, 0].astype(float), cost, "cost", 0)
    elif depth(cost) == 0 or _leaves_out_the_items(cost, items):
        costs = _numbers(cost, "cost")
    else:
        axis = held if held.count > items.count and labels_of(cost) is not None else items
        costs = axis.align(cost, "cost", np.nan)
        costs = np.append(costs, np.zeros((*costs.shape[:-1], held.count - axis.count)), axis=-1)
        costs = reader.filled(costs, ~np.isfinite(costs), 0.0, cost, "cost")
    return Cost(name=name, term=distance, strength=_strength(costs, "cost"))


def _leaves_out_the_items(given: Any, items: Axis) -> bool:
    """Whether it is a vector that cannot be one of the items, so that it has an entry for each problem."""
    if depth(given) != 1 or len(given) == items.count:
        return False
    labels = labels_of(given)
    return labels is None or not any(map(items.has, labels))


def turnover_limit(name: str, distance: PerProblem, at_most: Any) -> Turnover:
    return Turnover(name=name, level=_level(at_most, "at_most"), distance=distance)


def divergence(name: str, at_most: Any, kind: str, base: Any, reader: Reader) -> Divergence:
    kind = choice(kind, "kind", tuple(DIVERGENCES))
    if base is not None:
        base = reader.vector(base, "base", 0.0)
        shares = entries(base)
        if shares.min() < 0 or not shares.any(axis=-1).all():
            raise InputError("base needs entries >= 0, of which at least one is positive.")
    return Divergence(name=name, level=_level(at_most, "at_most"), kind=kind, base=base)


def effective_size(name: str, at_least: Any) -> EffectiveSize:
    level = _numbers(at_least, "at_least")
    if entries(level).min() <= 0:
        raise InputError(f"at_least is a number of items, so it must be positive; got {at_least!r}.")
    return EffectiveSize(name=name, level=level)


def _numbers(given: Any, name: str, *, most: float = LARGEST) -> Any:
    """A number of size ``most`` or less, or one for each problem."""
    given = opened(given)
    numbers = floats(given, name).astype(float)
    if not (abs(numbers) <= most).all():
        raise InputError(f"{name} must be a finite number, or one for each problem.")
    return per_problem(numbers, given, name, 0) if numbers.ndim else float(numbers)


def _strength(strength: Any, name: str = "strength") -> Any:
    if (least := entries(strength).min()) < 0:
        raise NonConvexError(f"{name}={least:g} makes the term concave. Use {name} >= 0.")
    return strength


def _level(given: Any, name: str) -> Any:
    level = _numbers(given, name, most=np.inf)
    if (least := entries(level).min()) < 0:
        raise InputError(f"{name} limits a distance, so it must be at least 0; got {least:g}.")
    return level
