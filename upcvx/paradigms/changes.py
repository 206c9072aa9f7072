"""The algebra that the paradigms' derivatives share."""

import numpy as np

from upcvx.base.inputs import Array


def rebalanced(responses: Array, moves: Array) -> Array:
    """``(diag(d) - d d' / sum(d)) @ moves`` for the responses d: a change that keeps the sum."""
    total = responses.sum(axis=0)
    change = moves - np.einsum("i...,i...->...", responses, moves) / total
    # If one item dominates, its entry has just cancelled. A second pass restores its digits.
    change -= np.einsum("i...,i...->...", responses, change) / total
    change *= responses
    return change


def power_change(weights: Array, rates: Array, direction: Array, transpose: bool) -> Array:
    """The derivative of normalised weights whose logarithms move at ``rates`` with their own inputs."""
    if transpose:
        return rates * rebalanced(weights, direction)
    return rebalanced(weights, rates * direction)


def cost_change_with_lam(
    losses: Array, slopes: Array, lam_rates: Array, direction: Array, transpose: bool
) -> Array:
    """The change of the marginal costs ``losses + slopes``. ``log(lam)`` has gradient ``lam_rates``."""
    direction = np.where(losses < np.inf, direction, 0.0)
    if transpose:
        return direction + lam_rates * (slopes * direction).sum(axis=0)
    return direction + slopes * (lam_rates * direction).sum(axis=0)
