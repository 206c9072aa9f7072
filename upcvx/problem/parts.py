"""The named parts of a problem, as the builder records them.

Limits may have a leading axis with one entry per row of losses, for `WeightProblem.solve_many`.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats


@dataclass(frozen=True, eq=False)
class Bound:
    """A lower or an upper bound on each weight."""

    name: str
    is_upper: bool
    limits: Array

    def __str__(self) -> str:
        limits = np.unique(self.limits[np.isfinite(self.limits) & (self.is_upper | (self.limits != 0))])
        return f"{self.name} ({_listed(limits)})"


@dataclass(frozen=True, eq=False)
class Rows:
    """``at_least <= matrix @ a <= at_most``, with infinite limits where there are none."""

    name: str
    matrix: Array
    at_least: Array
    at_most: Array

    def __str__(self) -> str:
        sides = {"at least": self.at_least, "at most": self.at_most}
        if np.array_equal(self.at_least, self.at_most):
            sides = {"exactly": self.at_most}
        limits = [f"{side} {_listed(value)}" for side, value in sides.items() if np.isfinite(value).any()]
        return f"{self.name} ({', '.join(limits)})"


@dataclass(frozen=True, eq=False)
class Convex:
    """A CVXPY constraint or penalty on the problem's own variable."""

    name: str
    expression: Any
    text: str
    is_penalty: bool = False
    unit: Any = 1.0  # the user's constraint is this times ``expression``

    def __str__(self) -> str:
        return f"{self.name} ({self.text[:120]})"


Part: TypeAlias = Bound | Rows | Convex


def _listed(values: Array) -> str:
    return ", ".join(f"{value:.10g}" for value in values.flat[:6]) + (", ..." if values.size > 6 else "")


def no_nan(values: Array, name: str) -> Array:
    if np.isnan(values).any():
        raise InputError(f"{name} contains NaN.")
    return values


def rows(name: str, matrix: Array, at_least: Any, at_most: Any, exactly: Any) -> Rows:
    """Check the limits of ``matrix @ a`` and give them one entry per row."""
    if not np.isfinite(matrix).all():
        raise InputError(f"The coefficients of {name} must be finite.")
    if (exactly is None) == (at_least is None and at_most is None):
        raise InputError(f"{name} needs either exactly, or one or both of at_least and at_most.")
    if exactly is not None:
        at_least = at_most = exactly
    limits = []
    for given, default in ((at_least, -np.inf), (at_most, np.inf)):
        label = f"The limit of {name}"
        values = no_nan(floats(default if given is None else given, label).astype(float), label)
        if values.ndim > 2 or (values.ndim and values.shape[-1] != len(matrix)):
            raise InputError(f"{label} has shape {values.shape}, but there are {len(matrix)} rows.")
        limits.append(values if values.ndim else np.full(len(matrix), values))
    return Rows(name, matrix, *limits)


def limits_of(part: Part) -> dict[str, Any]:
    """The fields of ``part`` that may vary by row of losses."""
    return {name: value for name, value in vars(part).items() if name in ("limits", "at_least", "at_most")}
