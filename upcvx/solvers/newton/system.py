"""The linear system that is left of a Newton step once the sides are eliminated.

    [ H    J' ] [ dx ]       [ pushes ]
    [ J   -S  ] [ dy ]  =  - [ levels ]

H is diagonal but for the quadratic forms, and S is the diagonal of the rows' **softness**: 0 for an equation,
and infinite for a row that resists no move. A faint ridge copes with dependent rows and undetermined
variables. It slows Newton's method a little, and moves none of its fixed points.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix, Numbers

RIDGE = 1e-11  # of a curvature that matters: far above rounding, and far below any that counts
BARRIER_RIDGE = 1e-14  # under a barrier, which gives nearly every direction some curvature
RIDGE_SHARE = 0.1  # of a response: if taking the ridge out adds that much, the ridge alone was resisting it
ENCLOSING_ROUNDS = 3

Response = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(eq=False, slots=True)
class Equations:
    """The matrix of the system. A variable that is not ``free`` stays where it is."""

    bends: Array
    forms: list[tuple[Matrix, slice, Numbers]]  # each with its variables and its factor
    jacobian: Matrix
    softness: Array
    free: Array
    reference: Array  # for each variable, a curvature of the size that matters
    ridge: float


class System(ABC):
    """Factorised equations. Their vectors have an entry for every variable or row."""

    ridges: tuple[Array, Array]  # as they were added to the two diagonals

    @abstractmethod
    def respond(self, pushes: Array, levels: Array) -> tuple[Array, Array]:
        """dx and dy."""

    @abstractmethod
    def bounding(self, items: int) -> Response:
        """A map from bounds on the right side to bounds on the solution without the ridge.

        They are infinite where nothing is proved, as when the first ``items`` variables are undetermined.
        """

    def respond_closely(self, pushes: Array, levels: Array) -> tuple[Array, Array]:
        """With one further solve, which takes the ridge back out where it is faint."""
        moves, prices = self.respond(pushes, levels)
        further = self.respond(-self.ridges[0] * moves, -self.ridges[1] * prices)
        return moves + further[0], prices + further[1]


def enclosed(first: Array, defect: Callable[[Array], Array]) -> Array:
    """A bound on d where ``d <= first + defect(d)``, for a linear ``defect`` with no negative entry."""
    bound = first
    for _ in range(ENCLOSING_ROUNDS):
        trial = 2 * bound
        bound = first + defect(trial)
        holds = (bound <= trial).all(axis=-1, keepdims=True)
        if holds.all():
            break
    return np.where(holds, bound, np.inf)
