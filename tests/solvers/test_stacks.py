"""Small coupled problems that are solved side by side get the answers that they would get alone."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import upcvx as up
from coupled_cases import problem_of
from oracle import cases

rng = np.random.default_rng(0)
N = 7
X = rng.normal(size=(12, N))
P = rng.uniform(0.1, 1, (9, N))
LAST = rng.dirichlet(np.ones(N))
LOSSES = rng.uniform(0.5, 2, N) + rng.uniform(0, 0.3, (12, N))
PARTS = {
    "fit and turnover": lambda p: p.least_squares(X, X @ LAST, 0.1).turnover(LAST, cost=0.1),
    "variance and caps": lambda p: p.quadratic(X.T @ X, 0.05).bounds(upper=0.3),
    "turnover limit": lambda p: p.turnover(LAST, at_most=0.5),
    "ball and row": lambda p: p.divergence(at_most=0.3).linear(X[0], at_most=X[0].mean()),
    "log score": lambda p: p.penalize(lambda a: -cp.sum(cp.log(P @ a))),
    "prior with a zero": lambda p: p.prior(np.arange(N)).effective_size(at_least=4),
}


def stacked_rows(solutions):
    pieces = [piece for piece in solutions.pieces if len(piece.rows) > 1]
    return sum(np.count_nonzero(piece.solved.answer.certificate.ok) for piece in pieces)


@pytest.mark.parametrize("paradigm", [up.Unified(1, 2), up.Unified(2, 1.5), up.Entropy(0.5)], ids=repr)
@pytest.mark.parametrize("parts", PARTS)
def test_a_stack_agrees_with_clarabel_row_by_row(parts, paradigm):
    problem = PARTS[parts](up.WeightProblem(LOSSES[0], paradigm))
    solutions = problem.solve_many(LOSSES)
    assert stacked_rows(solutions) >= len(LOSSES) / 2
    changes = solutions.jacobian_product(X[1])
    for row in (0, 5, 11):
        alone = problem.with_losses(LOSSES[row]).solve("CLARABEL")
        assert_allclose(solutions.weights[row], alone.weights, rtol=0, atol=1e-13)
        assert_array_equal(solutions.weights[row] == 0, alone.weights == 0)
        assert solutions.value[row] == pytest.approx(alone.value, rel=1e-12)
        assert_allclose(changes[row], alone.jacobian_product(X[1]), rtol=0, atol=1e-9)
        assert solutions.certificate.error_bound[row] < 1e-11


@pytest.mark.parametrize("case", cases("coupled")[::10])
def test_a_stack_finds_the_reference_weights_from_another_row(case):
    problem = problem_of(case)
    others = problem.losses * np.linspace(0.8, 1.2, 4 * len(problem.losses)).reshape(4, -1)
    solutions = problem.solve_many(np.vstack([others, problem.losses]))
    assert_allclose(solutions.weights[-1], case["weights"], rtol=0, atol=1e-12)


def test_rows_in_other_units_do_not_share_a_stack():
    # A linear objective in a ball: scaling a row's losses changes nothing.
    problem = up.WeightProblem.over(N).effective_size(at_least=5)
    solutions = problem.solve_many(np.vstack([LOSSES, 1e-12 * LOSSES, 1e12 * LOSSES]))
    assert stacked_rows(solutions) > 2 * len(LOSSES)
    first, *others = np.split(solutions.weights, 3)
    assert_allclose(others, [first, first], rtol=0, atol=1e-14)


def test_odd_rows_leave_the_stack():
    problem = PARTS["variance and caps"](up.WeightProblem.over(N, up.Unified(1, 2)))
    losses = LOSSES.copy()
    losses[1, 0] = np.inf
    losses[2, 0] = np.nan
    losses[3, 2:] = np.inf  # two items cannot hold the total under their caps
    solutions = pickle.loads(pickle.dumps(problem.solve_many(losses, on_error="nan")))
    assert set(solutions.errors) == {2, 3}
    assert solutions.weights[1, 0] == 0
    assert stacked_rows(solutions) == len(losses) - 3


def test_an_infeasible_model_fails_in_each_row():
    problem = up.WeightProblem.over(N).effective_size(at_least=6).linear(np.eye(N)[0], at_least=0.9)
    solutions = problem.solve_many(LOSSES[:5], on_error="nan")
    assert ["infeasible" in message for message in solutions.errors.values()] == [True] * 5


def test_a_tie_in_a_stack_is_reported():
    twins = np.column_stack([X, X[:, 0]])
    losses = np.column_stack([LOSSES, LOSSES[:, 0]])
    solutions = up.WeightProblem.over(N + 1).least_squares(twins, X[:, 0]).solve_many(losses)
    assert not any(solutions.certificate.unique)
