"""Linear limits on the weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from upcvx.base.inputs import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """``matrix @ a <= limits``, with equality where ``equal``. Entries have size at most 1.

    ``matrix`` is (rows, items), as an array or a SciPy CSR array, or else a dense
    (rows, items, problems) if it varies by problem.
    """

    matrix: Any
    equal: Array  # (rows,)
    limits: Array  # (rows, problems)

    def __len__(self) -> int:
        return len(self.equal)

    def times(self, weights: Array) -> Array:
        if self.matrix.ndim == 3:
            return np.einsum("knb,nb->kb", self.matrix, weights)
        return self.matrix @ weights

    def costs(self, multipliers: Array) -> Array:
        """What the rows add to each item's cost at these prices."""
        if self.matrix.ndim == 3:
            return np.einsum("knb,kb->nb", self.matrix, multipliers)
        return self.matrix.T @ multipliers

    def violation(self, weights: Array) -> Array:
        excess = self.times(weights) - self.limits
        return np.where(self.equal[:, None], abs(excess), excess).max(axis=0, initial=0.0)

    def take(self, problems: Array) -> Self:
        matrix = self.matrix.take(problems, axis=-1) if self.matrix.ndim == 3 else self.matrix
        return replace(self, matrix=matrix, limits=self.limits.take(problems, axis=-1))
