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
    options = {"gamma": gamma, "p": p, "q": q, "order": order}
    given = {name: value for name, value in options.items() if value is not None}
    if len(given) != 1:
        raise InputError(f"Give exactly one of gamma, p, q and order, got {list(given) or 'none'}.")
    ((name, value),) = given.items()
    if value != -math.inf:
        value = number(value, name)
    in_range = {"gamma": value >= 1, "p": 0 < value <= 1, "q": value <= 1, "order": value <= 1}
    if not in_range[name]:
        raise InputError(
            f"{name}={value} has no other forms. Use gamma >= 1, 0 < p <= 1, q <= 1 or order <= 1."
        )
    if name == "gamma":
        order = 1 / (1 - value) if value > 1 else -math.inf
        return Exponents(q=1 / value, order=order, gamma=value, p=None)
    q = value if name == "q" else _conjugate(value)
    order = _conjugate(value) if name == "q" else value
    return Exponents(q=q, order=order, gamma=1 / q if q > 0 else None, p=order if order > 0 else None)


def _conjugate(x: float) -> float:
    """``x / (x - 1)``, which is its own inverse, with its limits."""
    if x == 1:
        return -math.inf
    if x == -math.inf:
        return 1.0
    return x / (x - 1) + 0.0  # adding 0 turns -0.0 into 0.0
