"""The state of a c-means run."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from upcvx.base.inputs import Array
from upcvx.models.cmeans.points import Points
from upcvx.paradigms import Paradigm

COINCIDENT = 0.02  # centres closer than this share of the clusters' radius are one
SMALLEST_RADIUS = 1e-6  # of the centres' size; it keeps rounding from counting as movement in an exact fit


@dataclass(frozen=True, eq=False)
class Centres:
    """Centres, the objective there, and where the next round puts them."""

    at: Array
    value: float
    following: Array
    radius: float  # the root mean square distance of points from their centres

    @classmethod
    def of(cls, at: Array, points: Points, paradigm: Paradigm) -> "Centres":
        sums, value = points.weighted_sums(at, paradigm)
        moments = sums[:, :-2]
        masses = sums[:, -2:-1]
        squares = sums[:, -1]
        # A centre that no point belongs to stays where it is.
        following = np.divide(moments, masses, out=at.copy(), where=masses > 0)
        variance = (squares.sum() - (following * moments).sum()) / masses.sum()
        return cls(at=at, value=value, following=following, radius=float(np.sqrt(max(variance, 0.0))))

    def change_from(self, previous: "Centres") -> tuple[float, float]:
        """No rise, since a weighted mean never fits worse; and the next step, in radii."""
        step = np.linalg.norm(self.following - self.at, axis=1).max()
        unit = self.radius + SMALLEST_RADIUS * abs(self.at).max()
        return 0.0, float(step / (unit or 1.0))

    def have_collapsed(self) -> bool:
        return bool(pdist(self.at).min(initial=np.inf) <= COINCIDENT * self.radius)
