"""The lowest eigenpairs of a Laplacian, repeated eigenvalues included."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from upcvx.base.inputs import Array
from upcvx.models.linalg.structure import Factoring, components

TOLERANCE = 1e-8  # of a residual, against the largest eigenvalue
RESOLVED = 20  # tolerances; eigenvalues below this cannot be told apart, so a finer method takes over
SHIFT = 1e-9  # of the largest eigenvalue; it makes the Laplacian invertible
FIRST_LOOK = 1e-2  # the tolerance at which the search for a missed eigenvalue starts
MARGIN = 20  # residuals; Lanczos does not converge this far below an eigenvalue that it has not seen
ROW_SUM_ROUNDING = 1e-13  # of the largest degree


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenvalues, their orthonormal ``vectors``, and a ``floor`` under the other eigenvalues."""

    values: Array
    vectors: Array
    floor: float = 0.0
    n_pieces: int = 1


def lowest_eigenpairs(
    matrix: sp.csr_array, k: int, *, guess: Array | None = None, floor: float = 0.0, tol: float = TOLERANCE
) -> Spectrum:
    """The ``k`` smallest eigenvalues, rising. The result involves no global random state.

    ``guess`` holds the vectors of a nearby matrix. If eigenvalue k + 1 is known to be at least
    ``floor``, finding ``k`` below that shows that none was missed, which saves the search.
    """
    n = matrix.shape[0]
    parts = components(matrix)
    constants_are_null = abs(matrix @ np.ones(n)).max() <= ROW_SUM_ROUNDING * matrix.diagonal().max()
    vectors = np.zeros((n, k))
    if constants_are_null and len(parts) >= k:
        for column, nodes in enumerate([*parts[: k - 1], np.concatenate(parts[k - 1 :])]):
            vectors[nodes, column] = 1 / np.sqrt(len(nodes))
        return Spectrum(values=np.zeros(k), vectors=vectors, n_pieces=len(parts))

    if len(parts) == 1:
        spectra = [_of_connected(matrix, k, guess, floor, tol)]
    else:
        # Each of the other components takes one of the k with its eigenvalue 0.
        most = k - (len(parts) - 1) if constants_are_null else k
        spectra = [_of_connected(matrix[p][:, p], min(len(p), most), None, 0.0, tol) for p in parts]
    found = [
        (value, nodes, vector)
        for nodes, spectrum in zip(parts, spectra, strict=True)
        for value, vector in zip(spectrum.values, spectrum.vectors.T, strict=True)
    ]
    lowest = sorted(found, key=lambda entry: entry[0])[:k]
    for column, (_, nodes, vector) in enumerate(lowest):
        vectors[nodes, column] = vector * np.sign(vector[abs(vector).argmax()])
    return Spectrum(
        values=np.array([value for value, _, _ in lowest]),
        vectors=vectors,
        floor=spectra[0].floor if len(parts) == 1 else 0.0,
        n_pieces=len(parts),
    )


def _dense_is_cheaper(matrix: sp.csr_array, k: int) -> bool:
    """LAPACK does about ten of its n**3 steps in the time that Lanczos takes to read one number."""
    n = matrix.shape[0]
    steps = 200 + 4 * k
    numbers_per_step = matrix.nnz + 2 * n * _basis_size(n, k)
    return n**3 / 10 <= steps * numbers_per_step or n <= 4 * k


def _basis_size(n: int, k: int) -> int:
    return min(n - 1, 2 * k + 20)


def _of_connected(matrix: sp.csr_array, k: int, guess: Array | None, floor: float, tol: float) -> Spectrum:
    if _dense_is_cheaper(matrix, k):
        values, vectors = scipy.linalg.eigh(matrix.toarray(), subset_by_index=(0, k - 1))
        return Spectrum(values=values, vectors=vectors)

    n = matrix.shape[0]
    top = 2 * matrix.diagonal().max()  # no eigenvalue is larger
    scaled = matrix / top

    def mirrored(vector: Array) -> Array:
        return vector - scaled @ vector

    def spectrum(vectors: Array, floor: float) -> Spectrum:
        return Spectrum(values=np.einsum("ij,ij->j", vectors, matrix @ vectors), vectors=vectors, floor=floor)

    factoring = Factoring(scaled)
    max_steps = factoring.worth(columns=2) if factoring.fits else None  # a step costs about two products
    with suppress(ArpackNoConvergence):
        for attempt in sorted({tol, TOLERANCE}, reverse=True):
            vectors, ceiling = Lanczos(mirrored, n, max_steps).dominant(k, guess, attempt, 1 - floor / top)
            found = spectrum(vectors, (1 - ceiling) * top)
            if max(found.floor, found.values.max()) >= RESOLVED * attempt * top:
                return found
    operator = factoring.inverse(SHIFT) if factoring.fits else mirrored
    vectors, _ = Lanczos(operator, n, None).dominant(k, guess, tol, np.inf)
    return spectrum(vectors, 0.0)


class Lanczos:
    """ARPACK on a positive semidefinite ``operator``, giving up after about ``max_steps`` products."""

    def __init__(self, operator: Callable[[Array], Array], n: int, max_steps: int | None) -> None:
        self.operator = operator
        self.n = n
        self.max_steps = max_steps
        self.rng = np.random.default_rng(0)

    def dominant(self, k: int, guess: Array | None, tol: float, ceiling: float) -> tuple[Array, float]:
        """Vectors of the ``k`` largest eigenvalues, and a ceiling over the others, given one if known."""
        start = self._noise()
        if guess is not None:
            start = guess.sum(axis=1) + tol / 10 * start
        values, vectors = self._run(self.operator, k, start, tol)
        if values.min() > ceiling * (1 + tol):
            return vectors, ceiling
        # Lanczos sees one vector of each eigenvalue, so the rest of the space is searched for repeats.
        while True:
            weakest = values.argmin()
            value, vector, ceiling = self._largest_outside(vectors, values[weakest], tol)
            if value <= values[weakest] * (1 + tol):
                return vectors, ceiling
            values[weakest] = value
            vectors[:, weakest] = vector

    def _largest_outside(self, vectors: Array, rival: float, tol: float) -> tuple[float, Array, float]:
        """The top eigenpair orthogonal to ``vectors``, with a ceiling over its value.

        It is refined until it is clearly below ``rival``, or else to ``tol``.
        """

        def projected(vector: Array) -> Array:
            return vector - vectors @ (vector @ vectors)

        def deflated(vector: Array) -> Array:
            return projected(self.operator(projected(vector)))

        vector = self._noise()
        residual = FIRST_LOOK
        while True:
            (value,), found = self._run(deflated, 1, vector, residual)
            vector = projected(found[:, 0])
            ceiling = value * (1 + MARGIN * residual)
            if ceiling < rival or residual <= tol:
                return value, vector / np.linalg.norm(vector), ceiling
            residual = max(tol, min(residual / 3, (1 - value / rival) / (2 * MARGIN)))

    def _noise(self) -> Array:
        return self.rng.normal(size=self.n) / np.sqrt(self.n)

    def _run(
        self, operator: Callable[[Array], Array], k: int, start: Array, tol: float
    ) -> tuple[Array, Array]:
        basis_size = _basis_size(self.n, k)
        restarts = None if self.max_steps is None else max(10, self.max_steps // (basis_size - k))
        linear = LinearOperator((self.n, self.n), operator, dtype=float)
        return eigsh(linear, k, which="LA", v0=start, ncv=basis_size, tol=tol, maxiter=restarts)
