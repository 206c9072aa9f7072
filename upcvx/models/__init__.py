"""The paper's models as scikit-learn estimators. They need the ``models`` extra."""

# ruff: noqa: E402
from upcvx.base.errors import require

require("sklearn", "models")

from upcvx.models.cmeans.estimator import FuzzyCMeans
from upcvx.models.graph.propagation import MultiGraphPropagation
from upcvx.models.graph.spectral import MultiViewSpectralClustering, MultiViewSpectralEmbedding
from upcvx.models.multitask.estimator import CalibratedMultiTaskRegressor

__all__ = [
    "CalibratedMultiTaskRegressor",
    "FuzzyCMeans",
    "MultiGraphPropagation",
    "MultiViewSpectralClustering",
    "MultiViewSpectralEmbedding",
]
