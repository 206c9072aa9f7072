"""A problem's typed parts as arrays, made once for each set of values of their Parameters."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Typed
from upcvx.canonical.functions import Function
from upcvx.canonical.hessian import dense
from upcvx.solvers.conic.compiling import Compiled, Compiler
from upcvx.solvers.conic.reading import Block, read_constraint, read_penalty
from upcvx.solvers.conic.running import exclusive


@dataclass(frozen=True, eq=False)
class Translation:
    """What could be read of the typed parts, and the compilation of the rest."""

    typed_weights: cp.Variable
    penalty: Function
    blocks: list[Block | None]  # by constraint; None if it was compiled
    compiled_penalties: list[cp.Expression]
    compiled_constraints: list[cp.Constraint]
    compiler: Compiler | None
    left: list[bool]  # for each penalty and constraint, whether the compiler has any of it
    compiled: Compiled | None
    values: list[Array]  # of the Parameters

    def compiled_values(self, x: Array) -> tuple[float, list[Array]]:
        """The compiled penalties' sum, and the compiled constraints' breaches, as CVXPY evaluates them.

        The user's own variables take their values from ``x``, and keep them.
        """
        assert self.compiled is not None
        with exclusive():
            self.typed_weights.save_value(x[: self.typed_weights.size])
            for variable, positions, units in self.compiled.own_variables:
                variable.save_value((x[positions] * units).reshape(variable.shape, order="F"))
            penalty = sum(float(np.sum(penalty.value)) for penalty in self.compiled_penalties)
            return penalty, [np.ravel(part.violation(), order="F") for part in self.compiled_constraints]


def parameters(typed: Typed) -> list[cp.Parameter]:
    if "parameters" not in typed.memory:
        parts = typed.penalties + typed.constraints
        typed.memory["parameters"] = [parameter for part in parts for parameter in part.parameters()]
    return typed.memory["parameters"]


def translate(typed: Typed) -> Translation:
    with exclusive():
        values = [_value(parameter) for parameter in parameters(typed)]
        last = typed.memory.get("translation")
        if last is None or not all(map(np.array_equal, values, last.values)):
            typed.memory["translation"] = _translate(typed, values, last)
        return typed.memory["translation"]


def _value(parameter: cp.Parameter) -> Array:
    if parameter.value is None:
        raise InputError(f"The Parameter {parameter.name()} has no value.")
    value = parameter.value
    return np.array(value if np.isscalar(value) else dense(value))


def _translate(typed: Typed, values: list[Array], last: Translation | None) -> Translation:
    function = Function()
    penalties = []
    left = []
    for penalty in typed.penalties:
        readable, rest = read_penalty(penalty, typed.variable)
        if rest and penalty.parameters():  # taken apart, it would lose them, and the compiler its reuse
            readable, rest = Function(), [penalty]
        function += readable
        penalties += rest
        left.append(bool(rest))
    blocks = [read_constraint(constraint, typed.variable) for constraint in typed.constraints]
    constraints = [c for c, block in zip(typed.constraints, blocks, strict=True) if block is None]
    left += [block is None for block in blocks]
    compiler = None
    if last is not None and last.left == left:
        compiler = last.compiler
    elif any(left):
        compiler = Compiler(typed.variable, penalties, constraints)
    return Translation(
        typed_weights=typed.variable,
        penalty=function,
        compiled_constraints=constraints,
        blocks=blocks,
        compiled_penalties=penalties,
        compiler=compiler,
        left=left,
        compiled=None if compiler is None else compiler.compile(),
        values=values,
    )
