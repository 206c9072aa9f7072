"""The one lock under which CVXPY objects are used, since threads cannot share them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.RLock()


@contextmanager
def exclusive() -> Iterator[None]:
    with _lock, np.errstate(all="ignore"):
        yield
