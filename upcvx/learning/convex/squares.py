"""Recognise losses that are squared norms, which have faster fits and convex joint problems."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.cvxpy_internals import AffAtom, Pnorm, Power
from upcvx.base.inputs import Array
from upcvx.learning.convex.terms import Residuals, Squares, Terms, compressed, times
from upcvx.learning.convex.unknowns import Unknowns
from upcvx.solvers.program.reading import affine_map

TALL = 50  # residuals of one loss; to compress fewer costs more time than it saves


class NotSquares(Exception):
    """An expression is not a sum of squares with factors of at least 0."""


def read_terms(blocks: Sequence[cp.Expression], unknowns: Unknowns) -> Terms:
    """The entries of ``blocks``, as the most special kind of terms that they all are."""
    roots: list[cp.Expression] = []
    try:
        mix = sp.block_diag([_mix(block, roots) for block in blocks], format="csr")
    except NotSquares:
        return Terms(blocks, unknowns)
    mix.eliminate_zeros()
    if not unknowns.are_plain or not all(map(_is_plainly_affine, roots)):
        table = times(np.sqrt(mix.data), sp.eye_array(mix.shape[1], format="csr")[mix.indices])
        return Squares(blocks, unknowns, mix.tocoo().row, table, roots)
    with unknowns.at(np.zeros(unknowns.size)):
        matrices, offsets = zip(*(affine_map(root, unknowns.variables) for root in roots), strict=True)
    table = sp.hstack(
        [
            sp.vstack([sp.csr_array(matrix) for matrix in matrices]),
            sp.csr_array(np.concatenate(offsets)[:, None]),
        ],
        format="csr",
    )

    def rows_of(losses: Array) -> sp.csr_array:
        chosen = mix[losses]
        return times(np.sqrt(chosen.data), table[chosen.indices])

    lengths = np.diff(mix.indptr)
    short = np.flatnonzero(lengths <= TALL)
    tall = np.flatnonzero(lengths > TALL)
    triangles = [compressed(rows_of(loss)) for loss in tall[:, None]]
    owners = np.repeat(np.append(short, tall), [*lengths[short], *(rows.shape[0] for rows in triangles)])
    return Residuals(blocks, unknowns, owners, sp.vstack([rows_of(short), *triangles], format="csr"))


def _mix(block: cp.Expression, roots: list[cp.Expression]) -> sp.csr_array:
    """The matrix that makes ``block`` out of the squared entries of what this appends to ``roots``."""
    slots = []
    sums = []

    def with_slots(node: cp.Expression) -> cp.Expression:
        """``node`` with a new variable in the place of each square."""
        if node.is_constant():
            return node
        if isinstance(node, AffAtom):
            return node.copy([with_slots(argument) for argument in node.args])
        root, axis, divisor = _under_square(node)
        kept = np.zeros(root.shape).sum(axis=axis, keepdims=True).shape
        entries = np.broadcast_to(np.arange(node.size).reshape(kept, order="F"), root.shape).ravel(order="F")
        roots.append(root)
        sums.append(sp.csr_array((np.full(root.size, 1 / divisor), (entries, np.arange(root.size)))))
        slots.append(cp.Variable(node.shape, value=np.zeros(node.shape)))
        return slots[-1]

    outer = with_slots(block)
    if not _is_plainly_affine(outer):
        raise NotSquares
    if slots:
        matrix, constants = affine_map(outer, slots)
        mix = sp.csr_array(matrix) @ sp.block_diag(sums)
    else:
        mix, constants = sp.csr_array((block.size, 0)), np.ravel(block.value)
    if constants.any() or not slots:
        roots.append(cp.Constant(1.0))
        mix = sp.hstack([mix, constants[:, None]])
    if (mix.data < 0).any():
        raise NotSquares
    return sp.csr_array(mix)


def _under_square(node: cp.Expression) -> tuple[cp.Expression, int | tuple[int, ...] | None, float]:
    """root, axis and divisor, such that ``node`` is ``sum(abs(root)**2, axis) / divisor``."""
    if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
        root, axis, divisor = node.args[0], node.axis, node.args[1].value.item()
    elif isinstance(node, Power) and node.p.value == 2:
        root, axis, divisor = node.args[0], (), 1.0
        if isinstance(root, Pnorm) and root.p == 2:
            root, axis = root.args[0], root.axis
    else:
        raise NotSquares
    if isinstance(root, cp.abs):
        root = root.args[0] if root.args[0].is_affine() else root
    if not root.is_affine() and not (root.is_convex() and root.is_nonneg()):
        raise NotSquares
    return root, axis, divisor


def _is_plainly_affine(node: cp.Expression) -> bool:
    leaves = [*node.constants(), *node.parameters(), *node.variables()]
    return node.is_affine() and not any(leaf.is_complex() for leaf in leaves)
