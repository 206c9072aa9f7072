import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import laplacian
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

import upcvx as up
from upcvx.models import MultiGraphPropagation
from upcvx.models.graph.spectral import Eigenvectors
from upcvx.models.linalg import eigen, lowest_eigenpairs, solve_each_row, structure


def ring(n):
    return sp.diags_array([1.0] * 4, offsets=[1 - n, -1, 1, n - 1], shape=(n, n))


def of(graph):
    return sp.csr_array(laplacian(sp.csr_array(graph)))


@pytest.fixture
def _no_dense_solver(monkeypatch):
    monkeypatch.setattr(eigen, "_dense_is_cheaper", lambda matrix, k: False)


@pytest.mark.usefixtures("_no_dense_solver")
@pytest.mark.parametrize(
    ("graph", "k"),
    [
        # Lanczos converges on these before rounding has shown it their repeated eigenvalues.
        (ring(60), 5),
        (sp.kronsum(ring(20), ring(23)), 5),
        (rbf_kernel(make_blobs(300, 2, centers=6, random_state=1)[0], gamma=5), 4),
    ],
    ids=["ring", "torus", "barely connected"],
)
def test_no_eigenvalue_is_missed(graph, k):
    found = lowest_eigenpairs(of(graph), k)
    expected = np.linalg.eigvalsh(of(graph).toarray())
    assert_allclose(found.values, expected[:k], rtol=1e-7, atol=1e-13)
    assert_allclose(found.vectors.T @ found.vectors, np.eye(k), atol=1e-9)
    assert found.floor <= expected[k] + 1e-12


@pytest.mark.usefixtures("_no_dense_solver")
def test_a_warm_start_sees_an_eigenvalue_that_crosses_below():
    across, along = of(sp.kron(ring(12), sp.eye_array(12))), of(sp.kron(sp.eye_array(12), ring(12)))
    first = Eigenvectors.of([across, along], 3, np.array([0.3, 0.7]), None)
    F = Eigenvectors.of([across, along], 3, np.array([0.9, 0.1]), first).F
    assert np.trace(F.T @ ((0.9 * across + 0.1 * along) @ F)) == pytest.approx(0.2 * (2 - 3**0.5))


@pytest.mark.parametrize("speed", [1e-9, 1e9], ids=["steps", "factor"])
def test_rows_far_below_the_smallest_float_keep_their_digits(speed, monkeypatch):
    monkeypatch.setattr(structure, "FACTOR_SPEED", speed)
    n = 301
    matrix = sp.diags_array([-1.0, 1000.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")
    right = np.zeros((n, 2))
    right[0, 0] = right[-1, 1] = 1.0
    shares, log_sums = solve_each_row(matrix, right, np.zeros((n, 2)))
    # The inverse of a tridiagonal Toeplitz matrix, in closed form.
    rate = mpmath.acosh(500)
    first = [mpmath.sinh((n - i) * rate) / mpmath.sinh((n + 1) * rate) for i in range(n)]
    totals = [a + b for a, b in zip(first, first[::-1], strict=True)]
    assert_allclose(log_sums, [float(mpmath.log(total)) for total in totals], atol=1e-5)
    assert_allclose(
        shares[:, 0], [float(a / total) for a, total in zip(first, totals, strict=True)], atol=1e-5
    )


@pytest.mark.parametrize("speed", [1e-9, 1e9], ids=["steps", "factor"])
def test_rows_of_tiny_degree_keep_their_digits(speed, monkeypatch):
    monkeypatch.setattr(structure, "FACTOR_SPEED", speed)
    rng = np.random.default_rng(0)
    sizes = np.r_[1, 1, 10.0 ** -rng.integers(0, 100, 38)]
    links = rng.random((40, 40)) ** 8 * np.minimum.outer(sizes, sizes)
    L = of(links + links.T)
    shares, _ = solve_each_row(L[2:, 2:], -L[2:, :2].toarray(), np.zeros((38, 2)))
    with mpmath.workdps(150):
        exact = mpmath.lu_solve(mpmath.matrix(L[2:, 2:].toarray()), mpmath.matrix(-L[2:, :1].toarray()))
    assert_allclose(shares[:, 0], list(map(float, exact)), atol=1e-7)


def test_soft_labels_reach_every_connected_sample():
    X = np.random.default_rng(0).random((900, 3))
    links = kneighbors_graph(X, 6)
    y = np.r_[0, 1, np.full(898, -1)]
    model = MultiGraphPropagation(affinity="precomputed", paradigm=up.RootLoss(1), label_weight=50).fit(
        [links], y
    )
    L = of(links + links.T).toarray()
    F = np.linalg.solve(L / np.linalg.norm(L) / 50 + np.eye(900), np.eye(900, 2))
    assert_allclose(model.label_distributions_, F / F.sum(axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("speed", [1e-9, 1e9], ids=["steps", "factor"])
@pytest.mark.parametrize("faint", [1e-9, 1e-14, 1e-40])
def test_a_group_that_hangs_by_faint_links_takes_their_classes(faint, speed, monkeypatch):
    monkeypatch.setattr(structure, "FACTOR_SPEED", speed)
    graph = np.zeros((12, 12))
    graph[3:, 3:] = np.random.default_rng(0).random((9, 9))
    graph[2, :2] = 1.0
    graph[3, :2] = faint, 3 * faint
    model = MultiGraphPropagation(affinity="precomputed", balanced=False).fit([graph], [0, 1] + [-1] * 10)
    assert_allclose(model.label_distributions_[3:], [[0.25, 0.75]] * 9, atol=0.01)
