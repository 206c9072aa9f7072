"""Vectors that are affine in a program's variables, and in the values of terms that are yet to be placed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import DENSE_UP_TO, Matrix, Numbers


@dataclass(eq=False, slots=True)
class Variables:
    """A run of the program's variables."""

    first: int
    size: int

    def guess(self, x: Array) -> Array:
        return x[self.first : self.first + self.size]


@dataclass(eq=False, slots=True)
class Pending:
    """The values of a convex function, which becomes terms once it is known where each is added.

    ``place(scales, owners)`` does that, and gives what is left of the values as an affine vector.
    """

    size: int
    place: "Callable[[Array, Array], Affine | None]"
    guess: Callable[[Array], Array]  # roughly, at the variables x
    kink: "tuple[Affine, bool] | None" = None  # for ``pos`` and ``abs``: the level, and whether it is ``abs``
    norm: "tuple[Affine, bool] | None" = None  # likewise, for the Euclidean norm of such entries


@dataclass(eq=False, slots=True)
class Picks:
    """A matrix with one entry in each row."""

    positions: Array
    gains: Array

    def matrix(self, width: int) -> Matrix:
        count = len(self.positions)
        if count * width > DENSE_UP_TO:
            return sp.csr_array((self.gains, self.positions, np.arange(count + 1)), shape=(count, width))
        matrix = np.zeros((count, width))
        matrix[np.arange(count), self.positions] = self.gains
        return matrix

    def is_identity(self, width: int) -> bool:
        return len(self.gains) == width and not np.count_nonzero(
            (self.gains != 1) | (self.positions != np.arange(width))
        )


Symbol = Variables | Pending
Block = Picks | Matrix


@dataclass(eq=False, slots=True)
class Affine:
    """The sum of each block times its symbol, plus ``offsets``."""

    blocks: dict[Symbol, Block]
    offsets: Array

    @classmethod
    def of(cls, symbol: Symbol) -> "Affine":
        return cls({symbol: Picks(np.arange(symbol.size), np.ones(symbol.size))}, np.zeros(symbol.size))

    @classmethod
    def joined(cls, pieces: Sequence["Affine"]) -> "Affine":
        """The entries of ``pieces``, one after another."""
        symbols = dict.fromkeys(symbol for piece in pieces for symbol in piece.blocks)
        blocks = {
            symbol: _stacked([piece.blocks.get(symbol, len(piece)) for piece in pieces], symbol.size)
            for symbol in symbols
        }
        return cls(blocks, np.concatenate([piece.offsets for piece in pieces]))

    def __len__(self) -> int:
        return len(self.offsets)

    def __add__(self, other: "Affine | Numbers") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.blocks, self.offsets + other)
        if len(self) != len(other):
            count = max(len(self), len(other))
            return self.repeated(count) + other.repeated(count)
        blocks = self.blocks | other.blocks
        for symbol in self.blocks.keys() & other.blocks.keys():
            blocks[symbol] = _sum(self.blocks[symbol], other.blocks[symbol], symbol.size)
        return Affine(blocks, self.offsets + other.offsets)

    def __mul__(self, factors: Numbers) -> "Affine":
        blocks = {symbol: _times(block, factors) for symbol, block in self.blocks.items()}
        return Affine(blocks, self.offsets * factors)

    def __neg__(self) -> "Affine":
        return self * -1.0

    def __sub__(self, other: "Affine | Numbers") -> "Affine":
        return self + -other

    def take(self, entries: Array) -> "Affine":
        blocks = {
            symbol: Picks(b.positions[entries], b.gains[entries]) if isinstance(b, Picks) else b[entries]
            for symbol, b in self.blocks.items()
        }
        return Affine(blocks, self.offsets[entries])

    def repeated(self, count: int) -> "Affine":
        """A single entry ``count`` times. A vector of that length stays as it is."""
        return self if len(self) == count else self.take(np.zeros(count, dtype=int))

    def mapped(self, left: Matrix) -> "Affine":
        """``left @ self``."""
        blocks = {symbol: _product(left, block, symbol.size) for symbol, block in self.blocks.items()}
        return Affine(blocks, left @ self.offsets)

    def summed(self, places: Array | None = None, count: int = 1) -> "Affine":
        """For each of ``count`` places, the sum of the entries that go there."""
        if places is None or count == 1:
            return self.mapped(np.ones((1, len(self))))
        return self.mapped(_compressed(Picks(places, np.ones(len(self))).matrix(count).T))

    def guess(self, x: Array) -> Array:
        """Its value at the variables x, which is rough if it holds pending terms."""
        values = self.offsets
        for symbol, block in self.blocks.items():
            own = symbol.guess(x)
            values = values + (
                block.gains * own[block.positions] if isinstance(block, Picks) else block @ own
            )
        return values

    def equals(self, other: "Affine") -> bool:
        if self.blocks.keys() != other.blocks.keys() or not np.array_equal(self.offsets, other.offsets):
            return False
        pairs = (
            zip(triplets(block), triplets(other.blocks[s]), strict=True) for s, block in self.blocks.items()
        )
        return all(np.array_equal(*pair) for entries in pairs for pair in entries)

    @property
    def is_settled(self) -> bool:
        """Whether it is affine in the variables alone."""
        return all(isinstance(symbol, Variables) for symbol in self.blocks)

    @property
    def picks(self) -> Picks | None:
        """With positions among all variables, if each entry holds just one."""
        if len(self.blocks) == 1:
            ((symbol, block),) = self.blocks.items()
            if isinstance(symbol, Variables) and isinstance(block, Picks):
                return Picks(block.positions + symbol.first, block.gains)
        return None

    def matrices(self) -> list[tuple[int, Matrix]]:
        """For each run of variables, its first position and its matrix."""
        return [
            (symbol.first, as_matrix(block, symbol.size))
            for symbol, block in self.blocks.items()
            if isinstance(symbol, Variables)
        ]


def constant(values: Numbers) -> Affine:
    return Affine({}, np.array(values, dtype=float, ndmin=1, copy=None))


def as_matrix(block: Block, width: int) -> Matrix:
    return block.matrix(width) if isinstance(block, Picks) else block


def triplets(block: Block) -> tuple[Array, Array, Array]:
    """The rows, the columns and the values of the nonzeros."""
    if isinstance(block, Picks):
        rows = np.flatnonzero(block.gains)
        return rows, block.positions[rows], block.gains[rows]
    if isinstance(block, np.ndarray):
        rows, columns = block.nonzero()
        return rows, columns, block[rows, columns]
    entries = block.tocoo()
    kept = entries.data != 0
    return entries.row[kept].astype(np.intp), entries.col[kept].astype(np.intp), entries.data[kept]


def _compressed(matrix: Matrix) -> Matrix:
    return matrix if isinstance(matrix, np.ndarray) else sp.csr_array(matrix)


def _times(block: Block, factors: Numbers) -> Block:
    if isinstance(block, Picks):
        return Picks(block.positions, block.gains * factors)
    return _compressed(block * (factors[:, None] if isinstance(factors, np.ndarray) else factors))


def _sum(left: Block, right: Block, width: int) -> Block:
    if isinstance(left, Picks) and isinstance(right, Picks) and (left.positions == right.positions).all():
        return Picks(left.positions, left.gains + right.gains)
    return _compressed(as_matrix(left, width) + as_matrix(right, width))


def _product(left: Matrix, block: Block, width: int) -> Block:
    if not isinstance(block, Picks):
        return _compressed(left @ block)
    if block.is_identity(width):
        return left
    if left.shape[0] == 1 and isinstance(left, np.ndarray):
        return np.bincount(block.positions, left[0] * block.gains, width)[None]
    return _compressed(left @ block.matrix(width))


def _stacked(blocks: Sequence[Block | int], width: int) -> Block:
    """A number stands for that many rows of zeros."""
    filled = [Picks(np.zeros(b, dtype=int), np.zeros(b)) if isinstance(b, int) else b for b in blocks]
    picks = [block for block in filled if isinstance(block, Picks)]
    if len(picks) == len(filled):
        return Picks(np.concatenate([b.positions for b in picks]), np.concatenate([b.gains for b in picks]))
    matrices = [as_matrix(block, width) for block in filled]
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.vstack(matrices)
    return sp.vstack([sp.csr_array(matrix) for matrix in matrices], format="csr")


def total(pieces: Sequence[Affine]) -> Affine:
    return reduce(Affine.__add__, pieces)
