import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import upcvx as up

BASE = up.WeightProblem({"a": 0.1, "b": 0.5, "c": 0.9, "d": 0.3}, up.Entropy())
EXPOSURES = pd.DataFrame([[10, 0, 0, 0], [0, 0, 1, 1], [0, 100, 0, 0]], ["oil", "food", "tech"], list("abcd"))


@pytest.mark.parametrize(
    ("problem", "rows", "shortfall", "words"),
    [
        (BASE.bounds(upper=0.2), {}, 0.2, "upper bounds sum to 0.8"),
        (BASE.bounds(lower=0.3), {}, 0.2, "lower bounds sum to 1.2"),
        (BASE.bounds(lower={"b": 0.5}, upper=0.4), {}, 0.1, "Item 'b' needs at least 0.5"),
        (BASE.group("a", at_least=0.6, at_most=0.5), {}, 0.1, "cross"),
        (
            BASE.linear(EXPOSURES, at_least=[12, 0, 0]),
            {"linear": ("oil",)},
            2,
            "linear['oil'] reaches only 10",
        ),
        (
            BASE.linear(EXPOSURES, at_least=[7, 0, 45]),
            {"linear": ("oil", "tech")},
            15,
            "['tech'] reaches only 30",
        ),
        (
            BASE.bounds(lower=0.2).group_by(list("xxyz"), at_most=0.3),
            {"group_by": ("x",)},
            0.1,
            "group_by['x'] (at most 0.3)",
        ),
        (
            BASE.subject_to(lambda a: EXPOSURES @ a >= {"tech": 0, "food": 0, "oil": 12}, name="it"),
            {"it": ("oil",)},
            2,
            "it['oil'] (at least 12)",
        ),
        (
            BASE.bounds(lower=0.1).group(["a", "b"], at_most=0),
            {},
            0.2,
            "cannot go below 0.2 while the others hold: an excess",
        ),
        (BASE.bounds(lower={"a": 0.5}).effective_size(3.5), {}, 0.5, "effective_size reaches only 3"),
        (BASE.bounds(upper=0.4).turnover([1, 0, 0, 0], at_most=1), {}, 0.2, "cannot go below 1.2"),
        (BASE.group(["a", "b"], exactly=1).divergence(0.5), {}, np.log(2) - 0.5, "below 0.693147"),
        (BASE.subject_to(lambda a: cp.norm2(a) <= 0.4, name="ball"), {}, 0.1, "ball has a shortfall of 0.1"),
    ],
)
def test_a_conflict_names_its_rows_and_its_shortfall(problem, rows, shortfall, words):
    with pytest.raises(up.InfeasibleError) as caught:
        problem.solve()
    assert caught.value.rows == rows
    assert caught.value.shortfall == pytest.approx(shortfall, rel=1e-5)
    assert words in str(caught.value)


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_the_rows_named_are_a_minimal_conflict_by_linear_programming(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(9, 4)) * 10.0 ** rng.integers(-3, 4, (9, 1))
    limits = matrix.mean(axis=1) - 0.3 * matrix.std(axis=1)

    def least(costs, rows):
        return linprog(costs, matrix[rows], limits[rows], np.ones((1, 4)), [1])

    assume(not least(np.zeros(4), list(range(9))).success)
    with pytest.raises(up.InfeasibleError) as caught:
        BASE.linear(matrix, at_most=limits).solve()
    rows = list(caught.value.rows["linear"])
    assert all(least(np.zeros(4), [other for other in rows if other != row]).success for row in rows)
    assert caught.value.shortfall == pytest.approx(least(matrix[rows[-1]], rows[:-1]).fun - limits[rows[-1]])


def test_a_large_conflict_has_a_bound_on_its_shortfall():
    count = 120_000
    problem = up.WeightProblem.over(count, up.Entropy())
    problem = problem.linear(5 * (np.arange(count) % 2), at_least=3).group_by(
        np.arange(count) % 4, at_most=0.26
    )
    with pytest.raises(up.InfeasibleError, match="at least") as caught:
        problem.solve()
    assert caught.value.rows == {"group_by": (1, 3)}
    assert 0.04 < caught.value.shortfall <= 0.08 + 1e-9


@pytest.mark.parametrize("count", [3, 7, 25])
def test_limits_that_miss_by_their_float32_rounding_are_feasible(count):
    shares = np.random.default_rng(count).random(count, dtype=np.float32)
    shares /= shares.sum()
    problem = up.WeightProblem(np.linspace(0, 1, count), up.Entropy())
    doubled = up.WeightProblem(np.linspace(0, 1, 2 * count), up.Entropy())
    for built in (problem.bounds(upper=shares), problem.bounds(lower=pd.Series(shares))):
        assert_allclose(built.solve().weights, shares, atol=2e-7)
    pairs = doubled.group_by(np.arange(2 * count) // 2, exactly=shares).solve_many([doubled.losses])
    assert_allclose(pairs.weights.reshape(-1, 2).sum(axis=1), shares, rtol=1e-6)
    with pytest.raises(up.InfeasibleError):
        problem.group_by(np.arange(count), exactly=shares * np.float32(0.9999)).solve()
    with pytest.raises(up.InfeasibleError):
        problem.bounds(upper=shares * np.float32(1 - 2e-6)).solve()
    with pytest.raises(up.InfeasibleError):
        problem.bounds(upper=shares / shares.sum(dtype=float) * (1 - 1e-8)).solve()


def test_float32_bounds_give_way_in_proportion():
    caps = np.float32([0.7, 0.29999, 1e-5])
    assert caps.sum(dtype=float) < 1
    assert_allclose(up.WeightProblem([0, 0, 1]).bounds(upper=caps).solve().weights, caps, rtol=1e-7)


def test_float32_rows_give_way():
    shares = np.float32([0.7, 0.1, 0.2])
    problem = up.WeightProblem(np.arange(6), up.Entropy()).linear(np.eye(3).repeat(2, axis=1), exactly=shares)
    assert_allclose([target.reached for target in problem.solve().targets], shares, rtol=3e-7)


def test_float32_limits_that_can_be_met_are_met_exactly():
    cap = np.float32(0.3)
    assert BASE.bounds(upper=cap).solve()["a"] == float(cap)


def test_the_orthant_for_any_penalty():
    losses = np.array([-3.0, -1, 1])
    for paradigm, expected in [
        (up.Unified(1, 2), [1.5, 0.5, 0]),
        (up.Entropy(1), np.exp(-losses - 1)),
        (up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a)), 1 / (1 + np.exp(losses))),
    ]:
        problem = up.WeightProblem(losses, paradigm, "orthant")
        assert_allclose(problem.solve().weights, expected, atol=1e-10)
        assert_allclose(problem.bounds(upper=0.6).solve().weights, np.minimum(expected, 0.6), atol=1e-10)
    assert up.WeightProblem(losses, domain="orthant").bounds(upper=2).solve().weights.tolist() == [2, 2, 0]


@pytest.mark.parametrize("paradigm", [None, up.LogBarrier(), up.Custom(lambda a: cp.huber(a, 0.5))], ids=repr)
def test_a_weight_that_grows_for_ever_is_named(paradigm):
    problem = up.WeightProblem({"a": 1, "b": -3}, paradigm, "orthant")
    with pytest.raises(up.UnboundedError, match="item 'b'"):
        problem.solve()
    with pytest.raises(up.UnboundedError, match="Row 1"):
        problem.solve_many([[1, 1], [1, -3]])


def test_a_total_beyond_the_penalty_is_infeasible():
    with pytest.raises(up.InfeasibleError, match="where the penalty is defined"):
        up.WeightProblem([1, 2], up.Custom(lambda a: -cp.entr(1 - a)), total=3).solve()
