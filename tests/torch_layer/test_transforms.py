"""PyTorch's transforms, against finite differences, the NumPy Jacobian and eager runs."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, vmap
from torch.testing import assert_close

import upcvx as up
from strategies import PARADIGMS
from tests.torch_cases import CALLS, CELLS, FERMI_DIRAC, LOSSES, gate, gradient, leaf
from upcvx.torch import WeightLayer, unified_weights

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")

MASKED = np.array([[1.0, 1.3, np.inf, 1.75], [0.7, 0.4, 0.95, 40.0]])
LAMS = [2.0, 1.0, 3.0, -1.0, 0.5, 1e-7, 30.0, 0.0]
QS = [1.4, 2.0, 3.5, 0.4, -1.0, -17.0, 1.03, 2.0]


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


@pytest.mark.parametrize("paradigm", [*PARADIGMS, up.Unified(1, 1.5), up.KSparse(3)], ids=repr)
@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives(paradigm, name):
    assert gradgradcheck(lambda losses: CALLS[name](paradigm, losses), leaf(MASKED), fast_mode=True)


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
def test_function_transforms(paradigm):
    losses = torch.tensor(MASKED)
    assert_close(vmap(paradigm.weights, in_dims=1)(losses.T), paradigm.weights(losses))
    assert_allclose(vmap(grad(paradigm.value))(losses), paradigm.value_gradient(MASKED), atol=1e-14)
    for jacobian in (jacrev, jacfwd):
        assert_allclose(vmap(jacobian(paradigm.weights))(losses), paradigm.jacobian(MASKED), atol=1e-14)
    assert_close(hessian(paradigm.value)(losses[1]), jacrev(grad(paradigm.value))(losses[1]))


def test_each_order_of_two_modes_is_right_or_refused():
    losses, weights = torch.tensor(LOSSES[0]), up.Entropy(1).weights
    expected = hessian(lambda each: (-each).softmax(0))(losses)
    for outer, inner in [(jacrev, jacrev), (jacfwd, jacrev), (jacrev, jacfwd)]:
        assert_close(outer(inner(weights))(losses), expected)
    with pytest.raises(NotImplementedError, match="nested"):
        jacfwd(jacfwd(weights))(losses)


def test_transforms_of_a_custom_penalty():
    found = vmap(jacrev(grad(FERMI_DIRAC.value)))(torch.tensor(MASKED))
    assert_allclose(found, FERMI_DIRAC.jacobian(MASKED), atol=1e-14)


def test_under_a_problem_a_transform_is_right_or_refused():
    layer, losses = WeightLayer(gate(), learn="lam"), torch.tensor(LOSSES)
    assert_close(jacrev(layer)(losses), torch.autograd.functional.jacobian(layer, losses))
    assert_close(grad(lambda each: layer.value(each).sum())(losses), layer(losses))
    for transform in (vmap, jacfwd):
        with pytest.raises(NotImplementedError, match="WeightProblem"):
            transform(layer)(losses)


def test_gradients_of_the_parameters_for_each_sample():
    layer = WeightLayer(CELLS[1], learn=("lam", "q"))
    steps = dict(layer.named_parameters())
    found = vmap(grad(lambda steps, row: functional_call(layer, steps, row)[0]), (None, 0))(steps, leaf())
    for index, row in enumerate(leaf()):
        expected = torch.autograd.grad(layer(row)[0], list(steps.values()))
        assert_close([each[index] for each in found.values()], list(expected))


@pytest.mark.parametrize("items", [5, 60])
def test_each_head_has_its_own_lam_and_q(items):
    losses = 3 * np.random.default_rng(0).normal(size=(3, len(QS), items, 40))
    found = unified_weights(leaf(losses), leaf(LAMS)[:, None, None], leaf(QS)[:, None, None], dim=2).detach()
    for head, pair in enumerate(zip(LAMS, QS, strict=True)):
        assert_allclose(found[:, head], up.Unified(*pair).weights(losses[:, head], 1), rtol=0, atol=1e-14)


def test_lam_and_q_have_two_derivatives():
    def call(losses, log_scales, qs):
        return unified_weights(losses[:, None], (leaf(LAMS[:-1]) * log_scales.exp())[:, None], qs[:, None])

    inputs = leaf(MASKED), leaf(np.zeros(len(QS) - 1)), leaf(QS[:-1])
    assert gradcheck(call, inputs, check_forward_ad=True, check_batched_grad=True, check_undefined_grad=True)
    assert gradgradcheck(call, inputs, fast_mode=True)


def test_vmap_over_lam_alone():
    found = vmap(lambda lam: unified_weights(torch.tensor([1.0, 2.0, 4.0]), lam, 2))(torch.tensor([1.0, 2.0]))
    assert_close(found, torch.tensor([[0.75, 0.25, 0], [0.625, 0.375, 0]]))


@pytest.mark.parametrize(
    ("lam", "q", "error", "message"),
    [
        (torch.tensor([[1.0], [-1.0]]), 2, up.NonConvexError, "lam=-1.0, q=2.0"),
        (1, torch.tensor([[2.0], [0.5]]), up.NonConvexError, "lam=1.0, q=0.5"),
        (1, 0.5, up.NonConvexError, "lam=1.0, q=0.5"),
        (torch.tensor(torch.nan), 2, up.InputError, "finite"),
        (torch.ones(4), 2, up.InputError, "size 1 along"),
        (torch.ones(3, 1), 2, up.InputError, "must broadcast"),
        ([1, 2], 2, up.InputError, "number"),
    ],
)
def test_a_bad_lam_or_q_is_refused(lam, q, error, message):
    with pytest.raises(error, match=message):
        unified_weights(leaf(), lam, q)


def test_every_paradigm_compiles_to_one_graph():
    paradigms = [*CELLS[:2], up.Entropy(0.7), up.ExponentialDecay(2), up.RootLoss(0.5), up.KSparse(2, 1.5)]

    def network(losses):
        return sum(each.weights(losses) * each.value(losses)[:, None] for each in paradigms)

    assert_close(gradient(compiled(network), leaf(MASKED)), gradient(network, leaf(MASKED)))


def test_tensor_parameters_compile_to_one_graph_for_any_shape():
    layer = WeightLayer(CELLS[1], learn=("lam", "q"))

    def network(losses):
        own = unified_weights(losses, losses[:, :1], 1 + losses[:, 1:2] / 2) + unified_weights(losses, 1, 2)
        return own + layer(losses, prior=losses) * layer.value(losses)[:, None]

    quick = compiled(network, dynamic=True)
    for losses in (LOSSES, np.tile(LOSSES, (3, 2))):
        assert_close(gradient(quick, leaf(losses)), gradient(network, leaf(losses)))


@pytest.mark.parametrize(
    ("start", "learn", "annealed"),
    [(up.Entropy(), (), "temperature"), (CELLS[1], (), "q"), (CELLS[1], "q", "lam")],
)
def test_annealing_does_not_exhaust_the_compiler(start, learn, annealed):
    layer = WeightLayer(start, learn)
    quick = compiled(layer)
    for step in range(1, 11):  # PyTorch gives up after 8 graphs
        for parameter in layer.parameters():
            parameter.data += 0.01
        layer.paradigm = replace(layer.paradigm, **{annealed: 1 + step / 10})
        assert_close(quick(leaf()), layer.paradigm.weights(leaf()))


def test_the_first_call_may_be_a_compiled_one():
    code = (
        "import torch, upcvx as up; paradigm = up.Unified(1, 2)\n"
        "call = torch.compile(lambda f: paradigm.weights(f), backend='eager', fullgraph=True)\n"
        "print(call(torch.tensor([1.0, 2.0, 4.0])).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[0.75, 0.25, 0.0]\n", done.stderr


def test_an_exported_layer_keeps_its_gradient():
    layer = WeightLayer(CELLS[1], learn="q")
    exported = torch.export.export(layer, (leaf(),)).module()
    assert_close(gradient(exported, leaf()), gradient(layer, leaf()))


@pytest.mark.parametrize(
    "arguments",
    [
        ("solve_columns", "Unified", [1.0, 1.5], [leaf()]),
        ("value_of_columns", "KSparse", [2, 2.0], [leaf()]),
        ("coefficients_of_columns", "LogLoss", [], [leaf(LOSSES.T).T]),
        ("solve_columns", "Tuned", [], [leaf(), leaf([[1.5], [3.0]]), leaf([[2.0]]), leaf(LOSSES / 10)]),
    ],
    ids=lambda arguments: arguments[1],
)
def test_the_operator_passes_opcheck(arguments):
    assert set(torch.library.opcheck(torch.ops.upcvx.solve, arguments).values()) == {"SUCCESS"}
