"""Paradigms: small immutable values that say how losses become weights."""

from upcvx.paradigms.base import Explanation, Paradigm
from upcvx.paradigms.custom import Custom
from upcvx.paradigms.path import WeightPath, lam_for_effective_size, sweep, weight_path
from upcvx.paradigms.penalised import Penalised
from upcvx.paradigms.power import ExponentialDecay, LogLoss, RootLoss
from upcvx.paradigms.sparsity import KSparse, sparsity_interval
from upcvx.paradigms.unified import Entropy, LogBarrier, NormRegularization, Unified

# The paradigms that spec files and the command line can name. Given only parameters, they mean the
# first one here that has them all.
BUILT_IN: tuple[type[Paradigm], ...] = (
    Unified,
    ExponentialDecay,
    RootLoss,
    KSparse,
    Entropy,
    LogBarrier,
    NormRegularization,
    LogLoss,
)
PARAMETERS: dict[str, type] = {
    name: type(default) for kind in BUILT_IN for name, default in kind().parameters.items()
}

__all__ = [
    "BUILT_IN",
    "PARAMETERS",
    "Custom",
    "Entropy",
    "Explanation",
    "ExponentialDecay",
    "KSparse",
    "LogBarrier",
    "LogLoss",
    "NormRegularization",
    "Paradigm",
    "Penalised",
    "RootLoss",
    "Unified",
    "WeightPath",
    "lam_for_effective_size",
    "sparsity_interval",
    "sweep",
    "weight_path",
]
