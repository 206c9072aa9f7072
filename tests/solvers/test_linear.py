"""Problems with no penalty: ties, uniqueness, and a gap that outliers do not loosen."""

import signal
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import upcvx as up
from upcvx.base.jobs import Watch
from upcvx.solvers.rows import highs, linear, uncoupled
from upcvx.solvers.rows.farkas import refutes


def judged(problem, weights, multipliers=()):
    columns = (np.array(values, dtype=float)[:, None] for values in (weights, multipliers))
    with np.errstate(all="ignore"):
        return uncoupled.judge(problem.to_form(), *columns, 1e-8).certificate.row(0)


def test_tied_losses_share_equally_within_their_bounds():
    problem = up.WeightProblem([0, 1, 1, 1, 2]).bounds(upper=[0.3, 0.1, 1, 1, 1])
    solution = problem.solve("analytic")
    assert_allclose(solution.weights, [0.3, 0.1, 0.3, 0.3, 0], rtol=1e-15)
    assert solution.certificate.unique is False
    assert solution.certificate.error_bound >= 0.3  # all of the third weight could move to the fourth
    assert "other weights are as good" in solution.certificate.summary()
    batch = problem.solve_many([[0, 1, 1, 1, 2], [0, 1, 2, 3, 4]])
    assert_allclose(batch.weights, [solution.weights, [0.3, 0.1, 0.6, 0, 0]], rtol=1e-15)


def test_caps_that_meet_the_total_leave_exact_zeros():
    solution = up.WeightProblem([0] * 10 + [1, 1]).bounds(upper=0.1).solve("analytic")
    assert solution.weights.tolist() == [0.1] * 10 + [0, 0]
    assert solution.certificate.unique is True
    assert solution.certificate.error_bound < 1e-14


@pytest.mark.parametrize(("outlier", "upper"), [(1e10, 1.0), (-1e10, 0.02 + 1e-3)])
def test_an_outlier_at_a_bound_does_not_hide_swapped_weights(outlier, upper):
    problem = up.WeightProblem([0.1, 0.5, 0.9, 0.3, 0.2, outlier]).bounds(0.02, [1, 1, 1, 1, 1, upper])
    weights = problem.solve("analytic").weights
    verdict = judged(problem, weights[[2, 1, 0, 3, 4, 5]])
    assert verdict.error > 0.1
    assert 0.8 * (weights[0] - 0.02) <= verdict.gap < 0.71
    assert verdict.error_bound >= weights[0] - 0.02


def test_the_gap_under_a_row():
    problem = up.WeightProblem([1, 2, 4]).group([0], at_most=0.5)
    verdict = judged(problem, [0.5, 0.4, 0.1], [2.0])
    assert (verdict.ok, verdict.gap, verdict.unique) == (False, pytest.approx(0.2), None)
    assert judged(problem, [0.4, 0.6, 0.0], [2.0]).gap == pytest.approx(0.1)


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_uniqueness_agrees_with_the_range_of_each_weight(seed):
    rng = np.random.default_rng(seed)
    losses, matrix = rng.integers(4, size=6) * 1.0, rng.integers(2, size=(2, 6)) * 1.0
    limits = np.ceil(matrix.mean(axis=1) * 4) / 4
    solution = up.WeightProblem(losses).bounds(upper=0.25).linear(matrix, at_most=limits).solve("analytic")
    face = np.vstack([matrix, losses]), np.append(limits, solution.value + 1e-12), np.ones((1, 6)), [1]
    direction = rng.normal(size=6)
    ends = [linprog(sign * direction, *face, bounds=(0, 0.25)).x for sign in (1, -1)]
    distance = abs(ends - solution.weights).max()
    assert solution.certificate.unique is bool(distance < 1e-9)
    assert solution.certificate.error_bound < 1e-12 or not solution.certificate.unique
    assert distance <= solution.certificate.error_bound + 1e-9


def test_a_box_takes_every_item_that_pays():
    solution = up.WeightProblem([-1, 2, -3], domain="orthant").bounds(upper=1).solve("analytic")
    assert (solution.weights.tolist(), solution.certificate.unique) == ([1, 0, 1], True)
    assert up.WeightProblem([-1, 0], domain="orthant").bounds(upper=1).solve().certificate.unique is False


@pytest.mark.parametrize("total", [1.0, 0.7, 3e9])
@pytest.mark.parametrize("count", [49, 1100, 3001, 7777])
def test_caps_of_one_in_k_select_exactly_k_items(count, total):
    problem = up.WeightProblem(np.arange(2.0 * count), total=total).bounds(upper=total / count)
    assert np.count_nonzero(problem.solve().weights) == count


def test_a_row_is_judged_by_its_own_terms():
    problem = up.WeightProblem([9, 0, 1, 2]).linear([1e9, 1, 0, 0], at_most=0.25)
    solution = problem.solve("analytic", fallback=False)
    assert_allclose(solution.weights, [0, 0.25, 0.75, 0], atol=1e-15)
    assert solution.unique is True
    assert not judged(problem, [0, 1, 0, 0], [0]).ok  # it breaks the row by 1e-9 of the largest entry


def test_a_priced_row_with_room_is_not_optimal():
    problem = up.WeightProblem([9, 0, 1, 2]).linear([1e9, 1, 0, 0], at_most=0.25)
    assert not judged(problem, [0, 0.125, 0.875, 0], [2.0**30]).ok


def test_other_weights_are_called_as_good_only_with_a_witness(monkeypatch):
    problem = up.WeightProblem([0, 0, 1]).group([0], exactly=0.5)
    monkeypatch.setattr(linear, "vertex", lambda form, watch: (np.array([[1.0], [0.0]]), np.zeros((1, 1))))
    monkeypatch.setattr(linear, "_vertex_bound", lambda *_: np.full(1, np.inf))
    assert judged(problem, [0.5, 0.5, 0], [0]).unique is None


def test_a_direction_is_called_unbounded_only_if_it_meets_the_rows(monkeypatch):
    form = up.WeightProblem([-1, 1], domain="orthant").linear([1, -0.5], at_most=1).to_form()
    monkeypatch.setattr(highs, "minimise", lambda *_: (np.array([[1.0], [0.0]]), np.zeros((1, 1))))
    with np.errstate(all="ignore"):
        assert not len(uncoupled.escaping_items(form))


def test_a_small_entry_keeps_the_orthant_feasible():
    problem = up.WeightProblem([1, 1], domain="orthant").linear([-1, 1e-13], at_least=1)
    with np.errstate(all="ignore"):  # the second weight can be 1e13
        assert not refutes(problem.to_form(), np.ones((1, 1)))


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, up.SolveError])
def test_highs_stops_when_it_is_told_to(interruption):
    class Interrupting(Watch):
        looks = 0

        @property
        def remaining(self):
            self.looks += 1
            if self.looks == 5 and interruption is KeyboardInterrupt:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return 1.0 if self.looks < 5 or interruption is KeyboardInterrupt else 0.0

    rng = np.random.default_rng(0)
    matrix = rng.random((400, 1500))
    form = up.WeightProblem(rng.random(1500)).linear(matrix, exactly=matrix.mean(axis=1)).to_form()
    watch = Interrupting()
    with pytest.raises(interruption):
        highs.minimise(form.objective.costs[:, 0], form.rows, form.domain, watch)
    assert watch.looks < 400  # a vertex takes a step for each row at least


def test_another_vertex_is_not_proved_to_be_the_optimum():
    problem = up.WeightProblem([1, 2, 4]).bounds(upper=0.5).group([0], at_most=0.9)
    verdict = judged(problem, [0.5, 0, 0.5], [0])
    assert verdict.error_bound >= 0.5
    assert not verdict.ok
