"""Ways on from a point where an alternation stands still, though it need not be a minimum."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from upcvx.base.inputs import Array
from upcvx.learning.point import Point
from upcvx.learning.rounds import INEXACT

Refit: TypeAlias = Callable[[Point, Array], Point]

MODERATE = 1e-4  # of the largest coefficient; beside it, those below hardly move x
EASINGS = (1.0, 1e1, 1e2, 1e3)  # caps to try, in units of the sum of the moderate coefficients
NUDGE = 0.05  # relative; its second-order gain must stand out from the noise of a numerical fit
RETURNED = 1e-3  # of the first step after a nudge; a smaller one means that the nudge has died out
MAX_NUDGED_ROUNDS = 50


def eased(point: Point, refit: Refit) -> Iterator[Point]:
    """Fits with the largest coefficients capped. That of a vanishing loss holds x still wherever it is."""
    coefficients = point.coefficients
    moderate = coefficients[coefficients < MODERATE * coefficients.max()].sum()
    if moderate > 0:
        for factor in EASINGS:
            capped = np.minimum(coefficients, factor * moderate)
            yield refit(point, capped)


def has_ties(point: Point) -> bool:
    """Whether two losses agree, as those of mirror-image items do at a symmetric point."""
    losses = np.sort(point.losses[point.coefficients > 0])
    # Many losses lie close together by chance, so the tolerance shrinks with their number.
    return bool((np.diff(losses) <= INEXACT * abs(losses[1:]) / len(losses)).any())


def nudged(point: Point, refit: Refit) -> Iterator[Point]:
    """The rounds that follow a fit to slightly uneven coefficients.

    Rounds keep any symmetry of their start, and so can come to rest at a maximum or a saddle. The
    nudge then grows, while at a minimum it dies out.
    """
    noise = np.random.default_rng(0).standard_normal(point.coefficients.shape)
    last = refit(point, point.coefficients * np.exp(NUDGE * noise))
    first_step = last.change_from(point)[1]
    for _ in range(MAX_NUDGED_ROUNDS):
        yield last
        new = refit(last, last.coefficients)
        if new.change_from(last)[1] <= RETURNED * first_step:
            return
        last = new
