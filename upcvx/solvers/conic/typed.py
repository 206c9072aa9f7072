"""A problem's typed parts as arrays, made once for each set of values of their Parameters."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from upcvx.base.containers import dense
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.coupled import Typed
from upcvx.canonical.functions import Function
from upcvx.solvers.conic.compiling import Compiled, Compiler
from upcvx.solvers.conic.reading import Block, read_constraint, read_penalty
from upcvx.solvers.conic.running import exclusive


@dataclass(frozen=True, eq=False)
class Translation:
    """What could be read of the typed parts, and the compilation of the rest."""

    typed_weights: cp.Variable
    penalty: Function
    readings: list[tuple[Function, list[cp.Expression]]]  # by penalty: what was read, and the rest
    blocks: list[Block | None]  # by constraint; None if it was compiled
    compiled_penalties: list[cp.Expression]
    compiled_constraints: list[cp.Constraint]
    compiler: Compiler | None
    left: list[bool]  # for each penalty and constraint, whether the compiler has any of it
    compiled: Compiled | None
    values: list[Array]  # of the Parameters

    def compiled_values(self, x: Array) -> tuple[float, float]:
        """The compiled penalties' sum, and the largest breach in units of weight, as CVXPY evaluates them.

        The user's own variables take their values from ``x``, and keep them.
        """
        assert self.compiled is not None
        with exclusive():
            self.typed_weights.save_value(x[: self.typed_weights.size])
            for variable, positions, units in self.compiled.own_variables:
                variable.save_value((x[positions] * units).reshape(variable.shape, order="F"))
            penalty = sum(float(np.sum(penalty.value)) for penalty in self.compiled_penalties)
            pairs = zip(self.compiled_constraints, self.compiled.placements, strict=True)
            breaches = [
                (np.ravel(part.residual, order="F") * abs(placed.rates)).max()
                for part, placed in pairs
                if placed is not None
            ]
        return penalty, float(np.max(breaches, initial=0.0))


def parameters(typed: Typed) -> list[cp.Parameter]:
    if "parameters" not in typed.memory:
        by_part = [part.parameters() for part in typed.penalties + typed.constraints]
        typed.memory["parameters by part"] = by_part
        typed.memory["parameters"] = [parameter for own in by_part for parameter in own]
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


def _read(penalty: cp.Expression, variable: cp.Variable) -> tuple[Function, list[cp.Expression]]:
    readable, rest = read_penalty(penalty, variable)
    if rest and penalty.parameters():  # taken apart, it would lose them, and the compiler its reuse
        return Function(), [penalty]
    return readable, rest


def _translate(typed: Typed, values: list[Array], last: Translation | None) -> Translation:
    kept = [not own for own in typed.memory["parameters by part"]]  # these read as they did the last time
    count = len(typed.penalties)
    readings = [
        last.readings[index] if last and kept[index] else _read(penalty, typed.variable)
        for index, penalty in enumerate(typed.penalties)
    ]
    blocks = [
        last.blocks[index] if last and kept[count + index] else read_constraint(constraint, typed.variable)
        for index, constraint in enumerate(typed.constraints)
    ]
    penalties = [piece for _, rest in readings for piece in rest]
    constraints = [c for c, block in zip(typed.constraints, blocks, strict=True) if block is None]
    left = [bool(rest) for _, rest in readings] + [block is None for block in blocks]
    compiler = None
    if last is not None and last.left == left:
        compiler = last.compiler
    elif any(left):
        compiler = Compiler(typed.variable, penalties, constraints)
    return Translation(
        typed_weights=typed.variable,
        penalty=sum((readable for readable, _ in readings), Function()),
        readings=readings,
        compiled_constraints=constraints,
        blocks=blocks,
        compiled_penalties=penalties,
        compiler=compiler,
        left=left,
        compiled=None if compiler is None else compiler.compile(),
        values=values,
    )
