"""Data that differ between the problems of a batch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from upcvx.base.containers import depth
from upcvx.base.errors import InputError
from upcvx.base.frames import Labels, is_frame, panels, rows_of
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of

Record = TypeVar("Record")
PerProblem: TypeAlias = Any  # one problem's value; or `Varying`, until a batch is cut into problems
Chosen = int | slice | Array  # one problem of a batch, or several


@dataclass(frozen=True, eq=False)
class Varying:
    """One value for each problem of a batch, along the first axis of ``values``."""

    name: str  # of the argument, for messages
    values: Array
    labels: Labels | None = None

    def take(self, chosen: Chosen) -> Any:
        values = self.values[chosen]
        return values if isinstance(chosen, int) else Varying(self.name, values)

    def along(self, problems: Axis) -> "Varying":
        """The values in the order of ``problems``."""
        order = problems.order(self.labels, self.name)
        if len(self.values) != problems.count:
            raise InputError(
                f"{self.name} has {len(self.values)} rows, but the losses have {problems.count}."
            )
        return self if order is None else Varying(self.name, self.values[order])


def held_by(record: object) -> dict[str, Varying]:
    """The fields of ``record`` that vary."""
    return {name: value for name, value in vars(record).items() if isinstance(value, Varying)}


def mapped(record: Record, change: Callable[[Varying], Any]) -> Record:
    """``record`` with ``change`` applied to each field that varies; itself if none does."""
    changes = {name: change(value) for name, value in held_by(record).items()}
    return replace(record, **changes) if changes else record  # type: ignore[type-var]


def adopted(problems: Axis, data: Iterable[Varying]) -> Axis:
    """``problems``; if they have no labels, with those of the first of ``data`` that has some."""
    for varying in data:
        problems = problems.adopting(varying.labels, varying.name)
    return problems


def per_problem(array: Array, given: object, name: str, axes: int) -> Array | Varying:
    """``array``, as read from ``given``, where one problem's value has this many ``axes``."""
    if array.ndim > axes + 1:
        raise InputError(f"{name} has shape {array.shape}: more axes than one value for each problem has.")
    if not array.size:
        raise InputError(f"{name} is empty.")
    return array if array.ndim <= axes else Varying(name, array, labels_of(given, 0))


def entries(values: Any) -> Array:
    """The numbers of one problem, or of all."""
    return values.values if isinstance(values, Varying) else np.asarray(values)


def columns(values: Array | Varying) -> Array:
    """A vector with the problems along a last axis, which has length 1 if they share it."""
    return values.values.T if isinstance(values, Varying) else values[:, None]


def split(given: Any, name: str, axes: int) -> Any:
    """``given`` if it has no more than ``axes`` axes, or else its entries, labels and all, as `Varying`."""
    if depth(given) <= axes:
        return given
    if isinstance(given, Mapping) and axes == 2:
        return by_key(given, name)
    if isinstance(given, Mapping):
        return Varying(name, _objects(_rows_of_columns(given, name)), labels_of(given, 0))
    return Varying(name, _objects(rows_of(given) if is_frame(given) else given), labels_of(given, 0))


def by_key(given: Mapping[Any, Any], name: str) -> Varying:
    """A mapping whose keys are the problems."""
    return Varying(name, _objects(given.values()), tuple(given))


def split_panel(given: Any, name: str) -> Any:
    """A frame whose rows have two levels, as ``rolling().cov()`` gives, by its first level."""
    found = panels(given)
    return split(given, name, 2) if found is None else Varying(name, _objects(found[0]), found[1])


def each(read: Callable[..., Any], *arguments: Any) -> Any:
    """``read(*arguments)``; for each problem in turn if any of them is `Varying`."""
    varying = [argument for argument in arguments if isinstance(argument, Varying)]
    if not varying:
        return read(*arguments)
    first = varying[0]
    problems = adopted(Axis("problem", len(first.values), first.labels), varying)
    aligned = [given.along(problems) if isinstance(given, Varying) else given for given in arguments]
    results = []
    for index in range(problems.count):
        try:
            results.append(read(*(one.take(index) if isinstance(one, Varying) else one for one in aligned)))
        except InputError as error:
            error.args = (f"Row {problems.label(index)}: {error}",)
            raise
    return Varying(first.name, _objects(results), problems.labels)


def _rows_of_columns(table: Mapping[Any, Any], name: str) -> list[dict[Any, float]]:
    return [dict(zip(table, row, strict=True)) for row in floats(table, name).tolist()]


def _objects(values: Iterable[object]) -> Array:
    return np.fromiter(values, dtype=object)
