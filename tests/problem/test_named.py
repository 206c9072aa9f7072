import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import upcvx as up

RNG = np.random.default_rng(0)
F = np.array([0.1, 0.5, 0.9, 0.3, 0.7])
X = RNG.normal(size=(8, 5))
Y = RNG.normal(size=8)
SHARES = np.array([0.05, 0.1, 0.4, 0.15, 0.3])


def by_cvxpy(write, total=1):
    a = cp.Variable(5, nonneg=True)
    added = write(a)
    objective = F @ a + 0.5 * cp.sum_squares(a) + (added if isinstance(added, cp.Expression) else 0)
    constraints = [cp.sum(a) == total] + ([] if isinstance(added, cp.Expression) else [added])
    value = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    return a.value, value


@pytest.mark.parametrize("total", [1, 3])
@pytest.mark.parametrize(
    ("named", "typed"),
    [
        (lambda p, t: p.least_squares(X, Y[:, None], 0.3), lambda a, t: 0.3 * cp.sum_squares(X @ a - Y)),
        (lambda p, t: p.least_squares(sp.csc_matrix(X), 1), lambda a, t: cp.sum_squares(X @ a - 1)),
        (lambda p, t: p.quadratic(X.T @ X, 0.3), lambda a, t: 0.3 * cp.sum_squares(X @ a)),
        (lambda p, t: p.turnover(SHARES, cost=F / 3), lambda a, t: F / 3 @ cp.abs(a - SHARES)),
        (lambda p, t: p.turnover(t * SHARES, at_most=0.3), lambda a, t: cp.norm1(a - t * SHARES) <= 0.3),
        (
            lambda p, t: p.divergence(0.05).turnover(0, at_most=np.inf),
            lambda a, t: cp.sum(cp.rel_entr(a, t / 5)) <= 0.05,
        ),
        (
            lambda p, t: p.divergence(0.05, "chi2", t * SHARES),
            lambda a, t: cp.sum(cp.square(a - t * SHARES) / (t * SHARES)) <= 0.05,
        ),
        (lambda p, t: p.effective_size(4.5), lambda a, t: cp.norm2(a) <= t / 4.5**0.5),
        (
            lambda p, t: p.group_by(pd.Categorical([7, 7, 0, 2, 0]), at_most=0.4 * t),
            lambda a, t: cp.hstack([a[0] + a[1], a[2] + a[4], a[3]]) <= 0.4 * t,
        ),
    ],
)
def test_a_named_part_is_its_formula(named, typed, total):
    problem = named(up.WeightProblem(F, up.Unified(0.5, 2), total=total), total)
    solution = problem.solve()
    weights, value = by_cvxpy(lambda a: typed(a, total), total)
    assert_allclose(solution.weights, weights, atol=2e-4)
    assert solution.value == pytest.approx(value, abs=1e-6)
    model, exported = problem.to_cvxpy()
    model.solve("CLARABEL")
    assert_allclose(exported.value, weights, atol=1e-3)


def test_synthetic_control_against_non_negative_least_squares():
    exact = nnls(np.vstack([X - Y[:, None], np.ones(5)]), np.r_[np.zeros(8), 1])[0]
    solution = up.WeightProblem.over(list("abcde")).least_squares(1e6 * X, 1e6 * Y).solve()
    assert_allclose(solution.weights, exact / exact.sum(), atol=1e-12)
    assert solution.unique


def test_an_optimum_that_is_not_unique_says_so():
    solution = up.WeightProblem.over(3).least_squares([[1, 1, 0]], [0.5]).solve()
    assert solution.unique is False
    assert "not unique" in str(solution)
    with pytest.raises(up.InputError, match="no derivative"):
        solution.jacobian_product([1, 0, 0])


def test_the_default_base_is_the_prior_on_the_items_that_are_present():
    losses = [*F, np.inf]
    before = up.WeightProblem(losses).prior([*SHARES, 1]).divergence(0.1).solve()
    after = up.WeightProblem(losses).divergence(0.1).prior([*SHARES, 1]).solve()
    given = up.WeightProblem([*F, -9]).divergence(0.1, base=[*SHARES, 0]).solve()
    for solution in (before, after, given):
        assert solution.weights[5] == 0
        assert solution.weights[:5] @ np.log(solution.weights[:5] / SHARES) == pytest.approx(0.1)
        assert np.ptp(np.diff(np.log(solution.weights[:5] / SHARES)) / np.diff(F)) < 1e-8  # a tilt


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda p: p.turnover(SHARES, at_most=0), SHARES),
        (lambda p: p.divergence(0, base=SHARES), SHARES),
        (lambda p: p.prior(SHARES).divergence(0, "chi2"), SHARES),
        (lambda p: p.prior(SHARES).effective_size(5), 0.2),
    ],
)
def test_a_limit_that_leaves_one_point(build, expected):
    solution = build(up.WeightProblem(F, up.Entropy())).solve()
    assert_allclose(solution.weights, expected, rtol=1e-14)
    assert solution.targets[0].shadow_price is None


WIDE = RNG.normal(size=(6, 20)) * np.logspace(-2, 0, 20)
SINGULAR = np.cov(WIDE, rowvar=False)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    "rounded",
    [
        lambda q: q,
        np.float32,
        lambda q: np.float32(q).astype(float),
        lambda q: q.round(max(1, 7 - round(np.log10(q.max())))),
    ],
)
def test_rounding_in_a_covariance_is_accepted_and_removed(rounded, unit):
    matrix = up.WeightProblem.over(20).quadratic(rounded(unit * SINGULAR)).parts[0].term.matrix / unit
    assert_allclose(matrix, SINGULAR, atol=1e-5)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-14


def path_laplacian(count):
    steps = sp.eye_array(count - 1, count, k=1) - sp.eye_array(count - 1, count)
    return steps.T @ steps


@pytest.mark.parametrize(
    "matrix",
    [
        1e-12 * np.array([[1, 2], [2, 1]]),
        np.diag([1e12, -1]),
        np.diag([1e6, -1]),
        -np.eye(2),
        np.array([[0, 1], [1, 0]]),
        SINGULAR - 1e-7 * np.diag(SINGULAR.diagonal()),
        path_laplacian(300) @ path_laplacian(300) - 1e-3 * sp.eye_array(300),
    ],
)
def test_an_indefinite_matrix_is_refused_with_a_direction(matrix):
    with pytest.raises(up.NonConvexError, match="direction") as caught:
        up.WeightProblem.over(matrix.shape[0], domain="orthant").quadratic(matrix)
    direction = pickle.loads(pickle.dumps(caught.value)).direction
    assert direction @ (matrix @ direction) < 0


def test_large_sparse_data_stay_sparse():
    count = 3000
    bending = path_laplacian(count) @ path_laplacian(count)
    problem = (
        up.WeightProblem(RNG.random(count), up.Entropy())
        .group_by(np.arange(count) % 50, exactly=0.02)
        .group([1, 2], at_most=1e-4)
        .linear(sp.eye_array(10, count), at_least=1e-5)
        .subject_to(lambda a: a[:20] >= a[20:40] / 2)
    )
    assert problem.to_form().rows.matrix.nnz == count + 2 + 10 + 40
    assert_allclose(problem.solve().weights.reshape(-1, 50).sum(axis=0), 0.02)
    assert problem.quadratic(bending).parts[-1].term.matrix.nnz == bending.nnz


@pytest.mark.parametrize(
    "limits", [{"exactly": [0, 0.5, 0]}, {"at_most": [1, 0, 0]}, {"at_least": [1, 0, -1]}]
)
def test_sparse_rows_that_hold_items_at_zero_are_like_dense_ones(limits):
    rows = np.zeros((3, 9000))
    rows[0, :10] = 1
    rows[1, 10:30] = 2
    problem = up.WeightProblem(np.linspace(0, 1, 9000), up.Unified(50, 2))
    dense, sparse = (problem.linear(matrix, **limits).solve() for matrix in (rows, sp.csr_array(rows)))
    assert_allclose(sparse.weights, dense.weights, rtol=1e-9)
    assert_allclose(sparse.shadow_prices["linear"], dense.shadow_prices["linear"], rtol=1e-7)


def test_typed_rows_have_no_limit_on_their_number():
    problem = up.WeightProblem(RNG.random(6000), up.Entropy(0.1))
    typed = problem.subject_to(lambda a: a <= 1 / 3000).solve()
    assert_allclose(typed.weights, problem.bounds(upper=1 / 3000).solve().weights, rtol=1e-9)


def test_the_builder_keeps_copies_and_leaves_its_inputs_alone():
    inputs = [F.copy(), 4 * X, Y.copy(), SHARES.copy(), sp.csr_array(np.tile(4 * X, (600, 1)))]
    losses, matrix, target, shares, rows = inputs
    problem = up.WeightProblem(losses, up.Entropy()).least_squares(matrix, target).prior(shares)
    problem = problem.turnover(shares, 0.1).linear(matrix, at_most=99).bounds(lower=shares / 2)
    problem.linear(rows, at_most=99)
    assert_allclose([rows[:8].toarray(), matrix], [4 * X, 4 * X])
    assert_allclose(shares, SHARES)
    expected = pickle.loads(pickle.dumps(problem)).solve().weights
    for array in inputs[:4]:
        array[:] = 0
    assert_allclose(problem.solve().weights, expected)


def test_targets_stand_beside_what_was_reached():
    problem = up.WeightProblem([1, 2, 4], up.Unified()).effective_size(1.5)
    solution = problem.group_by(["oil", "tech", "tech"], at_most={"oil": 0.6}, name="sector").solve()
    table = pd.DataFrame(solution.targets)
    assert table[["part", "row"]].fillna("").to_numpy().tolist() == [
        ["effective_size", ""],
        ["sector", "oil"],
        ["sector", "tech"],
    ]
    assert_allclose(table[["at_most", "reached"]], [[np.inf, 1 / 0.52], [0.6, 0.6], [np.inf, 0.4]])
    assert solution.effective_size == pytest.approx(1 / 0.52)
    assert "sector[oil]: 0.6 (at most 0.6); shadow price -0.6" in str(solution)


def test_a_frame_of_categories_gives_cells():
    people = pd.DataFrame({"age": ["old", "young", "old", "old"], "region": [1, 1, 1, 2]}, index=list("wxyz"))
    shares = pd.Series({("young", 1): 0.5, ("old", 2): 0.1, ("old", 1): 0.4})
    problem = up.WeightProblem.over(people.index, up.Entropy())
    assert_allclose(problem.group_by(people[::-1], exactly=shares).solve().weights, [0.2, 0.5, 0.2, 0.1])
    with pytest.raises(up.InputError, match="'x' has no category"):
        problem.group_by(people.replace("young", None), at_most=1)


def test_named_parts_in_a_spec():
    spec = {
        "total": 2,
        "least_squares": {"X": dict(zip("abcde", X.T, strict=True)), "y": Y.tolist(), "strength": 2},
        "quadratic": [{"Q": (X.T @ X).tolist()}],
        "turnover": {"previous": 0.4, "cost": 0.1, "at_most": 1},
        "divergence": {"at_most": 0.5, "kind": "chi2"},
        "effective_size": {"at_least": 2},
        "group_by": {"categories": [7, 7, 0, 0, 0], "at_least": {"7": 1}},
    }
    built = up.WeightProblem.over(5, total=2).least_squares(X, Y, 2).quadratic(X.T @ X)
    built = built.turnover(0.4, 0.1, at_most=1).divergence(0.5, "chi2").effective_size(2)
    found = up.WeightProblem.from_spec(spec).solve()
    assert_allclose(found.weights, built.group([0, 1], at_least=1).solve().weights, atol=1e-10)
    assert found.names == tuple("abcde")


def test_a_matrix_labelled_on_one_axis_has_the_other_in_the_same_order():
    matrix = np.array([[4.0, 1], [1, 2]])
    for given in (pd.DataFrame(matrix, columns=["b", "a"]), pd.DataFrame(matrix, ["b", "a"])):
        assert up.WeightProblem.over(["a", "b"]).quadratic(given).solve()["b"] == pytest.approx(0.25)


BASE = up.WeightProblem(F, up.Entropy())


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: BASE.least_squares(X.T, Y), "Pass X.T"),
        (lambda: BASE.least_squares(X, Y[1:]), "8 observations"),
        (lambda: BASE.least_squares(X, Y * np.nan), "y must be finite"),
        (lambda: BASE.least_squares(X, Y, -1), "concave"),
        (lambda: BASE.quadratic(X), "a row and a column"),
        (lambda: BASE.quadratic([np.eye(5), -np.eye(5)]), "Row 1: Q is not"),
        (lambda: BASE.turnover(SHARES), "cost"),
        (lambda: BASE.turnover(SHARES, at_most=-1), "at least 0"),
        (lambda: BASE.divergence(0.1, "KLD"), "Did you mean 'kl'"),
        (lambda: BASE.effective_size(0), "positive"),
        (lambda: BASE.effective_size(2).with_domain("orthant"), "fixed total"),
        (lambda: BASE.group_by([1, 2], at_most=1), "2 categories for 5"),
        (lambda: BASE.group_by([1, 2, np.nan, 1, 1], at_most=1), "Item 2 has no category"),
        (lambda: BASE.group([False] * 5, at_most=1), "has none"),
        (lambda: BASE.bounds(lower=np.inf), "infinite bound"),
        (lambda: BASE.group([[1]], at_most=1), "flat list"),
        (lambda: BASE.group([1, 1], at_most=1), "twice"),
        (lambda: up.WeightProblem.over(0), "at least 1"),
        (lambda: up.WeightProblem.over("abc"), "list of names"),
        (lambda: up.WeightProblem.over(["a", "a"]), "distinct"),
        (lambda: up.WeightProblem(F, total=0), "greater than 0"),
        (lambda: up.WeightProblem(F, domain="orthant", total=2), "no total"),
        (lambda: up.WeightProblem(F, up.RootLoss(), "orthant"), "fixed penalty"),
        (lambda: BASE.solve(time_limit=0), "time_limit"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(up.InputError, match=cause):
        build()


@pytest.mark.parametrize("kind", ["kl", "chi2"])
def test_a_base_of_counts_is_scaled_to_the_total(kind):
    def solve(total, base):
        return up.WeightProblem(F, up.Unified(0.5), total=total).divergence(0.05, kind, base).solve()

    counts = solve(3, [5, 10, 40, 15, 30])
    divergence = {"kl": lambda a, b: a @ np.log(a / b), "chi2": lambda a, b: np.sum((a - b) ** 2 / b)}[kind]
    assert divergence(counts.weights, 3 * SHARES) == pytest.approx(0.05)
    slope = (solve(3 + 1e-5, SHARES).value - solve(3 - 1e-5, SHARES).value) / 2e-5
    assert counts.shadow_prices["sum"] == pytest.approx(slope, rel=1e-6)


def test_float32_shares_can_be_held_exactly():
    shares = np.float32([0.1, 0.2, 0.3, 0.4])
    problem = up.WeightProblem([1, 2, 3, 4], up.Unified())
    for held in (problem.turnover(shares, at_most=0), problem.divergence(0, base=shares)):
        assert_allclose(held.solve().weights, [0.1, 0.2, 0.3, 0.4], rtol=1e-7)


def test_effective_size_on_the_orthant():
    def solve(size):
        return up.WeightProblem([-1, 0], up.Unified(0.5), "orthant").effective_size(size).solve()

    # (1, 0) projected on the ray through (3, 1), whose effective size is 1.6, and on that through (1, 1).
    assert_allclose(solve(1.6).weights, [0.9, 0.3], atol=1e-10)
    assert_allclose(solve(2).weights, [0.5, 0.5], atol=1e-10)
    slope = (solve(1.6 + 1e-5).value - solve(1.6 - 1e-5).value) / 2e-5
    assert solve(1.6).shadow_prices["effective_size"] == pytest.approx(slope, rel=1e-6)
    with pytest.raises(up.InfeasibleError, match="2 weights"):
        solve(3)


def test_dates_in_nanoseconds_stay_dates():
    dates = np.array(["2020", "2020", "2021"], dtype="datetime64[ns]")
    problem = up.WeightProblem([1, 2, 4]).group_by(dates, at_most={dates[0]: 0.7})
    assert_allclose(problem.solve().weights, [0.7, 0, 0.3], atol=1e-12)
    assert problem.solve().to_dict()["targets"][0]["row"].startswith("2020-01-01")


@pytest.mark.parametrize("paradigm", [up.Unified(-1, 1), up.Custom(lambda a: -a)])
def test_a_linear_penalty_is_a_cost_on_the_orthant(paradigm):
    solution = up.WeightProblem([0.5, 2, 0.1], paradigm, "orthant").bounds(upper=1).solve()
    assert_allclose(solution.weights, [1, 0, 1], atol=1e-12)
    assert solution.value == pytest.approx(-1.4)
    assert up.WeightProblem([0.5, 2], paradigm, total=3).solve().value == pytest.approx(-1.5)


def test_the_prices_under_a_penalty_with_a_kink():
    kinked = up.Custom(lambda a: a**2 + 0.1 * cp.abs(a - 0.2))
    prices = up.WeightProblem([0, 1], kinked).bounds(upper=0.6).solve().shadow_prices
    # The marginal costs at (0.6, 0.4) are 1.3 and 1.9.
    assert prices["sum"] == pytest.approx(1.9)
    assert_allclose(prices["upper bounds"], [-0.6, 0], atol=1e-9)


@pytest.mark.parametrize("paradigm", [up.RootLoss(0.5), up.RootLoss(1), up.LogLoss(), up.KSparse(3, 1.5)])
def test_a_total_multiplies_the_weights_of_a_paradigm_without_a_fixed_penalty(paradigm):
    free = up.WeightProblem(F, paradigm, total=3).solve()
    assert_allclose(free.weights, 3 * paradigm.weights(F), atol=1e-12)
    assert free.value == pytest.approx(3 * paradigm.value(F))
    one = up.WeightProblem(F, paradigm).group([0], at_most=0.1).solve()
    three = up.WeightProblem(F, paradigm, total=3).group([0], at_most=0.3).solve()
    assert_allclose(three.weights, 3 * one.weights, atol=1e-10)
    assert three.value == pytest.approx(3 * one.value)
    assert_allclose(three.jacobian_product(SHARES), 3 * one.jacobian_product(SHARES), atol=1e-9)


def test_typed_parts_forgive_the_rounding_of_float32():
    shares = np.float32([0.1, 0.2, 0.3, 0.4])  # they sum to 1 + 2e-8
    held = up.WeightProblem([1, 2, 3, 4]).subject_to(lambda a: a >= shares)
    assert_allclose(held.solve().weights, shares, atol=3e-7)
    factor = X[:3].astype(np.float32)
    covariance = factor.T @ factor  # its two zero eigenvalues are rounded to either side
    assert np.linalg.eigvalsh(covariance.astype(float))[0] < -1e-9
    typed = up.WeightProblem(F, up.Unified(0.5)).penalize(lambda a: cp.quad_form(a, covariance))
    assert_allclose(typed.solve().weights, by_cvxpy(lambda a: cp.sum_squares(X[:3] @ a))[0], atol=1e-4)


def test_a_typed_indefinite_form_is_refused_with_a_direction():
    Q = np.array([[1.0, 2.0], [2.0, 1.0]])
    with pytest.raises(up.NonConvexError) as refusal:
        up.WeightProblem.over(2).subject_to(lambda a: cp.quad_form(a, Q) <= 1)
    assert refusal.value.direction @ Q @ refusal.value.direction < 0


@pytest.mark.parametrize("limit", [1, 1e-11, 1e-200])
def test_a_row_of_zeros_is_judged_in_the_units_of_its_limit(limit):
    problem = up.WeightProblem([1, 1], up.Entropy())
    assert_allclose(problem.linear([0, 0], at_most=limit).solve().weights, 0.5)
    with pytest.raises(up.InfeasibleError):
        problem.linear([[0, 0], [1, 0]], exactly=[limit, 0.5]).solve()
    assert list(problem.linear([0, 0], at_most=[-limit, 1]).solve_many(on_error="nan").errors) == [0]


def test_an_inner_problem_is_solved_with_the_outer_one():
    z = cp.Variable(2)
    last = pd.Series({"b": 0.7, "a": 0.3})

    def distance(a):
        inner = cp.Problem(cp.Minimize(cp.norm1(z)), [z == a - last])
        return cp.transforms.partial_optimize.partial_optimize(inner, [z])

    problem = up.WeightProblem({"a": 1, "b": 2}, up.Entropy())
    assert_allclose(problem.penalize(distance).solve().weights, [0.3, 0.7], atol=1e-9)
    assert_allclose(problem.subject_to(lambda a: distance(a) <= 0.1).solve().weights, [0.35, 0.65], atol=1e-9)


def test_the_words_of_a_spec_may_be_in_any_letter_case():
    ball = {"at_most": 1 / 16, "kind": "Chi2", "name": "Ball"}
    solution = up.WeightProblem.from_spec({"losses": [0, 1], "domain": "SIMPLEX", "divergence": ball}).solve()
    # Around equal weights the divergence is 4 * (a[0] - 1/2)**2.
    assert solution.weights == pytest.approx([5 / 8, 3 / 8], abs=1e-12)
    assert "Ball" in solution.shadow_prices
