from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import upcvx as up
from oracle import cases, sources
from strategies import PARADIGMS
from upcvx.canonical import functions
from upcvx.paradigms import power
from upcvx.problem import lowering, parts
from upcvx.solvers import raw as conic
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
    lower = lowering.lower_columns
    monkeypatch.setattr(
        lowering, "lower_columns", lambda *args: replace(done := lower(*args), form=damage(done.form))
    )
    assert not up.verify(BUILT).ok


X = np.array([[1.0, 0.5, 0, 2], [0, 1, 3, 1]])
BINARY = up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a))
OPENED = {
    "custom": up.WeightProblem(F, BINARY),
    "custom with a total and a row": up.WeightProblem(F, BINARY, total=2).group([1, 2], at_most=0.8),
    "custom with kinks": up.WeightProblem(F, up.Custom(lambda a: cp.abs(a - 0.25) / 8)),
    "self-paced": up.WeightProblem(F, up.Custom(lambda a: -0.6 * a), "orthant").bounds(upper=1),
    "box": up.WeightProblem(np.negative(F), up.Unified(0.3, 2), "orthant").bounds(upper=1),
    "entropy on the orthant": up.WeightProblem(F, up.Entropy(1), "orthant").prior([1, 2, 3, 4]),
    "no weight at all": up.WeightProblem(F, up.Unified(1, 2), "orthant"),
    "decay with a total": up.WeightProblem(F, up.ExponentialDecay(3), total=2).least_squares(X, [1, 2]),
    "no paradigm": up.WeightProblem(F, total=2).bounds(upper=0.7).group([1, 2], at_most=1),
    "banned items": up.WeightProblem(F, up.Entropy(1)).group([0, 1], at_most=0),
    "no losses": up.WeightProblem.over(4).quadratic(X.T @ X + np.eye(4)),
    "flat optimum": up.WeightProblem.over(4).least_squares(X, [0.8, 1.2]),
    "turnover": PLAIN.turnover([0.4, 0.1, 0.2, 0.3], cost=0.1),
    "turnover limit": PLAIN.turnover([0.4, 0.1, 0.2, 0.3], at_most=0.1),
    "kl ball": up.WeightProblem(F, total=2).prior([1, 2, 3, 4]).divergence(at_most=0.1),
    "chi2 ball": up.WeightProblem(F).divergence(at_most=0.1, kind="chi2", base=[0.5, 0, 0.25, 0.25]),
    "effective size": up.WeightProblem(F, total=3).effective_size(at_least=3),
    "linear penalty": up.WeightProblem(F, up.Unified(-0.6, 1), "orthant").bounds(upper=1),
    "at the threshold": up.WeightProblem([1, 1], up.Custom(lambda a: a**2 / 2 - a), "orthant").bounds(0, 1),
    "convex for a fixed sum": up.WeightProblem(F, total=2).quadratic(-abs(X[0] - X[0][:, None]), strength=3),
    "a holding that has left": up.WeightProblem({"a": 0, "b": 1}, up.Unified()).turnover(
        {"a": 0.3, "b": 0.5, "gone": 0.2}, cost={"a": 0.1, "b": 0.2, "gone": 5}, at_most=0.6
    ),
    "across rows": PLAIN.across_rows(at_most=0.3),
    "no weight left under a barrier": up.WeightProblem(F, up.Unified(-1, 0.5)).group([0, 1], at_least=1),
    "one point": PLAIN.effective_size(at_least=4),
}


@pytest.mark.parametrize("name", OPENED)
def test_both_routes_pass_on_any_penalty_domain_and_part(name):
    report = up.verify(OPENED[name], ["CLARABEL", "analytic"])
    assert report.ok, report
    assert {check.solver for check in report.checks} >= {"CLARABEL", "analytic"}


@pytest.mark.parametrize(
    ("name", "owner", "method", "slip"),
    [
        ("no losses", parts.Quadratic, "times", lambda self, _: functions.quadratic(self.matrix + np.eye(4))),
        ("turnover", parts.Distance, "times", lambda self, cost: functions.distance(self.previous, 2 * cost)),
        ("kl ball", parts.Divergence, "_base", lambda self, setting: setting.reference[::-1]),
        ("effective size", parts.EffectiveSize, "_square", lambda self, setting: 8.0),
        ("self-paced", up.Custom, "lower", lambda self, f, total: up.Unified(0).lower(f - 0.45, total)),
    ],
)
def test_a_slip_in_lowering_a_part_fails(monkeypatch, name, owner, method, slip):
    problem = OPENED[name]
    afresh = problem.changed(parts=tuple(map(replace, problem.parts)))
    monkeypatch.setattr(owner, method, slip)
    assert not up.verify(afresh, "analytic").ok


def test_a_slip_that_both_routes_share_fails(monkeypatch):
    with monkeypatch.context() as patch:
        squares = functions.least_squares
        patch.setattr(functions, "least_squares", lambda X, y, strength: squares(X, y, 2 * strength))
        assert failed(up.verify(PLAIN.least_squares(X, [1, 2]))) == {("objective as written", "closed form")}
    strength, penalty = BINARY.strength_and_penalty
    monkeypatch.setitem(vars(BINARY), "strength_and_penalty", (2 * strength, penalty))
    assert not up.verify(up.WeightProblem(F, BINARY, total=2)).ok


@pytest.mark.parametrize(
    ("problem", "answer"),
    [
        (up.WeightProblem(np.linspace(0, 0.3, 2000), up.Entropy(1)), np.full(2000, 1 / 2000)),
        (up.WeightProblem([0, 1, 2]), np.zeros(3)),
        (up.WeightProblem([0, 0, 1, 1e10]), np.array([0.0, 0, 1, 0])),
        (up.WeightProblem([0, 0, 1]), np.array([np.nan, 1, 0])),
    ],
    ids=["small weights", "zeros at a loss of 0", "a huge loss", "NaN"],
)
def test_a_wrong_raw_answer_fails(monkeypatch, problem, answer):
    monkeypatch.setattr(conic, "solve", lambda *_: conic.RawWeights("optimal", None, answer[:, None]))
    assert not up.verify(problem, "SCS").ok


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


POINTS = np.array([0.0, 1, 3])


@pytest.mark.parametrize(
    ("fit", "finding"),
    [
        (lambda c, x: 1.0, "no comparison could fail"),
        (lambda c, x: c**2 @ POINTS / np.sum(c**2), "FAILED"),
        (lambda c, x: c @ POINTS + 0.05, "FAILED"),
    ],
)
def test_theorem_1_does_not_pass_on_a_wrong_fit(fit, finding):
    report = up.verify_equivalence(up.ExponentialDecay(3), lambda x: (POINTS - x) ** 2 + 4, fit=fit, x0=1.0)
    assert not report.ok
    assert finding in str(report)


def test_theorem_1_refuses_arguments_that_it_would_ignore():
    x = cp.Variable()
    with pytest.raises(up.InputError, match="constraints go with"):
        up.verify_equivalence(up.RootLoss(0.5), abs, constraints=[x >= 0], fit=lambda c, x: x, x0=POINTS)


def test_a_limit_of_inf_is_restated_as_none():
    assert "simplex solution" in {check.name for check in up.verify(PLAIN.divergence(np.inf)).checks}


def test_a_solver_that_is_left_out_is_listed():
    report = up.verify(up.WeightProblem(np.linspace(0, 1, 301), up.Unified(100, 2)))
    assert report.ok
    assert "SCS" in {skip.solver for skip in report.skipped} - {check.solver for check in report.checks}


@pytest.mark.parametrize("paradigm", [up.Unified(), up.RootLoss(0.5), up.LogLoss(), up.KSparse(2)])
def test_a_total_scales_a_base_of_counts_and_a_penalty_that_the_losses_set(paradigm):
    problem = up.WeightProblem([1, 2, 4], paradigm, total=3)
    assert up.verify(problem).ok
    assert up.verify(problem.divergence(0.01, base=[10, 20, 30])).ok


def test_conic_solvers_confirm_lemma_6_at_a_steep_exponent():
    report = up.verify(up.WeightProblem([0.5, 1.6, 1.4], up.Unified(-32, 1 / 157)))
    assert any(check.ok and check.solver == "CLARABEL" for check in report.checks if "Lemma 6" in check.name)
