"""The algebra that the paradigms' derivatives share."""

import numpy as np

from upcvx.base.inputs import Array

DOMINANT = 0.999  # share of the responses from which one item's change would lose three digits


def rebalanced(responses: Array, moves: Array) -> Array:
    """``(diag(d) - d d' / sum(d)) @ moves`` for the responses d: a change that keeps the sum."""
    moves = np.where(responses > 0, moves, 0.0)
    total = responses.sum(axis=0)
    if (responses.max(axis=0) > DOMINANT * total).any():
        # Measured from the dominant item, its own change is a sum and not a difference.
        moves -= np.take_along_axis(moves, responses.argmax(axis=0)[None], axis=0)
    moves -= np.einsum("i...,i...->...", responses, moves) / total
    moves *= responses
    return moves


def power_change(weights: Array, rates: Array, direction: Array, transpose: bool) -> Array:
    """The derivative of normalised weights whose logarithms move at ``rates`` with their own inputs."""
    if transpose:
        return np.where(weights > 0, rates * rebalanced(weights, direction), 0.0)
    return rebalanced(weights, rates * direction)


def cost_change_with_lam(
    losses: Array, slopes: Array, lam_rates: Array, direction: Array, transpose: bool
) -> Array:
    """The change of the marginal costs ``losses + slopes``. ``log(lam)`` has gradient ``lam_rates``."""
    direction = np.where(losses < np.inf, direction, 0.0)
    if transpose:
        return direction + lam_rates * (slopes * direction).sum(axis=0)
    return direction + slopes * (lam_rates * direction).sum(axis=0)
