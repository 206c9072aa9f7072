from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import upcvx as up
from oracle import cases, sources
from strategies import PARADIGMS
from upcvx.paradigms import power
from upcvx.problem import builder
from upcvx.solvers.conic import running as conic
from upcvx.verification import closed_forms

F = [0.9, 0.4, 0.5, 0.7]
PLAIN = up.WeightProblem(F, up.Unified(-0.5, 0.5))
BUILT = PLAIN.prior([1, 2, 3, 4]).bounds(lower=0.1).group([1, 2], at_most=0.4)


def failed(report):
    return {(check.name, check.solver) for check in report.checks if not check.ok}


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
def test_sound_solvers_pass(paradigm):
    problem = up.WeightProblem([*F, np.inf], paradigm)
    for built in (
        problem,
        problem.bounds(upper=0.35).group([1, 2], at_most=0.5),
        problem.subject_to(lambda a: cp.norm2(a) <= 0.52),
    ):
        report = up.verify(built)
        assert report.ok, report


def test_sound_solvers_pass_on_reference_cases():
    for case in [case for case in cases("simplex") if case["family"] != "hard"][::12]:
        report = up.verify(up.WeightProblem(case["losses"], up.Unified(case["lam"], case["q"])))
        assert report.ok, report


def test_a_linear_problem_may_split_its_ties_in_any_way():
    assert up.verify(up.WeightProblem([1, 1, 2], up.Unified(0, 2)).prior([1, 2, 3]), ["CLARABEL", "HIGHS"]).ok


@pytest.mark.parametrize(
    "paradigm", [up.Entropy(1), up.LogBarrier(1), up.Unified(1, 1.2), up.Unified(1, -2)], ids=repr
)
def test_sound_solvers_pass_with_a_prior(paradigm):
    assert up.verify(up.WeightProblem(F, paradigm).prior([1, 2, 3, 4])).ok


def test_says_what_applies():
    names = {check.name for check in up.verify(PLAIN).checks}
    assert names == {
        "simplex solution",
        "Lemma 2 weights",
        "Lemma 2 value",
        "Lemma 6 weights",
        "Lemma 6 value",
        "Theorem 5",
    }
    assert "holds in the ED and pRL cells only" in str(up.verify(up.WeightProblem(F, up.Unified(1, 2))))
    assert "needs positive losses" in str(up.verify(up.WeightProblem([0, 1], up.Unified(1, -1))))


def test_a_broken_solver_fails(monkeypatch):
    solve = conic.solve

    def broken(form, solver):
        raw = solve(form, solver)
        return replace(raw, weights=np.roll(raw.weights, 1), status="optimal") if solver == "SCS" else raw

    monkeypatch.setattr(conic, "solve", broken)
    assert {solver for _, solver in failed(up.verify(PLAIN))} == {"SCS"}


def test_no_answer_is_no_pass():
    assert not up.verify(PLAIN, ["OSQP"]).ok


@pytest.mark.parametrize(
    "damage",
    [
        lambda form: replace(form, domain=replace(form.domain, lower=0 * form.domain.lower)),
        lambda form: replace(form, rows=replace(form.rows, limits=form.rows.limits * 0.9)),
        lambda form: replace(form, rows=replace(form.rows, limits=form.rows.limits * 1.1)),
        lambda form: replace(form, objective=replace(form.objective, log_prior=None)),
        lambda form: replace(form, objective=replace(form.objective, strength=2 * form.objective.strength)),
    ],
)
def test_a_broken_builder_fails(monkeypatch, damage):
    assert up.verify(BUILT).ok
    lower = builder.lower
    monkeypatch.setattr(
        builder, "lower", lambda *args: replace(lowered := lower(*args), form=damage(lowered.form))
    )
    assert not up.verify(BUILT).ok


def test_a_broken_closed_form_fails(monkeypatch):
    with monkeypatch.context() as patch:
        orthant = closed_forms.orthant_solution
        patch.setattr(
            closed_forms, "orthant_solution", lambda *args: (orthant(*args)[0], 1.01 * orthant(*args)[1])
        )
        assert {name for name, _ in failed(up.verify(PLAIN))} == {"Lemma 2 value"}
    with monkeypatch.context() as patch:
        patch.setattr(power, "unified_at", lambda size, q, source: up.Unified(-np.exp(size), q))
        assert {name for name, _ in failed(up.verify(PLAIN))} == {"Theorem 5"}
    monkeypatch.setattr(up.ExponentialDecay, "solve_columns", up.ExponentialDecay.shares_of_columns)
    assert {name for name, _ in failed(up.verify(PLAIN))} == {"Lemma 6 weights"}


@pytest.mark.parametrize("paradigm", [up.ExponentialDecay(3), up.RootLoss(0.5)], ids=repr)
def test_theorem_1_on_a_users_model(paradigm, monkeypatch):
    w, data = cp.Variable(3), sources(noise=(1, 1.5, 2))
    losses = [cp.sum_squares(X @ w - y) for X, y in data]
    free, penalised = (
        up.verify_equivalence(paradigm, losses),
        up.verify_equivalence(paradigm, losses, 0.2 * cp.norm1(w)),
    )
    assert (free.ok, len(free.checks), penalised.ok, len(penalised.checks)) == (True, 4, True, 2)
    points = np.array([0.0, 1, 3])
    assert up.verify_equivalence(
        paradigm, lambda x: (points - x) ** 2 + 4, fit=lambda c, x: c @ points, x0=1.0
    ).ok
    unified_at = power.unified_at
    monkeypatch.setattr(power, "unified_at", lambda size, q, source: unified_at(size + 1, q, source))
    assert not up.verify_equivalence(paradigm, losses).ok
