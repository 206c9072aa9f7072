"""The four ways to write one exponent: gamma, p, q and the order of the power mean."""

import math
from dataclasses import dataclass

from upcvx.base.errors import InputError
from upcvx.base.inputs import number
from upcvx.base.results import Result


@dataclass(frozen=True)
class Exponents(Result):
    """One exponent in each notation. ``gamma`` exists in the ED cell and ``p`` in the pRL cell."""

    q: float
    order: float
    gamma: float | None
    p: float | None


def exponents(
    *, gamma: float | None = None, p: float | None = None, q: float | None = None, order: float | None = None
) -> Exponents:
    """Convert any one of ``gamma``, ``p``, ``q`` and the power mean's ``order`` into the others.

    They are tied by ``q = 1/gamma``, ``p = order`` and ``order = q/(q-1)``. The ranges are
    gamma >= 1, 0 < p <= 1, q <= 1 and order <= 1; with q > 1 no mean is minimised.

    >>> exponents(gamma=2)
    Exponents(q=0.5, order=-1.0, gamma=2.0, p=None)
    >>> exponents(q=-1).p
    0.5
    """
    given = {
        name: value
        for name, value in {"gamma": gamma, "p": p, "q": q, "order": order}.items()
        if value is not None
    }
    if len(given) != 1:
        raise InputError(f"Give exactly one of gamma, p, q and order, got {list(given) or 'none'}.")
    ((name, value),) = given.items()
    value = value if value == -math.inf else number(value, name)
    if not {"gamma": value >= 1, "p": 0 < value <= 1}.get(name, value <= 1):
        raise InputError(
            f"{name}={value} has no other forms. Use gamma >= 1, 0 < p <= 1, q <= 1 or order <= 1."
        )
    if name == "gamma":
        return Exponents(1 / value, 1 / (1 - value) if value > 1 else -math.inf, value, None)
    q, order = (value, _conjugate(value)) if name == "q" else (_conjugate(value), value)
    return Exponents(q, order, 1 / q if q > 0 else None, order if order > 0 else None)


def _conjugate(x: float) -> float:
    """``x / (x - 1)``, which is its own inverse, with its limits."""
    return -math.inf if x == 1 else 1.0 if x == -math.inf else x / (x - 1) + 0.0
