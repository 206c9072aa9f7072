"""Each statement of docs/theory.md, against a solver that does not know it."""

import doctest
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.sparse.csgraph import laplacian
from scipy.stats import gmean, pmean

import strategies
import upcvx as up
from oracle import CASES, convex_lam, error, exact_weights, objective, sources
from upcvx.models.paper import PAPER
from upcvx.paradigms.power import named_paradigm
from upcvx.verification.closed_forms import orthant_solution

F = np.array([1.0, 2.0, 4.0])
PAGE = Path(__file__).parents[2] / "docs" / "theory.md"
# The losses of six models. Each is the best for some order of the power mean.
MODELS = np.array([[1, 50, 50], [1.1, 1.8, 60], [1.3, 2, 12], [2, 2, 5.5], [2.9, 2.9, 2.9], [1.2, 1.7, 22]])


def on_the_simplex(function):
    found = minimize(
        function,
        np.full(3, 1 / 3),
        method="SLSQP",
        bounds=[(1e-9, 1)] * 3,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        tol=1e-14,
    )
    return found.x, found.fun


def on_the_orthant(losses, lam, q):
    """The weights and the value, by a search over the logarithm of each weight."""
    terms = [minimize_scalar(lambda t, f=f: np.exp(t) * f + lam * np.exp(q * t), (-3, -2)) for f in losses]
    return np.exp([term.x for term in terms]), sum(term.fun for term in terms)


def unified_value(losses, lam, q):
    return float(objective(exact_weights(losses, lam, q), losses, lam, q))


def lam_prime(losses, q):
    return -np.sign(q) * np.sum((losses / abs(q)) ** (1 / (q - 1))) ** (q - 1)


def ranking(value):
    """The models from best to worst."""
    return np.argsort([value(losses) for losses in MODELS]).tolist()


def decay_value(losses, gamma):
    return on_the_simplex(lambda b: b**gamma @ losses)[1]


@pytest.mark.parametrize("lam", [-2, 2])
@pytest.mark.parametrize("q", [-1.5, 0.4, 2.5])
def test_table_1_the_sign_of_the_curvature_decides(lam, q):
    chord = lam * (0.25**q + 0.75**q) - lam * 2 * 0.5**q
    assert up.classify(lam, q).convex == (chord > 0) == (lam * q * (q - 1) > 0)


@pytest.mark.parametrize("paradigm", [up.Unified(1, 2), up.ExponentialDecay(3), up.RootLoss(0.3)], ids=repr)
def test_the_coefficients_are_the_gradient_of_a_concave_value(paradigm):
    steps = 1e-6 * np.eye(3)
    slopes = (paradigm.value(F + steps) - paradigm.value(F - steps)) / 2e-6
    assert_allclose(paradigm.coefficients(F), slopes, atol=1e-8)
    assert (paradigm.value(MODELS) <= paradigm.value(F) + (MODELS - F) @ slopes).all()


@given(strategies.losses, st.lists(st.floats(-50, 50), min_size=2, max_size=5))
def test_lemma_1_the_mean_rises_with_its_order(losses, orders):
    means = [up.power_mean(losses, order) for order in (-np.inf, *sorted(orders), np.inf)]
    assert np.diff(means).min() >= -1e-13
    assert (means[0], means[-1]) == (min(losses), max(losses))


@pytest.mark.parametrize(("lam", "q"), [(1, -1), (0.3, -2.5), (-2, 0.4)])
def test_lemma_2_on_the_orthant(lam, q):
    expected, least = on_the_orthant(F, lam, q)
    solution = up.WeightProblem(F, up.Unified(lam, q), "orthant").solve()
    for weights, value in (orthant_solution(F, lam, q), (solution.weights, solution.value)):
        assert_allclose(weights, expected, atol=1e-6)
        assert value == pytest.approx(least)
    constant = abs(lam * q) ** (1 / (1 - q)) * (1 - 1 / q)
    assert constant * np.sum(F ** (q / (q - 1))) == pytest.approx(least)


@pytest.mark.parametrize("gamma", [1.5, 2, 5])
def test_lemma_6_the_weights_and_the_value_of_exponential_decay(gamma):
    weights, value = on_the_simplex(lambda b: b**gamma @ F)
    paradigm = up.ExponentialDecay(gamma)
    assert_allclose(paradigm.weights(F), weights, atol=1e-5)
    assert paradigm.value(F) == pytest.approx(value)
    assert up.power_mean(F, paradigm.explain().mean_order) == pytest.approx(3 ** (gamma - 1) * value)


@pytest.mark.parametrize("q", [-1.5, 0.3])
def test_lemma_5_lam_only_scales_the_orthant_problem(q):
    for losses in (F, F[::-1] ** 2):
        one, other = (
            up.WeightProblem(losses, up.Unified(convex_lam(size, q), q), "orthant").solve() for size in (1, 7)
        )
        assert_allclose(np.append(other.weights / one.weights, other.value / one.value), 7 ** (1 / (1 - q)))


@pytest.mark.parametrize(
    "paradigm",
    [up.ExponentialDecay(1.2), up.ExponentialDecay(4), up.RootLoss(0.2), up.RootLoss(0.9)],
    ids=repr,
)
def test_theorem_5_at_lam_prime_the_sum_costs_nothing(paradigm):
    unified = paradigm.as_unified(F)
    assert unified.lam == pytest.approx(lam_prime(F, unified.q))
    exact = exact_weights(F, unified.lam, unified.q)
    assert error(paradigm.coefficients(F, normalize=True), exact) < 1e-13
    assert error(orthant_solution(F, unified.lam, unified.q)[0], exact) < 1e-13
    assert up.WeightProblem(F, unified).solve().shadow_prices["sum"] == pytest.approx(0, abs=1e-12)


def test_the_papers_ten_lam_prime():
    rows = np.loadtxt(CASES / "msrc_losses.csv", delimiter=",", skiprows=1)
    lams = [named_paradigm(q).as_unified(row).lam for q, row in zip(PAPER["q"], rows, strict=True)]
    assert_allclose(lams, PAPER["lam_prime"], rtol=0, atol=1e-4)


def test_lam_prime_does_not_overflow_near_q_1():
    assert up.ExponentialDecay(1 + 1e-9).as_unified(1e8 * F).lam == pytest.approx(-1e8)


@pytest.mark.parametrize("q", [1.2, 1.5, 2, 3, 5])
def test_theorem_6_and_its_open_lower_end(q):
    losses = np.array([0.3, 1.0, 1.1, 2.5, 4.0])
    for k in range(2, 5):
        low, high = up.sparsity_interval(losses, k, q)
        for lam, count in (
            (low * (1 - 1e-9), k - 1),
            (low * (1 + 1e-9), k),
            (high * (1 - 1e-9), k),
            (high * (1 + 1e-9), k + 1),
        ):
            assert sum(a > 0 for a in exact_weights(losses, lam, q)) == count
        assert [np.count_nonzero(up.Unified(lam, q).weights(losses)) for lam in (low, high)] == [k - 1, k]
        sparse = up.KSparse(k, q)
        assert sparse.as_unified(losses).lam == pytest.approx(high)
        for weights in (sparse.weights(losses), up.WeightProblem(losses, sparse).solve().weights):
            assert np.count_nonzero(weights) == k
            assert_allclose(weights, up.Unified(high, q).weights(losses), atol=1e-13)


@pytest.mark.parametrize("q", [1.5, 2, 3])
def test_theorem_6_as_the_page_prints_it(q):
    examples = doctest.DocTestParser().get_examples(PAGE.read_text("utf-8").replace("```", ""))
    names = {"np": np}
    exec(next(example.source for example in examples if example.source.startswith("def L(")), names)
    losses = np.array([-0.3, 1.0, 1.1, 2.5])
    for k in (2, 3, 4):
        lams = names["L"](k, losses, q) * np.array([1 - 1e-9, 1 + 1e-9])
        assert [sum(a > 0 for a in exact_weights(losses, lam, q)) for lam in lams] == [k - 1, k]


def test_ties_enter_together():
    low, high = up.sparsity_interval([1, 2, 2, 4], 2)
    assert low == high
    assert up.KSparse(2).weights([1, 2, 2, 4]).tolist() == [1, 0, 0, 0]
    assert_allclose(up.KSparse(2).weights([1, 1, 1, 4]), [1 / 3, 1 / 3, 1 / 3, 0])
    assert_allclose(up.KSparse(2).weights([1, 2, np.inf]), [2 / 3, 1 / 3, 0])


def test_caution_lemma_2_is_not_the_simplex_solution():
    normalised = (weights := orthant_solution(F, 1, -1)[0]) / weights.sum()
    assert error(normalised, exact_weights(F, 1, -1)) > 0.05
    assert on_the_orthant(F, 1, 2)[0].max() < 1e-9
    with pytest.raises(up.UnboundedError, match="item 0"):
        up.WeightProblem([0, 1], up.Unified(1, -1), "orthant").solve()


def test_caution_lemma_6s_weights_are_not_those_of_unified():
    paradigm = up.ExponentialDecay(2)
    assert paradigm.as_unified([3, 4]).lam == pytest.approx(-24 / 5)
    assert_allclose(paradigm.as_unified([3, 4]).weights([3, 4]), [16 / 25, 9 / 25])
    assert_allclose(paradigm.weights([3, 4]), [4 / 7, 3 / 7])


def test_caution_lam_prime_holds_for_its_own_losses_only():
    paradigm = up.RootLoss(0.5)
    assert abs(paradigm.as_unified(F).weights(10 * F) - paradigm.weights(10 * F)).max() > 0.1


@pytest.mark.parametrize(
    ("q", "limit"),
    [
        (1 + 1e-9, up.Entropy(0.8)),
        (1 - 1e-9, up.Entropy(0.8)),
        (1e-9, up.LogBarrier(0.8)),
        (-1e-9, up.LogBarrier(0.8)),
    ],
)
def test_limits_at_fixed_curvature(q, limit):
    assert error(limit.weights(F), exact_weights(F, 0.8 / (q * (q - 1)), q)) < 1e-8


@pytest.mark.parametrize(
    "paradigm",
    [
        up.Unified(2, 1.7),
        up.Unified(-1, 0.3),
        up.Unified(1, -1),
        up.Unified(2, 0),
        up.Unified(2, 1),
        up.Entropy(2),
        up.LogBarrier(1),
    ],
    ids=repr,
)
def test_penalty_in_a_model_of_ones_own(paradigm):
    a = cp.Variable(3, nonneg=True)
    assert cp.Problem(cp.Minimize(F @ a + paradigm.penalty(a)), [cp.sum(a) == 1]).solve(
        "CLARABEL"
    ) == pytest.approx(paradigm.value(F))


@settings(max_examples=12)
@given(strategies.exponents, st.floats(1.05, 2.95), st.integers(-8, 8))
def test_effective_size(q, size, decades):
    losses = F * 10.0**decades
    weights = exact_weights(losses, up.lam_for_effective_size(losses, size, q), q)
    assert float(1 / sum(a * a for a in weights)) == pytest.approx(size, rel=1e-9)


def test_effective_size_out_of_reach():
    with pytest.raises(up.InputError, match=r"at least 2, .* below 3"):
        up.lam_for_effective_size([1, 1, 2], 1.5, 2)


@pytest.mark.parametrize("q", [2, 3, 0.5, -1])
def test_path_runs_from_one_item_to_all(q):
    path = up.weight_path(F, q)
    assert path.weights[0, 0] > 0.98
    assert abs(path.weights[-1] - 1 / 3).max() < 0.03
    assert error(path.weights[40], exact_weights(F, path.lams[40], q)) < 1e-14
    assert_allclose(path.breakpoints, {2: [0.5, 2.5], 3: [1 / 3, (3**0.5 + 2**0.5) ** 2 / 3]}.get(q, []))
    assert set(path.breakpoints) <= set(path.lams)


def test_the_order_of_the_mean_decides_which_model_is_best():
    """Otherwise the tests of x-equivalence below could not fail."""
    best = {ranking(lambda f, order=order: pmean(f, order))[0] for order in (-20, -5, -2, -0.5, 0.2, 0.9)}
    assert len(best) >= 4


@pytest.mark.parametrize("q", [0.2, 0.5, 0.8])
def test_lemma_3_the_ed_cell_on_the_orthant_minimises_a_power_mean(q):
    assert on_the_orthant(F, -1, q)[1] < 0
    assert ranking(lambda f: on_the_orthant(f, -1, q)[1]) == ranking(lambda f: pmean(f, q / (q - 1)))


@pytest.mark.parametrize("gamma", [1.25, 2, 5])
def test_lemma_4_exponential_decay_minimises_a_power_mean(gamma):
    expected = ranking(lambda f: pmean(f, 1 / (1 - gamma)))
    assert ranking(lambda f: decay_value(f, gamma)) == expected
    assert ranking(up.ExponentialDecay(gamma).value) == expected


@pytest.mark.parametrize("lam", [0.1, 5])
@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_theorems_2_and_3_every_positive_lam_gives_the_root_loss(p, lam):
    expected = ranking(lambda f: np.sum(f**p))
    assert ranking(lambda f: on_the_orthant(f, lam, p / (p - 1))[1]) == expected
    assert ranking(up.RootLoss(p).value) == expected


@pytest.mark.parametrize("lam", [-0.5, -5])
@pytest.mark.parametrize("gamma", [1.25, 2, 5])
def test_theorems_2_and_4_every_negative_lam_gives_exponential_decay(gamma, lam):
    assert ranking(lambda f: on_the_orthant(f, lam, 1 / gamma)[1]) == ranking(lambda f: decay_value(f, gamma))


@pytest.mark.parametrize("order", [-5, -2, -0.5, 0.2, 0.9])
def test_theorem_1_unified_at_lam_prime_has_the_same_best_model(order):
    q = order / (order - 1)
    best = ranking(lambda f: pmean(f, order))[0]
    lam = lam_prime(MODELS[best], q)
    assert np.sign(lam) == np.sign(order)
    assert ranking(named_paradigm(q).value)[0] == best
    assert ranking(up.Unified(lam, q).value)[0] == best


def test_theorem_1_may_keep_only_one_of_two_tied_models():
    tied = np.array([[1.0, 9.0], [4.0, 4.0]])
    assert_allclose(up.RootLoss(0.5).value(tied), [4, 4])
    lam = up.RootLoss(0.5).as_unified(tied[0]).lam
    assert_allclose([unified_value(losses, lam, -1) for losses in tied], [6, 6.25])


def test_theorem_1_another_lam_may_or_may_not_keep_the_best_model():
    best = ranking(lambda f: pmean(f, -1))[0]
    lam = lam_prime(MODELS[best], 0.5)
    assert ranking(lambda f: unified_value(f, 1.01 * lam, 0.5))[0] == best
    assert ranking(lambda f: unified_value(f, 100 * lam, 0.5))[0] != best


def test_corollary_1_a_large_gamma_gives_the_geometric_mean():
    gamma = 200
    assert_allclose(
        up.ExponentialDecay(gamma).value(MODELS) * 3.0 ** (gamma - 1), gmean(MODELS, 1), rtol=0.01
    )


def test_corollary_2_a_small_p_gives_the_geometric_mean():
    p = 1e-6
    assert_allclose((up.RootLoss(p).value(MODELS) / 3) ** (1 / p), gmean(MODELS, 1), rtol=1e-5)


def test_corollary_3_both_limits_are_the_sum_of_logarithms():
    assert ranking(up.LogLoss().value) == ranking(gmean) != ranking(np.sum)
    for near in (up.ExponentialDecay(1e7), up.RootLoss(1e-7)):
        assert_allclose(near.coefficients(F, normalize=True), (1 / F) / np.sum(1 / F), atol=1e-6)


def test_remark_5_the_objective_need_not_fall_when_lam_is_renewed():
    before = np.array([1.0, 2.0, 2.5])
    after = np.array([0.9, 1.9, 9.0])
    sparse = up.KSparse(2)
    assert sparse.weights(before) @ after < sparse.weights(before) @ before
    assert np.count_nonzero(sparse.weights([before, after]), axis=1).tolist() == [2, 2]
    assert sparse.value(after) > sparse.value(before)


def laplacians():
    """Three views of 12 samples in two groups, each noisier than the last."""
    rng = np.random.default_rng(0)
    groups = np.kron(np.eye(2), np.ones((6, 6)))
    graphs = [groups + noise * rng.random((12, 12)) for noise in (0.2, 0.4, 3.0)]
    return np.array([laplacian(graph + graph.T) for graph in graphs])


def traces(matrices, embedding):
    return np.einsum("ik,vij,jk->v", embedding, matrices, embedding)


@pytest.mark.parametrize(
    ("paradigm", "q", "decay"),
    [(up.ExponentialDecay(3), 1 / 3, 1.5), (up.RootLoss(0.5), -1, 0.5)],
    ids=["example_1", "example_3"],
)
def test_examples_1_and_3_spectral_embeddings_are_unified_at_lam_prime(paradigm, q, decay):
    views = laplacians()

    def embed(coefficients_of):
        losses = np.ones(3)
        for _ in range(40):
            embedding = np.linalg.eigh(np.tensordot(coefficients_of(losses), views, 1))[1][:, :2]
            losses = traces(views, embedding)
        return losses

    published = embed(lambda f: f**-decay)
    assert_allclose(embed(paradigm.coefficients), published)
    assert_allclose(embed(up.Unified(lam_prime(published, q), q).weights), published)


def test_example_2_graph_integration_drops_the_worst_graph():
    views = np.array([view / np.linalg.norm(view) for view in laplacians()])
    labels = np.zeros((12, 2))
    labels[[0, 6], [0, 1]] = 1
    weights = np.full(3, 1 / 3)
    for _ in range(40):
        scores = np.linalg.solve(np.tensordot(weights, views, 1) + 0.01 * np.eye(12), 0.01 * labels)
        weights = up.NormRegularization(1e-5, 2).weights(traces(views, scores))
    losses = traces(views, scores)
    assert_allclose(weights, on_the_simplex(lambda a: 1e5 * (a @ losses + 1e-5 * a @ a))[0], atol=1e-6)
    assert weights[losses.argmax()] == 0


def test_example_4_calibrated_regression_needs_its_regulariser_rescaled():
    tasks = sources(noise=(0.3, 1, 3))
    W = cp.Variable((3, 3))
    norms = cp.hstack([cp.norm2(X @ W[:, i] - y) for i, (X, y) in enumerate(tasks)])
    regulariser = cp.sum(cp.norm(W, 2, axis=1)) + cp.sum_squares(W) / 2
    cp.Problem(cp.Minimize(cp.sum(norms) + regulariser)).solve("CLARABEL")
    calibrated, r = W.value, norms.value
    lam = np.sum(1 / r) ** -2
    assert up.RootLoss(0.5).as_unified(r**2).lam == pytest.approx(lam)
    assert 2 * np.sqrt(lam) == pytest.approx(1 / up.RootLoss(0.5).coefficients(r**2).sum())

    def refitted(factor):
        weights = up.Unified(lam, -1).weights(r**2)
        cp.Problem(cp.Minimize(weights @ cp.square(norms) + factor * regulariser)).solve("CLARABEL")
        return W.value

    assert_allclose(refitted(2 * np.sqrt(lam)), calibrated, atol=2e-4)
    assert abs(refitted(1.0) - calibrated).max() > 0.01


def test_regfcm_is_unbounded_unless_each_point_has_its_own_lam():
    assert on_the_orthant([1e-6, 4], -1, 0.5)[1] < -1e5
    memberships = (1 / F) / np.sum(1 / F)
    assert_allclose(on_the_orthant(F, -2 * decay_value(F, 2), 0.5)[0], memberships**2, atol=1e-6)
