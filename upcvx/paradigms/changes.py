"""The algebra that the paradigms' derivatives share.

On tensors, autograd differentiates it again. So it never branches on a value, and no masked entry
passes through a function whose own slope is infinite there.
"""

import math
from typing import Any

from upcvx.base.arrays import NUMPY, PerProblem, dot, is_number, log, may_be_any, namespace, varies
from upcvx.base.inputs import Array

# By the bytes of a float
LARGEST_LOGS = {4: 88.0, 8: 709.0}  # of a finite number
NEGLIGIBLE = {4: 1e-20, 8: 1e-50}  # a weight whose root is lost in rounding; it keeps the root's slope finite


def rebalanced(responses: Array, moves: Array) -> Array:
    """``(diag(d) - d d' / sum(d)) @ moves`` for the responses d: a change that keeps the sum."""
    total = namespace(responses).sum(responses, axis=0)
    change = moves - dot(responses, moves) / total
    # If one item dominates, its entry has just cancelled. A second pass restores its digits.
    change = change - dot(responses, change) / total
    change *= responses
    return change


def penalised_change(
    weights: Array, direction: Array, strength: PerProblem, q: PerProblem, log_prior: Array | None = None
) -> Array:
    """Under a power, a positive weight responds to its loss at the rate ``a**(2 - q) * w**(q - 1) / m``."""
    xp = namespace(weights)
    if is_number(strength, 0):
        return xp.zeros_like(weights)
    log_rate: PerProblem = -log(xp.where(strength > 0, strength, xp.inf) if varies(strength) else strength)
    if is_number(q, 1):
        change = rebalanced(weights, direction)
    elif log_prior is None and (is_number(q, 2) or is_number(q, 1.5)):
        responses = _support(weights) if q == 2 else weights / xp.sqrt(weights + NEGLIGIBLE[weights.itemsize])
        change = direction - dot(responses, direction) / xp.sum(responses, axis=0)
        change *= responses
    else:
        inside = _support(weights)
        logs = (2 - q) * xp.log(weights + (1 - inside) * xp.max(weights, axis=0))
        if log_prior is not None:
            logs = xp.where(inside > 0, logs + (q - 1) * log_prior, -xp.inf)
        top = xp.max(logs, axis=0)
        change = rebalanced(xp.exp(logs - top) * inside, direction)  # the responses over the largest
        log_rate = log_rate + top
    change *= -_finite_exp(log_rate, weights)
    return change


def inverse_powers_change(
    losses: Array, weights: Array, direction: Array, decay: float, transpose: bool
) -> Array:
    """The derivative of ``weights`` that go as ``losses**-decay``.

    At a zero loss the other weights rest on 0. They are taken to stay there, unless they leave at a
    finite rate: that is at a decay of 1, where each goes as that loss over its own.
    """
    xp = namespace(losses)
    if decay in (0, xp.inf):
        return xp.zeros_like(weights)
    has_zero = may_be_any(losses == 0)
    sizes = xp.where(losses > 0, losses, xp.inf) if has_zero else losses
    change = rebalanced(weights, direction) / sizes if transpose else rebalanced(weights, direction / sizes)
    change *= -decay
    if decay != 1 or not has_zero:
        return change
    lone_zero = xp.astype((losses == 0) & (weights == 1), weights.dtype)
    rates = xp.sum(lone_zero, axis=0) / sizes
    if transpose:
        return change + lone_zero * dot(rates, direction - dot(lone_zero, direction))
    return change + dot(lone_zero, direction) * (rates - lone_zero * xp.sum(rates, axis=0))


def over(values: PerProblem, sizes: Array) -> Array:
    """``values / sizes`` where the sizes are positive, and else 0."""
    return values / namespace(sizes).where(sizes > 0, sizes, math.inf)


def cost_change_with_lam(
    losses: Array, slopes: Array, lam_rates: Array, direction: Array, transpose: bool
) -> Array:
    """The change of the marginal costs ``losses + slopes``. ``log(lam)`` has gradient ``lam_rates``."""
    xp = namespace(losses)
    direction = xp.where(losses < xp.inf, direction, 0.0)
    if transpose:
        return direction + lam_rates * dot(slopes, direction)
    return direction + slopes * dot(lam_rates, direction)


def _support(weights: Array) -> Array:
    """1.0 where a weight is positive, and else 0.0. PyTorch rounds more quickly than it compares."""
    xp = namespace(weights)
    return (weights > 0).astype(float) if xp is NUMPY else xp.ceil(xp.clip(weights, 0.0, 1.0))


def _finite_exp(logs: Any, like: Array) -> PerProblem:
    """It stays within the dtype of ``like``, so that its product with 0 is 0."""
    largest = LARGEST_LOGS[like.itemsize]
    if isinstance(logs, float):
        return math.exp(min(logs, largest))
    return namespace(logs).exp(logs.clip(max=largest))
