from . import io, models, plot, testing, torch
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
from .learning.alternation import alternate
from .learning.joint import minimize
from .learning.result import JointResult
from .paradigms import (
    Custom,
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
from .penalties.custom.verdict import PenaltyVerdict, classify_penalty
from .problem.builder import WeightProblem
from .problem.solution import Solution, Solutions
from .solvers.answer import Attempt
from .solvers.certificate import Certificate
from .verification.certify import certify
from .verification.crosscheck import CrosscheckReport, crosscheck, crosscheck_outputs, loss_families
from .verification.equivalence import verify_equivalence
from .verification.report import Report
from .verification.verify import verify

__version__: str
__all__ = [
    "Attempt",
    "Certificate",
    "ConvergenceWarning",
    "CrosscheckReport",
    "Custom",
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
    "PenaltyVerdict",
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
    "classify_penalty",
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
    "torch",
    "verify",
    "verify_equivalence",
    "weight_path",
]
