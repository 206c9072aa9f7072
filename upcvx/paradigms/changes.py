"""The algebra that the paradigms' derivatives share.

On tensors, autograd differentiates it again. So it never branches on a value, and no masked entry
passes through a function whose own slope is infinite there.
"""

from upcvx.base.arrays import PerProblem, dot, is_number, is_positive, log, namespace, varies
from upcvx.base.inputs import Array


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
    elif is_number(q, 2) and log_prior is None:
        inside = is_positive(weights)
        change = direction - dot(direction, inside) / xp.sum(inside, axis=0)
        change *= inside
    elif is_number(q, 1.5) and log_prior is None:
        inside = is_positive(weights)
        change = rebalanced(xp.sqrt(weights + (1 - inside)) * inside, direction)
    else:
        inside = is_positive(weights)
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
    inverses = reciprocals(losses)
    if transpose:
        change = rebalanced(weights, direction) * inverses * -decay
    else:
        change = rebalanced(weights, direction * inverses * -decay)
    if decay != 1:
        return change
    lone_zero = xp.astype((losses == 0) & (weights == 1), weights.dtype)
    if transpose:
        return change + lone_zero * dot(inverses, direction - dot(lone_zero, direction))
    return change + dot(lone_zero, direction) * (inverses - lone_zero * xp.sum(inverses, axis=0))


def reciprocals(values: Array) -> Array:
    """``1 / values`` where they are positive, else 0."""
    xp = namespace(values)
    return 1 / xp.where(values > 0, values, xp.inf)


def cost_change_with_lam(
    losses: Array, slopes: Array, lam_rates: Array, direction: Array, transpose: bool
) -> Array:
    """The change of the marginal costs ``losses + slopes``. ``log(lam)`` has gradient ``lam_rates``."""
    xp = namespace(losses)
    direction = xp.where(losses < xp.inf, direction, 0.0)
    if transpose:
        return direction + lam_rates * dot(slopes, direction)
    return direction + slopes * dot(lam_rates, direction)


def _finite_exp(logs: PerProblem, like: Array) -> PerProblem:
    """It stays within the dtype of ``like``, so that its product with 0 is 0."""
    xp = namespace(logs)
    largest = log(float(namespace(like).finfo(like.dtype).max)) - 1
    return xp.exp(xp.minimum(logs, largest))
