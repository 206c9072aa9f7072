"""Paradigms: small immutable values that say how losses become weights."""

from upcvx.paradigms.base import Explanation, Paradigm
from upcvx.paradigms.path import WeightPath, lam_for_effective_size, sweep, weight_path
from upcvx.paradigms.power import ExponentialDecay, LogLoss, RootLoss
from upcvx.paradigms.sparsity import KSparse, sparsity_interval
from upcvx.paradigms.unified import Entropy, LogBarrier, NormRegularization, Unified

__all__ = [
    "Entropy",
    "Explanation",
    "ExponentialDecay",
    "KSparse",
    "LogBarrier",
    "LogLoss",
    "NormRegularization",
    "Paradigm",
    "RootLoss",
    "Unified",
    "WeightPath",
    "lam_for_effective_size",
    "sparsity_interval",
    "sweep",
    "weight_path",
]
