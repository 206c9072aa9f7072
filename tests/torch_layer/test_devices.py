"""The path of an accelerator, on CPU tensors with every way to NumPy shut, and on a GPU if there is one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from numpy.testing import assert_allclose
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import strategies
import upcvx as up
from oracle import convex_lam, error, exact_weights
from strategies import PARADIGMS
from tests.torch_cases import CALLS, LOSSES, gate, gradient, leaf
from upcvx.paradigms.tensors import rules
from upcvx.penalties.power.simplex import simplex_weights
from upcvx.torch import WeightLayer, unified_weights

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
QS = [-20, -5, -1, 1e-5, 0.5, 0.999, 1.00001, 1.03, 1.3, 1.5, 1.97, 2, 2.5, 9]


class WithoutFloat64(TorchDispatchMode):
    """Refuse float64 as Apple's GPUs do, also inside our operator."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.upcvx.solve.default:
            with WithoutFloat64():
                return function.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)
        result = function(*args, **kwargs or {})
        if getattr(result, "dtype", None) == torch.float64:
            raise TypeError(f"{function} gave float64.")
        return result


@pytest.fixture(autouse=True, scope="module")
def _stay_in_pytorch():
    def refuse(*args, **kwargs):
        raise AssertionError("A tensor left PyTorch.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rules, "suits_numpy", lambda losses: False)
        for way_out in ("numpy", "__array__", "cpu"):
            patch.setattr(torch.Tensor, way_out, refuse)
        yield


def batch(shape):
    losses = np.random.default_rng(0).integers(1, 400, shape) / 64
    losses[1, 2] = np.inf
    return losses


def test_leaving_pytorch_or_float32_is_noticed():
    with pytest.raises(AssertionError, match="left PyTorch"):
        WeightLayer(gate())(leaf())
    with WithoutFloat64(), pytest.raises(TypeError, match="float64"):
        torch.ones(1).double()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
@pytest.mark.parametrize("name", CALLS)
def test_every_call_matches_numpy_in_both_precisions(paradigm, name, device):
    def call(losses):
        return CALLS[name](paradigm, losses)

    losses = batch((6, 5))
    wide = leaf(losses).to(device)
    assert_allclose(call(wide).tolist(), call(losses), rtol=1e-14, atol=1e-15)
    expected = call(wide).float(), gradient(call, wide).float()
    narrow = leaf(losses, torch.float32)
    with WithoutFloat64():
        found = call(narrow), gradient(call, narrow)
    assert_close(found, expected, rtol=1e-4, atol=2e-5, check_device=False)


@given(strategies.problems())
def test_weights_match_mpmath(problem):
    losses, lam, q = problem
    assert error(up.Unified(lam, q).weights(leaf(losses)).tolist(), exact_weights(losses, lam, q)) < 1e-14


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("q", QS)
@pytest.mark.parametrize(("shape", "size"), [((700, 7), 1.0), ((30, 200), 0.3), ((30, 200), 300.0)])
def test_large_batches_with_and_without_a_prior(q, shape, size, device):
    losses = batch(shape)
    paradigm = up.Unified(convex_lam(size / abs(q * (q - 1)), q), q)
    layer = WeightLayer(paradigm)
    for spread in (0, 2, 12):
        prior = np.exp2(np.random.default_rng(1).integers(0, spread + 1, shape[1]))
        expected = up.WeightProblem.over(shape[1], paradigm).prior(prior).solve_many(losses).weights
        found = layer(leaf(losses).to(device), prior=leaf(prior) if spread else None)
        assert_allclose(found.tolist(), expected, rtol=0, atol=1e-13)
        narrow, narrow_prior = leaf(losses, torch.float32), leaf(prior, torch.float32) if spread else None
        with WithoutFloat64():
            found = layer(narrow, prior=narrow_prior)
        assert_allclose(found.tolist(), expected, rtol=0, atol=2e-5 if abs(q) <= 2 else 1e-3)


def test_learnt_and_per_head_parameters_in_float32():
    layer = WeightLayer(up.Unified(2, 1.4), learn=("lam", "q"))
    lams, qs = torch.tensor([[2.0], [-1.0], [3.0]]), leaf([[1.4], [0.4], [3.5]], torch.float32)

    losses = leaf(dtype=torch.float32)

    def gradients():
        both = layer(losses)[:, 0].sum() + unified_weights(losses[:, None], lams, qs)[..., 0].sum()
        return torch.autograd.grad(both, [losses, qs, *layer.parameters()])

    with WithoutFloat64():
        found = gradients()
    assert_close(found, gradients())


@pytest.mark.parametrize("paradigm", PARADIGMS, ids=repr)
@pytest.mark.parametrize("name", CALLS)
def test_a_backward_pass_reads_no_value_and_makes_no_tensor_elsewhere(paradigm, name):
    losses = torch.empty(LOSSES.shape, device="meta", requires_grad=True)
    result = CALLS[name](paradigm, losses)
    assert torch.autograd.grad(result, losses, torch.ones_like(result))[0].is_meta


@pytest.mark.parametrize("shape", [(5, 3), (300, 20)])
def test_a_kernel_makes_no_tensor_on_the_default_device(shape):
    losses, prior = torch.tensor(100 * batch(shape)), torch.tensor(batch(shape)).clamp(max=7)
    qs = torch.tensor(np.resize(QS, shape[1]))
    strengths = torch.arange(shape[1]).double()
    with torch.device("meta"):
        found = [paradigm.coefficients_and_value(losses)[1] for paradigm in PARADIGMS]
        found += [simplex_weights(losses, strengths, qs, log_prior) for log_prior in (None, prior)]
    assert all(each.is_cpu and each.isfinite().all() for each in found)


@pytest.mark.parametrize(("losses", "message"), [([1, np.nan], "NaN"), ([np.inf], "absent"), ([-1], ">= 0")])
def test_bad_losses_are_refused_on_the_device(losses, message):
    with pytest.raises(up.InputError, match=message):
        up.RootLoss().weights(leaf(losses))


def test_a_strength_beyond_float32_is_an_error():
    with WithoutFloat64(), pytest.raises(up.SolveError, match="float32"):
        up.Entropy(1e-60).weights(torch.tensor([1.0, 2.0]))
