"""How many weights the NR cell keeps (Theorem 6), and the paradigm that fixes that number."""

import math
from dataclasses import dataclass, field

import numpy as np

from upcvx.base.batch import Batch
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, check_losses, integer, number, vector
from upcvx.base.means import log_ratio
from upcvx.canonical.objective import Objective
from upcvx.paradigms.base import Explanation, Paradigm
from upcvx.paradigms.changes import cost_change_with_lam, rebalanced
from upcvx.paradigms.direct import DirectlyWeighted
from upcvx.paradigms.unified import unified_at
from upcvx.penalties.power import Power
from upcvx.penalties.power.simplex import softmax
from upcvx.penalties.separable import pick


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
        gaps = self._gaps(losses)
        gaps = np.where(gaps.max(axis=0) > 0, gaps, losses == losses.min(axis=0))
        if self.q == 2:
            return gaps / gaps.sum(axis=0)
        return softmax(log_ratio(gaps, gaps.max(axis=0)) / (self.q - 1))

    def gradient_of_columns(self, losses: Array) -> Array:
        """The weights, plus the penalty times the gradient of ``log(lam)``."""
        weights = self.solve_columns(losses)
        gaps = self._gaps(losses)
        penalty = (weights * gaps).sum(axis=0) / self.q
        return weights + self._gap_change(losses, penalty * _over(weights, gaps), transpose=True)

    def derivative_of_columns(
        self, losses: Array, weights: Array, direction: Array, transpose: bool = False
    ) -> Array:
        scaled_gaps = (self.q - 1) * self._moving_gaps(losses)
        if transpose:
            return self._gap_change(losses, _over(rebalanced(weights, direction), scaled_gaps), transpose)
        return rebalanced(weights, _over(self._gap_change(losses, direction, transpose), scaled_gaps))

    def unified_for(self, losses: Array) -> Paradigm:
        top_weight = self.solve_columns(losses).max()
        return unified_at(np.log(self._gaps(losses).max()) + (1 - self.q) * np.log(top_weight), self.q, self)

    def lower(self, losses: Array, total: float | None) -> Objective:
        """A total multiplies the weights, so that k of them stay positive."""
        assert total is not None  # the orthant needs a fixed penalty
        top_weight = total * self.solve_columns(losses).max(axis=0)
        return Objective(
            costs=losses,
            strength=(self.q - 1) * self._gaps(losses).max(axis=0),
            penalty=Power(self.q),
            log_prior=np.broadcast_to(np.log(top_weight), losses.shape),
        )

    def cost_change(self, losses: Array, weights: Array, direction: Array, transpose: bool = False) -> Array:
        """The penalty's slopes are proportional to lam, which moves with the gaps."""
        gaps = self._moving_gaps(losses)
        free = self.solve_columns(losses)
        levels = weights / (weights.sum(axis=0) * free.max(axis=0))
        slopes = gaps.max(axis=0) * levels ** (self.q - 1)
        lam_rates = self._gap_change(losses, _over(free, gaps), transpose=True)  # of log(lam)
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

    def _cut(self, losses: Array) -> tuple[Array, Array]:
        """The items ``edge`` and ``mirror`` that put the cut at ``f[edge] + (f[edge] - f[mirror])``.

        Both are the first item left out. If there is none, they are the worst and the best item.
        """
        if self.k > len(losses):
            raise InputError(f"k={self.k} exceeds the {len(losses)} items.")
        rank = min(self.k, len(losses) - 1)
        first_out = np.argpartition(losses, rank, axis=0)[rank]
        none_out = (pick(losses, first_out) == np.inf) | (rank < self.k)
        if not none_out.any():
            return first_out, first_out
        worst = np.where(losses < np.inf, losses, -np.inf).argmax(axis=0)
        return np.where(none_out, worst, first_out), np.where(none_out, losses.argmin(axis=0), first_out)

    def _gap_change(self, losses: Array, direction: Array, transpose: bool) -> Array:
        """The linear map, at the cut that ``losses`` set, from losses to their distances below the cut."""
        edge, mirror = self._cut(losses)
        if transpose:
            items = np.arange(len(losses)).reshape(-1, *[1] * (losses.ndim - 1))
            cut_gradient = np.where(items == edge, 2.0, 0.0) - (items == mirror)
            return cut_gradient * direction.sum(axis=0) - direction
        at_edge = pick(direction, edge)
        distances = at_edge - direction
        return distances if mirror is edge else distances + (at_edge - pick(direction, mirror))

    def _gaps(self, losses: Array) -> Array:
        """How far each loss lies below the cut, or 0."""
        return np.maximum(self._gap_change(losses, losses, transpose=False), 0.0)

    def _moving_gaps(self, losses: Array) -> Array:
        gaps = self._gaps(losses)
        if (gaps.max(axis=0) == 0).any():
            raise InputError(f"The weights of {self} jump where the smallest losses tie across the cut.")
        return gaps


def _over(values: Array, gaps: Array) -> Array:
    """``values / gaps`` for the items that are kept, and 0 for the others."""
    return np.where(gaps > 0, values / gaps, 0.0)
