"""What `across_rows` stores, and what it means for a single problem."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import upcvx as up

LOSSES = {"a": 1, "b": 2, "c": 4}


def test_limits_are_aligned_and_repeated_ones_all_hold():
    problem = up.WeightProblem(LOSSES).across_rows(at_most=pd.Series({"c": 3, "a": 5}), at_least=1)
    problem = problem.across_rows(at_most=4).with_losses([3, 2, 1]).with_paradigm(up.Entropy(1))
    assert_array_equal(problem.across.lower, [1, 1, 1])
    assert_array_equal(problem.across.upper, [4, 4, 3])


def test_a_single_problem_is_one_row():
    problem = up.WeightProblem(LOSSES).across_rows(at_most=0.6, at_least={"c": 0.1})
    assert_allclose(problem.solve().weights, [0.6, 0.3, 0.1])
    assert not up.certify(problem, [1, 0, 0]).ok
    model, weights = problem.to_cvxpy()
    model.solve()
    assert_allclose(weights.value, [0.6, 0.3, 0.1], atol=1e-7)
    with pytest.raises(up.InfeasibleError, match="across_rows at_most"):
        problem.across_rows(at_most=0.2).solve()


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"exactly": 1, "at_most": 2},
        {"at_most": np.nan},
        {"at_least": np.inf},
        {"exactly": np.ones((2, 3))},
    ],
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(up.InputError, match="across_rows"):
        up.WeightProblem(LOSSES).across_rows(**limits)
