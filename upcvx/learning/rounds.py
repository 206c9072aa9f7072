"""The one alternation loop. What a round does is up to its caller."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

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


@dataclass(frozen=True)
class Rounds(Generic[S]):
    """Where a run ended. ``problem`` is the warning that the caller owes its user, if any."""

    state: S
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
    escapes: Callable[[S], Iterable[S]] = lambda state: (),
    callback: Callable[[int, S], Any] | None = None,
    progress: bool = False,
) -> Rounds[S]:
    """Advance ``state``, which took ``done`` rounds to make, until it moves by at most ``tol``.

    If the objective is fixed (``descends``), a round that raises it is undone. Before stopping,
    the run tries the states that ``escapes`` offers, and goes on from any that is better.
    """
    max_iter = integer(max_iter, "max_iter")
    if number(tol, "tol") < 0:
        raise InputError(f"tol must be at least 0, got {tol}.")
    history, movement = [state.value], float("inf")
    if done and callback is not None and callback(done, state) is True:
        return Rounds(state, history, done, movement, False)
    for count in with_progress(range(done + 1, max_iter + 1), "rounds", progress):
        new = advance(state)
        rise, movement = new.change_from(state)
        worse = new.value >= state.value if descends else True
        if worse and rise > INEXACT:
            problem = (
                f"The fit raised the objective in round {count}, from {state.value:.10g} to "
                f"{new.value:.10g}, so "
                "the run stopped at the round before. A fit must lower sum(coefficients * losses); if it "
                "adds a "
                "penalty of its own, pass that as the regularizer."
            )
            return Rounds(state, history, count, movement, False, problem)
        stalled = descends and new.value > state.value + ROUNDING * abs(state.value)
        state = state if stalled else new
        if stalled or movement <= tol:
            better = next(
                (
                    other
                    for other in escapes(state)
                    if other.value < state.value - ROUNDING * abs(state.value)
                ),
                None,
            )
            stalled, state = better is None, better or state
        history.append(min(state.value, history[-1]) if descends else state.value)
        stop = callback is not None and callback(count, state) is True
        if stalled or stop:
            return Rounds(state, history, count, movement, stalled)
    problem = (
        f"No convergence in max_iter={max_iter} rounds: the last one moved by {movement:.1e}, and "
        f"tol={tol:g}."
    )
    return Rounds(state, history, max_iter, movement, False, problem)
