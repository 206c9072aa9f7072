"""A solver's outputs, and the verdicts on them."""

from dataclasses import dataclass
from typing import TypeAlias

from upcvx.base.inputs import Array


@dataclass(frozen=True, eq=False)
class Output:
    """What a solver gave for some losses."""

    losses: Array
    values: Array  # NaN if they were not usable
    fault: str = ""  # anything wrong other than the values
    signals: frozenset[str] = frozenset()  # NumPy's floating-point signals during the call
    rounding: Array | float = 0.0  # how far each value may have been rounded when it was written down


@dataclass(frozen=True, eq=False)
class Trial:
    """The verdict on an output. ``error`` and ``tolerance`` are in the ``unit`` of its worst item."""

    output: Output
    expected: Array
    got: Array  # NaN if there was no usable output
    error: float
    tolerance: float
    unit: float
    fault: str = ""
    is_too_coarse: bool = False  # it is right to its digits, but those are too few to tell
    has_other_optima: bool = False

    @property
    def losses(self) -> Array:
        return self.output.losses

    @property
    def ok(self) -> bool:
        return not self.fault and self.error <= self.tolerance


@dataclass(frozen=True, eq=False)
class Unjudged:
    """Losses on which no output can be called right or wrong."""

    reason: str


Verdict: TypeAlias = Trial | Unjudged
