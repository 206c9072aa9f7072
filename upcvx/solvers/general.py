"""Single problems with coupled parts: from a point of their program to a certified answer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upcvx.base.errors import InputError
from upcvx.base.inputs import Array
from upcvx.base.jobs import Watch
from upcvx.canonical.form import Form
from upcvx.canonical.functions import Function, Itemwise, Mixed
from upcvx.solvers.answer import Answer, Optimum
from upcvx.solvers.assembly import Assembly, assemble, is_regular
from upcvx.solvers.certificates.certificate import Certificate
from upcvx.solvers.conic import direct
from upcvx.solvers.coupled import activity, balls, certificate, interior, newton
from upcvx.solvers.coupled.conditions import Conditions
from upcvx.solvers.coupled.newton import Iterate
from upcvx.solvers.coupled.program import TINY, Point, Program, Raw

POLISH_STEPS = 25  # two or three are usual; each correction of the active set takes as many again
SEARCH_STEPS = 40
PLAY = 1e-10  # given weights may move this far, or rounding on a boundary would leave nothing feasible
TIGHT = 1e-12  # Clarabel's tolerance where no polish follows


def polish(program: Program, raw: Raw, watch: Watch) -> Iterate | None:
    """A few Newton steps from a solver's own point."""
    assert raw.point is not None
    smooth = activity.with_smooth_cones(program, raw.point, raw.duals)
    if smooth is None:
        return None
    return newton.polish(smooth[0], activity.guess_active(*smooth), POLISH_STEPS, watch)


def search(program: Program, start: Answer | Array | None, watch: Watch) -> Iterator[Iterate]:
    """Optima found with no conic solver: by Newton's method alone, or else after an interior-point run."""
    first = _resumed(program, start) or _afresh(program, start, watch)
    if first is not None and (iterate := newton.polish(*first, SEARCH_STEPS, watch)):
        yield iterate
    for point in interior.points(program, watch) if program.cones is None else ():
        if iterate := polish(program, Raw("optimal", point=point), watch):
            yield iterate
            return


def _resumed(program: Program, start: Answer | Array | None) -> tuple[Program, Point] | None:
    """The last optimum, if its program had the same variables and constraints."""
    last = start.optimum if isinstance(start, Answer) else None
    if last is None or last.program.rows.shape != program.rows.shape:
        return None
    if program.cones is not None:
        if last.cones is program.cones:
            program = replace(program, cones=None, surfaces=last.program.surfaces)
        elif last.cones is not None and last.cones.cones == program.cones.cones and not last.is_on_a_face:
            program = replace(program, cones=None, surfaces=(program.cones,))
        else:
            return None
    if not np.array_equal(program.all_equal, last.program.all_equal):
        return None
    return program, Point(program.clipped(last.point.x), last.point.multipliers)


def _afresh(program: Program, start: Answer | Array | None, watch: Watch) -> tuple[Program, Point] | None:
    if any(isinstance(term, Itemwise) for _, curve in program.curves for term in curve.terms):
        point = balls.start(program, watch)  # from a ball's centre, where it has no slope, Newton is lost
        return point and (program, point)
    if program.width > program.items or program.cones is not None or not program.objective.terms:
        return None  # Newton's method has no guess at auxiliary variables, and no step without curvature
    weights = start.weights if isinstance(start, Answer) else start
    x = np.full(program.items, program.typical) if weights is None else np.ravel(weights)
    return program, Point(program.clipped(x), np.zeros(len(program.limits)))


def weights_of(form: Form, x: Array) -> Array:
    """The weights among a program's variables, as a column, with exact zeros for the stand-ins."""
    weights = x[: len(form.domain.lower), None]
    return np.where(weights <= 2 * TINY, form.domain.lower, weights)


def stepped(form: Form, assembly: Assembly, iterate: Iterate) -> tuple[Array, Array]:
    """The weights and the rows' multipliers after one last step, which takes them to the last digit."""
    program = assembly.program
    x = program.clipped(iterate.point.x + iterate.step)
    return weights_of(form, x), _row_multipliers(form, assembly, iterate.point)


def _row_multipliers(form: Form, assembly: Assembly, point: Point) -> Array:
    first = int(form.domain.has_total)
    return assembly.unit * point.multipliers[first : first + len(form.rows), None]


def polished_answer(form: Form, assembly: Assembly, iterate: Iterate, tol: float) -> Answer:
    return _answer(form, assembly, iterate.conditions, certificate.of_polished(iterate, tol))


def unpolished_answer(form: Form, assembly: Assembly, raw: Raw, tol: float) -> Answer:
    """A conic solver's point, judged by the gap that its multipliers prove."""
    assert raw.point is not None
    program, point = activity.with_priced_cones(assembly.program, raw.point, raw.duals)
    signed = np.where(program.all_equal, point.multipliers, np.maximum(point.multipliers, 0.0))
    x = activity.guess_active(program, Point(point.x, signed)).x
    conditions = Conditions.at(program, Point(x, signed))
    verdict = certificate.of_point(conditions, tol)
    if (cones := assembly.program.cones) is not None:
        verdict = _also_breaching(verdict, cones.breach(cones.entries(x)), conditions.size)
        if cones.dual_breach(raw.duals) > TIGHT * abs(raw.duals).max():
            verdict = replace(verdict, ok=False, error=np.inf)
    return _answer(form, assembly, conditions, verdict)


def _also_breaching(verdict: Certificate, breach: float, size: float) -> Certificate:
    breach = float(np.fmin(breach, np.inf))
    error = max(verdict.error, breach / size)
    return replace(
        verdict, ok=verdict.ok and error <= verdict.tol, error=error, violation=max(verdict.violation, breach)
    )


def _answer(form: Form, assembly: Assembly, conditions: Conditions, verdict: Certificate) -> Answer:
    point = conditions.point
    weights = weights_of(form, point.x)
    penalty, breach = _as_written(assembly, np.append(weights, point.x[len(weights) :]))
    verdict = _also_breaching(verdict, breach, conditions.size)
    if not is_regular(form):  # its own penalty was among the typed ones
        penalty = evaluate(form, weights)[0]
    gain = np.asarray(form.objective.gain).item()
    multipliers = _row_multipliers(form, assembly, point)
    prices = [
        None if placed is None else -assembly.unit * point.multipliers[placed.rows] * placed.rates
        for placed in assembly.placements
    ]
    named = len(prices) - len(assembly.typed.constraints)
    return Answer(
        weights=weights,
        multipliers=multipliers,
        certificate=Certificate(
            **{name: _batched(name, v) for name, v in vars(verdict).items()}
            | {"gap": np.full(1, verdict.gap * assembly.unit * gain)}
        ),
        penalty=penalty,
        prices=_coupled_costs(form, assembly, conditions) - form.rows.costs(multipliers),
        limit_prices=tuple(price.item() for price in prices[:named]),
        typed_prices=tuple(
            None if price is None else price.reshape(constraint.shape, order="F")
            for price, constraint in zip(prices[named:], assembly.typed.constraints, strict=True)
        ),
        optimum=Optimum(
            program=conditions.program,
            cones=assembly.program.cones,
            point=point,
            unit=assembly.unit,
            is_determined=verdict.level == "kkt",
        ),
    )


def _batched(name: str, value: object) -> object:
    return value if name in ("level", "tol") else np.array([value])


def _coupled_costs(form: Form, assembly: Assembly, conditions: Conditions) -> Array:
    """The slopes of all but the paradigm and the total. At a kink, the slope that balances the rest."""
    program, point = conditions.program, conditions.point
    n = program.items
    weights = point.x[:n]
    upwards, downwards, _ = conditions.one_sided_slopes(point.multipliers > 0)
    balanced = np.minimum(np.maximum(-downwards, 0.0), upwards)
    balanced = np.where(upwards == np.inf, -downwards, np.where(downwards == np.inf, upwards, balanced))
    slopes = np.where(np.isfinite(balanced), balanced, conditions.slopes)[:n]
    own = assembly.own.linear + sum(term.gradient(weights) for term in assembly.own.terms)
    of_total = point.multipliers[0] if form.domain.has_total else 0.0
    return assembly.unit * (slopes - own - of_total)[:, None]


def _as_written(assembly: Assembly, x: Array) -> tuple[float, float]:
    """The user's penalties, and the largest breach of a compiled constraint in units of weight."""
    penalty = assembly.penalties.value(x[: assembly.program.items])
    translation = assembly.translation
    if translation is None or translation.compiled is None:
        return penalty, 0.0
    from upcvx.solvers.conic.typed import compiled_values

    compiled_penalty, breaches = compiled_values(assembly.typed, translation, x)
    scaled = [
        breach * abs(placed.rates)
        for breach, placed in zip(breaches, translation.compiled.placements, strict=True)
        if placed is not None
    ]
    return penalty + compiled_penalty, float(np.max([breach.max() for breach in scaled], initial=0.0))


def evaluate(form: Form, weights: Array) -> tuple[float, float]:
    """The coupled penalties at one column of ``weights``, and the largest breach of a coupled limit."""
    assembly = assemble(replace(form, objective=replace(form.objective, strength=0.0)))
    program = assembly.program
    n = program.items
    x = np.append(weights, np.zeros(program.width - n))
    compiled = assembly.translation and assembly.translation.compiled
    if compiled and (compiled.own_variables or None in compiled.placements):
        play = PLAY * program.size(x)
        pinned = replace(
            program,
            lower=np.append(np.maximum(x[:n] - play, 0.0), program.lower[n:]),
            upper=np.append(x[:n] + play, program.upper[n:]),
        )
        raw = direct.solve(pinned, Watch(), TIGHT)
        if raw.point is None:
            return np.inf, np.inf
        x[n:] = raw.point.x[n:]
    penalty, breach = _as_written(assembly, x)
    # Only the rows that were read as arrays hold with the auxiliary variables at 0.
    read = len(program.limits) - (len(compiled.limits) if compiled else 0)
    x[:n] = np.where((x[:n] >= 0) & (x[:n] < TINY), TINY, x[:n])
    conditions = Conditions.at(program, Point(x, np.zeros(len(program.limits))))
    first = int(form.domain.has_total) + len(form.rows)
    return penalty, float(np.fmin(np.max(conditions.breaches()[first:read], initial=breach), np.inf))


def is_infeasible(form: Form) -> bool:
    """Whether the limits of a single problem, and the domains of its terms, contradict each other."""
    program = assemble(form).program
    if (program.lower > program.upper).any():
        return True
    for term in program.objective.terms:
        if isinstance(term, Mixed) and term.penalty.interval[0] == 0:
            program = program.with_rows(-term.matrix, term.levels(np.zeros(program.items)), equal=False)
    program = replace(program, costs=np.zeros(program.width), objective=Function(), curvature=None)
    return direct.solve(program, Watch()).status.startswith("infeasible")


def weight_change(optimum: Optimum, cost_change: Array) -> Array:
    """How the weights follow a change in their costs, with whatever is held or active staying so."""
    if not optimum.is_determined:
        raise InputError(
            "These weights have no derivative that can be trusted: the optimum is not unique, or it was "
            "certified by its gap alone."
        )
    conditions = Conditions.at(optimum.program, optimum.point)
    return newton.response(conditions, cost_change / optimum.unit)
