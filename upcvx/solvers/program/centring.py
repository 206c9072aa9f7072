"""Take a common level out of a term's data, which a fixed total makes irrelevant.

Series near one large level, such as populations, differ in their last digits. Left in, that level would set
the rounding noise and hide those differences. Numbers within a factor of two subtract exactly.
"""

from dataclasses import replace

import numpy as np

from upcvx.canonical.arrays import Numbers
from upcvx.solvers.program.affine import Affine, Variables
from upcvx.solvers.program.program import QuadraticForm

SAMPLED = 7  # columns, whose median is the level; a few series at another level have no say in it
DOMINANT = 10.0  # times the typical deviation from it; a smaller level costs less than a digit


def of_level(level: Affine, weights: Variables, total: float | None) -> tuple[Affine, Numbers]:
    """An equal level, and what was taken from the entries of each of its rows."""
    matrix = level.blocks.get(weights)
    if total is None or not isinstance(matrix, np.ndarray) or weights.size < 2:
        return level, 0.0
    sample = np.sort(matrix[:, :: -(-weights.size // SAMPLED)], axis=1)
    middle = sample.shape[1] // 2
    common = sample[:, middle]
    if not abs(common).sum() > DOMINANT * middle * (common - sample[:, middle - 1]).sum():
        return level, 0.0
    return Affine(level.blocks | {weights: matrix - common[:, None]}, level.offsets + total * common), common


def of_form(
    form: QuadraticForm, weights: Variables, total: float | None
) -> tuple[QuadraticForm, Affine | None]:
    """A form that is still semidefinite, and the affine rest of the given one."""
    matrix = form.matrix
    if total is None or form.at != slice(0, weights.size) or not isinstance(matrix, np.ndarray):
        return form, None
    level = matrix[0, 0]
    if not level > DOMINANT * max(abs(matrix[0] - level).max(), abs(matrix.diagonal() - level).max()):
        return form, None
    differences = matrix[0] - level
    centred = matrix - level - differences - differences[:, None]
    mass = total - np.sum(form.centre)
    slopes = 2 * mass * differences
    rest = Affine({weights: slopes[None]}, np.full(1, level * mass**2 - np.sum(slopes * form.centre)))
    return replace(form, matrix=centred, common=differences + level), rest
