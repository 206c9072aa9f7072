"""The judge on points that are not optimal, which a sound solver never shows it."""

from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import upcvx as up
from upcvx.base.jobs import Watch
from upcvx.canonical.coupled import Typed
from upcvx.solvers import coupled
from upcvx.solvers.answers import judged
from upcvx.solvers.judge import estimate
from upcvx.solvers.judge.witnesses import falls_for_ever, shows_a_conflict
from upcvx.solvers.judge.written import as_written
from upcvx.solvers.newton import starts
from upcvx.solvers.newton.points import on_their_pins
from upcvx.solvers.newton.polish import polish
from upcvx.solvers.program import shapes
from upcvx.solvers.program.assembly import assemble, least_breach
from upcvx.solvers.program.program import Point

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # `solve` silences NumPy for the judge

BEST = np.array([0.1, 0.2, 0.25, 0.45])
SPARSE = np.array([0.0, 0.02, 0.38, 0.6])
X = np.array([[1.0, 0.2, 0.1, 2], [0.3, 1, 3, 1], [2, 0.5, 1, 0.1]])
Q = X.T @ X + np.eye(4)
RIDGE = up.Unified(0.5, 2)


def built(slopes, best=BEST):
    return up.WeightProblem(-best - slopes, RIDGE)


# Each optimum is known, since the losses cancel the slopes there.
PROBLEMS = {
    "a fit": (built(2 * X.T @ (X @ BEST - 1)).least_squares(X, 1), BEST),
    "a weight at 0": (built(2 * Q @ SPARSE - [0.01, 0, 0, 0], SPARSE).quadratic(Q), SPARSE),
    "a kink": (built(np.array([0.19, 0.2, -0.2, 0.2])).turnover([0.1, 0, 0.9, 0], cost=0.2), BEST),
    "an entropy": (up.WeightProblem(-np.log(BEST)).penalize(lambda a: -cp.sum(cp.entr(a))), BEST),
    "a log score": (built(-X.T @ (1 / (X @ BEST))).penalize(lambda a: -cp.sum(cp.log(X @ a))), BEST),
    "a norm": (up.WeightProblem(-BEST / np.linalg.norm(BEST)).penalize(cp.norm), BEST),
    "a cap on variance": (
        up.WeightProblem(-Q @ BEST).subject_to(lambda a: cp.quad_form(a, Q) <= BEST @ Q @ BEST),
        BEST,
    ),
    "a ball": (up.WeightProblem(-np.log(BEST)).divergence(BEST @ np.log(4 * BEST)), BEST),
}


def at(program, point):
    """``point`` as it is, in the form that the judge takes."""
    return polish(program, Point(on_their_pins(program, point.values), point.multipliers), 0, Watch())


def optimum_of(program):
    return next(starts.from_the_interior(program, Watch())).conditions.point


def near_misses(program):
    """Optima of problems with other costs or other limits."""
    rng = np.random.default_rng(0)
    for size in (1e-10, 1e-7, 1e-5, 1e-3, 0.03, 0.1, 0.3, 1):
        for sign in (1, -1):
            pushes = np.zeros(len(program.part_costs))
            pushes[:4] = sign * size * rng.normal(size=4)
            yield optimum_of(replace(program, part_costs=program.part_costs + pushes))
            for rows in (slice(1), slice(1, None)):  # the total, and the others
                offsets = program.rows.offsets.copy()
                offsets[rows] *= 1 + 0.1 * sign * size
                yield optimum_of(replace(program, rows=replace(program.rows, offsets=offsets)))


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_figures_hold_at_points_near_and_far(name):
    problem, best = PROBLEMS[name]
    form = problem.to_form()
    assembly, least = assemble(form), problem.solve().value
    proved = 0
    for point in near_misses(assembly.program):
        polished = at(assembly.program, point)
        answer = judged(assembly, polished, 1.0, Watch())  # so loose that it tries a proof anywhere
        certificate = answer.certificate.row(0)
        error = abs(answer.weights[:, 0] - best).max()
        assert error <= certificate.error_bound + 1e-15
        excess = form.objective.value(answer.weights, answer.penalty).item() - least
        assert excess <= certificate.gap + 10 * abs(answer.weights.sum() - 1) + 1e-14  # on the simplex
        proved += certificate.error_bound < 30 * error
        strict = judged(assembly, polished, 1e-8, Watch()).certificate
        assert error <= {"kkt": 1e-8, "gap": 1e-4}[strict.level] or not strict
        assert error > 1e-12 or strict
        if 1e-12 < error < 1e-4:
            assert estimate.estimated(polished.conditions, Watch()).errors.max() == pytest.approx(
                error, rel=0.1
            )
    assert proved >= 6


ONE = up.WeightProblem([-1.0], domain="orthant")
# The weight is 10 in each. From above it, Newton's step falls short of the distance.
BENT = {
    "a penalty": ONE.penalize(lambda a: cp.sum(cp.exp(a - 10))),
    "a limit": ONE.subject_to(lambda a: cp.sum(cp.exp(a - 10)) <= 1),
    "a form": ONE.subject_to(lambda a: cp.quad_form(a, np.eye(1)) <= 100),
}


@pytest.mark.parametrize("name", BENT)
@pytest.mark.parametrize("factor", [1.01, 1.1, 1.3, 2, 30])
def test_the_bound_allows_for_a_change_of_curvature(name, factor):
    assembly = assemble(BENT[name].to_form())
    program = assembly.program
    if name == "a penalty":
        other = replace(program, own_costs=factor * program.own_costs)
    else:
        other = replace(program, rows=replace(program.rows, offsets=factor * program.rows.offsets))
    answer = judged(assembly, at(program, optimum_of(other)), 1.0, Watch())
    assert 0 < answer.weights.item() - 10 <= answer.certificate.error_bound.item()
    assert factor > 1.01 or answer.certificate.error_bound.item() < 0.1


def test_the_bound_allows_for_rounding():
    """With two items and a faint ridge, the computed slopes are often exactly 0 at a point that is off."""
    for offset in np.random.default_rng(0).uniform(1, 2, 20):
        losses, tilt = [offset, -offset], [-offset, offset + 1e-7]
        problem = (
            up.WeightProblem(losses).quadratic(1e-7 * np.eye(2)).penalize(lambda a, c=tilt: c @ a / 3 * 3)
        )
        solution = problem.solve(tol=1e-6)
        first = (1 + (Fraction(tilt[1]) - Fraction(offset)) / (2 * Fraction(1e-7))) / 2
        assert abs(Fraction(solution.weights[0]) - first) <= solution.certificate.error_bound


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_backward_error_sees_a_slope_or_a_row_that_is_off(name):
    program = assemble(PROBLEMS[name][0].to_form()).program
    point = optimum_of(program)
    assert at(program, point).conditions.backward_error() < 1e-15
    pushes = 1e-6 * np.eye(len(program.part_costs))[1]
    other_costs = replace(program, part_costs=program.part_costs + pushes)
    other_rows = replace(program, rows=replace(program.rows, offsets=program.rows.offsets * (1 + 1e-6)))
    for other in (other_costs, other_rows):
        assert 1e-8 < at(other, point).conditions.backward_error() < 1e-4


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_a_bound_excuses_only_a_slope_that_presses_against_it(side):
    problem = PROBLEMS["a fit"][0]
    limit = {"lower": 0.15, "upper": 0.05}[side]
    program = assemble(problem.bounds(**{side: {0: limit}}).to_form()).program
    point = optimum_of(program)
    assert at(program, point).conditions.backward_error() < 1e-15
    pull = {"lower": -100, "upper": 100}[side] * np.eye(len(program.part_costs))[0]
    assert at(replace(program, part_costs=program.part_costs + pull), point).conditions.backward_error() > 0.1


def test_a_small_backward_error_is_not_enough_where_the_weights_are_loose():
    level = 1e6  # a loss that the group's price cancels, so that each slope's terms are this large
    problem = built(2 * Q @ BEST + [level, level, 0, 0]).quadratic(Q).group([0, 1], exactly=0.3)
    assembly = assemble(problem.to_form())
    program = assembly.program
    pushes = 0.01 / np.sum(assembly.unit) * np.eye(len(program.part_costs))[0]
    polished = at(program, optimum_of(replace(program, part_costs=program.part_costs + pushes)))
    assert polished.conditions.backward_error() < 1e-8
    assert abs(polished.conditions.point.values[:4] - BEST).max() > 2e-4
    assert not judged(assembly, polished, 1e-8, Watch()).certificate


def test_small_weights_are_held_to_their_own_size():
    count = 2000
    is_first = np.arange(count) < count // 2
    problem = up.WeightProblem(1e4 * is_first).least_squares(sp.eye_array(count), 0, count / 2)
    assembly = assemble(problem.group(is_first, exactly=0.5).to_form())
    program = assembly.program
    pushes = np.zeros(len(program.part_costs))
    pushes[0] = 1e-5 / np.sum(assembly.unit)
    point = optimum_of(replace(program, part_costs=program.part_costs + pushes))
    certificate = judged(assembly, at(program, point), 1e-8, Watch()).certificate
    assert certificate.error < 1e-8 < abs(point.values[0] * count - 1) / 100
    assert certificate.level == "gap" or not certificate


@pytest.mark.parametrize("tilt", [0, 1e-12, 1e-9])
def test_losses_that_all_but_tie_have_one_optimum(tilt):
    solution = up.WeightProblem([1 + tilt, 1, 2]).penalize(lambda a: cp.pos(cp.max(a) - 0.9)).solve()
    assert solution.unique is bool(tilt)
    assert not tilt or solution.weights == pytest.approx([0.1, 0.9, 0])


@pytest.mark.parametrize("steps", [0, 5], ids=["it stays elsewhere", "it comes back"])
def test_a_witness_must_be_optimal_and_elsewhere(monkeypatch, steps):
    monkeypatch.setattr(estimate, "WITNESS_STEPS", steps)
    program = assemble(built(2 * Q @ BEST).quadratic(Q).to_form()).program
    direction = np.zeros(len(program.lower))
    direction[:4] = [1, 1, -1, -1]
    assert not estimate._leads_to_an_optimum(at(program, optimum_of(program)).conditions, direction, Watch())


def test_a_bound_with_no_price_does_not_make_an_optimum_unique():
    assembly = assemble(up.WeightProblem([0, 0, 1]).least_squares([1, 1, 0], 1).to_form())
    program = assembly.program
    corner = optimum_of(replace(program, part_costs=program.part_costs + np.eye(len(program.part_costs))[0]))
    assert corner.values[0] == 0
    assert not judged(assembly, at(program, corner), 1e-8, Watch()).certificate.unique[0]


@pytest.mark.parametrize("as_limit", [False, True])
def test_a_part_that_was_misread_is_never_certified(monkeypatch, as_limit):
    def misfit(a):
        return cp.sum(cp.huber(X @ a - 2, 0.5))

    problem = up.WeightProblem([0.3, 0.1, 0.2, 0.9], RIDGE)
    huber = shapes.huber
    monkeypatch.setattr(shapes, "huber", lambda draft, level, knee: huber(draft, level, 0.99 * knee))
    with pytest.raises(up.SolveError):
        (problem.subject_to(lambda a: misfit(a) <= 1.9) if as_limit else problem.penalize(misfit)).solve()


x = cp.Variable(3)
# Each holds, with nothing to spare, at [1, 1, 1], and breaks as the last entry rises.
TIGHT = {
    "inequality": cp.sum_squares(x) <= 3,
    "equation": x[0] == x[2],
    "second-order cone": cp.SOC(2**0.5 * x[0], x[1:]),
    "semidefinite": cp.bmat([[x[0], x[2]], [x[2], x[1]]]) >> 0,
    "exponential cone": cp.constraints.ExpCone(x[2], x[1], np.e * x[0]),
    "power cone": cp.PowCone3D(4 * x[0], x[1], 4**0.3 * x[2], 0.3),
    "domain": cp.sqrt(1 - x[2]) >= -1,
}


@pytest.mark.parametrize("name", TIGHT)
def test_a_breach_as_written(name):
    typed = replace(Typed(), constraints=(TIGHT[name],))
    breaches = [as_written(typed, {x.id: np.array([1, 1, last])}).breach for last in (1.0, 1 + 1e-6)]
    assert breaches[0] < 1e-15
    assert breaches[1] > 1e-8


@pytest.mark.parametrize("margin", [1e-6, -1e-6])
def test_a_conflict_is_shown_only_where_there_is_one(margin):
    problem = up.WeightProblem([1, 2, 3, 4]).subject_to(lambda a: cp.norm(a) <= 0.5 + margin)
    assert coupled.is_infeasible(problem.to_form(), Watch()) == (margin < 0)


def test_a_breach_that_is_not_the_least_shows_no_conflict():
    program = least_breach(PROBLEMS["a cap on variance"][0].to_form())
    offsets = program.rows.offsets * np.where(program.is_owner, 0.01, 1)
    conflict = optimum_of(replace(program, rows=replace(program.rows, offsets=offsets)))
    assert conflict.values[program.items] > 0
    assert not shows_a_conflict(at(program, conflict).conditions)


@pytest.mark.parametrize(
    ("loss", "step", "falls"),
    [
        (-1, lambda problem: problem, True),
        (1, lambda problem: problem, False),
        (-1, lambda problem: problem.bounds(upper=1e30), False),
        (-1, lambda problem: problem.subject_to(lambda a: cp.sum_squares(a) <= 1e50), False),
        (-1, lambda problem: problem.penalize(lambda a: 1e-25 * a[0] ** 2), False),
    ],
    ids=["down", "up", "a far bound", "a far limit", "a faint curve"],
)
def test_a_way_down_must_never_end(loss, step, falls):
    problem = step(up.WeightProblem([loss, 1], domain="orthant").penalize(lambda a: cp.square(a[1] - 1)))
    program = assemble(problem.to_form()).program
    values = np.zeros(len(program.lower))
    values[0] = 1e10 * program.spans[0]
    assert falls_for_ever(program, values) == falls
