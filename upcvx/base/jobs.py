"""Running jobs: in this process or through joblib, and with a progress bar."""

from collections.abc import Callable, Iterable
from itertools import starmap
from typing import Any, TypeVar

from upcvx.base.errors import InputError

T = TypeVar("T")


def spread(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], n_jobs: int | None) -> Iterable[T]:
    """``function(*job)`` for each job, in order. ``n_jobs=None`` stays in this process."""
    if n_jobs is None:
        return starmap(function, jobs)
    if not isinstance(n_jobs, int) or n_jobs == 0:
        raise InputError(f"n_jobs must be None, a number of workers, or -1 for all of them; got {n_jobs!r}.")
    from joblib import Parallel, delayed

    return Parallel(n_jobs)(delayed(function)(*job) for job in jobs)


def with_progress(items: Iterable[T], label: str, show: bool) -> Iterable[T]:
    """``items``, counted off on standard error if ``show``."""
    if not show:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, leave=False)
