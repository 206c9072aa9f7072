"""Recognise losses that are squared norms, which have faster fits and convex joint problems."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.cvxpy_internals import AffAtom, Pnorm, Power
from upcvx.base.inputs import Array
from upcvx.learning.convex.unknowns import Unknowns
from upcvx.solvers.conic.affine import affine_map

TALL = 50  # residuals of one loss; to compress fewer costs more time than it saves
ALWAYS_DENSE_ENTRIES = 1_000_000  # so few cost less than a sparse solver's overhead
MAX_FILL = 20  # entries of a dense matrix for each nonzero


class NotSquares(Exception):
    """An expression is not a sum of squares with factors of at least 0."""


@dataclass(frozen=True, eq=False)
class Squares(ABC):
    """``count`` losses, of which loss i is the sum of the squares of the roots that it owns."""

    owners: Array
    count: int

    @abstractmethod
    def roots(self, places: Array, units: Array) -> cp.Expression:
        """The vector of the roots at ``places``, each over the unit of its loss."""

    def by_length(self, units: Array) -> Iterator[tuple[Array, cp.Expression]]:
        """Losses with equally many roots, and a matrix whose rows' squared norms are ``losses / units``."""
        lengths = np.bincount(self.owners, minlength=self.count)
        order = np.argsort(self.owners, kind="stable")
        for length in np.unique(lengths):
            losses = np.flatnonzero(lengths == length)
            places = order[lengths[self.owners[order]] == length]
            roots = self.roots(places, np.sqrt(units)) if length else np.zeros(len(losses))
            yield losses, cp.reshape(roots, (len(losses), -1), order="C")


@dataclass(frozen=True, eq=False)
class Lengths(Squares):
    """Squares whose roots are the entries of a vector that is convex and at least 0."""

    vector: cp.Expression

    def roots(self, places: Array, units: Array) -> cp.Expression:
        return cp.multiply(1 / units[self.owners[places]], self.vector[places])


@dataclass(frozen=True, eq=False)
class Residuals(Squares):
    """Squares whose roots are ``table @ [x, 1]``."""

    table: sp.csr_array
    unknowns: Unknowns

    @classmethod
    def of(cls, mix: sp.csr_array, table: sp.csr_array, unknowns: Unknowns) -> Self:
        """The losses ``mix @ (table @ [x, 1])**2``. A tall one keeps one row for each of its columns."""

        def rows_of(losses: Array) -> sp.csr_array:
            chosen = mix[losses]
            return _times(np.sqrt(chosen.data), table[chosen.indices])

        lengths = np.diff(mix.indptr)
        short = np.flatnonzero(lengths <= TALL)
        tall = np.flatnonzero(lengths > TALL)
        compressed = [_compressed(rows_of(loss)) for loss in tall[:, None]]
        heights = [*lengths[short], *(block.shape[0] for block in compressed)]
        return cls(
            owners=np.repeat(np.append(short, tall), heights),
            count=len(lengths),
            table=sp.vstack([rows_of(short), *compressed], format="csr"),
            unknowns=unknowns,
        )

    def roots(self, places: Array, units: Array) -> cp.Expression:
        return self._affine(_times(1 / units[self.owners[places]], self.table[places]))

    def values(self, x: Array) -> Array:
        return np.bincount(self.owners, (self.table @ np.append(x, 1.0)) ** 2, minlength=self.count)

    def weighted(self, factors: Array) -> cp.Expression:
        """``factors @ losses`` less a constant, in no more squares than there are unknowns if it is dense."""
        rows = _compressed(self.weighted_rows(factors))
        # Residuals are put in the units of x, so that one scale suits all the solver's variables.
        units = abs(rows[:, :-1]).max(axis=1).toarray()
        kept = np.flatnonzero(units)
        if not len(kept):
            return cp.Constant(0.0)
        return units[kept] ** 2 @ cp.square(self._affine(_times(1 / units[kept], rows[kept])))

    def weighted_rows(self, factors: Array) -> sp.csr_array:
        order = np.argsort(-factors[self.owners])  # heavy rows first keep the light ones' digits
        return _times(np.sqrt(factors[self.owners[order]]), self.table[order])

    def _affine(self, rows: sp.csr_array) -> cp.Expression:
        return rows[:, :-1] @ self.unknowns.vector() + rows[:, -1].toarray()


def least_squares(rows: Sequence[sp.csr_array]) -> Array:
    """The x that minimises the sum of the squares of ``rows @ [x, 1]``."""
    system = np.vstack([block.toarray() for block in rows])
    scales = abs(system[:, :-1]).max(axis=0, initial=0.0)
    scales[scales == 0] = 1.0
    return np.linalg.lstsq(system[:, :-1] / scales, -system[:, -1])[0] / scales


def read_squares(blocks: Sequence[cp.Expression], unknowns: Unknowns) -> Squares | None:
    """The entries of ``blocks`` as squares, if they all are."""
    roots: list[cp.Expression] = []
    try:
        mix = sp.block_diag([_mix(block, roots) for block in blocks], format="csr")
    except NotSquares:
        return None
    mix.eliminate_zeros()
    if unknowns.are_plain and all(map(_is_plainly_affine, roots)):
        with unknowns.at(np.zeros(unknowns.size)):
            matrices, offsets = zip(*(affine_map(root, unknowns.variables) for root in roots), strict=True)
        table = sp.hstack([sp.vstack(matrices), sp.csr_array(np.concatenate(offsets)[:, None])], format="csr")
        return Residuals.of(mix, table, unknowns)
    lengths = cp.hstack([cp.vec(cp.abs(root) if root.is_affine() else root, order="F") for root in roots])
    return Lengths(mix.tocoo().row, mix.shape[0], cp.multiply(np.sqrt(mix.data), lengths[mix.indices]))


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
        mix = matrix @ sp.block_diag(sums)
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


def is_dense(rows: sp.csr_array) -> bool:
    return rows.shape[0] * rows.shape[1] <= ALWAYS_DENSE_ENTRIES + MAX_FILL * rows.nnz


def _compressed(rows: sp.csr_array) -> sp.csr_array:
    """Rows with the same sum of squares at every x, and no more of them than they have columns."""
    columns = np.flatnonzero(np.bincount(rows.indices))
    used = rows[:, columns]
    if rows.shape[0] <= len(columns) or not is_dense(used):
        return rows
    triangle = sp.coo_array(np.linalg.qr(used.toarray(), mode="r"))
    return sp.csr_array((triangle.data, (triangle.row, columns[triangle.col])), (len(columns), rows.shape[1]))


def _times(factors: Array, rows: sp.csr_array) -> sp.csr_array:
    """``rows``, each multiplied in place by its factor."""
    rows.data *= np.repeat(factors, np.diff(rows.indptr))
    return rows
