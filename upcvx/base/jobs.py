"""Running jobs: in this process or through joblib, and with a progress bar."""

import math
import numbers
import sys
import time
from collections.abc import Callable, Iterable
from itertools import starmap
from typing import Any, TypeVar

from upcvx.base.errors import InputError, SolveError

T = TypeVar("T")


def spread(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], n_jobs: int | None) -> Iterable[T]:
    """``function(*job)`` for each job, in order. ``n_jobs=None`` stays in this process."""
    if n_jobs is None:
        return starmap(function, jobs)
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be None, a number of workers, or -1 for all of them; got {n_jobs!r}.")
    from joblib import Parallel, delayed

    return Parallel(int(n_jobs))(delayed(function)(*job) for job in jobs)


def with_progress(items: Iterable[T], label: str, show: bool) -> Iterable[T]:
    """``items``, counted off on standard error if ``show``."""
    if not show:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, leave=False)


class Watch:
    """The clock of one solve. Each iteration reports to it, so that it can show progress or stop them."""

    def __init__(self, time_limit: float = math.inf, progress: bool = False) -> None:
        self.time_limit = time_limit
        self.progress = progress
        self._started = time.monotonic()

    @property
    def remaining(self) -> float:
        return self.time_limit - (time.monotonic() - self._started)

    def check(self) -> None:
        if self.remaining <= 0:
            raise SolveError(f"No answer was certified within time_limit={self.time_limit:g} seconds.")

    def step(self, stage: str, count: int, residual: float) -> None:
        if self.progress:
            elapsed = time.monotonic() - self._started
            print(f"{elapsed:7.2f} s  {stage}, step {count}: residual {residual:.1e}", file=sys.stderr)
        self.check()
