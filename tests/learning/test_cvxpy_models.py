"""Whatever CVXPY solves, `minimize` solves. Expected values come from CVXPY on the plain sum of losses."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize
from numpy.testing import assert_allclose

import upcvx as up
from upcvx.learning.convex import rescaled
from upcvx.learning.convex.model import CvxpyModel

T = np.array([[2.0, -1, 3], [0, -4, 1], [5, 2, 1]])
V = np.array([3.0, -2, 0.5])
TARGETS = (1, 2, 4)
EYE = sp.eye_array(3, format="csr")


def near(target):
    return lambda x, c: cp.sum_squares(x - c * target)


MODELS = {
    "bounds": ({"shape": 3, "bounds": [5, 10]}, near(7 * V)),
    "bounds by entry": (
        {"shape": 3, "bounds": [np.array([-np.inf, 0, 9]), np.array([1, np.inf, 9])]},
        near(V),
    ),
    "bounds from a Parameter": ({"shape": 3, "bounds": [cp.Parameter(value=2.0), None]}, near(V)),
    "nonneg": ({"shape": 3, "nonneg": True}, near(V)),
    "nonpos": ({"shape": 3, "nonpos": True}, near(V)),
    "pos": ({"shape": 3, "pos": True}, near(V)),
    "symmetric": ({"shape": (3, 3), "symmetric": True}, near(T)),
    "PSD": ({"shape": (3, 3), "PSD": True}, near(T)),
    "NSD": ({"shape": (3, 3), "NSD": True}, near(T)),
    "diag": ({"shape": (3, 3), "diag": True}, near(T)),
    "sparsity": ({"shape": (3, 3), "sparsity": ([0, 2], [1, 0])}, near(T)),
    "complex": ({"shape": 3, "complex": True}, near((1 + 2j) * V)),
    "imag": ({"shape": 3, "imag": True}, near((1 + 2j) * V)),
    "hermitian": ({"shape": (3, 3), "hermitian": True}, near(T + 1j * T.T)),
    "three axes": ({"shape": (2, 3, 3)}, near(np.stack([T, -T]))),
    "complex residual": ({"shape": 3}, lambda x, c: cp.sum_squares((1 + 1j) * x - c)),
    "modulus": ({"shape": 3, "complex": True}, lambda x, c: cp.norm1(x - c * 1j * V) ** 2),
    "sparse mask": ({"shape": (3, 3)}, lambda x, c: cp.sum_squares(cp.multiply(EYE, x - c * T))),
    "sparse norm": ({"shape": (3, 3)}, lambda x, c: cp.sum(cp.abs(cp.multiply(EYE, x - c * T)))),
    "indicator": (
        {"shape": 3},
        lambda x, c: near(V)(x, c) + cp.transforms.indicator([cp.norm1(x) <= 2, x >= 0.5]),
    ),
    "Parameter": ({"shape": 3}, lambda x, c: cp.Parameter(value=c, nonneg=True) * cp.norm1(x - c * V)),
    "log_det": ({"shape": (3, 3), "PSD": True}, lambda x, c: 20 - cp.log_det(x) + c * cp.trace(T.T @ T @ x)),
    "matrix_frac": ({"shape": (3, 3), "PSD": True}, lambda x, c: cp.matrix_frac(c * V, x) + cp.trace(x)),
    "lambda_max": (
        {"shape": (3, 3), "symmetric": True},
        lambda x, c: cp.pos(cp.lambda_max(x)) + near(T)(x, c),
    ),
    "nuclear norm": ({"shape": (3, 3)}, lambda x, c: cp.normNuc(x) + near(T)(x, c)),
    "power at 0": ({"shape": 3}, lambda x, c: cp.sum(x**1.5) + near(V)(x, c)),
    "kl_div": ({"shape": 3}, lambda x, c: cp.sum(cp.kl_div(x, c * abs(V)))),
    "inv_pos": ({"shape": 3}, lambda x, c: cp.sum(cp.inv_pos(x)) + near(V)(x, c)),
    "geo_mean": ({"shape": 3}, lambda x, c: near(V)(x, c) - cp.geo_mean(x) + 1),
    "logistic": ({"shape": 3}, lambda x, c: cp.sum(cp.logistic(T @ x - c)) + cp.norm2(x)),
    "quad_over_lin": ({"shape": 3}, lambda x, c: cp.quad_over_lin(x[:2] - c, x[2]) + cp.abs(x[2])),
}


def built(name):
    attributes, loss = MODELS[name]
    try:
        x = cp.Variable(**attributes)
    except (TypeError, ValueError):
        pytest.skip("This version of CVXPY has no such variable.")
    return x, [loss(x, c) for c in TARGETS]


def by_cvxpy(objective, constraints=()):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")


@pytest.mark.parametrize("name", MODELS)
def test_the_plain_sum_is_what_cvxpy_finds(name):
    _, losses = built(name)
    result = up.minimize(up.RootLoss(1), losses)
    assert result.is_global
    assert result.value == pytest.approx(by_cvxpy(sum(losses)), rel=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_the_answer_is_a_fixed_point_of_cvxpys_own_fit(name):
    _, losses = built(name)
    result = up.minimize(up.RootLoss(0.5), losses, tol=1e-5)
    refitted = by_cvxpy(sum(c * loss for c, loss in zip(result.coefficients, losses, strict=True)))
    assert result.coefficients @ result.losses == pytest.approx(refitted, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_bounds_hold_in_any_units(unit):
    x = cp.Variable(bounds=[5 * unit, 10 * unit])
    result = up.minimize(up.RootLoss(1), [cp.square(x - t * unit) for t in (0, 1, 2, 3, 100)])
    assert result.x == pytest.approx(10 * unit, rel=1e-8)  # the mean, 21.2, clipped


def regression(seed):
    rng = np.random.default_rng(seed)
    features, sources, samples = rng.choice([2, 5, 12]), rng.choice([3, 6]), rng.choice([1, 3, 10, 30])
    X = rng.normal(size=(sources, samples, features))
    noise = rng.normal(size=(sources, samples)) * 10 ** rng.uniform(-3, 0, (sources, 1))
    return (
        X,
        X @ rng.normal(size=features) + noise,
        10 ** rng.uniform(-3, 3, features),
        10 ** rng.uniform(-4, 4),
    )


@pytest.mark.parametrize("seed", range(12))
def test_each_feature_may_have_its_own_unit(seed):
    X, y, units, y_unit = regression(seed)
    w = cp.Variable(len(units))
    expected = by_cvxpy(sum(cp.norm2(A @ w - b) for A, b in zip(X, y, strict=True)), [w >= 0])
    losses = [cp.sum_squares((A * units) @ w - b * y_unit) for A, b in zip(X, y, strict=True)]
    result = up.minimize(up.RootLoss(0.5), losses, constraints=[w >= 0])
    assert result.value / y_unit == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("limit", [1e3, 1e9, 1e15])
def test_a_loose_bound_changes_nothing(limit):
    x = cp.Variable()
    result = up.minimize(up.RootLoss(0.5), [cp.square(x - t) for t in (0, 1, 2, 3, 100)], None, [x <= limit])
    assert result.x == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("limit", [1e12, 1e18])
def test_a_loose_bound_changes_no_regression(loss, limit):
    X, y, units, _ = regression(3)
    w = cp.Variable(len(units))
    losses = [loss(A @ w - b) for A, b in zip(X, y, strict=True)]
    result = up.minimize(up.RootLoss(1), losses, constraints=[w <= limit, w >= -limit])
    assert result.value == pytest.approx(by_cvxpy(sum(losses)), rel=1e-6)


def test_variables_that_share_a_name_are_both_returned_and_make_a_start():
    first, second = cp.Variable(name="w"), cp.Variable(name="w")
    losses = [cp.square(second - 2) + 1, cp.square(first - 1) + 1]
    result = up.minimize(up.LogLoss(), losses)
    assert_allclose([result.x["w"], result.x["w #2"]], [1, 2])
    assert_allclose(up.minimize(up.LogLoss(), losses, x0=result.x).x["w #2"], 2)


def test_a_diagonal_variable_is_left_as_cvxpy_leaves_it():
    x, losses = built("diag")
    up.minimize(up.RootLoss(1), losses)
    assert_allclose(x.value.toarray(), np.diag(np.diag(T)) * np.mean(TARGETS), atol=1e-7)


def test_a_failure_leaves_the_variables_alone():
    x = cp.Variable(bounds=[5, 10], value=7.0)
    with pytest.raises(up.InfeasibleError, match=r"constraints\[1\].*attributes") as caught:
        up.minimize(up.LogLoss(), [cp.abs(x), cp.abs(x - 1)], None, [x >= 0, x <= 4])
    assert (x.value, caught.value.parts) == (7.0, ("constraints[1]",))


@pytest.mark.parametrize("as_attribute", [False, True])
def test_a_solver_that_breaks_a_constraint_is_not_believed(monkeypatch, as_attribute):
    x = cp.Variable(bounds=[0, 1] if as_attribute else None)
    monkeypatch.setattr(rescaled, "solve", lambda *_: rescaled.Outcome(cp.OPTIMAL, {x.id: np.array(1.001)}))
    with pytest.raises(up.SolveError, match="breaks"):
        up.minimize(up.RootLoss(1), [cp.square(x - 3)], None, [] if as_attribute else [1e-9 * x <= 1e-9])


def test_a_solver_that_cannot_take_the_model_is_named():
    x = cp.Variable()
    with pytest.raises(up.SolveError, match="OSQP"):
        up.minimize(up.LogLoss(), [cp.exp(x), cp.exp(-x)], solver="OSQP")


@pytest.mark.parametrize("solver", ["SCS", "OSQP"])
def test_a_named_solver_makes_each_fit(solver):
    x = cp.Variable(bounds=[5, 10])
    result = up.minimize(up.Entropy(1e6), [cp.square(x - t) for t in (0, 1, 2, 3, 100)], solver=solver)
    assert result.x == pytest.approx(10, abs=1e-6)


def test_partial_optimize_is_refused_with_a_remedy_that_gives_the_same_optimum():
    x = cp.Variable(name="x")
    slacks = cp.Variable(3)
    losses = [cp.square(x - z - t) + cp.abs(z) for z, t in zip(slacks, (0, 1, 4), strict=True)]
    limits = [slacks >= -1]
    inner = [partial_optimize(cp.Problem(cp.Minimize(loss), limits), [slacks], [x]) for loss in losses]
    for arguments, name in (
        (([losses[0], 2 * inner[1]],), r"losses\[1\]"),
        ((losses, inner[0]), "regularizer"),
        ((losses, None, [inner[0] <= 9]), r"constraints\[0\]"),
    ):
        with pytest.raises(up.InputError, match=f"{name} uses partial_optimize"):
            up.minimize(up.RootLoss(1), *arguments)
    optimum = cp.Problem(cp.Minimize(sum(inner))).solve(cp.CLARABEL)
    assert up.minimize(up.RootLoss(1), losses, constraints=limits).value == pytest.approx(optimum)


def test_a_model_that_is_sent_to_a_worker_shares_no_id_with_what_is_there():
    x = cp.Variable(nonneg=True)
    model = CvxpyModel([cp.square(x - 1), cp.abs(x - 3)], None, [x <= 1.25])
    sent = pickle.loads(pickle.dumps(model))
    assert sent.unknowns.variables[0].id != x.id
    assert sent.constraints[0].id != model.constraints[0].id
    assert sent.fit(np.ones(2), None) == pytest.approx([1.25])
