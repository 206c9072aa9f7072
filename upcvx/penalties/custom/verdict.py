"""Whether a penalty is convex: proved by DCP, refuted by a chord, or neither."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from upcvx.base.convexity import Witness, how_to_write
from upcvx.base.errors import InputError, NonConvexError
from upcvx.base.inputs import EPS, Array, number
from upcvx.base.results import Result, Table
from upcvx.penalties.custom.formula import Formula

if TYPE_CHECKING:
    import cvxpy as cp

UNIT_INTERVAL = (0.0, 1.0)
STEPS = 4096  # of each grid on which chords are tried
ZOOM = 256  # each further grid covers this much less of the interval, next to one of its ends
ROUNDING = 16 * EPS  # of a value that is computed without cancellation
NOISE_STEP = math.pi / 20_000  # of the interval; no round number, at which arithmetic would be exact
NOISE_MARGIN = 4  # a fourth difference of rounding errors is already several times one of them
SOME = slice(1, -1, 3)  # an elementwise function gives these levels the same values without the rest
CANDIDATES = 8  # chords of each grid that are compared with that noise


@dataclass(frozen=True)
class PenaltyVerdict(Result):
    """``convex`` is True if proved, False if ``witness`` refutes it on ``interval``, and otherwise None."""

    convex: bool | None
    interval: tuple[float, float]
    witness: Witness[float] | None = None
    reasons: tuple[str, ...] = field(default=(), compare=False)

    def __bool__(self) -> bool:
        return self.convex is True

    def table(self) -> Table:
        states = {True: "is convex", False: "is not convex", None: "may be convex"}
        low, high = self.interval
        return Table(f"The penalty {states[self.convex]} on [{low:g}, {high:g}].", notes=self.reasons)


def classify_penalty(
    penalty: Callable[[Any], Any], interval: tuple[float, float] = UNIT_INTERVAL
) -> PenaltyVerdict:
    """Say whether an elementwise ``penalty``, written with CVXPY or NumPy, is convex on ``interval``.

    Only DCP, at the exponents as typed, proves convexity. A chord that lies below the penalty by
    more than its rounding errors refutes it.

    >>> import cvxpy as cp
    >>> classify_penalty(lambda a: a**2 - cp.sqrt(a)).convex
    True
    >>> classify_penalty(lambda a: a**2 - a**3).witness.midpoint
    0.5
    >>> classify_penalty(lambda a: a * np.log(a)).convex is None
    True
    """
    from upcvx.penalties.custom import reading

    interval = _checked_interval(interval)
    try:
        reading.read(penalty, interval)
    except reading.UnprovedError as error:
        advice = how_to_write(error.expression)
    except reading.NotCvxpyError:
        advice = "Write it with CVXPY's functions, so that DCP can judge it."
    else:
        return PenaltyVerdict(True, interval, reasons=("The rules of DCP prove it.",))
    witness = _violated_chord(numeric(penalty), *interval)
    if witness is None:
        reason = "DCP cannot prove it, and no chord that was tried refutes it."
        return PenaltyVerdict(None, interval, reasons=(reason, advice))
    reason = (
        f"At {witness.midpoint:g} it lies {witness.excess:.3g} above its chord from {witness.left:g} to "
        f"{witness.right:g}."
    )
    return PenaltyVerdict(False, interval, witness, reasons=(reason,))


def convex_formula(penalty: "Callable[[cp.Expression], cp.Expression]") -> Formula:
    """The formula of ``penalty``, or an error that says why it cannot be accepted."""
    from upcvx.penalties.custom import reading

    with contextlib.suppress(reading.UnprovedError):
        return reading.read(penalty, UNIT_INTERVAL)
    verdict = classify_penalty(penalty)
    sentences = [verdict.table().title, *verdict.reasons]
    if verdict.convex is None:
        sentences.append("A form that is not elementwise can go into WeightProblem.penalize.")
    raise NonConvexError(" ".join(sentences))


def numeric(penalty: Callable[[Any], Any]) -> Callable[[Array], Array]:
    """``penalty`` as a function of a vector of levels, whichever library it is written with."""
    from upcvx.penalties.custom import reading

    try:
        expression = reading.traced(penalty)
    except reading.NotCvxpyError:
        return lambda levels: _numpy_values(penalty, levels)
    return lambda levels: reading.values(expression, levels)


def _numpy_values(penalty: Callable[[Any], Any], levels: Array) -> Array:
    def one_value(level: float) -> float:
        try:
            return penalty(level)
        except (ArithmeticError, ValueError):  # math.log(0) and the like
            return np.nan

    with np.errstate(all="ignore"):
        try:
            try:
                values = np.asarray(penalty(levels.copy()), dtype=float)
                some = np.asarray(penalty(levels[SOME].copy()), dtype=float)
            except (TypeError, ValueError):  # it takes one number at a time
                values = np.array([one_value(level) for level in levels.tolist()], dtype=float)
                some = values[SOME]
        except Exception as error:
            raise InputError(f"The penalty takes neither a CVXPY variable nor numbers: {error}") from error
    if values.shape != levels.shape or not np.allclose(values[SOME], some, rtol=1e-6, equal_nan=True):
        raise InputError("The penalty is not elementwise: it must give one value for each weight alone.")
    return values


def _checked_interval(interval: tuple[float, float]) -> tuple[float, float]:
    if np.shape(interval) != (2,):
        raise InputError(f"interval must be a pair such as (0, 1), got {interval!r}.")
    low = number(interval[0], "The start of interval")
    return low, number(interval[1], "The end of interval", above=low)


def _violated_chord(function: Callable[[Array], Array], low: float, high: float) -> Witness[float] | None:
    width = high - low
    if not np.isfinite(function(np.linspace(low, high, STEPS + 1))).any():
        raise InputError(f"The penalty has no finite value between {low:g} and {high:g}.")
    spans = [(low, high)]
    for zoom in (ZOOM, ZOOM**2, ZOOM**3):
        spans += [(low, low + width / zoom), (high - width / zoom, high)]
    with np.errstate(all="ignore"):
        for span in spans:
            for chord in _worst_chords(function, np.linspace(*span, STEPS + 1)):
                if chord.excess > NOISE_MARGIN * _noise(function, chord, low, high):
                    return chord
    return None


def _worst_chords(function: Callable[[Array], Array], grid: Array) -> list[Witness[float]]:
    """Of the chords whose length is a power of 2, the worst of each length, and the worst first."""
    values = function(grid)
    values = np.where(np.isfinite(values), values, np.nan)
    chords = []
    for half in 2 ** np.arange(STEPS.bit_length() - 1):
        left, middle, right = values[: -2 * half], values[half:-half], values[2 * half :]
        excess = middle - (left + right) / 2
        # The second term allows for a midpoint that is rounded off the middle.
        rounding = ROUNDING * (abs(left) + abs(middle) + abs(right))
        rounding += ROUNDING * abs(grid).max() * abs(right - left) / (grid[2 * half] - grid[0])
        start = np.where(excess > rounding, excess, 0.0).argmax()
        if excess[start] > rounding[start]:
            first, midpoint, last = grid[start + half * np.arange(3)].tolist()
            chords.append(Witness(left=first, right=last, midpoint=midpoint, excess=float(excess[start])))
    return sorted(chords, key=lambda chord: -chord.excess)[:CANDIDATES]


def _noise(function: Callable[[Array], Array], chord: Witness[float], low: float, high: float) -> float:
    """How much the computed values jitter beside the chord's points, as when large terms cancel.

    Fourth differences leave nothing of a smooth function, and the quantile ignores a kink or a jump.
    """
    points = np.array([[chord.left], [chord.midpoint], [chord.right]])
    inwards = np.where(points < (low + high) / 2, 1, -1)
    runs = points + inwards * NOISE_STEP * (high - low) * np.arange(1, 65)
    jitter = abs(np.diff(function(runs.ravel()).reshape(runs.shape), n=4))
    return float(np.quantile(np.where(np.isfinite(jitter), jitter, 0.0), 0.75, axis=1).max())
