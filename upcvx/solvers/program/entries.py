"""The entries of CVXPY expressions, in column order: their values, numbers and groups."""

import math

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from upcvx.base.containers import dense
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix
from upcvx.solvers.program.affine import Affine


def is_fixed(node: cp.Expression) -> bool:
    """Whether it holds no variable. CVXPY would also call a variable times 0 a constant."""
    return not isinstance(node, cp.Variable) and all(map(is_fixed, node.args))


def value_of(node: cp.Expression) -> Matrix:
    """Of an expression with no variables."""
    value = node.value
    if value is None:
        missing = next(parameter for parameter in node.parameters() if parameter.value is None)
        raise InputError(f"The Parameter {missing.name()} has no value.")
    return sp.csr_array(value, dtype=float) if sp.issparse(value) else np.asarray(value, dtype=float)


def entries(node: cp.Expression) -> Array:
    return dense(value_of(node)).ravel(order="F")


def numbered(shape: tuple[int, ...], first: int = 0) -> Array:
    """The position of each entry of an expression."""
    return np.arange(first, first + math.prod(shape)).reshape(shape, order="F")


def broadcast(value: Affine, shape: tuple[int, ...], node: cp.Expression) -> Affine:
    """``value``, of this ``shape``, with the entries of ``node``."""
    if len(value) == node.size:
        return value
    return value.take(np.broadcast_to(numbered(shape), node.shape).ravel(order="F"))


def groups(node: cp.Expression) -> Array:
    """For each entry of its first argument, the entry of a reduction such as a sum that it goes to."""
    shape = node.args[0].shape
    if node.size == 1:
        return np.zeros(node.args[0].size, dtype=int)
    axes = np.atleast_1d(node.axis) % len(shape)
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    return np.broadcast_to(numbered(kept), shape).ravel(order="F")
