"""The analytic route on any penalty, domain and kind of rows."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import strategies
import upcvx as up
from oracle import convex_lam, error, exact_under_rows, exact_weights
from upcvx.base.jobs import Watch
from upcvx.solvers.rows import uncoupled

seeds = st.integers(0, 10**6)


@pytest.fixture(autouse=True)
def _ieee_rules():
    with np.errstate(all="ignore"):
        yield


def analytic(problem):
    return problem.solve("analytic", fallback=False)


def feasible_rows(problem, rng):
    """Dense rows, or dependent dummies, that some positive weights meet."""
    n = len(problem.losses)
    inside = rng.dirichlet(np.ones(n))
    count = rng.integers(1, 7)
    matrix = (
        rng.normal(size=(count, n)) if rng.random() < 0.5 else np.eye(count)[:, rng.integers(count, size=n)]
    )
    side = str(rng.choice(["exactly", "at_most", "at_least"]))
    return problem.bounds(upper=1.2 * inside.max()).linear(matrix, **{side: matrix @ inside})


@pytest.mark.parametrize("paradigm", [*strategies.PARADIGMS, up.RootLoss(0.9), up.Unified(0.1, 6)], ids=repr)
def test_feasible_rows_never_stall(paradigm):
    rng = np.random.default_rng(0)
    for n in (4, 7, 12, 40):
        losses = rng.permutation(n) + rng.random()
        assert analytic(feasible_rows(up.WeightProblem(losses, paradigm), rng)).certificate.error < 1e-9


@pytest.mark.parametrize("q", [-9, -4, 6, 10])
@pytest.mark.parametrize("seed", range(3))
def test_steep_penalties_under_rows_match_mpmath(q, seed):
    rng = np.random.default_rng(seed)
    losses, matrix = rng.integers(2, size=8) * 1.0, rng.normal(size=(4, 8))
    limits = matrix @ rng.dirichlet(np.full(8, 0.5))
    weights = analytic(up.WeightProblem(losses, up.Unified(0.01, q)).linear(matrix, exactly=limits)).weights
    rows = np.vstack([matrix, np.ones(8)]), np.append(limits, 1), np.full(5, True)
    assert error(weights, exact_under_rows(losses, 0.01, q, *rows, weights)) < 1e-9


def test_a_group_that_squeezes_the_others_under_a_steep_penalty():
    # The multiplier is 1e28. Within the group the weights are those of a smaller problem with its own total.
    problem = up.WeightProblem([0.0, 3e4, 1.0], up.Unified(1, -9)).group([0, 1], at_least=0.998)
    within = np.array(exact_weights([0.0, 3e4], 0.998**-10, -9), dtype=float)
    assert_allclose(analytic(problem).weights, [*(0.998 * within), 0.002], rtol=1e-10)


@given(strategies.losses, st.sampled_from([-2.0, 0.5, 1.3, 1.5, 2.0, 4.0]), st.sampled_from([1e-3, 3.0, 1e4]))
def test_any_total_is_the_simplex_in_other_units(losses, q, total):
    lam = convex_lam(total ** (1 - q), q)
    solution = analytic(up.WeightProblem(losses, up.Unified(lam, q), total=total).bounds(upper=0.6 * total))
    exact = exact_weights(losses, convex_lam(1.0, q), q, upper=0.6)
    assert error(solution.weights / total, exact) < 1e-11
    assert solution.certificate.error_bound < 1e-11 * total


@pytest.mark.parametrize(
    ("paradigm", "expected"),
    [
        (up.Unified(1, 2), [1, 0.5, 0, 0]),
        (up.Unified(1 / 3, 3), [1, 1, 0, 0]),
        (up.Unified(0.8, 1.25), [1, 1, 0, 0]),
        (up.Entropy(1), [1, 1, np.exp(-1), np.exp(-5)]),
        (up.LogBarrier(1), [1, 1, 1, 0.25]),
        (up.Unified(1, -1), [1, 1, 1, 0.5]),
    ],
    ids=repr,
)
def test_a_box_has_a_closed_form(paradigm, expected):
    solution = analytic(up.WeightProblem([-4, -1, 0, 4], paradigm, "orthant").bounds(upper=1))
    assert_allclose(solution.weights, expected, rtol=1e-14)
    assert solution.certificate.error_bound < 1e-12


def test_a_box_whose_weights_all_vanish():
    self_paced = up.Custom(lambda a: a**2 / 2 - a)
    assert analytic(up.WeightProblem(np.ones(6), self_paced, "orthant").bounds(upper=1)).weights.max() < 1e-15


def test_a_row_holds_weights_that_would_grow_for_ever():
    problem = up.WeightProblem([-1, -1], up.LogBarrier(1), "orthant").linear([1, 1], at_most=3e6)
    assert_allclose(analytic(problem).weights, [1.5e6, 1.5e6], rtol=1e-9)


@pytest.mark.parametrize("paradigm", [None, up.Entropy(0.5)], ids=repr)
def test_a_hugely_negative_loss_at_its_cap_costs_the_others_no_digits(paradigm):
    def weights(outlier):
        problem = up.WeightProblem([outlier, 0.1, 0.4, 0.2, 0.3], paradigm).bounds(upper=0.3)
        return analytic(problem.linear([0, 1, -1, 0.7, 0], at_most=0.1)).weights

    assert_allclose(weights(-1e12), weights(-50), atol=1e-13)


@pytest.mark.parametrize("target", [1e-5, 1e-7, 1e-9])
def test_a_tiny_target_for_an_item_far_outside_the_support(target):
    problem = up.WeightProblem([0, 0.1, 50], up.Unified(0.1, 1.5)).linear(
        np.eye(3)[1:], exactly=[0.4, target]
    )
    assert_allclose(analytic(problem).weights, [0.6 - target, 0.4, target], atol=1e-13, rtol=0)


def test_a_custom_penalty_under_rows_matches_the_power_family():
    rng = np.random.default_rng(0)
    losses, matrix = rng.random(9), rng.normal(size=(3, 9))
    custom, power = (
        analytic(up.WeightProblem(losses, paradigm).linear(matrix, exactly=matrix.mean(axis=1)))
        for paradigm in (up.Custom(lambda a: -cp.entr(a)), up.Entropy(1))
    )
    assert abs(custom.weights - power.weights).max() <= 2 * custom.certificate.error_bound < 1e-11


def test_rows_that_vary_by_problem():
    rng = np.random.default_rng(0)
    losses, matrices = rng.random((5, 6)), rng.normal(size=(5, 2, 6))
    problem = up.WeightProblem.over(6, up.Unified(1, 1.5))
    batch = problem.linear(matrices, at_most=matrices.mean(axis=2)).solve_many(losses, solver="analytic")
    for row, matrix, weights in zip(losses, matrices, batch.weights, strict=True):
        rows = (
            np.vstack([matrix, np.ones(6)]),
            np.append(matrix.mean(axis=1), 1),
            np.array([False, False, True]),
        )
        assert error(weights, exact_under_rows(row, 1, 1.5, *rows, weights)) < 1e-13


@pytest.mark.parametrize("paradigm", [up.Unified(1, 2), up.Entropy(0.5), up.Unified(5, 3)], ids=repr)
def test_weight_change_matches_finite_differences_under_dependent_rows(paradigm):
    rng = np.random.default_rng(1)
    losses, direction = rng.normal(size=(2, 8))
    problem = (
        up.WeightProblem(losses, paradigm)
        .bounds(upper=0.23)
        .group_by(np.arange(8) % 2, exactly=0.5)
        .linear(rng.normal(size=(2, 8)), at_most=[0.0, 9.0])
    )
    form = problem.to_form()
    answer = uncoupled.solve(form, 1e-8)
    change = uncoupled.weight_change(form, answer.weights, answer.multipliers, direction[:, None])[:, 0]
    above, below = (
        analytic(problem.with_losses(losses + step * direction)).weights for step in (1e-6, -1e-6)
    )
    assert abs(change).max() > 1e-2
    assert_allclose(change, (above - below) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("lam", [1, 1e-3])
def test_more_rows_than_items_match_mpmath(lam):
    rng = np.random.default_rng(0)
    losses, matrix = rng.random(12), rng.random((400, 12))
    limits = matrix.mean(axis=1) + 0.01
    weights = analytic(up.WeightProblem(losses, up.Unified(lam, 2)).linear(matrix, at_most=limits)).weights
    rows = np.vstack([matrix, np.ones(12)]), np.append(limits, 1), np.arange(401) == 400
    assert error(weights, exact_under_rows(losses, lam, 2, *rows, weights)) < 1e-11


def test_judging_an_interior_point_answer_builds_no_system_of_all_rows():
    rng = np.random.default_rng(0)
    matrix = rng.random((3000, 8))
    form = (
        up.WeightProblem(rng.random(8), up.Unified())
        .linear(matrix, at_most=matrix.mean(axis=1) + 0.01)
        .to_form()
    )
    answer = uncoupled.solve(form.take(np.array([0, 0])), 1e-8)
    verdict = uncoupled.judge(form, answer.weights[:, :1], answer.multipliers[:, :1] + 1e-20, 1e-8)
    assert np.count_nonzero(verdict.multipliers) < 8
    assert verdict.certificate.error_bound < 1e-11


def test_equalities_that_outnumber_the_items():
    rng = np.random.default_rng(0)
    matrix, only_point = rng.normal(size=(300, 5)), rng.dirichlet(np.ones(5))
    problem = up.WeightProblem(rng.random(5), up.Entropy())
    assert_allclose(
        problem.linear(matrix, exactly=matrix @ only_point).solve().weights, only_point, rtol=1e-12
    )
    spoilt = problem.linear(matrix, exactly=matrix @ only_point + 1e-6 * (np.arange(300) == 77)).to_form()
    assert not uncoupled.solve(spoilt, 1e-8).certificate
    assert uncoupled.conflict(spoilt).multipliers[77] != 0


@given(seeds, st.sampled_from([6, 3000]))
def test_a_conflict_is_found_exactly_when_highs_finds_one(seed, items):
    rng = np.random.default_rng(seed)
    matrix = np.eye(8)[:, rng.integers(8, size=items)] - 0.3 * np.eye(8)[:, rng.integers(8, size=items)]
    limits = rng.normal(0.08, 0.08, size=8)
    form = up.WeightProblem.over(items, up.Entropy()).linear(matrix, at_most=limits).to_form()
    patterns = np.unique(matrix, axis=1)
    ones = np.ones((1, patterns.shape[1]))
    conflict = uncoupled.conflict(form)
    assert (conflict is None) == linprog(0 * ones[0], patterns, limits, ones, [1]).success
    if conflict is not None:
        mix = conflict.multipliers
        least = (mix @ form.rows.as_array()).min() - mix @ form.rows.limits[:, 0]
        assert mix.min() >= 0
        assert 0 < conflict.shortfall == pytest.approx(least)


def test_a_conflict_names_only_the_rows_to_blame():
    problem = up.WeightProblem.over(4, up.Entropy()).linear(np.eye(4)[:3], at_least=[0.7, 0.0, 0.5])
    conflict = uncoupled.conflict(problem.to_form())
    assert np.flatnonzero(conflict.multipliers).tolist() == [0, 2]


def test_sparse_rows_give_the_dense_answer_for_a_batch():
    rng = np.random.default_rng(0)
    dummies = np.eye(60)[:, rng.integers(60, size=2000)]
    form = up.WeightProblem(rng.random(2000), up.Entropy()).linear(dummies, at_most=0.018).to_form()
    form = form.take(np.array([0, 0]))
    dense, sparse = (
        uncoupled.solve(replace(form, rows=replace(form.rows, matrix=store(form.rows.as_array()))), 1e-8)
        for store in (np.array, sp.csr_array)
    )
    assert sparse.multipliers.any()
    assert abs(dense.weights - sparse.weights).max() <= 2 * sparse.certificate.error_bound.max() < 1e-13


def test_the_time_limit_stops_the_ascent():
    form = up.WeightProblem([1, 2, 4], up.Unified()).group([0], at_most=0.5).to_form()
    with pytest.raises(up.SolveError, match="time_limit"):
        uncoupled.solve(form, 1e-8, watch=Watch(time_limit=0))


@pytest.mark.parametrize("total", [1e-6, 1e12])
@pytest.mark.parametrize("q", [-1, 0.5, 2, 3])
def test_a_total_and_a_skewed_prior_under_a_group(total, q):
    prior = np.array([1e-9, 1e-4, 0.3, 0.7])
    problem = up.WeightProblem.over(4, up.Unified(convex_lam(total ** (1 - q), q), q), total=total)
    weights = analytic(problem.prior(prior).group([0, 1], at_least=0.5 * total)).weights
    expected = np.append(prior[:2] / prior[:2].sum(), prior[2:]) / 2  # equal losses follow the prior
    assert_allclose(weights / total, expected, rtol=1e-9, atol=1e-13)
