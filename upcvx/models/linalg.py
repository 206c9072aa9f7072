"""Eigenvectors and linear systems of sparse Laplacians."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, cg, eigsh, splu

from upcvx.base.inputs import Array

DENSE_UP_TO = 400  # nodes
LANCZOS_STEPS = 1000  # beyond these, the graph is long and thin, and factors cheaply
MAX_FACTOR_ENTRIES = 2e8
TOLERANCE = 1e-8


def components(matrix: sp.csr_array) -> list[Array]:
    """The nodes of each connected component, largest first."""
    # The graph is symmetric, and the search for strong components needs no transposed copy.
    _, labels = csgraph.connected_components(matrix, connection="strong")
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return sorted(groups, key=lambda nodes: (-len(nodes), nodes[0]))


def lowest_eigenvectors(matrix: sp.csr_array, k: int, start: Array | None) -> tuple[Array, int]:
    """Orthonormal eigenvectors for the ``k`` smallest eigenvalues, and the number of components.

    ``start`` holds those of a nearby matrix. The result involves no global random state.
    """
    n, parts = matrix.shape[0], components(matrix)
    vectors, count = np.zeros((n, k)), len(parts)
    flat = abs(matrix @ np.ones(n)).max() <= 1e-13 * matrix.diagonal().max()  # constants have eigenvalue 0
    if flat and count >= k:
        for column, nodes in enumerate([*parts[: k - 1], np.concatenate(parts[k - 1 :])]):
            vectors[nodes, column] = 1 / np.sqrt(len(nodes))
        return vectors, count
    found = []
    for nodes in parts:
        block = matrix if count == 1 else matrix[nodes][:, nodes]
        guess = start if count == 1 else None
        values, columns = _of_connected(block, min(len(nodes), k - (count - 1) * flat), guess)
        found += [(value, nodes, column) for value, column in zip(values, columns.T, strict=True)]
    for index, (_, nodes, column) in enumerate(sorted(found, key=lambda entry: entry[0])[:k]):
        vectors[nodes, index] = column * np.sign(column[abs(column).argmax()])
    return vectors, count


def _of_connected(matrix: sp.csr_array, k: int, guess: Array | None) -> tuple[Array, Array]:
    n = matrix.shape[0]
    if n <= max(DENSE_UP_TO, 4 * k):
        return scipy.linalg.eigh(matrix.toarray(), subset_by_index=(0, k - 1))
    top = 2 * matrix.diagonal().max()  # no eigenvalue is larger

    def mirrored(v: Array) -> Array:
        return v - (matrix @ v) / top

    try:
        vectors = _dominant(mirrored, n, k, guess, LANCZOS_STEPS)
    except ArpackNoConvergence:
        if n * _bandwidth(matrix) <= MAX_FACTOR_ENTRIES:
            vectors = _dominant(_factored(matrix / top + 1e-9 * sp.eye_array(n)), n, k, guess, None)
        else:
            vectors = _dominant(mirrored, n, k, guess, None)
    return np.einsum("ij,ij->j", vectors, matrix @ vectors), vectors


def _dominant(
    apply: Callable[[Array], Array], n: int, k: int, guess: Array | None, steps: int | None
) -> Array:
    """Eigenvectors for the ``k`` largest eigenvalues of a positive semidefinite operator."""
    rng = np.random.default_rng(0)

    def lanczos(
        operator: Callable[[Array], Array], count: int, start: Array, tol: float
    ) -> tuple[Array, Array]:
        width = min(n - 1, 2 * count + 20)
        restarts = None if steps is None else max(10, steps // (width - count))
        return eigsh(
            LinearOperator((n, n), operator, dtype=float),
            count,
            which="LA",
            v0=start,
            ncv=width,
            tol=tol,
            maxiter=restarts,
        )

    noise = rng.normal(size=n) / np.sqrt(n)
    values, vectors = lanczos(
        apply, k, noise if guess is None else guess.sum(axis=1) + 1e-9 * noise, TOLERANCE
    )
    # A guess has been through the search below, so an answer that matches or beats it lost no repeat.
    if (
        guess is not None
        and (values >= np.linalg.eigvalsh(guess.T @ apply(guess)) * (1 - TOLERANCE)).all()
        and _is_close(vectors, guess)
    ):
        return vectors

    def deflated(v: Array) -> Array:
        image = apply(v - vectors @ (v @ vectors))
        return image - vectors @ (image @ vectors)

    # Lanczos sees one vector per eigenvalue, so look for repeats that it missed.
    while (rough := lanczos(deflated, 1, rng.normal(size=n), 1e-3))[0][0] > values.min() * (1 + TOLERANCE):
        value, vector = lanczos(deflated, 1, rough[1][:, 0], TOLERANCE)
        vectors[:, values.argmin()], values[values.argmin()] = vector[:, 0], value[0]
    return vectors


def _is_close(vectors: Array, guess: Array) -> bool:
    """Whether the two span nearly the same space."""
    return bool(np.linalg.svd(vectors.T @ guess, compute_uv=False).min() > 0.9)


def _bandwidth(matrix: sp.csr_array) -> int:
    """How far edges reach in a good ordering, which bounds the fill of a factorisation."""
    rank, edges = np.argsort(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)), matrix.tocoo()
    return int(abs(rank[edges.row] - rank[edges.col]).max(initial=0))


def _factored(matrix: sp.sparray) -> Callable[[Array], Array]:
    return splu(
        matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
    ).solve


def solve_definite(matrix: sp.csr_array, right: Array, start: Array | None) -> Array:
    """Solve a positive definite system: directly if that is cheap, else by conjugate gradients."""
    n = matrix.shape[0]
    if n <= DENSE_UP_TO or n * _bandwidth(matrix) ** 2 <= 1e4 * matrix.nnz:
        return _factored(matrix)(right) if n else right
    jacobi, solution = sp.diags_array(1 / matrix.diagonal()), np.empty_like(right)
    for j, column in enumerate(right.T):
        solution[:, j], unfinished = cg(
            matrix, column, None if start is None else start[:, j], rtol=1e-11, M=jacobi
        )
        if unfinished:
            return _factored(matrix)(right)
    return solution
