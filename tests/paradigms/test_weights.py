import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import strategies
import upcvx as up
from oracle import cases, convex_lam, error, exact_weights
from strategies import FIXED_OBJECTIVE, PARADIGMS


def test_reference_cases():
    for case in cases("simplex"):
        weights = up.Unified(case["lam"], case["q"]).weights(case["losses"])
        assert_allclose(weights, case["weights"], rtol=0, atol=1e-14)
        assert_array_equal(weights == 0, np.equal(case["weights"], 0))


@given(strategies.problems())
def test_matches_mpmath(problem):
    losses, lam, q = problem
    assert error(up.Unified(lam, q).weights(losses), exact_weights(losses, lam, q)) < 1e-14


@pytest.mark.parametrize(
    "q", [-20, -5, -1, 1e-5, 0.5, 0.999, 1.0005, 1.03, 1.3, 1.5, 1.97, 2, 2.5, 4.5, 9, 30]
)
@pytest.mark.parametrize(("shape", "size"), [((700, 7), 1.0), ((30, 200), 0.3), ((30, 200), 300.0)])
def test_large_batches_match_mpmath_and_single_problems(q, shape, size):
    losses = np.random.default_rng(0).normal(size=shape).round(2)
    losses[1, 2] = np.inf
    paradigm = up.Unified(convex_lam(size / abs(q * (q - 1)), q), q)
    weights = paradigm.weights(losses)
    assert_allclose(weights[:30], [paradigm.weights(row) for row in losses[:30]], rtol=0, atol=1e-14)
    assert_allclose(weights.sum(axis=1), 1, rtol=0, atol=1e-13)
    if shape[1] < 10:
        assert error(weights[0], exact_weights(losses[0], paradigm.lam, q)) < 1e-14


@pytest.mark.parametrize(
    ("losses", "paradigm", "weights", "value"),
    [
        ([1, 2, 4], up.Unified(1, 2), [3 / 4, 1 / 4, 0], 15 / 8),
        ([0, 1.5], up.Unified(1, 3), [3 / 4, 1 / 4], 13 / 16),
        ([3, 4], up.Unified(-24 / 5, 0.5), [16 / 25, 9 / 25], -84 / 25),
        ([0, 8], up.Unified(9 / 16, -1), [3 / 4, 1 / 4], 5),
        ([3, 4], up.ExponentialDecay(2), [4 / 7, 3 / 7], 12 / 7),
        ([1, 4], up.ExponentialDecay(1.5), [16 / 17, 1 / 17], (17 / 16) ** -0.5),
        ([0, 0, 4], up.ExponentialDecay(3), [0.5, 0.5, 0], 0),
        ([1, 9], up.RootLoss(0.5), [3 / 4, 1 / 4], 4),
        ([0, 9], up.RootLoss(0.5), [1, 0], 3),
        ([0, 9], up.RootLoss(1), [0.5, 0.5], 9),
        ([1, 3], up.LogLoss(), [3 / 4, 1 / 4], np.log(3)),
        ([0, 2 * np.log(3)], up.Entropy(2), [3 / 4, 1 / 4], -2 * np.log(4 / 3)),
        ([0, 8], up.LogBarrier(3), [3 / 4, 1 / 4], 2 - 3 * np.log(3 / 16)),
        ([1, 2, 4], up.KSparse(2), [0.6, 0.4, 0], 1.4 + 2.5 * 0.52),
        ([0, 0, 1], up.Unified(2, 1), [0.5, 0.5, 0], 2),
        ([1, 1, 2], up.Unified(2, 0), [0.5, 0.5, 0], 7),
        ([1e9 + 1, 1e9 + 2, 1e9 + 4], up.Unified(1, 2), [3 / 4, 1 / 4, 0], 1e9 + 15 / 8),
    ],
)
def test_exact_examples(losses, paradigm, weights, value):
    solution = up.WeightProblem(losses, paradigm).solve()
    for found, worth in (
        (paradigm.weights(losses), paradigm.value(losses)),
        (solution.weights, solution.value),
    ):
        assert_allclose(found, weights, rtol=0, atol=1e-14)
        assert worth == pytest.approx(value, rel=1e-14, abs=1e-20)


@pytest.mark.parametrize(
    ("losses", "lam", "q", "weights"),
    [  # from mpmath; rounding q, or bisecting the multiplier in float64, gives other answers
        ([1, 2, 4], 1, -0.0001, [0.999866551273, 1.00082128066e-4, 3.33665985307e-5]),
        ([0, 1], 1e4, 1.0001, [0.731054908, 0.268945092]),
        ([1, 2, 4], 1, 1.5, [0.915739709642, 0.084260290358, 0]),
        ([1, 2, 3, 4, 5], 1, -8, 0.2 + 1.4222e-9 * np.array([2, 1, 0, -1, -2])),
        (1e-10 * np.array([1, 2, 4]), 1e-10, 2, [0.75, 0.25, 0]),
        ([0, 0, 1], 2.0**40, 1 + 2.0**-40, [0.422318798, 0.422318798, 0.155362403]),
        ([0, 0, 0, 0, 1], 2.0**45, 1 + 2.0**-45, np.array([np.e, np.e, np.e, np.e, 1]) / (4 * np.e + 1)),
        ([0, 1], 1, 50, [0.923266638091, 0.076733361909]),
        ([0, 9.99], 1, 10, [0.999888839475, 1.11160524942e-4]),
    ],
)
def test_inputs_that_other_libraries_get_wrong(losses, lam, q, weights):
    paradigm = up.Unified(lam, q)
    assert_allclose(paradigm.weights(losses), weights, rtol=0, atol=1e-9)
    for solver in (None, "SCS"):
        solution = up.WeightProblem(losses, paradigm).solve(solver)
        assert_allclose(solution.weights, weights, rtol=0, atol=1e-9)
        assert_array_equal(solution.weights == 0, np.equal(weights, 0))


def test_a_best_item_of_tiny_prior():
    losses = np.column_stack([np.zeros(2000), np.geomspace(1e-3, 1e9, 2000)])
    prior = [1e-12, 1]
    problem = up.WeightProblem.over(2, up.Unified(1, -3)).prior(prior)
    weights = problem.solve_many(losses).weights
    for row in (0, 700, 1400, 1999):
        assert error(weights[row], exact_weights(losses[row], 1, -3, prior)) < 1e-12


def test_tied_zero_losses_are_not_a_unique_optimum():
    assert up.WeightProblem([0, 0, 1], up.ExponentialDecay(2)).solve().unique is not True


def test_costs_that_overflow_keep_their_weight():
    assert (
        error(
            up.Unified(1e-300, -200).weights([0, 1e20]), [1 - (a := mp.mpf("5e317") ** (-mp.mpf(1) / 201)), a]
        )
        < 1e-14
    )


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
class TestEveryParadigm:
    losses = np.array([1.3, 0.6, 2.2, 0.9])

    def test_any_axis_and_shape(self, paradigm):
        batch = np.random.default_rng(0).uniform(1, 2, (3, 4, 5))
        for method in (paradigm.weights, paradigm.value, paradigm.coefficients):
            assert_allclose(method(batch, axis=1), np.apply_along_axis(method, 1, batch), atol=1e-13)
        assert paradigm.weights(np.empty((0, 3))).shape == (0, 3)

    def test_an_absent_item_drops_out(self, paradigm):
        padded = np.insert(self.losses, 1, np.inf)
        assert paradigm.value(padded) == pytest.approx(paradigm.value(self.losses))
        for method in (
            paradigm.weights,
            paradigm.coefficients,
            lambda f: up.WeightProblem(f, paradigm).bounds(lower=0.01).solve().weights,
        ):
            assert_allclose(method(padded), np.insert(method(self.losses), 1, 0), atol=1e-14)

    def test_jacobian_matches_finite_differences(self, paradigm):
        steps = 1e-6 * np.eye(4)
        numeric = (paradigm.weights(self.losses + steps) - paradigm.weights(self.losses - steps)).T / 2e-6
        assert_allclose(paradigm.jacobian(self.losses), numeric, atol=1e-7)
        directions = np.random.default_rng(0).normal(size=(3, 4))
        assert_allclose(
            paradigm.jacobian_product([self.losses] * 3, directions), directions @ numeric.T, atol=1e-6
        )

    def test_equal_losses_get_equal_weights(self, paradigm):
        assert_allclose(paradigm.weights([2, 2, 2]), 1 / 3)

    def test_explains_its_sparsity(self, paradigm):
        assert paradigm.explain().sparse == (paradigm.weights([1, 20, 300]).min() == 0)


@pytest.mark.parametrize("paradigm", FIXED_OBJECTIVE, ids=repr)
def test_coefficients_are_the_gradient_of_the_value(paradigm):
    losses, steps = np.array([1.3, 0.6, 2.2, 0.9]), 1e-6 * np.eye(4)
    gradient = (paradigm.value(losses + steps) - paradigm.value(losses - steps)) / 2e-6
    assert_allclose(paradigm.coefficients(losses), gradient, atol=1e-8)
    assert_allclose(paradigm.coefficients(losses, normalize=True), gradient / gradient.sum(), atol=1e-7)


def test_jacobian_diagonal_does_not_cancel():
    assert up.Entropy(1).jacobian([0, 50])[0, 0] == pytest.approx(-np.exp(-50), rel=1e-12, abs=0)


def test_extreme_gamma():
    assert_allclose(
        up.ExponentialDecay(1000).coefficients([1, 2, 4, 8, 16], normalize=True),
        (shares := 2 ** (-np.arange(5) * 1000 / 999)) / shares.sum(),
    )
    assert_allclose(
        up.ExponentialDecay(1 + 2.0**-30).weights([1e8, 1e8 * (1 + 2.0**-30)]),
        [1 / (1 + np.exp(-1)), 1 / (1 + np.e)],
        rtol=1e-8,
    )


def test_kinds_and_labels_come_back():
    paradigm, frame = (
        up.Unified(),
        pd.DataFrame([[1, 2, 4], [2, 1, 4]], index=["r", "s"], columns=list("abc")),
    )
    expected = pd.DataFrame([[0.75, 0.25, 0.0], [0.25, 0.75, 0.0]], index=frame.index, columns=frame.columns)
    pd.testing.assert_frame_equal(paradigm.weights(frame), expected)
    pd.testing.assert_series_equal(paradigm.weights(frame.loc["r"]), expected.loc["r"])
    pd.testing.assert_series_equal(paradigm.value(frame.T, axis=0), pd.Series(15 / 8, frame.index))
    assert paradigm.weights({"a": 1, "b": 2}) == {"a": 0.75, "b": 0.25}
    assert paradigm.weights(frame.to_numpy(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("losses", "cause"),
    [
        ([1, np.nan], "NaN"),
        ([], "empty"),
        ([[1, 2], [3]], "ragged"),
        (3.0, "scalar"),
        (["1", "2"], "text"),
        ([1j, 2], "complex"),
        ([-np.inf, 1], "-inf"),
        ([np.inf, np.inf], "absent"),
        ([-1, 2], "negative"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (np.broadcast_to(1.0, 10**9), "limit"),
    ],
)
def test_bad_losses_name_the_cause(losses, cause):
    for call in (up.RootLoss().weights, lambda f: up.WeightProblem(f, up.RootLoss())):
        with pytest.raises(up.InputError, match=cause):
            call(losses)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: up.ExponentialDecay(0.8), r"gamma >= 1.*\bm\b"),
        (lambda: up.RootLoss(1.5), r"\(0, 1\]"),
        (lambda: up.Entropy(-1), "concave"),
        (lambda: up.LogBarrier(0), "greater than 0"),
        (lambda: up.KSparse(0), "at least 1"),
        (lambda: up.KSparse(3).weights([1, 2]), "exceeds"),
        (lambda: up.NormRegularization(-1, 0.5), "other cells"),
        (lambda: up.RootLoss().penalty(None), "as_unified"),
        (lambda: up.Unified().weights([1, 2], axis=1), "axis"),
        (lambda: up.LogLoss().jacobian([0, 1]), "zero loss"),
    ],
)
def test_bad_parameters_name_the_cause(make, cause):
    with pytest.raises(up.InputError, match=cause):
        make()


def test_labelled_entries_of_a_dict_keep_their_labels():
    losses = {"a": pd.Series({"r": 1.0, "s": 2.0}), "b": pd.Series({"s": 1.0, "r": 2.0})}
    assert up.Unified().weights(losses)["b"].to_dict() == {"r": 0.25, "s": 0.75}
    assert up.Unified().value(losses).to_dict() == {"r": 15 / 8, "s": 15 / 8}
    nested = {name: column.to_dict() for name, column in losses.items()}
    assert up.Unified().weights(nested)["b"] == {"r": 0.25, "s": 0.75}
