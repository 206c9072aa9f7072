import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import upcvx as up
from oracle import error, exact_weights
from strategies import PARADIGMS

LOSSES = {"colour": 0.9, "hog": 0.4, "gist": 0.5, "lbp": 0.7}
F = np.array(list(LOSSES.values()))
BASE = up.WeightProblem(LOSSES, up.Unified(-0.5, 0.5))


def by_slsqp(objective, *inequalities, total=True):
    constraints = [{"type": "ineq", "fun": g} for g in inequalities] + [
        {"type": "eq", "fun": lambda a: a.sum() - 1}
    ] * total
    found = minimize(
        objective,
        np.full(4, 0.25),
        method="SLSQP",
        bounds=[(1e-9, 9)] * 4,
        constraints=constraints,
        tol=1e-14,
    )
    return found.x, found.fun


def test_every_kind_of_part_at_once():
    last, prior = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.1, 0.3, 0.3, 0.3])
    solution = (
        BASE.bounds(lower=0.05, upper={"hog": 0.3})
        .group(["hog", "lbp"], at_most=0.45)
        .linear({"gist": 2, "lbp": -1}, at_most=0.6)
        .prior(10 * prior)
        .subject_to(lambda a: [a["gist"] >= a["colour"], cp.norm2(a) <= 0.54])
        .penalize(lambda a: 0.3 * cp.sum_squares(a - last))
    ).solve()
    weights, value = by_slsqp(
        lambda a: a @ F - 0.5 * np.sqrt(4 * prior * a).sum() + 0.3 * ((a - last) ** 2).sum(),
        lambda a: [
            *(a - 0.05),
            0.3 - a[1],
            0.45 - a[1] - a[3],
            0.6 - 2 * a[2] + a[3],
            a[2] - a[0],
            0.54 - np.linalg.norm(a),
        ],
    )
    assert_allclose(solution.weights, weights, atol=1e-6)
    assert (solution.value, solution["hog"], solution.certificate.level) == (
        pytest.approx(value),
        solution.weights[1],
        "kkt",
    )
    assert not BASE.parts


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
def test_a_slack_constraint_changes_nothing(paradigm):
    for problem in (
        up.WeightProblem(F, paradigm).group([0, 3], at_most=0.9),
        up.WeightProblem(F, paradigm).subject_to(lambda a: cp.norm1(a) <= 2),
    ):
        solution = problem.solve()
        assert_allclose(
            solution.weights, paradigm.weights(F), atol=1e-12 if solution.certificate.level == "kkt" else 1e-5
        )
        assert solution.value == pytest.approx(paradigm.value(F))


@pytest.mark.parametrize("losses", [F, np.array([0, 0.4, 0.5, 0.7])])
def test_exponential_decay_is_constrained_on_its_own_weights(losses):
    problem = up.WeightProblem(losses, up.ExponentialDecay(3)).bounds(upper=0.27).group([2, 3], at_most=0.48)
    for built, extra in ((problem, 0), (problem.penalize(lambda a: 0.05 * a[1]), 0.05)):
        weights, value = by_slsqp(
            lambda b, extra=extra: b**3 @ losses + extra * b[1], lambda b: [*(0.27 - b), 0.48 - b[2] - b[3]]
        )
        solution = built.solve()
        assert_allclose(solution.weights, weights, atol=1e-6)
        assert solution.value == pytest.approx(value)


@pytest.mark.parametrize("paradigm", [up.RootLoss(0.4), up.LogLoss(), up.KSparse(3)], ids=repr)
def test_the_others_are_constrained_on_their_unified_form(paradigm):
    own, unified = (
        up.WeightProblem(F, p).bounds(upper=0.3).solve().weights for p in (paradigm, paradigm.as_unified(F))
    )
    assert_allclose(own, unified, atol=1e-13)
    with pytest.raises(up.InputError, match="as_unified"):
        up.WeightProblem(F, paradigm).prior(F)


def test_prior():
    assert_allclose(
        up.WeightProblem([2, 2, 2], up.Entropy(1)).prior([1, 3, 4]).solve().weights, [1 / 8, 3 / 8, 1 / 2]
    )
    weights = BASE.prior([1, 0, 2, 3]).bounds(lower=0.01).solve().weights
    assert weights[1] == 0
    assert error(weights[[0, 2, 3]], exact_weights(F[[0, 2, 3]], -0.5, 0.5, [1, 2, 3])) < 1e-14


def test_constraints_on_the_orthant():
    losses = np.array([-0.2, 0.4, 0.5, 0.7])
    problem = (
        up.WeightProblem(losses, up.Unified(0.5, -1), "orthant")
        .group([0, 1], at_most=2)
        .bounds(lower=[0, 0, 1.2, 0])
    )
    weights, value = by_slsqp(
        lambda a: a @ losses + (0.5 / a).sum(), lambda a: [2 - a[0] - a[1], a[2] - 1.2], total=False
    )
    assert_allclose(problem.solve().weights, weights, atol=1e-6)
    assert problem.solve().value == pytest.approx(value)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize(
    "make",
    [
        lambda u: up.Unified(-0.5 * u, 0.5),
        lambda u: up.ExponentialDecay(2),
        lambda u: up.Entropy(u),
        lambda u: up.Unified(0, 2),
    ],
)
def test_shadow_prices_are_derivatives_in_the_users_units(make, unit):
    def solved(cap=0.28, floor=0.22, row=-25.0, ball=9.0):
        problem = (
            up.WeightProblem(F * unit, make(unit))
            .bounds(upper={1: cap}, lower={0: floor})
            .linear([0, 0, -100, 0], at_least=row, name="row")
        )
        return (
            problem.subject_to(lambda a: cp.max(a[1:]) <= ball, name="ball") if ball < 9 else problem
        ).solve()

    for name, limit, at, price, scale in (
        ("upper bounds", "cap", 0.28, 1, 1),
        ("lower bounds", "floor", 0.22, 0, 1),
        ("row", "row", -25.0, (), 100),
        ("ball", "ball", 0.27, (), 1),
    ):
        slope = (solved(**{limit: at + 1e-4 * scale}).value - solved(**{limit: at - 1e-4 * scale}).value) / (
            2e-4 * scale
        )
        assert np.asarray(solved(**{limit: at}).shadow_prices[name])[price] == pytest.approx(
            slope, rel=1e-3, abs=1e-6 * unit
        )


def test_a_row_that_excludes_items_gives_exact_zeros_and_a_price():
    solution = up.WeightProblem([1, 2, 4], up.Unified(4, 2)).group([0], at_most=0, name="ban").solve()
    assert_allclose(solution.weights, [0, 0.625, 0.375], rtol=1e-14)
    assert solution.shadow_prices["ban"] == pytest.approx(1 - (2 + 8 * 0.625))


@pytest.mark.parametrize("limit", ["at_least", "exactly"])
def test_a_group_that_takes_everything(limit):
    solution = up.WeightProblem([1, 2, 4], up.Unified(4, 2)).group([1, 2], name="all", **{limit: 1}).solve()
    assert solution.shadow_prices["all"] == pytest.approx(2 + 8 * 0.625 - 1)
    assert up.WeightProblem([1, 2, 2], up.Unified(1, -1)).group(
        [1, 2], **{limit: 1}
    ).solve().weights.tolist() == [0, 0.5, 0.5]


def test_dependent_rows():
    solution = (
        BASE.group(["colour", "hog"], exactly=0.3)
        .group(["gist", "lbp"], exactly=0.7)
        .group(["colour", "hog"], at_most=0.3)
        .solve()
    )
    pairs = [
        total * np.array(exact_weights(F[pair], -0.5 / total**0.5, 0.5), dtype=float)
        for total, pair in ((0.3, [0, 1]), (0.7, [2, 3]))
    ]
    assert_allclose(solution.weights, np.concatenate(pairs), atol=1e-12)


@pytest.mark.parametrize("q", [2, 3, 1 + 1e-7, -1e-7])
def test_general_parts_against_the_bounds_they_amount_to(q):
    lam = 0.3 / (q * (q - 1))
    problem = up.WeightProblem([*F, 9], up.Unified(lam, q)).subject_to(lambda a: cp.max(a) <= 0.3)
    weights, exact = problem.solve().weights, exact_weights([*F, 9], lam, q, upper=0.3)
    assert error(weights, exact) < 1e-6
    assert (weights[-1] == 0) == (exact[-1] == 0)
    assert up.certify(problem, np.array(exact, dtype=float)).ok
    assert not up.certify(problem, np.full(5, 0.2)).ok
    assert not up.certify(problem, weights + np.array([0, 0.05, 0, -0.05, 0])).ok


def test_a_constraint_in_tiny_units_is_not_ignored():
    problem = up.WeightProblem([1, 2, 4], up.Unified())
    assert_allclose(problem.subject_to(lambda a: 1e-15 * a[0] <= 0.6e-15).solve().weights, [0.6, 0.4, 0])
    general = problem.subject_to(lambda a: 1e-15 * cp.max(a) <= 0.6e-15, name="cap")
    assert_allclose(general.solve().weights, [0.6, 0.4, 0], atol=1e-8)
    assert general.solve().shadow_prices["cap"] == pytest.approx(-0.6e15)
    assert not up.certify(general, [0.75, 0.25, 0]).ok


def test_the_users_own_variables_and_parameters():
    t, cap = cp.Variable(), cp.Parameter(value=0.6)
    problem = up.WeightProblem([1, 2, 4], up.Unified()).subject_to(lambda a: [a <= t, t <= cap])
    for cap.value in (0.6, 0.7):
        assert_allclose(problem.solve().weights, [cap.value, 1 - cap.value, 0], atol=1e-7)


def test_to_cvxpy_can_be_constrained_further():
    problem, weights = up.WeightProblem([1, 2, 40, np.inf], up.Unified()).to_cvxpy()
    cp.Problem(problem.objective, [*problem.constraints, weights[2] >= 0.2]).solve("CLARABEL")
    assert_allclose(weights.value, [0.65, 0.15, 0.2, 0], atol=1e-6)


def test_labelled_and_sparse_inputs():
    expected = BASE.bounds(upper=[1, 0.3, 1, 1]).solve().weights
    for problem in (
        BASE.bounds(upper=pd.Series({"lbp": 1, "hog": 0.3})),
        BASE.linear(sp.csr_array([[0, 1, 0, 0]]), at_most=0.3),
        BASE.group("hog", at_most=0.3),
        up.WeightProblem(np.tile(F, 30), BASE.paradigm)
        .prior([1] * 4 + [0] * 116)
        .subject_to(lambda a: 2 * a[1] + 1 <= 1.6),
    ):
        assert_allclose(problem.solve().weights[:4], expected, atol=1e-13)


@pytest.mark.parametrize(
    ("problem", "parts"),
    [
        (BASE.bounds(lower=0.3, upper=0.9), ["lower bounds"]),
        (
            BASE.bounds(lower=0.05, upper=0.3)
            .group(["hog", "lbp"], at_least=0.7)
            .group(["gist"], at_most=0.9),
            ["upper bounds", "group(hog, lbp)"],
        ),
        (
            BASE.group(["hog"], at_least=0.5, name="first")
            .bounds(lower=0.01)
            .subject_to(lambda a: cp.norm2(a) <= 0.55, name="ball"),
            ["first", "ball"],
        ),
        (BASE.subject_to(lambda a: cp.sum_squares(a) <= 0.25 - 1e-6, name="narrowly"), ["narrowly"]),
        (BASE.linear([1, 1, 1, 1], exactly=2), ["linear"]),
    ],
)
@pytest.mark.parametrize("solver", [None, "analytic"])
def test_a_conflict_names_its_parts_and_no_others(problem, parts, solver):
    with pytest.raises(up.InfeasibleError) as caught:
        problem.solve(solver)
    assert list(caught.value.parts) == parts
    assert all(part in str(caught.value) for part in parts)


@pytest.mark.parametrize(
    ("build", "kind", "cause"),
    [
        (
            lambda: BASE.subject_to(lambda a: [a[0] >= 0, cp.norm2(a) >= 0.6]),
            up.NonConvexError,
            r"constraint #2.*norm",
        ),
        (
            lambda: BASE.penalize(lambda a: a[0] + a[1] * a[2], name="overlap"),
            up.NonConvexError,
            r"overlap.*no rule for a\[1\] \* a\[2\]",
        ),
        (lambda: BASE.subject_to(lambda a: a <= cp.Variable(4, boolean=True)), up.NonConvexError, "integer"),
        (lambda: BASE.penalize(lambda a: cp.abs(a)), up.InputError, "scalar"),
        (lambda: BASE.subject_to(lambda a: True), up.InputError, "CVXPY constraint"),
        (lambda: BASE.subject_to(lambda a: a["gits"] >= 0), up.InputError, "Did you mean 'gist'"),
        (lambda: BASE.bounds(upper=[1, 2]), up.InputError, "shape"),
        (lambda: BASE.bounds(upper=np.nan), up.InputError, "NaN"),
        (lambda: BASE.linear(np.ones((2, 4)), at_most=[1, 2, 3]), up.InputError, "2 rows"),
        (lambda: BASE.linear(np.ones((6000, 4)), at_most=1), up.InputError, "limit of 5,000"),
        (lambda: BASE.group(["hog"]), up.InputError, "at_most"),
        (lambda: BASE.prior({"hog": 1}), up.InputError, "no entry for item 'colour'"),
        (lambda: BASE.prior([1, -1, 1, 1]), up.InputError, ">= 0"),
        (lambda: BASE.bounds(upper=np.ones((2, 4))).solve(), up.InputError, "solve_many"),
        (lambda: up.WeightProblem([[1, 2]], up.Unified()), up.InputError, "one-dimensional"),
        (lambda: up.WeightProblem([1, 2], up.Unified), up.InputError, "paradigm"),
        (lambda: BASE.penalize(lambda a: cp.Variable()).solve(), up.UnboundedError, "without limit"),
    ],
)
def test_errors_name_the_offending_part(build, kind, cause):
    with pytest.raises(kind, match=cause):
        build()


def test_spec_builds_the_same_problem():
    spec = {
        "losses": LOSSES,
        "paradigm": {"name": "unified", "lam": -0.5, "q": 0.5},
        "bounds": {"lower": 0.15},
        "prior": [1, 2, 3, 4],
        "groups": [{"items": ["hog", "lbp"], "at_most": 0.5}],
        "linear": [{"A": [[0, 0, 1, -1]], "exactly": [0.1]}],
    }
    built = (
        BASE.bounds(lower=0.15)
        .prior([1, 2, 3, 4])
        .group(["hog", "lbp"], at_most=0.5)
        .linear([0, 0, 1, -1], exactly=0.1)
    )
    assert_allclose(up.WeightProblem.from_spec(spec).solve().weights, built.solve().weights)
    assert up.WeightProblem.from_spec({"Losses": [1, 2], "gamma": 3}).paradigm == up.ExponentialDecay(3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bonds": {}}, "Did you mean 'bounds'"),
        ({"bounds": {"uper": 1}}, "Did you mean 'upper'"),
        ({"paradigm": {"lamb": 1}}, "Did you mean 'lam'"),
        ({"paradigm": "RootLos"}, "Did you mean 'RootLoss'"),
        ({"paradigm": {"lam": 1, "gamma": 2}}, "describe no paradigm"),
        ({"paradigm": {"lam": "1+1"}}, "finite number"),
        ({"format_version": 2}, "format_version"),
        ({"groups": [{"at_most": 1}]}, "'items'"),
    ],
)
def test_bad_specs(change, cause):
    with pytest.raises(up.InputError, match=cause):
        up.WeightProblem.from_spec({"losses": [1, 2], "paradigm": {"lam": 1, "q": 2}} | change)
