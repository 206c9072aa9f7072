"""Every use of CVXPY's names that are not public, so that an upgrade has one file to check."""

from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.reshape import reshape
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap, nonneg_wrap
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.geo_mean import GeoMean
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims

HuberAtom = type(cp.huber(0.0))  # its name differs between releases

__all__ = [
    "AddExpression",
    "AffAtom",
    "ConeDims",
    "DivExpression",
    "Elementwise",
    "GeoMean",
    "HuberAtom",
    "MulExpression",
    "NegExpression",
    "Pnorm",
    "Power",
    "Promote",
    "QuadForm",
    "Sum",
    "Wrap",
    "broadcast_to",
    "index",
    "multiply",
    "nonneg_wrap",
    "reshape",
    "special_index",
    "transpose",
]


def renumber(node: Any) -> None:
    """Give an unpickled expression or constraint, and all within it, ids that nothing in this process has."""
    for argument in node.args:
        renumber(argument)
    vars(node).pop("_lazy_canonical_form", None)  # CVXPY 1.8 keeps the old id in it
    if hasattr(node, "id"):
        node.id = cp.Variable().id


def cone_data(problem: cp.Problem, ignore_dpp: bool) -> tuple[dict[str, Any], dict[int, int]]:
    """A problem's data for Clarabel, and the first column of each variable by its id."""
    data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=ignore_dpp, solver_opts={})[0]
    return data, data["param_prob"].var_id_to_col


def solve_quietly(problem: cp.Problem, solver: str, options: dict[str, Any]) -> str:
    """``problem.solve``, less its warnings: to filter those would change the filters of every thread."""
    verbose = options.pop("verbose", False)
    options.pop("warm_start", None)  # it would keep the options of an earlier call in force
    afresh = options.pop("ignore_dpp", False) or (bool(problem.parameters()) and not problem.is_dpp())
    backend = options.pop("canon_backend", None)
    data, chain, inverse = problem.get_problem_data(
        solver, ignore_dpp=afresh, canon_backend=backend, solver_opts=options
    )
    result = chain.solve_via_data(problem, data, False, verbose, options)
    if solver == cp.SCS and result["info"]["status"] == "interrupted":  # SCS catches Ctrl-C itself
        raise KeyboardInterrupt
    solution = chain.invert(result, inverse)
    if solution.status not in cp.settings.ERROR:
        problem.unpack(solution)
    return str(solution.status)
