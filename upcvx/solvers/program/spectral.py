"""Convex functions of a symmetric matrix, as semidefinite limits. A matrix is its entries, by column."""

import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import EPS, Array
from upcvx.solvers.program import shapes
from upcvx.solvers.program.affine import Affine, as_matrix, constant
from upcvx.solvers.program.draft import Draft
from upcvx.solvers.program.program import Semidefinite

ASYMMETRY = 8 * EPS  # of a variable's largest coefficient: what rounding leaves in a product such as V D V'
WHITENED_UP_TO = 20  # rows; whitening fills a matrix's entries in, which costs their number squared


def is_symmetric(matrix: Affine) -> bool:
    mirror = _numbers(matrix).ravel()
    pieces = [matrix.offsets[:, None], *(as_matrix(block, s.size) for s, block in matrix.blocks.items())]
    return matrix.is_settled and all(abs(p - p[mirror]).max() <= ASYMMETRY * abs(p).max() for p in pieces)


def require_semidefinite(draft: Draft, matrix: Affine) -> None:
    """Of its symmetric part."""
    order = len(_numbers(matrix))
    draft.semidefinite(
        matrix.mapped(sp.csr_array(Semidefinite(slice(0, order * (order + 1) // 2)).unpacking.T))
    )


def largest_eigenvalue(draft: Draft, matrix: Affine) -> Affine:
    t = draft.variables(1, lambda x: abs(np.linalg.eigvalsh(_at(matrix, x))).max())
    require_semidefinite(draft, t.repeated(len(matrix)) * np.eye(len(_numbers(matrix))).ravel() - matrix)
    return t


def log_determinant(draft: Draft, matrix: Affine) -> Affine:
    """The greatest ``sum(log(diag(Z)))`` with Z triangular and ``[[X, Z], [Z', diag(Z)]]`` semidefinite."""
    matrix, whitening = _whitened(draft, matrix)
    order = len(whitening)
    row, column = np.tril_indices(order)
    z = draft.variables(len(row), lambda x: abs(_at(matrix, x).diagonal()).mean())
    places = np.full((order, order), -1)
    places[row, column] = len(matrix) + np.arange(len(row))
    diagonal = np.where(np.eye(order, dtype=bool), places, -1)
    _require_blocks(draft, [matrix, z], np.block([[_numbers(matrix), places], [places.T, diagonal]]))
    logs = shapes.smooth(draft, shapes.LOG, z.take(np.flatnonzero(row == column)))
    return -logs.summed() - 2 * np.linalg.slogdet(whitening)[1]


def inverse_form(draft: Draft, vector: Affine, matrix: Affine) -> Affine:
    """``v' inverse(X) v``, the least t with ``[[X, v], [v', t]]`` semidefinite."""
    matrix, whitening = _whitened(draft, matrix)
    vector = vector.mapped(whitening)
    t = draft.variables(1, lambda x: np.sum(vector.guess(x) ** 2) / abs(_at(matrix, x).diagonal()).mean())
    edge = len(matrix) + np.arange(len(vector) + 1)
    _require_blocks(draft, [matrix, vector, t], np.block([[_numbers(matrix), edge[:-1, None]], [edge]]))
    return t


def _require_blocks(draft: Draft, pieces: list[Affine], places: Array) -> None:
    """The matrix that has these entries of ``pieces``, with 0 for -1, is semidefinite."""
    require_semidefinite(draft, Affine.joined([*pieces, constant(0.0)]).take(places.ravel()))


def _whitened(draft: Draft, matrix: Affine) -> tuple[Affine, Array]:
    """``W X W'``, which is the identity at a definite guess, so that the units do not matter; and W."""
    guess = _at(matrix, draft.guessed())
    roots = np.sqrt(abs(guess.diagonal()))
    whitening = np.diag(1 / np.where(roots > 0, roots, 1.0))
    values, vectors = np.linalg.eigh(whitening @ guess @ whitening)
    if len(guess) <= WHITENED_UP_TO and values[0] > EPS**0.5:
        whitening = (vectors / np.sqrt(values)).T @ whitening
    return matrix.mapped(sp.kron(sp.csr_array(whitening), sp.csr_array(whitening), format="csr")), whitening


def _numbers(matrix: Affine) -> Array:
    order = round(len(matrix) ** 0.5)
    return np.arange(len(matrix)).reshape(order, order, order="F")


def _at(matrix: Affine, x: Array) -> Array:
    return matrix.guess(x)[_numbers(matrix)]
