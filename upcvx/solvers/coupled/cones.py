"""Cone constraints, as CVXPY compiles them, and each one as a smooth inequality on its boundary.

second order (t, u)      |u| - t             <= 0
exponential (x, y, z)    y exp(x / y) - z    <= 0
power (x, y, z)          |z| - x^p y^(1-p)   <= 0
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.canonical.hessian import Hessian, Matrix, stacked

Kind = Literal["second order", "exponential", "power", "semidefinite", "general power"]
SMOOTH_KINDS = ("second order", "exponential", "power")


@dataclass(frozen=True)
class Cone:
    kind: Kind
    size: int
    exponents: tuple[float, ...] = ()  # of a power cone, which sum to 1

    def breach(self, entries: Array) -> float:
        if self.kind == "second order":
            return float(np.linalg.norm(entries[1:]) - entries[0])
        if self.kind == "semidefinite":
            matrix = (self.unpacking @ entries).reshape(self.order, self.order)
            return float(-np.linalg.eigvalsh(matrix)[0])
        if self.kind == "exponential":
            x, y, z = entries
            off_the_edge = max(x, abs(y), -z)
            if y <= 0 or z <= 0:
                return float(np.fmin(off_the_edge, y * np.exp(x / y) - z if y > 0 else np.inf))
            return float(min(off_the_edge, y * np.exp(x / y) - z, x - y * np.log(z / y)))
        bases = entries[:-1]
        return float(max(-bases.min(), abs(entries[-1]) - np.prod(np.maximum(bases, 0.0) ** self.exponents)))

    def from_dual(self, duals: Array) -> Array:
        """The linear map that takes the dual cone onto this one."""
        if self.kind == "exponential":
            return np.array([-duals[1], -duals[0], np.e * duals[2]])
        return duals / np.append(self.exponents, 1.0)

    @property
    def order(self) -> int:
        """Of a semidefinite cone's matrix."""
        return int((2 * self.size) ** 0.5)

    @property
    def unpacking(self) -> sp.csr_array:
        """From a semidefinite cone's entries, a scaled triangle, to all those of its matrix."""
        row, column = np.tril_indices(self.order)
        shares = np.tile(np.where(row == column, 0.5, 0.5**0.5), 2)
        places = np.append(row * self.order + column, column * self.order + row)
        return sp.csr_array((shares, (places, np.tile(np.arange(self.size), 2))))


@dataclass(frozen=True, eq=False)
class Boundary:
    """The cones' inequalities at a point."""

    excess: Array
    size: Array  # of the numbers behind each excess
    jacobian: Matrix
    hessian: Hessian  # of their sum at the multipliers


@dataclass(frozen=True, eq=False)
class Cones:
    """``offset + matrix @ x`` lies in ``cones``, one after another."""

    matrix: sp.csr_array
    offset: Array
    cones: tuple[Cone, ...]

    def __len__(self) -> int:
        return len(self.cones)

    @cached_property
    def sizes(self) -> Array:
        return np.array([cone.size for cone in self.cones], dtype=int)

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def owners(self) -> Array:
        """The cone that each row belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def _kinds(self) -> Array:
        return np.array([cone.kind for cone in self.cones])

    @cached_property
    def _working_matrix(self) -> Matrix:
        return stacked([self.matrix], self.matrix.shape[1])

    @property
    def is_smooth(self) -> Array:
        return np.isin(self._kinds, SMOOTH_KINDS)

    def entries(self, x: Array) -> Array:
        return self.offset + self._working_matrix @ x

    def summed(self, values: Array) -> Array:
        """The sum of ``values`` over the rows of each cone."""
        return np.bincount(self.owners, values, minlength=len(self))

    @property
    def is_round(self) -> Array:
        return self._kinds == "second order"

    def subset(self, kept: Array) -> "Cones":
        rows = kept[self.owners]
        cones = tuple(cone for cone, keep in zip(self.cones, kept, strict=True) if keep)
        return Cones(self.matrix[rows], self.offset[rows], cones)

    def shape(self, entries: Array) -> tuple[Array, Array, Array, Array]:
        """Each smooth cone's excess at ``entries``, with its derivatives in them.

        A cone's Hessian is ``diag(bend) - bend * outer(turn, turn)`` if it is of second order, and
        ``outer(turn, turn)`` otherwise.

        Returns:
            The excess by cone; the gradient, ``turn`` and ``bend`` by row.
        """
        excess = np.zeros(len(self))
        gradient, turn, bend = np.zeros((3, len(entries)))

        tail = self.is_round[self.owners]
        heads = self.starts[self.is_round]
        tail[heads] = False
        norms = np.sqrt(self.summed(np.where(tail, entries**2, 0.0)))
        excess[self.owners[heads]] = norms[self.owners[heads]] - entries[heads]
        bend[tail] = np.where(norms > 0, 1 / norms, 0.0)[self.owners[tail]]
        turn[tail] = gradient[tail] = entries[tail] * bend[tail]
        gradient[heads] = -1.0

        chosen = self._kinds == "exponential"
        first = self.starts[chosen]
        x, y, z = entries[first], entries[first + 1], entries[first + 2]
        growth = np.where(y > 0, np.exp(x / y), np.nan)
        excess[chosen] = y * growth - z
        gradient[first] = growth
        gradient[first + 1] = growth * (1 - x / y)
        gradient[first + 2] = -1.0
        turn[first] = np.sqrt(growth / y)
        turn[first + 1] = -np.sqrt(growth / y) * x / y

        chosen = self._kinds == "power"
        first = self.starts[chosen]
        x, y, z = entries[first], entries[first + 1], entries[first + 2]
        p = np.array([cone.exponents[0] for cone in self.cones if cone.kind == "power"])
        mean = x**p * y ** (1 - p)
        excess[chosen] = abs(z) - mean
        gradient[first] = -p * mean / x
        gradient[first + 1] = (p - 1) * mean / y
        gradient[first + 2] = np.sign(z)
        turn[first] = np.sqrt(p * (1 - p) * mean) / x
        turn[first + 1] = -np.sqrt(p * (1 - p) * mean) / y
        return excess, gradient, turn, bend

    def boundary(self, x: Array, multipliers: Array) -> Boundary:
        entries = self.entries(x)
        excess, gradient, turn, bend = self.shape(entries)
        matrix = self._working_matrix
        turns = self._by_cone(turn) @ matrix
        is_round = self.is_round
        bent = np.flatnonzero(bend * multipliers[self.owners])
        # A second-order cone bends only across its normal, so that part of each row is what counts.
        across = matrix[bent] - turns[self.owners[bent]] * turn[bent, None]
        factors = (
            (across, (bend * multipliers[self.owners])[bent]),
            (turns[np.flatnonzero(~is_round)], multipliers[~is_round]),
        )
        return Boundary(
            excess=excess,
            size=self.summed(abs(gradient) * (abs(self.offset) + abs(matrix) @ abs(x))),
            jacobian=self._by_cone(gradient) @ matrix,
            hessian=Hessian(factors=factors),
        )

    def breach(self, entries: Array) -> float:
        """Roughly how far ``entries`` lie outside their cones."""
        pieces = np.split(entries, self.starts[1:])
        return max((cone.breach(piece) for cone, piece in zip(self.cones, pieces, strict=True)), default=0.0)

    def dual_breach(self, duals: Array) -> float:
        """Roughly how far ``duals`` lie outside the dual cones."""
        pieces = np.split(duals, self.starts[1:])
        return self.breach(np.concatenate([c.from_dual(y) for c, y in zip(self.cones, pieces, strict=True)]))

    def _by_cone(self, values: Array) -> sp.csr_array:
        """The matrix that sums each cone's rows with these coefficients."""
        pointers = np.append(self.starts, len(values))
        return sp.csr_array((values, np.arange(len(values)), pointers), shape=(len(self), len(values)))
