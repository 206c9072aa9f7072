"""Where a cone's boundary is not smooth, equations hold its entries on the face that they lie in.

Their multipliers must then lie in the dual cone, which is checked once Newton's method has finished.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from upcvx.base.inputs import Array
from upcvx.canonical.hessian import Hessian
from upcvx.solvers.coupled.cones import Boundary, Cone, Cones


@dataclass(frozen=True, eq=False)
class Apexes:
    """Cones whose entries are all 0."""

    equal: ClassVar[bool] = True

    cones: Cones

    def __len__(self) -> int:
        return len(self.cones.offset)

    def boundary(self, x: Array, multipliers: Array) -> Boundary:
        cones = self.cones
        size = abs(cones.offset) + abs(cones.matrix) @ abs(x)
        return Boundary(excess=-cones.entries(x), size=size, jacobian=-cones.matrix, hessian=Hessian())

    def holds(self, x: Array, multipliers: Array) -> bool:
        return self.cones.dual_breach(multipliers) <= 0


@dataclass(frozen=True, eq=False)
class LowRank:
    """A semidefinite matrix of fixed rank: the Schur complement of its definite block is 0.

    ``offset + slices @ x`` is the matrix, in a basis whose first ``rank`` vectors span that block.
    """

    equal: ClassVar[bool] = True

    offset: Array
    slices: Array
    rank: int

    @classmethod
    def at(cls, cones: Cones, x: Array, duals: Array, typical: float) -> tuple["LowRank", Array]:
        """The face of a single semidefinite cone near ``x``, with its multipliers."""
        (cone,) = cones.cones
        square = (cone.order, cone.order)
        values, basis = np.linalg.eigh((cone.unpacking @ cones.entries(x)).reshape(square))
        dual = basis.T @ (cone.unpacking @ duals).reshape(square) @ basis
        is_null = values < dual.diagonal() * typical
        basis = basis[:, np.argsort(is_null, kind="stable")]
        slices = (cone.unpacking @ cones.matrix).toarray().reshape(*square, -1)
        face = cls(
            offset=basis.T @ (cone.unpacking @ cones.offset).reshape(square) @ basis,
            slices=_sandwiched(basis, slices, basis),
            rank=int((~is_null).sum()),
        )
        return face, face._unpacking.T @ dual[is_null][:, is_null].ravel()

    def __len__(self) -> int:
        return self._nullity * (self._nullity + 1) // 2

    @property
    def _nullity(self) -> int:
        return len(self.offset) - self.rank

    @cached_property
    def _unpacking(self) -> Array:
        return Cone("semidefinite", len(self)).unpacking.toarray() if len(self) else np.zeros((0, 0))

    def _spectra(self, matrix: Array, multipliers: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The eigenvalues and eigenvectors of the definite block, and of the multipliers' matrix."""
        dual = (self._unpacking @ multipliers).reshape(self._nullity, self._nullity)
        block = matrix[: self.rank, : self.rank]
        return np.linalg.eigh(np.nan_to_num(block)), np.linalg.eigh(np.nan_to_num(dual))

    def boundary(self, x: Array, multipliers: Array) -> Boundary:
        rank, width = self.rank, len(x)
        matrix = self.offset + self.slices @ x
        (values, vectors), (dual_values, dual_vectors) = self._spectra(matrix, multipliers)
        whitening = vectors / np.sqrt(values)
        # The complement is null' matrix null, and that basis has no first-order effect on it.
        null = np.vstack([-whitening @ whitening.T @ matrix[:rank, rank:], np.eye(self._nullity)])
        priced_null = null @ dual_vectors * np.sqrt(np.maximum(dual_values, 0.0))
        tilts = _sandwiched(whitening, self.slices[:rank], priced_null).reshape(-1, width)
        size = (abs(self.offset) + abs(self.slices) @ abs(x)).max() * abs(null).sum(axis=0).max(
            initial=0
        ) ** 2
        return Boundary(
            excess=-self._unpacking.T @ (null.T @ matrix @ null).ravel(),
            size=np.full(len(self), size),
            jacobian=-self._unpacking.T @ _sandwiched(null, self.slices, null).reshape(-1, width),
            hessian=Hessian(factors=((tilts, np.full(len(tilts), 2.0)),)),
        )

    def holds(self, x: Array, multipliers: Array) -> bool:
        (values, _), (dual_values, _) = self._spectra(self.offset + self.slices @ x, multipliers)
        return bool((values > 0).all() and (dual_values >= 0).all())


def _sandwiched(left: Array, slices: Array, right: Array) -> Array:
    """``left.T @ S @ right`` for each matrix S along the last axis of ``slices``."""
    return (left.T @ slices.transpose(2, 0, 1) @ right).transpose(1, 2, 0)
