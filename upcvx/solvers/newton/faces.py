"""Newton's method on the face of a semidefinite cone.

In the eigenvectors of a matrix with the eigenvalues L on its range and the multipliers Y on its null space,
the null block must equal ``B' inverse(L) B``, where B is the mixed block. To second order that makes the null
entries equations, gives each mixed entry the curvature ``Y / L``, and leaves the others flat.
"""

from dataclasses import replace

import numpy as np

from upcvx.base.containers import dense
from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.arrays import combined
from upcvx.penalties.terms import SQUARE
from upcvx.solvers.newton.conditions import Conditions
from upcvx.solvers.newton.polish import Polished, polish
from upcvx.solvers.program.program import Curve, Point, Program, Semidefinite

MAX_ENTRIES = 20_000_000  # of the rows, which are dense once they are rotated
LAST_TURN = 1e-8  # radians: the model of the face is then off by its square, which is rounding
CANCELLED = 2 * EPS  # of its terms, times the order: the rounding of a rotated entry
MAX_ROTATIONS = 8  # Newton's method converges in three or four


def polish_on_faces(program: Program, point: Point, max_steps: int, watch: Watch) -> Polished | None:
    """As `polish`. Its result belongs to the program of the faces, whose conditions there are the cones'."""
    if program.rows.mixed * program.width > MAX_ENTRIES:
        return None
    ranks = None
    for _ in range(MAX_ROTATIONS):
        faces = _Faces(program, point, ranks)
        ranks = faces.ranks
        if not faces.are_sound:
            return None
        polished = polish(faces.program, faces.point, max_steps, watch)
        if not polished.has_ended:
            return None
        if faces.holds(polished.conditions.point):
            return polished
        point = faces.unrotated(polished.conditions.point)
    return None


class _Faces:
    """The program with each cone's rows rotated, and the point in it."""

    def __init__(self, program: Program, point: Point, ranks: list[int] | None) -> None:
        table, width = program.rows, program.width
        self.cones = program.cones
        self.bases: list[Array] = []
        self.ranks: list[int] = []
        self.are_sound = True
        matrix, offsets = dense(table.matrix).copy(), table.offsets.copy()
        lower, upper = program.lower.copy(), program.upper.copy()
        values, multipliers = point.values.copy(), point.multipliers.copy()
        levels = table.levels(values[:width])
        self.spans = program.sides(program.spans)[0]
        if (
            ranks is None
        ):  # a direction is null if its multiplier's share of the objective exceeds its own share
            self.worth = Conditions(program, point).worth(abs(values)).item() or 1.0
        curves = []
        for index, cone in enumerate(program.cones):
            sides = width + np.arange(cone.rows.start, cone.rows.stop)
            basis, eigenvalues, prices = self._spectrum(
                cone, levels, multipliers, None if ranks is None else ranks[index]
            )
            self.bases.append(basis)
            matrix[cone.rows] = _rotated(cone, basis, matrix[cone.rows])
            offsets[cone.rows] = _rotated(cone, basis, offsets[cone.rows])
            multipliers[cone.rows] = _rotated(cone, basis, multipliers[cone.rows])
            values[sides] = _rotated(cone, basis, levels[cone.rows])
            row, column = np.tril_indices(cone.order)
            rank = self.ranks[-1]
            is_null = column >= rank
            lower[sides[is_null]] = upper[sides[is_null]] = values[sides[is_null]] = 0.0
            is_mixed = (row >= rank) & ~is_null
            scales = np.where(is_mixed, prices[row] / eigenvalues[column], 0.0)
            curves.append(Curve(SQUARE, slice(sides[0], sides[-1] + 1), scales, is_on_sides=True))
        table = replace(table, matrix=matrix, offsets=offsets)
        curves = [*program.part_curves, *curves]
        self.program = replace(program, rows=table, lower=lower, upper=upper, part_curves=tuple(curves))
        self.point = Point(values, multipliers)

    def _spectrum(
        self, cone: Semidefinite, levels: Array, multipliers: Array, rank: int | None
    ) -> tuple[Array, Array, Array]:
        """A basis whose first vectors span the range, with the eigenvalues and the multipliers along it."""
        matrix, dual = (_unpacked(cone, entries[cone.rows]) for entries in (levels, -multipliers))
        eigenvalues, basis = np.linalg.eigh(matrix)
        eigenvalues, basis = eigenvalues[::-1], basis[:, ::-1]
        if rank is None:
            size = max(eigenvalues[0], self.spans[cone.rows].min())
            prices = np.einsum("ji,jk,ki->i", basis, dual, basis)
            worth = max(self.worth, prices.max() * size)
            rank = int(np.count_nonzero(eigenvalues * worth > prices * size**2))
        self.ranks.append(rank)
        null = basis[:, rank:]
        prices, turn = np.linalg.eigh(null.T @ dual @ null)
        self.are_sound &= bool((eigenvalues[:rank] > 0).all() and (prices >= 0).all())
        return np.hstack([basis[:, :rank], null @ turn]), eigenvalues, np.append(np.zeros(rank), prices)

    def holds(self, point: Point) -> bool:
        """Whether each matrix is still on its face, with multipliers in the cone. Tied weights may drift."""
        sides = point.values[self.program.width :]
        for cone, rank in zip(self.cones, self.ranks, strict=True):
            matrix = _unpacked(cone, sides[cone.rows])
            dual = _unpacked(cone, -point.multipliers[cone.rows])
            on_range, mixed = matrix[:rank, :rank], matrix[:rank, rank:]
            if (np.linalg.eigvalsh(on_range) <= 0).any() or (
                np.linalg.eigvalsh(dual[rank:, rank:]) < 0
            ).any():
                return False
            if (abs(np.linalg.solve(on_range, mixed)) > LAST_TURN).any():
                return False
        return True

    def unrotated(self, point: Point) -> Point:
        multipliers = point.multipliers.copy()
        for cone, basis in zip(self.cones, self.bases, strict=True):
            multipliers[cone.rows] = _rotated(cone, basis.T, multipliers[cone.rows])
        return Point(point.values, multipliers)


def _unpacked(cone: Semidefinite, triangle: Array) -> Array:
    return (cone.unpacking @ triangle).T.reshape(*triangle.shape[1:], cone.order, cone.order)


def _rotated(cone: Semidefinite, basis: Array, triangles: Array) -> Array:
    """The triangle of ``basis' @ S @ basis``, for a triangle or for each column of a matrix of them."""
    given = _unpacked(cone, triangles)
    squares = basis.T @ given @ basis
    # What cancels must be exactly 0, or its rounding would become an equation.
    squares[abs(squares) <= CANCELLED * cone.order * (abs(basis.T) @ abs(given) @ abs(basis))] = 0.0
    return combined(squares.reshape(*triangles.shape[1:], -1), cone.unpacking).T
