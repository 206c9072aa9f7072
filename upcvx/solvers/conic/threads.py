"""Run a solver in a thread, so that the caller's own can notice Ctrl-C and the time limit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

import numpy as np

from upcvx.base.jobs import Watch

T = TypeVar("T")

POLL_SECONDS = 0.05


def interruptibly(work: Callable[[threading.Event], T], watch: Watch) -> T | None:
    """``work(stop)``, which should end soon after ``stop`` is set; None if a solver in Rust panics."""
    stop = threading.Event()
    result: Future[T | None] = Future()

    def run() -> None:
        try:
            with np.errstate(all="ignore"):  # each thread has its own
                result.set_result(work(stop))
        except (Exception, KeyboardInterrupt) as error:
            result.set_exception(error)
        except BaseException:  # a panic is no Exception
            result.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    try:
        while not wait([result], POLL_SECONDS).done:
            watch.check()
    finally:
        stop.set()
    return result.result()
