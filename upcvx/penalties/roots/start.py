"""A start for Newton's method: the weights that the tabulated inverse of the slope gives."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from upcvx.base.inputs import Array
from upcvx.penalties.roots.prepared import Prepared
from upcvx.penalties.roots.table import REACH, InverseSlope, inverse_slope

ROUGH = 3e-3  # a relative step in the multiplier so small that its linear effect is as good as the table
MAX_STEPS = 60
# Where the sum nears the total exponentially, Newton's method crawls by steps of about 1.
LONG_STEP = 0.5
QUICK_SHRINKING = 0.1


@dataclass(frozen=True, eq=False)
class Bracket:
    """Where each problem's multiplier lies, in the table's units, and the step that led to ``trial``."""

    least: Array
    trial: Array
    most: Array
    step: Array

    def after(self, newton_step: Array) -> Self:
        """Take a Newton step, or twice the last step if they hardly shrink. Outside the bracket, bisect."""
        least = np.where(newton_step > 0, self.trial, self.least)
        most = np.where(newton_step < 0, self.trial, self.most)
        ratio = newton_step / self.step
        is_long = np.minimum(abs(newton_step), abs(self.step)) > LONG_STEP
        crawls = is_long & (ratio > QUICK_SHRINKING) & (ratio < 2)
        trial = self.trial + np.where(crawls, 2 * self.step, newton_step)
        outside = ~((least <= trial) & (trial <= most))
        if outside.any():  # halfway in size between ends of very different sizes
            trial = np.where(outside, np.sinh((np.arcsinh(least) + np.arcsinh(most)) / 2), trial)
        return type(self)(least=least, trial=trial, most=most, step=trial - self.trial)

    def take(self, problems: Array) -> Self:
        return type(self)(**{name: values[problems] for name, values in vars(self).items()})


def start(problem: Prepared) -> tuple[Array, Array]:
    """Rough weights and their multiplier, in the units of the costs."""
    if problem.total is None:
        table = inverse_slope(problem.penalty, 1.0)
        levels, _ = table((problem.targets(0.0) - table.centre) / table.unit)
        return problem.clip(problem.weights(levels)), np.zeros(levels.shape[1])
    prior_sum = len(problem.costs) if problem.prior is None else problem.prior.sum(axis=0).mean()
    table = inverse_slope(problem.penalty, problem.total / prior_sum)
    best = problem.costs.min(axis=0)
    gaps = problem.costs - best
    gaps *= 1 / (problem.strength * table.unit)
    weights, distances = _meet_total(problem, gaps, table, problem.total)
    return weights, best + problem.strength * (table.centre + table.unit * distances)


def _meet_total(problem: Prepared, gaps: Array, table: InverseSlope, total: float) -> tuple[Array, Array]:
    """Newton's method on the logarithm of the weights' sum, which is exact for the entropy."""
    zeros = np.zeros(gaps.shape[1])
    reach = math.exp(REACH)
    bracket = Bracket(least=zeros - reach, trial=zeros, most=gaps.max(axis=0) + reach, step=zeros)
    found = np.empty_like(gaps)
    multipliers = np.empty_like(zeros)
    todo = np.arange(len(zeros))
    for count in range(1, MAX_STEPS + 1):
        unbounded, responses = map(problem.weights, table(bracket.trial - gaps))
        weights = problem.clip(unbounded)
        responses *= weights == unbounded
        sums = weights.sum(axis=0)
        response = responses.sum(axis=0)
        misses = np.where(abs(total - sums) > problem.sum_rounding, total - sums, 0.0)
        steps = np.where(misses == 0, 0.0, np.log(total / sums) * sums / response)
        unmet = abs(misses) > ROUGH * np.minimum(total, response)
        if 2 * np.count_nonzero(unmet) < len(unmet) or count == MAX_STEPS:
            last_steps = np.where(unmet, 0.0, steps)
            responses *= last_steps
            responses += weights
            found = stored(found, todo, problem.clip(responses))
            multipliers[todo] = bracket.trial + last_steps
            kept = np.flatnonzero(unmet)
            if not len(kept):
                break
            problem = problem.take(kept)
            gaps = gaps.take(kept, axis=1)
            bracket = bracket.take(kept)
            todo, steps, misses = todo[kept], steps[kept], misses[kept]
        bracket = bracket.after(np.where(np.isnan(steps), misses * np.inf, steps))
    return found, multipliers


def stored(weights: Array, problems: Array, theirs: Array) -> Array:
    """``weights``, with those of some ``problems`` replaced."""
    if theirs.shape == weights.shape:
        return theirs
    weights[:, problems] = theirs
    return weights
