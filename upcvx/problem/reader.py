"""Read the arguments of one building step, in the order of the items.

An absent item needs no data. What it lacks is filled with a harmless number and noted as a `Gap`,
so that other losses, which make the item present, cannot use the filler.
"""

from typing import Any

import numpy as np

from upcvx.base.containers import depth
from upcvx.base.errors import InputError
from upcvx.base.frames import opened
from upcvx.base.inputs import Array, floats
from upcvx.base.labels import Axis, labels_of
from upcvx.problem import matrices
from upcvx.problem.data import ProblemData
from upcvx.problem.matrices import Matrix
from upcvx.problem.parts import Gap
from upcvx.problem.varying import PerProblem, Varying, each, entries, per_problem


class Reader:
    """Afterwards it holds the ``items``, which the arguments may have named, and the problem's ``gaps``."""

    def __init__(self, problem: ProblemData) -> None:
        self.problem = problem
        self.items = problem.items
        self.gaps = problem.gaps

    @property
    def absent(self) -> Array:
        return ~np.logical_or.reduce(self.problem.present(self.problem.losses[:, None]), axis=1)

    def meet(self, given: object, name: str) -> Axis:
        """The items. If they have no labels yet, they take those of ``given``."""
        if self.items.labels is None:
            self.items = self.items.adopting(labels_of(given), name)
        return self.items

    def vector(self, given: Any, name: str, filler: float) -> PerProblem:
        """A finite number for each item, for one problem or for each."""
        given = opened(given)
        values = self.meet(given, name).align(given, name, np.nan)
        return self.filled(values, ~np.isfinite(values), filler, given, name)

    def limits(self, given: Any, name: str, idle: float) -> PerProblem:
        """A limit for each item, for one problem or for each. It is ``idle`` where labels leave one out."""
        given = opened(given)
        values = aligned_limits(given, self.meet(given, name), name, idle)
        return self.filled(values, np.isnan(values), idle, given, name)

    def filled(self, values: Array, lacking: Array, filler: float, given: Any, name: str) -> PerProblem:
        """``values``, as read from ``given``, with ``filler`` where they are ``lacking``."""
        if lacking.any():
            self.note(name, per_problem(lacking[..., : self.items.count], given, name, 1))
            values = np.where(lacking, filler, values)
        return per_problem(values, given, name, 1)

    def matrices(self, tables: PerProblem, name: str, left_out: float) -> PerProblem:
        """A matrix with a column for each item, for one problem or for each."""
        read = each(lambda table: self._matrix(table, name, left_out), tables)
        self.note(name, each(matrices.clear_gaps, read))
        return read

    def note(self, name: str, lacking: PerProblem) -> None:
        """Record the items for which the argument ``name`` has no data."""
        if isinstance(lacking, Varying) and lacking.values.dtype == object:  # as `each` leaves it
            lacking = Varying(name, np.array(list(lacking.values)), lacking.labels)
        if entries(lacking).any():
            self.gaps += (Gap(name, lacking),)

    def _matrix(self, table: Any, name: str, left_out: float) -> Matrix:
        table = opened(table)
        if depth(table) == 0:
            raise InputError(f"{name} needs a column for each item, got {table!r}.")
        return matrices.read(table, self.meet(table, name), name, left_out)


def aligned_limits(given: Any, axis: Axis, name: str, left_out: float | None) -> Array:
    """A limit for each entry of ``axis``. A bare column holds one number for each problem."""
    if depth(given) == 2 and labels_of(given) is None and (column := floats(given, name)).shape[1] == 1:
        given = np.repeat(column, axis.count, axis=1)
    return axis.align(given, name, left_out)
