"""64-bit keys that depend on what a sample holds, and not on where it stands.

Sorting by them gives the samples an order of their own, so ties, approximate searches and random
starts fall the same way however the input was ordered. Equal keys find repeated samples.
"""

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array
from upcvx.models.graph.views import Matrix

SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)  # any odd number with well-mixed bits
HALF = np.uint64(32)
REFINEMENTS = 3  # how many links away a node's key looks


def _scrambled(bits: Array) -> Array:
    """A one-to-one map that spreads every bit over the word, and keeps 0."""
    mixed = bits ^ (bits >> HALF)
    for _ in range(2):
        mixed *= SCRAMBLER
        mixed ^= mixed >> HALF
    return mixed


def _words(matrix: Matrix) -> Matrix:
    if isinstance(matrix, sp.csr_array):
        return sp.csr_array((_words(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    if matrix.dtype != np.uint64:
        matrix = (matrix + 0.0).view(np.uint64)  # the sum turns -0.0 into 0.0
    return _scrambled(matrix)


class Fingerprints:
    """The ``keys`` of the rows of a float or uint64 matrix, and those of further rows on a call."""

    def __init__(self, matrix: Matrix) -> None:
        words = _words(matrix)
        # Columns are told apart by their contents, so their order does not matter either.
        contents = np.ones(matrix.shape[0], dtype=np.uint64) @ words
        odd = np.random.default_rng(0).integers(2**63, size=len(contents), dtype=np.uint64) * 2 + 1
        self.multipliers = np.empty_like(odd)
        self.multipliers[np.argsort(contents, kind="stable")] = odd
        self.keys = words @ self.multipliers

    def __call__(self, matrix: Matrix) -> Array:
        return _words(matrix) @ self.multipliers


def node_keys(graph: sp.csr_array) -> Array:
    """Keys from the weights around each node. Nodes that lie alike in the graph get the same."""
    words = _words(graph)
    keys = np.ones(graph.shape[0], dtype=np.uint64)
    for _ in range(REFINEMENTS):
        keys = _scrambled(keys + words @ keys)
    return keys
