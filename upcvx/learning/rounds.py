"""The one alternation loop. What a round does is up to its caller."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from upcvx.base.errors import InputError
from upcvx.base.inputs import integer, number
from upcvx.base.jobs import with_progress

ROUNDING = 1e-13  # a relative rise this small is no rise
INEXACT = 1e-7  # and up to this it is the noise of a numerical fit, which ends the descent


class State(Protocol):
    """A model with its weights."""

    @property
    def value(self) -> float: ...

    def change_from(self, previous: Self) -> tuple[float, float]:
        """By how much the fit raised its objective, and how far things moved; both without units."""


S = TypeVar("S", bound=State)
S_co = TypeVar("S_co", bound=State, covariant=True)


@dataclass(frozen=True)
class Rounds(Generic[S_co]):
    """Where a run ended. ``problem`` is the warning that the caller owes its user, if any."""

    state: S_co
    history: list[float]
    n_iter: int
    movement: float
    converged: bool
    problem: str | None = None


def run_rounds(
    state: S,
    advance: Callable[[S], S],
    *,
    max_iter: int,
    tol: float,
    done: int = 0,
    descends: bool = True,
    escape: Callable[[S], S | None] = lambda state: None,
    callback: Callable[[int, S], object] | None = None,
    progress: bool = False,
) -> Rounds[S]:
    """Advance ``state``, which took ``done`` rounds to make, until it moves by at most ``tol``.

    If the objective is fixed (``descends``), a round that raises it is undone. Where the run comes
    to rest, ``escape`` may offer a better state to go on from.
    """
    max_iter = integer(max_iter, "max_iter")
    if number(tol, "tol") < 0:
        raise InputError(f"tol must be at least 0, got {tol}.")
    history = [state.value]
    movement = math.inf

    def ended(count: int, *, converged: bool = False, problem: str | None = None) -> Rounds[S]:
        return Rounds(state, history, n_iter=count, movement=movement, converged=converged, problem=problem)

    def is_stopped(count: int) -> bool:
        return callback is not None and callback(count, state) is True

    if done and is_stopped(done):
        return ended(done)
    for count in with_progress(range(done + 1, max_iter + 1), "rounds", progress):
        new = advance(state)
        rise, movement = new.change_from(state)
        if rise > INEXACT and (new.value >= state.value or not descends):
            return ended(count, problem=_harm(count, state.value, new.value))
        is_undone = descends and new.value > state.value + ROUNDING * abs(state.value)
        if not is_undone:
            state = new
        at_rest = is_undone or movement <= tol
        if at_rest and (better := escape(state)) is not None:
            state = better
            at_rest = False
        history.append(min(state.value, history[-1]) if descends else state.value)
        if is_stopped(count) or at_rest:
            return ended(count, converged=at_rest)
    problem = f"No convergence in max_iter={max_iter} rounds: the last one moved by {movement:.1e}"
    return ended(max_iter, problem=f"{problem}, and tol={tol:g}.")


def _harm(count: int, before: float, after: float) -> str:
    return (
        f"The fit raised the objective in round {count}, from {before:.10g} to {after:.10g}, so the run "
        "stopped at the round before. A fit must lower sum(coefficients * losses); if it adds a penalty "
        "of its own, pass that as the regularizer."
    )
