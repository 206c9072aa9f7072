"""Tables 2 and 3 of Tian, Nie and Li (2019) on MSRC-v1, computed with the public estimators.

The paper does not state its set-up. The one here was found by search, and gives its ten lam'.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

from upcvx.base.errors import ConvergenceWarning
from upcvx.base.inputs import Array, integer
from upcvx.base.jobs import spread, with_progress
from upcvx.base.labels import Axis
from upcvx.base.results import Result, Table
from upcvx.models.graph.spectral import MultiViewSpectralClustering
from upcvx.models.inputs import MatrixLike, reordered, row_labels
from upcvx.paradigms import Paradigm, Unified
from upcvx.paradigms.power import named_paradigm

PAPER = {
    "q": (-0.81, -0.61, -0.41, -0.21, -0.01, 0.01, 0.21, 0.41, 0.61, 0.81),
    "lam_prime": (0.0958, 0.1740, 0.3531, 0.9377, 26.6313, -27.4316, -1.7225, -1.0514, -0.7921, -0.6252),
    "table3_nmi": (0.7539, 0.7478, 0.7539, 0.7478, 0.7544, 0.7544, 0.7070, 0.6173, 0.6139, 0.5485),
    "table2_lam": (0.6, 1.0, 3.0, 9.0, 26.6313, -27.4316, -10.0, -4.0, -3.0, -30.0),
    "table2_nmi": (0.7561, 0.7521, 0.7561, 0.7561, 0.7544, 0.7544, 0.7612, 0.7539, 0.7544, 0.7612),
}
SETUP: dict[str, Any] = {
    "scaling": "samples",
    "n_neighbors": 10,
    "max_iter": 20,
    "tol": 0.0,
    "n_init": 100,
    "random_state": 0,
}


@dataclass(frozen=True, eq=False)
class Reproduction(Result):
    """Our figures at the paper's ten q. A spread is the standard deviation of single k-means starts."""

    lam_prime: Array
    table3_nmi: Array
    table3_spread: Array
    table2_nmi: Array
    table2_spread: Array
    paper: dict[str, tuple[float, ...]]

    def table(self) -> Table:
        paper = self.paper
        columns: dict[str, Any] = {
            "lam'": self.lam_prime,
            "lam' (paper)": paper["lam_prime"],
            "T3 NMI": self.table3_nmi,
            "T3 paper": paper["table3_nmi"],
            "T3 spread": self.table3_spread,
            "T2 lam": paper["table2_lam"],
            "T2 NMI": self.table2_nmi,
            "T2 paper": paper["table2_nmi"],
            "T2 spread": self.table2_spread,
        }
        rows = [[f"{value:.4f}" for value in row] for row in np.column_stack([paper["q"], *columns.values()])]
        notes = [
            "Table 3 (T3) is AMGL for q < 0 and MSE otherwise; Table 2 (T2) is Unified at the paper's lam.",
            "NMI is the best of 100 k-means starts by inertia; spread is the standard deviation of "
            "single starts.",
        ]
        return Table("MSRC-v1 beside Tian, Nie and Li (AISTATS 2019)", ["q", *columns], rows, notes)


@dataclass(frozen=True)
class PaperFit:
    """One paradigm's fit: its lam as a `Unified`, its NMI, and the spread of single k-means starts."""

    lam: float
    nmi: float
    spread: float


def reproduce(
    views: Sequence[MatrixLike],
    labels: Array,
    *,
    seeds: int = 20,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Reproduction:
    """Compute both tables on the five ``views`` of MSRC-v1, with the spread over ``seeds`` k-means starts."""
    named = [named_paradigm(q) for q in PAPER["q"]]
    unified = [Unified(lam, q) for lam, q in zip(PAPER["table2_lam"], PAPER["q"], strict=True)]
    jobs = [(paradigm, views, labels, integer(seeds, "seeds")) for paradigm in named + unified]
    fits = list(spread(_fit, with_progress(jobs, "fits", progress), n_jobs))
    table3 = fits[: len(named)]
    table2 = fits[len(named) :]
    return Reproduction(
        lam_prime=np.array([fit.lam for fit in table3]),
        table3_nmi=np.array([fit.nmi for fit in table3]),
        table3_spread=np.array([fit.spread for fit in table3]),
        table2_nmi=np.array([fit.nmi for fit in table2]),
        table2_spread=np.array([fit.spread for fit in table2]),
        paper=dict(PAPER),
    )


def _fit(paradigm: Paradigm, views: Sequence[MatrixLike], labels: Array, seeds: int) -> PaperFit:
    k = len(np.unique(labels))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # 20 rounds are the protocol
        model = MultiViewSpectralClustering(k, paradigm=paradigm, **SETUP).fit(views)
    samples = Axis("sample", len(model.labels_), model.sample_names_)
    truth = reordered(labels, samples, Axis("sample", len(labels), row_labels(labels)), "labels")

    def nmi(found: Array) -> float:
        return normalized_mutual_info_score(truth, found, average_method="max")

    rows = normalize(model.embedding_)
    singles = [nmi(KMeans(k, n_init=1, random_state=seed).fit_predict(rows)) for seed in range(seeds)]
    unified: Any = paradigm.as_unified(model.losses_)
    return PaperFit(lam=unified.lam, nmi=nmi(model.labels_), spread=float(np.std(singles)))
