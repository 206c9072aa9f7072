"""A single form's rows as equations, solved for the weights that move most readily.

Under a steep penalty, marginal costs differ by more digits than a float has. A multiplier then rounds
away the small ones. In this basis each weight is compared only with weights that are softer than itself.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form

ZERO = 1e-11  # the entries start at 1 or less, so a smaller one is what rounding has left of a 0


@dataclass(frozen=True, eq=False)
class Equations:
    """``matrix @ z = targets`` within bounds. z holds the weights, then a slack for each equation."""

    matrix: Array
    targets: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, form: Form) -> Self:
        matrix = form.rows.as_array()
        targets = form.rows.limits[:, 0]
        equal = form.rows.equal
        if form.domain.total is not None:
            matrix = np.vstack([matrix, np.ones(matrix.shape[1])])
            targets = np.append(targets, form.domain.total)
            equal = np.append(equal, True)
        return cls(
            matrix=np.hstack([matrix, np.eye(len(matrix))]),
            targets=targets,
            lower=np.append(form.domain.lower, np.zeros(len(matrix))),
            upper=np.append(form.domain.upper, np.where(equal, 0.0, np.inf)),
        )


@dataclass(frozen=True, eq=False)
class Tableau:
    """The equations' matrix, with its rows mixed so that the columns ``basis`` form the identity."""

    entries: Array
    basis: Array

    @classmethod
    def of(cls, equations: Equations, priorities: Array) -> Self:
        """Each basic variable has the highest priority among those that the ones before it do not span."""
        count, width = equations.matrix.shape
        order = np.argsort(-priorities, kind="stable")
        entries = equations.matrix[:, order]
        basis = np.arange(width - count, width)
        open_rows = np.flatnonzero(priorities[basis] < np.inf)  # the others keep their own slack
        while len(open_rows):
            sizes = abs(entries[open_rows])
            column = (sizes > ZERO).any(axis=0).argmax()
            row = open_rows[sizes[:, column].argmax()]
            entries[open_rows, :column] = 0.0
            pivot_row = entries[row] / entries[row, column]
            touched = np.flatnonzero(entries[:, column])
            entries[touched] -= entries[touched, column, None] * pivot_row
            entries[row] = pivot_row
            basis[row] = order[column]
            open_rows = open_rows[open_rows != row]
        entries[abs(entries) <= ZERO] = 0.0
        return cls(entries=entries[:, np.argsort(order)], basis=basis)

    def reduce(self, slopes: Array) -> Array:
        """The slope along each variable when the basic ones make up for it."""
        return slopes - slopes[self.basis] @ self.entries

    def reduce_sizes(self, sizes: Array) -> Array:
        """The sum of the sizes of the terms in `reduce`."""
        return sizes + sizes[self.basis] @ abs(self.entries)

    def newton_step(self, reduced: Array, sensitivities: Array, missing: Array) -> Array:
        """The step that cancels ``reduced`` and makes up what the equations are ``missing``.

        A held variable has sensitivity 0, and a free slack inf.
        """
        own = sensitivities[self.basis]
        others = sensitivities.copy()
        others[self.basis] = 0.0
        wanted = np.where(own > 0, self.entries[:, -len(missing) :] @ missing, 0.0)
        curved = (own > 0) & (own < np.inf)
        roots = np.sqrt(own[curved])
        rows = self.entries[curved] / roots[:, None]
        pushes = np.where(others > 0, reduced, 0.0)
        system = np.eye(len(rows)) + (rows * others) @ rows.T
        prices = np.linalg.solve(system, wanted[curved] / roots + rows @ (others * pushes))
        step = others * (prices @ rows - pushes)
        step[self.basis] = np.where(own > 0, wanted - self.entries @ step, 0.0)
        return step
