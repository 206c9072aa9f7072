"""The linear system of a Newton step, factorised in whichever way its structure makes cheapest.

    [ H    J' ] [ dx ]   [ top    ]
    [ J   -S  ] [ dz ] = [ bottom ]

H is the Lagrangian's Hessian, J the constraints' Jacobian, and S a diagonal of softnesses, which is 0
for a constraint held as an equation. A faint ridge on both diagonals copes with dependent rows and
undetermined variables. It slows Newton's method a little, and moves none of its fixed points.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from upcvx.base.inputs import Array
from upcvx.canonical.hessian import Hessian, Matrix, dense, gram, nonzeros, row_sizes, stacked

if TYPE_CHECKING:
    from scipy.sparse import csc_array

RIDGE = 1e-11  # on a diagonal scaled to 1: far above rounding, and far below any curvature that counts
ALWAYS_DENSE = 150  # unknowns, for which one dense factorisation beats any use of structure
MAX_THIN_ROWS = 2_000  # their Schur complement is dense
DENSE_FROM_FILL = 0.1  # a matrix fuller than this factorises quicker as a dense one
FULL_ROW = 10  # times the root of a matrix's order: the entries from which a row counts as full

Solver = Callable[[Array], Array]


class System:
    """A factorised system. ``reference`` is a curvature of the size that matters, which sets the ridge."""

    def __init__(self, hessian: Hessian, jacobian: Matrix, softness: Array, reference: float) -> None:
        assert hessian.diagonal is not None
        self._variables = len(hessian.diagonal)
        self.coupled_diagonal = hessian.coupled_diagonal()
        stiffness = hessian.diagonal + self.coupled_diagonal + reference
        variable_scales = stiffness**-0.5
        sizes = np.maximum(row_sizes(jacobian * variable_scales), np.sqrt(softness))
        # No free variable can move an empty row. It gets a softness, so its multiplier shifts gently.
        empty = sizes == 0
        sizes[empty] = reference**-0.5
        softness = softness + np.where(empty, 1.0, RIDGE) * sizes**2
        ridged = Hessian(hessian.diagonal + RIDGE * stiffness, hessian.factors, hessian.blocks)
        scales = np.concatenate([variable_scales, 1 / sizes])
        self._ridges = RIDGE * stiffness, softness
        self._solve = _choose(hessian, jacobian)(ridged, jacobian, softness, scales)

    def solve(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        """dx and dz. Each side is one vector, or one in each column."""
        right = np.concatenate([top, bottom])
        solution = self._solve(right.reshape(len(right), -1)).reshape(right.shape) if len(right) else right
        return solution[: self._variables], solution[self._variables :]

    def solve_exactly(self, top: Array) -> Array:
        """dx for columns ``top`` and no excess, with one further solve to take the ridge back out."""
        on_variables, on_rows = (ridge[:, None] for ridge in self._ridges)
        moves, prices = self.solve(top, np.zeros((len(on_rows), top.shape[1])))
        return self.solve(top + on_variables * moves, -on_rows * prices)[0]


def _choose(hessian: Hessian, jacobian: Matrix) -> Callable[[Hessian, Matrix, Array, Array], Solver]:
    rows, variables = jacobian.shape
    if rows + variables <= ALWAYS_DENSE:
        return _whole
    thin_rows = rows + sum(matrix.shape[0] for matrix, _ in hessian.factors)
    if not hessian.blocks and thin_rows <= min(variables / 2, MAX_THIN_ROWS):
        return _through_the_rows
    pieces = [jacobian, *(matrix for matrix, _ in hessian.factors + hessian.blocks)]
    entries = sum(np.count_nonzero(p) if isinstance(p, np.ndarray) else nonzeros(p) for p in pieces)
    return _whole if entries > DENSE_FROM_FILL * (rows + variables) ** 2 else _sparse


def _factorised(matrix: Array, scales: Array) -> Solver:
    """LU of ``matrix`` once ``scales`` have balanced it, so that pivoting compares like with like."""
    if not len(matrix):
        return lambda right: right
    column = scales[:, None]
    matrix *= column
    matrix *= scales
    factors, pivots, _ = dgetrf(matrix.T, overwrite_a=True)
    return lambda right: column * dgetrs(factors, pivots, column * right)[0]


def _whole(hessian: Hessian, jacobian: Matrix, softness: Array, scales: Array) -> Solver:
    variables = jacobian.shape[1]
    jacobian = dense(jacobian)
    matrix = np.empty((len(scales), len(scales)))
    matrix[:variables, :variables] = hessian.to_dense()
    matrix[variables:, :variables] = jacobian
    matrix[:variables, variables:] = jacobian.T
    matrix[variables:, variables:] = np.diag(-softness)
    return _factorised(matrix, scales)


def _with_factors(hessian: Hessian, jacobian: Matrix, softness: Array) -> tuple[Matrix, Array]:
    """A factor ``M' diag(w) M`` acts like the further rows ``sqrt(w) M`` with softness 1."""
    if not hessian.factors:
        return jacobian, softness
    roots = [matrix * np.sqrt(weights)[:, None] for matrix, weights in hessian.factors]
    rows = stacked([jacobian, *roots], jacobian.shape[1])
    return rows, np.concatenate([softness, np.ones(rows.shape[0] - len(softness))])


def _padded(solve: Solver, size: int, right: Array) -> Array:
    padding = np.zeros((size - len(right), right.shape[1]))
    return solve(np.concatenate([right, padding]))[: len(right)]


def _through_the_rows(hessian: Hessian, jacobian: Matrix, softness: Array, scales: Array) -> Solver:
    """Many variables and few rows: eliminate the variables, whose block is diagonal."""
    assert hessian.diagonal is not None
    rows, all_softness = _with_factors(hessian, jacobian, softness)
    variables = rows.shape[1]
    compliance = 1 / hessian.diagonal
    schur = gram(rows.T, compliance) + np.diag(all_softness)
    solve_rows = _factorised(schur, schur.diagonal() ** -0.5)

    def solve(right: Array) -> Array:
        unopposed = compliance[:, None] * right[:variables]
        excess = rows @ unopposed
        excess[: len(softness)] -= right[variables:]
        prices = solve_rows(excess)
        moves = unopposed - compliance[:, None] * (rows.T @ prices)
        return np.concatenate([moves, prices[: len(softness)]])

    return solve


def _sparse(hessian: Hessian, jacobian: Matrix, softness: Array, scales: Array) -> Solver:
    import scipy.sparse as sp

    rows, softness = _with_factors(hessian, jacobian, softness)
    rows = sp.csr_array(rows)
    corner = sp.diags_array(hessian.diagonal, format="csr")
    for block, scale in hessian.blocks:
        widened = sp.csr_array(block * scale)
        widened.resize(corner.shape)
        corner = corner + widened
    matrix = sp.block_array([[corner, rows.T], [rows, sp.diags_array(-softness)]], format="csc")
    column = np.concatenate([scales, np.ones(matrix.shape[0] - len(scales))])[:, None]
    balanced = sp.csc_array(matrix * column * column.T)
    if not np.isfinite(balanced.data).all():
        return lambda right: right * np.nan
    solve = _bordered(balanced)
    return partial(_padded, lambda right: column * solve(column * right), len(column))


def _bordered(matrix: "csc_array") -> Solver:
    """Sparse LU of a symmetric matrix. Its few full rows, which would fill the factors, are set aside."""
    from scipy.sparse.linalg import splu

    counts = np.diff(matrix.indptr)
    is_full = counts > FULL_ROW * np.sqrt(len(counts))
    core, border = np.flatnonzero(~is_full), np.flatnonzero(is_full)
    factors = splu(matrix[:, core][core].tocsc())
    edge = matrix[:, border].toarray()
    solved_edge = factors.solve(edge[core])
    solve_border = _factorised(edge[border] - edge[core].T @ solved_edge, np.ones(len(border)))

    def solve(right: Array) -> Array:
        solution = np.empty_like(right)
        inner = factors.solve(right[core])
        solution[border] = solve_border(right[border] - edge[core].T @ inner)
        solution[core] = inner - solved_edge @ solution[border]
        return solution

    return solve
