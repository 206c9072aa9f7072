"""The variables of a CVXPY model, as one vector x."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from upcvx.base.containers import dense
from upcvx.base.errors import InputError
from upcvx.base.inputs import Array, floats
from upcvx.solvers.cvxpy_lock import exclusive

ENTRYWISE = {"nonneg", "nonpos", "pos", "neg", "bounds"}


def joined(expressions: Sequence[cp.Expression]) -> cp.Expression:
    """All their entries as one vector, in as few of CVXPY's slow nodes as that takes."""
    vectors = [each if each.ndim <= 1 else cp.vec(each, order="F") for each in expressions]
    return vectors[0] if len(vectors) == 1 and vectors[0].ndim else cp.hstack(vectors)


class Unknowns:
    """x stacks the variables in Fortran order, and is complex if one of them is."""

    def __init__(self, parts: Iterable[cp.Expression | cp.Constraint]) -> None:
        found = {variable.id: variable for part in parts for variable in part.variables()}
        if not found:
            raise InputError("The losses hold no CVXPY variable. For fixed losses, use WeightProblem.")
        self.variables = [found[key] for key in sorted(found)]
        self.size = sum(variable.size for variable in self.variables)
        self.attributes = {
            name
            for variable in self.variables
            for name, value in variable.attributes.items()
            if value is not None and value is not False
        }

    @property
    def are_plain(self) -> bool:
        """Whether the variables' attributes leave every entry a real unknown of its own."""
        return self.attributes <= ENTRYWISE

    @property
    def names(self) -> list[str]:
        """Variables that share a name are told apart as "w" and "w #2", in the order they were made."""
        seen: Counter[str] = Counter()
        names = []
        for variable in self.variables:
            name = variable.name()
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        return names

    @property
    def domain(self) -> list[cp.Constraint]:
        """The constraints that the variables' attributes stand for."""
        return [constraint for variable in self.variables for constraint in variable.domain]

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Have sole use of the variables, and put their values back afterwards."""
        with exclusive(), ExitStack() as stack:
            if "sparsity" in self.attributes:  # CVXPY warns whenever it evaluates such a variable itself
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Reading from a sparse")
            before = [variable.value for variable in self.variables]
            try:
                yield
            finally:
                self._save(before)

    @contextmanager
    def at(self, x: Array) -> Iterator[None]:
        """Hold the variables at ``x``, whether or not their attributes allow it."""
        with self.borrowed():
            self._save(self.split(x))
            yield

    def publish(self, x: Array) -> Array | dict[str, Array]:
        """Leave ``x`` in the user's variables, as CVXPY would, and return it as ``result.x``."""
        with exclusive():
            for variable, value in zip(self.variables, self.split(x), strict=True):
                is_diagonal = variable.attributes["diag"]
                variable.save_value(sp.diags_array(value.diagonal()) if is_diagonal else value)
        values = self.split(x)
        return values[0] if len(values) == 1 else dict(zip(self.names, values, strict=True))

    def read(self, x0: Any) -> Array:
        """x from values by variable or by name, or from the value of the only variable."""
        if not isinstance(x0, Mapping):
            x0 = {self.variables[0]: x0} if len(self.variables) == 1 else {}
        given = {key.id if isinstance(key, cp.Variable) else key: value for key, value in x0.items()}
        values = []
        for variable, name in zip(self.variables, self.names, strict=True):
            value = given.get(variable.id, given.get(name))
            if value is None or np.shape(value) != variable.shape:
                raise InputError(f"x0 must map the variable {name} to a value of shape {variable.shape}.")
            values.append(dense(value) if variable.is_complex() else floats(dense(value), "x0").astype(float))
        return self.stacked(values)

    def split(self, x: Array) -> list[Array]:
        ends = np.cumsum([variable.size for variable in self.variables])
        values = []
        for variable, block in zip(self.variables, np.split(x.copy(), ends[:-1]), strict=True):
            value = block.reshape(variable.shape, order="F")
            values.append(value if variable.is_complex() else value.real)
        return values

    def stacked(self, values: Sequence[ArrayLike]) -> Array:
        return np.concatenate([dense(value).ravel(order="F") for value in values])

    def _save(self, values: Sequence[Array | None]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.save_value(value)
