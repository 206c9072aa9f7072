"""How many weights the NR cell keeps (Theorem 6), and the paradigm that fixes that number."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_losses, integer, number, vector
from upcvx.base.means import log_ratio
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation, Paradigm, rebalanced
from upcvx.paradigms.unified import unified_at
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import pick, softmax


def entry_point(ranked: Array, k: int, q: float) -> float:
    """Theorem 6's L_k: the lam above which the k-th of the ``ranked`` losses has weight."""
    if k > len(ranked) or ranked[k - 1] == np.inf:
        return math.inf
    gaps = ranked[k - 1] - ranked[:k]
    if gaps[0] == 0:
        return 0.0
    with np.errstate(all="ignore"):
        total = (gaps ** (1 / (q - 1))).sum() if q == 2 else ((gaps / gaps[0]) ** (1 / (q - 1))).sum()
        return float(total / 2 if q == 2 else gaps[0] / q * total ** (q - 1))


def sparsity_interval(losses: Any, k: int, q: float = 2.0) -> tuple[float, float]:
    """The range ``low < lam <= high`` in which `Unified` gives exactly ``k`` positive weights.

    Tied losses enter together. If the k-th smallest loss ties with the next, no lam gives ``k``,
    and the range is empty: ``low == high``.

    >>> sparsity_interval([1, 2, 4], k=2)
    (0.5, 2.5)
    """
    ranked, k, q = np.sort(vector(losses)), integer(k, "k"), number(q, "q", above=1)
    check_losses(ranked)
    if k > (ranked < np.inf).sum():
        raise InputError(f"k={k} exceeds the {(ranked < np.inf).sum()} items present.")
    return entry_point(ranked, k, q), entry_point(ranked, k + 1, q)


@dataclass(frozen=True)
class KSparse(Paradigm):
    """`Unified` with q > 1 at the largest lam that keeps ``k`` weights (Theorem 6, Remark 5).

    Equal losses get equal weights. So items that tie across the cut all get 0, leaving fewer than
    ``k``, unless they tie for the smallest loss, in which case they all share. If no item is left
    over, the cut lies as far above the worst loss as the best lies below it. The value and the
    coefficients are those of that `Unified`, with its lam held fixed.

    >>> KSparse(k=2).weights([1, 2, 4])
    array([0.6, 0.4, 0. ])
    """

    has_fixed_objective = False

    k: int = 2
    q: float = 2.0

    def __post_init__(self) -> None:
        vars(self).update(k=integer(self.k, "k"), q=number(self.q, "q", above=1))

    def _margins(self, losses: Array, values: Array) -> Array:
        """How far ``values`` lie below their value at the cut that ``losses`` set."""
        if self.k > len(losses):
            raise InputError(f"k={self.k} exceeds the {len(losses)} items.")
        rank = min(self.k, len(losses) - 1)
        first_out = np.argpartition(losses, rank, axis=0)[rank]
        margins = pick(values, first_out) - values
        none_out = (pick(losses, first_out) == np.inf) | (rank < self.k)
        if none_out.any():
            worst = pick(values, np.where(losses < np.inf, losses, -np.inf).argmax(axis=0))
            margins = np.where(
                none_out, (worst - values) + (worst - pick(values, losses.argmin(axis=0))), margins
            )
        return margins

    def _gaps(self, losses: Array) -> Array:
        return np.maximum(self._margins(losses, losses), 0.0)

    def solve_columns(self, losses: Array) -> Array:
        gaps = self._gaps(losses)
        top = gaps.max(axis=0)
        gaps = np.where(top > 0, gaps, losses == losses.min(axis=0))
        if self.q == 2:
            return gaps / gaps.sum(axis=0)
        return softmax(log_ratio(gaps, gaps.max(axis=0)) / (self.q - 1))

    def derivative_of_columns(self, losses: Array, direction: Array) -> Array:
        gaps = self._gaps(losses)
        if (gaps.max(axis=0) == 0).any():
            raise InputError(f"The weights of {self} jump where the smallest losses tie across the cut.")
        return rebalanced(
            self.solve_columns(losses), self._margins(losses, direction) / ((self.q - 1) * gaps)
        )

    def unified_for(self, losses: Array) -> Paradigm:
        log_size = np.log(self._gaps(losses).max()) + (1 - self.q) * np.log(self.solve_columns(losses).max())
        return unified_at(log_size, self.q, self)

    def lower(self, losses: Array) -> Objective:
        log_top = np.broadcast_to(np.log(self.solve_columns(losses).max(axis=0)), losses.shape)
        return Objective(losses, (self.q - 1) * self._gaps(losses).max(axis=0), Power(self.q), log_top)

    def explain(self) -> Explanation:
        equivalents = (
            f"Unified(lam, q={self.q:g}) at the top of sparsity_interval(losses, {self.k}) (Theorem 6)",
        )
        return Explanation(
            repr(self), f"sum(a*f) + lam(f) * sum(a**{self.q:g})", "NR", True, None, equivalents
        )
