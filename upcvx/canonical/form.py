"""The canonical form, which is all that the solvers and the certificates read.

    minimise    sum(c * a) + m * sum(w * phi(a / w)) + coupled penalties
    subject to  the domain, the rows and the coupled limits

A form holds a batch of such problems that share phi and any coupled parts. Arrays
have the items along the first axis and the problems along the last.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Coupled
from upcvx.canonical.domain import Domain
from upcvx.canonical.objective import Objective
from upcvx.canonical.rows import Rows


@dataclass(frozen=True, eq=False)
class Form:
    objective: Objective
    domain: Domain
    rows: Rows
    coupled: Coupled | None = None

    @property
    def is_linear(self) -> bool:
        return bool(np.count_nonzero(self.objective.strength == 0))

    @property
    def is_regular(self) -> bool:
        """Whether the paradigm's penalty, if there is one, is smooth and strictly convex."""
        return self.objective.penalty.is_regular or self.is_linear

    @property
    def is_separable(self) -> bool:
        """Whether only the total and the rows tie its weights together, under a regular penalty."""
        return self.coupled is None and self.is_regular

    def violation(self, weights: Array) -> Array:
        """The largest breach of the domain or of a row."""
        return np.maximum(self.domain.violation(weights), self.rows.violation(weights))

    def take(self, problems: Array | slice) -> Self:
        return replace(
            self,
            objective=self.objective.take(problems),
            domain=self.domain.take(problems),
            rows=self.rows.take(problems),
        )
