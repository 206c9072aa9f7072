"""Gradients are checked against finite differences, and values against the NumPy calls and the case files."""

import copy
import io
import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import upcvx as up
from coupled_cases import problem_of
from oracle import cases
from strategies import PARADIGMS

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck  # noqa: E402
from torch.func import functional_call  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from upcvx.torch import WeightLayer  # noqa: E402

LOSSES = np.array([[1.0, 1.3, 2.1, 1.75], [0.7, 0.4, 0.95, 4.0]])
FERMI_DIRAC = up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a))
EVERY = [*PARADIGMS, FERMI_DIRAC]
CELLS = [up.Unified(1, 2), up.Unified(2, 1.4), up.Unified(3, 3.5), up.Unified(-1, 0.4), up.Unified(0.5, -1)]
CALLS = {
    "weights": lambda paradigm, *args: paradigm.weights(*args),
    "value": lambda paradigm, *args: paradigm.value(*args),
    "coefficients": lambda paradigm, *args: paradigm.coefficients(*args),
    "shares": lambda paradigm, *args: paradigm.coefficients(*args, normalize=True),
}


def leaf(values=LOSSES, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def gate(paradigm=CELLS[0]):
    return up.WeightProblem(np.ones(4), paradigm).bounds(upper=0.45).group([0, 1], at_most=0.7)


def gradient(function, losses):
    result = function(losses)
    ramp = torch.arange(1, result.numel() + 1).reshape(result.shape)
    return torch.autograd.grad(result, losses, ramp.to(result.dtype))[0]


def check_with_parameters(layer, losses=LOSSES):
    names = [name for name, _ in layer.named_parameters()]

    def call(tensor, *steps):
        return functional_call(layer, dict(zip(names, steps, strict=True)), tensor)

    assert gradcheck(call, (leaf(losses), *(leaf(0.1) for _ in names)), atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("paradigm", EVERY, ids=repr)
@pytest.mark.parametrize("name", CALLS)
def test_every_call_of_every_paradigm_passes_gradcheck(paradigm, name):
    call = CALLS[name]
    assert_allclose(call(paradigm, leaf()).detach(), call(paradigm, LOSSES))
    assert gradcheck(lambda tensor: call(paradigm, tensor), leaf(), atol=1e-7)
    assert gradcheck(lambda tensor: call(paradigm, tensor, 0), leaf(LOSSES.T), fast_mode=True)


@pytest.mark.parametrize("paradigm", EVERY, ids=repr)
@pytest.mark.parametrize("name", CALLS)
def test_a_masked_item_has_no_gradient_and_changes_no_other(paradigm, name):
    def call(tensor):
        result = CALLS[name](paradigm, tensor)
        return result if name == "value" else result[:4]

    masked = gradient(call, leaf([*LOSSES[0], np.inf]))
    assert_close(masked[:4], gradient(call, leaf(LOSSES[0])))
    assert masked[4] == 0


@pytest.mark.parametrize("paradigm", EVERY, ids=repr)
def test_every_paradigm_passes_gradcheck_under_constraints(paradigm):
    problem = up.WeightProblem(np.ones(4), paradigm).bounds(upper=0.45).linear([1, 2, 0, -1], at_most=0.9)
    assert gradcheck(WeightLayer(problem), leaf(), atol=1e-6)


@pytest.mark.parametrize("paradigm", CELLS, ids=repr)
@pytest.mark.parametrize(
    "make",
    [
        lambda paradigm: paradigm,
        gate,
        lambda paradigm: gate(paradigm).prior([1, 2, 3, 2]),
        lambda paradigm: up.WeightProblem(np.ones(4), paradigm, total=2).prior([1, 2, 0, 2]),
    ],
    ids=["plain", "gate", "prior", "total"],
)
def test_lam_and_q_pass_gradcheck(paradigm, make):
    check_with_parameters(WeightLayer(make(paradigm), learn=("lam", "q")))


@pytest.mark.parametrize(
    ("paradigm", "name"), [(up.Entropy(0.7), "temperature"), (up.LogBarrier(2), "strength")]
)
def test_the_limits_learn_their_strength(paradigm, name):
    check_with_parameters(WeightLayer(paradigm, learn=name))


def test_a_mask_renormalises_the_prior_that_q_acts_on():
    layer = WeightLayer(up.WeightProblem(np.ones(5), CELLS[1]).prior([1, 2, 3, 2, 9]), learn=("lam", "q"))
    without = WeightLayer(up.WeightProblem(np.ones(4), CELLS[1]).prior([1, 2, 3, 2]), learn=("lam", "q"))
    layer(leaf([*LOSSES[0], np.inf]))[0].backward()
    without(leaf(LOSSES[0]))[0].backward()
    assert_close([step.grad for step in layer.parameters()], [step.grad for step in without.parameters()])


def passes_gradcheck(problem, case):
    """In units where the losses vary by about 1, which suit the step of the finite differences."""
    layer, unit = WeightLayer(problem), np.ptp(case["losses"])
    assert_allclose(layer(leaf(case["losses"])).detach(), case["weights"], atol=1e-8)
    return gradcheck(lambda f: layer(unit * f), leaf(case["losses"] / unit), atol=1e-6, fast_mode=True)


@pytest.mark.parametrize("case", cases("constrained"))
def test_the_constrained_cases_pass_gradcheck(case):
    problem = up.WeightProblem(case["losses"], up.Unified(case["lam"], case["q"]))
    assert passes_gradcheck(problem.linear(case["A"], at_most=case["b"]), case)


@pytest.mark.parametrize("case", [case for case in cases("coupled") if np.ptp(case["losses"])])
def test_the_coupled_cases_pass_gradcheck(case):
    assert passes_gradcheck(problem_of(case), case)


def test_training_recovers_lam_and_q():
    losses = torch.tensor(np.random.default_rng(0).uniform(size=(50, 5)))
    target = up.Unified(0.8, 1.6).weights(losses)
    layer = WeightLayer(up.Unified(2, 2.5), learn=("lam", "q")).double()
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        misfit = ((layer(losses) - target) ** 2).sum()
        misfit.backward()
        return misfit

    optimizer.step(closure)
    assert_allclose([layer.paradigm.lam, layer.paradigm.q], [0.8, 1.6], rtol=1e-3)


@pytest.mark.parametrize("paradigm", CELLS, ids=repr)
@given(st.floats(-1e4, 1e4), st.floats(-1e4, 1e4))
def test_no_step_leaves_the_cell(paradigm, lam_step, q_step):
    layer = WeightLayer(paradigm, learn=("lam", "q"))
    assert layer.paradigm.parameters == pytest.approx(paradigm.parameters, rel=1e-15)
    for step, size in zip(layer.parameters(), (lam_step, q_step), strict=True):
        step.data += size
    assert layer.paradigm.explain().cell == paradigm.explain().cell
    losses = leaf(dtype=torch.float32)
    layer(losses)[:, 0].sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (losses, *layer.parameters()))


@pytest.mark.parametrize("source", [CELLS[1], up.ExponentialDecay(2), gate()], ids=["UP", "ED", "gate"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_a_narrow_dtype_only_rounds_the_answer(source, dtype):
    layer, losses = WeightLayer(source), leaf(dtype=dtype)
    wide = losses.detach().double().requires_grad_()
    assert_close(layer(losses), layer(wide).to(dtype))
    assert_close(gradient(layer, losses), gradient(layer, wide).to(dtype))


@pytest.mark.parametrize("source", [CELLS[1], gate()], ids=["paradigm", "gate"])
@pytest.mark.parametrize("shape", [(4,), (4, 3), (2, 4, 3), (1, 2, 3, 4), (0, 4), (4, 0, 2)])
def test_any_batch_shape_and_dim(source, shape):
    dim = shape.index(4)
    losses = leaf(np.random.default_rng(0).uniform(size=shape))
    layer = WeightLayer(source, learn="q", dim=dim)
    rows = losses.movedim(dim, -1).reshape(-1, 4)
    by_row = [layer(row, dim=0) for row in rows]
    assert layer(losses).shape == gradient(layer, losses).shape == shape
    assert_close(list(layer(losses).movedim(dim, -1).reshape(-1, 4)), by_row)
    assert not losses.numel() or gradcheck(layer, losses, fast_mode=True)


def test_task_losses_in_a_list_or_a_dict():
    first, second = leaf(1.0), leaf(2.0)
    up.Unified(1, 2).value([first, second, np.inf]).backward()
    assert (first.grad, second.grad) == (0.75, 0.25)
    weights = up.Unified(1, 2).weights({"depth": first, "edges": second})
    assert weights == {"depth": 0.75, "edges": 0.25}
    assert torch.autograd.grad(weights["depth"], second)[0] == 0.25


def test_integers_become_floats():
    assert_close(up.Unified(1, 2).weights(torch.tensor([1, 2, 4])), torch.tensor([0.75, 0.25, 0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_results_stay_on_the_device():
    layer, losses = WeightLayer(gate(), learn=("lam", "q")).cuda(), leaf().cuda()
    assert layer(losses).device == gradient(layer, losses).device == losses.device


def through_a_file(layer):
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    fresh = WeightLayer(gate(up.Unified(7, 3)), learn=("lam", "q"))
    fresh.load_state_dict(torch.load(file, weights_only=True))
    return fresh


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer)), through_a_file]
)
def test_a_trained_layer_survives_copying(clone):
    layer = WeightLayer(gate(), learn=("lam", "q"))
    layer(leaf())[:, 2].sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    other = clone(layer)
    assert other.paradigm == layer.paradigm != CELLS[0]
    assert_close(other(leaf()), layer(leaf()))
    next(other.parameters()).data += 1
    assert other.paradigm != layer.paradigm


@pytest.mark.parametrize("source", [FERMI_DIRAC, gate().penalize(lambda a: cp.sum_squares(a - 0.1))])
def test_a_layer_with_cvxpy_parts_pickles_after_use(source):
    layer = WeightLayer(source)
    expected = layer(leaf())
    assert_close(pickle.loads(pickle.dumps(copy.deepcopy(layer)))(leaf()), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    layer = WeightLayer(gate(), learn="lam")
    with mode():
        weights = layer(leaf())
    assert not weights.requires_grad
    assert_allclose(weights, gate().solve_many(LOSSES).weights)


@pytest.mark.parametrize("source", [CELLS[1], gate()], ids=["paradigm", "gate"])
def test_autocast_and_an_overflowing_gradient_scaler(source):
    network = torch.nn.Sequential(torch.nn.Linear(4, 4), WeightLayer(source, learn=("lam", "q")))
    with torch.autocast("cpu", torch.bfloat16):
        weights = network(leaf(dtype=torch.float32))
    assert weights.dtype == torch.bfloat16
    assert_close(weights.float(), network(leaf(dtype=torch.float32)), atol=0.03, rtol=0)
    (weights * torch.inf).sum().backward()
    assert not network[0].weight.grad.isfinite().all()  # which is how the scaler learns to skip the step


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_compiled_code_gives_the_same_gradients():
    layer = WeightLayer(gate(), learn=("lam", "q"))

    def network(losses):
        return layer(losses.sin() + 1) * CELLS[1].weights(losses) + up.LogLoss().value(2 * losses)[:, None]

    assert_close(gradient(torch.compile(network, backend="aot_eager"), leaf()), gradient(network, leaf()))


@pytest.mark.parametrize("call", [CELLS[1].weights, CELLS[1].value, WeightLayer(gate())])
def test_a_second_derivative_is_refused_even_beside_other_terms(call):
    losses = leaf()
    (first,) = torch.autograd.grad(call(losses).flatten()[0] + losses.sin().sum(), losses, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        first.square().sum().backward()


@pytest.mark.parametrize("changed", ["losses", "weights"])
def test_a_change_in_place_is_noticed(changed):
    losses = leaf() + 0
    weights = up.ExponentialDecay(2).weights(losses)
    {"losses": losses, "weights": weights}[changed].mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        weights[0, 0].backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: WeightLayer("sparsemax"), "paradigm or a WeightProblem"),
        (lambda: WeightLayer(up.Unified(), learn=("lambda",)), "lam and q"),
        (lambda: WeightLayer(up.RootLoss(), learn="q"), "Use Unified"),
        (lambda: WeightLayer(up.Unified(0, 2), learn="lam"), "linear"),
        (lambda: WeightLayer(gate())(torch.ones(4, 3)), "3 entries along dim -1"),
        (lambda: WeightLayer(gate(), dim=2)(leaf()), "out of range"),
        (lambda: WeightLayer(gate())(LOSSES), "must be a tensor"),
        (lambda: up.Unified().weights(torch.ones(2, dtype=torch.complex64)), "real numbers"),
        (lambda: up.Unified().weights(torch.tensor([1, torch.nan])), "NaN"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(up.InputError, match=message):
        mistake()
