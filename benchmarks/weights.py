"""Weights for a batch of losses."""

from functools import partial

import numpy as np

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table


def _proved_error(paradigm, losses):
    """By the certificate's bound on the first rows, whoever computed them."""
    rows = np.atleast_2d(losses)[:20]

    def error(weights):
        pairs = zip(rows, np.atleast_2d(np.asarray(weights)), strict=False)
        return f"{max(up.certify(up.WeightProblem(f, paradigm), a).error_bound for f, a in pairs):.0e}"

    return error


def weights(_):
    import entmax
    import ot
    import torch

    torch.set_num_threads(1)
    shapes = [(100_000, 10), (1000, 1000)]
    jobs = [(shape, q, 1.0) for q in (1.1, 1.3, 1.7, 3.0, 1.5, 2.0) for shape in shapes]
    jobs += [((10_000, 100), q, 30.0) for q in (1.3, 2.5, 1.5, 2.0)] + [((5,), q, 1.0) for q in (1.3, 3.0)]
    for shape, q, lam in jobs:
        paradigm, f = up.Unified(lam, q), problems.losses(shape)
        scores = -f / (lam * q * (q - 1))
        peers = {"entmax_bisect": partial(entmax.entmax_bisect, torch.from_numpy(scores), q)}
        if q == 1.5:
            peers = {"entmax15": partial(entmax.entmax15, torch.from_numpy(scores))}
        if q == 2:
            peers = {"POT proj_simplex": lambda scores=scores: ot.utils.proj_simplex(scores.T).T}
        job = f"`weights`, {' x '.join(map(str, shape))}, q = {q:g}, lam = {lam:g}"
        yield compare(job, partial(paradigm.weights, f), peers, _proved_error(paradigm, f), "error ≤")


rows = table(weights)
