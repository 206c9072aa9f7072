"""What only CVXPY's compiler knows, taken back from its cones into terms."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.cvxpy_internals import cone_data
from upcvx.base.errors import InputError
from upcvx.solvers.program import shapes
from upcvx.solvers.program.affine import Affine, constant, total
from upcvx.solvers.program.draft import Draft
from upcvx.solvers.program.spectral import ASYMMETRY


def add(
    draft: Draft, constraints: list[cp.Constraint], variables: Sequence[tuple[cp.Variable, Affine]]
) -> None:
    """Add ``constraints`` on ``variables``, each of which comes with its place in the draft."""
    used = {variable.id for constraint in constraints for variable in constraint.variables()}
    known = []
    for variable, value in variables:
        if variable.id in used:
            if variable.num_attributes:  # CVXPY replaces such a variable, so a plain copy stands for it
                copy = cp.Variable(variable.shape)
                constraints = [*constraints, copy == variable]
                variable = copy
            known.append((variable, value))
    try:
        data, first_columns = cone_data(cp.Problem(cp.Minimize(0), constraints), ignore_dpp=True)
    except (cp.SolverError, cp.DCPError, ValueError) as error:
        raise InputError(f"CVXPY cannot compile the parts of this problem: {error}") from error

    matrix = -sp.csc_array(data["A"])
    # CVXPY requires a matrix to equal its transpose, even where the two differ by their rounding alone.
    column_sizes = np.repeat(abs(matrix).max(axis=0).toarray(), np.diff(matrix.indptr))
    matrix.data[(matrix.indices < data["dims"].zero) & (abs(matrix.data) <= ASYMMETRY * column_sizes)] = 0.0
    matrix.eliminate_zeros()
    offsets = np.array(data["b"])
    is_empty = (np.arange(len(offsets)) < data["dims"].zero) & (
        np.bincount(matrix.indices, minlength=len(offsets)) == 0
    )
    offsets[is_empty & (abs(offsets) <= ASYMMETRY * abs(offsets).max())] = 0.0
    is_new = np.ones(matrix.shape[1], dtype=bool)
    pieces = [constant(offsets)]
    for variable, value in known:
        columns = slice(first_columns[variable.id], first_columns[variable.id] + variable.size)
        is_new[columns] = False
        pieces.append(value.mapped(matrix[:, columns].tocsr()))
    if is_new.any():
        pieces.append(draft.variables(int(is_new.sum())).mapped(matrix[:, is_new].tocsr()))
    _add_cones(draft, total(pieces), data["dims"])


def _add_cones(
    draft: Draft, entries: Affine, dims: "cp.reductions.dcp2cone.cone_matrix_stuffing.ConeDims"
) -> None:
    """``entries`` lie in the cones, in the order of CVXPY's data for Clarabel."""
    first = 0

    def take(count: int) -> Affine:
        nonlocal first
        first += count
        return _plain(entries.take(np.arange(first - count, first)))

    def split(cone: Affine, *cuts: int) -> list[Affine]:
        return [_plain(cone.take(rows)) for rows in np.split(np.arange(len(cone)), cuts)]

    if dims.zero:
        draft.limit(take(dims.zero), sides=())
    if dims.nonneg:
        draft.limit(-take(dims.nonneg))
    if dims.soc:
        cones = take(sum(dims.soc))
        heads = np.cumsum(dims.soc) - dims.soc
        tails = np.delete(np.arange(len(cones)), heads)
        groups = np.repeat(np.arange(len(heads)), dims.soc)[tails]
        draft.limit(shapes.norm(draft, cones.take(tails), groups, 2.0) - cones.take(heads))
    for order in dims.psd:
        draft.semidefinite(take(order * (order + 1) // 2))
    if dims.exp:
        cones = take(3 * dims.exp)
        x, y, z = (_plain(cones.take(np.arange(slot, len(cones), 3))) for slot in range(3))
        draft.limit(x + shapes.smooth(draft, shapes.LOG, z, shapes.divisor(draft, y)))
    for shares in [*([p, 1 - p] for p in dims.p3d), *dims.pnd]:
        bases, last = split(take(len(shares) + 1), len(shares))
        mean = shapes.geometric_mean(draft, bases, np.array(shares) / np.sum(shares))
        draft.limit(shapes.kinked(draft, last, both_sides=True) - mean)


def _plain(level: Affine) -> Affine:
    """Without the blocks that these entries do not use."""
    return Affine({run: block for run, block in level.blocks.items() if abs(block).sum()}, level.offsets)  # type: ignore[arg-type]
