"""Every use of CVXPY's names that are not public, so that an upgrade has one file to check."""

# ruff: noqa: F401
from typing import Any

import cvxpy as cp
import numpy as np

TESTED_VERSIONS = "1.10"


def moved(cause: object) -> ImportError:
    """The error for a private name that is no longer where it was."""
    return ImportError(
        f"upcvx needs a private name of CVXPY that version {cp.__version__} has moved ({cause}). It is "
        f'tested with CVXPY {TESTED_VERSIONS}. Upgrade upcvx, or pip install "cvxpy=={TESTED_VERSIONS}.*"'
    )


try:
    from cvxpy.atoms import POWCONE_ATOMS
    from cvxpy.atoms.affine.add_expr import AddExpression
    from cvxpy.atoms.affine.affine_atom import AffAtom
    from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
    from cvxpy.atoms.affine.broadcast_to import broadcast_to
    from cvxpy.atoms.affine.concatenate import Concatenate
    from cvxpy.atoms.affine.diag import diag_mat, diag_vec
    from cvxpy.atoms.affine.hstack import Hstack
    from cvxpy.atoms.affine.index import index, special_index
    from cvxpy.atoms.affine.promote import Promote
    from cvxpy.atoms.affine.reshape import reshape
    from cvxpy.atoms.affine.sum import Sum
    from cvxpy.atoms.affine.transpose import transpose
    from cvxpy.atoms.affine.unary_operators import NegExpression
    from cvxpy.atoms.affine.upper_tri import upper_tri
    from cvxpy.atoms.affine.vstack import Vstack
    from cvxpy.atoms.affine.wraps import Wrap, nonneg_wrap
    from cvxpy.atoms.elementwise.elementwise import Elementwise
    from cvxpy.atoms.elementwise.huber import HuberAtom
    from cvxpy.atoms.elementwise.power import Power
    from cvxpy.atoms.geo_mean import GeoMean
    from cvxpy.atoms.pnorm import Pnorm
    from cvxpy.atoms.quad_form import QuadForm
    from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
    from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims
except ImportError as error:
    raise moved(error) from error

MOVES = (Hstack, Vstack, Concatenate, broadcast_to, diag_vec, diag_mat, upper_tri)  # they only move entries


class ExactGeoMean(GeoMean):
    """A geometric mean with exact weights. CVXPY's own cannot share a problem with one of another length."""


def _as_power_cones(
    mean: ExactGeoMean, arguments: list[Any], solver_context: object = None
) -> tuple[Any, Any]:
    """The mean of the first k entries is a mean of two: that of the first k - 1, and the k-th."""
    entries = mean._aligned_arg(arguments[0])
    means = cp.Variable(entries.shape)
    cones = [means[0] == entries[0]]
    if len(mean.w) > 1:
        totals = np.cumsum(mean.w)
        shares = np.multiply.outer(totals[:-1] / totals[1:], np.ones(entries.shape[1:]))
        cones.append(cp.PowCone3D(means[:-1], entries[1:], means[1:], shares))
    return cp.reshape(means[-1], mean.shape, order="F"), cones


CANON_METHODS[ExactGeoMean] = _as_power_cones
POWCONE_ATOMS.append(ExactGeoMean)


def renumber(node: Any) -> None:
    """Give an unpickled expression or constraint, and all within it, ids that nothing in this process has."""
    for argument in node.args:
        renumber(argument)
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
