"""The PyTorch layer beside its peers: a forward and a backward pass."""

from functools import partial

import cvxpy as cp
import numpy as np

import upcvx as up
from benchmarks.timing import compare, table

CAP = 0.25
GROUP_CAP = 0.4
GROUPS = 4


def both_passes(layer, losses, direction):
    import torch

    weights = layer(losses)
    torch.autograd.grad(weights, losses, direction.to(weights.dtype))
    return weights.detach().double().numpy()


def race(job, source, peers, shape, dtype):
    """The accuracy is the distance from upcvx's certified weights in float64."""
    import torch

    from upcvx.torch import WeightLayer

    generator = torch.Generator().manual_seed(0)
    losses = torch.randn(shape, generator=generator, dtype=dtype).requires_grad_()
    direction = torch.randn(shape, generator=generator, dtype=dtype)
    problem = source if isinstance(source, up.WeightProblem) else up.WeightProblem.over(shape[1], source)
    checked = min(shape[0], 256)
    exact = problem.solve_many(losses[:checked].detach().double().numpy()).weights
    run = partial(both_passes, losses=losses, direction=direction)
    bits = torch.finfo(dtype).bits
    return compare(
        f"{job}, {shape[0]} x {shape[1]}, float{bits}, threads: {torch.get_num_threads()}",
        ours=partial(run, WeightLayer(source)),
        peers={name: partial(run, layer) for name, layer in peers.items()},
        accuracy=lambda weights: f"{abs(weights[:checked] - exact).max():.0e}",
        unit="error",
    )


def entmax_jobs():
    import entmax

    peers = {
        2.0: {"sparsemax": lambda losses: entmax.sparsemax(-losses)},
        1.5: {"entmax15": lambda losses: entmax.entmax15(-losses)},
        1.3: {"entmax_bisect": lambda losses: entmax.entmax_bisect(-losses, 1.3)},
    }
    for q, peer in peers.items():
        for shape in ((256, 16), (4096, 64), (100_000, 10)):
            yield f"q = {q:g}", up.Unified(1 / (q * (q - 1)), q), peer, shape


def gate_jobs():
    from cvxpylayers.torch import CvxpyLayer

    for shape in ((256, 16), (1024, 16)):
        items = shape[1]
        groups = np.kron(np.eye(GROUPS), np.ones(items // GROUPS))
        gate = up.WeightProblem.over(items, up.Unified(1, 2)).bounds(upper=CAP)
        gate = gate.linear(groups, at_most=GROUP_CAP)
        losses = cp.Parameter(items)
        a = cp.Variable(items)
        constraints = [a >= 0, a <= CAP, cp.sum(a) == 1, groups @ a <= GROUP_CAP]
        typed = cp.Problem(cp.Minimize(losses @ a + cp.sum_squares(a)), constraints)
        for name, solver in (("cvxpylayers, diffcp", "DIFFCP"), ("cvxpylayers, moreau", "MOREAU")):
            layer = CvxpyLayer(typed, [losses], [a], solver=solver)
            yield "capped and grouped gate", gate, {name: lambda x, layer=layer: layer(x)[0]}, shape


def races(jobs):
    import joblib
    import torch

    default = joblib.cpu_count(only_physical_cores=True)  # PyTorch's, unless OMP_NUM_THREADS is set
    for threads in sorted({1, default}):
        torch.set_num_threads(threads)
        for job, source, peers, shape in jobs:
            for dtype in (torch.float32, torch.float64):
                yield race(job, source, peers, shape, dtype)
    torch.set_num_threads(1)


def entmax_layers(_):
    return races(list(entmax_jobs()))


def gate_layers(_):
    return races(list(gate_jobs()))


rows = table(entmax_layers, gate_layers)
