"""Small problems of a structure seen before skip CVXPY's compilation, and reuse its result.

Each number that CVXPY hands Clarabel is a constant, or a constant times one entry of the data.
Compiling with two sets of marker data shows which. A template is never changed afterwards, so
threads can share it.
"""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones

from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.solvers.conic import running as conic
from upcvx.solvers.conic.cones import Scaled, Structure, build

CACHED = 64
MAX_ENTRIES = 3000  # CVXPY's memory grows with the square of a problem's parameters


@dataclass(frozen=True, eq=False)
class Slots:
    """Where each of some numbers comes from: ``factors * entries[sources]``, where entry 0 is 1."""

    factors: Array
    sources: Array

    @classmethod
    def of(cls, at_ones: Array, at_markers: Array) -> "Slots":
        return cls(at_ones, np.rint(np.nan_to_num(at_markers / at_ones, nan=1.0)).astype(int) - 1)

    def holding(self, span: range) -> Array:
        """The positions of the data's entries ``span``, in their order."""
        positions = np.flatnonzero((self.sources >= span.start) & (self.sources < span.stop))
        return positions[np.argsort(self.sources[positions])]


@dataclass(frozen=True, eq=False)
class Template:
    patterns: dict[str, Any]
    slots: dict[str, Slots]
    cones: list[Any]
    variables: Array
    duals: dict[str, Array]

    def solve(self, scaled: Scaled) -> Any:
        entries = np.concatenate([[1.0], *(value.ravel() for value in scaled.data.values())])
        filled: dict[str, Any] = {
            name: slots.factors * entries[slots.sources] for name, slots in self.slots.items()
        }
        for name, pattern in self.patterns.items():
            matrix = copy.copy(pattern)
            matrix.data, filled[name] = filled[name], matrix
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        return clarabel.DefaultSolver(
            filled["P"], filled["c"], filled["A"], filled["b"], self.cones, settings
        ).solve()


@lru_cache(CACHED)
def _template(structure: Structure, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Template:
    parameters = {name: cp.Parameter(shape, nonneg=name == "strengths") for name, shape in shapes}
    ends = np.cumsum([1, *(parameter.size for parameter in parameters.values())])
    spans = {name: range(start, stop) for name, start, stop in zip(parameters, ends, ends[1:], strict=False)}
    compiled = []
    with conic.exclusive():
        problem = build(structure, parameters).problem
        for markers in (np.ones(ends[-1]), np.arange(1.0, ends[-1] + 1)):
            for name, parameter in parameters.items():
                parameter.value = markers[spans[name]].reshape(parameter.shape)
            data = problem.get_problem_data("CLARABEL", solver_opts={})[0]
            matrices = {
                "P": sp.triu(data.get("P", sp.csc_array((len(data["c"]),) * 2)), format="csc"),
                "A": sp.csc_array(data["A"]).sorted_indices(),
            }
            compiled.append(
                {"c": data["c"], "b": data["b"]} | {name: matrix.data for name, matrix in matrices.items()}
            )
        slots = {name: Slots.of(compiled[0][name], compiled[1][name]) for name in compiled[0]}
    duals = {
        rows: slots["b"].holding(spans[limits])
        for rows, limits in (("rows", "limits"), ("equations", "targets"))
        if rows in spans
    }
    return Template(
        matrices, slots, dims_to_solver_cones(data["dims"]), slots["c"].holding(spans["costs"]), duals
    )


def fits(form: Form) -> bool:
    return form.coupled is None and (10 + len(form.rows)) * len(form.domain.lower) <= MAX_ENTRIES


def solve(form: Form) -> conic.Raw:
    """Clarabel's answer at its default tolerances, which are enough for a polish."""
    scaled = Scaled.of(form)
    if not all(np.isfinite(value).all() for value in scaled.data.values()):
        return conic.Raw("unsupported")
    template = _template(scaled.structure, tuple((name, value.shape) for name, value in scaled.data.items()))
    solution = template.solve(scaled)
    status, z = CLARABEL.STATUS_MAP.get(str(solution.status), cp.SOLVER_ERROR), np.array(solution.z)
    if status not in conic.SOLVED:
        return conic.Raw(status, scaled.structure.q)
    duals = {name: z[positions] for name, positions in template.duals.items()}
    return conic.read(
        form, scaled, status, scaled.structure.q, np.array(solution.x)[template.variables], duals
    )
