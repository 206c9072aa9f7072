"""Solve one problem, and report its answer in the user's terms."""

from typing import TYPE_CHECKING

from upcvx.problem import diagnosis
from upcvx.problem.lowering import shadow_prices
from upcvx.problem.solution import Solution
from upcvx.solvers import routes
from upcvx.solvers.answer import Answer, Request

if TYPE_CHECKING:
    from upcvx.problem.builder import WeightProblem


def solve(problem: "WeightProblem", request: Request) -> tuple[Solution, Answer]:
    lowered = problem._lowered()
    form = lowered.form
    diagnosis.screen(problem, form)
    answer, attempts = routes.solve(form, request, lambda status: diagnosis.rule_out(problem, form, status))
    prices = shadow_prices(
        problem, lowered, answer.weights, answer.multipliers, answer.prices, answer.typed_prices
    )
    solution = Solution(
        weights=answer.weights[:, 0],
        value=form.objective.value(answer.weights, answer.penalty).item(),
        solver=next(attempt.solver for attempt in attempts if attempt.accepted),
        certificate=answer.certificate.row(0),
        attempts=attempts,
        shadow_prices=prices,
        names=problem.names,
    )
    return solution, answer
