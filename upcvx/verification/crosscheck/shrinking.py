"""From a failure to a small counterexample with round numbers."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from upcvx.base.inputs import Array
from upcvx.verification.crosscheck.trials import Trial, Verdict

PLAIN_ERROR = 1e-2  # a counterexample should stay plain to see, not fade to the edge of the tolerance
FADING = 0.1  # unless it is that plain, a simpler one keeps this share of the error


def shrink(failures: Sequence[Trial], run: Callable[[Array], Verdict], *, resizable: bool) -> Trial:
    """The simplest failure found. It is of the same kind as the first of ``failures``."""

    def first_failure(candidates: Iterator[Array], like: Trial) -> Trial | None:
        trials = (verdict for verdict in map(run, candidates) if isinstance(verdict, Trial))
        return next((trial for trial in trials if _is_like(trial, like)), None)

    trial = min(failures, key=lambda failure: (not _is_like(failure, failures[0]), len(failure.losses)))
    while resizable and (smaller := first_failure(_with_fewer_items(trial.losses), trial)):
        trial = smaller
    return first_failure(_rounded(trial.losses), trial) or trial


def _is_like(trial: Trial, failure: Trial) -> bool:
    if trial.ok or bool(trial.fault) != bool(failure.fault):
        return False
    return bool(trial.fault) or trial.error >= min(failure.error * FADING, PLAIN_ERROR)


def _with_fewer_items(losses: Array) -> Iterator[Array]:
    """The losses without a half of them, then without a quarter, and so on."""
    count = len(losses)
    for pieces in (2, 4, 8, 16):
        if count > pieces // 2:
            for dropped in np.array_split(np.arange(count), min(pieces, count)):
                yield np.delete(losses, dropped)


def _rounded(losses: Array) -> Iterator[Array]:
    """The losses to one digit, to two, and so on."""
    for digits in range(1, 16):
        yield np.array([float(f"{loss:.{digits}g}") for loss in losses])
