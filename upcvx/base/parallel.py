"""Independent jobs, in this process or through joblib and its back ends."""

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
