"""Weights for a batch of losses."""

from functools import partial

import numpy as np

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table
from oracle import error, exact_weights


def _error(paradigm, losses):
    """In the first row, from a bisection in mpmath."""
    exact = exact_weights(np.atleast_2d(losses)[0], paradigm.lam, paradigm.q)
    return lambda weights: f"{float(error(np.atleast_2d(np.asarray(weights))[0], exact)):.0e}"


def weights(_):
    import entmax
    import ot
    import torch

    torch.set_num_threads(1)
    jobs = [(shape, q, 1.0) for q in (2.0, 1.5, 1.3, 3.0) for shape in ((100_000, 10), (2000, 300))]
    jobs += [((10_000, 100), q, 30.0) for q in (2.0, 1.3)]  # most weights are positive
    jobs += [((5,), 1.3, 1.0)]
    for shape, q, lam in jobs:
        paradigm, f = up.Unified(lam, q), problems.losses(shape)
        scores = -f / (lam * q * (q - 1))
        peers = {"entmax_bisect": partial(entmax.entmax_bisect, torch.from_numpy(scores), q)}
        if q == 1.5:
            peers = {"entmax15": partial(entmax.entmax15, torch.from_numpy(scores))}
        if q == 2:
            peers = {"POT proj_simplex": lambda scores=scores: ot.utils.proj_simplex(scores.T).T}
        job = f"`weights`, {' x '.join(map(str, shape))}, q = {q:g}, lam = {lam:g}"
        yield compare(job, partial(paradigm.weights, f), peers, _error(paradigm, f), "error")


rows = table(weights)
