"""From a polished point of a program to a judged answer in the form's terms."""

from dataclasses import replace

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import EPS, Array
from upcvx.base.jobs import Watch
from upcvx.canonical.arrays import added, dot
from upcvx.canonical.coupled import Coupled
from upcvx.solvers.answer import Answer, Optimum
from upcvx.solvers.certificate import Certificate
from upcvx.solvers.judge.verdict import verdict
from upcvx.solvers.newton.active import Active
from upcvx.solvers.newton.polish import Polished
from upcvx.solvers.newton.step import Linearised
from upcvx.solvers.program.assembly import Assembly, Parts
from upcvx.solvers.program.program import OBJECTIVE
from upcvx.solvers.rows import uncoupled


def weights_of(assembly: Assembly, values: Array) -> Array:
    """The weights among a program's variables, as rows, with exact zeros for their stand-ins."""
    program = assembly.program
    weights = np.atleast_2d(values[..., : program.items])
    lower, upper = assembly.form.domain.lower[:, 0], assembly.form.domain.upper[:, 0]
    if program.floor is not None:
        is_stand_in = (weights <= program.lower[: program.items]) & (program.floor[: program.items] == 0)
        weights = np.where(is_stand_in, lower, weights)
    return np.minimum(np.maximum(weights, lower), upper)


def judged(assembly: Assembly, polished: Polished, tol: float, watch: Watch) -> Answer:
    """By the proofs that suit its form, so that a problem's verdict does not depend on its route."""
    if not assembly.form.is_separable:
        return _judged_as_a_program(assembly, polished, tol, watch)
    point = polished.conditions.point
    weights = weights_of(assembly, assembly.program.clipped(point.values + polished.step.values))
    multipliers = assembly.row_multipliers(point.multipliers)
    return uncoupled.judge(assembly.form, np.ascontiguousarray(weights.T), multipliers, tol, watch)


def _judged_as_a_program(assembly: Assembly, polished: Polished, tol: float, watch: Watch) -> Answer:
    """The program's verdict stands only if the parts, as the user wrote them, agree with it."""
    form, conditions = assembly.form, polished.conditions
    point = conditions.point
    found = verdict(polished, tol, watch)
    rows = weights_of(assembly, point.values)
    x = np.atleast_2d(point.values[..., : assembly.program.width]).copy()
    x[:, : rows.shape[1]] = rows
    written = Evaluation(form.coupled or Coupled(), assembly.parts, x, found.ok)
    penalty, mismatch = written.compared(*_part_values(conditions), tol)
    breach = np.maximum(found.breach, np.maximum(written.breach, mismatch))
    weights = rows.T
    size = form.domain.size(weights)
    error = np.fmin(np.maximum(found.error, breach), np.inf)
    trivial = np.inf if form.domain.total is None else form.domain.total
    certificate = Certificate(
        level=found.level,
        ok=found.ok & (error <= tol),
        error=error,
        error_bound=np.fmin(found.bound, trivial),
        gap=np.fmin(found.gap * np.ravel(assembly.unit) * form.objective.gain, np.inf),
        violation=np.fmin(breach * size, np.inf),
        tol=tol,
        relative_error=np.fmin(found.relative_error, np.inf),
        unique=found.unique,
    )
    is_determined = found.level == "kkt" and all(found.unique[certificate.ok])
    answer = Answer(
        weights=weights,
        multipliers=assembly.row_multipliers(point.multipliers),
        certificate=certificate,
        penalty=penalty,
        optimum=Optimum(conditions.program, point, assembly.unit, is_determined),
    )
    return answer if len(rows) > 1 or not certificate else _with_prices(answer, assembly, conditions, written)


class Evaluation:
    """The coupled parts as they were written, at each row of shared variables ``x`` that is ``wanted``."""

    def __init__(self, coupled: Coupled, parts: Parts, x: Array, wanted: Array) -> None:
        self.parts, self.x, self.functions = parts, x, coupled.penalties
        weights = x[:, : parts.program.items]
        self.penalty = sum((function.value(weights) for function in coupled.penalties), np.zeros(len(x)))
        self.whole = self.penalty.copy()  # with the paradigm's, if that is among the parts
        self.breach = np.zeros(len(x))
        self.sides: tuple[tuple[Array, ...], ...] = ()
        for limit in coupled.limits:
            excess = limit.function.value(weights) - limit.at_most
            if not (excess <= 0).all():
                self.breach = np.maximum(
                    self.breach, excess / (limit.function.size(weights) + abs(limit.at_most))
                )
        self.rows = np.flatnonzero(wanted).tolist() if parts.typed.variable is not None else []
        for row in self.rows:
            from upcvx.solvers.judge.written import as_written

            typed = as_written(parts.typed, self.variables(row))
            self.penalty[row] += sum(typed.penalties[: len(coupled.typed.penalties)])
            self.whole[row] += sum(typed.penalties)
            self.breach[row] = np.maximum(self.breach[row], typed.breach)
            self.sides = typed.sides

    def variables(self, row: int) -> dict[int, Array]:
        """The values of the CVXPY variables, by their ids."""
        return {
            v.id: place.guess(self.x[row]).reshape(v.shape, order="F") for v, place in self.parts.variables
        }

    def size(self, row: int) -> float:
        """Of the terms behind the penalties."""
        weights = self.x[row, : self.parts.program.items]
        size = float(sum(function.size(weights) for function in self.functions))
        if row in self.rows:
            from upcvx.solvers.judge.written import as_written

            size += as_written(self.parts.typed, self.variables(row), with_sizes=True).penalty_size
        return size

    def compared(self, values: Array, sizes: Array, tol: float) -> tuple[Array, Array]:
        """The penalty, and the share of its terms by which it misses the program's ``values``, if over tol.

        Where only the rounding of the written form explains a miss, as at a singular matrix, the program's
        value is the better one.
        """
        misses = values - self.whole
        differs = ~(abs(misses) <= tol * sizes)
        for row in np.flatnonzero(differs).tolist():
            sizes[row] += self.size(row)
        agrees = abs(misses) <= tol * sizes
        penalty = self.penalty + np.where(differs & agrees, misses, 0.0)
        return penalty, np.where(agrees, 0.0, np.fmin(abs(misses) / sizes, np.inf))


def _part_values(conditions: Active) -> tuple[Array, Array]:
    """The sum of the coupled penalties as the program has it, and that of the sizes of its terms."""
    program, values = conditions.program, conditions.point.values
    terms = [program.part_costs * values, np.full(values[..., :1].shape, program.constant)]
    for at in conditions.curves[program.own_curve is not None :]:
        if (curve := at.curve).owners is None:
            t = 1.0 if curve.divisors is None else values[..., curve.divisors]
            terms.append(t * curve.scales * curve.penalty.value(at.levels))
    terms += [at.distances * at.slopes / 2 for at in conditions.forms if at.form.owner == OBJECTIVE]
    every = np.concatenate(terms, axis=-1)
    # Penalties that vanish are compared up to the rounding of the rest.
    rest = added(abs(program.costs) * program.spans) + dot(
        abs(conditions.point.multipliers), conditions.residual_sizes
    )
    return added(every).ravel(), (added(abs(every)) + EPS**0.5 * rest).ravel()


def _with_prices(answer: Answer, assembly: Assembly, conditions: Active, written: Evaluation) -> Answer:
    form, parts, unit = assembly.form, assembly.parts, float(np.sum(assembly.unit))
    program, multipliers = conditions.program, conditions.point.multipliers
    # The slopes of all but the paradigm and the total, with what centring took from them.
    slopes = conditions.slopes[: program.items] - program.own_costs + multipliers @ program.rows.common
    if program.own_curve is not None:
        slopes[program.own_curve.at] -= conditions.curves[0].slopes
    if program.total is not None:
        slopes -= multipliers[0]
    for at in conditions.forms:
        if at.form.common is not None:
            slopes += 2 * at.form.scale * at.price * (at.form.common @ at.distances)
    typed_prices = [
        None
        if place is None
        else -unit
        * _orientation(constraint)
        * place.multipliers(multipliers).reshape(constraint.shape, order="F")
        for place, constraint in zip(parts.constraints, parts.typed.constraints, strict=True)
    ]
    values = written.variables(0)
    return replace(
        answer,
        prices=unit * slopes[:, None] - form.rows.costs(answer.multipliers),
        limit_prices=tuple(-unit * place.multipliers(multipliers).item() for place in parts.limits),
        typed_prices=tuple(typed_prices),
        typed_sides=written.sides,
        own_variables=tuple((variable, values[variable.id]) for variable in parts.own_variables),
    )


def _orientation(constraint: object) -> float:
    from cvxpy.constraints import NonNeg

    return -1.0 if isinstance(constraint, NonNeg) else 1.0


def weight_change(optimum: Optimum, cost_change: Array) -> Array:
    """How the weights follow a change in their costs, with whatever is held or active staying so."""
    if not optimum.is_determined:
        raise InputError(
            "These weights have no derivative that can be trusted: the optimum is not known to be unique, or "
            "it was certified by its gap alone."
        )
    conditions = Active(optimum.program, optimum.point)
    pushes = np.zeros(conditions.slopes.shape)
    weights = pushes[..., : optimum.program.items]
    weights[...] = cost_change.T.reshape(weights.shape) / optimum.unit
    linearised = Linearised(conditions, conditions.free, conditions.reference())
    step = linearised.step(pushes, np.zeros(conditions.residuals.shape))
    return np.atleast_2d(step.values[..., : optimum.program.items]).T + 0.0
