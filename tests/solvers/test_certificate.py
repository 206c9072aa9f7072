"""A certificate never claims less error than there is."""

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
import upcvx as up
from oracle import error, exact_under_rows, exact_weights, objective
from upcvx.base.jobs import Watch
from upcvx.penalties.power import Power
from upcvx.penalties.power.enclosure import response
from upcvx.penalties.separable import Separable
from upcvx.solvers.certificate import conclude
from upcvx.solvers.rows import curved, uncoupled

seeds, noise = st.integers(0, 10**6), st.sampled_from([0, 1e-14, 1e-10, 1e-6, 1e-2])


def disturbed(weights, size, rng):
    weights = abs(weights + size * rng.normal(size=len(weights)))
    return weights / weights.sum()


def judged(problem, weights, multipliers):
    """The solvers' own certificate, with no reference solution to lean on."""
    with np.errstate(all="ignore"):
        return uncoupled.judge(problem.to_form(), weights[:, None], multipliers, 1e-8).certificate.row(0)


@given(strategies.problems(), seeds, noise)
def test_enclosure_under_a_prior_and_bounds(problem, seed, size):
    (losses, lam, q), rng = problem, np.random.default_rng(seed)
    prior, inside = rng.dirichlet(np.ones(len(losses)), 2)
    lower, upper = inside * rng.random() * (seed % 2), inside + rng.random()
    built = up.WeightProblem(losses, up.Unified(lam, q)).prior(prior).bounds(lower, upper)
    exact, solution = exact_weights(losses, lam, q, prior, lower, upper), built.solve("analytic")
    assert error(solution.weights, exact) <= solution.certificate.error_bound < 1e-11
    weights = disturbed(solution.weights, size, rng)
    for verdict in (up.certify(built, weights), judged(built, weights, np.zeros((0, 1)))):
        assert verdict.level == "enclosure"
        assert error(weights, exact) <= verdict.error_bound


@given(strategies.problems(), seeds, noise)
def test_gap_bounds_the_excess_objective(problem, seed, size):
    losses, lam, q = problem
    weights = disturbed(up.Unified(lam, q).weights(losses), size, np.random.default_rng(seed))
    with mp.workdps(60):
        feasible = [mp.mpf(a) / mp.fsum(weights) for a in weights]
        excess = objective(feasible, losses, lam, q) - objective(
            exact_weights(losses, lam, q), losses, lam, q
        )
    assert excess <= up.certify(up.WeightProblem(losses, up.Unified(lam, q)), weights).gap + 1e-40 * abs(
        losses[0]
    )


@given(strategies.losses, st.sampled_from([-2.0, 0.3, 1.2, 2.0, 3.0]), seeds, noise)
def test_kkt_bound_with_rows_that_mpmath_solves_as_bounds(losses, q, seed, size):
    rng, lam, n = np.random.default_rng(seed), 3 / (q * (q - 1)), len(losses)
    upper = rng.dirichlet(np.ones(n)) + 0.1
    problem = up.WeightProblem(losses, up.Unified(lam, q)).linear(np.eye(n), at_most=upper)
    exact = exact_weights(losses, lam, q, upper=upper)
    with np.errstate(all="ignore"):
        answer = uncoupled.solve(problem.to_form(), 1e-8)
    weights, multipliers = answer.weights, answer.multipliers
    weights = disturbed(weights[:, 0], size, rng)
    verdict = judged(problem, weights, multipliers * (1 + size))
    assert error(weights, exact) <= verdict.error_bound
    assert not verdict.ok or error(weights, exact) < 2e-8
    assert size or verdict.ok


@pytest.mark.parametrize(
    ("paradigm", "weights", "multiplier"),
    [
        (up.Unified(1, 2), [0.9, 0.1, 0.0], 1.0),  # held on a row that wants to let go
        (up.Unified(9, 2), [0.5 + 1 / 36, 0.5 - 1 / 36, 0.0], 0.0),  # optimal but for a weight stuck at 0
        (up.Unified(-9, 0.5), [0.5, 0.5, 1e-30], 0.0),  # so small a weight that its Newton step is tiny
        (up.Unified(1, 2), [np.nan, 0.5, 0.5], 0.0),
    ],
)
def test_kkt_rejects_what_a_newton_step_is_blind_to(paradigm, weights, multiplier):
    problem = up.WeightProblem([1, 2 if weights[0] != 0.5 else 1, 4], paradigm).group([0], at_most=0.9)
    assert not judged(problem, np.array(weights), np.array([[multiplier]])).ok


def test_kkt_rejects_digits_lost_to_huge_multipliers():
    problem = (
        up.WeightProblem([1, 2, 3, 4.5], up.Entropy(1)).group([0, 1], exactly=0.3).group([2, 3], exactly=0.7)
    )
    with np.errstate(all="ignore"):
        answer = curved.solve(problem.to_form(), np.full((2, 1), 1e11), Watch()).point
    weights, multipliers = answer.weights, answer.multipliers
    assert not judged(problem, weights[:, 0], multipliers).ok


def test_an_item_exactly_at_the_edge_of_the_support():
    solution = up.WeightProblem([0, 10], up.Unified(1, 10)).solve()
    assert solution.weights.tolist() == [1, 0]
    assert solution.certificate.error_bound < 1e-12


@pytest.mark.parametrize(
    "weights", [[0.75, 0.25, np.nan], [0.8, 0.25, -0.05], [1.5, 0.5, 0], [0.75 + 1e-7, 0.25 - 1e-7, 0]]
)
def test_certify_rejects(weights):
    assert not up.certify(up.WeightProblem([1, 2, 4], up.Unified()), weights).ok


def test_certify_takes_names_and_any_optimum_of_a_linear_problem():
    problem = up.WeightProblem({"a": 1, "b": 1, "c": 2}, up.Unified(0, 2))
    assert up.certify(problem, {"c": 0, "a": 0.9, "b": 0.1}).ok
    assert up.certify(problem, [0.5, 0.4, 0.1]).gap == pytest.approx(0.1)
    with pytest.raises(up.InputError, match="3 items"):
        up.certify(problem, [1, 0])


@pytest.mark.parametrize("q", [0.5, 1.05, 1.1, 1.5, 2, 4])
def test_a_best_item_of_tiny_prior(q):
    losses, lam, prior = [0, 0.5, 0.5 + 1e-9, 3], 1 / (q * (q - 1)), [1e-12, 1, 2, 1]
    solution = up.WeightProblem(losses, up.Unified(lam, q)).prior(prior).solve("analytic", fallback=False)
    assert (
        error(solution.weights, exact_weights(losses, lam, q, prior))
        <= solution.certificate.error_bound
        < 1e-11
    )


@given(strategies.problems())
def test_the_widened_response_brackets_the_exact_one(problem):
    losses, lam, q = problem
    lowered, best = up.WeightProblem(losses, up.Unified(lam, q)).to_form(), np.argmin(losses)
    with np.errstate(all="ignore"):
        low, high = (
            response(lowered.objective.over(lowered.domain), q, np.array([best]), np.array([0.3]), side)[:, 0]
            for side in (-1, 1)
        )
    with mp.workdps(80):
        r = mp.mpf(q) - 1
        bases = [mp.mpf(0.3) ** r + (mp.mpf(losses[best]) - loss) / (mp.mpf(lam) * q) for loss in losses]
        exact = [max(base, 0) ** (1 / r) for base in bases]
        assert all(below <= a <= above + 1e-300 for below, a, above in zip(low, exact, high, strict=True))


def regular_problem(seed, q):
    """Dense rows that bind, with the problem and its weights to 120 digits."""
    rng = np.random.default_rng(seed)
    losses, matrix, lam = rng.random(7), rng.uniform(-1, 1, (3, 7)), 7 ** (q - 1) / (q * (q - 1))
    limits, equal = matrix @ rng.dirichlet(np.full(7, 5.0)), np.array([True, False, False, True])
    problem = up.WeightProblem(losses, up.Unified(lam, q))
    problem = problem.linear(matrix[0], exactly=limits[0]).linear(matrix[1:], at_most=limits[1:])
    solution = problem.solve("analytic")
    rows = np.vstack([matrix, np.ones(7)]), np.append(limits, 1), equal
    return solution, problem, exact_under_rows(losses, lam, q, *rows, solution.weights)


@given(seeds, st.sampled_from([-2.0, 0.5, 1.2, 2.0, 3.0]), st.sampled_from([0, 1e-12, 1e-9]))
def test_the_energy_bound_and_the_gap_are_true_and_tight(seed, q, size):
    solution, problem, exact = regular_problem(seed, q)
    weights = solution.weights * (1 + size * np.random.default_rng(seed).normal(size=7))
    verdict = judged(problem, weights, solution.solved.answer.multipliers)
    actual = error(weights, exact)
    assert actual <= verdict.error_bound < 1e-11 + 1000 * actual
    lam = problem.paradigm.lam
    with mp.workdps(60):
        excess = objective(weights, problem.losses, lam, q) - objective(exact, problem.losses, lam, q)
        relative = max(abs(a - b) / max(a, 1 / 7) for a, b in zip(weights, exact, strict=True))
    assert excess <= verdict.gap < 1e-12 + 1000 * actual
    assert relative <= 2 * verdict.relative_error


def test_the_bound_sees_weights_that_are_optimal_for_slightly_other_limits():
    # The optimum is (0.3, 0.35, 0.35). These have no reduced cost, so only the row's miss shows their error.
    problem = up.WeightProblem([0, 0, 0], up.Unified(0.5, 2)).group([0], at_most=0.3)
    for shift in (1e-9, -1e-9):
        weights = np.array([0.3 + shift, 0.35 - shift / 2, 0.35 - shift / 2])
        verdict = judged(problem, weights, np.array([[2 * (weights[1] - weights[0])]]))
        assert 1e-9 <= verdict.error_bound < 1e-8
        assert -0.05 * shift <= verdict.gap < 1e-10


def test_the_gap_and_the_bound_of_feasible_weights_off_the_optimum():
    # The optimum is (0.25, 0.25, 0.25, 0.25), and these exceed its objective by exactly 2 * shift**2.
    shift = 2.0**-27
    problem = up.WeightProblem([0, 0, 0, 0], up.Unified(1, 2)).group([0, 1], exactly=0.5)
    verdict = judged(problem, 0.25 + np.array([0, 0, shift, -shift]), np.zeros((1, 1)))
    assert shift <= verdict.error_bound < 1.5 * shift
    assert 2 * shift**2 <= verdict.gap < 10 * shift**2


@pytest.mark.parametrize("difference", [2.0**-30, 2.0**-38])
def test_nearly_dependent_rows_get_no_false_proof(difference):
    # The second row fixes the last weight at 0.125, but a tiny breach lets that weight be 0.25.
    matrix = np.array([[1, 1, 0, 0], [1, 1, 0, difference]])
    problem = up.WeightProblem([0, 0, 0, 0], up.Entropy())
    problem = problem.linear(matrix, exactly=matrix @ [0.25, 0.25, 0.375, 0.125])
    verdict = judged(problem, np.full(4, 0.25), np.zeros((2, 1)))
    assert verdict.violation < 1e-9
    assert verdict.error_bound >= 0.125
    assert not verdict.ok


def test_the_curvature_near_a_tiny_weight_proves_nothing_far_from_it():
    problem = up.WeightProblem([0, 0, 0], up.Entropy()).group([0], at_most=0.9)
    assert judged(problem, np.array([0.5, 0.5, 1e-30]), np.zeros((1, 1))).error_bound >= 1 / 3


def test_the_bound_sees_weights_that_are_optimal_for_another_total():
    verdict = judged(up.WeightProblem([0, 0], up.Entropy()), np.full(2, 0.5 + 2.0**-30), np.zeros((0, 1)))
    assert 2.0**-30 <= verdict.error_bound < 2.0**-28


@pytest.mark.parametrize("q", [-3.0, 0.3, 0.99, 1.0, 1.7, 5.0])
def test_the_closed_form_on_the_orthant_owns_up_to_its_rounding(q):
    costs = np.random.default_rng(0).uniform(1, 9, (1, 50)) * (-1 if q > 1 else 1)
    bounds = np.zeros_like(costs), np.full_like(costs, np.inf)
    problem = Separable(costs, 0.3, None, *bounds, total=None)
    weights = Power(q).minimise(problem)
    for cost, weight, bound in zip(costs[0], weights[0], Power(q).error_bound(problem, weights), strict=True):
        with mp.workdps(60):
            slope, r = -mp.mpf(cost) / 0.3, mp.mpf(q) - 1
            exact = (r * slope) ** (1 / r) if r else mp.exp(slope - 1)
        assert error([weight], [exact]) <= bound < 1e-11 * weight


def test_held_weights_are_proved_where_the_penalty_is_flat():
    problem = up.WeightProblem([0, 0, 0, 9], up.Unified(1, 4)).group([0], at_most=0.2)
    solution = problem.solve("analytic")
    assert abs(solution.weights - [0.2, 0.4, 0.4, 0]).max() <= solution.certificate.error_bound < 1e-13


def test_weights_at_the_steep_ends_of_a_penalty_are_judged_by_where_they_belong():
    def verdict(losses):
        problem = up.WeightProblem(losses, up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a)))
        return judged(problem.group([0], at_most=0.9), np.array([1e-20, 1 - 2.0**-52]), np.zeros((1, 1)))

    assert verdict([92, 0]).ok  # the odds are exp(-46)
    assert not verdict([0, 0]).ok


@pytest.mark.parametrize("paradigm", [up.Entropy(0.1), up.Unified(1, 3)], ids=repr)
def test_a_row_of_tiny_weights_is_judged_by_its_own_terms(paradigm):
    free = up.WeightProblem([0, 0, 4], paradigm)
    weights = free.solve("analytic").weights
    assert not judged(free.group([2], at_least=1e-9), weights, np.zeros((1, 1))).ok


def test_the_way_back_to_one_row_must_not_break_another():
    # Once the first weight is down to 0.3, the second row forces the last one up by 1e-8 / tilt.
    tilt = 2.0**-10
    weights = np.array([0.3 + 2e-8, 0.35 - 1e-8, 0.35 - 1e-8])
    row = np.array([0, 1, 1 - tilt])
    problem = up.WeightProblem([0, 0, 0], up.Unified(0.5, 2)).group([0], at_most=0.3)
    problem = problem.linear(row, at_most=row @ weights + 1e-8)
    multipliers = np.array([[weights[1] - weights[0]], [0.0]]) / abs(problem.to_form().rows.as_array()).max()
    assert judged(problem, weights, multipliers).error_bound >= 0.9e-8 / tilt


@pytest.mark.parametrize(
    ("bound", "unique", "ok"), [(9e-5, True, True), (2e-4, True, False), (1, False, True)]
)
def test_a_gap_is_enough_for_a_unique_optimum_only_if_it_proves_the_weights(bound, unique, ok):
    form, zero = up.WeightProblem([0, 1]).to_form(), np.zeros(1)
    weights = np.array([[1.0], [0.0]])
    assert conclude(form, weights, zero, zero + bound, zero, zero, 1e-8, unique=np.array([unique])).ok == ok
