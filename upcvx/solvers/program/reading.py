"""Read a CVXPY expression into a draft, at its Parameters' present values."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import PSD, Equality, Inequality, NonNeg, NonPos, Zero

from upcvx.base import cvxpy_internals as internals
from upcvx.base.containers import dense
from upcvx.base.inputs import Array
from upcvx.canonical.arrays import Matrix
from upcvx.canonical.coupled import Typed
from upcvx.solvers.cvxpy_lock import exclusive
from upcvx.solvers.program import atoms, compiling, spectral
from upcvx.solvers.program.affine import Affine, as_matrix, constant, total
from upcvx.solvers.program.draft import SLACK, Draft, Run
from upcvx.solvers.program.entries import broadcast, entries, groups, is_fixed, numbered, value_of

SIGN_ATTRIBUTES = {"nonneg", "nonpos", "pos", "neg"}  # the attributes of a variable that are mere bounds


class Reader:
    """What `atoms` does not know gets a variable, and is left to CVXPY's compiler by `finish`."""

    def __init__(self, draft: Draft, weights: cp.Variable | None) -> None:
        self.draft = draft
        self.variables: dict[int, tuple[cp.Variable, Affine]] = {}
        self.unread: list[cp.Constraint] = []
        if weights is not None:
            self.variables[weights.id] = weights, draft.weights

    def read(self, node: cp.Expression) -> Affine:
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if isinstance(node, cp.transforms.indicator):
            for constraint in node.args:
                self.constrain(constraint)
            return constant(0.0)
        if is_fixed(node):
            return constant(entries(node))
        found = None
        if not any(argument.is_complex() for argument in node.args):
            rule = next((AFFINE_RULES[kind] for kind in type(node).__mro__ if kind in AFFINE_RULES), None)
            found = rule(self, node) if rule else atoms.read(self, node)
        return self._stand_in(node) if found is None else found

    def settled(self, node: cp.Expression, value: Affine | None = None) -> Affine:
        """An argument of a convex atom. Where it is not affine, DCP has shown that a bound on it will do."""
        value = self.read(node) if value is None else value
        if value.is_settled:
            return value
        return self.draft.above(value) if node.is_convex() else -self.draft.above(-value)

    def constrain(self, constraint: cp.Constraint) -> Run | None:
        """The rows whose multipliers are its price; None for a cone, which has none."""
        if isinstance(constraint, PSD) and constraint.expr.ndim == 2 and constraint.expr.is_real():
            spectral.require_semidefinite(self.draft, self.read(constraint.expr))
            return None
        if not has_limit(constraint):
            self.unread.append(constraint)
            return None
        level = self.read(constraint.expr)
        is_equation = isinstance(constraint, Equality | Zero)
        return self.draft.limit(
            -level if isinstance(constraint, NonNeg) else level, () if is_equation else SLACK
        )

    def finish(self) -> None:
        if self.unread:
            for constraint in list(self.unread):
                for variable in constraint.variables():
                    self._variable(variable)
            compiling.add(self.draft, self.unread, list(self.variables.values()))

    def _variable(self, variable: cp.Variable) -> Affine:
        if variable.id not in self.variables:
            lower = 0.0 if variable.is_nonneg() else -np.inf
            upper = 0.0 if variable.is_nonpos() else np.inf
            attributes = {name for name, value in variable.attributes.items() if value not in (None, False)}
            if attributes - SIGN_ATTRIBUTES:  # the compiler states them for any variable that it meets
                self.unread.append(cp.Variable(variable.shape) == variable)
            self.variables[variable.id] = variable, self.draft.variables(variable.size, None, lower, upper)
        return self.variables[variable.id][1]

    def _stand_in(self, node: cp.Expression) -> Affine:
        variable = cp.Variable(node.shape)
        if node.is_affine():
            self.unread.append(node == variable)
        else:
            self.unread.append(node <= variable if node.is_convex() else node >= variable)
        return self._variable(variable)


def read_typed(draft: Draft, typed: Typed) -> tuple[list[Run | None], list[tuple[cp.Variable, Affine]]]:
    """Add the typed parts. The results are each constraint's rows, and each variable's place."""
    with exclusive():
        reader = Reader(draft, typed.variable)
        for penalty in typed.penalties:
            draft.minimise(reader.read(penalty))
        constraints = [reader.constrain(constraint) for constraint in typed.constraints]
        reader.finish()
    return constraints, list(reader.variables.values())


def has_limit(constraint: cp.Constraint) -> bool:
    return (
        isinstance(constraint, Equality | Inequality | NonNeg | NonPos | Zero) and constraint.expr.is_real()
    )


def _sum_of_arguments(reader: Reader, node: cp.Expression) -> Affine:
    return total([broadcast(reader.read(argument), argument.shape, node) for argument in node.args])


def _scaled(reader: Reader, node: cp.Expression) -> Affine:
    rest, factor = node.args if is_fixed(node.args[1]) else node.args[::-1]
    factors = broadcast(constant(entries(factor)), factor.shape, node).offsets
    value = broadcast(reader.read(rest), rest.shape, node)
    return value * (1 / factors if isinstance(node, internals.DivExpression) else factors)


def _product(reader: Reader, node: cp.Expression) -> Affine | None:
    left, right = node.args
    if not 0 < left.ndim <= 2 or not 0 < right.ndim <= 2:
        return _scaled(reader, node) if left.size == 1 or right.size == 1 else None
    inner = right.shape[0]
    if is_fixed(left):
        matrix, rest = value_of(left).reshape(-1, inner), right
        if right.size > inner:
            matrix = sp.kron(sp.eye_array(right.size // inner), matrix, format="csr")
    else:
        matrix, rest = value_of(right).reshape(inner, -1).T, left
        if left.size > inner:
            matrix = sp.kron(matrix, sp.eye_array(left.size // inner), format="csr")
    return reader.read(rest).mapped(matrix if isinstance(matrix, np.ndarray) else sp.csr_array(matrix))


def _rearranged(reader: Reader, node: cp.Expression) -> Affine:
    """An atom that only moves entries is applied to their numbers. 0 is an entry that it leaves empty."""
    firsts = np.cumsum([1, *(argument.size for argument in node.args)])
    numbers = [numbered(argument.shape, first) for argument, first in zip(node.args, firsts, strict=False)]
    places = dense(node.numeric(numbers)).ravel(order="F").astype(int) - 1
    pieces = [reader.read(argument) for argument in node.args]
    value = (pieces[0] if len(pieces) == 1 else Affine.joined(pieces)).take(places)
    return value if places.min() >= 0 else value * (places >= 0).astype(float)


def _by_gradient(reader: Reader, node: cp.Expression) -> Affine | None:
    """Any other affine atom, through CVXPY's gradient of it at 0."""
    varying = [argument for argument in node.args if not is_fixed(argument)]
    blanks = {id(argument): cp.Variable(argument.shape) for argument in varying}
    for blank in blanks.values():
        blank.value = np.zeros(blank.shape)
    bare = node.copy([blanks.get(id(argument), argument) for argument in node.args])
    gradients = bare.grad
    value = constant(entries(bare))
    for argument in varying:
        gradient = gradients[blanks[id(argument)]]
        matrix = sp.csr_array(
            gradient.T if sp.issparse(gradient) else np.reshape(gradient, (-1, node.size)).T
        )
        value += reader.read(argument).mapped(matrix)
    return value


AFFINE_RULES: dict[type, Callable[[Reader, cp.Expression], Affine | None]] = {
    internals.AddExpression: _sum_of_arguments,
    internals.NegExpression: lambda reader, node: -reader.read(node.args[0]),
    internals.multiply: _scaled,
    internals.DivExpression: _scaled,
    internals.MulExpression: _product,
    internals.Sum: lambda reader, node: reader.read(node.args[0]).summed(groups(node), node.size),
    internals.Promote: lambda reader, node: reader.read(node.args[0]).repeated(node.size),
    **dict.fromkeys((internals.index, internals.special_index, internals.transpose), _rearranged),
    **dict.fromkeys((internals.reshape, internals.Wrap, cp.conj, *internals.MOVES), _rearranged),
    internals.AffAtom: _by_gradient,
}


def affine_map(expression: cp.Expression, variables: list[cp.Variable]) -> tuple[Matrix, Array]:
    """A matrix and an offset with ``vec(expression) = matrix @ x + offset``, where x stacks ``variables``."""
    reader = Reader(Draft(np.zeros(0), np.zeros(0), None), None)
    whole = reader.draft.variables(sum(variable.size for variable in variables))
    (run,) = whole.blocks
    for variable, last in zip(variables, np.cumsum([variable.size for variable in variables]), strict=True):
        reader.variables[variable.id] = variable, whole.take(np.arange(last - variable.size, last))
    value = reader.read(expression)
    return as_matrix(
        value.blocks[run] if value.blocks else sp.csr_array((len(value), run.size)), run.size
    ), value.offsets
