"""From a failure to a small counterexample with round numbers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement, islice

import numpy as np

from upcvx.base.inputs import Array
from upcvx.verification.referee import Trial

SMALL = 3
SEARCH_BUDGET = 400  # calls of the solver, when dropping items alone leaves more than SMALL


def shrink(failures: Sequence[Trial], run: Callable[[Array], Trial | None], *, resizable: bool) -> Trial:
    """The simplest failure found. The first of ``failures`` is the starting point."""

    def first_failure(candidates: Iterator[Array], like: Trial) -> Trial | None:
        # A counterexample should stay plain to see, not fade to the edge of the tolerance.
        floor = min(like.error / 10, 1e-2)
        trials = (run(losses) for losses in candidates)
        return next((t for t in trials if t and not t.ok and (t.fault or t.error >= floor)), None)

    trial = failures[0]
    while resizable and (smaller := first_failure(_with_fewer_items(trial.losses), trial)):
        trial = smaller
    if resizable and len(trial.losses) > SMALL:
        small = [failure for failure in failures if len(failure.losses) <= SMALL]
        trial = (
            small[0]
            if small
            else first_failure(islice(_small_grid(trial.losses), SEARCH_BUDGET), trial) or trial
        )
    return first_failure(_rounded(trial.losses), trial) or trial


def _with_fewer_items(losses: Array) -> Iterator[Array]:
    n = len(losses)
    for pieces in (2, 4, 8, 16):
        for dropped in np.array_split(np.arange(n), min(pieces, n)) if n > max(1, pieces // 2) else []:
            yield np.delete(losses, dropped)


def _small_grid(losses: Array) -> Iterator[Array]:
    spread = np.ptp(losses) or abs(losses).max() or 1.0
    for unit in 10.0 ** (np.floor(np.log10(spread)) + np.array([0, -1, 1])):
        for n in (2, SMALL):
            for steps in combinations_with_replacement((0, 1, 2, 3, 5, 8), n):
                yield from (
                    _round(losses.min(), unit) + unit * np.array(order) for order in (steps, steps[::-1])
                )


def _rounded(losses: Array) -> Iterator[Array]:
    """Ever finer roundings: of each loss, and of each loss's distance from a round offset."""
    for digits in range(1, 16):
        rounded = np.array([float(f"{loss:.{digits - 1}e}") for loss in losses])
        yield rounded
        if np.ptp(losses) < 0.01 * losses.min() and np.ptp(losses):
            unit = 10.0 ** (np.floor(np.log10(np.ptp(losses))) + 1 - digits)
            yield _round(float(f"{losses.min():.0e}") + losses - losses.min(), unit)


def _round(values: Array, unit: float) -> Array:
    return np.round(values, -round(np.log10(unit)))
