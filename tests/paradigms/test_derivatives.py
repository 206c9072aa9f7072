import dataclasses

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import upcvx as up
from strategies import PARADIGMS
from upcvx.paradigms import BUILT_IN, PARAMETERS, Explanation, Penalised

LOSSES = np.array([1.3, 0.6, np.inf, 2.2, 0.9])
DIRECTION = np.array([0.3, -1.0, 0.5, 0.2, 0.7])
EVERY = [
    *PARADIGMS,
    up.KSparse(4, 1.5),
    up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a)),
    up.Custom(lambda a: 0.3 * cp.exp(3 * a)),
    up.Custom(lambda a: cp.abs(a - 0.2) / 2 + a**2),
    up.Custom(lambda a: 2 * cp.huber(a, 0.3)),
    up.Custom(lambda a: cp.maximum(a**2, 0.3 * a)),
]


def differences(function):
    """The Jacobian at LOSSES, by central differences."""
    return np.array([function(LOSSES + step) - function(LOSSES - step) for step in 1e-6 * np.eye(5)]).T / 2e-6


@pytest.mark.parametrize("paradigm", EVERY, ids=repr)
class TestEveryParadigm:
    @pytest.mark.parametrize("shape", [(5,), (7, 5)])
    def test_both_products(self, paradigm, shape):
        jacobian = differences(paradigm.weights)
        losses = np.broadcast_to(LOSSES, shape)
        for transpose, expected in ((False, jacobian @ DIRECTION), (True, DIRECTION @ jacobian)):
            for weights in (None, paradigm.weights(losses)):
                found = paradigm.jacobian_product(losses, DIRECTION, transpose=transpose, weights=weights)
                assert_allclose(found, np.broadcast_to(expected, shape), atol=1e-6)
        assert_allclose(paradigm.jacobian(losses), np.broadcast_to(jacobian, (*shape, 5)), atol=1e-6)

    @pytest.mark.parametrize("normalize", [False, True])
    def test_the_gradient_through_the_coefficients(self, paradigm, normalize):
        expected = DIRECTION @ differences(lambda f: paradigm.coefficients(f, normalize=normalize))
        assert_allclose(
            paradigm.coefficients_product(LOSSES, DIRECTION, normalize=normalize), expected, atol=1e-6
        )

    def test_the_gradient_of_the_value(self, paradigm):
        assert_allclose(paradigm.value_gradient(LOSSES), differences(paradigm.value), atol=1e-7)

    @np.errstate(all="ignore")
    def test_the_change_of_the_marginal_costs(self, paradigm):
        weights = np.array([0.1, 0.4, 0, 0.3, 0.2])
        unit = paradigm.lower(LOSSES, 1.0).penalty_scale

        def marginals(losses):
            objective = paradigm.lower(losses, 1.0)
            levels = weights if objective.log_prior is None else weights / np.exp(objective.log_prior)
            values = objective.costs + objective.strength * objective.penalty.slope(levels)
            return np.where(weights > 0, values * unit / objective.penalty_scale, 0.0)

        jacobian = differences(marginals)
        assert_allclose(paradigm.cost_change(LOSSES, weights, DIRECTION), jacobian @ DIRECTION, atol=1e-6)
        assert_allclose(
            paradigm.cost_change(LOSSES, weights, DIRECTION, True), DIRECTION @ jacobian, atol=1e-6
        )


def test_a_direction_runs_along_the_items():
    batch = np.array([[0.1, 0.2, 0.3], [0.5, 0.4, 0.3], [0.9, 0.7, 0.1]])
    expected = np.array([[-1 / 3], [1 / 6], [1 / 6]]) * np.ones(3)
    assert_allclose(up.Unified(1, 2).jacobian_product(batch, [1, 0, 0], axis=0), expected)


def test_a_labelled_direction_is_aligned():
    frame = pd.DataFrame([[1.0, 2, 4], [3, 1, 2]], index=["r", "s"], columns=list("abc"))
    moves = frame**2
    product = up.RootLoss().jacobian_product
    pd.testing.assert_frame_equal(product(frame, moves.iloc[::-1, ::-1]), product(frame, moves.to_numpy()))
    expected = product(frame, [1, 4, 16])
    pd.testing.assert_frame_equal(product(frame, {"c": 16, "a": 1, "b": 4}), expected)
    pd.testing.assert_frame_equal(product(frame.T, moves.loc["r"][::-1], axis=0), expected.T)
    with pytest.raises(up.InputError, match="'z'"):
        product(frame, {"a": 1, "b": 4, "z": 16})
    with pytest.raises(up.InputError, match="shape"):
        product(frame, [1, 2])


def test_weights_that_jump_have_no_derivative():
    for paradigm in (up.Unified(0, 2), up.KSparse(1), up.Custom(lambda a: cp.pos(a - 0.8))):
        with pytest.raises(up.InputError, match="jump"):
            paradigm.jacobian([1, 1, 5])


def test_a_lone_item_is_no_tie():
    assert not up.KSparse(2).jacobian([1, np.inf, np.inf]).any()


def test_a_paradigm_lists_its_calls_and_not_its_hooks():
    calls = {"weights", "value", "coefficients", "explain", "penalty", "as_unified", "parameters"}
    derivatives = {"jacobian", "jacobian_product", "coefficients_product", "value_gradient"}
    for kind in BUILT_IN:
        assert {name for name in dir(kind()) if name[0] != "_"} == calls | derivatives | set(
            kind().parameters
        )
    assert_allclose(up.Unified().jacobian_product([1, 2], v=[1, 0]), [-0.25, 0.25])


def test_a_jacobian_built_in_pieces_matches_the_softmax_formula():
    losses = np.random.default_rng(0).normal(size=(2, 400))
    weights = up.Entropy(1).weights(losses)
    expected = [np.outer(a, a) - np.diag(a) for a in weights]
    assert_allclose(up.Entropy(1).jacobian(losses), expected, atol=1e-16)
    with pytest.raises(up.InputError, match="jacobian_product"):
        up.Entropy(1).jacobian(np.zeros(16_000))


def test_a_new_penalised_paradigm_needs_only_its_penalty():
    class Ridge(Penalised):
        strength_and_penalty = up.Custom(lambda a: cp.square(a + 1) - 2 * a - 1).strength_and_penalty

        def explain(self):
            return Explanation("Ridge", "sum(a*f + a**2)", "NR", True, None, ())

    for method in ("weights", "value", "coefficients", "jacobian"):
        assert_allclose(
            getattr(Ridge(), method)(LOSSES), getattr(up.Unified(1, 2), method)(LOSSES), atol=1e-14
        )


def test_a_paradigm_gets_no_coefficients_or_traits_by_default():
    class Half(up.Paradigm):
        def solve_columns(self, losses):
            return losses / losses.sum(axis=0)

    with pytest.raises(TypeError, match=r"coefficients_and_value.*has_weight_variable"):
        Half()


def test_the_registry_names_every_parameter():
    assert set(PARAMETERS) == {field.name for kind in BUILT_IN for field in dataclasses.fields(kind)}
    assert PARAMETERS["k"] is int
