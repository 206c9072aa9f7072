"""What a solution shows, and the protocols that it follows."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import upcvx as up


def test_a_solution_answers_to_its_names_like_a_dict():
    solution = up.WeightProblem({"a": 1, "b": 2, "c": 4}, up.Unified(1, 2)).solve("analytic")
    assert "a" in solution
    assert "z" not in solution
    assert 0.75 not in solution
    assert dict(solution.items()) == {"a": 0.75, "b": 0.25, "c": 0.0}


def test_items_without_names_go_by_position():
    solutions = up.WeightProblem.over(2, up.Unified(1, 2)).solve_many([[0, 1], [1, 1], [1, 0]])
    assert [key in solutions for key in (0, 1, 2, "a")] == [True, True, False, False]
    assert {key: column.tolist() for key, column in solutions.items()} == {
        0: [0.75, 0.5, 0.25],
        1: [0.25, 0.5, 0.75],
    }


def test_the_printed_solution_says_how_well_the_weights_are_known():
    def printed(losses):
        return str(up.WeightProblem(losses).group([0], at_most=0.5).solve())

    assert float(printed([1, 2, 4]).split("weights proved to within ")[1].split()[0]) < 1e-13
    assert "other weights are as good" in printed([1, 2, 2])
    unknown = up.Certificate("gap", True, 0.0, np.inf, 0.0, 0.0, 1e-8)
    assert "no bound on the weights is proved" in unknown.summary()
    assert "no bound" in replace(unknown, error_bound=1.0).summary(largest_weight=0.6)


def test_typed_limits_are_among_the_targets_as_they_stood_at_the_solve():
    risk = cp.Parameter(value=2.0)
    problem = up.WeightProblem([0.0, -1.0]).subject_to(lambda a: a**2 @ [1, 4] <= risk, name="risk")
    solution = problem.subject_to(lambda a: cp.sqrt(a) >= [0.1, 0.2], name="roots").solve()
    risk.value = 3.0
    top = (1 + 6**0.5) / 5  # solves (1 - t)**2 + 4 * t**2 = 2
    found = [(target.part, target.row, target.at_least, target.at_most) for target in solution.targets]
    assert found == [("risk", None, -np.inf, 2), ("roots", 0, 0.1, np.inf), ("roots", 1, 0.2, np.inf)]
    assert [target.reached for target in solution.targets] == pytest.approx([2, (1 - top) ** 0.5, top**0.5])
    assert solution.targets[0].shadow_price == pytest.approx(-1 / (10 * top - 2))


def test_an_effective_size_on_the_orthant_is_a_target():
    problem = up.WeightProblem([-1, 0, 0], up.Unified(1, 2), "orthant").effective_size(at_least=2)
    (target,) = problem.solve().targets
    assert (target.at_least, target.reached) == (2, pytest.approx(2))
