"""What is convex is accepted as it was written, and the rest is refused."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist

import upcvx as up

PAIR = up.WeightProblem([0.0, 0.3])


def least_on_the_segment(function):
    """The first of two weights, by a search on the line."""
    return minimize_scalar(
        lambda t: 0.3 * (1 - t) + function(np.array([t, 1 - t])), bounds=(0, 1), options={"xatol": 1e-10}
    ).x


@pytest.mark.parametrize("exponent", [1.5, 3, 6, 8, 2.7])
def test_a_power_of_a_convex_base_of_either_sign_is_refused(exponent):
    with pytest.raises(up.NonConvexError, match=r"cp\.pos"):
        PAIR.penalize(lambda a: (cp.max(a) - 0.6) ** exponent)
    with pytest.raises(up.NonConvexError, match=r"cp\.pos"):
        PAIR.subject_to(lambda a: (cp.abs(a - 0.3) - 0.4) ** exponent <= 1)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (lambda a: cp.max(a) ** 6, lambda a: a.max() ** 6),
        (lambda a: 9 * (a[0] - 1) ** 6 + 3 * a[0] ** 2, lambda a: 9 * (a[0] - 1) ** 6 + 3 * a[0] ** 2),
        (lambda a: (a[0] - 0.2) ** 1.5, lambda a: abs(a[0] - 0.2) ** 1.5),
        (lambda a: cp.sum_squares(a) ** 1.25, lambda a: (a @ a) ** 1.25),
        (lambda a: cp.quad_form(a, np.diag([1, 2])) ** 1.25, lambda a: (a @ ([1, 2] * a)) ** 1.25),
        (
            lambda a: -cp.geo_mean(a) - cp.geo_mean(cp.hstack([a, 1]), [1, np.e, 2]),
            lambda a: -(a.prod() ** 0.5) - (a[0] * a[1] ** np.e) ** (1 / (3 + np.e)),
        ),
    ],
)
def test_powers_and_means_are_those_typed(typed, plain):
    assert PAIR.penalize(typed).solve()[0] == pytest.approx(least_on_the_segment(plain), abs=1e-5)


def test_exponents_of_a_cone_that_miss_one_are_normalised():
    problem = up.WeightProblem([0, 0, 0, -1]).subject_to(
        lambda a: cp.PowConeND(a[:3], a[3], np.full(3, 0.3333333))
    )
    assert_allclose(problem.solve().weights, 0.25, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_typed_quadratic_form_is_judged_in_any_unit(unit):
    problem = up.WeightProblem.over(2)
    for penalty in (
        lambda a: cp.quad_form(a, unit * np.diag([1, 3])),
        lambda a: -cp.quad_form(a, -unit * np.diag([1, 3])),
    ):
        assert_allclose(problem.penalize(penalty).solve().weights, [0.75, 0.25])
    with pytest.raises(up.NonConvexError):
        problem.subject_to(lambda a: cp.quad_form(a, unit * np.diag([1, -1])) <= 1)


@pytest.mark.parametrize("digits", [lambda D: D, np.float32, lambda D: D.round(5)])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_a_form_need_be_convex_only_where_the_sum_is_fixed(metric, digits):
    points = np.random.default_rng(0).normal(size=(20, 2))
    D = digits(cdist(points, points, metric)).astype(float)
    target = 3 * np.random.default_rng(1).dirichlet(np.ones(20))
    problem = up.WeightProblem(2 * D @ target).quadratic(-D).with_domain(total=3)
    solution = problem.least_squares(np.eye(20), target).solve()
    assert_allclose(solution.weights, target, atol=1e-4)
    assert solution.value == pytest.approx(target @ D @ target, rel=1e-5)
    with pytest.raises(up.NonConvexError, match="orthant"):
        problem.with_domain("orthant").solve()


def test_the_direction_of_concavity_keeps_the_sum():
    Q = np.array([[1e8, 0, 0], [0, 1e-1, 2e-1], [0, 2e-1, 1e-1]])
    with pytest.raises(up.NonConvexError) as caught:
        up.WeightProblem.over(3).quadratic(Q)
    direction = caught.value.direction
    assert direction @ Q @ direction < 0
    assert direction.sum() == pytest.approx(0, abs=1e-12)


def test_a_parameter_needs_its_value_only_at_the_solve():
    cap = cp.Parameter(nonneg=True)
    problem = PAIR.subject_to(lambda a: a[0] <= cap, name="cap")
    with pytest.raises(up.InputError, match="cap holds NaN, or a Parameter with no value"):
        problem.solve()
    cap.value = 0.7
    assert_allclose(problem.solve().weights, [0.7, 0.3])


def test_a_complex_variable_is_refused():
    with pytest.raises(up.InputError, match="complex variable"):
        PAIR.penalize(lambda a: cp.norm(a - cp.Variable(2, complex=True)))


def test_one_negative_lower_bound_is_refused():
    with pytest.raises(up.InputError, match="never negative"):
        PAIR.bounds(lower=-1)
    assert_allclose(PAIR.bounds(lower=[-0.1, 0.2]).bounds(lower=-np.inf).solve().weights, [0.8, 0.2])


def test_prices_are_those_of_the_form_as_it_was_given():
    # On a = (t, total - t) the cost is -2 * strength * t * (total - t), which is least at half the total.
    solution = up.WeightProblem.over(2, total=3).quadratic([[0, -1], [-1, 0]], 5).solve()
    assert solution.value == pytest.approx(-5 * 3**2 / 2)
    assert solution.shadow_prices == pytest.approx({"sum": -5 * 3, "quadratic": -(3**2) / 2})


@given(st.integers(0, 999), st.integers(2, 9), st.sampled_from([1e-9, 1, 1e9]))
def test_a_form_keeps_its_values_whatever_is_added_along_the_sum(seed, count, unit):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(rng.integers(1, 12), count))
    along = 10 * rng.normal(size=count)
    Q = unit * (factor.T @ factor + along + along[:, None])
    (cost,) = up.WeightProblem.over(count, total=2).quadratic(Q).parts
    weights = 2 * rng.dirichlet(np.ones(count))
    assert cost.function(2).value(weights) == pytest.approx(weights @ Q @ weights, abs=1e-9 * unit)
    assert np.linalg.eigvalsh(cost.term.matrix)[0] > -1e-11 * unit
