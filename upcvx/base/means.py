"""Power means (Lemma 1), and the continuous powers that they and the solvers rest on."""

import math
import numbers
from functools import partial

import numpy as np

from upcvx.base.arrays import may_be_any, namespace
from upcvx.base.batch import Batch, SameKind, apply
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array

GEOMETRIC = 1e-100  # an order below this gives the geometric mean to every digit, and denormal products


def power_of_log(log_x: Array, order: float) -> Array:
    """``(x**order - 1) / order`` from ``log(x)``; ``log(x)`` itself at order 0."""
    return np.expm1(order * log_x) / order if order else log_x


def log_of_power(power: Array, order: float) -> Array:
    """The inverse of `power_of_log`, with x = 0 or inf beyond its range."""
    return np.log1p(np.maximum(order * power, -1.0)) / order if order else power


def log_ratio(values: Array, reference: Array | float) -> Array:
    """``log(values / reference)``, accurate for near ties, with no overflow, and 0 where equal."""
    xp = namespace(values)
    excess = (values - reference) / reference
    logs = xp.log1p(excess)
    far = ~((excess > -0.5) & (excess < xp.inf))
    if may_be_any(far):
        logs = xp.where(far, xp.log(values) - xp.log(reference), logs)
        logs = xp.where(values == reference, 0.0, logs)
    return logs


def log_sum_exp(logs: Array) -> Array:
    """``log(sum(exp(logs)))`` over the first axis. SciPy's would slow ``import upcvx``."""
    xp = namespace(logs)
    top = xp.max(logs, axis=0)
    return top + xp.log(xp.sum(xp.exp(logs - top), axis=0))


def power_mean(values: Batch, order: float, axis: int = -1) -> SameKind:
    """The mean ``mean(values**order) ** (1/order)`` of values >= 0, without overflow.

    It rises continuously with ``order``: the minimum at -inf, the geometric mean at 0 and the
    maximum at +inf (Lemma 1).

    >>> [round(float(power_mean([1, 4], order)), 12) for order in (-1, 0, 1)]
    [1.6, 2.0, 2.5]
    """
    if not isinstance(order, numbers.Real) or math.isnan(order):
        raise InputError(f"order must be a number or +-inf, got {order!r}.")
    return apply(partial(_power_mean, order=float(order)), values, axis, reduces=True, name="values")


def _power_mean(values: Array, order: float) -> Array:
    if not values.min() >= 0:
        raise InputError(f"A power mean needs values >= 0 and no NaN, got {values.min()}.")
    extreme = values.max(axis=0) if order > 0 else values.min(axis=0)
    if math.isinf(order):
        return extreme
    logs = log_ratio(values, extreme)
    if abs(order) < GEOMETRIC:
        log_mean = logs.mean(axis=0)
    else:
        mean = np.exp(order * logs).mean(axis=0)
        near_one = log_of_power(power_of_log(logs, order).mean(axis=0), order)
        log_mean = np.where(mean > 0.5, near_one, np.log(mean) / order)
    third = np.exp(log_mean / 3)  # the whole factor can overflow where the product does not
    return np.where((extreme == 0) | (extreme == np.inf), extreme, extreme * third * third * third)
