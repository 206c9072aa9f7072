"""The PyTorch layer beside its peers: a forward and a backward pass."""

from functools import partial

import cvxpy as cp
import numpy as np

import upcvx as up
from benchmarks.timing import duration, race, shown, table, times_as_fast

CAP = 0.25
GROUP_CAP = 0.4
GROUPS = 4
CHECKED = 16  # rows whose error is measured


def both_passes(layer, losses, direction):
    import torch

    weights = layer(losses)
    torch.autograd.grad(weights, losses, direction.to(weights.dtype))
    return weights.detach()


def row(job, shape, ours, peer_name, peer, exact):
    """The ratio in each dtype, on one thread and on PyTorch's default number. The rest is for the first."""
    import joblib
    import torch

    generator = torch.Generator().manual_seed(0)
    losses, direction = (torch.randn(shape, generator=generator) for _ in range(2))
    ratios = {}
    runs = []
    default = joblib.cpu_count(only_physical_cores=True)  # PyTorch's, unless OMP_NUM_THREADS is set
    for threads in sorted({1, default}):
        torch.set_num_threads(threads)
        both = []
        for dtype in (torch.float32, torch.float64):
            run = partial(
                both_passes,
                losses=losses.to(dtype, copy=True).requires_grad_(),
                direction=direction.to(dtype),
            )
            times, results = race({"upcvx": partial(run, ours), "peer": partial(run, peer)})
            runs.append((times, results))
            both.append(times_as_fast(times["peer"] / times["upcvx"]))
        ratios[f"float32, float64 on {threads} thread{'s' * (threads > 1)}"] = ", ".join(both)
    torch.set_num_threads(1)
    times, results = runs[0]
    expected = exact(losses[:CHECKED].double())
    errors = (f"{(weights[:CHECKED] - expected).abs().max():.0e}" for weights in results.values())
    return shown(
        {
            "job": f"{job}, {shape[0]:,} x {shape[1]}",
            "peer": peer_name,
            "upcvx": duration(times["upcvx"]),
            **ratios,
            "error: upcvx, peer": ", ".join(errors),
        }
    )


def entmax_layers(_):
    """Errors are from a hundred halvings of the multiplier in float64."""
    import entmax

    from upcvx.torch import WeightLayer

    peers = {
        2.0: ("sparsemax", lambda losses: entmax.sparsemax(-losses)),
        1.5: ("entmax15", lambda losses: entmax.entmax15(-losses)),
        1.3: ("entmax_bisect", lambda losses: entmax.entmax_bisect(-losses, 1.3)),
    }
    for q, peer in peers.items():
        layer = WeightLayer(up.Unified(1 / (q * (q - 1)), q))
        for shape in ((256, 16), (4096, 64), (100_000, 10)):
            yield row(
                f"q = {q:g}", shape, layer, *peer, lambda f, q=q: entmax.entmax_bisect(-f, q, n_iter=100)
            )


def gate_layers(_):
    """Errors are from Clarabel at tight tolerances."""
    import torch
    from cvxpylayers.torch import CvxpyLayer

    from upcvx.torch import WeightLayer

    items = 16
    groups = np.kron(np.eye(GROUPS), np.ones(items // GROUPS))
    gate = up.WeightProblem.over(items, up.Unified(1, 2)).bounds(upper=CAP).linear(groups, at_most=GROUP_CAP)
    losses = cp.Parameter(items)
    a = cp.Variable(items)
    constraints = [a >= 0, a <= CAP, cp.sum(a) == 1, groups @ a <= GROUP_CAP]
    typed = cp.Problem(cp.Minimize(losses @ a + cp.sum_squares(a)), constraints)
    peer = CvxpyLayer(typed, [losses], [a], solver="MOREAU")  # its quickest; diffcp takes 15 times as long

    def solved(values):
        losses.value = values.numpy()
        typed.solve(cp.CLARABEL, tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-13)
        return torch.tensor(a.value)

    def exact(batch):
        return torch.stack([solved(values) for values in batch])

    yield row(
        "a capped and grouped gate",
        (1024, items),
        WeightLayer(gate),
        "cvxpylayers",
        lambda f: peer(f)[0],
        exact,
    )


rows = table(entmax_layers, gate_layers)
