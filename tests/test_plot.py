import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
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


def test_a_refuted_penalty_lies_above_its_chord(ax):
    curve, chord = up.plot.penalty(lambda a: a**2 - a**3, ax=ax).lines
    assert_allclose(curve.get_ydata(), curve.get_xdata() ** 2 - curve.get_xdata() ** 3)
    assert chord.get_xydata().tolist() == [[0, 0], [1, 0]]
    assert "not convex" in ax.get_title()


def test_a_custom_paradigm_is_drawn_as_its_penalty(ax):
    curve, _ = up.plot.convexity(up.Custom(lambda a: 3 * cp.exp(a) + a**2), ax=ax).lines
    assert_allclose(curve.get_ydata(), 3 * np.exp(curve.get_xdata()) + curve.get_xdata() ** 2)
    assert "is convex" in ax.get_title()


def test_the_simplex_takes_any_total_and_penalty(ax):
    # With a total of 2, the Fermi-Dirac weights 1/(1 + exp(f)) of these losses are 3/4, 3/4 and 1/2.
    losses = [-np.log(3), -np.log(3), 0]
    problem = up.WeightProblem(losses, up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a)), total=2)
    assert_allclose(up.plot.simplex(problem, ax=ax).lines[0].get_xydata(), [[0.5, 0.75**0.5 / 4]])


def test_names_in_another_order_do_not_swap_the_bars(ax):
    up.plot.weights({"a": 0.9, "b": 0.1}, names=np.array(["b", "a"]), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    with pytest.raises(up.InputError, match="1 names"):
        up.plot.weights([0.9, 0.1], names=["a"], ax=ax)


def test_a_clustering_shows_its_views_by_name_and_each_sample(ax):
    X = np.random.default_rng(0).normal(size=(40, 4)) + np.tile([[0], [9]], (20, 1))
    model = up.models.MultiViewSpectralClustering(2).fit({"left": X[:, :2], "right": X[:, 2:]})
    assert [label.get_text() for label in up.plot.weights(model, ax=ax).get_yticklabels()] == [
        "left",
        "right",
    ]
    across = up.plot.clusters(model, ax=ax).collections[-1].get_offsets()[:, 0]
    assert (across[::2] * across[1::2] < 0).all()
