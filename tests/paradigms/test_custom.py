import copy
import json
import math
import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from sklearn.base import clone

import strategies
import upcvx as up
from oracle import cases, error, exact_weights


def fermi_dirac(a):
    return -cp.entr(a) - cp.entr(1 - a)


def test_a_typed_power_solves_the_reference_cases():
    for case in cases("simplex")[::3] + cases("simplex")[-100:]:
        custom = up.Custom(lambda a, case=case: case["lam"] * a ** case["q"])
        assert_allclose(custom.weights(case["losses"]), case["weights"], rtol=0, atol=1e-14)


@settings(max_examples=12)
@given(strategies.problems())
def test_a_linear_term_moves_no_weight(problem):
    losses, lam, q = problem
    weights = up.Custom(lambda a: lam * (a**q - a) + 2).weights(losses)
    assert error(weights, exact_weights(losses, lam, q)) < 1e-14


@pytest.mark.parametrize(
    ("function", "twin"),
    [
        (lambda a: 2 * a**1.5, up.Unified(2, 1.5)),
        (lambda a: -(a**0.9999), up.Unified(-1, 0.9999)),
        (lambda a: a**-0.0001 / 4, up.Unified(0.25, -0.0001)),
        (lambda a: 3 * a**1, up.Unified(3, 1)),
        (lambda a: 3 * a**0, up.Unified(3, 0)),
        (lambda a: -0.5 * cp.entr(a), up.Entropy(0.5)),
        (lambda a: cp.rel_entr(a, 1), up.Entropy(1)),
        (lambda a: -2 * cp.log(a), up.LogBarrier(2)),
        (lambda a: cp.square(a + 1) - 2 * a - 1, up.Unified(1, 2)),
    ],
)
def test_it_agrees_with_the_built_in_paradigms(function, twin):
    custom = up.Custom(function)
    losses = [0.4, 0.9, np.inf, 0.7]
    for method in ("weights", "value", "coefficients", "jacobian"):
        assert_allclose(getattr(custom, method)(losses), getattr(twin, method)(losses), atol=1e-12)
    a = cp.Variable(2, value=[0.3, 0.7])
    assert custom.penalty(a).value == pytest.approx(twin.penalty(a).value)
    assert custom.explain().sparse == twin.explain().sparse


def test_it_is_a_plain_value():
    custom = up.Custom(fermi_dirac)
    for twin in (
        pickle.loads(pickle.dumps(custom)),
        copy.deepcopy(custom),
        clone(custom, safe=False),
        up.Custom(penalty=lambda x: -cp.entr(-x + 1) - cp.entr(x)),
    ):
        assert twin == custom
        assert hash(twin) == hash(custom)
        assert_allclose(twin.weights([0, np.log(9)]), [0.75, 0.25])
    assert up.Custom(lambda a: cp.exp(a + 1)) != up.Custom(lambda a: cp.logistic(a + 1))
    with pytest.raises(AttributeError):
        custom.formula = None


def test_its_repr_is_a_formula_that_reads_back():
    custom = up.Custom(lambda a: 0.5 * cp.huber(a - 0.1, 0.05) - 2 * cp.sqrt(1 - a) + cp.abs(a - 0.3) + a**-2)
    assert eval(repr(custom), {"Custom": up.Custom, **vars(cp)}) == custom


def test_an_unpickled_one_solves_without_cvxpy():
    script = (
        "import pickle, sys; pickle.load(sys.stdin.buffer).weights([1, 2]); print('cvxpy' in sys.modules)"
    )
    data = pickle.dumps(up.Custom(fermi_dirac))
    assert subprocess.run([sys.executable, "-c", script], input=data, capture_output=True).stdout.split() == [
        b"False"
    ]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a: cp.sum_squares(a), "not elementwise"),
        (lambda a: cp.square(a - cp.mean(a)), "not elementwise"),
        (lambda a: cp.square(a - 1 / a.size), "number of items"),
        (lambda a: cp.square(a - np.array([0.2, 0.8])), "prior"),
        (lambda a: cp.Parameter(nonneg=True, value=1) * a**2, "Parameter"),
        (lambda a: cp.square(a - cp.Variable()), "other than the weights"),
        (lambda a: cp.square(a[0]), "elementwise"),
        (lambda a: np.exp(a), "CVXPY expression"),
        (lambda a: 1.0, "CVXPY expression"),
        (cp.Variable() ** 2, "function"),
        (lambda a: np.inf * a**2, "finite"),
        (lambda a: -cp.log(-1 - a), "no range"),
    ],
)
def test_what_is_no_penalty_is_refused(function, cause):
    with pytest.raises(up.InputError, match=cause):
        up.Custom(function)


@pytest.mark.parametrize(
    "function", [lambda a: a**0.9999, lambda a: -(a**1.0001), lambda a: a**2 - a**3, lambda a: (a - 0.5) ** 3]
)
def test_a_penalty_that_is_not_convex_is_refused_with_a_chord(function):
    with pytest.raises(up.NonConvexError, match=r"is not convex.*above its chord"):
        up.Custom(function)


@pytest.mark.parametrize(
    ("function", "advice"),
    [(lambda a: a * cp.log(a), "cp.entr"), (lambda a: 1 / a, "inv_pos"), (lambda a: a * a, "cp.square")],
)
def test_a_refusal_says_how_to_write_what_dcp_cannot_prove(function, advice):
    with pytest.raises(up.NonConvexError, match=f"DCP cannot prove.*{advice}") as refusal:
        up.Custom(function)
    assert "not convex" not in str(refusal.value)


def test_too_few_items_for_its_interval_are_infeasible():
    capped = up.Custom(lambda a: -cp.log(0.5 - a))
    assert_allclose(capped.weights([1, 1, 1]), 1 / 3)
    with pytest.raises(up.InfeasibleError, match="no 2 such weights"):
        capped.weights([[1, 1, 1], [1, 1, np.inf]])


def test_a_slope_that_drowns_in_rounding_is_an_error():
    with pytest.raises(up.SolveError, match="uncertain"):
        up.Custom(lambda a: cp.square(a + 1e12)).weights([0, 0.3])


@pytest.mark.parametrize(
    ("function", "limit"),
    [
        (lambda a: a - 2 * cp.sqrt(a), 1),
        (fermi_dirac, np.inf),
        (lambda a: cp.huber(a, 2), 4),
        (lambda a: -a, -1),
    ],
)
def test_the_limit_of_the_slope(function, limit):
    assert up.Custom(function).slope_limit == limit


@pytest.mark.parametrize(
    ("function", "interval", "convex"),
    [
        (fermi_dirac, (0, 1), True),
        (lambda a: a**1.0001, (0, 1), True),
        (lambda a: a**3, (0, 1), True),
        (lambda a: a**3, (-1, 1), False),
        (lambda a: a**0.9999, (0, 1), False),
        (lambda a: a**2 - a**3, (0, 1), False),
        (lambda a: a**2 - a**3, (0, 0.3), None),
        (lambda a: a * cp.log(a), (0, 1), None),
        (lambda a: a * np.log(a), (0, 1), None),
        (lambda a: a * math.log(a), (0, 1), None),
        (lambda a: np.abs(a + 1e8) - 1e8 - a / 3, (0, 1), None),
        (lambda a: np.asarray(a, dtype=np.float32) * np.float32(0.3), (0, 1), None),
        (lambda a: np.log(np.exp(a)), (0, 1), None),
        (lambda a: 1e-30 * np.sin(6 * a), (0, 1), False),
        (lambda a: np.minimum(a, 0.5), (0, 1), False),
        (lambda a: np.where(a > 0.5, 1.0, 0.0), (0, 1), False),
        (lambda a: a**2 + 1e-4 * np.exp(-(((a - 0.3) / 1e-3) ** 2)), (0, 1), False),
        (lambda a: a**2 + 1e-9 * np.sqrt(a), (0, 1), False),
        (lambda a: a if a < 0.4 else 0.4, (0, 1), False),
    ],
)
def test_verdicts(function, interval, convex):
    verdict = up.classify_penalty(function, interval)
    assert verdict.convex is convex
    assert bool(verdict) == (convex is True)
    json.dumps(verdict.to_dict(), allow_nan=False)
    if convex is False:
        chord = verdict.witness
        assert chord.midpoint == pytest.approx((chord.left + chord.right) / 2)
        excess = function(chord.midpoint) - (function(chord.left) + function(chord.right)) / 2
        assert chord.excess == pytest.approx(excess, abs=0)
        assert excess > 0
    else:
        assert verdict.witness is None


@pytest.mark.parametrize(
    ("function", "interval", "cause"),
    [
        (lambda a: np.sum(np.exp(a)), (0, 1), "not elementwise"),
        (lambda a: np.exp(a) - np.max(a), (0, 1), "not elementwise"),
        (lambda a: np.log(-1 - a), (0, 1), "no finite value"),
        (lambda a: a.missing, (0, 1), "neither"),
        (np.exp, (1, 0), "greater than"),
        (np.exp, 1, "pair"),
    ],
)
def test_what_cannot_be_classified_is_refused(function, interval, cause):
    with pytest.raises(up.InputError, match=cause):
        up.classify_penalty(function, interval)


def test_numbers_beyond_the_floats_are_refused():
    with pytest.raises(up.InputError, match="range of floats"):
        up.Custom(lambda a: cp.square(1e200 * a)).weights([0, 1])


@pytest.mark.parametrize(
    ("penalty", "slope"),
    [
        (lambda a: cp.norm(cp.vstack([a, np.ones(a.shape)]), axis=0), lambda a: a / np.hypot(a, 1)),
        (lambda a: cp.norm(cp.vstack([a, 1 - a]).T, axis=1), lambda a: (2 * a - 1) / np.hypot(a, 1 - a)),
        (lambda a: cp.log_sum_exp(cp.vstack([a, -a]), axis=0), np.tanh),
        (lambda a: cp.max(cp.vstack([a, 4 * a**2]), axis=0), lambda a: 8 * a),
        (lambda a: cp.norm(cp.vstack([a - 0.1, a - 0.9]), 1, axis=0) + a**2, lambda a: 2 * a),
    ],
)
def test_a_reduction_over_a_stack_is_elementwise(penalty, slope):
    expected = np.array([0.26, 0.34, 0.4])
    losses = -slope(expected)  # every marginal cost is then 0
    paradigm = pickle.loads(pickle.dumps(up.Custom(penalty)))
    assert_allclose(paradigm.weights(losses), expected, atol=1e-12)
    value = losses @ expected + cp.sum(penalty(cp.Constant(expected))).value
    assert paradigm.value(losses) == pytest.approx(value)
    solution = up.WeightProblem(losses, paradigm).solve("CLARABEL", fallback=False)
    assert_allclose(solution.weights, expected, atol=1e-9)
    assert up.classify_penalty(lambda a: -penalty(a)).convex is False


def test_a_norm_that_reaches_zero_has_a_kink():
    paradigm = up.Custom(lambda a: cp.norm(cp.vstack([3 * a - 1.5, 4 * a - 2]), axis=0))  # 5 * abs(a - 0.5)
    assert_allclose(paradigm.weights([0, 9]), [0.5, 0.5], atol=1e-12)
    curved = up.Custom(lambda a: cp.norm(cp.vstack([3 * a - 0.6, 4 * a - 0.8]), axis=0) + a**2)
    assert not curved.strength_and_penalty[1].is_regular
    assert_allclose(curved.weights([0, 0, 5]), [0.4, 0.4, 0.2], atol=1e-12)
    assert_allclose(curved.jacobian([0, 0, 5])[2], 0, atol=1e-12)
