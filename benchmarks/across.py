"""Limits across rows beside POT. Every item gets the same total, and our time includes the certificate."""

from functools import partial

import numpy as np
import ot

import upcvx as up
from benchmarks import problems
from benchmarks.timing import compare, table

ITEMS = 16
PEER_TOLERANCE = 1e-12  # of the whole mass, at which Sinkhorn's method stops
MAX_PEER_STEPS = 100_000


def _ours(paradigm, losses):
    model = up.WeightProblem.over(ITEMS, paradigm).across_rows(exactly=len(losses) / ITEMS)
    return model.solve_many(losses).weights


def _sinkhorn(temperature, losses):
    shares = ot.unif(len(losses)), ot.unif(ITEMS)
    plan = ot.sinkhorn(*shares, losses, temperature, stopThr=PEER_TOLERANCE, numItermax=MAX_PEER_STEPS)
    return plan * len(losses)


def _smooth(lam, losses):
    """The semi-dual, with an unknown for each item. Its plan is ours over the number of rows."""
    rows = len(losses)
    plan = ot.smooth.smooth_ot_semi_dual(
        ot.unif(ITEMS), ot.unif(rows), losses.T, 2 * lam * rows, stopThr=1e-15
    )
    return plan.T * rows


def _miss(weights):
    """The largest relative miss of an item's total or of a row's."""
    misses = np.append(weights.mean(axis=0) * ITEMS, weights.sum(axis=1)) - 1
    return f"{abs(misses).max():.0e}"


def transport(_):
    for rows in (2048, 65_536):
        normal = problems.losses((rows, ITEMS))
        uniform = np.random.default_rng(0).random((rows, ITEMS))
        jobs = [("q = 2", normal, up.Unified(0.5, 2), "smooth transport", partial(_smooth, 0.5))]
        for kind, losses, temperature in (
            ("", normal, 0.02),
            (", losses in [0, 1]", uniform, 0.02),
            ("", normal, 0.1),
            ("", normal, 1.0),
        ):
            name = f"temperature {temperature:g}{kind}"
            jobs.append((name, losses, up.Entropy(temperature), "Sinkhorn", partial(_sinkhorn, temperature)))
        for name, losses, paradigm, peer_name, peer in jobs:
            ours = partial(_ours, paradigm, losses)
            peers = {f"POT's {peer_name}": partial(peer, losses)}
            yield compare(f"{rows:,} rows of {ITEMS}, {name}", ours, peers, _miss, "miss")


rows = table(transport)
