"""Problems with coupled parts: what the routes ask of their programs."""

from upcvx.solvers.general.answers import polished_answer, stepped, unpolished_answer, weight_change
from upcvx.solvers.general.evaluation import evaluate, is_infeasible
from upcvx.solvers.general.search import polish, search
from upcvx.solvers.general.stacks import solve_stacks
from upcvx.solvers.general.stiff import relaxed, with_rounded_data

__all__ = [
    "evaluate",
    "is_infeasible",
    "polish",
    "polished_answer",
    "relaxed",
    "search",
    "solve_stacks",
    "stepped",
    "unpolished_answer",
    "weight_change",
    "with_rounded_data",
]
