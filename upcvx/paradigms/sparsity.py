"""How many weights the NR cell keeps (Theorem 6), and the paradigm that fixes that number."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from upcvx.base.arrays import dot, item_at_rank, may_be_any, namespace, pick
from upcvx.base.batch import Batch
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_losses, integer, number, vector
from upcvx.base.means import log_ratio
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation
from upcvx.paradigms.changes import cost_change_with_lam, over, rebalanced
from upcvx.paradigms.direct import DirectlyWeighted
from upcvx.paradigms.hooks import uses_array_api
from upcvx.paradigms.unified import Unified, unified_at
from upcvx.penalties.power import Power


def entry_point(ranked: Array, k: int, q: float) -> float:
    """Theorem 6's L_k: the lam above which the k-th of the ``ranked`` losses has weight."""
    if k > len(ranked) or ranked[k - 1] == np.inf:
        return math.inf
    gaps = ranked[k - 1] - ranked[:k]
    if gaps[0] == 0:
        return 0.0
    with np.errstate(all="ignore"):
        if q == 2:
            return float(gaps.sum() / 2)
        total = ((gaps / gaps[0]) ** (1 / (q - 1))).sum()
        return float(gaps[0] / q * total ** (q - 1))


def sparsity_interval(losses: Batch, k: int, q: float = 2.0) -> tuple[float, float]:
    """The range ``low < lam <= high`` in which `Unified` gives exactly ``k`` positive weights.

    Tied losses enter together. If the k-th smallest loss ties with the next, no lam gives ``k``,
    and the range is empty: ``low == high``.

    >>> sparsity_interval([1, 2, 4], k=2)
    (0.5, 2.5)
    """
    ranked = np.sort(vector(losses))
    k = integer(k, "k")
    q = number(q, "q", above=1)
    check_losses(ranked)
    present = np.count_nonzero(ranked < np.inf)
    if k > present:
        raise InputError(f"k={k} exceeds the {present} items present.")
    return entry_point(ranked, k, q), entry_point(ranked, k + 1, q)


@uses_array_api
@dataclass(frozen=True)
class KSparse(DirectlyWeighted):
    """`Unified` with q > 1 at the largest lam that keeps ``k`` weights (Theorem 6, Remark 5).

    Equal losses get equal weights. So items that tie across the cut all get 0, leaving fewer than
    ``k``, unless they tie for the smallest loss, in which case they all share. If no item is left
    over, the cut lies as far above the worst loss as the best lies below it. The value and the
    coefficients are those of that `Unified`, with its lam held fixed.

    >>> KSparse(k=2).weights([1, 2, 4])
    array([0.6, 0.4, 0. ])
    """

    is_penalised = False
    has_fixed_objective = False

    k: int = field(default=2, metadata={"meaning": "the number of positive weights"})
    q: float = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", integer(self.k, "k"))
        object.__setattr__(self, "q", number(self.q, "q", above=1))

    def solve_columns(self, losses: Array) -> Array:
        return self._weights(losses, self._cut(losses).gaps(losses))

    def gradient_of_columns(self, losses: Array) -> Array:
        """The weights, plus the penalty times the gradient of ``log(lam)``."""
        cut = self._cut(losses)
        gaps = cut.gaps(losses)
        weights = self._weights(losses, gaps)
        return weights + dot(weights, gaps) / self.q * cut.gradient(over(weights, gaps))

    def derivative_of_columns(
        self, losses: Array, weights: Array, direction: Array, transpose: bool = False
    ) -> Array:
        cut = self._cut(losses)
        scaled_gaps = (self.q - 1) * cut.gaps(losses)
        if transpose:
            return cut.gradient(over(rebalanced(weights, direction), scaled_gaps))
        return rebalanced(weights, over(cut.distances(direction), scaled_gaps))

    def check_derivative(self, losses: Array, weights: Array) -> None:
        tied = (losses == losses.min(axis=0)).sum(axis=0)
        if ((tied > self.k) | ((tied > 1) & (tied == (losses < np.inf).sum(axis=0)))).any():
            raise InputError(f"The weights of {self} jump where the smallest losses tie across the cut.")

    def unified_for(self, losses: Array) -> Unified:
        top_gap = self._cut(losses).gaps(losses).max()
        top_weight = self.solve_columns(losses).max()
        return unified_at(np.log(top_gap) + (1 - self.q) * np.log(top_weight), self.q, self)

    def lower(self, losses: Array, total: float | None) -> Objective:
        """A total multiplies the weights, so that k of them stay positive."""
        assert total is not None  # the orthant needs a fixed penalty
        gaps = self._cut(losses).gaps(losses)
        top_weight = total * self._weights(losses, gaps).max(axis=0)
        return Objective(
            costs=losses,
            strength=(self.q - 1) * gaps.max(axis=0),
            penalty=Power(self.q),
            log_prior=np.broadcast_to(np.log(top_weight), losses.shape),
        )

    def cost_change(self, losses: Array, weights: Array, direction: Array, transpose: bool = False) -> Array:
        """The penalty's slopes are proportional to lam, which moves with the gaps."""
        cut = self._cut(losses)
        gaps = cut.gaps(losses)
        free = self._weights(losses, gaps)
        levels = weights / (weights.sum(axis=0) * free.max(axis=0))
        slopes = gaps.max(axis=0) * levels ** (self.q - 1)
        lam_rates = cut.gradient(over(free, gaps))  # of log(lam)
        return cost_change_with_lam(losses, slopes, lam_rates, direction, transpose)

    def explain(self) -> Explanation:
        interval = f"sparsity_interval(losses, {self.k})"
        return Explanation(
            paradigm=repr(self),
            objective=f"sum(a*f) + lam(f) * sum(a**{self.q:g})",
            cell="NR",
            sparse=True,
            mean_order=None,
            equivalents=(f"Unified(lam, q={self.q:g}) at the top of {interval} (Theorem 6)",),
        )

    def _penalty_at(self, losses: Array, weights: Array) -> Array:
        return dot(weights, self._cut(losses).gaps(losses)) / self.q

    def _weights(self, losses: Array, gaps: Array) -> Array:
        xp = namespace(losses)
        is_tied = xp.max(gaps, axis=0) == 0
        if may_be_any(is_tied):
            gaps = gaps + (is_tied & (losses == xp.min(losses, axis=0)))
        if self.q != 2:
            is_out = gaps == 0
            largest = xp.max(gaps, axis=0)
            gaps = xp.exp(log_ratio(xp.where(is_out, largest, gaps), largest) / (self.q - 1)) * ~is_out
        return gaps / xp.sum(gaps, axis=0)

    def _cut(self, losses: Array) -> "_Cut":
        if self.k > len(losses):
            raise InputError(f"k={self.k} exceeds the {len(losses)} items.")
        xp = namespace(losses)
        rank = min(self.k, len(losses) - 1)
        first_out = item_at_rank(losses, rank)
        none_out = pick(losses, first_out) >= (xp.inf if rank == self.k else -xp.inf)
        if not may_be_any(none_out):
            return _Cut(first_out, first_out)
        worst = xp.argmax(xp.where(losses < xp.inf, losses, -xp.inf), axis=0)
        best = xp.argmin(losses, axis=0)
        return _Cut(xp.where(none_out, worst, first_out), xp.where(none_out, best, first_out))


class _Cut(NamedTuple):
    """The items that put the cut at ``f[edge] + (f[edge] - f[mirror])``.

    Both are the first item left out. If there is none, they are the worst and the best item.
    """

    edge: Array
    mirror: Array

    def distances(self, losses: Array) -> Array:
        """How far each loss lies below the cut. The map is linear, so it is its own derivative."""
        at_edge = pick(losses, self.edge)
        distances = at_edge - losses
        return distances if self.mirror is self.edge else distances + (at_edge - pick(losses, self.mirror))

    def gaps(self, losses: Array) -> Array:
        return namespace(losses).clip(self.distances(losses), 0.0, math.inf)

    def gradient(self, direction: Array) -> Array:
        """The gradient of ``direction @ distances``."""
        xp = namespace(direction)
        items = xp.arange(len(direction), device=direction.device).reshape(-1, *[1] * (direction.ndim - 1))
        total = xp.sum(direction, axis=0)
        return 2 * total * (items == self.edge) - total * (items == self.mirror) - direction
