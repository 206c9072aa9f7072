import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from oracle import error, exact_weights
from strategies import PARADIGMS

ROWS = np.random.default_rng(0).uniform(0.2, 3, (300, 5))


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
def test_a_batch_agrees_with_the_conic_route(paradigm):
    def model(losses):
        return (
            up.WeightProblem(losses, paradigm)
            .bounds(upper=0.6)
            .group([0, 1], at_least=0.4)
            .linear([1, -1, 2, 0, 1], at_most=0.7)
        )

    rows = ROWS.copy()
    rows[1, 3], rows[2, 4] = np.inf, 0.0
    many = model(rows[0]).solve_many(rows)
    assert many.certificate.ok.all()
    for index in range(6):
        single = model(rows[index]).solve()
        assert_allclose(many.weights[index], single.weights, atol=1e-10)
        assert many.value[index] == pytest.approx(single.value)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_priors_and_limits_vary_by_row(n_jobs):
    rows = np.tile(ROWS, (50, 1))
    rng = np.random.default_rng(1)
    priors, caps, floors = (
        rng.random(rows.shape),
        rng.uniform(0.25, 0.5, rows.shape),
        rng.uniform(0, 0.2, len(rows)),
    )
    problem = (
        up.WeightProblem(rows[0], up.Unified(1, 1.5))
        .prior(priors)
        .bounds(upper=caps)
        .group([0], at_least=floors)
    )
    weights = problem.solve_many(rows, n_jobs=n_jobs).weights
    for i in (0, 7, len(rows) - 1):
        assert (
            error(weights[i], exact_weights(rows[i], 1, 1.5, priors[i], [floors[i], 0, 0, 0, 0], caps[i]))
            < 1e-12
        )


def test_bad_rows():
    problem = up.WeightProblem([1, 2, 4], up.Unified()).group([0, 1], at_least=[0.5, 0.5, 1.5])
    rows = [[1, 2, 4], [1, np.nan, 4], [1, 2, 4]]
    with pytest.raises(up.InputError, match=r"Row 1: .*NaN"):
        problem.solve_many(rows)
    many = problem.solve_many(rows, on_error="nan")
    assert_allclose(many.weights, [[0.75, 0.25, 0], [np.nan] * 3, [np.nan] * 3])
    assert many.certificate.ok.tolist() == [True, False, False]
    assert "infeasible" in many.errors[2]
    with pytest.raises(up.InputError, match="3 rows, but the losses have 2"):
        problem.solve_many(rows[:2])


def test_general_parts_and_columns_by_name():
    problem = up.WeightProblem({"a": 0, "b": 0, "c": 0}, up.Unified()).subject_to(lambda a: cp.max(a) <= 0.6)
    many = problem.solve_many(pd.DataFrame({"c": [4, 1], "b": [2, 2], "a": [1, 4]}))
    assert_allclose(many["a"], [0.6, 0], atol=1e-8)
    assert (many.solver, many.certificate.level) == (("analytic", "analytic"), "kkt")


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_matrices_vary_by_row(n_jobs):
    rng = np.random.default_rng(2)
    tables = rng.random((4, 2, 5)) * np.logspace(-9, 9, 4)[:, None, None]
    tables[3, 0] = [0, 0, 1, 1, 0]
    limits = tables.mean(axis=2)
    limits[3, 0] = 0
    windows = [rng.random((length, 5)) for length in (3, 4, 5, 6)]

    def model(pick):
        rows = up.WeightProblem(ROWS[0], up.Entropy()).linear(pick(tables), at_most=pick(limits))
        rows = rows.group([0, 1], at_least=0.3)
        fit = rows.least_squares(pick(windows), pick([window[:, 0] for window in windows]))
        return rows, fit.penalize(lambda a: cp.sum_squares(a))

    batches = [problem.solve_many(n_jobs=n_jobs) for problem in model(lambda values: values)]
    for row in range(4):
        for batch, single in zip(batches, model(lambda values, row=row: values[row]), strict=True):
            assert_allclose(batch.weights[row], single.solve().weights, atol=1e-10)


def test_a_rolling_covariance_gives_a_frame_of_weights():
    returns = pd.DataFrame(ROWS[:12, :3], pd.date_range("2020", periods=12), list("xyz"))
    covariances = returns.rolling(9).cov().dropna()
    solutions = up.WeightProblem.over(list("zyx")).quadratic(covariances).solve_many()
    inverse = np.linalg.solve(returns[-9:].cov(), np.ones(3))
    assert_allclose(solutions.to_frame().loc["2020-01-12", list("xyz")], inverse / inverse.sum())
    assert solutions.to_series().to_dict() == solutions.to_frame().stack().to_dict()
    assert solutions.effective_size[-1] == pytest.approx(inverse.sum() ** 2 / (inverse @ inverse))


CATEGORIES = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [2, 0, 0, 0]])
LEVELS = np.array([0.3, 0.32, 0.34])
ROW = np.array([0.1, 0.2, 0.3, 0.9])


def column(numbers):
    return numbers[:, None] if numbers.ndim else numbers


@pytest.mark.parametrize(
    "build",
    [
        lambda p, rows: p.group_by(CATEGORIES[rows], at_most={0: 0.3}),
        lambda p, rows: p.group_by(CATEGORIES[rows].tolist(), at_most={0: 0.3}),
        lambda p, rows: p.group_by([0, 0, 1, 2], at_most=column(LEVELS[rows] + 0.1)),
        lambda p, rows: p.bounds(upper=column(LEVELS[rows])),
        lambda p, rows: p.linear([ROW], at_most=LEVELS[rows] - 0.15),
        lambda p, rows: p.turnover(ROW / 1.5, cost=LEVELS[rows]),
    ],
)
def test_one_number_or_one_set_of_categories_for_each_row(build):
    problem = up.WeightProblem([0.5, 2, 1, 3], up.Unified(4))
    expected = [build(problem, row).solve().weights for row in range(3)]
    assert_allclose(build(problem, slice(None)).solve_many().weights, expected, atol=1e-10)


def test_categories_and_observations_keyed_by_row():
    problem = up.WeightProblem.over(["a", "b"], up.Unified())
    sectors = pd.DataFrame({"b": ["oil", "tech"], "a": ["tech", "oil"]}, ["mon", "tue"])
    capped = problem.group_by(sectors, at_most={"oil": 0.2}).solve_many()
    assert_allclose(capped.to_frame().loc[["mon", "tue"]], [[0.8, 0.2], [0.2, 0.8]], atol=1e-12)
    X = {"mon": np.eye(2), "tue": np.eye(2)}
    fitted = problem.least_squares(X, {"tue": [0, 1], "mon": [1, 0]}).solve_many()
    assert_allclose(fitted.to_frame().loc[["mon", "tue"]], [[0.75, 0.25], [0.25, 0.75]], atol=1e-12)
