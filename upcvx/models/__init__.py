"""The paper's models as scikit-learn estimators."""

from upcvx.models.cmeans import FuzzyCMeans
from upcvx.models.multitask import CalibratedMultiTaskRegressor
from upcvx.models.propagation import MultiGraphPropagation
from upcvx.models.spectral import MultiViewSpectralClustering, MultiViewSpectralEmbedding

__all__ = [
    "CalibratedMultiTaskRegressor",
    "FuzzyCMeans",
    "MultiGraphPropagation",
    "MultiViewSpectralClustering",
    "MultiViewSpectralEmbedding",
]
