"""The linear system of a Newton step, factorised in whichever way its structure makes cheapest.

    [ H    J' ] [ dx ]   [ top    ]
    [ J   -S  ] [ dz ] = [ bottom ]

H is the Lagrangian's Hessian, J the constraints' Jacobian, and S a diagonal of softnesses, which is 0
for a constraint held as an equation. A faint ridge on both diagonals copes with dependent rows and
undetermined variables. It slows Newton's method a little, and moves none of its fixed points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.hessian import (
    Hessian,
    Matrix,
    Numbers,
    columns,
    diagonal_of,
    gram,
    nonzeros,
    row_sizes,
    stacked,
)

if TYPE_CHECKING:
    from scipy.sparse import csc_array

RIDGE = 1e-11  # on a diagonal scaled to 1: far above rounding, and far below any curvature that counts
MASKED_UP_TO = 64  # variables and rows, for which masking the idle ones is quicker than cutting them out
ALWAYS_DENSE = 150  # unknowns, for which one dense factorisation beats any use of structure
MAX_THIN_ROWS = 2_000  # their Schur complement is dense
DENSE_FROM_FILL = 0.1  # a matrix fuller than this factorises quicker as a dense one
FULL_ROW = 10  # times the root of a matrix's order: the entries from which a row counts as full

Solver = Callable[[Array], Array]


@dataclass(eq=False, slots=True)
class ActiveSet:
    """What a Newton step treats as unknown, and what as an equation."""

    free: Array  # a mask of the variables; the others are held at a bound or a kink
    active: Array  # a mask of the rows and cones

    @property
    def key(self) -> bytes:
        return self.free.tobytes() + self.active.tobytes()


class System:
    """A factorised system. ``reference`` is a curvature of the size that matters, which sets the ridge.

    Its vectors have an entry for every variable or row. Those that are not ``chosen`` come out as 0.
    """

    def __init__(
        self,
        hessian: Hessian,
        jacobian: Matrix,
        chosen: ActiveSet,
        reference: Numbers,
        softness: Numbers = 0.0,
    ) -> None:
        free, active = chosen.free, chosen.active
        self.reference = reference
        self._width = len(free)
        self._kept = None
        if free.ndim == 1 and len(free) + len(active) > MASKED_UP_TO and not (free.all() and active.all()):
            self._kept = np.concatenate([free, active])
            variables = np.flatnonzero(free)
            hessian = hessian.among(variables)
            jacobian = columns(jacobian if active.all() else jacobian[np.flatnonzero(active)], variables)
            softness = np.broadcast_to(softness, active.shape)[active]
            free, active = free[free], active[active]
        assert hessian.diagonal is not None
        stiffness = hessian.diagonal + hessian.coupled_diagonal() + reference
        variable_scales = free / np.sqrt(stiffness)
        sizes = np.maximum(row_sizes(jacobian * variable_scales), softness**0.5)
        # No free variable can move an empty row. It gets a softness, so its multiplier shifts gently.
        empty = sizes == 0
        sizes = np.where(empty, reference**-0.5, sizes)
        softness = softness + np.where(empty, 1.0, RIDGE) * sizes**2
        ridged = Hessian(hessian.diagonal + RIDGE * stiffness, hessian.factors, hessian.blocks)
        scales = np.concatenate([variable_scales, active / sizes])
        self._ridges = RIDGE * np.concatenate([stiffness, -(sizes**2)])
        self._solve = _choose(hessian, jacobian)(ridged, jacobian, softness, scales)

    def solve(self, top: Array, bottom: Array, *, unridged: bool = False) -> tuple[Array, Array]:
        """dx and dz. If they are to be ``unridged``, one further solve takes the ridge back out."""
        right = np.concatenate([top, bottom])
        kept = right if self._kept is None else right[self._kept]
        solution = self._solve(kept)
        if unridged:
            solution += self._solve(self._ridges * solution)
        if self._kept is not None:
            right.fill(0.0)
            right[self._kept] = solution
            solution = right
        return solution[: self._width], solution[self._width :]


def _choose(hessian: Hessian, jacobian: Matrix) -> Callable[[Hessian, Matrix, Array, Array], Solver]:
    rows, variables = jacobian.shape[:2]
    if rows + variables <= ALWAYS_DENSE:
        return _whole
    thin_rows = rows + sum(matrix.shape[0] for matrix, _ in hessian.factors)
    if not hessian.blocks and thin_rows <= min(variables / 2, MAX_THIN_ROWS):
        return _through_the_rows
    pieces = [jacobian, *(matrix for matrix, _ in hessian.factors + hessian.blocks)]
    entries = sum(np.count_nonzero(p) if isinstance(p, np.ndarray) else nonzeros(p) for p in pieces)
    return _whole if entries > DENSE_FROM_FILL * (rows + variables) ** 2 else _sparse


def _factorised(matrix: Array, scales: Array) -> Solver:
    """LU of ``matrix`` once ``scales`` have balanced it, so that pivoting compares like with like.

    A scale of 0 masks its row and column.
    """
    if not len(scales):
        return lambda right: right
    matrix *= scales.T[..., :, None]
    matrix *= scales.T[..., None, :]
    diagonal_of(matrix)[scales == 0] = 1.0
    if matrix.ndim == 2:
        factors, pivots, _ = dgetrf(matrix.T, overwrite_a=True)
        return lambda right: scales * dgetrs(factors, pivots, scales * right)[0]
    # NumPy's stacked solve would factorise again for each right side, and raise for one singular matrix.
    stack = [dgetrf(square.T, overwrite_a=True) for square in matrix]

    def solve(right: Array) -> Array:
        pairs = zip(stack, (scales * right).T, strict=True)
        return scales * np.array([dgetrs(factors, pivots, side)[0] for (factors, pivots, _), side in pairs]).T

    return solve


def _whole(hessian: Hessian, jacobian: Matrix, softness: Array, scales: Array) -> Solver:
    variables = jacobian.shape[1]
    transposed = dense(jacobian).T
    matrix = hessian.to_dense(len(scales))
    matrix[..., :variables, variables:] = transposed
    matrix[..., variables:, :variables] = transposed.mT
    diagonal_of(matrix)[variables:] = -softness
    return _factorised(matrix, scales)


def _with_factors(hessian: Hessian, jacobian: Matrix, softness: Array) -> tuple[Matrix, Array]:
    """A factor ``M' diag(w) M`` acts like the further rows ``sqrt(w) M`` with softness 1."""
    if not hessian.factors:
        return jacobian, softness
    roots = [matrix * np.sqrt(weights)[:, None] for matrix, weights in hessian.factors]
    rows = stacked([jacobian, *roots], jacobian.shape[1])
    return rows, np.concatenate([softness, np.ones(rows.shape[0] - len(softness))])


def _padded(solve: Solver, size: int, right: Array) -> Array:
    return solve(np.concatenate([right, np.zeros(size - len(right))]))[: len(right)]


def _through_the_rows(hessian: Hessian, jacobian: Matrix, softness: Array, scales: Array) -> Solver:
    """Many variables and few rows: eliminate the variables, whose block is diagonal."""
    assert hessian.diagonal is not None
    rows, all_softness = _with_factors(hessian, jacobian, softness)
    variables = rows.shape[1]
    compliance = 1 / hessian.diagonal
    schur = gram(rows.T, compliance) + np.diag(all_softness)
    solve_rows = _factorised(schur, schur.diagonal() ** -0.5)

    def solve(right: Array) -> Array:
        unopposed = compliance * right[:variables]
        excess = rows @ unopposed
        excess[: len(softness)] -= right[variables:]
        prices = solve_rows(excess)
        moves = unopposed - compliance * (rows.T @ prices)
        return np.concatenate([moves, prices[: len(softness)]])

    return solve


def _sparse(hessian: Hessian, jacobian: Matrix, softness: Array, scales: Array) -> Solver:
    import scipy.sparse as sp

    rows, softness = _with_factors(hessian, jacobian, softness)
    rows = sp.csr_array(rows)
    corner = sp.diags_array(hessian.diagonal, format="csr")
    for block, scale in hessian.blocks:
        if not isinstance(block, np.ndarray):
            widened = sp.csr_array(block * scale)
            widened.resize(corner.shape)
            corner = corner + widened
    matrix = sp.block_array([[corner, rows.T], [rows, sp.diags_array(-softness)]], format="csc")
    scales = np.concatenate([scales, np.ones(matrix.shape[0] - len(scales))])
    balanced = sp.csc_array(matrix * scales[:, None] * scales)
    full = tuple((block, scale) for block, scale in hessian.blocks if isinstance(block, np.ndarray))
    order = max((len(block) for block, _ in full), default=0)
    leading = Hessian(np.zeros(order), blocks=full).to_dense() * scales[:order, None] * scales[:order]
    if not np.isfinite(balanced.data).all():
        return lambda right: right * np.nan
    solve = _bordered(balanced, leading)
    return partial(_padded, lambda right: scales * solve(scales * right), len(scales))


def _bordered(matrix: "csc_array", leading: Array) -> Solver:
    """Sparse LU of a symmetric matrix plus a dense ``leading`` block.

    That block and the few full rows, which would fill the factors, are set aside.
    """
    from scipy.sparse.linalg import splu

    counts = np.diff(matrix.indptr)
    is_full = counts > FULL_ROW * np.sqrt(len(counts))
    is_full[: len(leading)] = True
    core, border = np.flatnonzero(~is_full), np.flatnonzero(is_full)
    of_core = matrix[:, core]
    factors = splu(of_core[core].tocsc())
    edge = of_core[border]
    corner = matrix[:, border][border].toarray() - edge @ factors.solve(edge.toarray(order="C").T)
    corner[: len(leading), : len(leading)] += leading
    solve_border = _factorised(corner, np.ones(len(border)))

    def solve(right: Array) -> Array:
        solution = np.empty_like(right)
        inner = factors.solve(right[core])
        solution[border] = solve_border(right[border] - edge @ inner)
        solution[core] = inner - factors.solve(solution[border] @ edge)
        return solution

    return solve
