"""A system with a sparse Jacobian. With its ridge it is quasi-definite, so ``L D L'`` exists in any order."""

from dataclasses import dataclass

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from upcvx.base.inputs import EPS, Array
from upcvx.solvers.newton.system import RIDGE, Equations, Response, System, enclosed
from upcvx.solvers.program.affine import triplets


@dataclass(eq=False, slots=True)
class Ordering:
    """The pattern of the upper triangle and its factorisation, which later systems of a program reuse."""

    rows: Array
    columns: Array
    places: Array  # of each listed entry among those of the triangle
    triangle: sp.csc_array
    form_entries: list[Array]
    solver: qdldl.Solver | None = None

    @classmethod
    def of(cls, equations: Equations) -> "Ordering":
        jacobian = sp.csr_array(equations.jacobian)
        height, width = jacobian.shape
        everything = np.arange(width + height)
        rows = [everything, jacobian.indices]
        columns = [everything, width + np.repeat(np.arange(height), np.diff(jacobian.indptr))]
        form_entries = []
        for matrix, at, _ in equations.forms:
            row, column, values = triplets(matrix)
            rows.append(at.start + row[row <= column])
            columns.append(at.start + column[row <= column])
            form_entries.append(values[row <= column])
        order = len(everything)
        keys, places = np.unique(np.concatenate(columns) * order + np.concatenate(rows), return_inverse=True)
        pointers = keys.searchsorted(order * np.arange(order + 1))
        triangle = sp.csc_array((np.zeros(len(keys)), keys % order, pointers), shape=(order, order))
        return cls(keys % order, keys // order, places, triangle, form_entries)


class SparseSystem(System):
    """Making one spoils the ``last``, whose ordering it takes over."""

    ordering: Ordering

    def __init__(self, equations: Equations, last: System | None) -> None:
        self.ordering = ordering = last.ordering if isinstance(last, SparseSystem) else Ordering.of(equations)
        jacobian = equations.jacobian
        assert isinstance(jacobian, sp.csr_array)
        self.width = width = jacobian.shape[1]
        is_used = np.concatenate([equations.free, equations.softness < np.inf])
        listed = [
            np.where(is_used, np.concatenate([equations.bends, -equations.softness]), 0.0),
            jacobian.data,
        ]
        listed += [
            values * factor
            for values, (*_, factor) in zip(ordering.form_entries, equations.forms, strict=True)
        ]
        data = np.bincount(ordering.places, np.concatenate(listed))
        diagonal = ordering.triangle.indptr[1:] - 1

        sizes = abs(data[diagonal])
        sizes[:width] += equations.reference
        squares = sp.csr_array((jacobian.data**2, jacobian.indices, jacobian.indptr), shape=jacobian.shape)
        sizes[width:] += squares @ (equations.free / sizes[:width])
        ridge = np.concatenate(
            [RIDGE * equations.reference / sizes[:width], np.full(len(sizes) - width, -RIDGE)]
        )
        if not sizes.all():  # as for a dense system
            gentle = squares @ (1 / equations.reference)
            ridge[sizes == 0] = -1.0
            sizes[width:] = np.where(sizes[width:] > 0, sizes[width:], np.where(gentle, gentle, 1.0))
        self.scales = is_used * sizes**-0.5
        self.ridge = ridge * is_used
        data *= self.scales[ordering.rows] * self.scales[ordering.columns]
        data[diagonal] += np.where(is_used, ridge, 1.0)
        self.ridges = (self.ridge * sizes)[:width], (self.ridge * sizes)[width:]
        ordering.triangle.data = data
        try:
            if ordering.solver is None:
                ordering.solver = qdldl.Solver(ordering.triangle, upper=True)
            else:
                ordering.solver.update(ordering.triangle, upper=True)
        except (RuntimeError, ValueError):  # a pivot was 0
            ordering.solver = None

    def respond(self, pushes: Array, levels: Array) -> tuple[Array, Array]:
        right = -self.scales * np.concatenate([pushes, levels])
        solver = self.ordering.solver
        solution = self.scales * (np.nan if solver is None else solver.solve(right))
        return solution[: self.width], solution[self.width :]

    def bounding(self, items: int) -> Response:
        """Substitution with the magnitudes of the factors bounds that with the factors."""
        assert self.ordering.solver is not None
        below, pivots, order = self.ordering.solver.factors()
        below = abs(sp.csc_array(below))
        pivots = abs(pivots)
        # In its own order a triangular matrix is its own factor, so this only prepares the substitutions.
        negated = splu(sp.csc_array(sp.eye_array(len(pivots)) - below), "NATURAL", diag_pivot_thresh=0)
        above = below.T
        rounding = (np.bincount(below.indices, minlength=1).max() + 4) * EPS
        ridge = abs(self.ridge[order])

        def inverse(right: Array) -> Array:
            return negated.solve(negated.solve(right) / pivots, trans="T")

        def defect(bound: Array) -> Array:
            products = pivots * (bound + above @ bound)
            return inverse(ridge * bound + rounding * (products + below @ products))

        def respond(pushes: Array, levels: Array) -> tuple[Array, Array]:
            bound = np.empty(len(order))
            bound[order] = enclosed(inverse((self.scales * np.concatenate([pushes, levels]))[order]), defect)
            bound *= self.scales
            return bound[: self.width], bound[self.width :]

        return respond
