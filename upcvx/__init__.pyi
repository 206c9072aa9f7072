from . import io, models, plot, testing
from .base.convexity import Verdict, classify
from .base.errors import (
    ConvergenceWarning,
    InfeasibleError,
    InputError,
    MissingExtraError,
    NonConvexError,
    SolveError,
    UnboundedError,
    UpcvxError,
)
from .base.exponents import Exponents, exponents
from .base.means import power_mean
from .modelling.alternation import alternate
from .modelling.joint import minimize
from .modelling.problem import WeightProblem
from .modelling.solution import Attempt, JointResult, Solution, Solutions
from .paradigms import (
    Entropy,
    Explanation,
    ExponentialDecay,
    KSparse,
    LogBarrier,
    LogLoss,
    NormRegularization,
    Paradigm,
    RootLoss,
    Unified,
    WeightPath,
    lam_for_effective_size,
    sparsity_interval,
    sweep,
    weight_path,
)
from .solvers.certificate import Certificate
from .verification.conic_checks import verify
from .verification.crosschecking import CrosscheckReport, crosscheck, crosscheck_outputs
from .verification.equivalence import verify_equivalence
from .verification.families import loss_families
from .verification.judging import certify
from .verification.report import Report

__version__: str
__all__ = [
    "Attempt",
    "Certificate",
    "ConvergenceWarning",
    "CrosscheckReport",
    "Entropy",
    "Explanation",
    "ExponentialDecay",
    "Exponents",
    "InfeasibleError",
    "InputError",
    "JointResult",
    "KSparse",
    "LogBarrier",
    "LogLoss",
    "MissingExtraError",
    "NonConvexError",
    "NormRegularization",
    "Paradigm",
    "Report",
    "RootLoss",
    "Solution",
    "Solutions",
    "SolveError",
    "UnboundedError",
    "Unified",
    "UpcvxError",
    "Verdict",
    "WeightPath",
    "WeightProblem",
    "alternate",
    "certify",
    "classify",
    "crosscheck",
    "crosscheck_outputs",
    "exponents",
    "io",
    "lam_for_effective_size",
    "loss_families",
    "minimize",
    "models",
    "plot",
    "power_mean",
    "sparsity_interval",
    "sweep",
    "testing",
    "verify",
    "verify_equivalence",
    "weight_path",
]
