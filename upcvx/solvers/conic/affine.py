"""The matrix of an affine CVXPY expression."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.inputs import Array

PROBED_UP_TO = 100  # unknowns, for which evaluating an expression is quicker than CVXPY's gradient


def affine_map(expression: cp.Expression, variables: list[cp.Variable]) -> tuple[Any, Array]:
    """A sparse matrix and an offset with ``vec(expression) = matrix @ x + offset``.

    x stacks the ``variables``, which must all be set to 0.
    """
    offset, used = np.ravel(expression.value, order="F"), {variable.id for variable in expression.variables()}
    if sum(variable.size for variable in variables) <= PROBED_UP_TO:
        columns = [
            _column(expression, offset, v, j) if v.id in used else 0 * offset
            for v in variables
            for j in range(v.size)
        ]
        return sp.csr_array(np.column_stack(columns)), offset
    gradients = {variable.id: gradient for variable, gradient in expression.grad.items()}
    blocks = [
        gradients[v.id]
        if sp.issparse(gradients.get(v.id))
        else np.reshape(gradients[v.id], (v.size, expression.size))
        if v.id in gradients
        else (v.size, expression.size)
        for v in variables
    ]
    return sp.vstack([sp.csc_array(block) for block in blocks], format="csc").T, offset


def _column(expression: cp.Expression, offset: Array, variable: cp.Variable, index: int) -> Array:
    """The probe is so large that the offset vanishes in its rounding, and the column comes out exact."""
    probe = np.zeros(variable.size)
    probe[index] = 2.0**300
    variable.save_value(probe.reshape(variable.shape, order="F"))
    column = (np.ravel(expression.value, order="F") - offset) / 2.0**300
    variable.save_value(np.zeros(variable.shape))
    return column
