"""What a solution shows, and the protocols that it follows."""

import numpy as np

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
