"""Linear algebra on stacks of matrices, with the problems along the last axis.

LAPACK takes a call for each matrix. For many tiny ones, arithmetic across the stack is ten times quicker.
"""

import numpy as np

from upcvx.base.inputs import Array


def _many_and_tiny(matrices: Array) -> bool:
    return matrices.shape[-1] >= 8 * len(matrices) ** 2 and len(matrices) <= 12


def product(left: Array, right: Array) -> Array:
    if _many_and_tiny(left):
        return np.einsum("ijb,jkb->ikb", left, right)
    return (left.transpose(2, 0, 1) @ right.transpose(2, 0, 1)).transpose(1, 2, 0)


def solve(matrices: Array, right: Array) -> Array:
    """For positive definite ``matrices``, which need no pivoting. A singular one gives NaN or inf."""
    k = len(matrices)
    if not _many_and_tiny(matrices):
        try:
            return np.linalg.solve(matrices.transpose(2, 0, 1), right.transpose(2, 0, 1)).transpose(1, 2, 0)
        except np.linalg.LinAlgError:  # one singular matrix must not stop the others
            pass
    system = np.concatenate(
        [matrices, np.broadcast_to(right, (k, right.shape[1], matrices.shape[2]))], axis=1
    )
    for j in range(k):
        row = system[j, j + 1 :] / system[j, j]
        system[:, j + 1 :] -= system[:, j, None] * row
        system[j, j + 1 :] = row
    return system[:, k:]
