"""The total and the active rows, as equations in the weights that may move.

One such system polishes an answer, proves it, and gives its derivative.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.canonical.rows import Rows
from upcvx.penalties.separable import pick
from upcvx.solvers.rows import batched

FEW_ROWS = 16  # up to this many, it costs more to set the idle rows aside than to keep them
EXACT_MIX = 1e-13  # of the sizes of a mix's coefficients: what is left of a dependent row is rounding
GRID = 2.0**-16  # dummies mix with whole numbers, which the rounded solve misses slightly
NEAR_GRID = 1e-9


@dataclass(frozen=True, eq=False)
class ActiveRows:
    """Equations B: a row of ones, and below it the rows ``used`` less their ``centre``.

    Under a total, the ``centre`` is the pivot's column. A row that is constant on the moving items
    then vanishes exactly, and an item far more sensitive than the rest drowns none of them.
    """

    scales: Array  # D: how readily each item moves; 0 for one that stays
    used: Array | slice  # the rows that are active in some problem
    rows: Rows  # those rows
    pivot: Array
    centre: Array | None
    gram: Array  # B D B'
    inverse: Array  # of the Gram matrix on the independent equations, and 0 elsewhere
    active: Array  # (equations, problems)
    independent: Array

    @classmethod
    def of(cls, form: Form, scales: Array, active_rows: Array) -> Self:
        used: Array | slice = slice(None)
        rows = form.rows
        if len(rows) > FEW_ROWS and 2 * active_rows.any(axis=1).sum() < len(rows):
            used = np.flatnonzero(active_rows.any(axis=1))
            rows = rows.take_rows(used)
        pivot = scales.argmax(axis=0)
        centre = rows.operator.centre(pivot) if form.domain.has_total else None
        gram = rows.operator.gram(scales, centre)
        active = np.vstack([np.full(scales.shape[1], form.domain.has_total), active_rows[used]])
        inverse, independent = batched.invert_independent(gram, active)
        return cls(
            scales=scales,
            used=used,
            rows=rows,
            pivot=pivot,
            centre=centre,
            gram=gram,
            inverse=inverse,
            active=active,
            independent=independent,
        )

    def equations(self, of_total: Array, of_rows: Array) -> Array:
        """The changes of the equations, given those of the total and of all rows."""
        return self._stacked(of_total, of_rows[self.used])

    def equation_errors(self, of_total: Array, of_rows: Array) -> Array:
        """Bounds on the sizes of those changes, given bounds on the others."""
        shift = 0.0 if self.centre is None else abs(self.centre) * of_total
        return np.vstack([of_total, of_rows[self.used] + shift])

    def times(self, moves: Array) -> Array:
        return self._stacked(moves.sum(axis=0), self.rows.times(moves))

    def costs(self, prices: Array) -> Array:
        """``B' @ prices``."""
        costs = self.rows.costs(prices[1:])
        if self.centre is not None:
            costs -= pick(costs, self.pivot)
        costs += prices[0]
        return costs

    def respond(self, cost_change: Array, wanted: Array | float = 0.0) -> tuple[Array, Array]:
        """How the weights and the prices follow ``cost_change`` while the equations change by ``wanted``."""
        if self.active[0].all():  # the total absorbs what all items share, which may dwarf the rest
            cost_change = cost_change - pick(cost_change, self.pivot)
        cost_change = np.where(self.scales > 0, cost_change, 0.0)
        prices = -batched.times(self.inverse, self.times(self.scales * cost_change) + wanted)
        return -self.scales * (cost_change + self.costs(prices)), prices

    def dependencies(self) -> Iterator[tuple[Array, Array, Array]]:
        """For each dependent equation: the mix that cancels it, and what that leaves of each item.

        Each comes after a mask of the problems in which it is dependent. What is left is 0 where it
        is within rounding.
        """
        dependent = self.active & ~self.independent
        for j in np.flatnonzero(dependent.any(axis=1)):
            mix = -batched.times(self.inverse, self.gram[j])
            mix[j] = 1.0
            on_grid = np.round(mix / GRID) * GRID
            mix = np.where((abs(mix - on_grid) < NEAR_GRID).all(axis=0), on_grid, mix)
            left = self.costs(mix)
            np.copyto(left, 0.0, where=abs(left) <= EXACT_MIX * abs(mix).sum(axis=0))
            yield dependent[j], mix, left

    def _stacked(self, of_total: Array, of_rows: Array) -> Array:
        return np.vstack([of_total, of_rows if self.centre is None else of_rows - self.centre * of_total])
