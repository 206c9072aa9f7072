"""Items come and go. An absent one needs no data, and a holding that has left is sold."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import upcvx as up

RNG = np.random.default_rng(0)
NAMES = list("abcde")
LOSSES = pd.Series([0.1, 0.5, np.inf, 0.3, 0.7], NAMES)
PARADIGM = up.Unified(1, 2)
RETURNS = pd.DataFrame(RNG.normal(size=(30, 5)), columns=NAMES)
SHARES = pd.Series([0.05, 0.2, 0.0, 0.3, 0.45], NAMES)
SECTORS = pd.Series(list("xxyyy"), NAMES)

STEPS = {
    "quadratic": lambda p, of: p.quadratic(of(RETURNS).cov()),
    "energy": lambda p, of: p.quadratic(of(RETURNS).cov() - 5),
    "least_squares": lambda p, of: p.least_squares(of(RETURNS), 0.1),
    "linear": lambda p, of: p.linear(of(RETURNS[:2]), at_least=[0.1, 0.3]),
    "lower": lambda p, of: p.bounds(lower=of(SHARES / 2)),
    "upper": lambda p, of: p.bounds(upper=of(SHARES + 0.1)),
    "prior": lambda p, of: p.prior(of(SHARES)),
    "group": lambda p, of: p.group(of(SECTORS == "x"), at_most=0.3),
    "group_by": lambda p, of: p.group_by(of(SECTORS), at_most={"x": 0.3}),
    "turnover": lambda p, of: p.turnover(of(SHARES), cost=of(SHARES / 9), at_most=0.4),
    "divergence": lambda p, of: p.divergence(0.02, base=of(SHARES)),
}


def dropped(data):
    return data.drop("c", axis=data.ndim - 1)


def blanked(data):
    return dropped(data.convert_dtypes()).reindex(NAMES[::-1], axis=data.ndim - 1)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("without", [dropped, blanked])
def test_an_absent_item_needs_no_data(step, without):
    expected = STEPS[step](up.WeightProblem(dropped(LOSSES), PARADIGM), dropped).solve()
    found = STEPS[step](up.WeightProblem(LOSSES, PARADIGM), without).solve()
    assert_allclose(found.weights, np.insert(expected.weights, 2, 0), atol=1e-9)
    assert found.value == pytest.approx(expected.value, abs=1e-9)
    assert abs(expected.weights - PARADIGM.weights(dropped(LOSSES))).max() > 1e-3


@pytest.mark.parametrize("step", STEPS)
def test_an_item_without_data_cannot_come_back(step):
    problem = STEPS[step](up.WeightProblem(LOSSES, PARADIGM), blanked)
    with pytest.raises(up.InputError, match="no entry for item 'c'"):
        problem.with_losses(np.zeros(5))
    with pytest.raises(up.InputError, match="no entry for item 'c'"):
        problem.solve_many(np.zeros((2, 5)))
    with pytest.raises(up.InputError, match="'c'"):
        STEPS[step](up.WeightProblem.over(NAMES, PARADIGM), blanked)


def test_an_absent_item_does_not_make_a_covariance_indefinite():
    Q = np.array([[1, 0, 9], [0, 3, -9], [9, -9, 1.0]])
    assert_allclose(up.WeightProblem([0, 0, np.inf]).quadratic(Q).solve().weights, [0.75, 0.25, 0])


def test_large_sparse_data_may_have_gaps():
    variances = np.append(np.ones(299), np.nan)
    problem = up.WeightProblem(np.append(np.zeros(299), np.inf))
    for step in (problem.quadratic, lambda X: problem.least_squares(X, 0)):
        assert_allclose(step(sp.diags_array(variances)).solve().weights[:-1], 1 / 299)


def test_a_rolling_backtest_follows_listings():
    returns = RETURNS.mask(pd.DataFrame({"c": np.arange(30) < 8}).reindex(columns=NAMES, fill_value=False))
    losses = (0 * returns.rolling(20).mean()).fillna(np.inf)[19:]
    covariances = returns.rolling(20).cov().loc[19:]
    found = up.WeightProblem.over(NAMES).quadratic(covariances).solve_many(losses).to_frame()
    for day in (19, 29):
        known = returns.loc[day - 19 : day].dropna(axis=1)
        least = nnls(np.vstack([known - known.mean(), np.ones(known.shape[1])]), np.eye(21)[20])[0]
        assert_allclose(found.loc[day, known.columns], least / least.sum(), atol=1e-9)


HELD = {"a": 0.3, "b": 0.5, "gone": 0.2}


@pytest.mark.parametrize("losses", [{"a": 0, "b": 1}, {"a": 0, "b": 1, "gone": np.inf}])
def test_a_holding_that_has_left_is_sold(losses):
    # Selling it and buying a takes 0.4 of the 0.6, and the rest moves 0.1 from b to a.
    limited = up.WeightProblem(losses).turnover(HELD, at_most=0.6).solve()
    assert (limited["a"], limited.targets[0].reached) == pytest.approx((0.6, 0.6))
    assert up.WeightProblem(losses).turnover(HELD, cost=2).solve().value == pytest.approx(0.5 + 2 * 0.4)
    costs = {"gone": 5, "b": 2, "a": 1}
    assert up.WeightProblem(losses).turnover(HELD, cost=costs).solve().value == pytest.approx(0.5 + 0.2 + 1)
    with pytest.raises(up.InfeasibleError):
        up.WeightProblem(losses).turnover(HELD, at_most=0.3).solve()


def test_a_new_item_starts_from_zero_unless_it_may_be_a_misspelling():
    problem = up.WeightProblem({"a": 1, "b": 1, "new": 0})
    assert problem.turnover({"a": 0.5, "b": 0.5}, at_most=0.2).solve()["new"] == pytest.approx(0.1)
    earlier = up.WeightProblem.over(list(HELD)).bounds(lower=HELD).solve()
    assert problem.turnover(earlier, at_most=0.6).solve()["new"] == pytest.approx(0.3)
    with pytest.raises(up.InputError, match="give the new ones a 0"):
        problem.turnover(HELD, at_most=0.6)


@pytest.mark.parametrize("kind", [list, pd.Categorical])
def test_a_category_may_be_empty(kind):
    problem = up.WeightProblem.over(3, up.Entropy(1))
    assert_allclose(
        problem.group_by(kind(list("aab")), exactly={"z": 0, "a": 0.5, "b": 0.5}).solve().weights,
        [0.25, 0.25, 0.5],
    )
    with pytest.raises(up.InfeasibleError, match="'z'"):
        problem.group_by(kind(list("aab")), exactly={"z": 0.2, "a": 0.4, "b": 0.4}).solve()
    with pytest.raises(up.InputError, match="Unknown category 'z'"):
        problem.group_by(kind(list("aab")), exactly={"z": 0, "a": 0.5})
    declared = pd.Categorical(list("aab"), list("abz"))
    assert problem.group_by(declared, exactly={"z": 0, "a": 0.5}).solve()[2] == pytest.approx(0.5)


def test_a_cell_of_a_cross_table_may_be_empty():
    people = pd.DataFrame({"age": [1, 1, 2], "sex": list("fmf")})
    cells = pd.MultiIndex.from_product([["f", "m"], [1, 2]], names=["sex", "age"])
    problem = up.WeightProblem.over(3, up.Entropy(1)).group_by(
        people, exactly=pd.Series([0.2, 0.3, 0.5, 0], cells)
    )
    assert_allclose(problem.solve().weights, [0.2, 0.5, 0.3])


def test_a_row_without_data_fails_alone():
    solutions = up.WeightProblem.over(2, PARADIGM).prior([[1, 1], [1, np.nan]]).solve_many(on_error="nan")
    assert list(solutions.errors) == [1]
    assert_allclose(solutions.weights[0], 0.5)
