"""The program of the least breach: every limit may be missed by one share of its size, which is minimised."""

import numpy as np

from upcvx.solvers.program.affine import Affine
from upcvx.solvers.program.draft import FREE, SLACK, Draft, Run, Side, Sides
from upcvx.solvers.program.program import FAR, OBJECTIVE


class LenientDraft(Draft):
    """Its optimal value is 0 exactly if some point meets the limits. Of a penalty it keeps the domain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objective = self.breach = self.variables(1, lambda x: 1.0, lower=0.0)

    def minimise(self, value: Affine) -> None:
        pass

    def limit(self, level: Affine, sides: Sides = SLACK) -> Run:
        room = self._room(level)
        if not sides:
            super().limit(-level - room)
        return super().limit(level - room)

    def semidefinite(self, triangle: Affine) -> None:
        row, column = np.tril_indices(int((2 * len(triangle)) ** 0.5))
        self.cones.append(super().limit(triangle + self._room(triangle) * (row == column), FREE))

    def term(self, level: Affine, *sides: Side, divisors: Affine | None = None) -> Affine:
        if len(sides) == 1 and sides[0].is_bounded:
            if level.picks is None:  # the domain of a term in single variables becomes their bounds
                level += self._room(level)
            if divisors is None:
                self.add_term(level, sides, np.zeros(len(level)), np.full(len(level), OBJECTIVE), None)
        return super().term(level, *sides, divisors=divisors)

    def _room(self, level: Affine) -> Affine:
        x = self.guessed()
        sizes = np.nan_to_num(abs(level.guess(x)), posinf=0.0) + abs(level.offsets)
        for first, matrix in level.matrices():
            sizes += abs(matrix) @ abs(x[first : first + matrix.shape[1]])
        return self.breach.repeated(len(level)) * np.where((sizes > 0) & (sizes < FAR), sizes, 1.0)
