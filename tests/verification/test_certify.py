"""Attempts to pass wrong weights off as right, and right ones that must pass."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit, softmax

import upcvx as up
from coupled_cases import problem_of
from oracle import cases

UNITS = [1e-12, 1.0, 1e12]


def shifted(weights, source, target, amount):
    moved = np.array(weights, dtype=float)
    moved[source] -= amount
    moved[target] += amount
    return moved


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("outlier", [1e4, 1e10, 1e18])
@pytest.mark.parametrize("tie", [0.5, 0.1], ids=["unique", "tied"])
def test_a_huge_loss_hides_nothing(unit, outlier, tie):
    problem = up.WeightProblem(unit * np.array([0.1, tie, 0.9, 0.3, 0.2, outlier])).bounds(lower=0.02)
    best = [0.9, 0.02, 0.02, 0.02, 0.02, 0.02]
    assert up.certify(problem, best).ok
    assert up.certify(problem, shifted(best, 0, 1, 0.4)).ok == (tie == 0.1)
    for target in (2, 4, 5):
        for amount in (0.88, 1e-6):
            assert not up.certify(problem, shifted(best, 0, target, amount)).ok


def test_huge_losses_that_a_row_forces_in_hide_nothing():
    problem = up.WeightProblem([0.1, 0.5, 0.9, 1e10, 1e10]).group([3, 4], at_least=0.2)
    assert up.certify(problem, [0.8, 0, 0, 0.15, 0.05]).ok
    assert not up.certify(problem, [0.7, 0.1, 0, 0.15, 0.05]).ok
    assert not up.certify(problem, [0.7, 0, 0, 0.15, 0.15]).ok


@given(st.integers(0, 10_000), st.integers(-10, 10))
def test_any_optimal_vertex_passes_and_no_other_does(seed, decades):
    rng = np.random.default_rng(seed)
    losses = rng.integers(0, 3, 6).astype(float)
    rows = rng.integers(0, 3, (2, 6)).astype(float)
    limits = rows.mean(axis=1) + 0.1
    problem = up.WeightProblem(losses * 10.0**decades).bounds(upper=0.5).linear(rows, at_most=limits)

    def vertex(costs):
        return linprog(costs, rows, limits, np.ones((1, 6)), [1], bounds=(0, 0.5)).x

    best = vertex(losses + 1e-4 * rng.random(6))
    other = vertex(rng.random(6))
    assert up.certify(problem, best).ok
    assert up.certify(problem, 0.999 * best + 0.001 * other).ok == (losses @ (other - best) < 1e-9)


@pytest.mark.parametrize("count", [1_000, 100_000])
def test_small_weights_are_judged_relative_to_their_size(count):
    losses = np.random.default_rng(0).random(count)
    problem = up.WeightProblem(losses, up.Entropy(1))
    best = softmax(-losses)
    assert up.certify(problem, best).ok
    verdict = up.certify(problem, shifted(best, 0, 1, 5e-6 / count))
    assert verdict.error < 1e-8
    assert not verdict.ok


def test_one_huge_weight_on_the_orthant_hides_nothing():
    problem = up.WeightProblem([1e-10, 1, 2], up.Unified(-1, 0.5), "orthant")
    assert up.certify(problem, [0.25e20, 0.25, 0.0625]).ok
    assert not up.certify(problem, [0.25e20, 0.0625, 0.25]).ok


@pytest.mark.parametrize("named", [False, True], ids=["typed", "named"])
def test_weights_are_judged_under_coupled_parts(named):
    for case in cases("coupled")[::23]:
        problem = problem_of(case, named=named)
        exact = np.array(case["weights"])
        assert up.certify(problem, exact).ok
        second, first = np.argsort(exact)[-2:]
        verdict = up.certify(problem, shifted(exact, first, second, 1e-6))
        assert not verdict.ok
        assert verdict.error_bound >= 0.99e-6


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("residual", [0.0, 0.3])
@pytest.mark.parametrize("typed", [False, True], ids=["named", "typed"])
def test_a_flat_optimum_is_judged_by_its_objective_in_any_units(unit, residual, typed):
    X = np.array([[1.0, 1, 0, 2], [0, 0, 1, 3], [0, 0, 0, 0]])
    y = np.array([0.6, 0.4, residual])
    problem = up.WeightProblem.over(4)
    if typed:
        problem = problem.penalize(lambda a: unit * cp.sum_squares(X @ a - y))
    else:
        problem = problem.least_squares(X, y, strength=unit)
    for share in (0.0, 0.1, 0.6):
        assert up.certify(problem, [share, 0.6 - share, 0.4, 0]).ok
    wrong = up.certify(problem, [0.1, 0.499, 0.401, 0])
    assert not wrong.ok
    assert wrong.gap == pytest.approx(2e-6 * unit, rel=1e-2)
    assert not up.certify(problem, [-0.1, 0.7, 0.4, 0]).ok


def test_a_huge_typed_loss_hides_nothing():
    losses = np.array([0.1, 0.1, 0.9, 1e9])
    problem = up.WeightProblem.over(4).bounds(lower=0.02).penalize(lambda a: losses @ a + cp.pos(a[2] - 0.5))
    assert up.certify(problem, [0.3, 0.66, 0.02, 0.02]).ok
    assert not up.certify(problem, [0.3, 0.65, 0.03, 0.02]).ok


def test_a_huge_loss_hides_nothing_beside_a_flat_penalty():
    X = np.array([[1.0, 1, 0, 0]])
    problem = up.WeightProblem([0, 0, 0, 1e10]).bounds(lower=0.01).least_squares(X, [0.5])
    assert up.certify(problem, [0.1, 0.4, 0.49, 0.01]).ok
    assert not up.certify(problem, [0.1, 0.5, 0.39, 0.01]).ok


@pytest.mark.parametrize("unit", UNITS)
def test_a_broken_limit_fails_in_any_units(unit):
    problem = up.WeightProblem([1, 1, 2]).subject_to(lambda a: unit * cp.norm2(a) <= unit * 0.8)
    assert up.certify(problem, [0.6, 0.4, 0]).ok
    assert not up.certify(problem, [0.9, 0.1, 0]).ok


def test_custom_penalties_totals_and_boxes():
    binary = up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a))
    losses = np.array([-1.0, 0.0, 1.0])
    for problem in (up.WeightProblem(losses, binary, "orthant"), up.WeightProblem(losses, binary, total=1.5)):
        assert up.certify(problem, expit(-losses)).ok
        assert not up.certify(problem, shifted(expit(-losses), 0, 1, 1e-6)).ok
    hard = up.WeightProblem([0.2, 0.5, 0.9], up.Custom(lambda a: -0.5 * a), "orthant").bounds(upper=1)
    assert [up.certify(hard, a).ok for a in ([1, 0.3, 0], [1, 1, 0], [1, 0, 1e-6], [0, 0, 0])] == [1, 1, 0, 0]


def test_zero_losses_may_share_their_weight_in_any_way():
    problem = up.WeightProblem([0, 0, 1], up.ExponentialDecay(2))
    assert [up.certify(problem, a).ok for a in ([0.9, 0.1, 0], [0.9, 0, 0.1], [0.9, 0.2, 0])] == [1, 0, 0]
    assert not up.certify(up.WeightProblem([0, 0, 1], up.RootLoss(1)), [0.5, 0.5, 0]).ok


def test_labelled_weights_are_aligned_or_refused():
    problem = up.WeightProblem({"a": 1, "b": 2, "c": 4}, up.Unified())
    assert up.certify(problem, pd.Series({"c": 0, "a": 0.75, "b": 0.25})).ok
    assert not up.certify(problem, pd.Series({"c": 0.75, "a": 0.25, "b": 0})).ok
    for bad in ({"a": 0.75, "b": 0.25}, 1 / 3, np.array(1 / 3), [[0.75, 0.25, 0]]):
        with pytest.raises(up.InputError):
            up.certify(problem, bad)


@pytest.mark.parametrize("weight", [0.0, 2.0**-40])
def test_losses_at_the_threshold_of_a_box(weight):
    pace = up.Custom(lambda a: a**2 / 2 - a)
    problem = up.WeightProblem(np.full(3, 1 - weight), pace, "orthant").bounds(upper=1)
    assert up.certify(problem, np.full(3, weight)).ok
    assert not up.certify(problem, np.full(3, 1e-6)).ok


def test_a_solution_is_judged_by_its_labelled_weights():
    problem = up.WeightProblem({"a": 1, "b": 2, "c": 4}, up.Unified())
    reordered = up.WeightProblem({"c": 4, "a": 1, "b": 2}, up.Unified())
    assert up.certify(problem, reordered.solve()).ok
    assert not up.certify(problem.bounds(upper=0.5), reordered.solve()).ok
    assert up.certify(problem, up.WeightProblem([1, 2, 4], up.Unified()).solve()).ok


@pytest.mark.parametrize("strength", [1e3, 1e9])
@pytest.mark.parametrize(
    "soft", [cp.pos, cp.abs, lambda x: cp.square(cp.pos(x))], ids=["pos", "abs", "square"]
)
@pytest.mark.parametrize("typed", [False, True], ids=["losses", "typed losses"])
def test_a_huge_penalty_hides_nothing(strength, soft, typed):
    losses = np.array([0.1, 0.1, 0.3, 0.4])
    problem = up.WeightProblem.over(4).penalize(lambda a: losses @ a) if typed else up.WeightProblem(losses)
    problem = problem.penalize(lambda a: strength * soft(a[0] + a[1] - 0.75))
    # At the square's optimum, its slope of 2 * strength * beyond meets the difference of 0.2 in the losses.
    beyond = 0.0 if soft in (cp.pos, cp.abs) else 0.1 / strength
    assert up.certify(problem, [0.5, 0.25 + beyond, 0.25 - beyond, 0]).ok
    for wrong in ([0, 0, 0, 1], [0.5, 0.25, 0, 0.25], [0.5, 0.25, 0.249, 0.001]):
        assert not up.certify(problem, wrong).ok


@pytest.mark.parametrize("misfit", [cp.sum_squares, cp.norm1, cp.norm])
def test_any_exact_fit_passes(misfit):
    X = np.array([[0.3, 0.3, 0.1, 2], [0.7, 0.7, 1.3, 3]])
    problem = up.WeightProblem.over(4).penalize(lambda a: misfit(X @ a - X @ [0.3, 0.3, 0.4, 0]))
    for share in np.linspace(0, 0.6, 7):
        assert up.certify(problem, [share, 0.6 - share, 0.4, 0]).ok
    assert not up.certify(problem, [0.1, 0.5 - 1e-6, 0.4 + 1e-6, 0]).ok
