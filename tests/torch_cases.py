"""What the tests of tests/torch_layer share."""

import cvxpy as cp
import numpy as np
import torch

import upcvx as up
from strategies import PARADIGMS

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
    return torch.tensor(np.array(values), dtype=dtype, requires_grad=True)


def gate(paradigm=CELLS[0]):
    return up.WeightProblem(np.ones(4), paradigm).bounds(upper=0.45).group([0, 1], at_most=0.7)


def gradient(function, losses):
    result = function(losses)
    ramp = torch.arange(1, result.numel() + 1).reshape(result.shape)
    return torch.autograd.grad(result, losses, ramp.to(result.dtype))[0]
