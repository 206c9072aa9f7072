"""Call Clarabel directly, within the time limit and open to Ctrl-C."""

import threading
from dataclasses import dataclass

import clarabel
import numpy as np

from upcvx.base.jobs import Watch
from upcvx.solvers.conic.cones import ConeData
from upcvx.solvers.conic.scaled import Raw, Scaled
from upcvx.solvers.conic.threads import interruptibly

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
BRIEF_UP_TO = 2_000  # rows and entries; a smaller solve with no matrix cone ends before anyone would stop it


@dataclass(frozen=True)
class Effort:
    tolerance: float
    step_fraction: float  # of the way to the cones' boundary
    refines: bool = True  # whether it balances its data, and refines each linear solve


QUICK = Effort(tolerance=1e-7, step_fraction=0.99, refines=False)  # for bounds and rows alone
USUAL = Effort(tolerance=1e-9, step_fraction=0.99)  # enough to show what is active
TIGHT = Effort(tolerance=1e-12, step_fraction=0.9)  # shorter steps stall less often in power cones


def solve(scaled: Scaled, effort: Effort, watch: Watch) -> Raw:
    """Clarabel's point. It is returned whatever the status, since a polish may still finish it."""
    data = ConeData(scaled)
    arrays = data.arrays()
    if arrays is None:
        return Raw("unsupported")
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.presolve_enable = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.tolerance
    settings.equilibrate_enable = settings.iterative_refinement_enable = effort.refines
    settings.max_step_fraction = effort.step_fraction

    def work(stop: threading.Event | None) -> clarabel.DefaultSolution:
        solver = clarabel.DefaultSolver(*arrays, data.cones, settings)
        if stop is not None:
            solver.set_termination_callback(lambda _: stop.is_set())
        return solver.solve()

    is_brief = not scaled.program.cones and data.height + arrays[0].nnz + arrays[2].nnz <= BRIEF_UP_TO
    solution = work(None) if is_brief else interruptibly(work, watch)
    status = "solver_error" if solution is None else STATUSES.get(str(solution.status), "solver_error")
    if solution is None or status.startswith(("infeasible", "unbounded")):
        return Raw(status)
    return scaled.raw(status, np.array(solution.x), data.signs * np.array(solution.z)[: len(data.signs)])
