"""From a failure to a small counterexample with round numbers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement, islice

import numpy as np

from upcvx.base.inputs import Array
from upcvx.verification.crosscheck.trials import Trial, Unjudged

FEW_ITEMS = 3
SEARCH_BUDGET = 400  # calls of the solver, when dropping items alone leaves more than a few
GRID_STEPS = (0, 1, 2, 3, 5, 8)
PLAIN_ERROR = 1e-2  # a counterexample should stay plain to see, not fade to the edge of the tolerance
FADING = 0.1  # unless it is that plain, a simpler one keeps this share of the error
MOSTLY_OFFSET = 0.01  # losses whose spread is below this share of their size are rounded about an offset


def shrink(failures: Sequence[Trial], run: Callable[[Array], Trial | Unjudged], *, resizable: bool) -> Trial:
    """The simplest failure found. The first of ``failures`` is the starting point."""

    def first_failure(candidates: Iterator[Array], like: Trial) -> Trial | None:
        least_error = min(like.error * FADING, PLAIN_ERROR)
        for trial in map(run, candidates):
            if isinstance(trial, Unjudged) or trial.ok or bool(trial.fault) != bool(like.fault):
                continue
            if trial.fault or trial.error >= least_error:
                return trial
        return None

    trial = failures[0]
    while resizable and (smaller := first_failure(_with_fewer_items(trial.losses), trial)):
        trial = smaller
    if resizable and len(trial.losses) > FEW_ITEMS:
        small = next((failure for failure in failures if len(failure.losses) <= FEW_ITEMS), None)
        trial = small or first_failure(islice(_small_grid(trial.losses), SEARCH_BUDGET), trial) or trial
    return first_failure(_rounded(trial.losses), trial) or trial


def _with_fewer_items(losses: Array) -> Iterator[Array]:
    """The losses without a half of them, then without a quarter, and so on."""
    count = len(losses)
    for pieces in (2, 4, 8, 16):
        if count > pieces // 2:
            for dropped in np.array_split(np.arange(count), min(pieces, count)):
                yield np.delete(losses, dropped)


def _small_grid(losses: Array) -> Iterator[Array]:
    """A few round losses, in about the units of ``losses``."""
    decade = _decade(np.ptp(losses) or abs(losses).max() or 1.0)
    for exponent in (decade, decade - 1, decade + 1):
        start = np.round(losses.min(), -exponent)
        for count in (2, FEW_ITEMS):
            for steps in combinations_with_replacement(GRID_STEPS, count):
                rising = start + 10.0**exponent * np.array(steps)
                yield rising
                yield rising[::-1]


def _rounded(losses: Array) -> Iterator[Array]:
    """Ever finer roundings: of each loss, and of each loss's distance from a round offset."""
    spread = np.ptp(losses)
    for digits in range(1, 16):
        yield np.array([float(f"{loss:.{digits}g}") for loss in losses])
        if 0 < spread < MOSTLY_OFFSET * losses.min():
            offset = float(f"{losses.min():.1g}")
            yield np.round(offset + losses - losses.min(), digits - 1 - _decade(spread))


def _decade(size: float) -> int:
    return int(np.floor(np.log10(size)))
