"""Cone constraints, as CVXPY compiles them, and each one as a smooth inequality on its boundary.

    second order (t, u)      |u| - t             <= 0
    exponential (x, y, z)    y exp(x / y) - z    <= 0
    power (x, z)             |z| - prod(x**p)    <= 0

A semidefinite cone has no such form, nor has a cone at its apex; faces.py holds those.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.canonical.hessian import Hessian, Matrix, stacked

Kind = Literal["second order", "exponential", "power", "semidefinite"]


@dataclass(frozen=True)
class Cone:
    kind: Kind
    size: int
    exponents: tuple[float, ...] = ()  # of a power cone, which sum to 1

    def breach(self, entries: Array) -> float:
        """Roughly how far ``entries`` lie outside; not positive if they lie inside."""
        if self.kind == "second order":
            return float(np.linalg.norm(entries[1:]) - entries[0])
        if self.kind == "semidefinite":
            matrix = (self.unpacking @ entries).reshape(self.order, self.order)
            return float(-np.linalg.eigvalsh(matrix)[0])
        if self.kind == "power":
            bases = entries[:-1]
            mean = np.prod(np.maximum(bases, 0.0) ** self.exponents)
            return float(max(-bases.min(), abs(entries[-1]) - mean))
        x, y, z = entries
        ways_in = [max(x, abs(y), -z)]  # to the edge on which y = 0
        if y > 0:
            ways_in.append(y * np.exp(x / y) - z)
        if y > 0 and z > 0:
            ways_in.append(x - y * np.log(z / y))
        return float(min(ways_in))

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
class Shape:
    """Each cone's excess, and its derivatives in the cone's entries s.

    The second derivative along ds is ``sum(bend * (ds - turn * sum(lean * ds))**2)`` over a cone's rows.
    """

    excess: Array
    gradient: Array
    bend: Array
    turn: Array
    lean: Array


@dataclass(frozen=True, eq=False)
class Boundary:
    """The cones' inequalities at a point."""

    excess: Array
    size: Array  # of the numbers behind each excess
    jacobian: Matrix
    hessian: Hessian  # of their sum at the multipliers
    slope_sizes: Array | float = 0.0  # what the rounding of the entries adds to those of that sum's slopes


@dataclass(frozen=True, eq=False)
class Cones:
    """``offset + matrix @ x`` lies in ``cones``, one after another."""

    equal: ClassVar[bool] = False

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
    def kinds(self) -> Array:
        return np.array([cone.kind for cone in self.cones])

    @cached_property
    def _exponents(self) -> Array:
        """By row; 0 for all but the bases of a power cone."""
        padded = [cone.exponents + (0.0,) * (cone.size - len(cone.exponents)) for cone in self.cones]
        return np.concatenate(padded)

    @cached_property
    def _working_matrix(self) -> Matrix:
        return stacked([self.matrix], self.matrix.shape[1])

    def entries(self, x: Array) -> Array:
        return self.offset + self._working_matrix @ x

    def summed(self, values: Array) -> Array:
        """The sum of ``values`` over the rows of each cone."""
        return np.bincount(self.owners, values, minlength=len(self))

    def subset(self, kept: Array) -> "Cones":
        rows = kept[self.owners]
        cones = tuple(cone for cone, keep in zip(self.cones, kept, strict=True) if keep)
        return Cones(self.matrix[rows], self.offset[rows], cones)

    def breach(self, entries: Array) -> float:
        """Roughly how far ``entries`` lie outside their cones."""
        return max(map(Cone.breach, self.cones, np.split(entries, self.starts[1:])))

    def dual_breach(self, duals: Array) -> float:
        """Roughly how far ``duals`` lie outside the dual cones."""
        mapped = map(Cone.from_dual, self.cones, np.split(duals, self.starts[1:]))
        return max(map(Cone.breach, self.cones, mapped))

    def shape(self, entries: Array) -> Shape:
        shape = Shape(np.zeros(len(self)), *np.zeros((4, len(entries))))
        self._second_order(entries, shape)
        self._exponential(entries, shape)
        self._power(entries, shape)
        return shape

    def _second_order(self, entries: Array, shape: Shape) -> None:
        chosen = self.kinds == "second order"
        heads = self.starts[chosen]
        tails = chosen[self.owners]
        tails[heads] = False
        norms = np.sqrt(self.summed(np.where(tails, entries**2, 0.0)))
        shape.excess[chosen] = norms[chosen] - entries[heads]
        shape.bend[tails] = np.where(norms > 0, 1 / norms, 0.0)[self.owners[tails]]
        normal = entries[tails] * shape.bend[tails]
        shape.gradient[heads] = -1.0
        shape.gradient[tails] = normal
        shape.turn[tails] = normal
        shape.lean[tails] = normal

    def _exponential(self, entries: Array, shape: Shape) -> None:
        chosen = self.kinds == "exponential"
        first = self.starts[chosen]
        x, y, z = entries[first + np.arange(3)[:, None]]
        growth = np.where(y > 0, np.exp(x / y), np.nan)
        shape.excess[chosen] = y * growth - z
        shape.gradient[first] = growth
        shape.gradient[first + 1] = growth * (1 - x / y)
        shape.gradient[first + 2] = -1.0
        shape.bend[first] = growth / y
        shape.turn[first] = 1.0
        shape.lean[first + 1] = x / y

    def _power(self, entries: Array, shape: Shape) -> None:
        chosen = self.kinds == "power"
        last = (self.starts + self.sizes - 1)[chosen]
        bases = self._exponents > 0
        means = np.exp(self.summed(self._exponents * np.log(np.where(bases, entries, 1.0))))
        x = entries[bases]
        shape.excess[chosen] = abs(entries[last]) - means[chosen]
        shape.turn[bases] = x
        shape.lean[bases] = self._exponents[bases] / x
        shape.gradient[bases] = -means[self.owners[bases]] * shape.lean[bases]
        shape.gradient[last] = np.sign(entries[last])
        shape.bend[bases] = -shape.gradient[bases] / x

    def boundary(self, x: Array, multipliers: Array) -> Boundary:
        shape = self.shape(self.entries(x))
        matrix = self._working_matrix
        bends = shape.bend * multipliers[self.owners]
        bent = np.flatnonzero(bends)
        leans = self._by_cone(shape.lean) @ matrix
        across = matrix[bent] - leans[self.owners[bent]] * shape.turn[bent, None]
        entry_sizes = abs(self.offset) + abs(matrix) @ abs(x)
        return Boundary(
            excess=shape.excess,
            size=self.summed(abs(shape.gradient) * entry_sizes),
            slope_sizes=(bends * entry_sizes)[bent] @ abs(across),
            jacobian=self._by_cone(shape.gradient) @ matrix,
            hessian=Hessian(factors=((across, bends[bent]),)),
        )

    def holds(self, x: Array, multipliers: Array) -> bool:
        """An inequality with a multiplier of the right sign needs no further check."""
        return True

    def _by_cone(self, values: Array) -> sp.csr_array:
        """The matrix that sums each cone's rows with these coefficients."""
        pointers = np.append(self.starts, len(values))
        return sp.csr_array((values, np.arange(len(values)), pointers), shape=(len(self), len(values)))
