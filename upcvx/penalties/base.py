"""What the solvers may ask of a penalty."""

import numpy as np

from upcvx.base.arrays import PerProblem, pick
from upcvx.base.inputs import EPS, Array
from upcvx.penalties import roots
from upcvx.penalties.elementwise import Elementwise
from upcvx.penalties.separable import FLOOR, Levels, Separable


class Penalty(Elementwise):
    """A convex function phi of one level, with the operations on weights that follow from it.

    Each default is right for every regular penalty. A family overrides those that it can do more
    quickly or with less rounding. Arrays are (items, problems), and ``log_prior`` may be None.
    """

    def minimise(self, problem: Separable) -> Array:
        """The optimal weights. Without a total, one that has no minimiser is +inf."""
        return roots.minimise(self, problem)

    def error_bound(self, problem: Separable, weights: Array) -> Array:
        """For each problem, a proved bound on the error of any of ``weights``."""
        return roots.error_bound(self, problem, weights)

    def terms(self, weights: Array, log_prior: Array | None, *, centred: bool = False) -> Array:
        """``w * phi(a / w)``. If ``centred``, it may leave out what is constant at a fixed total."""
        prior = prior_of(log_prior)
        return prior * self.value(np.clip(weights / prior, *self.interval))

    def sensitivities(self, weights: Array, strength: PerProblem, log_prior: Array | None) -> Array:
        """``d = w / (m * phi''(a / w))``: how far a weight falls when its own cost rises by 1."""
        prior = prior_of(log_prior)
        return prior / (strength * self.curvature(self._inside(weights / prior)))

    def marginals(
        self, levels: Levels, strength: PerProblem, pivot: Levels | None = None
    ) -> tuple[Array, Array]:
        """``m * phi'(a / w)``, less about its value at ``pivot``, and a bound on its rounding error."""
        inside = self._inside(levels.values)
        slopes = self.slope(inside)
        level_error = 2 * EPS * abs(inside)
        error = self.slope_error(inside) + self.curvature(inside) * level_error
        if pivot is not None:
            slopes = slopes - self.slope(self._inside(pivot.values))
        return strength * slopes, strength * (error + 2 * EPS * abs(slopes))

    def shifted(self, weights: Array, strength: PerProblem, log_prior: Array | None, rise: Array) -> Array:
        """The weights whose marginals lie ``rise`` above those of ``weights``."""
        targets = self.marginals(Levels(weights, log_prior), strength)[0] + rise
        problem = Separable(
            costs=-targets,
            strength=strength,
            log_prior=log_prior,
            lower=np.zeros_like(weights),
            upper=np.full_like(weights, np.inf),
            total=None,
        )
        return self.minimise(problem)

    def pivot(self, problem: Separable, weights: Array, sensitivities: Array | None = None) -> Array:
        """The item whose marginal cost serves as the multiplier of the total.

        That is the most sensitive free item. With none free, it is the dearest item at its cap, or
        else the cheapest one that can move. ``sensitivities`` must be 0 for the held items.
        """
        if sensitivities is None:
            free = (weights > problem.lower) & (weights < problem.upper)
            sensitivities = free * self.sensitivities(weights, problem.strength, problem.log_prior)
        most_sensitive = sensitivities.argmax(axis=0)
        found = pick(sensitivities, most_sensitive) > 0
        if found.all():
            return most_sensitive
        largest = weights.argmax(axis=0)
        marginals = problem.costs - pick(problem.costs, largest)
        if np.all(problem.strength):
            levels = Levels(weights, problem.log_prior)
            marginals += self.marginals(levels, problem.strength, levels.at(largest))[0]
        movable = problem.lower < problem.upper
        raised = movable & (weights > problem.lower)
        return np.select(
            [found, raised.any(axis=0), movable.any(axis=0)],
            [
                most_sensitive,
                np.where(raised, marginals, -np.inf).argmax(axis=0),
                np.where(movable, marginals, np.inf).argmin(axis=0),
            ],
            default=largest,
        )

    def _inside(self, levels: Array) -> Array:
        """``levels``, moved off the ends of the interval, where the slope may be infinite."""
        low, high = self.interval
        return np.clip(levels, max(np.nextafter(low, high), FLOOR), np.nextafter(high, low))


def prior_of(log_prior: Array | None) -> PerProblem:
    return 1.0 if log_prior is None else np.exp(log_prior)
