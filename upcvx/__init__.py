"""Certified weights for views, tasks and experts.

upcvx models ``min sum(a*f + lam * a**q)`` on the simplex and its relatives, after Tian, Nie and Li,
"A Unified Weight Learning Paradigm for Multi-view Learning" (AISTATS 2019).
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from upcvx.base.convexity import Verdict, classify
from upcvx.base.errors import (
    ConvergenceWarning, InfeasibleError, InputError, MissingExtraError, NonConvexError, SolveError, UnboundedError, UpcvxError,
)
from upcvx.base.exponents import Exponents, exponents
from upcvx.base.means import power_mean
from upcvx.modelling.alternation import JointResult, alternate
from upcvx.modelling.joint import minimize
from upcvx.modelling.problem import WeightProblem
from upcvx.modelling.solution import Attempt, Solution, Solutions
from upcvx.paradigms import (
    Entropy, Explanation, ExponentialDecay, KSparse, LogBarrier, LogLoss, NormRegularization, Paradigm, RootLoss, Unified,
    WeightPath, lam_for_effective_size, sparsity_interval, weight_path,
)
from upcvx.solvers.certificate import Certificate
from upcvx.verification.conic_checks import verify
from upcvx.verification.crosschecking import CrosscheckReport, crosscheck, crosscheck_outputs
from upcvx.verification.equivalence import verify_equivalence
from upcvx.verification.families import loss_families
from upcvx.verification.judging import certify
from upcvx.verification.report import Report

if TYPE_CHECKING:
    from upcvx import io as io
    from upcvx import models as models
    from upcvx import plot as plot
    from upcvx import testing as testing

__version__ = "0.1.0"
__all__ = [
    "Attempt", "Certificate", "ConvergenceWarning", "CrosscheckReport", "Entropy", "Explanation", "ExponentialDecay", "Exponents",
    "InfeasibleError", "InputError", "JointResult", "KSparse", "LogBarrier", "LogLoss", "MissingExtraError", "NonConvexError",
    "NormRegularization", "Paradigm", "Report", "RootLoss", "Solution", "Solutions", "SolveError", "UnboundedError", "Unified",
    "UpcvxError", "Verdict", "WeightPath", "WeightProblem", "alternate", "certify", "classify", "crosscheck", "crosscheck_outputs",
    "exponents", "lam_for_effective_size", "loss_families", "minimize", "power_mean", "sparsity_interval", "verify",
    "verify_equivalence", "weight_path",
]


def __getattr__(name: str) -> Any:
    """The subpackages that load heavy libraries are imported on first use."""
    if name in ("io", "models", "plot", "testing"):
        return import_module(f"upcvx.{name}")
    raise AttributeError(f"module 'upcvx' has no attribute {name!r}")
