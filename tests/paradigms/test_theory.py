"""The paper's statements about fixed losses, each against a solver that does not know them."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar

import strategies
import upcvx as up
from oracle import CASES, convex_lam, error, exact_weights
from upcvx.models.paper import PAPER
from upcvx.paradigms.power import named_paradigm
from upcvx.verification.closed_forms import orthant_solution

F = np.array([1.0, 2.0, 4.0])


def on_the_simplex(objective):
    found = minimize(
        objective,
        np.full(3, 1 / 3),
        method="SLSQP",
        bounds=[(1e-9, 1)] * 3,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        tol=1e-14,
    )
    return found.x, found.fun


@given(strategies.losses, st.lists(st.floats(-50, 50), min_size=2, max_size=5))
def test_lemma_1_the_mean_rises_with_its_order(losses, orders):
    means = [up.power_mean(losses, order) for order in (-np.inf, *sorted(orders), np.inf)]
    assert np.diff(means).min() >= -1e-13
    assert (means[0], means[-1]) == (min(losses), max(losses))


@pytest.mark.parametrize(("lam", "q"), [(1, -1), (0.3, -2.5), (-2, 0.4)])
def test_lemma_2_on_the_orthant(lam, q):
    terms = [
        minimize_scalar(lambda a, f=f: a * f + lam * a**q, bounds=(1e-9, 10), options={"xatol": 1e-12})
        for f in F
    ]
    solution = up.WeightProblem(F, up.Unified(lam, q), "orthant").solve()
    for weights, value in (orthant_solution(F, lam, q), (solution.weights, solution.value)):
        assert_allclose(weights, [term.x for term in terms], atol=1e-6)
        assert value == pytest.approx(sum(term.fun for term in terms))


@pytest.mark.parametrize("gamma", [1.5, 2, 5])
def test_lemmas_3_4_and_6_exponential_decay_is_a_power_mean(gamma):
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


@pytest.mark.parametrize("q", [1.2, 1.5, 2, 3, 7])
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


def test_ties_enter_together():
    low, high = up.sparsity_interval([1, 2, 2, 4], 2)
    assert low == high
    assert up.KSparse(2).weights([1, 2, 2, 4]).tolist() == [1, 0, 0, 0]
    assert_allclose(up.KSparse(2).weights([1, 1, 1, 4]), [1 / 3, 1 / 3, 1 / 3, 0])
    assert_allclose(up.KSparse(2).weights([1, 2, np.inf]), [2 / 3, 1 / 3, 0])


def test_caution_lemma_2_is_not_the_simplex_solution():
    normalised = (weights := orthant_solution(F, 1, -1)[0]) / weights.sum()
    assert error(normalised, exact_weights(F, 1, -1)) > 0.05
    with pytest.raises(up.InputError, match="ED or pRL"):
        up.WeightProblem(F, up.Unified(1, 2), "orthant")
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


@given(strategies.exponents, st.floats(1.05, 2.95), st.integers(-8, 8))
def test_effective_size(q, size, decades):
    losses = F * 10.0**decades
    weights = exact_weights(losses, up.lam_for_effective_size(losses, size, q), q)
    assert float(1 / sum(a * a for a in weights)) == pytest.approx(size, rel=1e-9)


def test_effective_size_out_of_reach():
    with pytest.raises(up.InputError, match=r"\[2, 3\)"):
        up.lam_for_effective_size([1, 1, 2], 1.5, 2)


@pytest.mark.parametrize("q", [2, 3, 0.5, -1])
def test_path_runs_from_one_item_to_all(q):
    path = up.weight_path(F, q)
    assert path.weights[0, 0] > 0.98
    assert abs(path.weights[-1] - 1 / 3).max() < 0.03
    assert error(path.weights[40], exact_weights(F, path.lams[40], q)) < 1e-14
    assert_allclose(path.breakpoints, {2: [0.5, 2.5], 3: [1 / 3, (3**0.5 + 2**0.5) ** 2 / 3]}.get(q, []))
    assert set(path.breakpoints) <= set(path.lams)
