"""Gradients are checked against finite differences, and values against the NumPy calls and the case files."""

import copy
import io
import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import upcvx as up
from coupled_cases import problem_of
from oracle import cases
from tests.torch_cases import CALLS, CELLS, EVERY, FERMI_DIRAC, LOSSES, gate, gradient, leaf
from upcvx.torch import WeightLayer


class Both(torch.nn.Module):
    """A layer's weights and its value, for functional_call."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, losses, prior):
        return self.layer(losses, prior=prior), self.layer.value(losses, prior=prior)


def check_with_parameters(layer, losses=LOSSES, prior=None, check=gradcheck):
    both = Both(layer)
    names = [name for name, _ in both.named_parameters()]

    def call(tensor, own_prior, *steps):
        return functional_call(both, dict(zip(names, steps, strict=True)), (tensor, own_prior))

    assert check(call, (leaf(losses), prior, *(leaf(0.1) for _ in names)), atol=1e-6, rtol=1e-5)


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
        lambda paradigm: gate(paradigm).prior([[1, 2, 3, 2], [3, 1, 1, 2]]),
    ],
    ids=["plain", "gate", "prior", "total", "prior by row"],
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


def test_several_threads_give_the_same_weights():
    losses = np.random.default_rng(0).normal(size=(9000, 32))
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = CELLS[1].weights(torch.tensor(losses))
    finally:
        torch.set_num_threads(threads)
    assert_allclose(found, CELLS[1].weights(losses), rtol=0, atol=1e-14)


def test_task_losses_in_a_list_or_a_dict():
    first, second = leaf(1.0), leaf(2.0)
    up.Unified(1, 2).value([first, second, np.inf]).backward()
    assert (first.grad, second.grad) == (0.75, 0.25)
    weights = up.Unified(1, 2).weights({"depth": first, "edges": second})
    assert weights == {"depth": 0.75, "edges": 0.25}
    assert torch.autograd.grad(weights["depth"], second)[0] == 0.25


def test_integers_become_floats():
    assert_close(up.Unified(1, 2).weights(torch.tensor([1, 2, 4])), torch.tensor([0.75, 0.25, 0]))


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


@pytest.mark.parametrize("call", [FERMI_DIRAC.weights, WeightLayer(gate())])
def test_a_second_derivative_is_refused_even_beside_other_terms(call):
    losses = leaf()
    (first,) = torch.autograd.grad(call(losses).flatten()[0] + losses.sin().sum(), losses, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        first.square().sum().backward()


PRIOR = [[0.1, 0.2, 0.3, 0.4], [2.0, 1.0, 0.5, 3.0]]
PENALISED = [*CELLS, up.Unified(1, 1.5), up.Entropy(0.7), up.LogBarrier(0.4)]


@pytest.mark.parametrize("paradigm", [*PENALISED, FERMI_DIRAC, up.Unified(2, 1)], ids=repr)
@pytest.mark.parametrize("prior", [PRIOR, PRIOR[0], [1, 0, 1e-4, 2]], ids=["by row", "shared", "lopsided"])
def test_a_prior_acts_as_in_a_problem(paradigm, prior):
    losses = np.where([[0, 0, 0, 1], [0, 0, 0, 0]], np.inf, LOSSES)
    expected = up.WeightProblem.over(4, paradigm).prior(prior).solve_many(losses)
    layer = WeightLayer(paradigm)
    assert_allclose(layer(leaf(losses), prior=leaf(prior)).detach(), expected.weights, atol=1e-12)
    assert_allclose(layer.value(leaf(losses.T), 0, prior=leaf(np.transpose(prior))).detach(), expected.value)


def test_a_prior_under_the_entropy_shifts_the_logits():
    def softmax(prior):
        return (prior.log() - leaf() / 0.7).softmax(-1)

    def layer(prior):
        return WeightLayer(up.Entropy(0.7))(leaf(), prior=prior)

    assert_close(gradient(layer, leaf(PRIOR)), gradient(softmax, leaf(PRIOR)))


@pytest.mark.parametrize("paradigm", PENALISED, ids=repr)
def test_a_prior_and_the_parameters_have_two_derivatives(paradigm):
    layer = WeightLayer(paradigm, learn=paradigm.parameters)
    losses = np.where([[0, 0, 0, 1], [0, 0, 0, 0]], np.inf, LOSSES)
    check_with_parameters(layer, losses, leaf(PRIOR))
    check_with_parameters(layer, losses, leaf(PRIOR[0]), check=gradgradcheck)


@pytest.mark.parametrize(
    "problem",
    [gate(), gate(CELLS[3]), gate(FERMI_DIRAC), gate(up.Custom(lambda a: cp.exp(a))), up.Custom(cp.exp)],
    ids=repr,
)
def test_a_prior_has_a_gradient_under_constraints_and_any_smooth_penalty(problem):
    check_with_parameters(WeightLayer(problem), prior=leaf(PRIOR))


def test_the_value_under_caps_is_cvar_even_at_ties():
    # The worst half of (3, 1, 5, 2) is (5, 3); in the second row two losses share the last place.
    losses = leaf([[3.0, 1, 5, 2], [3, 3, 5, 2]])
    cvar = -WeightLayer(up.WeightProblem.over(4).bounds(upper=0.5)).value(-losses)
    assert_close(cvar, leaf([4, 4]))
    cvar.sum().backward()
    assert_close(losses.grad[0], leaf([0.5, 0, 0.5, 0]))
    assert_close(losses.grad[1, :2].sum(), leaf(0.5))


@pytest.mark.parametrize("paradigm", [CELLS[1], up.ExponentialDecay(2), FERMI_DIRAC], ids=repr)
def test_the_value_with_penalties_has_a_gradient_and_a_hessian(paradigm):
    value = WeightLayer(gate(paradigm).quadratic(np.eye(4) + 0.3, 0.1)).value
    assert gradcheck(value, leaf(), atol=1e-6)
    assert gradgradcheck(value, leaf(), atol=1e-6, fast_mode=True)


@pytest.mark.parametrize("paradigm", [CELLS[0], CELLS[1], up.Entropy(0.7), FERMI_DIRAC], ids=repr)
@pytest.mark.parametrize("make", [lambda paradigm: up.WeightProblem.over(4, paradigm), gate])
def test_limits_across_rows_hold_over_the_whole_batch_and_pass_gradcheck(paradigm, make):
    losses = np.random.default_rng(0).uniform(size=(2, 2, 4)) + np.array([0, 0.5, 0.6, 1])
    learn = () if paradigm is FERMI_DIRAC else paradigm.parameters
    layer = WeightLayer(make(paradigm).across_rows(at_most=1.15), learn=learn)
    assert layer(leaf(losses)).sum(dim=(0, 1)).max().item() == pytest.approx(1.15)
    check_with_parameters(layer, losses, leaf([1.0, 2.0, 1.5, 1.0]))


def test_exact_totals_under_the_entropy_are_sinkhorn():
    def sinkhorn(losses):
        plan = (-losses).exp()
        for _ in range(100):
            plan = plan / plan.sum(0) / 2
            plan = plan / plan.sum(1, keepdim=True)
        return plan

    layer = WeightLayer(up.WeightProblem.over(4, up.Entropy(1)).across_rows(exactly=0.5))
    assert_close(layer(leaf()), sinkhorn(leaf()))
    assert_close(torch.func.jacrev(layer)(leaf()), torch.func.jacrev(sinkhorn)(leaf()))


@pytest.mark.parametrize("paradigm", [None, up.KSparse(2), up.ExponentialDecay(2), up.RootLoss()], ids=repr)
def test_under_constraints_a_tie_or_a_zero_stops_no_other_row(paradigm):
    layer = WeightLayer(up.WeightProblem.over(4, paradigm).bounds(upper=0.45))
    found = gradient(lambda losses: layer(losses)[0], leaf([LOSSES[0], [1, 1, 1, 1], [0, 1, 2, 3]]))
    assert_close(found[0], gradient(layer, leaf(LOSSES[0])))
    assert not found[1:].any()


@pytest.mark.parametrize("make", [lambda paradigm: paradigm, gate], ids=["paradigm", "gate"])
def test_a_paradigm_can_be_replaced(make):
    layer = WeightLayer(make(up.Entropy(2)))
    layer.paradigm = up.Entropy(0.5)
    assert layer.paradigm == up.Entropy(0.5)
    assert_close(layer(leaf()), WeightLayer(make(up.Entropy(0.5)))(leaf()))


def test_annealing_lam_keeps_a_learnt_q_and_its_optimiser():
    layer = WeightLayer(up.Unified(1, 1.5), learn="q")
    (step,) = layer.parameters()
    step.data += 0.3
    annealed = replace(layer.paradigm, lam=0.5)
    layer.paradigm = annealed
    with pytest.raises(up.InputError, match="cannot learn 'q'"):
        layer.paradigm = up.Entropy(1)
    assert layer.paradigm == annealed
    assert next(layer.parameters()) is step


def test_a_state_of_version_0_2_loads():
    layer = WeightLayer(up.Unified(7, 3), learn=("lam", "q"))
    layer.load_state_dict(
        {
            "learnt.lam.step": torch.tensor(0.25),
            "learnt.lam._extra_state": torch.tensor(1.0, dtype=torch.float64),
            "learnt.q.step": torch.tensor(-0.5),
            "learnt.q._extra_state": torch.tensor(2.0, dtype=torch.float64),
        }
    )
    assert layer.paradigm.parameters == pytest.approx({"lam": np.exp(0.25), "q": 1 + np.exp(-0.5)})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_state_in_half_precision_keeps_its_start(dtype):
    state = WeightLayer(up.Unified(1e7, 1.0003), learn=("lam", "q")).state_dict()
    layer = WeightLayer(up.Unified(), learn=("lam", "q"))
    layer.load_state_dict({name: value.to(dtype) for name, value in state.items()})
    assert layer.paradigm == up.Unified(1e7, 1.0003)


@pytest.mark.parametrize("source", [up.Entropy(1), FERMI_DIRAC, gate()], ids=repr)
def test_checkpointed_weights_may_be_masked_in_place(source):
    layer, mask = WeightLayer(source), torch.tensor([1.0, 1.0, 0.0, 1.0])
    found = gradient(lambda losses: checkpoint(layer, losses, use_reentrant=False).mul_(mask), leaf())
    assert_close(found, gradient(lambda losses: layer(losses) * mask, leaf()))


@pytest.mark.parametrize("source", [CELLS[1], FERMI_DIRAC, gate()], ids=repr)
def test_weights_are_contiguous_along_any_dim(source):
    assert WeightLayer(source, dim=1)(torch.rand(2, 4, 3)).is_contiguous()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("paradigm", [*EVERY, up.Custom(lambda a: cp.pos(a - 0.8))], ids=repr)
def test_a_tie_a_zero_or_a_lone_item_stops_no_other_row(paradigm, name):
    def call(losses):
        return CALLS[name](paradigm, losses)[0]

    kinks = [[1, 1, 1, 1], [1, 1, 1, 2], [1, 2, 2, 2], [0, 1, 2, 3], [0, 0, 1, 2]]
    if paradigm is not FERMI_DIRAC:
        kinks.append([1, np.inf, np.inf, np.inf])
    found = gradient(call, leaf([LOSSES[0], *kinks]))
    assert_close(found[:1], gradient(call, leaf(LOSSES[:1])))
    assert not found[1:].any()


@pytest.mark.parametrize(
    "paradigm", [up.ExponentialDecay(2), up.ExponentialDecay(1.3), up.LogLoss()], ids=repr
)
def test_at_a_zero_loss_the_derivative_is_that_from_above(paradigm):
    assert_close(gradient(paradigm.weights, leaf([2, 0, 5])), gradient(paradigm.weights, leaf([2, 1e-12, 5])))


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
        (lambda: up.Entropy(torch.nn.Parameter(torch.ones(()))), "unified_weights"),
        (lambda: WeightLayer(up.RootLoss())(leaf(), prior=leaf()), "takes no prior"),
        (lambda: WeightLayer(CELLS[0])(leaf(), prior=torch.ones(2)), "prior has shape"),
        (lambda: WeightLayer(CELLS[0])(leaf(), prior=-torch.ones(4)), "prior needs"),
        (lambda: WeightLayer(CELLS[0])(leaf(), prior=torch.zeros(4)), "prior needs"),
        (lambda: WeightLayer(gate().divergence(0.1))(leaf(), prior=leaf()), "Give that a base"),
        (lambda: WeightLayer(up.Custom(lambda a: cp.abs(a - 0.2) + a**2))(leaf(), prior=leaf()), "kink"),
        (lambda: WeightLayer(gate(up.KSparse(3))).value(leaf()), "no fixed objective"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(up.InputError, match=message):
        mistake()


def test_tensors_serve_as_categories_positions_and_numbers():
    problem = up.WeightProblem([1, 2, 4], total=torch.tensor(2.0))
    problem = problem.group_by(torch.tensor([0, 0, 1]), at_most=1.5).group(torch.tensor([0]), at_most=1)
    assert_allclose(problem.solve().weights, [1, 0.5, 0.5], atol=1e-12)
