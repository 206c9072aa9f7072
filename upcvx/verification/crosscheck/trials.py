"""A solver's outputs, and the verdicts on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upcvx.base.inputs import Array

COARSEST_ROUNDING = 0.005  # of a unit: two decimals for up to 10 weights, three for 100, and so on
SMALLEST_WEIGHT = 1e-300  # beyond these, floats lose digits or overflow
LARGEST_WEIGHT = 1e300


@dataclass(frozen=True, eq=False)
class Output:
    """What a solver gave for some losses."""

    losses: Array
    values: Array | None
    fault: str = ""  # anything wrong other than the values
    signals: frozenset[str] = frozenset()  # NumPy's floating-point signals during the call
    rounding: Array | float = 0.0  # how far each value may have been rounded when it was written down


@dataclass(frozen=True, eq=False)
class Trial:
    """The verdict on an output. ``error`` and ``tolerance`` are in the ``unit`` of its worst item."""

    output: Output
    expected: Array
    got: Array | None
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

    losses: Array
    reason: str


@dataclass(frozen=True, eq=False)
class Batch:
    """Outputs of one length beside the right ones. Each array is rows by items."""

    outputs: list[Output]
    losses: Array
    expected: Array
    got: Array
    units: Array  # of the errors
    rounding: Array

    @cached_property
    def misses(self) -> Array:
        return abs(self.got - self.expected)

    @cached_property
    def forgiven(self) -> Array:
        """The part of the rounding that still leaves enough digits to tell right from wrong."""
        return np.fmin(self.rounding, COARSEST_ROUNDING * self.units)

    @cached_property
    def is_solvable(self) -> Array:
        return (self.units.max(axis=1) > SMALLEST_WEIGHT) & (self.expected.max(axis=1) < LARGEST_WEIGHT)

    def trial(self, row: int, allowed: float, noise: float) -> Trial:
        """The verdict on the weights of one row, each of which may be off by ``noise`` as well."""
        output = self.outputs[row]
        units = self.units[row]
        errors = self.misses[row] / units
        tolerances = allowed + (self.forgiven[row] + noise) / units
        worst = (errors / tolerances).argmax()  # a NaN, if there is one
        error = float(errors[worst])
        is_finite = error < np.inf or bool(np.isfinite(self.got[row]).all())
        is_wrong = error > tolerances[worst]
        return Trial(
            output=output,
            expected=self.expected[row],
            got=None if output.values is None else self.got[row],
            error=error if is_finite else np.inf,
            tolerance=float(tolerances[worst]),
            unit=float(units[worst]),
            fault=output.fault or ("" if is_finite else "returned NaN or inf"),
            is_too_coarse=is_wrong and bool(np.all(errors <= allowed + (self.rounding[row] + noise) / units)),
        )
