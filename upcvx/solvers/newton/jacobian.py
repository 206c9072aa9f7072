"""The Jacobian of the rows in the shared variables: a fixed pattern, some of whose entries vary."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix, summed
from upcvx.solvers.program.affine import triplets
from upcvx.solvers.program.program import OBJECTIVE, Program


@dataclass(frozen=True, eq=False)
class Pattern:
    """A matrix as flat ``data``, with the places of the entries that vary or are added to an owner's."""

    shape: tuple[int, int]
    data: Array
    keys: Array | None  # ``row * width + column`` for each datum; None if the matrix is dense
    varying: Array  # in the order in which `Conditions` lists them
    owned_rows: Array  # for each entry of a row whose sides have an owner: that row,
    owned_places: Array  # its place (those of the picks come last, and have none),
    owner_places: Array  # and the place of the owner's entry in its column

    @classmethod
    def of(cls, program: Program) -> "Pattern":
        table, width = program.rows, program.width
        shared = np.arange(width)
        pairs = [(table.divided, table.divisors)]
        for curve in program.part_curves:
            if curve.owners is not None and not (curve.is_on_sides and curve.divisors is None):
                pairs.append((curve.owners, shared[curve.at] if curve.divisors is None else curve.divisors))
        pairs += [(np.full(1, f.owner), shared[f.at]) for f in program.forms if f.owner != OBJECTIVE]
        varying = np.concatenate([rows * width + columns for rows, columns in pairs])

        is_dense = isinstance(table.matrix, np.ndarray)
        owned = owner_keys = owned_rows = np.zeros(0, dtype=int)
        if not is_dense or table.rates is not None:
            rows, columns, values = triplets(table.matrix)
            fixed = rows * width + columns
        if table.rates is not None:
            owned = np.concatenate([fixed, table.divided * width + table.divisors])
            owned = owned[table.owners[owned // width] != OBJECTIVE]
            picks = np.flatnonzero(table.owners[table.mixed :] != OBJECTIVE)
            owned_rows = np.concatenate([owned // width, table.mixed + picks])
            owner_keys = table.owners[owned_rows] * width + np.concatenate(
                [owned % width, table.picks[picks]]
            )
        if is_dense:
            return cls(table.matrix.shape, table.matrix.ravel(), None, varying, owned_rows, owned, owner_keys)
        listed = [fixed, varying, owned, owner_keys]
        keys, places = np.unique(np.concatenate(listed), return_inverse=True)
        fixed, varying, owned, owner_places = np.split(places, np.cumsum([len(some) for some in listed[:-1]]))
        return cls(
            table.matrix.shape,
            np.bincount(fixed, values, len(keys)),
            keys,
            varying,
            owned_rows,
            owned,
            owner_places,
        )

    @cached_property
    def _compressed(self) -> tuple[Array, Array]:
        assert self.keys is not None
        height, width = self.shape
        pointers = self.keys.searchsorted(width * np.arange(height + 1))
        return (self.keys % width).astype(np.int32), pointers.astype(np.int32)

    def matrix(self, data: Array) -> Matrix:
        if self.keys is None:
            return data.reshape(*data.shape[:-1], *self.shape)
        return sp.csr_array((data, *self._compressed), shape=self.shape)

    def filled(self, values: list[Array]) -> Array:
        """The data, with these ``values`` of the varying entries."""
        if not len(self.varying):
            return self.data
        return self.data + summed(self.varying, np.concatenate(values, axis=-1), len(self.data))

    def with_owned_rows(self, data: Array, shares: Array) -> Array:
        """The data, with each row's share of its entries added to its owner's."""
        values = shares.take(self.owned_rows, axis=-1)
        values[..., : len(self.owned_places)] *= data.take(self.owned_places, axis=-1)
        return data + summed(self.owner_places, values, len(self.data))


def pattern_of(program: Program) -> Pattern:
    """It depends on the coupled parts alone, so it is kept with their rows."""
    kept = vars(program.rows)
    if "pattern" not in kept:
        kept["pattern"] = Pattern.of(program)
    return kept["pattern"]
