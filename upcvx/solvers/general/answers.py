"""From a point of a program to an answer in the form's terms."""

from dataclasses import replace

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Itemwise
from upcvx.canonical.hessian import Numbers
from upcvx.solvers.answer import Answer, Optimum
from upcvx.solvers.assembly import Assembly, is_regular
from upcvx.solvers.certificate import Certificate
from upcvx.solvers.coupled import activity, certificate, newton
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.newton import Iterate
from upcvx.solvers.coupled.program import TINY, Point, Raw
from upcvx.solvers.general.evaluation import as_written, evaluate

DUAL_ROUNDING = 1e-12  # relative to their size, a solver's duals may miss the dual cones by this much


def stepped(assembly: Assembly, iterate: Iterate) -> tuple[Array, Array]:
    """The weights and the rows' multipliers of a form with no coupled parts, after one last step.

    Its residuals are taken in long doubles, so that equal weights come out equal, and 1/4 as 0.25.
    """
    program, point = assembly.program, iterate.point
    x = point.x.astype(np.longdouble)
    slopes = program.costs + point.multipliers.astype(np.longdouble) @ program.rows
    slopes += sum(term.gradient(x) for term in program.objective.terms if isinstance(term, Itemwise))
    excess = program.rows @ x - program.limits
    step, _ = iterate.system.solve(-slopes.astype(float), -excess.astype(float))
    return _weights(assembly, program.clipped(point.x + step)), _row_multipliers(assembly, point)


def polished_answer(assembly: Assembly, iterate: Iterate, tol: float) -> Answer:
    return _answer(assembly, iterate.conditions, certificate.of_polished(iterate, tol))


def stacked_answer(form: Form, assembly: Assembly, iterate: Iterate, tol: float) -> Answer:
    """For the problems of ``form``, which share an ``assembly`` but for their costs. It has no prices."""
    conditions, point = iterate.conditions, iterate.point
    verdict = certificate.estimate(iterate, certificate.of_point(conditions, tol))
    weights = _weights(assembly, point.x)
    return Answer(
        weights=weights,
        multipliers=_row_multipliers(assembly, point),
        certificate=_as_batch(verdict, assembly.unit * form.objective.gain),
        penalty=assembly.penalties.centred.stacked().value(weights),
        optimum=Optimum(
            program=conditions.program, cones=None, point=point, unit=assembly.unit, is_determined=True
        ),
    )


def unpolished_answer(assembly: Assembly, raw: Raw, tol: float) -> Answer:
    """A conic solver's point, judged by the gap that its multipliers prove."""
    assert raw.point is not None
    program, point = activity.with_priced_cones(assembly.program, raw.point, raw.duals)
    signed = np.where(program.all_equal, point.multipliers, np.maximum(point.multipliers, 0.0))
    x = activity.guess_active(program, Point(point.x, signed)).x
    conditions = Conditions.at(program, Point(x, signed))
    verdict = certificate.of_point(conditions, tol)
    if (cones := assembly.program.cones) is not None:
        verdict = _also_breaching(verdict, cones.breach(cones.entries(x)), conditions.size)
        if cones.dual_breach(raw.duals) > DUAL_ROUNDING * abs(raw.duals).max():
            verdict = replace(verdict, ok=False, error=np.inf)
    return _answer(assembly, conditions, verdict)


def weight_change(optimum: Optimum, cost_change: Array) -> Array:
    """How the weights follow a change in their costs, with whatever is held or active staying so."""
    if not optimum.is_determined:
        raise InputError(
            "These weights have no derivative that can be trusted: the optimum is not unique, or it was "
            "certified by its gap alone."
        )
    return newton.response(Conditions.at(optimum.program, optimum.point), cost_change / optimum.unit)


def _weights(assembly: Assembly, x: Array) -> Array:
    """The weights among a program's variables, as columns, with exact zeros for their stand-ins."""
    weights = _columns(x)[: assembly.program.items]
    return np.where(weights <= 2 * TINY, assembly.form.domain.lower, weights)


def _row_multipliers(assembly: Assembly, point: Point) -> Array:
    return assembly.unit * _columns(point.multipliers)[assembly.form_rows]


def _columns(vectors: Array) -> Array:
    return vectors[:, None] if vectors.ndim == 1 else vectors


def _also_breaching(verdict: Certificate, breach: float, size: Numbers) -> Certificate:
    if breach <= verdict.violation:
        return verdict
    breach = float(np.fmin(breach, np.inf))
    error = max(verdict.error, breach / size)
    return replace(verdict, ok=verdict.ok and error <= verdict.tol, error=error, violation=breach)


def _answer(assembly: Assembly, conditions: Conditions, verdict: Certificate) -> Answer:
    form, point = assembly.form, conditions.point
    weights = _weights(assembly, point.x)
    penalty, breach = as_written(assembly, np.append(weights, point.x[len(weights) :]))
    if not is_regular(form):  # its own penalty was among the typed ones
        penalty = evaluate(form, weights)[0]
    verdict = _also_breaching(verdict, breach, conditions.size)
    multipliers = _row_multipliers(assembly, point)
    limit_prices, typed_prices = _limit_prices(assembly, point)
    return Answer(
        weights=weights,
        multipliers=multipliers,
        certificate=_as_batch(verdict, assembly.unit * form.objective.gain),
        penalty=penalty,
        prices=_coupled_costs(assembly, conditions) - form.rows.costs(multipliers),
        limit_prices=limit_prices,
        typed_prices=typed_prices,
        optimum=Optimum(
            program=conditions.program,
            cones=assembly.program.cones,
            point=point,
            unit=assembly.unit,
            is_determined=verdict.level == "kkt",
        ),
    )


def _as_batch(verdict: Certificate, gap_unit: Numbers) -> Certificate:
    """With an entry for each problem, even if there is only one, and the gap in the user's units."""
    ok = np.array(verdict.ok, ndmin=1)
    return Certificate(
        level=verdict.level,
        ok=ok,
        error=np.array(verdict.error, ndmin=1),
        error_bound=np.array(verdict.error_bound, ndmin=1),
        gap=np.array(verdict.gap * gap_unit, ndmin=1),
        violation=np.array(verdict.violation, ndmin=1),
        tol=verdict.tol,
        relative_error=np.array(verdict.relative_error, ndmin=1),
        unique=np.array([verdict.unique] * len(ok), dtype=object),
    )


def _limit_prices(assembly: Assembly, point: Point) -> tuple[tuple[float, ...], tuple[Array | None, ...]]:
    """Those of the named limits, and of the typed constraints."""
    prices = [
        None if placed is None else -assembly.unit * point.multipliers[placed.rows] * placed.rates
        for placed in assembly.placements
    ]
    constraints = assembly.typed.constraints
    named = len(prices) - len(constraints)
    typed = (
        None if price is None else price.reshape(constraint.shape, order="F")
        for price, constraint in zip(prices[named:], constraints, strict=True)
    )
    return tuple(price.item() for price in prices[:named] if price is not None), tuple(typed)


def _coupled_costs(assembly: Assembly, conditions: Conditions) -> Array:
    """The slopes of all but the paradigm and the total. At a kink, the slope that balances the rest."""
    program, point = conditions.program, conditions.point
    n = program.items
    slopes = conditions.slopes
    if program.kinks:
        sides = conditions.sides(program.all_equal | (point.multipliers > 0))
        can_rise = sides.upwards < np.inf
        can_fall = sides.downwards < np.inf
        slopes = np.where(can_fall, -sides.downwards, slopes)
        slopes = np.where(can_rise, sides.upwards, slopes)
        slopes[sides.held & can_rise & can_fall] = 0.0
    of_total = 0.0 if program.total is None else point.multipliers[0]
    costs = assembly.unit * (slopes[:n] - of_total) - assembly.own.slopes(point.x[:n])
    return (costs + assembly.lost_slope(point))[:, None]
