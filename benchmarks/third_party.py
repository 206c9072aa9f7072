"""What `crosscheck` finds in other libraries."""

import entmax
import numpy as np
import ot
import skfuzzy
import torch

import upcvx as up


def entmax_bisect(q):
    return lambda f: entmax.entmax_bisect(torch.from_numpy(-f / (q * (q - 1))), q).numpy()


def memberships(f):
    """A point at the origin, with centres at the squared distances f."""
    return skfuzzy.cmeans_predict(np.zeros((1, 1)), np.sqrt(f)[:, None], 2.0, error=0, maxiter=1, seed=0)[0][
        :, 0
    ]


def rows(data, only):
    solvers = {
        "entmax `entmax_bisect`, q = 1.5": (entmax_bisect(1.5), up.Unified(1, 1.5)),
        "entmax `entmax_bisect`, q = 10": (entmax_bisect(10.0), up.Unified(1, 10)),
        "POT `proj_simplex`": (lambda f: ot.utils.proj_simplex(-f / 2), up.Unified(1, 2)),
        "scikit-fuzzy memberships, m = 2": (memberships, up.ExponentialDecay(2)),
        "the same, with your own losses of 1e-34": (memberships, up.ExponentialDecay(2), [1e-34, 4e-34]),
    }
    for name, (solver, paradigm, *own) in solvers.items():
        report = up.crosscheck(solver, paradigm, losses=own or None)
        worst = max(report.families, key=lambda family: family.error)
        example = report.counterexample
        yield {
            "solver": name,
            "families that fail": ", ".join(f.name for f in report.families if not f.ok) or "none",
            "worst error": f"{worst.error:.0e} ({worst.name})",
            "counterexample": ""
            if example is None
            else (
                f"{example.losses.tolist()}: {example.got.round(4).tolist()}, not "
                f"{example.expected.round(4).tolist()}"
            ),
        }
