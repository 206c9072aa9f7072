"""A penalty of the user's own, beside a bisection that knows the inverse of its slope."""

from functools import partial

import cvxpy as cp
import numpy as np

import upcvx as up
from benchmarks.timing import compare, table

HALVINGS = 50  # of a bracket about 100 wide, which leaves 1e-13


def fermi_dirac_by_bisection(losses, halvings=HALVINGS):
    low = losses.min(axis=1, keepdims=True) - 40
    high = losses.max(axis=1, keepdims=True) + 40
    for _ in range(halvings):
        middle = (low + high) / 2
        weights = 1 / (1 + np.exp(losses - middle))
        too_large = weights.sum(axis=1, keepdims=True) > 1
        low = np.where(too_large, low, middle)
        high = np.where(too_large, middle, high)
    return weights


def fermi_dirac(_):
    paradigm = up.Custom(lambda a: -cp.entr(a) - cp.entr(1 - a))
    for spread in (1, 30):
        losses = spread * np.random.default_rng(0).normal(size=(20_000, 10))

        exact = fermi_dirac_by_bisection(losses[:100], halvings=100)

        def error(weights, exact=exact):
            return f"{abs(weights[:100] - exact).max():.0e}"

        yield compare(
            f"`Custom` Fermi-Dirac `weights`, 20000 x 10, losses of spread {spread}",
            partial(paradigm.weights, losses),
            {"NumPy bisection with the inverse": partial(fermi_dirac_by_bisection, losses)},
            error,
            "error",
        )


rows = table(fermi_dirac)
