"""Class probabilities from propagated scores, such that a class with many labels does not flood the graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from upcvx.base.inputs import Array

LEAST_CONTRAST = 0.5  # about what a graph of nearest neighbours gives with a tenth of its nodes labelled
NO_CONTRAST = 1e-6  # a power beyond its inverse would begin to magnify the error of the linear solve


@dataclass(frozen=True, eq=False)
class Balance:
    """A class's probability goes as ``prior * (score / mass)**sharpness``.

    In a dense graph every node hears from every label, so the scores are nearly in proportion to the
    masses everywhere. The prior alone would then decide, unless the small differences are sharpened.
    """

    masses: Array | float = 1.0
    priors: Array | float = 1.0
    sharpness: float = 1.0

    @classmethod
    def of(cls, scores: Array, from_neighbors: Array, n_labels: Array) -> Self:
        """``from_neighbors`` holds the sum of each node's neighbours' ``scores``, in any unit."""
        masses = scores.sum(axis=0) / scores.sum()
        sharpness = LEAST_CONTRAST / np.clip(_contrast(from_neighbors, masses), NO_CONTRAST, LEAST_CONTRAST)
        return cls(masses=masses, priors=np.sqrt(n_labels), sharpness=float(sharpness))

    def probabilities(self, scores: Array) -> Array:
        """They are uniform in a row of zeros."""
        reached = scores.any(axis=1)
        ratios = scores[reached] / self.masses
        odds = np.ones(scores.shape)
        odds[reached] = self.priors * (ratios / ratios.max(axis=1, keepdims=True)) ** self.sharpness
        return odds / odds.sum(axis=1, keepdims=True)


def _contrast(scores: Array, masses: Array) -> float:
    """How far a typical row is from the ``masses``: 0 if it is in proportion, and about 1 if it is pure."""
    rows = scores[scores.any(axis=1)]
    if len(masses) == 1 or not len(rows):
        return 1.0
    shares = rows / rows.sum(axis=1, keepdims=True)
    chi_squares = ((shares - masses) ** 2 / masses).sum(axis=1)
    return float(np.sqrt(np.median(chi_squares) / (len(masses) - 1)))
