"""Call Clarabel directly, within the time limit and open to Ctrl-C."""

import threading

import clarabel
import numpy as np

from upcvx.base.jobs import Watch
from upcvx.solvers.conic.data import Data, Effort
from upcvx.solvers.coupled.program import Point, Program, Raw

STATUSES = {
    "Solved": "optimal",
    "AlmostSolved": "optimal_inaccurate",
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible_inaccurate",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded_inaccurate",
    "MaxIterations": "user_limit",
    "MaxTime": "user_limit",
}
QUICK = Effort(tolerance=1e-7, step_fraction=0.99, refines=False)  # for bounds and rows alone
USUAL = Effort(tolerance=1e-9, step_fraction=0.99)  # enough to show what is active
TIGHT = Effort(tolerance=1e-12, step_fraction=0.9)  # shorter steps stall less often in power cones
INTERRUPTIBLE_FROM = 20_000  # entries; a smaller solve ends before anyone would stop it
POLL_SECONDS = 0.05


def solve(program: Program, watch: Watch, effort: Effort = USUAL) -> Raw:
    """Clarabel's point. It is returned whatever the status, since a polish may still finish it."""
    data = Data(program.without_kinks())
    if sum(len(piece.values) for piece in data.entries + data.curvature) < INTERRUPTIBLE_FROM:
        solver = data.solver(effort)
        solution = solver and solver.solve()
    else:
        solution = _interruptibly(data, effort, watch)
    watch.check()
    if solution is None:
        return Raw("unsupported")
    status = STATUSES.get(str(solution.status), "solver_error")
    if status.startswith(("infeasible", "unbounded")):
        return Raw(status)
    duals = np.array(solution.z)
    point = Point(program.typical * np.array(solution.x)[: program.width], duals[: len(program.limits)])
    return Raw(status, None, point, duals[data.cone_rows])


def _interruptibly(data: Data, effort: Effort, watch: Watch) -> clarabel.DefaultSolution | None:
    """Solve in a thread, so that this one can notice Ctrl-C and the time limit."""
    stop = threading.Event()
    solutions = []

    def work() -> None:
        if (solver := data.solver(effort)) is not None:
            solver.set_termination_callback(lambda _: stop.is_set())
            solutions.append(solver.solve())

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    try:
        while worker.is_alive():
            watch.check()
            worker.join(POLL_SECONDS)
    finally:
        stop.set()
    return solutions[0] if solutions else None
