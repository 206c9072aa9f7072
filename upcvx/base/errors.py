"""The errors and warnings of upcvx."""

import difflib
import importlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from upcvx.base.results import printable

MAX_SPELLINGS = 10_000  # comparing more names with a misspelt one would take over a second


class UpcvxError(Exception):
    """Base of every error that upcvx raises on purpose."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))  # users' names are in it


class InputError(UpcvxError, ValueError):
    """An argument or a file is malformed, or outside what the call allows."""


class NonConvexError(InputError):
    """A paradigm, constraint, penalty or loss is not convex.

    For an indefinite matrix Q, ``direction`` is a d with ``d @ Q @ d < 0``.
    """

    def __init__(self, message: str, direction: Any = None) -> None:
        super().__init__(message)
        self.direction = direction


class InfeasibleError(UpcvxError):
    """No weights satisfy the constraints.

    Attributes:
        parts: The names of a minimal set of parts that conflict.
        rows: For those of them that have several rows, the labels of the rows that take part.
        shortfall: How far the limit that the message ends on is out of reach, if that is known.
    """

    def __init__(
        self,
        message: str,
        parts: Sequence[str] = (),
        rows: Mapping[str, Sequence[Hashable]] | None = None,
        shortfall: float | None = None,
    ) -> None:
        super().__init__(message)
        self.parts = tuple(parts)
        self.rows = dict(rows or {})
        self.shortfall = shortfall


class UnboundedError(UpcvxError):
    """The objective keeps falling, so there is no minimiser."""


class SolveError(UpcvxError):
    """No route gave a certified answer.

    Attributes:
        attempts: What each route did.
        weights: The best point that was found, in the order of the items, or None. It is not certified.
        certificate: What is known of that point.
    """

    def __init__(
        self, message: str, attempts: Sequence[Any] = (), weights: Any = None, certificate: Any = None
    ) -> None:
        super().__init__(message)
        self.attempts = tuple(attempts)
        self.weights = weights
        self.certificate = certificate


class MissingExtraError(UpcvxError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it converged."""


def require(module: str, extra: str) -> Any:
    """Import ``module``, or say which extra of upcvx installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise MissingExtraError(
            f'{module.split(".")[0]} is missing. In a clone of upcvx, run: pip install ".[{extra}]"'
        ) from None


def unknown(kind: str, given: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among ``known``, with the nearest spelling."""
    names = {str(name).casefold(): name for name in islice(known, MAX_SPELLINGS)}
    close = difflib.get_close_matches(str(given).casefold(), names, n=1)
    listed = ", ".join(map(repr, list(names.values())[:20])) or "none"
    hint = f"Did you mean {names[close[0]]!r}?" if close else f"Known: {listed}."
    return InputError(f"Unknown {kind} {given!r}. {hint}")
