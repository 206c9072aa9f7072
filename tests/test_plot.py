import cvxpy as cp
import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

import upcvx as up

LOSSES = {r"$\broken{$": 1, "_b": 2, "c": 4}
PROBLEM = up.WeightProblem(LOSSES, up.Unified(1, 2))


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()  # fails on a name that is read as a formula
    plt.close(figure)


def test_the_plane_marks_the_choice(ax):
    assert up.plot.convexity(up.Unified(-30, 0.8), ax=ax) is ax
    assert ax.lines[0].get_xydata().tolist() == [[-30, 0.8]]
    assert sorted(text.get_text() for text in ax.texts) == ["ED", "NR", *["non-convex"] * 3, "pRL"]


def test_the_path_has_a_named_line_per_item(ax):
    up.plot.weight_path(LOSSES, 2, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()][1:] == ["_b", "c"]


def test_bars_are_the_weights(ax):
    assert_allclose(
        [bar.get_width() for bar in up.plot.weights(PROBLEM.solve(), ax=ax).patches], [0.75, 0.25, 0]
    )


@pytest.mark.parametrize(
    "problem", [PROBLEM.bounds(upper=0.6), PROBLEM.subject_to(lambda a: cp.max(a) <= 0.6)]
)
def test_the_simplex_marks_the_optimum(ax, problem):
    assert_allclose(up.plot.simplex(problem, ax=ax).lines[0].get_xydata(), [[0.4, 0]], atol=1e-7)


def test_errors_have_a_bar_per_row(ax):
    report = up.crosscheck(lambda f: None, up.Unified())
    assert len(up.plot.errors(report, ax=ax).patches) == len(report.families)
